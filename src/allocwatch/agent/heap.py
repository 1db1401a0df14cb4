"""Keeps memory that was freed from counting against the agent's request."""

import ctypes as ct
from contextlib import suppress

_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8
_LARGE_BYTES = 256 * 1024


def keep_heap_small() -> None:
    """Call it before any thread starts.

    By default glibc gives each thread a heap of its own, and once a large block has been freed it
    keeps all of that size. Indexing an hour of history would leave 6 MiB behind for good.
    """
    # musl does neither, and has no such call.
    with suppress(AttributeError):
        mallopt = ct.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_THRESHOLD, _LARGE_BYTES)
