"""What to reserve on a group of nodes. It is also the JSON of `recommend`."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec import Struct, structs

from allocwatch.model.advice import sizing
from allocwatch.model.advice.checking import Check, check, facts_of, sole_weight
from allocwatch.model.advice.demand import Demand, Span, unit_names
from allocwatch.model.advice.exclusions import Exclusion, incidents, without
from allocwatch.model.advice.fit import Fit, Values, fit_of
from allocwatch.model.advice.grouping import GroupBy, grouped
from allocwatch.model.advice.offenders import Offender, repeated
from allocwatch.model.advice.provider_default import provider_default
from allocwatch.model.advice.room import NoRoom, no_room
from allocwatch.model.advice.settings import settings_for
from allocwatch.model.advice.sizing import Spread
from allocwatch.model.advice.slow_leaks import without_slow_leaks
from allocwatch.model.budgets.allocatable import first_known
from allocwatch.model.budgets.kubelet import RESERVATIONS, Config, Reservation
from allocwatch.model.budgets.node import RESOURCES, Resource, Resources
from allocwatch.model.budgets.providers import PROVIDERS

SIZED = RESOURCES[:2]
#: A node that was last seen this long before the others has no requests today.
_GONE_SECONDS = 600


class Recommendation(Struct, frozen=True, kw_only=True):
    #: The pool or instance type; None for nodes that have neither.
    group: str | None
    #: A pool with nodes of several sizes, or in several clusters, has a group for each.
    capacity: Resources = Resources()
    instance_types: tuple[str, ...] = ()
    cluster: str | None = None
    nodes: tuple[str | None, ...]
    demo: bool
    #: Seconds in which at least one of the nodes was observed, and how many were asked for.
    observed: float
    min_duration: float
    window: float
    margin: float
    evidence: dict[Reservation, dict[Resource, Spread | None]]
    growth: Spread | None
    #: Of the node that was seen last.
    current: Values
    #: The slices whose cgroup has a hard memory limit, so that their memory is not lowered.
    limited: tuple[Reservation, ...]
    provider: str | None
    provider_default: Values | None
    distribution: str | None = None
    provisioner: str | None = None
    #: The pods that the figures are for, and the most that any node was seen to hold.
    max_pods: int | None = None
    pods_seen: int | None = None
    #: reservedSystemCPUs. With it the kubelet ignores the CPU figures, so they stay as they are.
    reserved_cpus: str | None = None
    #: The part of `observed` that the figures rest on, once `exclusions` are taken out.
    usable: float = 0
    exclusions: tuple[Exclusion, ...] = ()
    #: The daemons that the user left out, and the largest at the peak that was sized for.
    excluded_daemons: tuple[str, ...] = ()
    largest_daemon: str | None = None
    offenders: tuple[Offender, ...] = ()
    #: Also there when it is the reason for a refusal.
    check: Check | None = None
    #: Why the refusal is `too-large`.
    no_room: tuple[NoRoom, ...] = ()
    #: Without confidence, `refusal` says why, and the fields after it are empty.
    confident: bool = False
    refusal: Literal["too-short", "unmeasured", "too-large", "unsafe"] | None = None
    #: A figure that could not be measured is None here, and today's value in the snippet.
    recommended: Values | None = None
    #: The resources that are above their measured need, since a full node's is not known.
    not_lowered: tuple[Resource, ...] = ()
    eviction_hard: dict[str, str] = {}
    #: The reservation that has the other's CPU too, because it alone gives the daemons' weight.
    sole_weight: Reservation | None = None
    #: The fields of a KubeletConfiguration that every form is written from.
    settings: Config = {}
    allocatable: dict[Resource, Fit | None] = {}


def recommend(
    nodes: Iterable[Demand],
    *,
    group_by: GroupBy = "pool",
    margin: float = 0.25,
    min_duration: float = 3600,
    provider: str | None = None,
    excluded_times: Sequence[Span] = (),
    excluded_daemons: Sequence[str] = (),
    keep_incidents: bool = False,
    max_pods: int | None = None,
) -> list[Recommendation]:
    """`excluded_daemons` have been taken out of each Demand already."""
    if max_pods:
        nodes = [
            dataclasses.replace(each, node=structs.replace(each.node, max_pods=max_pods))
            for each in nodes
        ]
    gone = {name for each in excluded_daemons for name in unit_names(each)}
    found = []
    for name, members in grouped(nodes, group_by):
        kept, exclusions = [], []
        for each in members:
            cuts = _exclusions(each, excluded_times, keep_incidents)
            rest, leaks = without_slow_leaks(without(each, cuts), keep_incidents)
            kept.append(rest)
            exclusions += cuts + leaks
        seen = structs.replace(
            _observed(name, members, kept, margin, min_duration, provider),
            exclusions=tuple(dict.fromkeys(exclusions)),
            excluded_daemons=tuple(sorted({n for each in members for n in gone & each.daemons})),
            offenders=repeated(one for each in members for one in each.offenders),
        )
        seen = structs.replace(seen, largest_daemon=_largest_daemon(seen, kept))
        found.append(_advised(seen, members, {"maxPods": max_pods} if max_pods else {}))
    return found


def _largest_daemon(seen: Recommendation, kept: Sequence[Demand]) -> str | None:
    """Not one that was left out, nor one on a node that was an outlier."""
    leaking = {each.name for each in seen.exclusions if each.slow and not each.counted}
    held = [
        (size, name)
        for which in RESERVATIONS
        if (spread := seen.evidence[which]["memory"])
        for each in kept
        if each.node.name == spread.node
        for name, size in each.held_at(which, sizing.memory_peak(each, which)[1]).items()
        if size and name not in leaking
    ]
    return max(held)[1] if held else None


def _exclusions(demand: Demand, times: Sequence[Span], keep_incidents: bool) -> list[Exclusion]:
    given = [
        Exclusion(kind="range", node=None, start=start, end=end)
        for start, end in times
        if any(start < until and since < end for since, until in demand.spans)
    ]
    blamed = [structs.replace(e, counted=e.counted or keep_incidents) for e in incidents(demand)]
    return given + [e for e in blamed if not any(a <= e.start and e.end <= b for a, b in times)]


def _last_seen(demand: Demand) -> float:
    return max(end for _, end in demand.spans)


def _covered(nodes: Sequence[Demand]) -> float:
    """Time that overlaps counts once: a hundred nodes for a minute have not seen a day."""
    seconds, reached = 0.0, float("-inf")
    for start, end in sorted(span for each in nodes for span in each.spans):
        seconds += max(0, end - max(start, reached))
        reached = max(reached, end)
    return round(seconds, 1)


def _observed(
    name: str | None,
    nodes: Sequence[Demand],
    kept: Sequence[Demand],
    margin: float,
    min_duration: float,
    provider: str | None,
) -> Recommendation:
    node = max(nodes, key=_last_seen).node
    provider = provider or (node.provider if node.provider in PROVIDERS else None)
    return Recommendation(
        group=name,
        capacity=node.capacity,
        instance_types=tuple(sorted({t for each in nodes if (t := each.node.instance_type)})),
        cluster=nodes[0].cluster,
        nodes=tuple(sorted((each.node.name for each in nodes), key=str)),
        demo=any(each.demo for each in nodes),
        observed=_covered(nodes),
        usable=_covered(kept),
        min_duration=min_duration,
        window=max(each.window for each in nodes),
        margin=margin,
        evidence={
            s: {"cpu": sizing.cpu_spread(kept, s), "memory": sizing.memory_spread(kept, s)}
            for s in RESERVATIONS
        },
        growth=sizing.growth_spread(kept),
        current=Values(
            kube_reserved=node.kube_reserved,
            system_reserved=node.system_reserved,
            eviction=node.eviction.memory,
        ),
        limited=tuple(s for s in RESERVATIONS if any(s in each.limited for each in nodes)),
        provider=provider,
        distribution=node.distribution,
        provisioner=node.provisioner,
        max_pods=node.max_pods,
        pods_seen=max((int(n) for each in nodes for _, n in each.pod_count.changes), default=None),
        reserved_cpus=node.reserved_cpus,
        provider_default=provider_default(provider, node) if provider else None,
    )


def _advised(seen: Recommendation, nodes: Sequence[Demand], also: Config) -> Recommendation:
    if seen.usable < seen.min_duration:
        return structs.replace(seen, refusal="too-short")
    if not any(spread for each in seen.evidence.values() for spread in each.values()):
        return structs.replace(seen, refusal="unmeasured")
    latest = max(nodes, key=_last_seen)
    node, growth = latest.node, seen.growth
    values = Values(
        kube_reserved=_reservation(seen, "kube"),
        system_reserved=_reservation(seen, "system"),
        eviction=sizing.threshold_for(
            growth, seen.margin, node.capacity.memory, node.eviction.memory
        )
        if growth
        else None,
    )
    measured, values = values, _for_a_full_node(values, seen)
    raised = [r for r in SIZED if _sum(values, r) > _sum(measured, r)]
    facts = facts_of(node, latest.findings)
    if node.reserved_cpus:
        values = _with(values, "cpu", 0, node.reserved.cpu or 0)
    if sole := sole_weight(facts):
        values = _all_cpu_in(sole, values, seen.current)
    today = [each for each in nodes if _last_seen(latest) - _last_seen(each) <= _GONE_SECONDS]
    fits = {resource: fit_of(today, values, resource) for resource in SIZED}
    lacks = (no_room(r, fits[r], node, per_pod(seen, r), seen.pods_seen or 0) for r in SIZED)
    if lacking := tuple(filter(None, lacks)):
        return structs.replace(seen, refusal="too-large", no_room=lacking)
    settings = settings_for(node, values) | also
    seen = structs.replace(seen, check=(checked := check(facts, settings)))
    if checked.raises:
        return structs.replace(seen, refusal="unsafe")
    return structs.replace(
        seen,
        sole_weight=sole,
        confident=True,
        recommended=values,
        not_lowered=tuple(r for r in raised if r != "cpu" or not node.reserved_cpus),
        eviction_hard=settings.get("evictionHard", {}),
        settings=settings,
        allocatable=fits,
    )


def per_pod(advice: Recommendation, resource: Resource) -> float:
    """What both reservations together hold for each pod, with the margin."""
    spreads = (advice.evidence[which][resource] for which in RESERVATIONS)
    return sum(s.pod_cost.each for s in spreads if s and s.pod_cost) * (1 + advice.margin)


def _sum(values: Values, resource: Resource) -> float:
    return round(sum(values.reserved(which).of(resource) or 0 for which in RESERVATIONS), 3)


def _for_a_full_node(values: Values, seen: Recommendation) -> Values:
    """Where a pod's cost is unknown, go below today's only as far as is safe at any cost.

    At worst, all that the kubelet and the runtime use is for the pods.
    """
    for resource in SIZED:
        spread = seen.evidence["kube"][resource]
        kube, system = (values.reserved(which).of(resource) for which in RESERVATIONS)
        if not (spread and kube and seen.max_pods) or (spread.pod_cost and spread.pods is not None):
            continue
        now = _sum(seen.current, resource)
        worst = kube * max(1, seen.max_pods / spread.pods) if spread.pods else now
        if worst + (system or 0) < now:
            values = _with(values, resource, worst, system)
        elif _sum(values, resource) < now:
            values = _with(
                values, resource, *(seen.current.reserved(s).of(resource) for s in RESERVATIONS)
            )
    return values


def _with(values: Values, resource: Resource, *figures: float | None) -> Values:
    """`figures` are for kube-reserved and system-reserved."""

    def changed(old: Resources, new: float | None) -> Resources:
        return Resources.each(lambda name: new if name == resource else old.of(name))

    kube, system = map(changed, (values.kube_reserved, values.system_reserved), figures)
    return structs.replace(values, kube_reserved=kube, system_reserved=system)


def _all_cpu_in(which: Reservation, values: Values, now: Values) -> Values:
    cores = sum(first_known(values.reserved(s), now.reserved(s)).cpu or 0 for s in RESERVATIONS)
    return _with(values, "cpu", cores, 0) if which == "kube" else _with(values, "cpu", 0, cores)


def _reservation(seen: Recommendation, which: Reservation) -> Resources:
    cpu, memory = seen.evidence[which].values()
    # An enforced reservation is a hard limit, which cache counts against too.
    least = (seen.current.reserved(which).memory or 0) if which in seen.limited else 0
    return Resources(
        sizing.cores_for(cpu, seen.margin) if cpu else None,
        max(least, sizing.bytes_for(memory, seen.margin)) if memory else None,
    )
