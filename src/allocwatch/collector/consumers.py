"""The consumers on a node, each with its cumulative counters."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from allocwatch.collector.tree import Tree, distinct
from allocwatch.kernel.abi import WAIT_BUCKETS
from allocwatch.model.samples.cgroup_role import CgroupRole
from allocwatch.model.samples.consumer_id import ConsumerId
from allocwatch.model.samples.naming import Namer
from allocwatch.model.samples.sample import Waits


@dataclass(slots=True, eq=False)
class Histogram:
    sum_ns: int = 0
    counts: list[int] = field(default_factory=lambda: [0] * WAIT_BUCKETS)

    def add(self, sum_ns: int, counts: Iterable[int]) -> None:
        self.sum_ns += sum_ns
        self.counts = list(map(int.__add__, self.counts, counts))

    def frozen(self) -> Waits:
        return Waits(tuple(self.counts), self.sum_ns // 1000)


@dataclass(slots=True, eq=False)
class ConsumerCounters:
    """One consumer. Its counters outlive its cgroups, so a restart does not set them back."""

    key: str
    who: ConsumerId
    critical: bool = False
    #: Where it begins, for as long as it has a cgroup.
    place: CgroupRole | None = None
    #: On cgroup v1 a unit can have a memory cgroup but none for CPU, whose use is then unknown.
    has_cpu: bool = False
    cpu_ns: int = 0
    waited_ns: int | None = None
    throttled_ns: int | None = None
    histogram: Histogram | None = None
    #: A pod's CPU request as last read from its weight, kept for when its cgroup is gone.
    cpu_estimate: float | None = None
    #: CPU time by container id, since the last sample.
    containers: dict[str, int] = field(default_factory=dict)


class Consumers:
    def __init__(self, namer: Namer) -> None:
        self.namer = namer
        self.members: dict[str, ConsumerCounters] = {}
        self._by_owner: dict[str, ConsumerCounters] = {}
        self._standing: set[str] = set()
        self._kept: set[str] = set()
        self._state: object = None

    def refresh(self, namer: Namer, cpu: Tree | None, memory: Tree | None) -> None:
        """Bring the members in line with the cgroups that exist or linger, and with their names."""
        trees = distinct(cpu, memory)
        state = (namer, [tree.version for tree in trees])
        if state == self._state:
            return
        self._state, self.namer = state, namer
        self._by_owner = {}
        for consumer in self.members.values():
            consumer.place = None
        for tree in trees:
            for cgroup in tree.cgroups.values():
                consumer = self.of(cgroup.place)
                consumer.has_cpu |= tree is cpu
                # After a driver mismatch a pod begins at its own cgroup and at each container's.
                better = consumer.place is None or consumer.place.scope == "container"
                if better and not cgroup.removed and cgroup.is_owner:
                    consumer.place = cgroup.place
        kept = {consumer.key for consumer in self._by_owner.values()} | self._standing
        kept |= self._kept
        self.members = {key: consumer for key, consumer in self.members.items() if key in kept}

    def of(self, place: CgroupRole) -> ConsumerCounters:
        consumer = self._by_owner.get(place.owner)
        if consumer is None:
            consumer = self._by_owner[place.owner] = self._enrol(self.namer.who(place))
            consumer.critical = self.namer.is_critical(place)
        return consumer

    def standing(self, who: ConsumerId) -> ConsumerCounters:
        """A consumer that needs no cgroup, and stays once it has been asked for."""
        self._standing.add(who.key)
        consumer = self._enrol(who)
        consumer.has_cpu = True
        return consumer

    def keep(self, holding: Iterable[ConsumerCounters]) -> None:
        """These stay although their cgroups have gone, until a later call leaves them out."""
        if (kept := {consumer.key for consumer in holding}) != self._kept:
            self._kept, self._state = kept, None

    def is_only_kept(self, member: ConsumerCounters) -> bool:
        return member.key in self._kept and member not in self._by_owner.values()

    def is_gone(self, member: ConsumerCounters) -> bool:
        return member.place is None and member.key not in self._standing

    def _enrol(self, who: ConsumerId) -> ConsumerCounters:
        key = who.key
        consumer = self.members.get(key)
        if consumer is None:
            consumer = self.members[key] = ConsumerCounters(key, who)
        consumer.who = who
        return consumer
