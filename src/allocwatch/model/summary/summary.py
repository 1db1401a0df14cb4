"""A Summary: what happened in a whole recording. It is also the JSON of `report`."""

from msgspec import Struct

from allocwatch.model import report
from allocwatch.model.budgets.node import Finding, NodeInfo, Resource
from allocwatch.model.felt import Spell
from allocwatch.model.inside import Evidence
from allocwatch.model.report import DiskReport, Headroom, RunningOut, TableShortage, Verdict
from allocwatch.model.samples.conditions import Fault
from allocwatch.model.samples.consumer_id import ConsumerId
from allocwatch.model.samples.incident import Incident
from allocwatch.model.samples.sample import Outage, Source
from allocwatch.model.summary.series import Stretch, Track
from allocwatch.model.totals.episodes import Pool, Wait


class Blamed(ConsumerId, frozen=True, kw_only=True):
    #: Its part of the overrun, averaged over the episode.
    overrun: float
    #: Its request was not from a pod spec.
    estimated: bool = False
    #: It also stands for so many more pods of its workload, which have ended.
    others: int = 0


class Harm(Struct, frozen=True):
    victim: ConsumerId
    culprit: ConsumerId


class Overrun(Struct, frozen=True, kw_only=True):
    """An episode, told after the fact."""

    pool: Pool
    resource: Resource
    start: float
    length: float
    #: 0 where someone was starved although no budget was overrun.
    peak: float
    verdict: Verdict | None
    #: The largest part first.
    consumers: tuple[Blamed, ...]
    harmed: tuple[Harm, ...]
    #: Its end was not recorded.
    ongoing: bool
    #: Who was killed or evicted for it.
    killed: tuple[ConsumerId, ...] = ()
    #: For the pods' CPU: the pods within their request that waited longest.
    waits: tuple[Wait, ...] = ()
    #: Who was slowed behind them meanwhile. Then the CPU was not only borrowed.
    slowed: tuple[ConsumerId, ...] = ()


class HarmSpan(report.Harm, frozen=True, kw_only=True):
    """A harm under one culprit, with the figures of its worst interval, which ended at `time`."""

    time: float
    start: float = 0
    length: float = 0
    ongoing: bool = True
    disk: DiskReport | None = None


class OutageSpan(Outage, frozen=True, kw_only=True):
    """An outage, with the gravest `state` that it had."""

    end: float
    ongoing: bool = True


class ShortageSpan(TableShortage, frozen=True, kw_only=True):
    """A shortage, with the figures of when it was fullest."""

    start: float
    end: float


class PressureSpan(Struct, frozen=True, kw_only=True):
    """The kubelet reported a condition such as DiskPressure, which taints the node."""

    condition: str
    start: float
    end: float


class NearMiss(RunningOut, frozen=True, kw_only=True):
    """Memory was running out, and nobody was killed. The figures are of when the least was left."""

    start: float
    end: float
    ongoing: bool = True


class OwnLimit(ConsumerId, frozen=True, kw_only=True):
    """Seconds that its threads lost at its own CPU limit, and at its own memory limit."""

    cpu: float = 0
    memory: float = 0


class Starved(ConsumerId, frozen=True, kw_only=True):
    critical: bool
    seconds: float
    #: The worst interval's wait in seconds per second, its end, and its culprit if one is known.
    waited: float
    time: float
    culprit: ConsumerId | None


class Found(Finding, frozen=True, kw_only=True):
    first_seen: float
    last_seen: float
    #: From when to when it held, the latest few times.
    held: tuple[tuple[float, float], ...] = ()
    #: The last audit no longer had it.
    resolved: bool = False


class Bursts(Struct, frozen=True):
    """The pods' CPU, judged every 100 ms."""

    peak: float
    seconds_over: float


class Summary(Struct, frozen=True, kw_only=True):
    start: float
    end: float
    #: Less than `end - start` if the recording has gaps.
    observed: float
    intervals: int
    sources: tuple[Source, ...]
    demo: bool
    #: As the last sample had it.
    node: NodeInfo
    #: None where the resource was never measured.
    slices: dict[Track, dict[Resource, Stretch | None]]
    bursts: Bursts | None
    least_headroom: Headroom | None
    episodes: tuple[Overrun, ...]
    #: None if waits were never measured.
    starved: tuple[Starved, ...] | None
    incidents: tuple[Incident, ...]
    #: None if no audit was recorded.
    findings: tuple[Found, ...] | None
    #: How many lesser episodes, incidents, harms, slowdowns and outages the lists leave out.
    omitted: dict[str, int]
    #: What was at some time not measured, broken or lost.
    notes: tuple[str, ...]
    harms: tuple[HarmSpan, ...] = ()
    slowdowns: tuple[Spell, ...] = ()
    outages: tuple[OutageSpan, ...] = ()
    shortages: tuple[ShortageSpan, ...] = ()
    pressures: tuple[PressureSpan, ...] = ()
    faults: tuple[Fault, ...] = ()
    near_misses: tuple[NearMiss, ...] = ()
    evidence: tuple[Evidence, ...] = ()
    #: The largest first.
    own_limits: tuple[OwnLimit, ...] = ()
    #: The most cores that the hypervisor, and interrupts, took in any interval.
    steal: float | None = None
    irq: float | None = None
