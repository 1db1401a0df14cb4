"""What one pod or workload lost on one node. It adds reports up, and judges nothing itself."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from typing import NamedTuple

from msgspec import Struct, structs

from allocwatch.model.errors import UserError
from allocwatch.model.report import Consumer, Report, Stalls
from allocwatch.model.samples.consumer_id import ConsumerId
from allocwatch.model.samples.incident import Incident
from allocwatch.model.samples.sample import Sample
from allocwatch.model.samples.target import Target
from allocwatch.model.summary.summary import HarmSpan
from allocwatch.model.summary.troubles import Troubles
from allocwatch.model.timeline import Timeline

#: The name in the JSON, and the field of `Stalls`.
_STALLS = {
    name: field
    for name, field in zip(Stalls.__struct_encode_fields__, Stalls.__struct_fields__, strict=True)
    if field != "peer"
}
_ROUNDING_SECONDS = 0.05
#: As for a harm. An interval as long as the second figure, such as a thinned one, is enough.
_LASTS_SECONDS = (2.85, 15)


class Loss(Struct, frozen=True, kw_only=True):
    #: Summed over threads and pods.
    seconds: float
    #: One pod's most seconds per second in one interval, and when that ended.
    worst: float
    worst_at: float
    #: A pod's stall reached `--starved-after`, and was no single blip.
    large: bool


class Neighbour(ConsumerId, frozen=True, kw_only=True):
    """Who held the CPU during a wait, which is no blame. Of a workload, this is one pod."""

    seconds: float
    #: Its fraction of the wait behind others.
    share: float
    #: It stands for several pods.
    whole_workload: bool
    #: They are of the same workload as the pod that waited.
    replicas: bool


class LostTime(Struct, frozen=True, kw_only=True):
    """Also the JSON of `why`."""

    node: str | None
    target: str
    pods: tuple[ConsumerId, ...]
    #: When it was first and last seen, and for how much of that it was measured.
    start: float
    end: float
    seconds: float
    cpu_seconds: float
    waited_seconds: float | None
    #: By the names of a report's `stalls`; None where that was never measured.
    lost: dict[str, Loss | None]
    behind: tuple[Neighbour, ...]
    #: The most cores that the hypervisor took from the whole node in one interval.
    steal: float | None
    harms: tuple[HarmSpan, ...]
    #: With only its own processes as the victims.
    incidents: tuple[Incident, ...]

    @property
    def gravity(self) -> tuple[bool, bool, float]:
        lost = sum(loss.seconds for loss in self.lost.values() if loss)
        return bool(self.incidents), bool(self.harms), lost


class _Wait(NamedTuple):
    waiter: ConsumerId
    holder: ConsumerId
    seconds: float
    whole_workload: bool


class _Step(NamedTuple):
    #: Without what concerns others.
    report: Report
    waits: list[_Wait]


class LostTimeTally:
    """Give it every sample, also from before the time in question: the rule looks back."""

    def __init__(self, target: Target, starved_after: float) -> None:
        self._target, self._starved_after = target, starved_after
        self._timeline = Timeline(starved_after)
        self._steps: list[_Step] = []
        self._others: set[str] = set()
        #: The time of the last sample.
        self.end: float | None = None

    def push(self, sample: Sample) -> None:
        self.end = sample.time
        if not (report := self._timeline.push(sample)):
            return
        mine = tuple(filter(self._target.matches, report.consumers))
        self._others.update(c.title for c in report.consumers if c.kind == "pod")
        # A harm outlasts its stall, and so can outlast its pod.
        harms = tuple(harm for harm in report.harms if self._target.matches(harm.victim))
        incidents = tuple(self._own(report.incidents))
        if mine or harms or incidents:
            own = structs.replace(
                report, consumers=mine, harms=harms, incidents=incidents, slices={}, findings=None
            )
            waits = [wait for pod in mine for wait in _waits(pod, sample, report.interval)]
            self._steps.append(_Step(own, waits))

    def _own(self, incidents: Sequence[Incident]) -> Iterator[Incident]:
        for incident in incidents:
            victims = tuple(v for v in incident.victims if v.who and self._target.matches(v.who))
            if victims:
                yield structs.replace(incident, victims=victims, context=None, members=None)

    def alike(self) -> list[str]:
        """Other pods whose names come close."""
        name, others = self._target.name, sorted(self._others)
        return [each for each in others if name in each][:5] or get_close_matches(
            self._target.title, others, cutoff=0.7
        )

    def between(self, since: float, until: float) -> LostTime | None:
        """None if it was not on this node in any interval that reaches into that time."""
        steps = [
            step
            for step in self._steps
            if step.report.time > since and step.report.time - step.report.interval < until
        ]
        reports = [step.report for step in steps]
        incidents = [each for report in reports for each in report.incidents]
        seen = [report for report in reports if report.consumers]
        if not (seen or incidents):
            return None
        pods = {c.key: ConsumerId(**c.identity()) for report in seen for c in report.consumers}
        pods |= {who.key: who for each in incidents for v in each.victims if (who := v.who)}
        claims = [(c.cpu, report.interval) for report in seen for c in report.consumers]
        waits = [cpu.waited * seconds for cpu, seconds in claims if cpu.waited is not None]
        lost = {name: self._loss(seen, field) for name, field in _STALLS.items()}
        first, last = (seen or reports)[0], (seen or reports)[-1]
        return LostTime(
            node=last.node.name,
            target=self._title(list(pods.values())),
            pods=tuple(pods.values()),
            start=first.time - first.interval,
            end=last.time,
            seconds=sum(report.interval for report in seen),
            cpu_seconds=sum((cpu.used or 0) * seconds for cpu, seconds in claims),
            waited_seconds=sum(waits) if waits else None,
            lost=lost,
            behind=_behind(steps, lost["cpu"].seconds if lost["cpu"] else 0),
            steal=max((r.machine.steal for r in seen if r.machine.steal is not None), default=None),
            harms=_harms(reports),
            incidents=tuple(incidents),
        )

    def _title(self, pods: Sequence[ConsumerId]) -> str:
        namespaces = sorted({pod.namespace or "" for pod in pods})
        if len(namespaces) > 1:
            raise UserError(
                f"{self._target.title} is in the namespaces {', '.join(namespaces)}. "
                "Choose one with -n."
            )
        if self._target.kind == "Pod":
            return pods[-1].title
        return self._target._replace(namespace=pods[0].namespace).title

    def _loss(self, reports: Sequence[Report], field: str) -> Loss | None:
        rates = [
            (rate, report.time, report.interval)
            for report in reports
            for pod in report.consumers
            if (rate := getattr(pod.stalls, field)) is not None
        ]
        if not rates:
            return None
        worst, worst_at, _ = max(rates)
        return Loss(
            seconds=sum(rate * seconds for rate, _, seconds in rates),
            worst=worst,
            worst_at=worst_at,
            large=self._lasts(reports, field),
        )

    def _lasts(self, reports: Sequence[Report], field: str) -> bool:
        runs: dict[str, tuple[int, float]] = {}
        for report in reports:
            runs = {
                pod.key: (count + 1, seconds + report.interval)
                for pod in report.consumers
                if (rate := getattr(pod.stalls, field)) and rate >= self._starved_after
                for count, seconds in [runs.get(pod.key, (0, 0))]
            }
            if any(seconds >= _LASTS_SECONDS[count == 1] for count, seconds in runs.values()):
                return True
        return False


def _waits(pod: Consumer, sample: Sample, interval: float) -> Iterator[_Wait]:
    """A report's `delayed_by` lacks the replicas that are too small to list, so read the sample."""
    usage = sample.consumers[pod.key]
    holders = {key: us for key, us in usage.delayed_by_us.items() if key != pod.key}
    known = sum(holders.values()) + usage.delayed_by_others_us
    for key, us in holders.items():
        unlisted = usage.delayed_by_replicas_us.get(key, 0)
        if seconds := (pod.stalls.cpu or 0) * interval * (us + unlisted) / (known or 1):
            yield _Wait(pod, sample.consumers[key].who, seconds, bool(unlisted))


def _behind(steps: Sequence[_Step], total: float) -> tuple[Neighbour, ...]:
    waits = [wait for step in steps for wait in step.waits]
    # A pod goes by its UID until its name is known.
    latest = {wait.holder.key: wait.holder for wait in waits}
    groups: dict[str, list[_Wait]] = defaultdict(list)
    for wait in waits:
        groups[latest[wait.holder.key].group].append(wait)
    found = []
    for group, each in groups.items():
        seconds = sum(wait.seconds for wait in each)
        several = len({wait.holder.key for wait in each}) > 1
        found.append(
            Neighbour(
                seconds=seconds,
                share=seconds / total,
                whole_workload=several or any(wait.whole_workload for wait in each),
                replicas=each[-1].waiter.group == group,
                **latest[each[-1].holder.key].identity(),
            )
        )
    return tuple(sorted(found, key=lambda neighbour: -neighbour.seconds))


def _harms(reports: Sequence[Report]) -> tuple[HarmSpan, ...]:
    spans: list[HarmSpan] = []
    troubles = Troubles(spans.append, lambda _: None)
    for report in reports:
        troubles.follow(report)
    troubles.end_run()
    # A harm lingers after its last stall, which may lie before these intervals.
    began = reports[0].time - reports[0].interval
    within = (span for span in spans if span.start + span.length > began + _ROUNDING_SECONDS)
    return tuple(sorted(within, key=lambda span: span.start))
