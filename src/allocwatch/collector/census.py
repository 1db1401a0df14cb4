"""Finds one consumer's cgroups, and reads its processes from /proc."""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from msgspec import structs

from allocwatch.collector.tree import as_text
from allocwatch.kernel import files
from allocwatch.kernel.cgroupfs import Hierarchy, find_hierarchies
from allocwatch.kube.options import NodeOptions
from allocwatch.model.budgets.node import NodeInfo, Pod
from allocwatch.model.samples.cgroup_role import CgroupRole, classify
from allocwatch.model.samples.consumer_id import ConsumerId
from allocwatch.model.samples.naming import Namer
from allocwatch.model.samples.processes import Counters, Reading

_TICKS = os.sysconf("SC_CLK_TCK")
_PAGE = os.sysconf("SC_PAGE_SIZE")
_PF_KTHREAD = 0x00200000

#: A process's counters from elsewhere than /proc; None if it has ended.
CountersOf = Callable[[int], Counters | None]


class Cgroups(NamedTuple):
    """One consumer's, by path, among all of their hierarchy."""

    hierarchy: Hierarchy
    own: Mapping[str, CgroupRole]
    all: Mapping[str, CgroupRole]
    namer: Namer

    def cpu_ns(self) -> int | None:
        """A counter includes all below it, so pods under a runtime would count as its use."""
        own = self.own
        if any(path not in own and os.path.dirname(path) in own for path in self.all):
            return None
        tops = [self.hierarchy.cpu_ns(p) for p in own if p == "/" or os.path.dirname(p) not in own]
        return None if None in tops else sum(filter(None, tops))

    def processes(self) -> dict[int, str | None]:
        """By PID, each one's container."""
        found: dict[int, str | None] = {}
        # On cgroup v1 a process is listed wherever it has a thread.
        for path, place in self.own.items():
            container = self.namer.process(place).container
            found |= dict.fromkeys(self.hierarchy.processes(path), container)
        return found

    def readings(self, counters: CountersOf = lambda _: Counters()) -> Iterator[Reading]:
        for pid, container in self.processes().items():
            if reading := _read(pid, container, counters):
                yield reading


def cgroups_of(who: ConsumerId, options: NodeOptions, pods: Mapping[str, Pod]) -> Cgroups | None:
    """None if it is gone."""
    namer = Namer(NodeInfo(), pods, frozenset())
    found = find_hierarchies(options.root, options.subtree)
    # On cgroup v1 a unit can have a memory cgroup but none for CPU.
    for hierarchy in dict.fromkeys(filter(None, (found.cpuacct, found.memory))):
        places = {path: classify(as_text(path)) for _, path in hierarchy.walk()}
        if own := {path: p for path, p in places.items() if namer.who(p).key == who.key}:
            return Cgroups(hierarchy, own, places, namer)
    return None


def uptime() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def stat(pid: int) -> tuple[str, list[bytes]]:
    """Its name, and the fields from its state on, if it lives."""
    # cgroup.procs and taskstats number processes as our own /proc does, whatever --root is.
    head, _, tail = (files.read(f"/proc/{pid}/stat") or b"").rpartition(b")")
    return files.name_text(head.partition(b"(")[2]), tail.split()


def _read(pid: int, container: str | None, counters_of: CountersOf) -> Reading | None:
    name, fields = stat(pid)
    pages = [int(count) for count in (files.read(f"/proc/{pid}/statm") or b"").split()]
    counters = counters_of(pid) if fields and pages else None
    if counters is None:
        return None
    if counters.cpu is None:
        ticks = int(fields[11]) + int(fields[12])
        counters = structs.replace(counters, cpu=ticks * 10**9 // _TICKS)
    return Reading(
        pid=pid,
        started=int(fields[19]) / _TICKS,
        read_at=uptime(),
        # Kernel threads are numbered by CPU, as in kworker/3:1.
        name=name.partition("/")[0] if int(fields[6]) & _PF_KTHREAD else name,
        container=container,
        threads=int(fields[17]),
        # A first thread that has ended shows no memory, although the others hold it.
        memory=None if fields[0] == b"Z" else (pages[1] - pages[2]) * _PAGE,
        counters=counters,
    )
