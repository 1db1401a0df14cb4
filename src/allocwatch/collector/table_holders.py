"""Who holds a table that is nearly full. The search is slow, so it has a thread of its own."""

import threading
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress

from allocwatch.collector.consumers import Consumers
from allocwatch.collector.tree import Tree
from allocwatch.kernel.cgroupfs import Hierarchy
from allocwatch.kernel.tables import Tables
from allocwatch.model.samples.conditions import TableName

#: A table, and the user whose it is.
Wanted = tuple[TableName, int | None]
#: The processes of each consumer, by its key.
_Processes = Mapping[str, Sequence[int]]

_INOTIFY: tuple[TableName, ...] = ("inotify-instances", "inotify-watches")
_PAUSE_SECONDS = 30
#: The search takes no more of a core than this, however many descriptors there are.
_MOST_CPU = 0.01


class TableHolders:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._found: dict[Wanted, Counter[str]] = {}
        self._thread: threading.Thread | None = None
        self._due = 0.0

    def of(
        self, wanted: Mapping[Wanted, int], tree: Tree, consumers: Consumers
    ) -> Mapping[Wanted, Counter[str]]:
        """What the last search found. `wanted` has each table's use."""
        if not (self._thread and self._thread.is_alive()):
            due = time.monotonic() >= self._due
            # A table that hovers about the threshold must not start a search each time it is over.
            self._found = {n: held for n, held in self._found.items() if n in wanted or not due}
            if wanted and (due or wanted.keys() - self._found.keys()):
                live = (each for each in tree.cgroups.values() if not each.removed)
                cgroups = {each.path: consumers.of(each.place).key for each in live}
                self._thread = threading.Thread(
                    target=self._search,
                    args=(wanted, tree.hierarchy, cgroups),
                    name="holders",
                    daemon=True,
                )
                self._thread.start()
        return self._found

    def _search(
        self, wanted: Mapping[Wanted, int], hierarchy: Hierarchy, cgroups: Mapping[str, str]
    ) -> None:
        processes: dict[str, list[int]] = {}
        for path, key in cgroups.items():
            processes.setdefault(key, []).extend(hierarchy.processes(path))
        found = {name: Counter[str]() for name in wanted}
        for key, pids in processes.items():
            for pid in pids:
                with suppress(OSError):
                    self._count_descriptors(key, pid, found)
        if used := wanted.get(("conntrack", None)):
            found["conntrack", None] = self._connections(processes, used)
        self._due = time.monotonic() + max(_PAUSE_SECONDS, time.thread_time() / _MOST_CPU)
        self._found = self._found | found

    def _count_descriptors(self, key: str, pid: int, found: Mapping[Wanted, Counter[str]]) -> None:
        if (files := found.get(("open-files", None))) is not None:
            files[key] += self._tables.descriptors(pid)
        user = self._tables.user(pid)
        instances, watches = (found.get((name, user)) for name in _INOTIFY)
        if (instances, watches) != (None, None):
            for held, count in zip(
                (instances, watches), self._tables.inotify_use(pid), strict=True
            ):
                if held is not None:
                    held[key] += count

    def _connections(self, processes: _Processes, used: int) -> Counter[str]:
        """A connection is the pod's that began it, or else the one's that answers it.

        Those of the node's own addresses are nobody's: any daemon or hostNetwork pod has them.
        """
        tables, held = self._tables, Counter[str]()
        owners: dict[str, str] = {}
        try:
            ends, host = tables.connection_ends(), tables.network(1)
        except OSError:
            return held
        for key, pids in processes.items():
            for pid in pids[:1] if key.startswith("pod/") else ():
                with suppress(OSError):
                    if tables.network(pid) != host:
                        owners |= dict.fromkeys(tables.addresses(pid), key)
        for (began, answers), count in ends.items():
            if owner := owners.get(began) or owners.get(answers):
                held[owner] += count
        return Counter({key: count * used // ends.total() for key, count in held.items()})
