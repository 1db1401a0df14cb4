"""OOM kills without BPF: from the counters of cgroups and of the machine."""

import time
from collections import Counter
from operator import sub

from allocwatch.collector.consumers import Consumers
from allocwatch.collector.tree import Tree, less_children
from allocwatch.kernel.procfs import Procfs
from allocwatch.model.samples.cgroup_role import CgroupRole
from allocwatch.model.samples.incident import Incident

_MAX_VICTIMS = 100


class KillCounters:
    def __init__(self, tree: Tree, procfs: Procfs) -> None:
        self._tree = tree
        self._procfs = procfs
        self._machine = procfs.oom_kills()
        self._cgroups: dict[int, int | None] = {}
        self._cgroups = self._read()
        #: Kills that a cgroup showed before the machine's counter, which is read first, did.
        self._ahead = 0

    def incidents(self, consumers: Consumers) -> list[Incident]:
        before, self._machine = self._machine, self._procfs.oom_kills()
        kills = self._by_place()
        if before is not None and self._machine is not None and self._tree.hierarchy.whole:
            # On v1 a cgroup takes its count with it, and a killed container's is soon removed.
            unexplained = self._machine - before - self._ahead - kills.total()
            kills[None] += max(0, unexplained)
            self._ahead = max(0, -unexplained)
        return [
            Incident(
                kind="oom",
                time=round(time.time(), 3),
                victims=(consumers.namer.process(place),) * min(count, _MAX_VICTIMS),
                approximate=True,
            )
            for place, count in (+kills).items()
        ]

    def _read(self) -> dict[int, int | None]:
        """A count that cannot be read stays as it was, or stays unknown."""
        counts = {}
        for id_, cgroup in self._tree.cgroups.items():
            count = None if cgroup.removed else self._tree.hierarchy.oom_kills(cgroup.path)
            counts[id_] = self._cgroups.get(id_) if count is None else count
        return counts

    def _by_place(self) -> Counter[CgroupRole | None]:
        before, self._cgroups = self._cgroups, self._read()
        gained, places = {}, {}
        for id_, count in self._cgroups.items():
            cgroup = self._tree.cgroups[id_]
            # A cgroup that is new began at 0.
            if not cgroup.removed and count is not None and (old := before.get(id_, 0)) is not None:
                gained[cgroup.path], places[cgroup.path] = max(0, count - old), cgroup.place
        own = less_children(gained, sub) if self._tree.hierarchy.v2 else gained
        kills: Counter[CgroupRole | None] = Counter()
        for path, place in places.items():
            # A slice's count can come from a unit that is already gone.
            kills[None if place.scope == "slice" else place] += max(0, own[path])
        return kills
