"""The same use, judged against other budgets. It is also the JSON of `report --what-if`."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from msgspec import Struct, structs

from allocwatch.model.budgets import flags
from allocwatch.model.budgets.allocatable import less, withheld_for_eviction
from allocwatch.model.budgets.changes import config_of, under
from allocwatch.model.budgets.kubelet import Config, settings_from
from allocwatch.model.budgets.node import RESOURCES, NodeInfo, Resource
from allocwatch.model.errors import UserError
from allocwatch.model.measuring.headroom import eviction_margins
from allocwatch.model.report import Report
from allocwatch.model.samples.consumer_id import ConsumerId
from allocwatch.model.samples.sample import Sample
from allocwatch.model.thinning import Gauges, ThinnedSample, gauges_of, intervals
from allocwatch.model.timeline import Timeline
from allocwatch.model.totals.episodes import POOLS, pool_of, worth_showing

#: Pods or daemons over their budget, pods' requests over Allocatable, a hard or a soft eviction
#: threshold crossed, and the kubepods limit reached.
Kind = Literal["pods", "daemons", "requests", "hard", "soft", "limit"]
#: As for an episode, a shorter lull does not end a crossing.
_GAP_SECONDS = 10
_MAX_NAMED = 3
_MIN_PART = 0.1
_MAX_COUNTED = 200
#: The kernel rounds a limit down to whole pages, of up to this size.
_PAGE = 64 * 1024
_UNITS = {"h": 3600, "m": 60, "s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}


class Crossed(Struct, frozen=True, kw_only=True):
    """One line that use went past, in the whole recording."""

    kind: Kind
    #: A resource, or an eviction signal.
    what: str
    times: int
    seconds: float
    first: float
    #: The furthest past it.
    peak: float
    #: Who had the largest parts of an overrun, or was furthest above their request.
    consumers: tuple[ConsumerId, ...]


class Outcome(Struct, frozen=True, kw_only=True):
    #: As of the last sample.
    node: NodeInfo
    crossed: tuple[Crossed, ...]


class WhatIf(Struct, frozen=True, kw_only=True):
    start: float
    end: float
    observed: float
    demo: bool
    #: Some of it has one sample a minute, so the consumers' use is known less well.
    thinned: bool
    #: What really happened, and cut the use short: kills at a shared limit, and evictions.
    incidents: int
    #: The signals that have a threshold, but were never measured.
    unmeasured: tuple[str, ...]
    recorded: Outcome
    what_if: Outcome


class _Past(NamedTuple):
    kind: Kind
    what: str
    by: float
    parts: list[tuple[ConsumerId, float]] = []  # noqa: RUF012
    grace: float = 0


@dataclass
class _Line:
    times: int = 0
    seconds: float = 0
    first: float = 0
    peak: float = 0
    parts: Counter[ConsumerId] = field(default_factory=Counter)
    #: Of the latest crossing.
    began: float = 0
    last: float = float("-inf")
    counted: bool = False

    def add(self, past: _Past, time: float, seconds: float) -> None:
        # A soft threshold's grace period starts again whenever the signal recovers.
        if time - seconds - self.last >= (1 if past.grace else _GAP_SECONDS):
            self.began, self.counted = time - seconds, False
        self.last = time
        if time - self.began < past.grace:
            return
        if not self.counted:
            self.first = self.first if self.times else time
            self.times, self.counted = self.times + 1, True
        self.seconds, self.peak = self.seconds + seconds, max(self.peak, past.by)
        self.parts.update({who: round(part * seconds * 1000) for who, part in past.parts})
        if len(self.parts) > 2 * _MAX_COUNTED:
            self.parts = Counter(dict(self.parts.most_common(_MAX_COUNTED)))


def _largest(parts: Counter[ConsumerId]) -> tuple[ConsumerId, ...]:
    """Pods of one workload are weighed together."""
    groups: Counter[str] = Counter()
    for who, part in parts.items():
        groups[who.group] += part
    named = [g for g, part in groups.most_common(_MAX_NAMED) if part >= _MIN_PART * groups.total()]
    return tuple(who for group in named for who, _ in parts.most_common() if who.group == group)


class _Judge:
    def __init__(self) -> None:
        self._timeline = Timeline()
        self._lines: dict[tuple[Kind, str], _Line] = {}
        self.signals: set[str] = set()

    def push(self, sample: Sample) -> Report | None:
        if not (report := self._timeline.push(sample)):
            return None
        self.signals.update(margin.signal for margin in report.machine.eviction)
        for step, gauges in zip(intervals(sample, report), gauges_of(sample, report), strict=True):
            for past in (*_overruns(step), *_pressure(_at(sample, gauges), step)):
                self._lines.setdefault(past[:2], _Line()).add(past, step.time, step.interval)
        return report

    def outcome(self, node: NodeInfo) -> Outcome:
        crossed = (
            Crossed(
                kind=kind,
                what=what,
                times=line.times,
                seconds=round(line.seconds, 1),
                first=line.first,
                peak=line.peak,
                consumers=_largest(line.parts),
            )
            for (kind, what), line in self._lines.items()
            if line.times
        )
        return Outcome(node=node, crossed=tuple(crossed))


def _overruns(report: Report) -> Iterator[_Past]:
    """From use and budget: a thinned step's own overrun is against the real budget."""
    for resource in RESOURCES:
        shares = (report.slices["kubepods"].of(resource), report.daemons(resource))
        for pool, share in zip(POOLS, shares, strict=True):
            if share.used is None or share.budget is None or share.used <= share.budget:
                continue
            if worth_showing(report, pool, resource):
                over = (
                    c for c in report.over(resource) if pool_of(c) == pool and c.kind != "other"
                )
                parts = [(ConsumerId(**c.identity()), c.of(resource).overrun or 0) for c in over]
                yield _Past(pool, resource, share.used - share.budget, parts)
        claims = (c.of(resource) for c in report.consumers if c.kind == "pod" and not c.gone)
        asked = round(sum(claim.request or 0 for claim in claims if not claim.estimated), 3)
        if (budget := shares[0].budget) is not None and asked > budget:
            yield _Past("requests", resource, asked - budget)


def _at(sample: Sample, gauges: Gauges) -> Sample:
    """With the eviction signals of one of its intervals. The limit stays the sample's own."""
    slices = dict(sample.slices)
    if (pods := slices.get("kubepods")) and pods.memory and gauges.kubepods:
        memory = structs.replace(gauges.kubepods, limit=pods.memory.limit)
        slices["kubepods"] = structs.replace(pods, memory=memory)
    machine = structs.replace(
        sample.machine,
        working_set=gauges.working_set,
        tasks=gauges.tasks,
        filesystem=gauges.filesystem,
    )
    return structs.replace(sample, slices=slices, machine=machine)


def _pressure(sample: Sample, report: Report) -> Iterator[_Past]:
    def above_request(resource: Resource) -> list[tuple[ConsumerId, float]]:
        pods = (c for c in report.consumers if c.kind == "pod")
        return [
            (ConsumerId(**c.identity()), by) for c in pods if (by := c.of(resource).above_request)
        ]

    worst = {(m.kind, m.signal): m for m in sorted(eviction_margins(sample), key=lambda m: -m.left)}
    for margin in (each for each in worst.values() if each.left < 0):
        grace = re.findall(
            r"([0-9]{1,9}(?:\.[0-9]{1,9})?)(ms|us|ns|h|m|s)", margin.grace_period or ""
        )
        resource: Resource = "memory" if "emory" in margin.signal else "ephemeral-storage"
        yield _Past(
            margin.kind,
            margin.signal,
            -margin.left,
            above_request(resource) if margin.signal != "pid.available" else [],
            sum(float(number) * _UNITS[unit] for number, unit in grace),
        )
    pods = sample.slices["kubepods"].memory if "kubepods" in sample.slices else None
    by = pods.unreclaimable + pods.hugetlb - pods.limit if pods and pods.limit else 0
    # Use never shows above the real limit, so there only a kill tells that it was reached.
    if by > 0 or any(each.scope == "kubepods" for each in report.incidents):
        yield _Past("limit", "memory", max(0, by), above_request("memory"))


def changed(node: NodeInfo, given: Config) -> NodeInfo:
    """`given` goes over the recorded settings, as flags go over a kubelet's file."""
    settings = settings_from(flags.apply(config_of(node), given))
    if settings.faults:
        raise UserError(f"--what-if: the kubelet would not start: {settings.faults[0]}.")
    if node.capacity.cpu is None or node.capacity.memory is None:
        raise UserError("--what-if needs the node's capacity, which this recording does not have.")
    then, evicted = (
        under(node, settings, "--what-if"),
        withheld_for_eviction(node.capacity, settings),
    )
    for resource in RESOURCES[:3]:
        held_back = (then.reserved.of(resource) or 0) + (evicted.of(resource) or 0)
        if (whole := node.capacity.of(resource)) is not None and held_back > whole:
            raise UserError(
                f"--what-if holds back more {resource} than the node has: no kubelet would start."
            )
    return then


def _with_node(sample: Sample, node: NodeInfo) -> Sample:
    slices, incidents = dict(sample.slices), sample.incidents
    if (pods := slices.get("kubepods")) and pods.memory:
        limit = less(node.capacity, node.reserved) if node.pods_enforced else node.capacity
        if (limit.memory or 0) > (pods.memory.limit or 0) + _PAGE:
            incidents = ()
        memory = structs.replace(pods.memory, limit=limit.memory)
        slices["kubepods"] = structs.replace(pods, memory=memory)
    return structs.replace(sample, node=node, slices=slices, spells=(), incidents=incidents)


def what_if(samples: Iterator[Sample], given: Config) -> WhatIf | None:
    """None if the samples hold no interval."""
    real, other = _Judge(), _Judge()
    now = then = last = None
    start, observed, incidents, thinned = float("inf"), 0.0, 0, False
    for sample in samples:
        if then is None or sample.node != now:
            now, then = sample.node, changed(sample.node, given)
        other.push(_with_node(sample, then))
        if report := real.push(sample):
            last, observed = report, observed + report.interval
            start = min(start, report.time - report.interval)
            incidents += sum(each.shared or each.kind == "eviction" for each in report.incidents)
            thinned = thinned or isinstance(sample, ThinnedSample)
    if not (last and now and then):
        return None
    thresholds = (*then.eviction_hard.items(), *then.eviction_soft.items())
    return WhatIf(
        start=start,
        end=last.time,
        observed=round(observed, 1),
        demo=last.demo,
        thinned=thinned,
        incidents=incidents,
        unmeasured=tuple(
            sorted({name for name, v in thresholds if v not in ("0%", "100%")} - other.signals)
        ),
        recorded=real.outcome(now),
        what_if=other.outcome(then),
    )
