"""Each pod's memory by container.

A container's cgroup costs as much to read as its pod's, and a figure that changes costs room in the
history. So they are read anew only when the pod's own figures have moved, and once a minute.
"""

import os
from collections.abc import Mapping
from typing import NamedTuple

from msgspec import structs

from allocwatch.collector.consumers import ConsumerCounters, Consumers
from allocwatch.collector.tree import Tree
from allocwatch.kernel.cgroupfs import Hierarchy
from allocwatch.model.samples.memory_kinds import MIB, MemoryByKind
from allocwatch.model.samples.naming import Namer
from allocwatch.model.samples.sample import Memory

_MOVED_SHARE = 0.02
#: One container can grow by what another gives back.
_STALE_SECONDS = 60


class _Reading(NamedTuple):
    monotonic: float
    of_pod: Memory
    #: By container id.
    paths: Mapping[str, str]
    figures: dict[str, MemoryByKind]
    #: The figures by name, and who gave those names.
    named: dict[str, MemoryByKind]
    namer: Namer | None = None


class Containers:
    def __init__(self) -> None:
        self._version = -1
        self._paths: dict[str, dict[str, str]] = {}
        self._readings: dict[str, _Reading] = {}

    def read(
        self,
        tree: Tree | None,
        memory: Mapping[ConsumerCounters, Memory],
        consumers: Consumers,
        monotonic: float,
    ) -> dict[ConsumerCounters, dict[str, MemoryByKind]]:
        """By name. A sandbox has no name and holds next to nothing, and so is left out."""
        if tree is None:
            return {}
        self._find(tree)
        earlier, self._readings = self._readings, {}
        found, namer = {}, consumers.namer
        for consumer, of_pod in memory.items():
            if not (uid := consumer.who.uid) or not (paths := self._paths.get(uid)):
                continue
            reading = earlier.get(uid)
            if not (reading and _holds(reading, paths, of_pod, monotonic)):
                has_swap = of_pod.swap is not None
                figures = {
                    id_: _read(tree.hierarchy, path, has_swap) for id_, path in paths.items()
                }
                known = {id_: each for id_, each in figures.items() if each}
                reading = _Reading(monotonic, of_pod, paths, known, {})
            if reading.namer is not namer:
                reading = reading._replace(named=_named(reading.figures, uid, namer), namer=namer)
            self._readings[uid], found[consumer] = reading, reading.named
        return found

    def _find(self, tree: Tree) -> None:
        if self._version == tree.version:
            return
        self._version, self._paths = tree.version, {}
        for cgroup in tree.cgroups.values():
            place = cgroup.place
            topmost = place.owner in (cgroup.text, os.path.dirname(cgroup.text))
            if place.pod_uid and place.container_id and topmost and not cgroup.removed:
                self._paths.setdefault(place.pod_uid, {})[place.container_id] = cgroup.path


def _named(figures: Mapping[str, MemoryByKind], uid: str, namer: Namer) -> dict[str, MemoryByKind]:
    pod = namer.pods.get(uid)
    # While a container restarts it can have two cgroups, and the larger one counts.
    return {
        namer.container(uid, id_): each
        for id_, each in sorted(figures.items(), key=lambda item: item[1].held)
        if each.held > MIB or (pod and id_ in pod.containers)
    }


def _holds(reading: _Reading, paths: Mapping[str, str], now: Memory, monotonic: float) -> bool:
    then = reading.of_pod
    moved = max(
        abs(now.anon - then.anon),
        abs((now.kernel or 0) - (then.kernel or 0)),
        abs((now.tmpfs or 0) - (then.tmpfs or 0)),
        abs((now.swap or 0) - (then.swap or 0)),
    )
    return (
        moved < max(MIB, _MOVED_SHARE * then.unreclaimable)
        and monotonic - reading.monotonic < _STALE_SECONDS
        and paths == reading.paths
    )


def _read(hierarchy: Hierarchy, path: str, has_swap: bool) -> MemoryByKind | None:
    if not (memory := hierarchy.memory(path, has_swap)):
        return None
    return structs.replace(memory, limit=hierarchy.memory_limit(path)).by_kind()
