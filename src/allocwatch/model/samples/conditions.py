"""What can be wrong with a node beside its budgets: stuck threads, full tables, broken parts."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct, structs

#: What threads are stuck on. `kernel` is any other sleep, such as on a lock. A wait for a `cpu`
#: loses no time here: it is counted with all other such waits, when it ends.
Obstacle = Literal["frozen", "network", "fuse", "disk", "kernel", "cpu"]
#: A node that is only overloaded has long waits for these too.
LOCAL: tuple[Obstacle, ...] = ("disk", "kernel")
TableName = Literal[
    "pids",
    "open-files",
    "inotify-instances",
    "inotify-watches",
    "conntrack",
    "volume-space",
    "volume-inodes",
]
FaultKind = Literal["io-error", "filesystem-error", "read-only", "hung-task", "lockup"]

#: A table is recorded, and its holders are looked for, from this fraction of its limit on.
NEARLY_FULL = 0.8


class Hang(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A consumer's threads that are stuck at one place, or were at the last sample."""

    on: Obstacle
    #: The kernel function in which they sleep.
    function: str | None = None
    #: As the threads see it, and what is mounted there: a device, or a server's export.
    mount: str | None = None
    source: str | None = None
    #: How many are still stuck, and the name and the seconds of the one that has been longest.
    threads: int
    comm: str
    seconds: float
    #: Summed over the threads: the time that no earlier sample has. It is not in `Blocked`.
    lost_us: int

    @property
    def at(self) -> str | None:
        return self.mount or self.function


def by_place(hangs: Iterable[Hang]) -> tuple[Hang, ...]:
    """One for each mount or function, the longest first."""
    places: dict[tuple[Obstacle, str | None], Hang] = {}
    for hang in sorted(hangs, key=lambda each: -each.seconds):
        place = hang.on, hang.at
        if longer := places.get(place):
            threads, lost = longer.threads + hang.threads, longer.lost_us + hang.lost_us
            places[place] = structs.replace(longer, threads=threads, lost_us=lost)
        else:
            places[place] = hang
    return tuple(places.values())


class Table(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Something that is counted against a limit, and is nearly used up."""

    resource: TableName
    #: Which one, where there are several: a user, a pod or a volume.
    at: str | None = None
    used: int
    limit: int
    #: By consumer key, the largest few. Empty until they have been found.
    holders: dict[str, int] = {}


class Fault(Struct, frozen=True, kw_only=True):
    """What the kernel has lately logged of a broken part."""

    kind: FaultKind
    #: A device, a task or a CPU.
    at: str
    #: Of the first line, and how many there have been. The kernel drops lines in a flood.
    time: float
    count: int = 1

    @property
    def device(self) -> str | None:
        return None if self.kind in ("hung-task", "lockup") else self.at

    @property
    def part(self) -> str:
        """Those of one device are one story, and so are all hung tasks and all lockups."""
        return self.device or self.kind


def by_part(faults: Iterable[Fault]) -> list[list[Fault]]:
    groups: dict[str, list[Fault]] = {}
    for fault in faults:
        groups.setdefault(fault.part, []).append(fault)
    return list(groups.values())
