"""Threads that are stuck in the kernel: followed from sample to sample, and counted once."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from msgspec import structs

from allocwatch.kernel.mounts import Mount, find_mount
from allocwatch.kernel.probes import Sleeper
from allocwatch.kernel.procfs import Procfs
from allocwatch.model.samples.conditions import LOCAL, Hang, Obstacle, by_place
from allocwatch.model.samples.sample import Blocked, Disk

#: A shorter sleep is left to be counted when it ends. A lock or a disk can take longer.
_STUCK_SECONDS, _LOCAL_SECONDS = 2.0, 10.0
#: A sleep can be a busy disk's queue for this long. It is the kernel's own bound for a hung task.
_QUEUED_SECONDS = 120.0
#: A client whose server is gone wakes to try again, up to so many times a second.
_RETRIES = 5
_MAX_PLACES = 4
_NETWORK = ("nfs", "nfs4", "cifs", "smb3", "ceph", "lustre", "9p")
_FUSE = ("fuse", "fuseblk", "virtiofs")
#: Where a writer waits for a frozen filesystem, also in the calls whose mount cannot be told.
_FREEZE_LOCK = "percpu_rwsem_wait"
#: A parent that waits for its vfork child, and a container that was paused on cgroup v1.
_ON_PURPOSE = ("kernel_clone", "_do_fork", "wait_for_vfork_done", "__refrigerator")


@dataclass(slots=True)
class _Sleep:
    key: str
    last: Sleeper
    began: float
    function: str | None = None
    mount: Mount | None = None
    looked_up: bool = False
    #: It has been in a sample, and the seconds of it that are in no later one.
    counts: bool = False
    told: float = 0

    @property
    def obstacle(self) -> Obstacle:
        filesystem, function = self.last.filesystem, self.function or ""
        if self.last.runnable:
            return "cpu"
        if filesystem in _NETWORK or function.startswith(("rpc_", "nfs")):
            return "network"
        if filesystem in _FUSE or function.startswith(("fuse_", "request_wait_answer")):
            return "fuse"
        if self.last.frozen:
            return "frozen"
        return "disk" if self.last.io else "kernel"


class Hangs:
    def __init__(self, procfs: Procfs) -> None:
        self._procfs = procfs
        self._sleeps: dict[int, _Sleep] = {}
        self._looked: float | None = None

    def read(
        self,
        sleepers: Iterable[tuple[str, Sleeper]],
        now: float,
        disks: Mapping[str, Disk],
        blocked: dict[str, Blocked],
    ) -> dict[str, tuple[Hang, ...]]:
        """By consumer key. What these have counted is taken out of `blocked` when it ends."""
        before, first = self._sleeps, self._looked is None
        gap, self._looked = now - (self._looked or now), now
        self._sleeps = {}
        for key, sleeper in sleepers:
            sleep = before.get(sleeper.tid)
            if sleep and _goes_on(sleep, sleeper, gap):
                del before[sleeper.tid]
                sleep.last = sleeper
            else:
                age = sleeper.asleep_ns / 1e9
                # What was lost before the first sample is in no interval.
                sleep = _Sleep(key, sleeper, now - (age if first else min(age, gap)))
                sleep.told = age if first else 0
            self._sleeps[sleeper.tid] = sleep

        queues = any(d.completed.operations and d.busy_us > gap * 5e5 for d in disks.values())
        found: dict[str, list[Hang]] = defaultdict(list)
        mounts: dict[int, Mount | None] = {}
        for sleep in self._sleeps.values():
            age = now - sleep.began
            if age < _STUCK_SECONDS:
                continue
            self._look_up(sleep, mounts)
            if sleep.counts or _is_stuck(sleep, age, queues):
                lost = 0 if sleep.last.runnable else age - sleep.told
                found[sleep.key].append(_hang(sleep, 1, age, lost))
                sleep.told, sleep.counts = age, True
        for sleep in before.values():
            if sleep.counts and (rest := _settle(sleep, gap, blocked)):
                found[sleep.key].append(_hang(sleep, 0, sleep.told + rest, rest))
        return {key: by_place(hangs)[:_MAX_PLACES] for key, hangs in found.items()}

    def _look_up(self, sleep: _Sleep, mounts: dict[int, Mount | None]) -> None:
        if sleep.looked_up:
            return
        tid, mount = sleep.last.tid, sleep.last.mount
        if mount and mount not in mounts:
            mounts[mount] = find_mount(self._procfs.directory, tid, mount)
        sleep.function, sleep.mount = self._procfs.sleeps_in(tid), mounts.get(mount)
        sleep.looked_up = True


def _is_stuck(sleep: _Sleep, age: float, disks_queue: bool) -> bool:
    if sleep.obstacle not in LOCAL:
        return True
    queued = disks_queue and sleep.function != _FREEZE_LOCK
    least = _QUEUED_SECONDS if queued else _LOCAL_SECONDS
    return age >= least and sleep.function not in _ON_PURPOSE


def _goes_on(sleep: _Sleep, now: Sleeper, gap: float) -> bool:
    woken = now.switches - sleep.last.switches
    retries = now.mount == sleep.last.mount and sleep.obstacle == "network"
    return now.runnable == sleep.last.runnable and 0 <= woken <= _RETRIES * gap * retries


def _settle(sleep: _Sleep, gap: float, blocked: dict[str, Blocked]) -> float:
    """Take an ended sleep out of the stalls. Returns its seconds since the last sample."""
    if not sleep.last.timed or (stalls := blocked.get(sleep.key)) is None:
        return 0
    field, known = "io_us" if sleep.last.io else "other_us", sleep.last.asleep_ns / 1e9
    whole = min(getattr(stalls, field), round((known + gap) * 1e6))
    blocked[sleep.key] = structs.replace(stalls, **{field: getattr(stalls, field) - whole})
    return max(0.0, float(whole) / 1e6 - known)


def _hang(sleep: _Sleep, threads: int, seconds: float, lost: float) -> Hang:
    return Hang(
        on=sleep.obstacle,
        function=sleep.function,
        mount=sleep.mount.point if sleep.mount else None,
        source=sleep.mount.source if sleep.mount else None,
        threads=threads,
        comm=sleep.last.comm,
        seconds=round(seconds, 1),
        lost_us=round(lost * 1e6),
    )
