"""What a node's daemons asked for over time: the evidence behind a recommendation."""

from array import array
from bisect import bisect_right, insort
from collections import defaultdict, deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Literal, get_args

from allocwatch.model.advice.blame import Blame, blames
from allocwatch.model.advice.offenders import Offender, Offenders
from allocwatch.model.budgets.kubelet import RESERVATIONS, Reservation
from allocwatch.model.budgets.node import Finding, NodeInfo, Resources
from allocwatch.model.judging.unmet import each_unmet
from allocwatch.model.report import Report, total
from allocwatch.model.samples.labels import label_of
from allocwatch.model.samples.sample import Sample
from allocwatch.model.thinning import Gauges, gauges_of, intervals

#: `cpu` is cores wanted, of which `unmet` were waited for, and `memory` is bytes that cannot be
#: reclaimed, of which `kernel` are the kernel's.
Measure = Literal["cpu", "unmet", "memory", "kernel"]
MEASURES: tuple[Measure, ...] = get_args(Measure)
Span = tuple[float, float]

#: Few and round, so that a recording and Prometheus choose alike for much the same time.
_WINDOWS = (60, 30, 15, 5, 1)
_GAP_SECONDS = 1
#: A daemon's memory is kept only to name the largest, and one that leaks.
_HELD_TOLERANCE = 0.05


def _numbers() -> "array[float]":
    return array("d")


def _each_series() -> dict[tuple[Reservation, Measure], "array[float]"]:
    return {(s, m): _numbers() for s in RESERVATIONS for m in MEASURES}


class Level:
    """A figure that seldom changes, kept as the times at which it did."""

    def __init__(self) -> None:
        self.changes: list[tuple[float, float]] = []

    def note(self, time: float, value: float, tolerance: float = 0) -> None:
        """`tolerance` is the part of the value by which it can move without a new entry."""
        then = self.at(time)
        if then is None or abs(value - then) > tolerance * value or time < self.changes[0][0]:
            insort(self.changes, (time, value))

    def at(self, time: float) -> float | None:
        """Before the first entry it is that entry's."""
        place = bisect_right(self.changes, (time, float("inf")))
        return self.changes[max(0, place - 1)][1] if self.changes else None


@dataclass(kw_only=True)
class Demand:
    """A series is empty where nothing was measured."""

    node: NodeInfo
    #: The labels that tell its cluster from others in the same Prometheus.
    cluster: str | None = None
    pod_count: Level = field(default_factory=Level)
    #: The stretches of wall time that were observed.
    spans: list[Span] = field(default_factory=list)
    #: The seconds over which each CPU and growth figure is a mean.
    window: float = _WINDOWS[0]
    series: dict[tuple[Reservation, Measure], "array[float]"] = field(default_factory=_each_series)
    #: Bytes a second by which the pods' working set grew.
    growth: "array[float]" = field(default_factory=_numbers)
    #: The pods' requests at the end; None where any is an estimate.
    requested: Resources = field(default_factory=Resources)
    #: The slices whose cgroup has a hard memory limit.
    limited: frozenset[str] = frozenset()
    demo: bool = False
    #: The wall time of each figure in `series` and `growth`.
    times: dict[tuple[Reservation, Measure], "array[float]"] = field(default_factory=_each_series)
    growth_times: "array[float]" = field(default_factory=_numbers)
    #: The seconds of which each memory figure is the peak; 0 where it is one sample's.
    step: float = 0
    blames: list[Blame] = field(default_factory=list)
    #: The daemons' names. Prometheus tells only of those that were excluded.
    daemons: set[str] = field(default_factory=set)
    #: Prometheus has none of the rest. This is the memory of each daemon that was not excluded.
    holdings: dict[tuple[Reservation, str], Level] = field(
        default_factory=lambda: defaultdict(Level)
    )
    #: The requests at the end, by pod.
    pods: dict[str, Resources] = field(default_factory=dict)
    findings: tuple[Finding, ...] = ()
    offenders: list[Offender] = field(default_factory=list)

    def note(self, slice_: Reservation, measure: Measure, time: float, value: float) -> None:
        self.times[slice_, measure].append(time)
        self.series[slice_, measure].append(value)

    def held_at(self, slice_: Reservation, time: float) -> dict[str, float]:
        """Bytes by daemon."""
        return {
            name: (level.at(time) or 0) if time >= level.changes[0][0] else 0
            for (its, name), level in self.holdings.items()
            if its == slice_
        }


def unit_names(name: str) -> set[str]:
    """What a user can mean by a daemon's name: systemctl also takes one without `.service`."""
    return {name, f"{name}.service"}


def window_for(seconds: float) -> float:
    """A minute, or less where the data would hold too few of them."""
    return next((window for window in _WINDOWS if 3 * window <= seconds), _WINDOWS[-1])


class _Rates:
    """Figures per second, interval by interval. A length of 0 marks a break."""

    def __init__(self) -> None:
        self._times, self._lengths, self._rates = _numbers(), _numbers(), _numbers()

    def add(self, time: float, seconds: float, rate: float | None) -> None:
        self._times.append(time)
        self._lengths.append(0 if rate is None else seconds)
        self._rates.append(rate or 0)

    def means(self, window: float) -> tuple["array[float]", "array[float]"]:
        """Their times and values, over a sliding window that spans no break."""
        times, means = _numbers(), _numbers()
        inside: deque[tuple[float, float]] = deque()
        seconds = amount = 0.0
        for time, length, rate in zip(self._times, self._lengths, self._rates, strict=True):
            if not length:
                inside.clear()
                seconds = amount = 0.0
                continue
            inside.append((length, rate))
            seconds, amount = seconds + length, amount + length * rate
            while seconds - inside[0][0] >= window - 1e-3:
                length, rate = inside.popleft()
                seconds, amount = seconds - length, amount - length * rate
            if seconds >= window - 1e-3:
                times.append(time)
                means.append(max(0, amount / seconds))
        return times, means


def _less(whole: float | None, parts: Iterator[float | None]) -> float | None:
    return None if whole is None else max(0, whole - (total(*parts) or 0))


class Tally:
    """One node's reports, of which it keeps some twenty numbers each, less `excluded` daemons."""

    def __init__(self, excluded: Collection[str] = ()) -> None:
        self._excluded = {name for each in excluded for name in unit_names(each)}
        self._demand = Demand(node=NodeInfo())
        self._cpu = {(s, measure): _Rates() for s in RESERVATIONS for measure in MEASURES[:2]}
        self._growth = _Rates()
        self._offenders = Offenders()
        self._pods: float | None = None
        self._running: dict[Reservation, Collection[str]] = dict.fromkeys(RESERVATIONS, ())
        self._last: Report | None = None

    def _add_slice(self, report: Report, name: Reservation, unmet: float | None) -> None:
        demand, time, out = self._demand, report.time, []
        holding: dict[str, float] = defaultdict(float)
        for each in (c for c in report.consumers if c.slice == name and c.kind != "other"):
            demand.daemons.add(label := label_of(each).consumer)
            if label in self._excluded:
                out.append(each)
            else:
                holding[label] += each.memory.used or 0
        for label in {*holding, *self._running[name]}:
            demand.holdings[name, label].note(time, holding.get(label, 0), _HELD_TOLERANCE)
        self._running[name] = holding.keys()
        cpu, memory = report.slices[name].cpu, report.slices[name].memory
        used = _less(cpu.used, (c.cpu.used for c in out))
        theirs = (h for h in report.harms if h.victim.key in {each.key for each in out})
        unmet = _less(unmet, each_unmet(theirs, report.interval))
        self._cpu[name, "cpu"].add(
            time, report.interval, None if used is None else total(used, unmet)
        )
        self._cpu[name, "unmet"].add(time, report.interval, unmet)
        if (held := _less(memory.used, (c.memory.used for c in out))) is not None:
            demand.note(name, "memory", time, held)
        if (held := _less(memory.kernel, (c.memory.kernel for c in out))) is not None:
            demand.note(name, "kernel", time, held)

    def add(self, sample: Sample, report: Report) -> None:
        for interval, gauges in zip(
            intervals(sample, report), gauges_of(sample, report), strict=True
        ):
            self._add_interval(interval, gauges)

    def _add_interval(self, report: Report, gauges: Gauges) -> None:
        spans, seconds = self._demand.spans, report.interval
        if spans and abs(report.time - seconds - spans[-1][1]) < _GAP_SECONDS:
            spans[-1] = (spans[-1][0], report.time)
        else:
            spans.append((report.time - seconds, report.time))
            self._pods = None
            for rates in self._cpu.values():
                rates.add(report.time, 0, None)
        for name, unmet in zip(RESERVATIONS, gauges.unmet, strict=True):
            self._add_slice(report, name, unmet)
        self._demand.pod_count.note(report.time, gauges.pods)
        self._demand.blames += (b for b in blames(report) if b.name not in self._excluded)
        self._offenders.add(report)
        before, now = self._pods, report.slices["kubepods"].memory.used
        growth = None if before is None or now is None else (now - before) / seconds
        self._growth.add(report.time, seconds, growth)
        self._pods = now
        if not self._last or report.time >= self._last.time:
            self._last = report

    def demand(self) -> Demand:
        demand, last = self._demand, self._last
        assert last, "a tally is made for its first report"
        demand.window = window_for(max(end - start for start, end in demand.spans))
        for key, rates in self._cpu.items():
            demand.times[key], demand.series[key] = rates.means(demand.window)
        demand.growth_times, demand.growth = self._growth.means(demand.window)
        demand.node, demand.demo = last.node, last.demo
        demand.findings, demand.offenders = last.findings or (), self._offenders.found()
        pods = [c for c in last.consumers if c.kind == "pod" and not c.gone]
        if not any(c.cpu.estimated for c in pods):
            demand.requested = Resources.each(lambda r: sum(c.of(r).request or 0 for c in pods))
            demand.pods = {
                c.title: Resources(c.cpu.request, int(c.memory.request or 0)) for c in pods
            }
        demand.limited = frozenset(s for s in RESERVATIONS if last.slices[s].memory.limit)
        return demand
