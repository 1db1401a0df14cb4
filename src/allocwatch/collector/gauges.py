"""Memory and tasks per consumer, from cgroup files. Both sources use these."""

from collections.abc import Iterable, Mapping
from operator import sub
from typing import Any

from msgspec import structs

from allocwatch.collector.consumers import ConsumerCounters, Consumers
from allocwatch.collector.tree import Tree, children_of, less_children
from allocwatch.kernel.cgroupfs import Hierarchy
from allocwatch.model.samples.sample import Memory


def add(a: Memory, b: Memory, sign: int = 1) -> Memory:
    """Every figure that both have. Limits do not add up, and neither has one."""
    pairs = zip(structs.astuple(a), structs.astuple(b), strict=True)
    sums: list[Any] = [None if x is None or y is None else x + sign * y for x, y in pairs]
    return Memory(*sums)


def _total(some: Iterable[Memory]) -> Memory:
    """Every figure that all have."""
    columns = zip(*map(structs.astuple, some), strict=True)
    sums: list[Any] = [None if None in column else sum(column) for column in columns]
    return Memory(*sums)


def _not_negative(memory: Memory) -> Memory:
    """Parents and children are not read at the same instant."""
    return Memory(*[figure and max(0, figure) for figure in structs.astuple(memory)])


def move(
    memory: dict[ConsumerCounters, Memory],
    giver: ConsumerCounters,
    taker: ConsumerCounters,
    part: Memory,
) -> None:
    """A figure that the part lacks stays as it is."""
    figures = Memory(*[figure or 0 for figure in structs.astuple(part)])
    if giver in memory:
        memory[giver] = _not_negative(add(memory[giver], figures, -1))
    memory[taker] = add(memory[taker], figures) if taker in memory else part


def read_memory(tree: Tree, has_swap: bool) -> tuple[dict[str, Memory], dict[str, Memory]]:
    """By path, where a consumer begins: the cgroup's own memory, and that with all below it."""
    read = tree.hierarchy.memory
    whole = {path: memory for path in tree.owners() if (memory := read(path, has_swap))}
    own = {
        path: _not_negative(add(whole[path], _total(below), -1))
        for path, below in children_of(whole).items()
    }
    return whole | own, whole


def by_consumer(
    own: Mapping[str, Memory], tree: Tree, consumers: Consumers
) -> dict[ConsumerCounters, Memory]:
    owners = tree.owners()
    found: dict[ConsumerCounters, Memory] = {}
    for path, memory in own.items():
        consumer = consumers.of(owners[path][0])
        found[consumer] = add(found[consumer], memory) if consumer in found else memory
    return found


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
    kernel = in_use - anon - cache
    for each in others:
        anon, cache, kernel = anon - each.anon, cache - each.cache, kernel - (each.kernel or 0)
    rest = _not_negative(Memory(0, anon, cache, kernel))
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
