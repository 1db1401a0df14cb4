"""Memory that outlives its cgroup: files in tmpfs, shared memory, and kernel objects.

The kernel goes on counting it under the parent, and no longer says whose it was. So it is known by
the step in the parent's own memory at the moment when the cgroup goes.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from operator import itemgetter
from typing import Literal, NamedTuple, TypeVar

from allocwatch.collector.consumers import ConsumerCounters, Consumers
from allocwatch.collector.tree import Tree
from allocwatch.model.samples.sample import Memory
from allocwatch.model.thresholds import MOST, NOISE

Kind = Literal["tmpfs", "kernel"]
_KINDS: tuple[Kind, ...] = ("tmpfs", "kernel")
#: In one parent. Each stays a consumer for as long as it is named.
_MAX_NAMED = 50
K = TypeVar("K")


class Leftover(NamedTuple):
    #: The path of the cgroup under which the kernel counts it.
    parent: str
    #: None for what no live cgroup has, and no ended one is known to have left.
    consumer: ConsumerCounters | None
    kind: Kind
    bytes: int


def _amount(memory: Memory | None, kind: Kind) -> int:
    if memory is None:
        return 0
    return (memory.tmpfs or 0) + (memory.swap or 0) if kind == "tmpfs" else memory.kernel or 0


def _less(held: Mapping[K, int], freed: int) -> dict[K, int]:
    """What each is sure to hold after some of them freed so much. One that matches did it alone."""
    matching = [key for key, size in held.items() if abs(size - freed) < NOISE]
    if len(matching) == 1 and freed >= NOISE:
        return {key: size for key, size in held.items() if key != matching[0]}
    return {key: size - max(0, freed) for key, size in held.items() if size > freed}


def _shared_out(step: int, ended: Mapping[K, int], are_all: bool, kind: Kind) -> dict[K, int]:
    """`ended` has what each held when it was last read. With `are_all` no other has ended."""
    holding = {key: size for key, size in ended.items() if size >= NOISE}
    # A parent's kernel memory also grows with each cgroup that is made in it.
    if are_all and len(ended) == 1 and (kind == "tmpfs" or holding):
        return dict.fromkeys(ended, step)
    # One that was still growing has more than was last read.
    if are_all and len(holding) == 1 and sum(holding.values()) > MOST * step:
        return dict.fromkeys(holding, step)
    return _less(holding, sum(holding.values()) - step)


class _Pool:
    """One kind of one parent's own memory."""

    def __init__(self, kind: Kind, size: int) -> None:
        self.named: dict[ConsumerCounters, int] = {}
        self._kind, self._size = kind, size
        #: The size and its parts when they last held still. Parents and children are not read at
        #: one instant, so a single sample's dip or spike leaves no mark.
        self._settled = size
        self._parts: dict[ConsumerCounters, int] = {}

    def follow(self, size: int, ended: Mapping[ConsumerCounters, int], are_all: bool) -> None:
        step = size - self._size
        if step >= NOISE and ended:
            parts = Counter(self.named) + Counter(_shared_out(step, ended, are_all, self._kind))
            self._parts = dict(heapq.nlargest(_MAX_NAMED, parts.items(), key=itemgetter(1)))
            self._settled = size
        rest: dict[ConsumerCounters | None, int] = {None: self._settled - sum(self._parts.values())}
        left = _less(rest | self._parts, self._settled - size)
        self._size, self.named = size, {who: n for who, n in left.items() if who and n >= NOISE}
        if abs(step) < NOISE <= abs(size - self._settled):
            self._settled, self._parts = size, self.named


class Leftovers:
    """With `sees_all` the tree also has the cgroups that come and go between two samples."""

    def __init__(self, tree: Tree, sees_all: bool) -> None:
        self._tree, self._sees_all = tree, sees_all
        self._pools: dict[tuple[str, Kind], _Pool] = {}
        self._own: Mapping[str, Memory] = {}
        self._removed: set[int] = set()

    def follow(self, own: Mapping[str, Memory], consumers: Consumers) -> list[Leftover]:
        """`own` has the memory of each cgroup at which a consumer begins, less those below it."""
        parents = [path for path in self._tree.parents() if path in own]
        # Of these some were removed after the tree was last brought up to date.
        unread = self._tree.owners().keys() - own.keys()
        uncounted = set(filter(self._tree.hierarchy.exists, unread))
        ended = self._ended(unread - uncounted, parents, consumers)
        # What is there at the first sample was left by nobody who can be named.
        earlier, before, self._pools, self._own = self._own or own, self._pools, {}, own
        found = []
        for path in parents:
            for kind in _KINDS:
                size = _amount(own[path], kind)
                pool = before.get((path, kind)) or _Pool(kind, _amount(earlier.get(path), kind))
                self._pools[path, kind] = pool
                is_empty = size >= NOISE and self._is_empty(path, uncounted)
                pool.follow(size, ended.get((path, kind), {}), is_empty and self._sees_all)
                found += [Leftover(path, who, kind, n) for who, n in pool.named.items()]
                rest = size - sum(pool.named.values())
                if is_empty and kind == "tmpfs" and rest >= NOISE:
                    found.append(Leftover(path, None, kind, rest))
        return found

    def _is_empty(self, parent: str, uncounted: set[str]) -> bool:
        """No process runs in it, nor in a cgroup below it whose memory is not counted apart."""
        owners = self._tree.owners()
        if parent == "/" or any(owners[path][1] == parent for path in uncounted):
            return False
        return not self._tree.hierarchy.processes(parent)

    def _ended(
        self, vanished: set[str], parents: list[str], consumers: Consumers
    ) -> dict[tuple[str, Kind], Counter[ConsumerCounters]]:
        """By the nearest parent that is still there: what each had when it was last read."""
        found = defaultdict[tuple[str, Kind], Counter[ConsumerCounters]](Counter)
        for path, consumer in dict(self._gone(vanished, consumers)).items():
            above = max((p for p in parents if path.startswith(p.rstrip("/") + "/")), default="")
            for kind in _KINDS:
                held = found[above, kind]
                if pool := self._pools.get((path, kind)):
                    # A slice goes with its last unit, and what was left in it moves up.
                    held.update(pool.named)
                    if (rest := _amount(self._own[path], kind) - sum(pool.named.values())) < NOISE:
                        continue
                    held[consumer] += rest
                else:
                    held[consumer] += _amount(self._own.get(path), kind)
        return found

    def _gone(
        self, vanished: set[str], consumers: Consumers
    ) -> Iterator[tuple[str, ConsumerCounters]]:
        told, removed = self._removed, self._tree.removed()
        self._removed = set(removed)
        for id_, cgroup in removed.items():
            if id_ not in told and cgroup.is_owner:
                yield cgroup.path, consumers.of(cgroup.place)
        owners = self._tree.owners()
        for path in vanished:
            yield path, consumers.of(owners[path][0])
