"""How far a node is from eviction, from the kubepods limit, and from running out."""

from typing import Literal

from allocwatch.model.budgets import eviction
from allocwatch.model.budgets.eviction import MEMORY, PODS_MEMORY, Margin, Observed
from allocwatch.model.report import Headroom
from allocwatch.model.samples.sample import Memory, Sample
from allocwatch.model.thresholds import LOW, PLENTY


def _pods(sample: Sample) -> Memory | None:
    return sample.slices["kubepods"].memory if "kubepods" in sample.slices else None


def _observe_memory(sample: Sample) -> dict[str, Observed]:
    node, machine, pods = sample.node, sample.machine, _pods(sample)
    capacity = node.capacity.memory or machine.memory_total
    found = {}
    if capacity is not None and machine.working_set is not None:
        pools = (node.hugepages or 0) if node.eviction_counts_hugepages else 0
        found[MEMORY] = Observed(max(0, capacity - machine.working_set - pools), capacity)
    if pods and pods.limit is not None:
        used = pods.working_set + pods.hugetlb
        found[PODS_MEMORY] = Observed(max(0, pods.limit - used), pods.limit)
    return found


def eviction_margins(sample: Sample) -> tuple[Margin, ...]:
    """Every threshold of the kubelet whose signal is measured."""
    observed = _observe_memory(sample) | eviction.observe_disks(sample.machine.filesystem)
    most, tasks = sample.node.capacity.pid, sample.machine.tasks
    if most and tasks is not None:
        observed["pid.available"] = Observed(most - tasks, most)
    return eviction.margins(sample.node, observed)


def memory_headroom(sample: Sample) -> Headroom:
    node, machine, pods = sample.node, sample.machine, _pods(sample)
    capacity = node.capacity.memory or machine.memory_total
    left: dict[Literal["eviction", "kubepods_limit", "machine"], int] = {}
    if pods and pods.limit is not None:
        # At its limit a cgroup first loses its cache, active or not.
        left["kubepods_limit"] = max(0, pods.limit - pods.unreclaimable - pods.hugetlb)
    if margins := eviction.margins(node, _observe_memory(sample)):
        left["eviction"] = max(0, min(each.left for each in margins))
    if machine.memory_available is not None:
        left["machine"] = machine.memory_available
    if not left:
        return Headroom()
    first = min(left, key=lambda what: left[what])
    return Headroom(
        eviction=left.get("eviction"),
        kubepods_limit=left.get("kubepods_limit"),
        machine=left.get("machine"),
        first=first,
        low=capacity is not None and left[first] < min(LOW * capacity, PLENTY),
    )


def filesystem_headroom(sample: Sample) -> int | None:
    """Bytes to the first disk threshold, of nodefs or imagefs, hard or soft."""
    margins = eviction.margins(sample.node, eviction.observe_disks(sample.machine.filesystem))
    left = eviction.disk_headroom(margins)
    return None if left is None else max(0, left)
