"""The tables that are nearly full, each with its holders."""

from collections import Counter
from collections.abc import Iterator, Mapping

from allocwatch.collector.consumers import ConsumerCounters, Consumers
from allocwatch.collector.table_holders import TableHolders, Wanted
from allocwatch.collector.tree import Tree
from allocwatch.kernel.cgroupfs import Hierarchy
from allocwatch.kernel.probes import InotifyUse
from allocwatch.kernel.tables import Tables
from allocwatch.model.budgets.node import Volume
from allocwatch.model.samples.cgroup_role import CgroupRole
from allocwatch.model.samples.conditions import NEARLY_FULL, Table, TableName
from allocwatch.model.samples.sample import MAX_HOLDERS

#: A limit of PIDs seldom changes, so it is read again only after so many samples.
_LIMIT_SAMPLES = 12
#: A table, which one it is, its use and limit, and its holders.
_Reading = tuple[TableName, str | None, int, int, Mapping[str, int]]


class FullTables:
    """With `whole` false it watches a part of the machine, and leaves out what all of it shares."""

    def __init__(self, proc: str, tree: Tree | None, pids: Hierarchy | None, whole: bool) -> None:
        self._tables, self._tree, self._pids, self._whole = Tables(proc), tree, pids, whole
        self._holders = TableHolders(self._tables)
        self._pid_limits: dict[str, int | None] = {}
        self._places: dict[str, CgroupRole] = {}
        self._samples, self._version = 0, -1
        self.missing: dict[str, str] = {}

    def read(
        self,
        consumers: Consumers,
        tasks: int | None,
        pids: Mapping[ConsumerCounters, int],
        inotify: Mapping[int, InotifyUse] | None,
        volumes: tuple[Volume, ...],
    ) -> tuple[Table, ...] | None:
        if (tree := self._tree) is None:
            return None
        shared = self._shared(inotify) if self._whole else {}
        held = self._holders.of({name: used for name, (used, _) in shared.items()}, tree, consumers)
        found: list[_Reading] = [
            (name, None if user is None else f"uid {user}", *figures, held.get((name, user), {}))
            for (name, user), figures in shared.items()
        ]
        found += self._of_tasks(tree, consumers, tasks, pids)
        for each in volumes:
            space, key = each.space, f"pod/{each.pod}"
            # The kubelet is asked so seldom that its last answer can have a pod that has gone.
            if key not in consumers.members:
                continue
            size = space.used + space.available
            found.append(("volume-space", each.name, space.used, size, {key: space.used}))
            if space.inodes and space.inodes_free is not None:
                used = space.inodes - space.inodes_free
                found.append(("volume-inodes", each.name, used, space.inodes, {key: used}))
        return tuple(
            Table(resource=name, at=at, used=used, limit=limit, holders=_largest(by, consumers))
            for name, at, used, limit, by in found
            if _is_nearly_full(used, limit)
        )

    def _shared(self, inotify: Mapping[int, InotifyUse] | None) -> dict[Wanted, tuple[int, int]]:
        """The use and the limit of those whose holders must be searched for."""
        tables = self._tables
        connections = tables.connections()
        most_connections = tables.setting("net/netfilter/nf_conntrack_max")
        self.missing = {}
        if most_connections and connections is None:
            self.missing["conntrack"] = (
                "The conntrack table is not measured: this kernel shows it only in the node's own "
                "network. Set hostNetwork in the chart."
            )
        found: dict[Wanted, tuple[int | None, int | None]] = {
            ("open-files", None): (tables.open_files(), tables.setting("fs/file-max")),
            ("conntrack", None): (connections, most_connections),
        }
        instances = tables.setting("fs/inotify/max_user_instances")
        watches = tables.setting("fs/inotify/max_user_watches")
        for user, use in (inotify or {}).items():
            found["inotify-instances", user] = use.instances, instances
            found["inotify-watches", user] = use.watches, watches
        return {
            name: (used, limit)
            for name, (used, limit) in found.items()
            if used and limit and _is_nearly_full(used, limit)
        }

    def _of_tasks(
        self,
        tree: Tree,
        consumers: Consumers,
        tasks: int | None,
        pids: Mapping[ConsumerCounters, int],
    ) -> Iterator[_Reading]:
        """The machine's, all pods' together, and the fullest of each pod's or daemon's own."""
        counts = {consumer.key: count for consumer, count in pids.items()}
        if self._whole and tasks and (most := self._tables.max_tasks()):
            yield "pids", None, tasks, most, counts
        if self._pids is None:
            return
        self._refresh_limits(tree, self._pids)
        own: dict[ConsumerCounters, list[tuple[int, int]]] = {}
        for path, limit in self._pid_limits.items():
            place = self._places[path]
            if limit and place.scope == "kubepods":
                pods = {c.key: n for c, n in pids.items() if c.who.slice == "kubepods"}
                if limit := self._limit_if_near(path, used := sum(pods.values())):
                    yield "pids", "kubepods", used, limit, pods
            # Any other unit may have a limit of one or a few on purpose, as a guard.
            elif limit and (place.kind == "pod" or consumers.of(place).critical):
                owner = consumers.of(place)
                if limit := self._limit_if_near(path, counts.get(owner.key, 0)):
                    own.setdefault(owner, []).append((self._pids.pids(path) or 0, limit))
        for owner, limits in own.items():
            used, limit = max(limits, key=lambda each: each[0] / each[1])
            yield "pids", owner.who.title, used, limit, {owner.key: used}

    def _refresh_limits(self, tree: Tree, pids: Hierarchy) -> None:
        self._samples += 1
        known = self._pid_limits if self._samples % _LIMIT_SAMPLES else {}
        if known and self._version == tree.version:
            return
        self._version = tree.version
        # Under systemd each container has a limit too, of 15% of the machine's by default.
        self._places = {
            each.path: each.place
            for each in tree.cgroups.values()
            if not each.removed and (each.place.scope == "container" or each.is_owner)
        }
        self._pid_limits = {
            path: known[path] if path in known else pids.pid_limit(path) for path in self._places
        }

    def _limit_if_near(self, path: str, used: int) -> int | None:
        """It is read again, since a shortage must not be told of a limit that has been raised."""
        if not (self._pids and _is_nearly_full(used, self._pid_limits[path] or 0)):
            return None
        limit = self._pid_limits[path] = self._pids.pid_limit(path)
        return limit


def _is_nearly_full(used: int, limit: int) -> bool:
    return used >= NEARLY_FULL * limit > 0


def _largest(held: Mapping[str, int], consumers: Consumers) -> dict[str, int]:
    present = Counter({key: n for key, n in held.items() if n and key in consumers.members})
    return dict(present.most_common(MAX_HOLDERS))
