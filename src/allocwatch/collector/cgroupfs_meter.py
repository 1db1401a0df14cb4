"""The `cgroupfs` source: what the kernel's own counters can tell without BPF."""

import os
import time
from operator import sub

from allocwatch.collector.consumers import ConsumerCounters, Consumers
from allocwatch.collector.kill_counters import KillCounters
from allocwatch.collector.meter import Metered
from allocwatch.collector.pressure import Pressure
from allocwatch.collector.tree import Tree, distinct, less_children, tree_of
from allocwatch.kernel.cgroupfs import Hierarchies
from allocwatch.kernel.procfs import Procfs
from allocwatch.model.samples.cgroup_role import within
from allocwatch.model.samples.naming import other
from allocwatch.model.samples.sample import Source

#: Of a runtime with hundreds of shims only the oldest threads are read.
_MAX_THREADS = 500


class CgroupfsMeter:
    source: Source = "cgroupfs"

    def __init__(self, hierarchies: Hierarchies, procfs: Procfs) -> None:
        self._hierarchies = hierarchies
        self._procfs = procfs
        cpu, memory = hierarchies.cpuacct, hierarchies.memory
        self.cpu_tree = Tree(cpu) if cpu else None
        self.memory_tree = tree_of(memory, self.cpu_tree)
        self._trees = distinct(self.cpu_tree, self.memory_tree)
        self._first = True
        self._now = 0.0
        #: By cgroup id, since a path can be used again.
        self._cpu_ns: dict[int, int] = {}
        self._debts: dict[str, int] = {}
        self._gained: dict[str, int] = {}
        self._pods: set[str] = set()
        self._run_delays: dict[int, int] = {}
        self._throttlings: dict[str, int] = {}
        self._kills = KillCounters(self.memory_tree, procfs) if self.memory_tree else None
        # A v1 node's empty v2 tree has pressure files too, but not for its pods.
        tree = self.memory_tree
        self._pressure = Pressure(tree) if tree and tree.hierarchy.v2 else None

    def idle(self, seconds: float) -> None:
        time.sleep(seconds)

    def capture(self) -> None:
        for tree in self._trees:
            tree.rescan()
        began = time.monotonic()
        self._gained = self._gains(self.cpu_tree) if self.cpu_tree else {}
        self._now = round((began + time.monotonic()) / 2, 6)

    def read(self, consumers: Consumers) -> Metered:
        if self.cpu_tree:
            self._charge(self.cpu_tree, consumers)
            self._charge_waits(self.cpu_tree, consumers)
        incidents = self._kills.incidents(consumers) if self._kills else []
        blocked, asked = self._pressure.read(consumers) if self._pressure else ({}, [])
        for tree in self._trees:
            tree.expire(self._now)
        self._first = False
        return Metered(monotonic=self._now, incidents=incidents, blocked=blocked, asked=asked)

    def close(self) -> None:
        """It holds nothing."""

    def _gains(self, tree: Tree) -> dict[str, int]:
        """By path: what each consumer's cgroup gained, with all below it."""
        # A cgroup that one walk or read missed keeps its counter for as long as it lingers.
        self._cpu_ns = {id_: ns for id_, ns in self._cpu_ns.items() if id_ in tree.cgroups}
        gained = {}
        for id_, cgroup in tree.cgroups.items():
            if cgroup.is_owner and not cgroup.removed:
                ns = tree.hierarchy.cpu_ns(cgroup.path)
                if ns is not None:
                    gained[cgroup.path] = (
                        0 if self._first else max(0, ns - self._cpu_ns.get(id_, 0))
                    )
                    self._cpu_ns[id_] = ns
        return gained

    def _charge(self, tree: Tree, consumers: Consumers) -> None:
        owners = tree.owners()
        own = less_children(self._gained, sub)
        own = {path: ns + self._debts.get(path, 0) for path, ns in own.items()}
        # What a parent seems to lag behind its children by, it gains in the next interval.
        self._debts = {path: ns for path, ns in own.items() if ns < 0}
        parents = {above for _, above in owners.values()}
        pods = {c.path for c in tree.cgroups.values() if c.place.kind == "pod" and not c.removed}
        ended, self._pods = self._pods - pods, pods
        for path, ns in own.items():
            place = owners[path][0]
            consumer = consumers.of(place)
            if place.scope == "slice" and path in parents and ns > 0:
                # The last use of units that ended between two samples, whose names are lost.
                consumer = consumers.standing(other(consumer.who.slice))
            elif place.scope == "daemon" and any(within(pod, path) for pod in ended):
                # After a driver mismatch, the same of a container under the runtime's unit.
                consumer = consumers.standing(other("kubepods"))
            consumer.cpu_ns += max(0, ns)

    def _charge_waits(self, tree: Tree, consumers: Consumers) -> None:
        threads: dict[ConsumerCounters, list[int]] = {}
        for cgroup in tree.cgroups.values():
            if not cgroup.removed and (consumer := consumers.of(cgroup.place)).critical:
                threads.setdefault(consumer, []).extend(tree.hierarchy.threads(cgroup.path))
        before, self._run_delays = self._run_delays, {}
        for consumer, ids in threads.items():
            now = {
                id_: ns
                for id_ in sorted(ids)[:_MAX_THREADS]
                if (ns := self._procfs.run_delay_ns(id_)) is not None
            }
            self._run_delays |= now
            if now:
                gained = sum(max(0, ns - before.get(id_, ns)) for id_, ns in now.items())
                # schedstat counts throttling as waiting, so a throttled interval proves no wait.
                throttled = self._was_throttled(consumer)
                consumer.waited_ns = (consumer.waited_ns or 0) + (0 if throttled else gained)
                consumer.throttled_ns = (consumer.throttled_ns or 0) + (gained if throttled else 0)

    def _was_throttled(self, consumer: ConsumerCounters) -> bool:
        cpu, path = self._hierarchies.cpu, consumer.place.owner if consumer.place else "/"
        periods = 0
        while cpu and path != "/":
            periods += cpu.throttled_periods(path) or 0
            path = os.path.dirname(path)
        before, self._throttlings[consumer.key] = (
            self._throttlings.get(consumer.key, periods),
            periods,
        )
        return periods > before
