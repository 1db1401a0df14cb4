"""What is read of each slice as a whole: its own cgroup's limits and pressure."""

from collections.abc import Mapping

from msgspec import structs

from allocwatch.collector.consumers import Consumers
from allocwatch.collector.meter import Metered
from allocwatch.collector.tree import Tree
from allocwatch.kernel.cgroupfs import Hierarchies, Hierarchy
from allocwatch.model.samples.consumer_id import Slice
from allocwatch.model.samples.kubepods import live_kubepods
from allocwatch.model.samples.sample import Memory, SliceReadings


def read_slices(
    hierarchies: Hierarchies,
    tree: Tree | None,
    consumers: Consumers,
    metered: Metered,
    by_path: Mapping[str, Memory],
) -> dict[Slice, SliceReadings]:
    memory, pids, namer = hierarchies.memory, hierarchies.pids, consumers.namer
    paths: dict[Slice, str | None] = {
        "kubepods": _kubepods(tree, pids) if tree else None,
        "kube": namer.kube_cgroup,
        "system": namer.node.system_reserved_cgroup or "/system.slice",
    }
    # Stalls cannot be added up, so where `kube` has no cgroup the kubelet's stands for it.
    pressed = paths | {"kube": paths["kube"] or _kubelets(consumers)}

    def own_memory(path: str | None) -> Memory | None:
        if not (memory and path and path in by_path):
            return None
        return structs.replace(by_path[path], limit=memory.memory_limit(path))

    return {
        name: SliceReadings(
            memory=own_memory(path),
            memory_stall_us=memory.memory_stall_us(at)
            if memory and (at := pressed[name])
            else None,
            memory_stall_of=pressed[name],
            memory_high=memory.memory_high(path) if memory and path else None,
            pid_limit=pids.pid_limit(path) if pids and path else None,
            waits=metered.slice_waits.get(name),
            delayed_by_us=metered.slice_delays.get(name, {}),
            bins_ms=metered.bins_ms.get(name),
        )
        for name, path in paths.items()
    }


def _kubepods(tree: Tree, pids: Hierarchy | None) -> str | None:
    found = [path for path, (place, _) in tree.owners().items() if place.scope == "kubepods"]
    return live_kubepods(found, lambda path: pids.pids(path) if pids else None)


def _kubelets(consumers: Consumers) -> str | None:
    owners = [m.place.owner for m in consumers.members.values() if m.critical and m.place]
    return min(owners, key=lambda owner: ("kubelet" not in owner, owner), default=None)
