"""Time lost above `memory.high`, where the kernel puts a task to sleep when it cannot reclaim.

The BPF programs see that task's reclaim, but not the sleep. PSI counts both.
"""

from msgspec import structs

from allocwatch.collector.consumers import Consumers
from allocwatch.collector.tree import Tree
from allocwatch.model.samples.incident import SHARED_SCOPES
from allocwatch.model.samples.sample import Blocked


class HighStalls:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        #: The PSI totals of the cgroups that are above such a limit, by path.
        self._stalled_us: dict[str, int] = {}

    def add_to(self, blocked: dict[str, Blocked], consumers: Consumers) -> None:
        """Only those are read that have reclaimed, as a task does before each such sleep."""
        before, self._stalled_us = self._stalled_us, {}
        reclaimed = {key for key, each in blocked.items() if each.reclaim_us or each.own_reclaim_us}
        for path, (place, _) in self._tree.owners().items() if reclaimed or before else ():
            key = consumers.of(place).key
            # A slice's total has its units' in it.
            if place.scope in SHARED_SCOPES or not (key in reclaimed or path in before):
                continue
            limit, total = self._exceeded(path), self._tree.hierarchy.memory_stall_us(path)
            if limit is None or total is None or (seen := blocked.get(key)) is None:
                continue
            self._stalled_us[path] = total
            # PSI also has the waits for pages that are read back, which are among those for I/O.
            known = seen.reclaim_us + seen.own_reclaim_us + seen.io_us
            slept = max(0, total - before.get(path, total) - known)
            field = "own_reclaim_us" if limit == path else "reclaim_us"
            blocked[key] = structs.replace(seen, **{field: getattr(seen, field) + slept})

    def _exceeded(self, path: str) -> str | None:
        """The nearest cgroup, from this one up, that is above its `memory.high`."""
        while path and not self._tree.hierarchy.is_above_high(path):
            path = path.rpartition("/")[0]
        return path or None
