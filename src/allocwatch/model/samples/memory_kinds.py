"""Memory by kind, coarse enough to keep for every container, and how it has changed."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

MIB = 2**20
#: `heap` is all anonymous memory. `tmpfs` is files in memory, and memory that processes share.
MemoryKind = Literal["heap", "tmpfs", "kernel", "swap"]

_Mebibytes = Annotated[int, Meta(ge=0, le=2**43)]


class MemoryByKind(Struct, frozen=True, array_like=True, gc=False):
    """In whole MiB."""

    working_set_mib: _Mebibytes
    heap_mib: _Mebibytes
    #: None where it was not measured, and so is part of the heap.
    tmpfs_mib: _Mebibytes | None
    kernel_mib: _Mebibytes
    swap_mib: _Mebibytes = 0
    limit_mib: _Mebibytes | None = None

    @property
    def held(self) -> int:
        """The bytes that only a kill gives back."""
        return (self.heap_mib + (self.tmpfs_mib or 0) + self.kernel_mib + self.swap_mib) * MIB

    def kinds(self) -> dict[MemoryKind, int]:
        """In bytes."""
        return {
            "heap": self.heap_mib * MIB,
            "tmpfs": (self.tmpfs_mib or 0) * MIB,
            "kernel": self.kernel_mib * MIB,
            "swap": self.swap_mib * MIB,
        }


class Level(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The memory of one container, or of a whole consumer, against its own past."""

    container: str | None = None
    now: MemoryByKind
    #: The most of each kind that it held while it was healthy; if that was never seen, what it
    #: held when it was first seen. It has risen from there for `rising` seconds.
    before: MemoryByKind
    rising: Annotated[float, Meta(ge=0, le=1e10)] = 0
    #: For how many seconds it was seen to be healthy. 0 if it never held still.
    healthy: Annotated[float, Meta(ge=0, le=1e10)] = 0

    @property
    def leaked(self) -> bool:
        """It has risen from a healthy level."""
        return bool(self.healthy and self.rising)

    @property
    def grown(self) -> int:
        return max(0, self.now.held - self.before.held)
