"""Takes one snapshot. It can wait for the kernel, so it is not for the sampling thread."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import TypeVar

from allocwatch.collector import census
from allocwatch.collector.census import Cgroups
from allocwatch.collector.file_use import DiskUse, largest_in_memory
from allocwatch.collector.mounts import PodVolumes
from allocwatch.collector.process_io import ProcessIo
from allocwatch.collector.tree import as_text
from allocwatch.kube.discovery import Discovery
from allocwatch.kube.options import NodeOptions
from allocwatch.model.samples import snapshot
from allocwatch.model.samples.consumer_id import ConsumerId
from allocwatch.model.samples.processes import Census, Group, groups
from allocwatch.model.samples.snapshot import Processes, Snapshot, Subject, Volume, shortened

#: Rates are over this long, and what comes and goes is looked for so many times in it.
_WATCH_SECONDS, _LOOKS = 1.0, 4
#: For each pass over a consumer's processes or files.
_PASS_SECONDS = 2.0
_MAX_WITH_FILES = 32
T = TypeVar("T")


def take_snapshot(
    who: ConsumerId, subject: Subject, options: NodeOptions, discovery: Discovery
) -> Snapshot | None:
    """None if the consumer is gone, or the node is a capture."""
    cgroups = census.cgroups_of(who, options, discovery.pods()) if options.live else None
    if cgroups is None:
        return None
    # OpenShift keeps the pods' volumes out of the host's own mount namespace.
    kubelet = next((each.pid for each in discovery.daemons() if each.role == "kubelet"), 1)
    look = _Look(who.bare(), cgroups, kubelet)
    ways = {"memory": look.memory, "cpu": look.cpu, "disk": look.disk}
    return ways[subject]()


class _Look:
    def __init__(self, who: ConsumerId, cgroups: Cgroups, kubelet: int) -> None:
        self._who, self._cgroups, self._kubelet = who, cgroups, kubelet
        self._time = round(time.time(), 3)
        self._partial = False
        self._begin_pass()

    def memory(self) -> Snapshot:
        now = self._census()
        self._begin_pass()
        volumes = PodVolumes(self._kubelet, self._who.uid)
        # Whoever writes a file to memory need not be large, but is usually not old.
        newest = sorted(now.processes, key=lambda each: -each.started)[: _MAX_WITH_FILES // 2]
        largest = sorted(now.processes, key=lambda each: -(each.memory or 0))
        writers = {each.pid: each.container for each in (*largest[: _MAX_WITH_FILES // 2], *newest)}
        return Snapshot(
            time=self._time,
            who=self._who,
            subject="memory",
            processes=self._ranked(None, now, lambda group: group.memory or 0),
            volumes=_used(volumes),
            files=largest_in_memory(writers, volumes, self._in_time),
            partial=self._partial,
        )

    def cpu(self) -> Snapshot:
        before = self._census()
        time.sleep(_WATCH_SECONDS)
        return Snapshot(
            time=self._time,
            who=self._who,
            subject="cpu",
            processes=self._ranked(before, self._census(), lambda group: group.cpu or 0),
            partial=self._partial,
        )

    def disk(self) -> Snapshot:
        io = ProcessIo(self._in_time(self._cgroups.processes()))
        use = DiskUse(io, PodVolumes(self._kubelet, self._who.uid), self._in_time)
        for _ in self._looks():
            use.look(self._cgroups.processes())

        def moved(group: Group) -> int:
            return sum(sum(io.own.get(pid, ())) for pid in filter(io.matters, group.pids))

        return Snapshot(
            time=self._time,
            who=self._who,
            subject="disk",
            processes=self._ranked(None, self._census(), moved),
            files=use.busiest(),
            moved=io.total,
            partial=self._partial,
        )

    def _begin_pass(self) -> None:
        self._deadline = time.monotonic() + _PASS_SECONDS

    def _in_time(self, items: Iterable[T]) -> Iterator[T]:
        for item in items:
            if time.monotonic() > self._deadline:
                self._partial = True
                return
            yield item

    def _looks(self) -> Iterator[None]:
        """At least one, and fewer than all where they are slow."""
        until = self._deadline
        for number in range(_LOOKS):
            if number and time.monotonic() > until:
                return
            time.sleep(_WATCH_SECONDS / _LOOKS)
            self._begin_pass()
            yield

    def _census(self) -> Census:
        self._begin_pass()
        began = census.uptime()
        # A child that nobody has reaped would make the memory of all of its name unknown.
        processes = tuple(
            r for r in self._in_time(self._cgroups.readings()) if r.memory is not None
        )
        return Census(time=self._time, began=began, processes=processes)

    def _ranked(
        self, before: Census | None, now: Census, amount: Callable[[Group], float]
    ) -> tuple[Processes, ...]:
        """The first of each container is kept, so that a large one does not hide the others."""
        ranked = sorted(filter(amount, groups(before, now)), key=amount, reverse=True)
        firsts = {id(each) for each in {g.container: g for g in reversed(ranked)}.values()}
        kept = sorted(ranked, key=lambda each: id(each) not in firsts)[: snapshot.MAX_PROCESSES]
        return tuple(
            Processes(
                name=shortened(group.name),
                container=group.container,
                count=len(group.pids),
                pid=group.pids[0] if len(group.pids) == 1 else None,
                memory=group.memory,
                cpu=None if group.cpu is None else round(group.cpu, 3),
            )
            for group in sorted(kept, key=amount, reverse=True)
        )


def _used(volumes: PodVolumes) -> tuple[Volume, ...]:
    found = []
    for name, folder in volumes.in_memory.items():
        with suppress(OSError):
            space = os.statvfs(folder)
            used, capacity = space.f_blocks - space.f_bfree, space.f_blocks
            found.append(
                Volume(
                    name=shortened(as_text(name)),
                    bytes=used * space.f_frsize,
                    capacity=capacity * space.f_frsize,
                )
            )
    return tuple(sorted(found, key=lambda volume: -volume.bytes)[: snapshot.MAX_VOLUMES])
