"""Incidents of any size. Each scene gives one moment of a node, in fractions of that node."""

import random
from typing import NamedTuple

from msgspec.structs import replace

from allocwatch.model.samples.incident import Incident
from allocwatch.model.samples.naming import process_of
from allocwatch.model.samples.sample import Blocked, Disk, DiskLoad, Machine, Memory
from tests.unit.samples import GI, START, daemon, node, replica, samples

#: The trouble begins and ends then, in a recording of `LENGTH` seconds.
BEGINS, ENDS, LENGTH = 360, 480, 510


class Size(NamedTuple):
    cores: float = 16
    memory: int = 64 * GI
    #: The most operations a second of its disk.
    operations: float = 3000
    #: How many of them it serves at once.
    channels: int = 1
    interval: int = 5
    #: Of what has nothing to do with it.
    unrelated: frozenset[str] = frozenset()


UNRELATED = ("an idle pod", "another disk", "a kill at an own limit", "pods that come and go")


def any_size(seed):
    chance = random.Random(seed)
    return Size(
        cores=chance.choice((1, 2, 4, 16, 64, 192)),
        memory=round(2 * GI * 1024 ** chance.random()),
        operations=50 * 10_000 ** chance.random(),
        channels=chance.choice((1, 1, 4, 32)),
        interval=chance.choice((1, 2, 3, 5, 10, 15)),
        unrelated=frozenset(each for each in UNRELATED if chance.random() < 0.5),
    )


class Stage:
    """One interval, to which a scene adds its consumers."""

    def __init__(self, size, now):
        self.size, self.now, self.on = size, now, BEGINS < now <= ENDS
        #: From 0 to 1, as the trouble goes on.
        self.progress = min(1, max(0, (now - BEGINS) / (ENDS - BEGINS)))
        self.usages, self.disks, self.incidents = [daemon("kubelet.service", 0.01)], {}, []

    def pod(self, name, cpu=0.001, request=0.01, behind=None, held=0.001, wants=0.002, **fields):
        cores, memory = self.size.cores, self.size.memory
        if "io" in fields:
            fields["blocked"] = Blocked(io_us=round(fields.pop("io") * self.size.interval * 1e6))
        made = replica(
            name,
            fields.pop("workload", None),
            cpu=cpu * cores,
            memory=Memory(*[round(held * memory)] * 2, 0, 0),
            request=(request * cores, round(wants * memory)),
            behind={key: rate * cores for key, rate in (behind or {}).items() if self.on},
            **fields,
        )
        self.usages.append(made)
        return made.who

    def disk(self, name, slower, **loads):
        """Loads are fractions of what the disk can do. Gives the stall for each unit of load."""
        most, seconds = self.size.operations, self.size.interval
        counts = {f"pod/uid-{k}": round(n * most * seconds) for k, n in loads.items() if n}
        total, latency = sum(counts.values()), slower * self.size.channels / most
        self.disks[name] = Disk(
            busy_us=round(min(seconds, total * latency) * 1e6),
            queued_us=round(total * latency * 1e6),
            completed=DiskLoad(total, total * 4096),
            loads={key: DiskLoad(n, n * 4096) for key, n in counts.items()},
        )
        return slower * self.size.channels

    def kill(self, at, who, scope):
        if self.now - self.size.interval < at <= self.now:
            victims = (process_of(who),)
            self.incidents.append(
                Incident(kind="oom", time=START + at, scope=scope, victims=victims)
            )


def a_hog(s):
    s.pod("web", 0.15, 0.3, {"pod/uid-hog": 0.15})
    s.pod("hog", 0.8 * s.on, 0.05)


def replicas_hog(s):
    s.pod("web", 0.15, 0.3, {f"pod/uid-hog{n}": 0.05 for n in range(4)})
    for n in range(4):
        s.pod(f"hog{n}", 0.2 * s.on, 0.01, workload="Deployment/hog")


def a_hog_beside_a_large_pod_a_little_over(s):
    s.pod("web", 0.1, 0.2, {"pod/uid-db": 0.16, "pod/uid-hog": 0.14})
    s.pod("db", 0.465, 0.45)
    s.pod("hog", 0.42 * s.on, 0.002)


def a_hog_in_bursts(s):
    seconds = range(s.now - s.size.interval, s.now)
    part = sum(second % 5 < 2 for second in seconds) / len(seconds)
    s.pod("web", 0.15, 0.3, {"pod/uid-hog": 0.6 * part})
    s.pod("hog", 0.8 * part * s.on, 0.01)


def a_daemon_hogs(s):
    s.pod("web", 0.15, 0.3, {"daemon/backup.service": 0.2})
    s.usages.append(daemon("backup.service", 0.8 * s.size.cores * s.on))


def above_its_request(s):
    s.pod("web", 0.1, 0.02, {"pod/uid-hog": 0.8})
    s.pod("hog", 0.88 * s.on, 0.3)


def a_full_node_and_no_hog(s):
    s.pod("web", 0.1, 0.15, {f"pod/uid-p{n}": 0.05 for n in range(5)})
    for n in range(5):
        s.pod(f"p{n}", 0.163, 0.16)


def a_harmless_hog(s):
    s.pod("web", 0.15, 0.3, {"pod/uid-hog": 0.01})
    s.pod("hog", 0.8 * s.on, 0)


def a_full_disk(s):
    slower = s.disk("sda", 12 if s.on else 1, db=0.1, export=0.9 * s.on)
    s.pod("db", io=0.1 * slower)
    s.pod("export", io=0.9 * slower * s.on)


def a_busy_disk_that_is_no_slower(s):
    stall = s.disk("sda", 1, db=0.15, export=0.8 * s.on)
    s.pod("db", io=0.15 * stall)
    s.pod("export", io=0.8 * stall * s.on)


def its_own_volume_beside_a_full_disk(s):
    s.disk("sda", 12 if s.on else 1, db=0.0005, export=0.9 * s.on or 0.1)
    s.pod("db", io=0.45 * s.disk("sdb", 1, db=0.45))
    s.pod("export", io=10 * s.on)


def _leak(s, share):
    steady = s.pod("steady", held=0.9 - share if s.now <= ENDS else 0, wants=0.4)
    s.pod("leak", held=0.001 + share * s.progress, wants=0.001)
    s.kill(ENDS + 0.5, steady, "node")


def a_leak(s):
    _leak(s, 0.3)


def a_small_leak_beside_a_large_pod(s):
    _leak(s, 0.006)


def _unrelated(s):
    if "an idle pod" in s.size.unrelated:
        s.pod("idle", 0, 0.01)
    if "another disk" in s.size.unrelated:
        s.pod("logs", io=s.disk("sdz", 20, logs=1))
    if "a kill at an own limit" in s.size.unrelated:
        s.kill(BEGINS + 30.5, s.pod("sidecar", held=0.02), "container")
    if "pods that come and go" in s.size.unrelated:
        s.pod(f"job{s.now // 20}", 0.005, 0, workload="CronJob/job")


def recording(scene, size):
    stages = [Stage(size, now) for now in range(size.interval, LENGTH + 1, size.interval)]
    for stage in stages:
        scene(stage)
        _unrelated(stage)
    half = (0.02 * size.cores, size.memory // 100)
    info = node(size.cores, size.memory, half, half, size.memory // 100)
    made = samples(*(stage.usages for stage in stages), info=info, seconds=size.interval)
    fullest = max(sum(each.memory.anon for each in stage.usages) for stage in stages)
    full = max(fullest, size.memory // 2)

    def finished(sample, stage):
        left = full - sum(each.memory.anon for each in stage.usages)
        machine = Machine(memory_total=size.memory, memory_available=left, disks=stage.disks)
        return replace(sample, machine=machine, incidents=tuple(stage.incidents))

    return list(map(finished, made, [stages[0], *stages]))
