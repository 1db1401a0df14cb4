"""Which files a consumer uses, and how large they are. No file is opened."""

import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Literal, NamedTuple, Protocol, TypeVar

from allocwatch.collector import census
from allocwatch.collector.mounts import Mount, PodVolumes, mounts_of
from allocwatch.collector.process_io import ProcessIo
from allocwatch.collector.tree import as_text
from allocwatch.kernel import files
from allocwatch.model.samples.snapshot import MAX_FILES, File, shortened

_MAX_DESCRIPTORS = 1024
_MAX_BUSY_PROCESSES = 8
_MAX_ENTRIES, _MAX_DEPTH = 5000, 8
#: A write that is still waiting for a slow disk set its file's time when it began.
_LATELY_SECONDS = 10
_USES: tuple[Literal["open", "read", "written"], ...] = ("open", "read", "written")
T = TypeVar("T")


class InTime(Protocol):
    """Passes on items for as long as there is time."""

    def __call__(self, items: Iterable[T], /) -> Iterator[T]: ...


class _Open(NamedTuple):
    """One descriptor."""

    path: str
    mount: Mount
    status: os.stat_result
    position: int
    writable: bool

    def file(self, pid: int, container: str | None, volumes: PodVolumes, use: int | None) -> File:
        volume = volumes.name(self.mount)
        return File(
            path=shortened(as_text(self.path)),
            bytes=self.status.st_blocks * 512,
            use=None if use is None else _USES[use],
            process=census.stat(pid)[0] or None,
            container=container,
            volume=volume and shortened(as_text(volume)),
        )


def _open_files(pid: int, wanted: Callable[[Mount], bool], in_time: InTime) -> Iterator[_Open]:
    """Its files on the mounts that are `wanted`, and its block devices."""
    mounts, folder = mounts_of(pid), f"/proc/{pid}/fd"
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in in_time(islice(entries, _MAX_DESCRIPTORS)):
            with suppress(OSError):
                if not (path := os.readlink(entry.path)).startswith("/"):
                    continue
                info = files.read(f"{folder}info/{entry.name}")
                mount = mounts.get(files.field(info, b"mnt_id:") or -1)
                device = mount and path.startswith("/dev/") and mount.type.endswith("tmpfs")
                if not (mount and (wanted(mount) or device)):
                    continue
                status = os.stat(entry.path)
                if stat.S_ISBLK(status.st_mode) or (stat.S_ISREG(status.st_mode) and wanted(mount)):
                    flags = int(str(files.field(info, b"flags:") or 0), 8)
                    writable = flags & os.O_ACCMODE != os.O_RDONLY
                    yield _Open(path, mount, status, files.field(info, b"pos:") or 0, writable)


class DiskUse:
    """Looks several times, since one file after another may be open for a moment each."""

    def __init__(self, io: ProcessIo, volumes: PodVolumes, in_time: InTime) -> None:
        self._io, self._volumes, self._in_time = io, volumes, in_time
        self._positions: dict[tuple[int, str], int] = {}
        #: By PID, device and inode.
        self._files: dict[tuple[int, int, int], tuple[tuple[int, ...], File]] = {}

    def look(self, processes: Mapping[int, str | None]) -> None:
        for pid in self._io.read(self._in_time(processes))[:_MAX_BUSY_PROCESSES]:
            for each in _open_files(pid, lambda mount: mount.on_disk, self._in_time):
                self._note(pid, processes[pid], each, *self._io.own[pid])

    def _note(self, pid: int, container: str | None, each: _Open, read: int, written: int) -> None:
        status = each.status
        advanced = abs(each.position - self._positions.setdefault((pid, each.path), each.position))
        changed = time.time() - status.st_mtime < _LATELY_SECONDS
        if each.writable and (changed or (written and stat.S_ISBLK(status.st_mode))):
            use, busy = 2, written
        elif read:
            use, busy = int(advanced > 0), read
        else:
            return
        # A process that reads hard also writes its log, and one that writes at offsets has a
        # position only in its log. So size decides where the position does not account for it.
        rank = (busy, advanced if 10 * advanced >= busy else 0, status.st_size)
        identity = (pid, status.st_dev, status.st_ino)
        if identity not in self._files or self._files[identity][0] <= rank:
            self._files[identity] = rank, each.file(pid, container, self._volumes, use)

    def busiest(self) -> tuple[File, ...]:
        found: dict[tuple[int, int], File] = {}
        ranked = sorted(self._files.items(), key=lambda each: each[1][0], reverse=True)
        for (pid, device, inode), (_, file) in ranked:
            if self._io.matters(pid):
                found.setdefault((device, inode), file)
        return tuple(found.values())[:MAX_FILES]


def largest_in_memory(
    processes: Mapping[int, str | None], volumes: PodVolumes, in_time: InTime
) -> tuple[File, ...]:
    """Of the files in a pod's emptyDirs, and of those on any tmpfs that these processes write."""
    found: dict[tuple[int, int], File] = {}
    for name, folder in volumes.in_memory.items():
        for path, status in in_time(islice(_entries(folder), _MAX_ENTRIES)):
            if stat.S_ISREG(status.st_mode):
                found[status.st_dev, status.st_ino] = File(
                    path=shortened(as_text(path)),
                    bytes=status.st_blocks * 512,
                    volume=shortened(as_text(name)),
                )
    for pid, container in in_time(processes.items()):
        for each in _open_files(pid, lambda mount: mount.in_memory, in_time):
            if each.writable:
                found[each.status.st_dev, each.status.st_ino] = each.file(
                    pid, container, volumes, None
                )
    ranked = sorted(found.values(), key=lambda file: -file.bytes)
    return tuple(file for file in ranked[:MAX_FILES] if file.bytes)


def _entries(
    name: str, parent: int | None = None, prefix: str = ""
) -> Iterator[tuple[str, os.stat_result]]:
    """All below a folder. The pod can change it meanwhile, so no link or mount is ever followed."""
    try:
        folder = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    except OSError:
        return
    try:
        device = os.fstat(folder).st_dev
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    status = entry.stat(follow_symlinks=False)
                    yield prefix + entry.name, status
                    inside = stat.S_ISDIR(status.st_mode) and status.st_dev == device
                    if inside and prefix.count("/") < _MAX_DEPTH:
                        yield from _entries(entry.name, folder, f"{prefix}{entry.name}/")
    finally:
        os.close(folder)
