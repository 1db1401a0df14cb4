"""One sample a minute that tells what all of that minute's samples told.

A minute's mean hides a short harm, and can make one out of stalls that never lasted. So a thinned
sample carries the verdicts that were reached on the whole ones, and is not judged again.
"""

import heapq
from collections.abc import Iterable, Iterator

from msgspec import Struct, field, structs

from allocwatch.model.budgets.kubelet import RESERVATIONS
from allocwatch.model.budgets.node import RESOURCES, Filesystem
from allocwatch.model.ended_spells import EndedSpells
from allocwatch.model.felt import Spell
from allocwatch.model.judging.harm import with_harms
from allocwatch.model.judging.judge import Judge
from allocwatch.model.judging.slowdowns import worst_first
from allocwatch.model.judging.unmet import unmet_cores
from allocwatch.model.phases import Phase
from allocwatch.model.report import (
    Burst,
    BurstPart,
    Harm,
    Headroom,
    Report,
    RunningOut,
    SliceReport,
    total,
)
from allocwatch.model.samples.clock import jumped
from allocwatch.model.samples.consumer_id import SLICES, Slice
from allocwatch.model.samples.merging import Merger
from allocwatch.model.samples.sample import BIN_SECONDS, Count, Memory, Sample
from allocwatch.model.thresholds import BEGINS_SAMPLES
from allocwatch.model.totals.episodes import Episode
from allocwatch.model.totals.ledger import Ledger

#: Intervals end on 100 ms edges, so twelve of 5 s can fall a little short of a minute.
_SECONDS = 59.0
_MAX_DEPARTED = 200
_MAX_BURST_PARTS = 10


class Gauges(Struct, frozen=True, array_like=True):
    """What advice needs of one interval: `recommend` the first two, and `--what-if` the rest."""

    pods: Count
    #: Cores, of the kube and of the system slice.
    unmet: tuple[float | None, float | None]
    kubepods: Memory | None
    working_set: int | None
    tasks: int | None
    filesystem: Filesystem | None


class Step(Struct, frozen=True, array_like=True):
    """One of the original intervals. Figures are by slice, and within it by resource."""

    time: float
    seconds: float
    used: tuple[int | float | None, ...]
    overrun: tuple[int | float | None, ...]
    #: None in history from before they were kept.
    gauges: Gauges | None = None


class ThinnedSample(Sample, frozen=True, kw_only=True):
    """Its `incidents` have been explained already."""

    steps: tuple[Step, ...]
    #: In the index, steps that are alike are one. There were so many more.
    merged_steps: int | None = None
    #: The keys of consumers that the last of the original samples no longer had.
    departed: tuple[str, ...] = ()
    #: Each at its worst.
    harms: tuple[Harm, ...] = ()
    #: Each with all that it felt in this time. None in history from before they were kept.
    slowdowns: tuple[Spell, ...] | None = None
    #: Those open at its end, and those that ended in it.
    episodes: tuple[Episode, ...] = ()
    closed: tuple[Episode, ...] = ()
    bursts: dict[Slice, Burst] = field(default_factory=dict)
    #: The least, the most and the most that any interval had.
    headroom: Headroom = Headroom()
    steal: float | None = None
    irq: float | None = None
    #: When the least was left, with the latest suspect.
    running_out: RunningOut | None = None
    #: In the index, these stand for its `harms` and `snapshots`.
    phases: tuple[Phase, ...] = ()
    #: In the index, those that are not in `slowdowns`: they reach neither end of its time.
    ended: EndedSpells | None = None

    def last_original(self) -> "ThinnedSample":
        """For the next interval to start from: a key that comes back counts from 0 again."""
        staying = {key: each for key, each in self.consumers.items() if key not in self.departed}
        return structs.replace(self, consumers=staying) if self.departed else self

    def as_judged(self, report: Report, judge: Judge) -> Report:
        judge.break_off()
        slices = {
            name: structs.replace(each, cpu=structs.replace(each.cpu, burst=self.bursts.get(name)))
            for name, each in report.slices.items()
        }
        extremes = {"headroom": self.headroom, "steal": self.steal, "irq": self.irq}
        machine = structs.replace(report.machine, **extremes)
        spells = self.slowdowns
        if spells is None:
            spells = judge.slowed_on_average(report) if len(self.steps) >= BEGINS_SAMPLES else ()
        harms = tuple(
            structs.replace(harm, seconds=max(0, report.interval - harm.lull))
            if harm.seconds is None
            else harm
            for harm in self.harms
        )
        report = structs.replace(report, slices=slices, machine=machine, slowdowns=spells)
        return with_harms(report, harms)

    def with_warning(self, report: Report) -> Report:
        machine = structs.replace(report.machine, running_out=self.running_out)
        return structs.replace(report, machine=machine)

    def with_episodes(self, ledger: Ledger) -> Ledger:
        return structs.replace(ledger, episodes=self.episodes, closed=self.closed)


def intervals(sample: Sample, report: Report) -> Iterator[Report]:
    """The sample's report, or if it was thinned a copy for each step with that step's slices."""
    if not isinstance(sample, ThinnedSample):
        yield report
        return
    for step in sample.steps:
        figures = zip(step.used, step.overrun, strict=True)
        slices = {}
        for name in SLICES:
            old = report.slices[name]
            cpu, memory, storage, pid = (
                structs.replace(share, used=used, overrun=overrun)
                for share, (used, overrun) in zip(
                    (old.cpu, old.memory, old.storage, old.pid), figures, strict=False
                )
            )
            slices[name] = SliceReport(cpu=cpu, memory=memory, storage=storage, pid=pid)  # type: ignore[arg-type]
        yield structs.replace(report, time=step.time, interval=step.seconds, slices=slices)


def phases(sample: Sample, report: Report) -> list[Report]:
    """For a sample of the index, the reports that have its harms. Their consumers are victims."""
    if not (isinstance(sample, ThinnedSample) and sample.phases):
        return []
    consumers, found = {each.key: each for each in report.consumers}, []
    for phase in sample.phases:
        victims = tuple(
            structs.replace(who, cpu=structs.replace(who.cpu, waited=it.waited), stalls=it.stalls)
            for key, it in phase.victims.items()
            if (who := consumers.get(key))
        )
        machine = structs.replace(report.machine, disks=phase.disks)
        then = structs.replace(
            report, time=phase.time, interval=phase.seconds, consumers=victims, machine=machine
        )
        found.append(with_harms(then, phase.harms) if phase.harms else then)
    return found


def gauges_of(sample: Sample, report: Report) -> list[Gauges]:
    """For each of its `intervals`."""
    kube, system = (unmet_cores(report, name) for name in RESERVATIONS)
    machine, pods = sample.machine, sample.slices.get("kubepods")
    own = Gauges(
        report.pod_count(),
        (kube, system),
        pods.memory if pods else None,
        machine.working_set,
        machine.tasks,
        machine.filesystem,
    )
    if isinstance(sample, ThinnedSample):
        return [step.gauges or own for step in sample.steps]
    return [own]


class Thinner:
    """Give it a run's samples, whole or thinned, each with its report and the ledger after it."""

    def __init__(self, seconds: float = _SECONDS) -> None:
        self._seconds = seconds
        self._previous: Sample | None = None
        self._situation: object = None
        self._harms: set[object] = set()
        self._episodes: tuple[Episode, ...] = ()
        self._begin()

    def _begin(self) -> None:
        self._merger: Merger | None = None
        #: Without their consumers.
        self._reports: list[Report] = []
        self._steps: list[Step] = []
        self._closed: list[Episode] = []
        self._seen = set(self._previous.consumers if self._previous else ())

    @property
    def settled(self) -> bool:
        """What it has given covers every sample so far."""
        return self._merger is None

    def push(self, sample: Sample, report: Report | None, ledger: Ledger) -> list[Sample]:
        previous = self._previous
        if not (previous and report):
            done = self.finish()
            self._previous = sample
            self._begin()
            # The next report has its incidents.
            return [*done, structs.replace(sample, incidents=())]
        situation, harms = _situation(report), _harms(report)
        back = not self._seen.isdisjoint(sample.consumers.keys() - previous.consumers.keys())
        # The interval in which something happens stands alone.
        alone = bool(report.incidents) or situation != self._situation
        alone |= jumped(sample.time - previous.time, report.interval)
        # Nothing is timed by the interval after the last harm, so the next minute begins with it.
        alone |= bool(harms) and harms != self._harms
        done = self.finish() if back or alone or harms != self._harms else []
        self._previous, self._situation, self._episodes = sample, situation, ledger.episodes
        self._harms = harms
        if isinstance(sample, ThinnedSample):
            self._previous, steps = sample.last_original(), sample.steps
            sample = Sample(**{name: getattr(sample, name) for name in Sample.__struct_fields__})
        else:
            steps = (_step(report, gauges_of(sample, report)[0]),)
        # In this order `finish` works even if a signal comes between these.
        self._reports.append(structs.replace(report, consumers=()))
        self._steps += steps
        if self._merger:
            self._merger.add(sample)
        else:
            self._merger = Merger(structs.replace(sample, since=previous.monotonic))
        self._closed += ledger.closed
        self._seen.update(sample.consumers)
        long = sample.monotonic - (self._merger.since or 0) >= self._seconds
        crowded = len(self._seen) - len(self._previous.consumers) > _MAX_DEPARTED
        return done + self.finish() if long or crowded or alone else done

    def finish(self) -> list[Sample]:
        """What it still holds, as one sample."""
        if self._merger is None:
            return []
        sample, reports = self._merger.merged(), self._reports
        staying = self._previous.consumers.keys() if self._previous else ()
        machines = [report.machine for report in reports]
        known = [each.headroom for each in machines if each.headroom.least is not None]
        thinned = ThinnedSample(
            **structs.asdict(structs.replace(sample, incidents=reports[-1].incidents)),
            steps=tuple(self._steps),
            departed=tuple(sorted(sample.consumers.keys() - staying)),
            harms=tuple(_at_its_worst(harm, reports) for harm in reports[-1].harms),
            slowdowns=joined_spells(each for report in reports for each in report.slowdowns),
            episodes=self._episodes,
            closed=tuple(self._closed),
            bursts=dict(_bursts(reports)),
            headroom=min(known, key=lambda each: each.least or 0, default=Headroom()),
            steal=max((each.steal for each in machines if each.steal is not None), default=None),
            irq=max((each.irq for each in machines if each.irq is not None), default=None),
            running_out=_running_out(reports),
        )
        self._begin()
        return [thinned]


def _situation(report: Report) -> object:
    """Only intervals that agree in this are merged, so whatever begins or ends keeps its time."""
    node, near = report.node, report.machine.running_out
    return (
        near and (near.suspect and near.suspect.group,),
        {(each.role, each.state) for each in report.outages},
        {each.key for each in report.shortages},
        set(node.pressures),
        {(each.kind, each.at) for each in report.faults},
        None if report.findings is None else {finding.id for finding in report.findings},
        (node.allocatable, node.kube_reserved, node.system_reserved, node.reserved),
        (set(report.missing), set(report.problems)),
    )


def _harms(report: Report) -> set[object]:
    """They must agree in this too."""
    return {(h.victim.key, h.cause, h.since, h.culprit and h.culprit.group) for h in report.harms}


def _running_out(reports: list[Report]) -> RunningOut | None:
    if not (near := [each for report in reports if (each := report.machine.running_out)]):
        return None
    return structs.replace(min(near, key=lambda each: each.left), suspect=near[-1].suspect)


def _step(report: Report, gauges: Gauges) -> Step:
    shares = [report.slices[name].of(resource) for name in SLICES for resource in RESOURCES]
    used, overrun = zip(*((share.used, share.overrun) for share in shares), strict=True)
    return Step(report.time, report.interval, used, overrun, gauges)


def _at_its_worst(last: Harm, reports: list[Report]) -> Harm:
    key = (last.victim.key, last.cause)
    same = [h for report in reports for h in report.harms if (h.victim.key, h.cause) == key]
    seconds = round(sum(harm.seconds or 0 for harm in same), 6)
    worst = max(same, key=lambda harm: harm.stalled)
    return structs.replace(worst, lull=last.lull, seconds=seconds)


def joined_spells(spells: Iterable[Spell]) -> tuple[Spell, ...]:
    """Give them in the order of their reports. Those that are from minutes' means only touch."""
    found: dict[str, list[Spell]] = {}
    for spell in sorted(spells, key=lambda each: each.start):
        own = found.setdefault(spell.who.key, [])
        old = own.pop() if own and spell.start <= own[-1].end + BIN_SECONDS / 2 else None
        own.append(old.then(spell) if old and not old.lull else spell)
    return worst_first(spell for own in found.values() for spell in own)


def _bursts(reports: list[Report]) -> Iterator[tuple[Slice, Burst]]:
    for name in SLICES:
        if not (bursts := [burst for each in reports if (burst := each.slices[name].cpu.burst)]):
            continue
        parts: dict[str, tuple[BurstPart, float]] = {}
        for part in (part for burst in bursts for part in burst.consumers):
            key = part.key
            parts[key] = part, part.core_seconds + (parts[key][1] if key in parts else 0)
        largest = heapq.nlargest(_MAX_BURST_PARTS, parts.values(), key=lambda part: part[1])
        seconds = total(*(burst.seconds_over for burst in bursts))
        merged_burst = Burst(
            peak=max(burst.peak for burst in bursts),
            seconds_over=seconds and round(seconds, 1),
            core_seconds=total(*(burst.core_seconds for burst in bursts)),
            consumers=tuple(structs.replace(part, core_seconds=sum_) for part, sum_ in largest),
        )
        yield name, merged_burst
