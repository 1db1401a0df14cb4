"""Which of a consumer's processes read from and write to disks, from /proc/PID/io."""

from collections.abc import Iterable
from typing import NamedTuple

from allocwatch.collector import census
from allocwatch.kernel import files
from allocwatch.model.thresholds import MIN_SHARE

#: In /proc/PID/stat from the state on: the page faults of the children that it has reaped.
_CHILDRENS_FAULTS = 8


class Io(NamedTuple):
    read: int = 0
    written: int = 0


class ProcessIo:
    """The kernel adds a child's bytes to the parent that reaps it, which is then left out."""

    def __init__(self, pids: Iterable[int]) -> None:
        self._first = {pid: (_reaped(pid), _io(pid)) for pid in pids}
        #: By PID, since then.
        self.own: dict[int, Io] = {}
        self._seen = self._unseen = 0

    @property
    def total(self) -> int:
        """The bytes of them all, also of the children that came and went."""
        return self._seen + self._unseen

    def read(self, pids: Iterable[int]) -> list[int]:
        """Those whose counters are their own, the busiest first."""
        counters, found = {pid: _io(pid) for pid in pids}, []
        for pid, now in counters.items():
            reaped, then = self._first.get(pid, (0, Io()))
            if now == then or _reaped(pid) == reaped:
                self.own[pid] = Io(max(0, now.read - then.read), max(0, now.written - then.written))
                found.append(pid)
        total = sum(map(sum, counters.values())) - sum(sum(io) for _, io in self._first.values())
        self._seen = sum(map(sum, self.own.values()))
        self._unseen = max(0, total - self._seen)
        # One long write or fsync moves no counter, but its process sleeps.
        return sorted(found, key=lambda pid: (sum(self.own[pid]), counters[pid]), reverse=True)

    def matters(self, pid: int) -> bool:
        """Beside what was not seen. One that has just begun stands for those that came and went."""
        moved = sum(self.own.get(pid, ()))
        return moved >= MIN_SHARE * self._unseen or (moved > 0 and pid not in self._first)


def _reaped(pid: int) -> int | None:
    """It grows with each child that is reaped. None once the process is gone."""
    fields = census.stat(pid)[1]
    return int(fields[_CHILDRENS_FAULTS]) if fields else None


def _io(pid: int) -> Io:
    text = files.read(f"/proc/{pid}/io")
    return Io(files.field(text, b"read_bytes:") or 0, files.field(text, b"write_bytes:") or 0)
