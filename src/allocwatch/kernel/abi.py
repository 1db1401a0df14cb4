"""The bounds and layouts that the BPF programs and their reader share."""

import struct

#: Joined in this order: each may use those before it.
SOURCES = (
    "common",
    "accounts",
    "ledgers",
    "tallies",
    "holders",
    "folding",
    "runtime",
    "waits",
    "marks",
    "stalls",
    "switches",
    "disks",
    "cgroups",
    "kills",
    "sleepers",
    "inotify",
)

MAX_CGROUPS = 8192
MAX_PAIRS = 32768
MAX_EXACT = 7
MAX_STALLS = 8192
MAX_DISK_USERS = 4096
BIN_NS = 100_000_000
BINS = 128
GRAIN_SHIFT = 18
WAIT_BUCKETS = 7
#: Set in the key of an account that takes the use of descendants which found the map full.
OVERFLOW = 1 << 63
#: Stands for the holders that a CPU no longer remembers.
FORGOTTEN = 1 << 62
STALL_IO, STALL_OTHER, STALL_RECLAIM = 1, 2, 1 << 63
COMM_SIZE = 16
NAME_SIZE = 256
CGROUP_EVENT_BYTES = 1 << 19
KILL_EVENT_BYTES = 1 << 17
LOSSES = (
    "account_insert",
    "delay_insert",
    "release_insert",
    "cgroup_event",
    "kill_event",
    "stall_insert",
    "disk_insert",
)

#: All of an account but its bins.
ACCOUNT_HEAD = struct.Struct(f"{6 + WAIT_BUCKETS}Q")
ACCOUNT_SIZE = ACCOUNT_HEAD.size + 8 * BINS
SAMPLING = struct.Struct(f"{1 + MAX_EXACT}Q")
#: The name follows.
CGROUP_EVENT = struct.Struct("QQII")
DISK_USER = struct.Struct("QII")
DISK_LOAD = struct.Struct("3Q")
KILL_EVENT = struct.Struct(f"5Q QII{COMM_SIZE}s QII{COMM_SIZE}s")
SLEEPER = struct.Struct(f"3Q II 4?4x {COMM_SIZE}s{COMM_SIZE}s")
INOTIFY_USER = struct.Struct("3Q")


def defines(page_size: int, max_cgroups: int) -> dict[str, int]:
    return {
        "PAGE_SIZE": page_size,
        "MAX_CGROUPS": max_cgroups,
        "MAX_PAIRS": MAX_PAIRS,
        "MAX_EXACT": MAX_EXACT,
        "MAX_STALLS": MAX_STALLS,
        "MAX_DISK_USERS": MAX_DISK_USERS,
        "FORGOTTEN": FORGOTTEN,
        "STALL_IO": STALL_IO,
        "STALL_OTHER": STALL_OTHER,
        "STALL_RECLAIM": STALL_RECLAIM,
        "BIN_NS": BIN_NS,
        "BINS": BINS,
        "GRAIN_SHIFT": GRAIN_SHIFT,
        "WAIT_BUCKETS": WAIT_BUCKETS,
        "FIRST_BUCKET_NS": 1_000_000,
        "OVERFLOW": OVERFLOW,
        "COMM_SIZE": COMM_SIZE,
        "NAME_SIZE": NAME_SIZE,
        "CGROUP_EVENT_PAGES": CGROUP_EVENT_BYTES // page_size,
        "KILL_EVENT_PAGES": KILL_EVENT_BYTES // page_size,
        "LOSS_CAUSES": len(LOSSES),
        **{f"LOSS_{cause.upper()}": index for index, cause in enumerate(LOSSES)},
    }
