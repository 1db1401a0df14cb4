"""A Report: one interval, judged. It is also the JSON of `top`, in cores, bytes and seconds."""

from operator import attrgetter, itemgetter
from typing import Annotated, Literal

from msgspec import Meta, Struct

from allocwatch.model.budgets.eviction import Margin
from allocwatch.model.budgets.node import Filesystem, Finding, NodeInfo, Resource
from allocwatch.model.felt import Cause, Change, Slowdown, Spell
from allocwatch.model.inside import Evidence
from allocwatch.model.samples.cgroup_role import Qos
from allocwatch.model.samples.conditions import Fault, Hang, TableName
from allocwatch.model.samples.consumer_id import ConsumerId, Slice
from allocwatch.model.samples.hidden_memory import Hidden, Slab, most_of
from allocwatch.model.samples.incident import Incident, MemorySuspect, Suspect
from allocwatch.model.samples.sample import Count, Outage, Source
from allocwatch.model.thresholds import MOST

Verdict = Literal["ok", "borrowing", "harm", "unknown"]
Until = Literal["eviction", "kubepods_limit", "machine"]

#: The `other` row for requests that alone exceed Allocatable.
OVERCOMMITTED = ConsumerId(slice="kubepods", kind="other", name="overcommitted requests")


class Claim(Struct, frozen=True, kw_only=True, gc=False):
    """A consumer's use of one resource."""

    used: float | None = None
    request: float | None = None
    #: Its part of the overrun; None where there is no budget.
    overrun: float | None = None
    above_request: float | None = None
    #: The request is not from a pod spec.
    estimated: bool = False


class Delay(ConsumerId, frozen=True, kw_only=True):
    """Seconds per second that were spent waiting while this consumer held the CPU."""

    waited: float


class CpuClaim(Claim, frozen=True, kw_only=True):
    #: Seconds per second, summed over threads. Time throttled is not part of `waited`.
    waited: float | None = None
    throttled: float | None = None
    delayed_by: tuple[Delay, ...] = ()
    starved: bool | None = None
    culprit: Delay | None = None
    #: A pod's cores by container.
    containers: dict[str, float] = {}


class MemoryClaim(Claim, frozen=True, kw_only=True):
    """`used` is a pod's working set, and of a daemon what cannot be reclaimed."""

    working_set: int | None = None
    anon: int | None = None
    cache: int | None = None
    kernel: int | None = None
    #: The part of `anon` that is files in memory, or shared.
    tmpfs: int | None = None
    #: In swap or zram alone, and so in none of the figures above.
    swap: int | None = None
    #: What each of a pod's containers holds that cannot be reclaimed.
    containers: dict[str, int] = {}
    #: The parts that are in no process.
    hidden: tuple[Hidden, ...] = ()
    #: Bytes gained over the window, or over as much of it as was seen.
    growth_5m: float | None = None
    growth_60m: float | None = None

    @property
    def held(self) -> int:
        """Cache gives way, so only the rest can fill a limit. What is in swap is still held."""
        return (self.anon or 0) + (self.kernel or 0) + (self.swap or 0)

    @property
    def mostly_hidden(self) -> Hidden | None:
        return most_of(self.hidden, self.held) if self.hidden else None


class Stalls(Struct, frozen=True, kw_only=True, gc=False, rename={"own_threads": "self"}):
    """Seconds per second that a consumer lost, summed over its threads."""

    #: Waiting for a CPU: behind others, behind itself, and at its own limit.
    cpu: float | None = None
    own_threads: float | None = None
    throttled: float | None = None
    #: The kubelet's wait behind the runtime, or the runtime's behind the kubelet.
    peer: float | None = None
    #: Reclaiming, and reading back evicted pages: at a shared limit, and at its own.
    memory: float | None = None
    own_memory_limit: float | None = None
    disk: float | None = None
    #: Stuck in the kernel, as on a mount that does not answer.
    hung: float | None = None


class Consumer(ConsumerId, frozen=True, kw_only=True, rename={"storage": "ephemeral-storage"}):
    critical: bool = False
    gone: bool = False
    qos: Qos | None = None
    cpu: CpuClaim = CpuClaim()
    memory: MemoryClaim = MemoryClaim()
    storage: Claim = Claim()
    pid: Claim = Claim()
    stalls: Stalls = Stalls()
    hangs: tuple[Hang, ...] = ()
    #: None if it lost next to nothing, or that is not measured.
    slowdown: Slowdown | None = None

    def of(self, resource: Resource) -> Claim:
        claim: Claim = getattr(self, resource.removeprefix("ephemeral-"))
        return claim


class Share(Struct, frozen=True, kw_only=True):
    """A slice's use of one resource against its budget."""

    used: float | None = None
    budget: float | None = None
    overrun: float | None = None
    #: The hard limit on the slice's cgroup, for memory and PIDs.
    limit: float | None = None


class BurstPart(ConsumerId, frozen=True, kw_only=True):
    core_seconds: float


class Burst(Struct, frozen=True, kw_only=True):
    """CPU overrun at 100 ms resolution."""

    peak: float
    seconds_over: float | None
    core_seconds: float | None
    consumers: tuple[BurstPart, ...] = ()


class CpuShare(Share, frozen=True, kw_only=True):
    verdict: Verdict = "unknown"
    burst: Burst | None = None
    waited: float | None = None
    #: Seconds per second by the slice that held the CPU, or "unknown".
    delayed_by: dict[str, float] = {}


class MemoryShare(Share, frozen=True, kw_only=True):
    anon: int | None = None
    cache: int | None = None
    kernel: int | None = None
    #: The fraction of the interval in which some task stalled on memory.
    pressure: float | None = None
    #: Who is growing fastest now, which need not be who is largest.
    grower: Suspect | None = None


class SliceReport(Struct, frozen=True, kw_only=True, rename={"storage": "ephemeral-storage"}):
    cpu: CpuShare
    memory: MemoryShare
    storage: Share
    pid: Share

    def of(self, resource: Resource) -> Share:
        share: Share = getattr(self, resource.removeprefix("ephemeral-"))
        return share


class Headroom(Struct, frozen=True, kw_only=True):
    """Bytes of memory left before each of three things happens."""

    eviction: int | None = None
    kubepods_limit: int | None = None
    machine: int | None = None
    first: Until | None = None
    #: The least of them is under 5% of the node's memory, and under 2Gi.
    low: bool = False

    @property
    def least(self) -> int | None:
        return getattr(self, self.first) if self.first else None


class Trend(Struct, frozen=True, kw_only=True):
    """A memory headroom falls steadily, and at this rate ends within ten minutes."""

    until: Until = "machine"
    bytes_per_second: float
    seconds_left: float


class RunningOut(Struct, frozen=True, kw_only=True):
    """Memory is about to run out, by the rule of totals/memory_episodes.py."""

    until: Until
    #: Bytes.
    left: Count
    seconds_left: Annotated[float, Meta(ge=0, le=2**32)] | None = None
    suspect: MemorySuspect | None = None


class DiskReport(Struct, frozen=True, kw_only=True):
    #: The fraction of the interval with a request in flight, and a request's mean seconds.
    busy: float
    latency: float | None
    #: Per second.
    operations: float
    bytes: float
    #: A request's seconds when there is no queue; None until the disk has been seen so.
    unloaded_latency: float | None = None
    #: The operations and bytes a second at which it was.
    unloaded_at: tuple[float, float] | None = None


class MachineReport(Struct, frozen=True, kw_only=True):
    headroom: Headroom = Headroom()
    memory_pressure: float | None = None
    memory_grower: Suspect | None = None
    filesystem: Filesystem | None = None
    #: Bytes that can still be written before the kubelet evicts.
    filesystem_headroom: int | None = None
    #: Each eviction threshold against its signal: memory, disk bytes, inodes and PIDs.
    eviction: tuple[Margin, ...] = ()
    tasks: int | None = None
    memory_trend: Trend | None = None
    #: Who is filling the memory, while it has a trend or its headroom is low.
    memory_suspect: MemorySuspect | None = None
    running_out: RunningOut | None = None
    #: Cores taken by tasks, by the hypervisor, and by interrupts.
    tasks_cores: float | None = None
    steal: float | None = None
    irq: float | None = None
    disks: dict[str, DiskReport] = {}
    #: The largest first.
    slabs: tuple[Slab, ...] = ()


class Contributor(ConsumerId, frozen=True, kw_only=True):
    #: Its fraction of the stall, over about the last ten seconds.
    share: float
    #: Its request is not from a pod spec, so no alert or Event may blame it.
    estimated: bool = False


class Culprit(Contributor, frozen=True, kw_only=True):
    """Where `pods` is above 1 a workload is named: this is its largest pod, `share` that of all."""

    pods: int = 1
    #: For memory, where most of what it holds is in no process.
    hidden: Hidden | None = None


class Harm(Struct, frozen=True, kw_only=True):
    """A victim that is owed service, and has been slowed by a cause outside itself."""

    victim: ConsumerId
    #: The victim is the kubelet or the runtime.
    critical: bool = False
    cause: Cause
    #: Seconds per second, in the last interval in which it was stalled, `lull` seconds ago.
    stalled: float
    lull: float = 0
    since: float
    culprit: Culprit | None = None
    #: The largest first. They need not be to blame: a pod within its request can be one.
    contributors: tuple[Contributor, ...] = ()
    #: For `disk` the device. For `memory` the limit: node, kubepods, kube or system.
    #: For `cpu` the CPUs that the victim may use, if those are not all.
    #: For `hung` the mount or the kernel function, and `hang` has more.
    at: str | None = None
    hang: Hang | None = None
    #: How many times slower the victim ran then.
    factor: float | None = None
    #: Seconds of the harm that no earlier report has counted.
    seconds: float | None = None
    changes: tuple[Change, ...] = ()


class Holder(ConsumerId, frozen=True, kw_only=True):
    amount: int


class TableShortage(Struct, frozen=True, kw_only=True):
    """Something that is counted against a limit is about to run out, or has."""

    resource: TableName
    #: Which one, where there are several: a user, a pod or a volume.
    at: str | None = None
    used: int
    limit: int
    #: The largest first. To hold some is no blame.
    holders: tuple[Holder, ...] = ()

    @property
    def key(self) -> tuple[TableName, str | None]:
        return self.resource, self.at

    @property
    def ratio(self) -> float:
        return self.used / self.limit

    @property
    def main_holder(self) -> Holder | None:
        """The pod or daemon that has most of what is used."""
        named = (each for each in self.holders if each.kind in ("pod", "daemon"))
        return next((each for each in named if each.amount > MOST * self.used), None)

    def concerns(self, who: ConsumerId) -> bool:
        """A volume, or one pod's limit of PIDs, runs out for its holder alone."""
        shared = self.at is None or self.resource.startswith("inotify") or self.at == who.slice
        return shared or any(each.key == who.key for each in self.holders)


class Report(Struct, frozen=True, kw_only=True):
    time: float
    interval: float
    source: Source
    demo: bool = False
    node: NodeInfo
    slices: dict[Slice, SliceReport]
    consumers: tuple[Consumer, ...]
    incidents: tuple[Incident, ...] = ()
    #: The gravest first.
    harms: tuple[Harm, ...] = ()
    #: Everyone who is slowed, harmed or not; the worst first.
    slowdowns: tuple[Spell, ...] = ()
    #: On the culprits and suspects above.
    evidence: tuple[Evidence, ...] = ()
    outages: tuple[Outage, ...] = ()
    #: The fullest first.
    shortages: tuple[TableShortage, ...] = ()
    faults: tuple[Fault, ...] = ()
    machine: MachineReport = MachineReport()
    findings: tuple[Finding, ...] | None = None
    losses: dict[str, int] = {}
    missing: dict[str, str] = {}
    problems: dict[str, str] = {}

    def daemons(self, resource: Resource) -> Share:
        """Both daemon slices against the sum of the reservations."""
        kube, system = (self.slices[name].of(resource) for name in ("kube", "system"))
        return Share(
            used=total(kube.used, system.used),
            budget=self.node.reserved.of(resource),
            overrun=total(kube.overrun, system.overrun),
        )

    def pod_count(self) -> int:
        return sum(each.kind == "pod" and not each.gone for each in self.consumers)

    def over(self, resource: Resource) -> list[Consumer]:
        """Those with a part of an overrun, the largest part first."""
        return [consumer for _, consumer in self.parts(resource)]

    def parts(self, resource: Resource) -> list[tuple[float, Consumer]]:
        """The same, each with its part."""
        overrun = attrgetter(f"{resource.removeprefix('ephemeral-')}.overrun")
        blamed = [(part, c) for c in self.consumers if (part := overrun(c))]
        return sorted(blamed, key=itemgetter(0), reverse=True)


def total(*figures: float | None) -> float | None:
    """The sum of those that are known; None if none is."""
    known = [figure for figure in figures if figure is not None]
    return sum(known) if known else None
