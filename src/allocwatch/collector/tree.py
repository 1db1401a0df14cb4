"""The cgroups of one hierarchy by id, kept up by BPF events or by walking it."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import TypeVar

from allocwatch.kernel.cgroupfs import Hierarchy
from allocwatch.kernel.files import ShortageError, name_text
from allocwatch.kernel.probes import CgroupEvent
from allocwatch.model.samples.cgroup_role import CgroupRole, classify
from allocwatch.model.samples.incident import SHARED_SCOPES, Scope

#: A dying task is still charged after its cgroup is removed, and a kill is reported late.
_LINGER_SAMPLES = 2
_LINGER_SECONDS = 1.5
#: With more removed cgroups than this, the oldest lose their names early.
MAX_LINGERING = 1024
T = TypeVar("T")


@dataclass(slots=True, eq=False)
class Cgroup:
    #: As on disk. `place` holds it as text, which differs only for a name that is not UTF-8.
    path: str
    place: CgroupRole
    removed: bool = False

    @property
    def text(self) -> str:
        return as_text(self.path)

    @property
    def is_owner(self) -> bool:
        return self.place.owner == self.text


def as_text(path: str) -> str:
    return path if path.isascii() else name_text(os.fsencode(path))


class Tree:
    def __init__(self, hierarchy: Hierarchy) -> None:
        self.hierarchy = hierarchy
        self.cgroups: dict[int, Cgroup] = {}
        #: Goes up with every change.
        self.version = 0
        self._now = (0, 0.0)
        #: The sample number and the time at which each was seen to be gone.
        self._removed: dict[int, tuple[int, float]] = {}
        #: How many were dropped before any sample had seen them removed.
        self.crowded_out = 0
        self._owners: tuple[int, dict[str, tuple[CgroupRole, str | None]]] = (-1, {})
        self._parents: tuple[int, list[str]] = (-1, [])
        self.rescan()

    def rescan(self) -> None:
        try:
            found = dict(self.hierarchy.walk())
        except FileNotFoundError:  # The subtree itself was removed.
            found = {}
        except ShortageError:  # What could not be listed is not thereby removed.
            if self.cgroups:
                return
            raise
        for id_, path in found.items():
            self._add(id_, path)
        for id_ in self.cgroups.keys() - found.keys() - self._removed.keys():
            self._remove(id_)

    def apply(self, event: CgroupEvent) -> None:
        """A cgroup whose parent is not known lies outside the part that is watched."""
        if event.id not in self.cgroups and (parent := self.cgroups.get(event.parent)):
            self._add(event.id, f"{parent.path.rstrip('/')}/{os.fsdecode(event.name)}")
        if event.removed and event.id in self.cgroups:
            self._remove(event.id)

    def expire(self, now: float) -> None:
        """Call once a sample. Drops the cgroups that have been gone for long enough."""
        number = self._now[0] + 1
        self._now = (number, now)
        for id_, (since_number, since) in list(self._removed.items()):
            if number - since_number > _LINGER_SAMPLES and now - since >= _LINGER_SECONDS:
                self._drop(id_)

    def owners(self) -> dict[str, tuple[CgroupRole, str | None]]:
        """By path: the live cgroups at which a consumer begins, each with the next one above."""
        if self._owners[0] != self.version:
            live = {c.path: c.place for c in self.cgroups.values() if c.is_owner and not c.removed}
            owners: dict[str, tuple[CgroupRole, str | None]] = {}
            for path, place in live.items():
                above = path
                while above != "/" and (above := os.path.dirname(above)) not in live:
                    pass
                owners[path] = (place, None if path == "/" else above)
            self._owners = (self.version, owners)
        return self._owners[1]

    def parents(self) -> list[str]:
        """Those of the owners that are there to hold others."""
        if self._parents[0] != self.version:
            owners = self.owners()
            above = {each for _, each in owners.values()}
            found = [p for p, (at, _) in owners.items() if p in above or at.scope in SHARED_SCOPES]
            self._parents = (self.version, found)
        return self._parents[1]

    def removed(self) -> dict[int, Cgroup]:
        """Those that linger."""
        return {id_: self.cgroups[id_] for id_ in self._removed}

    def place(self, id_: int) -> CgroupRole | None:
        cgroup = self.cgroups.get(id_)
        return cgroup.place if cgroup else None

    def scope(self, limit: str) -> Scope:
        """Whose memory limit the one on this path is."""
        place = classify(as_text(limit))
        # Without systemd only the cgroups below tell a group of daemons from a daemon.
        holds_daemons = (
            place.scope == "daemon"
            and place.unit is None
            and any(above == limit for _, above in self.owners().values())
        )
        return "slice" if holds_daemons else place.scope

    def _add(self, id_: int, path: str) -> None:
        known = self.cgroups.get(id_)
        if known is None or known.path != path or known.removed:
            self.cgroups[id_] = Cgroup(path, classify(as_text(path)))
            self._removed.pop(id_, None)
            self.version += 1

    def _remove(self, id_: int) -> None:
        if id_ not in self._removed:
            self.cgroups[id_].removed = True
            self._removed[id_] = self._now
            self.version += 1
        if len(self._removed) > MAX_LINGERING:
            oldest = next(iter(self._removed))
            self.crowded_out += self._removed[oldest] == self._now
            self._drop(oldest)

    def _drop(self, id_: int) -> None:
        del self.cgroups[id_], self._removed[id_]
        self.version += 1


def children_of(whole: Mapping[str, T]) -> dict[str, list[T]]:
    """By path: the figures of the nearest cgroups below it that have one."""
    below: dict[str, list[T]] = {}
    for path, figure in whole.items():
        above = path
        while above != "/":
            above = above.rpartition("/")[0] or "/"
            if above in whole:
                below.setdefault(above, []).append(figure)
                break
    return below


def less_children(whole: Mapping[str, T], minus: Callable[[T, T], T]) -> dict[str, T]:
    """By path: each cgroup's figure, less its children's.

    Parents and children are not read at the same instant, so a result can be a little below 0.
    """
    parents = children_of(whole).items()
    return dict(whole) | {path: reduce(minus, below, whole[path]) for path, below in parents}


def tree_of(hierarchy: Hierarchy | None, known: Tree | None) -> Tree | None:
    if known and known.hierarchy == hierarchy:
        return known
    return Tree(hierarchy) if hierarchy else None


def distinct(*trees: Tree | None) -> list[Tree]:
    """On cgroup v2 one tree serves for both CPU and memory."""
    return list(dict.fromkeys(filter(None, trees)))
