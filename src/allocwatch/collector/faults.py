"""Broken parts of the machine, from the kernel's log."""

import os
import time

from msgspec import structs

from allocwatch.kernel.kmsg import Kmsg, parse_fault
from allocwatch.model.samples.conditions import Fault, FaultKind

#: A fault is over when the kernel has not repeated it for this long.
_QUIET_SECONDS = 300
_MAX_OF_A_KIND = 8


class Faults:
    """Make it before privileges are dropped: the log is checked only when it is opened."""

    def __init__(self, path: str | None) -> None:
        """With no path nothing is read: the faults are not those of a capture or a subtree."""
        self.missing: dict[str, str] = {}
        self._kmsg: Kmsg | None = None
        #: Each with the monotonic time of its last line.
        self._faults: dict[tuple[FaultKind, str], tuple[Fault, float]] = {}
        try:
            self._kmsg = Kmsg(path) if path else None
        except OSError as error:
            self.missing["faults"] = (
                f"I/O errors and lockups are not seen: {path} cannot be read ({error.strerror})."
            )

    def read(self, now: float) -> tuple[Fault, ...] | None:
        if self._kmsg is None:
            return None
        seen = time.monotonic()
        for kind, at in filter(None, map(parse_fault, self._kmsg.messages())):
            if known := self._faults.get((kind, at)):
                self._faults[kind, at] = structs.replace(known[0], count=known[0].count + 1), seen
            elif sum(other == kind for other, _ in self._faults) < _MAX_OF_A_KIND:
                self._faults[kind, at] = Fault(kind=kind, at=at, time=now), seen
        self._faults = {
            key: (fault, last)
            for key, (fault, last) in self._faults.items()
            if seen - last < _QUIET_SECONDS or (fault.kind == "read-only" and _is_mounted(fault.at))
        }
        return tuple(fault for fault, _ in self._faults.values())

    def close(self) -> None:
        if self._kmsg:
            self._kmsg.close()


def _is_mounted(device: str) -> bool:
    """A filesystem that has given up says so once, and stays so until it is unmounted."""
    return any(os.path.isdir(f"/sys/fs/{driver}/{device}") for driver in ("ext4", "xfs"))
