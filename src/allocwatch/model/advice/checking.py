"""Runs a recommendation through the model of the kubelet and the audit before it is given."""

import posixpath
from collections.abc import Sequence

from msgspec import Struct

from allocwatch.model.audit import findings_of
from allocwatch.model.audit.change import Change, applied, restarted
from allocwatch.model.audit.facts import Cgroup, Facts, Layout, Running
from allocwatch.model.audit.reservations import DAEMONS_GET
from allocwatch.model.audit.weight_fix import MISMATCH, checked_change, daemons_cores, warnings
from allocwatch.model.budgets.changes import config_of
from allocwatch.model.budgets.kubelet import RESERVATIONS, Config, Reservation, settings_from
from allocwatch.model.budgets.node import Finding, NodeInfo
from allocwatch.model.findings import worded
from allocwatch.model.samples.cgroup_role import classify
from allocwatch.model.samples.weights import weight_for

_SYSTEM = "/system.slice"


class Check(Struct, frozen=True, kw_only=True):
    #: The cores that daemons get when all want CPU; None where the weights are not known.
    daemons_cores_now: float | None = None
    daemons_cores: float | None = None
    #: No pod can run on the reserved CPUs, so no weight matters.
    exclusive: bool = False
    #: To run on each node, so that the weights match the new reservations.
    commands: tuple[str, ...] = ()
    #: The weights would not match, and no command is known to mend that.
    mismatch: bool = False
    #: What the audit would find that it does not now. With any, the advice is not given.
    raises: tuple[Finding, ...] = ()


def _layout(node: NodeInfo, findings: Sequence[Finding]) -> Layout | None:
    """As much of the cgroups as the agent's last audit put in its figures."""
    figures = next((each.figures for each in findings if "pods_weight" in each.figures), {})
    weights = {
        name.removeprefix("weight:"): int(value)
        for name, value in figures.items()
        if name.startswith("weight:/") and isinstance(value, int | float) and 1 <= value < 2**20
    }
    parents = set(map(posixpath.dirname, weights))
    cores = (node.allocatable if node.pods_enforced else node.capacity).cpu or 0
    versions = [v2 for v2 in (True, False) if weight_for(cores, v2) == figures.get("pods_weight")]
    if len(parents) != 1 or not versions:
        return None
    top = parents.pop()
    kubepods = posixpath.join(top, "kubepods.slice")
    weights[kubepods] = weight_for(cores, versions[0])
    cgroups = {path: Cgroup(place=classify(path), weight=each) for path, each in weights.items()}
    return Layout(v2=versions[0], top=top, kubepods=kubepods, cgroups=cgroups)


def facts_of(node: NodeInfo, findings: Sequence[Finding]) -> Facts:
    layout = _layout(node, findings)
    rivals = [path for path in layout.cgroups if path != layout.kubepods] if layout else []
    astray = next((f.figures for f in findings if f.id == "daemon-outside-reserved-cgroup"), {})
    # The audit counts a cgroup other than the system's only for the kubelet's or runtime's sake.
    homes = [str(path) for name, path in astray.items() if not name.startswith("promised:")]
    homes = homes or [path for path in rivals if not path.endswith((_SYSTEM, "/system"))] or rivals
    return Facts(
        node=node,
        settings=settings_from(config_of(node)),
        layout=layout,
        daemons=tuple(Running("kubelet", "kubelet", path) for path in homes),
    )


def sole_weight(facts: Facts) -> Reservation | None:
    """The reservation whose CPU alone the kubelet writes as the weight of all the daemons."""
    settings = facts.need_settings()
    enforced = [which for which in RESERVATIONS if settings.enforcement(which)]
    if len(enforced) != 1:
        return None
    path = facts.reserved_cgroup(enforced[0])
    if facts.layout:
        alone = facts.layout.cgroups.keys() == {path, facts.layout.kubepods}
    else:
        alone = path == _SYSTEM and facts.reserved_cgroup("kube") in (None, path)
    return enforced[0] if alone else None


def check(facts: Facts, settings: Config) -> Check:
    after = restarted(facts, settings_from(config_of(facts.node) | settings))
    change = None
    if MISMATCH in warnings(findings_of(after)):
        change = checked_change(after, findings_of, settings_too=False)
    after = applied(after, change) if change else after
    now, then, findings = daemons_cores(facts), daemons_cores(after), findings_of(after)
    new = warnings(findings) - warnings(findings_of(facts))
    # Where nobody can set the daemons' weight, as on GKE, a mismatch must not hold up the figures.
    if not facts.node.enforced:
        new.discard(MISMATCH)
    if now and then and then < min(now, DAEMONS_GET * (after.node.reserved.cpu or 0)):
        new.add(MISMATCH)
    return Check(
        daemons_cores_now=now,
        daemons_cores=then,
        exclusive=facts.node.strict_cpu_reservation,
        commands=tuple((change or Change()).commands(bool(facts.layout and facts.layout.v2))),
        mismatch=MISMATCH in warnings(findings),
        raises=tuple(worded(each) for each in findings if each.id in new),
    )
