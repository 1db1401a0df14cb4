"""The kernel's log: broken parts, and the limit that an OOM hit where there is no kprobe."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from allocwatch.model.samples.conditions import FaultKind

_RECORD_BYTES = 8192
# The task's name is its own to choose, so the PID is taken from the end of the line.
_LINE = re.compile(
    rb"oom-kill:constraint=(?P<constraint>\w+),nodemask=(?P<mask>\(null\)|[\d,-]*)"
    rb"(?:,cpuset=.*?,mems_allowed=(?P<allowed>[\d,-]*))?,(?:global_oom|oom_memcg=(?P<limit>.*?)),"
    rb"task_memcg=(?P<victim>.*?),task=.*,pid=(?P<pid>\d+),uid=\d+$",
    re.MULTILINE,
)
_ESCAPE = re.compile(rb"\\x([0-9a-f]{2})")
#: Each is matched from the start of a line, since a task chooses its own name and its files'.
_FAULTS: dict[FaultKind, tuple[bytes, ...]] = {
    # An empty floppy or CD drive fails whenever it is probed.
    "io-error": (
        rb"(?:blk_update_request: )?(?:I/O|timeout|critical (?:medium|target|nexus)"
        rb"|recoverable transport|device offline) error, dev (?!fd\d|sr\d)([^\s,]+)",
        rb"Buffer I/O error on dev(?:ice)? (?!fd\d|sr\d)([^\s,]+)",
    ),
    "read-only": (
        rb"EXT4-fs \((\S+)\): Remounting filesystem read-only",
        rb"XFS \((\S+)\): .*(?:Shutting down filesystem|has been shut down)",
        rb"BTRFS \w+ \(device ([^\s:)]+).*\): forced readonly",
    ),
    "filesystem-error": (
        rb"EXT4-fs error \(device (\S+)\)",
        rb"XFS \((\S+)\): Metadata (?:corruption|CRC error) detected",
    ),
    "hung-task": (rb"INFO: task (.+):\d+ blocked (?:in I/O wait )?for more than \d+ seconds",),
    "lockup": (
        rb"(?:watchdog: )?BUG: soft lockup - (CPU#\d+) stuck",
        rb"(?:NMI )?(?:watchdog: )?(?:CPU\d+: )?Watchdog detected hard LOCKUP on (cpu \d+)",
    ),
}


class OomLine(NamedTuple):
    pid: int
    #: Paths from the root of the hierarchy. The limit is None for a node-wide OOM.
    victim: str
    limit: str | None
    #: The memory nodes that were full, such as "0-1", if the task could use no others.
    nodes: str | None = None


def parse(message: bytes) -> OomLine | None:
    match = _LINE.match(message)
    if not match:
        return None

    def path(raw: bytes) -> str:
        # /dev/kmsg escapes backslashes and all that is not printable ASCII.
        return os.fsdecode(_ESCAPE.sub(lambda escape: bytes([int(escape[1], 16)]), raw))

    limit = path(match["limit"]) if match["limit"] else None
    confined = {b"CONSTRAINT_CPUSET": match["allowed"], b"CONSTRAINT_MEMORY_POLICY": match["mask"]}
    nodes = confined.get(match["constraint"])
    return OomLine(
        int(match["pid"]), path(match["victim"]), limit, nodes.decode() if nodes else None
    )


def parse_fault(message: bytes) -> tuple[FaultKind, str] | None:
    """Its kind, and the device, task or CPU."""
    for kind, patterns in _FAULTS.items():
        for pattern in patterns:
            if match := re.match(pattern, message):
                return kind, match[1].decode(errors="replace")
    return None


class Kmsg:
    """Follows the log from now on."""

    def __init__(self, path: str = "/dev/kmsg") -> None:
        self._descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        os.lseek(self._descriptor, 0, os.SEEK_END)

    def oom_lines(self) -> list[OomLine]:
        """The kernel prints at most ten of them in five seconds."""
        return list(filter(None, map(parse, self.messages())))

    def messages(self) -> Iterator[bytes]:
        """The kernel's own, since the last call."""
        while True:
            try:
                record = os.read(self._descriptor, _RECORD_BYTES)
            except BrokenPipeError:  # Unread records were overwritten; the next read goes on.
                continue
            except BlockingIOError:
                return
            header, _, message = record.partition(b";")
            # Priorities from 8 up belong to messages that a process wrote.
            if int(header.partition(b",")[0]) < 8:
                yield message

    def close(self) -> None:
        os.close(self._descriptor)
