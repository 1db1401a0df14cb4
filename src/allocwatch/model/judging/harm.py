"""Did it hurt? A stall that lasts is a harm."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from msgspec import structs

from allocwatch.model.judging.causes import Interval, Stall, find_stalls, matters
from allocwatch.model.judging.culprits import Evidence
from allocwatch.model.judging.suspects import Suspects
from allocwatch.model.measuring.limits import Limit, shared_limits
from allocwatch.model.report import CAUSES, Cause, Consumer, Delay, Harm, Report
from allocwatch.model.samples.consumer_id import ConsumerId
from allocwatch.model.samples.sample import Sample

#: Seconds of stall per second from which a consumer can count as harmed.
STARVED_AFTER = 0.1
#: A harm begins after two samples and about 3 s. Samples end on 100 ms edges.
_BEGINS_SECONDS = 2.85
_ENDS_SECONDS = 10
#: A starving node's waits are reported late, and what the shortage killed starts again.
_AFTER_THRASHING_SECONDS = 15
_PODS_CHANGING_SECONDS = 30
_MIN_PRESSURE = 0.05


@dataclass
class _Course:
    """One victim's stall by one cause."""

    stall: Stall
    since: float
    evidence: Evidence = field(default_factory=Evidence)
    samples: int = 0
    lasted: float = 0
    lull: float = 0
    begun: bool = False


class Harms:
    """Follows every stall from report to report."""

    def __init__(self, threshold: float, suspects: Suspects, must_last: bool = True) -> None:
        self._threshold, self._suspects, self._must_last = threshold, suspects, must_last
        self._courses: dict[tuple[str, Cause], _Course] = {}
        self._clock = self._thrashing_until = self._changing_until = 0.0
        self._thrashing: Limit | None = None
        self._pods: set[str | None] | None = None

    @property
    def under_way(self) -> bool:
        return bool(self._courses)

    def judge(self, report: Report, sample: Sample, calm: bool = False) -> Report:
        """The report with its harms, and with the CPU's verdicts to match."""
        seconds = report.interval
        self._clock += seconds
        interval = self._interval(report, sample)
        stalls = [] if calm else find_stalls(interval)
        resting, self._courses = self._courses, {}
        for stall in stalls:
            key = (stall.victim.key, stall.cause)
            course = resting.pop(key, None) or _Course(stall, round(report.time - seconds, 3))
            self._courses[key] = course
            self._extend(course, stall, seconds)
        for key, course in resting.items():
            course.lull += seconds
            if course.begun and course.lull < _ENDS_SECONDS:
                self._courses[key] = course
        harms = sorted(self._harms(), key=gravity)
        return with_harms(report, tuple(harms)) if harms else report

    def _extend(self, course: _Course, stall: Stall, seconds: float) -> None:
        course.lasted += course.lull + seconds
        course.evidence.add(stall, seconds, course.lull)
        course.stall, course.samples, course.lull = stall, course.samples + 1, 0
        lasts = course.samples >= 2 and course.lasted >= _BEGINS_SECONDS
        course.begun = lasts or not self._must_last
        if course.begun:
            course.evidence.decide(seconds)

    def _harms(self) -> Iterator[Harm]:
        for course in self._courses.values():
            if course.begun:
                stall = course.stall
                yield Harm(
                    victim=ConsumerId(**stall.victim.identity()),
                    critical=stall.victim.critical,
                    cause=stall.cause,
                    stalled=stall.stalled,
                    lull=round(course.lull, 6),
                    since=course.since,
                    culprit=course.evidence.culprit(),
                    contributors=course.evidence.contributors(),
                    at=stall.at,
                )

    def _interval(self, report: Report, sample: Sample) -> Interval:
        if limit := self._thrashes_at(report, sample):
            self._thrashing, self._thrashing_until = limit, self._clock + _AFTER_THRASHING_SECONDS
        pods = {each.who.uid for each in sample.consumers.values() if not each.gone} - {None, ""}
        if self._pods is not None and pods != self._pods:
            self._changing_until = self._clock + _PODS_CHANGING_SECONDS
        self._pods = pods
        return Interval(
            report,
            sample,
            self._threshold,
            self._suspects,
            thrashing=self._thrashing if self._clock <= self._thrashing_until else None,
            pods_changing=self._clock <= self._changing_until,
        )

    def _thrashes_at(self, report: Report, sample: Sample) -> Limit | None:
        machine = report.machine
        pressed = machine.headroom.low and (machine.memory_pressure or 0) >= _MIN_PRESSURE
        for limit in shared_limits(sample):
            killed = any(each.scope == limit.name for each in report.incidents)
            if killed or (limit.tight and (pressed or self._stalls_at(limit, report))):
                return limit
        return None

    def _stalls_at(self, limit: Limit, report: Report) -> bool:
        stalled = (c for c in report.consumers if c.stalls.memory and limit.covers(c))
        return any(matters(c.stalls.memory or 0, c, self._threshold) for c in stalled)


def gravity(harm: Harm) -> tuple[float, ...]:
    """Sorts the gravest first. A stalled kubelet takes the whole node down."""
    return (harm.lull > 0, CAUSES.index(harm.cause), not harm.critical, -harm.stalled)


def with_harms(report: Report, harms: tuple[Harm, ...]) -> Report:
    starved = {harm.victim.key: harm for harm in harms if harm.cause == "cpu"}

    def marked(consumer: Consumer) -> Consumer:
        if not (harm := starved.get(consumer.key)):
            return consumer
        who = harm.culprit
        delay = who and Delay(waited=who.share * harm.stalled, **who.identity())
        cpu = structs.replace(consumer.cpu, starved=True, culprit=delay)
        return structs.replace(consumer, cpu=cpu)

    slices = dict(report.slices)
    for name in {harm.culprit.slice for harm in starved.values() if harm.culprit}:
        cpu = structs.replace(slices[name].cpu, verdict="harm")
        slices[name] = structs.replace(slices[name], cpu=cpu)
    consumers = tuple(map(marked, report.consumers)) if starved else report.consumers
    return structs.replace(report, harms=harms, consumers=consumers, slices=slices)
