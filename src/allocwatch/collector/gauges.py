"""Memory and tasks per consumer, from cgroup files. Both sources use these."""

from collections.abc import Iterable
from operator import sub
from typing import Any

from msgspec import structs

from allocwatch.collector.consumers import ConsumerCounters, Consumers
from allocwatch.collector.tree import Tree, less_children
from allocwatch.kernel.cgroupfs import Hierarchy
from allocwatch.model.samples.sample import Memory


def add(a: Memory, b: Memory, sign: int = 1) -> Memory:
    """Every figure that both have. Limits do not add up, and neither has one."""
    pairs = zip(structs.astuple(a), structs.astuple(b), strict=True)
    sums: list[Any] = [None if x is None or y is None else x + sign * y for x, y in pairs]
    return Memory(*sums)


def _not_negative(memory: Memory) -> Memory:
    """Parents and children are not read at the same instant."""
    return Memory(*[figure and max(0, figure) for figure in structs.astuple(memory)])


def read_memory(
    tree: Tree, consumers: Consumers, has_swap: bool
) -> tuple[dict[ConsumerCounters, Memory], dict[str, Memory]]:
    """Each consumer's own memory, and by path that of its cgroup with all below."""
    owners = tree.owners()
    whole = {path: memory for path in owners if (memory := tree.hierarchy.memory(path, has_swap))}
    own = less_children(whole, lambda a, b: add(a, b, -1))
    found: dict[ConsumerCounters, Memory] = {}
    for path, memory in own.items():
        consumer = consumers.of(owners[path][0])
        memory = memory if memory is whole[path] else _not_negative(memory)
        found[consumer] = add(found[consumer], memory) if consumer in found else memory
    return found, whole


def kernel_memory(meminfo: dict[str, int], others: Iterable[Memory]) -> Memory | None:
    """What the machine cannot reclaim and no other consumer holds, hugepages aside.

    The root cgroup's figures leave out kernel memory, so they cannot give this.
    """
    try:
        anon = meminfo["AnonPages"] + meminfo["Shmem"]
        slab = meminfo.get("KReclaimable", meminfo["SReclaimable"])
        cache = meminfo["Active(file)"] + meminfo["Inactive(file)"] + slab
        in_use = meminfo["MemTotal"] - meminfo["MemFree"] - meminfo.get("Hugetlb", 0)
    except KeyError:
        return None
    rest = Memory(0, anon, cache, in_use - anon - cache)
    for memory in others:
        rest = add(rest, Memory(0, memory.anon, memory.cache, memory.kernel or 0), -1)
    rest = _not_negative(rest)
    return structs.replace(rest, working_set=rest.unreclaimable)


def read_pids(
    hierarchy: Hierarchy, tree: Tree, consumers: Consumers, total: int | None
) -> dict[ConsumerCounters, int]:
    """`total` stands in for the root cgroup, which has no count of its own."""
    owners = tree.owners()
    whole = {path: count for path in owners if (count := hierarchy.pids(path)) is not None}
    if whole and total is not None:
        whole.setdefault("/", total)
    own = less_children(whole, sub)
    found: dict[ConsumerCounters, int] = {}
    for path in own.keys() & owners.keys():
        consumer = consumers.of(owners[path][0])
        found[consumer] = found.get(consumer, 0) + max(0, own[path])
    return found
