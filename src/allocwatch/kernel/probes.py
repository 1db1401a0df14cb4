"""Reads what the BPF programs recorded."""

import os
import re
import struct
import time
from collections.abc import Iterator, Mapping, Sequence
from operator import add, sub
from typing import NamedTuple

from msgspec import Struct

from allocwatch.kernel import abi, bins
from allocwatch.kernel.files import name_text, read
from allocwatch.kernel.libbpf import Map, Rings, iterate
from allocwatch.kernel.loader import Loaded
from allocwatch.model.samples.sample import DiskLoad

#: As /proc/PID/comm has them.
OOM_DAEMONS = ("systemd-oomd", "oomd", "earlyoom", "nohang")

#: The kernel gives its first PID namespace this fixed number.
_HOST_PIDS = "pid:[4026531836]"
_ID = struct.Struct("Q")
_RUN_TIME = re.compile(rb"run_time_ns:\s(\d+)")
_NOTHING = (abi.ACCOUNT_HEAD.unpack(bytes(abi.ACCOUNT_HEAD.size)), 0)


class CgroupEvent(NamedTuple):
    id: int
    parent: int
    #: The v1 controllers of its hierarchy, as bits; 0 for v2.
    controllers: int
    removed: bool
    name: bytes


class Task(NamedTuple):
    #: Its id in the memory hierarchy.
    cgroup: int
    pid: int
    tid: int
    comm: str


class Kill(NamedTuple):
    """See `struct kill_event`."""

    time_ns: int
    oom: int
    limit: int
    group: int
    by_daemon: bool
    sender: Task
    victim: Task


class Sleeper(NamedTuple):
    """See `struct sleeper`."""

    cgroup: int
    switches: int
    asleep_ns: int
    tid: int
    mount: int
    frozen: bool
    io: bool
    timed: bool
    runnable: bool
    filesystem: str
    comm: str


class InotifyUse(NamedTuple):
    instances: int
    watches: int


class Gain(Struct, frozen=True, gc=False):
    """What one account gained since it was last read."""

    #: The key of its overflow account, or 0.
    overflow: int
    #: See `bins`.
    ring: int
    #: Waited, throttled, the histogram's sum, and its counts; None if none of them moved.
    waits: list[int] | None
    #: The instants of those waits whose holder was looked up, and the time that they stand for.
    samples: int = 0
    sampled_ns: int = 0

    def plus(self, other: "Gain | None") -> "Gain":
        if other is None:
            return self
        both = self.waits and other.waits and list(map(add, self.waits, other.waits))
        return Gain(
            self.overflow,
            self.ring + other.ring,
            both or self.waits or other.waits,
            self.samples + other.samples,
            self.sampled_ns + other.sampled_ns,
        )


class Probes:
    def __init__(self, loaded: Loaded) -> None:
        self._loaded = loaded
        self.kprobe = loaded.kprobe
        self.measures_real_time = loaded.real_time
        self.controller_bits: Mapping[str, int] = loaded.controller_bits
        maps = loaded.maps
        self._accounts = Map(maps["accounts"], _ID.size, abi.ACCOUNT_SIZE)
        self._losses = Map(maps["losses"], 4, 8)
        self._delays = Map(maps["delays"], 2 * _ID.size, 8) if "delays" in maps else None
        self._sampling = Map(maps["sampling"], 4, abi.SAMPLING.size) if self._delays else None
        self._stalls = Map(maps["stalls"], 2 * _ID.size, 8) if "stalls" in maps else None
        self._disk_loads = (
            Map(maps["disk_loads"], abi.DISK_USER.size, abi.DISK_LOAD.size)
            if "disk_loads" in maps
            else None
        )
        self.measures_waits = self._delays is not None
        # An iterator passes over the tasks that are outside its reader's PID namespace.
        self._iterators = maps if os.readlink("/proc/self/ns/pid") == _HOST_PIDS else {}
        self.sees_sleepers = "each_sleeper" in self._iterators
        self.sees_inotify = "each_inotify_user" in self._iterators
        self.sees_files = loaded.sees_files
        daemons = Map(maps["oom_daemons"], abi.COMM_SIZE, 1)
        for name in OOM_DAEMONS:
            daemons.insert(name.encode().ljust(abi.COMM_SIZE, b"\0"))
        self._cgroup_records: list[bytes] = []
        self._kill_records: list[bytes] = []
        self._rings = Rings(
            {
                maps["cgroup_events"]: self._cgroup_records.append,
                maps["kill_events"]: self._kill_records.append,
            }
        )
        self._taken: dict[int, tuple[tuple[int, ...], int]] = {}

    def events(self, wait: float = 0) -> tuple[list[CgroupEvent], list[Kill]]:
        self._rings.poll(wait)
        cgroups = list(map(_cgroup_event, self._cgroup_records))
        kills = list(map(_kill, self._kill_records))
        self._cgroup_records.clear()
        self._kill_records.clear()
        return cgroups, kills

    def gains(self, open_bin: int | None) -> tuple[dict[int, Gain], set[int]]:
        """By key the accounts that gained, and the keys of the others.

        Bins from `open_bin` on are left for the next call. So all cgroups are cut off at the same
        instant, however slowly this process runs.
        """
        gains, idle = {}, set()
        head_size, size = abi.ACCOUNT_HEAD.size, abi.ACCOUNT_SIZE
        for keys, values in self._accounts.batches():
            closed = bins.ALL
            if open_bin is not None:
                closed ^= bins.mask(open_bin, time.monotonic_ns() // abi.BIN_NS - open_bin + 1)
            for key, start in zip(keys.cast("Q"), range(0, len(values), size), strict=True):
                head = abi.ACCOUNT_HEAD.unpack_from(values, start)
                ring = int.from_bytes(values[start + head_size : start + size], "little")
                old_head, old_ring = self._taken.get(key, _NOTHING)
                if ring == old_ring and head == old_head:
                    idle.add(key)
                    continue
                gained = (ring - old_ring) & closed
                self._taken[key] = (head, old_ring + gained)
                if head == old_head:
                    gains[key] = Gain(head[0], gained, None)
                else:
                    _, samples, sampled_ns, *waits = map(sub, head, old_head)
                    gains[key] = Gain(head[0], gained, waits, samples, sampled_ns)
        return gains, idle

    def set_sampling(self, period: int, exact: Sequence[int]) -> None:
        """See `struct sampling`. Cgroups past its room are sampled like any other."""
        if self._sampling:
            ids = [*exact, *[0] * abi.MAX_EXACT][: abi.MAX_EXACT]
            self._sampling.update(bytes(4), abi.SAMPLING.pack(period, *ids))

    def delays(self) -> Iterator[tuple[int, int, int]]:
        """Waiter, holder and nanoseconds, since the last call."""
        return _take_pairs(self._delays)

    def stalls(self) -> Iterator[tuple[int, int, int]]:
        """Cgroup, reason and nanoseconds, since the last call. See `struct stall`."""
        return _take_pairs(self._stalls)

    def disk_loads(self) -> Iterator[tuple[int, str, DiskLoad]]:
        """Cgroup or 0, the disk as "major:minor", and what was asked since the last call."""
        for keys, values in self._disk_loads.batches(delete=True) if self._disk_loads else ():
            users, loads = abi.DISK_USER.iter_unpack(keys), abi.DISK_LOAD.iter_unpack(values)
            for (id_, major, minor), load in zip(users, loads, strict=True):
                yield id_, f"{major}:{minor}", DiskLoad(*load)

    def sleepers(self) -> list[Sleeper] | None:
        """The threads in uninterruptible sleep, or that wait for FUSE or have long for a CPU."""
        if (link := self._iterators.get("each_sleeper")) is None:
            return None
        records = abi.SLEEPER.iter_unpack(iterate(link))
        return [Sleeper._make((*each[:-2], *map(name_text, each[-2:]))) for each in records]

    def inotify_users(self) -> dict[int, InotifyUse] | None:
        if (link := self._iterators.get("each_inotify_user")) is None:
            return None
        records = set(abi.INOTIFY_USER.iter_unpack(iterate(link)))
        return {user: InotifyUse(instances, watches) for user, instances, watches in records}

    def losses(self) -> dict[str, int]:
        counts = [count for _, values in self._losses.batches() for count in values.cast("Q")]
        return dict(zip(abi.LOSSES, counts, strict=True))

    def run_time_ns(self) -> int:
        """Of all the programs. The kernel counts only while kernel.bpf_stats_enabled is 1."""
        infos = (read(f"/proc/self/fdinfo/{each}") or b"" for each in self._loaded.programs)
        return sum(int(ns) for info in infos for ns in _RUN_TIME.findall(info))

    def open_overflow(self, cgroup: int) -> bool:
        """Let this cgroup take the use of those below it that find the map full."""
        return self._accounts.insert(_ID.pack(cgroup | abi.OVERFLOW))

    def forget(self, key: int) -> None:
        self._accounts.delete(_ID.pack(key))
        self._taken.pop(key, None)

    def close(self) -> None:
        self._rings.close()
        self._loaded.close()


def _take_pairs(pairs: Map | None) -> Iterator[tuple[int, int, int]]:
    for keys, values in pairs.batches(delete=True) if pairs else ():
        ids = keys.cast("Q")
        yield from zip(ids[::2], ids[1::2], values.cast("Q"), strict=True)


def _cgroup_event(record: bytes) -> CgroupEvent:
    id_, parent, controllers, removed = abi.CGROUP_EVENT.unpack_from(record)
    return CgroupEvent(id_, parent, controllers, bool(removed), record[abi.CGROUP_EVENT.size :])


def _kill(record: bytes) -> Kill:
    time_ns, oom, limit, group, by_daemon, *tasks = abi.KILL_EVENT.unpack(record)
    sender, victim = (Task(t[0], t[1], t[2], name_text(t[3])) for t in (tasks[:4], tasks[4:]))
    return Kill(time_ns, oom, limit, group, bool(by_daemon), sender, victim)
