"""A simulated full node whose every figure is noise, which is the worst case for a compressor."""

import random
import uuid

from allocwatch.model.budgets.node import Resources
from allocwatch.model.measuring.bursts import bins_over
from allocwatch.model.samples.consumer_id import SLICES, ConsumerId
from allocwatch.model.samples.memory_kinds import MemoryByKind
from allocwatch.model.samples.sample import (
    Blocked,
    Disk,
    DiskLoad,
    Machine,
    Memory,
    OverrunBins,
    Sample,
    SliceReadings,
    Usage,
    Waits,
)
from tests.unit.samples import GI, MI, START, node

PAGE = 4096


class _Consumer:
    def __init__(self, rng, who, cores, containers):
        self.rng, self.who, self.cores = rng, who, cores
        self.containers = dict.fromkeys(containers, 0)
        self.cpu, self.waited, self.throttled = (rng.randrange(10**9) for _ in range(3))
        self.limited = who.kind == "pod" and rng.random() < 0.3
        self.pages = [rng.randrange(20 * MI, 400 * MI) // PAGE for _ in range(3)]
        self.uses_disk, self.refaulted = rng.random() < 0.3, 0
        self.pids = rng.randrange(5, 80)
        self.age, self.anon, self.held = 60, 0, {}

    def usage(self, seconds, keys, weights):
        rng, is_pod = self.rng, self.who.kind == "pod"
        used = int(self.cores * seconds * 1e6 * rng.uniform(0.3, 1.7))
        waited = int(used * rng.uniform(0.05, 0.8))
        self.cpu += used
        self.waited += waited
        self.throttled += rng.randrange(200_000) if self.limited else 0
        for place, name in enumerate(self.containers):
            self.containers[name] = int(used * rng.uniform(0.8, 0.9) / 8**place)
        steps = zip(self.pages, (500, 100, 10), strict=True)
        self.pages = [max(0, pages + rng.randint(-step, step)) for pages, step in steps]
        anon, cache, kernel = (pages * PAGE for pages in self.pages)
        critical = self.who.slice == "kube"
        holders = rng.choices(keys, weights, k=20 if critical else 5) if waited > 1000 else ()
        delays = sorted((waited * rng.uniform(0.01, 0.2) for _ in holders), reverse=True)
        self.refaulted += rng.randrange(100) * PAGE * (rng.random() < 0.1)
        asleep = {"io_us": rng.randrange(20_000), "other_us": rng.randrange(2000)}
        kernel_bytes = kernel + rng.randrange(512) * 8
        return Usage(
            who=self.who,
            critical=critical,
            requests=Resources(round(self.cores, 1), 256 * MI, 0, 0) if is_pod else Resources(),
            cpu_us=self.cpu,
            waited_us=self.waited,
            throttled_us=self.throttled,
            delayed_by_us={key: int(us) for key, us in zip(holders, delays, strict=True)},
            waits=_waits(rng) if critical else None,
            blocked=Blocked(**asleep) if self.uses_disk else Blocked(),
            memory=Memory(
                anon + cache // 2 + kernel,
                anon,
                cache,
                kernel_bytes,
                refaulted=self.refaulted,
                tmpfs=0,
            ),
            storage=40 * PAGE if is_pod else None,
            pids=self.pids + (rng.random() < 0.1),
            containers_us=dict(self.containers),
            containers=self._by_container(seconds, anon, cache, kernel),
        )

    def _by_container(self, seconds, anon, cache, kernel):
        """The collector reads them anew only when the pod has moved by 2%, and once a minute."""
        self.age += seconds
        if self.age >= 60 or abs(anon - self.anon) >= max(MI, 0.02 * self.anon):
            self.age, self.anon = 0, anon
            figures = (anon + cache // 2, anon, 0, kernel)
            self.held = {
                name: MemoryByKind(*(n // MI // 8**place for n in figures), limit_mib=512)
                for place, name in enumerate(self.containers)
            }
        return self.held


def _waits(rng):
    return Waits(tuple(rng.randrange(10**5) for _ in range(7)), rng.randrange(10**9))


def _disk(rng, keys):
    loads = {
        key: DiskLoad(n := rng.randrange(50), n * PAGE, rng.randrange(99) * PAGE) for key in keys
    }
    done = DiskLoad(
        *(sum(getattr(x, f) for x in loads.values()) for f in DiskLoad.__struct_fields__)
    )
    return Disk(
        busy_us=rng.randrange(10**6), queued_us=rng.randrange(10**6), completed=done, loads=loads
    )


def _consumers(rng, pods, daemons):
    for number in range(pods):
        who = ConsumerId(
            slice="kubepods",
            kind="pod",
            name=f"service-{number % 40}-{rng.getrandbits(40):x}-{rng.getrandbits(20):x}",
            namespace=f"team-{number % 9}",
            uid=str(uuid.UUID(int=rng.getrandbits(128))),
            workload=f"Deployment/service-{number % 40}",
        )
        names = ("app", "sidecar")[: 1 + number % 2]
        yield _Consumer(rng, who, rng.lognormvariate(-2.5, 0.9), names)
    for number in range(daemons):
        who = ConsumerId(
            slice=SLICES[1 + (number > 1)], kind="daemon", name=f"unit{number}.service"
        )
        yield _Consumer(rng, who, 0.15 if number < 2 else rng.lognormvariate(-7, 1.5), ())


def busy_samples(count, pods=110, seconds=5, over=0.1, seed=1, daemons=25):
    """The pods are over Allocatable in a share `over` of the 100 ms bins, at random."""
    rng = random.Random(seed)
    consumers = list(_consumers(rng, pods, daemons))
    keys, weights = [c.who.key for c in consumers], [c.cores for c in consumers]
    info = node(cpu=16, memory=64 * GI)
    for number in range(count):
        bins = [
            rng.randint(1551, 1600) if rng.random() < over else rng.randint(1000, 1550)
            for _ in range(seconds * 10)
        ]
        spells = tuple(
            OverrunBins(
                "pods",
                first,
                length,
                {
                    c.who.key: ms
                    for c in consumers[:pods]
                    if (ms := round(c.cores * 100 * length * rng.uniform(0, 2.4)))
                },
            )
            for first, length in bins_over(bins, info.allocatable.cpu)
        )
        yield Sample(
            time=round(START + number * seconds + rng.random() / 100, 3),
            monotonic=1000.0 + number * seconds,
            since=1000.0 + (number - 1) * seconds if number else None,
            started=START,
            source="bpf",
            node=info,
            consumers={c.who.key: c.usage(seconds, keys, weights) for c in consumers},
            slices={
                name: SliceReadings(
                    waits=_waits(rng),
                    delayed_by_us={by: rng.randrange(10**6) for by in SLICES},
                    bins_ms=tuple(bins if name == "kubepods" else (ms % 40 for ms in bins)),
                )
                for name in SLICES
            },
            spells=spells,
            machine=Machine(
                memory_total=64 * GI,
                memory_available=rng.randrange(8 * GI, 9 * GI),
                disks={"nvme0n1": _disk(rng, [c.who.key for c in consumers if c.uses_disk])},
            ),
        )
