"""The cgroup hierarchies of a node, v1 or v2, and their counters."""

import mmap
import os
import re
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from allocwatch.kernel import files
from allocwatch.model.errors import UserError
from allocwatch.model.samples.sample import DiskLoad, Memory

#: Cgroup v1 shows "no limit" as a number near 2^63.
_NO_LIMIT = 1 << 62
_V2_MEMORY = re.compile(
    rb"\n(anon|file|shmem|(?:in)?active_file|slab_(?:un)?reclaimable"
    rb"|kernel_stack|(?:sec_)?pagetables|percpu|sock|vmalloc|hugetlb|swapcached"
    rb"|workingset_refault(?:_anon|_file)?) (\d{1,20})"
)
_V2_KERNEL = (
    b"slab_unreclaimable",
    b"kernel_stack",
    b"pagetables",
    b"sec_pagetables",
    b"percpu",
    b"sock",
    b"vmalloc",
)
_V1_MEMORY = re.compile(
    rb"\ntotal_(rss|shmem|swap|inactive_file|workingset_refault_(?:anon|file)) (\d{1,20})"
)
#: One counter before Linux 5.9, and two since.
_REFAULTS = (b"workingset_refault", b"workingset_refault_anon", b"workingset_refault_file")
_NUMA_ROW = re.compile(rb"^(\w+)(.*)", re.MULTILINE)
_ON_NODE = re.compile(rb" N(\d{1,4})=(\d{1,19})")
_V1_ON_NODES = (b"hierarchical_anon", b"hierarchical_unevictable")
_IO_STAT = re.compile(
    rb"(\d+:\d+) rbytes=(\d{1,19}) wbytes=(\d{1,19}) rios=(\d{1,19}) wios=(\d{1,19})"
)

Reader = Callable[[str], bytes | None]


@dataclass(frozen=True)
class Hierarchy:
    """Paths start with "/", at `directory`. A reading that cannot be had is None."""

    directory: str
    #: The controller that it was mounted for; None on v2.
    v1_controller: str | None
    read: Reader = field(default=files.read, compare=False)

    @property
    def v2(self) -> bool:
        return self.v1_controller is None

    @property
    def whole(self) -> bool:
        """Whether this is the kernel's true root, and not a subtree or a container's view."""
        if self.v2:
            return not os.path.exists(self.file("", "cgroup.events"))
        return os.path.exists(self.file("", "cgroup.sane_behavior"))

    def file(self, path: str, name: str) -> str:
        return f"{self.directory}{path}/{name}"

    def exists(self, path: str) -> bool:
        return os.path.isdir(self.file(path, ""))

    def _text(self, path: str, name: str) -> bytes | None:
        return self.read(self.file(path, name))

    def _number(self, path: str, name: str) -> int | None:
        return files.as_number(self._text(path, name))

    def walk(self, enters: Callable[[str], bool] = lambda _: True) -> Iterator[tuple[int, str]]:
        """Each cgroup's id and path, parents first. It looks below only those that it `enters`."""
        pending = [(os.stat(self.directory).st_ino, "")]
        while pending:
            id_, path = pending.pop()
            yield id_, path or "/"
            if not enters(path or "/"):
                continue
            try:
                with os.scandir(self.directory + path) as entries:
                    pending += [
                        (entry.inode(), f"{path}/{entry.name}")
                        for entry in entries
                        if entry.is_dir(follow_symlinks=False)
                    ]
            except OSError as error:
                files.raise_if_shortage(error)

    def cpu_ns(self, path: str) -> int | None:
        if not self.v2:
            return self._number(path, "cpuacct.usage")
        usec = files.field(self._text(path, "cpu.stat"), b"usage_usec")
        return None if usec is None else usec * 1000

    def throttled_periods(self, path: str) -> int | None:
        return files.field(self._text(path, "cpu.stat"), b"nr_throttled")

    def cpu_weight(self, path: str) -> int | None:
        """A weight on v2, and shares on v1."""
        return self._number(path, "cpu.weight" if self.v2 else "cpu.shares")

    def threads(self, path: str) -> list[int]:
        return self._ids(path, "cgroup.threads" if self.v2 else "tasks")

    def processes(self, path: str) -> list[int]:
        return self._ids(path, "cgroup.procs")

    def _ids(self, path: str, name: str) -> list[int]:
        try:
            listed = Path(self.file(path, name)).read_bytes().split()
        except OSError:
            return []
        # A task outside the reader's PID namespace is listed as 0.
        return list(filter(None, map(files.as_number, listed)))

    def memory(self, path: str, has_swap: bool = False) -> Memory | None:
        """Of the cgroup and all below it. `memory_limit` gives the limit."""
        text = self._text(path, "memory.stat")
        if not text:
            return None
        usage = self._number(path, "memory.current" if self.v2 else "memory.usage_in_bytes")
        stat = {
            name: int(value)
            for name, value in (_V2_MEMORY if self.v2 else _V1_MEMORY).findall(b"\n" + text)
        }
        of = stat.get
        hugetlb = of(b"hugetlb", 0)
        if usage is None and self.v2 and path == "/":
            # The root has no memory.current. The kubelet takes this sum in its place.
            usage, hugetlb = of(b"anon", 0) + of(b"file", 0), 0
        if usage is None:
            return None
        working_set = max(0, usage - of(b"inactive_file", 0) - hugetlb)
        refaults = [stat[name] for name in _REFAULTS if name in stat]
        refaulted = sum(refaults) * mmap.PAGESIZE if refaults else None
        anon_refaults = of(b"workingset_refault_anon") if has_swap else None
        swapped_in = anon_refaults and anon_refaults * mmap.PAGESIZE
        if not self.v2:
            anon = of(b"rss", 0) + of(b"shmem", 0)
            return Memory(
                working_set,
                anon,
                cache=max(0, usage - anon),
                kernel=None,
                refaulted=refaulted,
                swap=of(b"swap") if has_swap else None,
                tmpfs=of(b"shmem", 0),
                swapped_in=swapped_in,
            )
        swap = self._number(path, "memory.swap.current") if has_swap else None
        return Memory(
            working_set,
            anon=of(b"anon", 0) + of(b"shmem", 0),
            cache=of(b"active_file", 0) + of(b"inactive_file", 0) + of(b"slab_reclaimable", 0),
            kernel=sum([of(name, 0) for name in _V2_KERNEL]),
            hugetlb=hugetlb,
            refaulted=refaulted,
            # A page that was read back keeps its place in swap until it is written to.
            swap=swap and max(0, swap - of(b"swapcached", 0)),
            tmpfs=of(b"shmem", 0),
            swapped_in=swapped_in,
        )

    def slab(self, path: str) -> int | None:
        """The part that cannot be reclaimed. Cgroup v2 only."""
        return files.field(self._text(path, "memory.stat"), b"slab_unreclaimable")

    def dying(self, path: str) -> int | None:
        """How many below it were removed, and are kept for what is charged to them. v2 only."""
        return files.field(self._text(path, "cgroup.stat"), b"nr_dying_descendants")

    def held_on(self, path: str, nodes: Container[int]) -> int | None:
        """Its anonymous and shared memory on these memory nodes, with all below."""
        rows = _NUMA_ROW.findall(self._text(path, "memory.numa_stat") or b"")
        # Cgroup v1 counts pages, and has shared memory among the anonymous.
        wanted, unit = ((b"anon", b"shmem"), 1) if self.v2 else (_V1_ON_NODES, mmap.PAGESIZE)
        parts = (_ON_NODE.findall(row) for name, row in rows if name in wanted)
        held = sum(int(size) for each in parts for node, size in each if int(node) in nodes)
        return held * unit if rows else None

    def memory_limit(self, path: str) -> int | None:
        limit = self._number(path, "memory.max" if self.v2 else "memory.limit_in_bytes")
        return limit if limit is not None and limit < _NO_LIMIT else None

    def memory_high(self, path: str) -> int | None:
        """Above this its tasks are slowed down, and none is killed. Cgroup v2 only."""
        return self._number(path, "memory.high") if self.v2 else None

    def is_above_high(self, path: str) -> bool:
        high = self.memory_high(path)
        return high is not None and (self._number(path, "memory.current") or 0) >= high

    def memory_stall_us(self, path: str) -> int | None:
        return files.stall_us(self._text(path, "memory.pressure"))

    def io_stall_us(self, path: str) -> int | None:
        return files.stall_us(self._text(path, "io.pressure"))

    def memory_limit_hits(self, path: str) -> int:
        """How often it, or a cgroup below it, reached its own limit. Cgroup v2 only."""
        events = self._text(path, "memory.events")
        return sum(files.field(events, name) or 0 for name in (b"max", b"high"))

    def disk_loads(self, path: str) -> dict[str, DiskLoad]:
        """By "major:minor", with all below. Cgroup v2 only, where the io controller is on."""
        rows = _IO_STAT.findall(self._text(path, "io.stat") or b"")
        return {
            disk.decode(): DiskLoad(int(reads) + int(writes), int(read), int(written))
            for disk, read, written, reads, writes in rows
        }

    def oom_kills(self, path: str) -> int | None:
        """On v2 the count includes the cgroups below; on v1 it does not."""
        name = "memory.events" if self.v2 else "memory.oom_control"
        return files.field(self._text(path, name), b"oom_kill")

    def is_frozen(self, path: str) -> bool:
        return self.v2 and files.field(self._text(path, "cgroup.events"), b"frozen") == 1

    def pids(self, path: str) -> int | None:
        return self._number(path, "pids.current")

    def pid_limit(self, path: str) -> int | None:
        return self._number(path, "pids.max")


class Hierarchies(NamedTuple):
    """By controller. On v2 they are all the same; one that is not there is None."""

    cpuacct: Hierarchy | None
    cpu: Hierarchy | None
    memory: Hierarchy | None
    pids: Hierarchy | None


def find_hierarchies(
    root: Path, subtree: str | None = None, read: Reader = files.read
) -> Hierarchies:
    """Goes by folders and not by the mount table, so that a capture or a host mount works."""
    base = root / "sys/fs/cgroup"
    if not base.is_dir():
        raise UserError(f"{base} does not exist; --root must hold a Linux node's sys and proc")
    unified = next(
        (d for d in (base, base / "unified") if (d / "cgroup.controllers").exists()), None
    )
    v1 = {} if unified == base else {c: d for d in base.iterdir() for c in d.name.split(",")}

    def find(controller: str) -> Hierarchy | None:
        mount = v1.get(controller, unified)
        if mount is None or not (directory := mount / (subtree or "").strip("/")).is_dir():
            return None
        return Hierarchy(str(directory), controller if controller in v1 else None, read)

    found = Hierarchies(*map(find, Hierarchies._fields))
    if not any(found):
        if subtree:
            raise UserError(f"--subtree {subtree}: there is no such cgroup under {base}")
        raise UserError(f"{base} holds no cgroup hierarchy; mount the node's there")
    return found
