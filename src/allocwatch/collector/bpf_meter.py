"""The `bpf` source."""

import time
from collections import defaultdict

from allocwatch.collector.backlogs import find_backlogs
from allocwatch.collector.consumers import ConsumerCounters, Consumers, Histogram
from allocwatch.collector.delays import MIN_PERIOD, Sampled, next_period, tally_delays
from allocwatch.collector.kills import KillLog
from allocwatch.collector.memory_high import HighStalls
from allocwatch.collector.meter import Metered
from allocwatch.collector.overrun_bins import find_overrun_bins
from allocwatch.collector.stalls import tally_stalls
from allocwatch.collector.tree import Tree, distinct, tree_of
from allocwatch.kernel import abi, bins
from allocwatch.kernel.cgroupfs import Hierarchy
from allocwatch.kernel.probes import Gain, Probes, Sleeper
from allocwatch.model.samples.cgroup_role import CgroupRole
from allocwatch.model.samples.consumer_id import SLICES
from allocwatch.model.samples.naming import other
from allocwatch.model.samples.sample import Blocked, Source

#: A running task is charged at the next tick, at most 10 ms away.
_SETTLE_NS = 12_000_000
#: The ring of bins must hold an interval, and the delay until it is read.
_MAX_BINS = abi.BINS - 16

_NO_REAL_TIME = (
    "The CPU use of real-time tasks is left out: this kernel does not trace it. "
    "--source cgroupfs counts it."
)


def _lacks(probes: Probes) -> dict[str, str]:
    lacks = {} if probes.measures_real_time else {"real-time": _NO_REAL_TIME}
    if not probes.sees_sleepers:
        lacks["hangs"] = "Hung threads are not seen: that needs BPF iterators and the host's PIDs."
    elif not probes.sees_files:
        lacks["hung-files"] = (
            "Before Linux 5.15 a hung read or write names no mount, and on FUSE it may not be seen."
        )
    if not probes.sees_inotify:
        lacks["inotify"] = "inotify is not measured: that needs Linux 5.14 and the host's PIDs."
    return lacks


class BpfMeter:
    source: Source = "bpf"

    def __init__(self, probes: Probes, cpu: Hierarchy, memory: Hierarchy | None) -> None:
        self._probes = probes
        self._whole = cpu.whole
        # Walked only now that the programs run, so that no cgroup falls between the two.
        self.cpu_tree: Tree = Tree(cpu)
        self.memory_tree = tree_of(memory, self.cpu_tree)
        self._trees = distinct(self.cpu_tree, self.memory_tree)
        self._kills = KillLog(self.memory_tree or self.cpu_tree, probes.kprobe)
        self._lacks = _lacks(probes)
        self._high = HighStalls(self.memory_tree or self.cpu_tree)
        self._slice_waits = {name: Histogram() for name in SLICES}
        self._overflows: set[int] = set()
        self._overflows_version = -1
        self._gains: dict[int, Gain] = {}
        self._idle: set[int] = set()
        self._losses: dict[str, int] = {}
        #: The bins that the next reading covers; empty if there were too many for the ring.
        self._bins = range(0)
        self._end_ns = time.monotonic_ns()
        self._first = True
        self._period = MIN_PERIOD
        probes.set_sampling(self._period, [])
        self._open_overflows()

    def idle(self, seconds: float) -> None:
        cgroups, kills = self._probes.events(seconds)
        for tree in self._trees:
            controller = tree.hierarchy.v1_controller
            bit = 1 << self._probes.controller_bits[controller] if controller else 0
            for event in cgroups:
                if event.controllers & bit or event.controllers == bit:
                    tree.apply(event)
        self._kills.add(kills)

    def capture(self) -> None:
        first, end = self._end_ns // abi.BIN_NS, time.monotonic_ns() // abi.BIN_NS + 1
        while (left := end * abi.BIN_NS + _SETTLE_NS - time.monotonic_ns()) > 0:
            self.idle(left / 1e9)

        def is_in_ring() -> bool:
            return time.monotonic_ns() // abi.BIN_NS - first <= _MAX_BINS

        self._gains, self._idle = self._probes.gains(end) if is_in_ring() else ({}, set())
        # Asked again, since a starving node can hold this process up in the middle of that.
        if not (in_ring := is_in_ring()):
            rest, idle = self._probes.gains(None)
            self._idle = idle - self._gains.keys()
            self._gains |= {key: gain.plus(self._gains.get(key)) for key, gain in rest.items()}
        self._end_ns = end * abi.BIN_NS if in_ring else time.monotonic_ns()
        self._bins = range(first, end) if in_ring and not self._first else range(0)
        self.idle(0)
        losses = self._probes.losses()
        if losses["cgroup_event"] != self._losses.get("cgroup_event", 0):
            for tree in self._trees:
                tree.rescan()
        self._losses = losses
        self._open_overflows()

    def read(self, consumers: Consumers) -> Metered:
        waits = self._probes.measures_waits
        members = self._charge(consumers)
        rings: dict[ConsumerCounters, int] = defaultdict(int)
        waited: dict[ConsumerCounters, int] = defaultdict(int)
        sampled: dict[ConsumerCounters, Sampled] = defaultdict(Sampled)
        for key, consumer in members.items():
            gain = self._gains[key]
            rings[consumer] += gain.ring
            if gain.waits:
                waited[consumer] += gain.waits[0]
                old = sampled[consumer]
                sampled[consumer] = Sampled(old.samples + gain.samples, old.ns + gain.sampled_ns)
        for consumer in consumers.members.values() if waits else ():
            consumer.waited_ns = consumer.waited_ns or 0
            consumer.throttled_ns = consumer.throttled_ns or 0
            if consumer.critical and consumer.histogram is None:
                consumer.histogram = Histogram()

        def consumer_of(id_: int) -> ConsumerCounters | None:
            place = self.cpu_tree.place(id_)
            return consumers.of(place) if place else None

        metered = Metered(
            asked=[(consumer_of(id_), disk, load) for id_, disk, load in self._probes.disk_loads()],
            monotonic=self._end_ns / 1e9,
            incidents=self._kills.incidents(consumers),
            bpf_us=self._probes.run_time_ns() // 1000 or None,
            losses=self._losses | {"cgroup_name": self.cpu_tree.crowded_out},
            missing=self._kills.missing() | self._lacks,
            inotify=self._probes.inotify_users() if self._whole else None,
        )
        if waits:
            pairs = list(self._probes.delays())
            metered.delays, metered.slice_delays = tally_delays(pairs, members, waited, sampled)
            looks = sum(each.samples for each in sampled.values())
            self._period = next_period(self._period, len(pairs), looks)
            self._probes.set_sampling(self._period, self._critical_cgroups(consumers))
            metered.blocked = dict.fromkeys(consumers.members, Blocked()) | tally_stalls(
                self._probes.stalls(), consumer_of, self.memory_tree
            )
            self._high.add_to(metered.blocked, consumers)
            metered.sleepers = self._sleepers(consumers)
            metered.slice_waits = {name: h.frozen() for name, h in self._slice_waits.items()}
        else:
            metered.missing["waits"] = (
                "Waits and stalls are not measured: this kernel lacks CONFIG_SCHED_INFO."
            )
        if self._bins:
            metered.bins_ms, metered.spells = find_overrun_bins(
                rings, self._bins, consumers.namer.node
            )
            metered.backlogs_us = find_backlogs(self._placed(), self._bins, consumers.namer)
        elif not self._first:
            metered.missing["bursts"] = "Bursts are not measured over an interval above 11 s."
        self._first = False
        self._forget()
        return metered

    def close(self) -> None:
        self._kills.close()
        self._probes.close()

    def _placed(self) -> list[tuple[CgroupRole, Gain]]:
        cgroups = self.cpu_tree.cgroups
        return [(cgroups[key].place, gain) for key, gain in self._gains.items() if key in cgroups]

    def _sleepers(self, consumers: Consumers) -> list[tuple[str, Sleeper]] | None:
        if (sleepers := self._probes.sleepers()) is None:
            return None
        placed = ((self.cpu_tree.place(each.cgroup), each) for each in sleepers)
        return [(consumers.of(place).key, each) for place, each in placed if place]

    def _charge(self, consumers: Consumers) -> dict[int, ConsumerCounters]:
        """Add each account's gain to its consumer. Returns the consumers by account."""
        members, cgroups = {}, self.cpu_tree.cgroups
        histograms: dict[Histogram, list[list[int]]] = defaultdict(list)
        for key, gain in self._gains.items():
            if cgroup := cgroups.get(key):
                consumer = consumers.of(cgroup.place)
            elif above := cgroups.get((gain.overflow or key) ^ abi.OVERFLOW):
                consumer = consumers.standing(other(consumers.of(above.place).who.slice))
            elif self._whole:
                consumer = consumers.standing(other("system"))
            else:
                continue
            members[key] = consumer
            if gain.ring:
                ns = bins.total(gain.ring)
                consumer.cpu_ns += ns
                if cgroup and consumer.who.kind == "pod" and (id_ := cgroup.place.container_id):
                    consumer.containers[id_] = consumer.containers.get(id_, 0) + ns
            if waits := gain.waits:
                consumer.waited_ns = (consumer.waited_ns or 0) + waits[0]
                consumer.throttled_ns = (consumer.throttled_ns or 0) + waits[1]
                histograms[self._slice_waits[consumer.who.slice]].append(waits)
                if consumer.critical:
                    consumer.histogram = consumer.histogram or Histogram()
                    histograms[consumer.histogram].append(waits)
        for histogram, rows in histograms.items():
            _, _, sum_ns, *counts = map(sum, zip(*rows, strict=True))
            histogram.add(sum_ns, counts)
        return members

    def _critical_cgroups(self, consumers: Consumers) -> list[int]:
        """The kubelet's and the runtime's, with the units' own before any below them."""
        found = [
            (not cgroup.is_owner, id_)
            for id_, cgroup in self.cpu_tree.cgroups.items()
            if cgroup.place.scope == "daemon"
            and not cgroup.removed
            and consumers.of(cgroup.place).critical
        ]
        return [id_ for _, id_ in sorted(found)]

    def _open_overflows(self) -> None:
        tree = self.cpu_tree
        if tree.version == self._overflows_version:
            return
        self._overflows_version = tree.version
        for id_, cgroup in tree.cgroups.items():
            holds_others = (
                cgroup.place.scope in ("node", "kubepods", "slice") and not cgroup.removed
            )
            if holds_others and id_ not in self._overflows and self._probes.open_overflow(id_):
                self._overflows.add(id_)

    def _forget(self) -> None:
        """Free the accounts of cgroups that are long gone, or outside the part that is watched."""
        for tree in self._trees:
            tree.expire(self._end_ns / 1e9)
        self._overflows &= self.cpu_tree.cgroups.keys()
        # An account that is gaining stays, or its CPU would have to make it again at once.
        for key in self._idle - self.cpu_tree.cgroups.keys():
            if key ^ abi.OVERFLOW not in self._overflows:
                self._probes.forget(key)
        self._gains = {}
