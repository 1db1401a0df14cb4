"""The collector: it alone owns the maps and the identity of cgroups."""

import threading
import time
from collections.abc import Iterator
from itertools import chain, repeat
from typing import NamedTuple

from msgspec import structs

from allocwatch.collector import gauges
from allocwatch.collector.consumers import ConsumerCounters, Consumers
from allocwatch.collector.containers import Containers
from allocwatch.collector.disks import Disks
from allocwatch.collector.evictions import new_evictions
from allocwatch.collector.faults import Faults
from allocwatch.collector.hangs import Hangs
from allocwatch.collector.hidden_memory import HiddenMemory
from allocwatch.collector.memory_nodes import with_holders
from allocwatch.collector.meter import Holders, Metered
from allocwatch.collector.outages import Outages
from allocwatch.collector.pinning import Pinning
from allocwatch.collector.requests import requests_of
from allocwatch.collector.siblings import sibling_weights
from allocwatch.collector.slices import read_slices
from allocwatch.collector.sources import open_meter
from allocwatch.collector.tables import FullTables
from allocwatch.kernel import files
from allocwatch.kernel.cgroupfs import find_hierarchies
from allocwatch.kernel.procfs import Procfs
from allocwatch.kube.discovery import Discovery
from allocwatch.kube.options import NodeOptions
from allocwatch.model.budgets.node import NodeInfo, Storage
from allocwatch.model.samples.cgroup_role import within
from allocwatch.model.samples.conditions import Hang
from allocwatch.model.samples.hidden_memory import Hidden
from allocwatch.model.samples.memory_kinds import MemoryByKind
from allocwatch.model.samples.naming import KERNEL, Namer
from allocwatch.model.samples.sample import (
    BIN_SECONDS,
    Machine,
    Memory,
    Sample,
    Usage,
)

#: How soon a wait between samples notices that it should stop.
_STOP_CHECK_SECONDS = 0.5
_NO_BUDGETS = (
    "No kubelet settings were found, so there are no budgets. Pass --kubelet-flags or "
    "--kubelet-config, or try `allocwatch top --demo`."
)


class _Held(NamedTuple):
    """Memory by consumer, and by path that of its cgroup with all below."""

    own: dict[ConsumerCounters, Memory]
    hidden: dict[ConsumerCounters, tuple[Hidden, ...]]
    by_path: dict[str, Memory]


class Collector:
    """Starts no thread before its first sample. The caller starts and closes `discovery`."""

    def __init__(
        self,
        options: NodeOptions,
        discovery: Discovery,
        source: str = "auto",
        demo: bool = False,
    ) -> None:
        self.options = options
        self._discovery = discovery
        self._demo = demo
        self._subtree = "/" + (options.subtree or "").strip("/")
        self._held = files.HeldFiles()
        # A file in a capture, unlike a cgroup's, can be replaced behind an open descriptor.
        read = self._held.read if options.live else files.read
        self._hierarchies = find_hierarchies(options.root, options.subtree, read)
        self._procfs = Procfs(options.root)
        self._meter, self._missing = open_meter(
            source, self._hierarchies, self._procfs, options.live
        )
        self.source = self._meter.source
        memory = self._hierarchies.memory
        self._whole = memory is not None and memory.whole
        self._containers = Containers()
        self._disks = Disks(self._procfs)
        tree = self._meter.memory_tree or self._meter.cpu_tree
        self._outages = Outages(tree, self._procfs) if tree and options.live else None
        whole = options.live and tree is not None and tree.hierarchy.whole
        self._hangs = Hangs(self._procfs)
        self._faults = Faults("/dev/kmsg" if whole else None)
        self._tables = FullTables(self._procfs.directory, tree, self._hierarchies.pids, whole)
        self._missing |= self._faults.missing
        sees_all = self.source == "bpf"
        self._hidden = HiddenMemory(tree, self._procfs, whole, sees_all) if tree else None
        self._pinning = Pinning(self._meter.cpu_tree) if self._meter.cpu_tree else None
        self._started = time.time()
        self._told: tuple[object, ...] = (None, None, None)
        self._consumers = Consumers(Namer(NodeInfo(), {}, frozenset()))

    def __enter__(self) -> "Collector":
        return self

    def __exit__(self, *_: object) -> None:
        self._meter.close()
        self._held.close()
        self._faults.close()

    def samples(
        self,
        interval: float,
        stop: threading.Event | None = None,
        first_interval: float | None = None,
    ) -> Iterator[Sample]:
        """One sample now, and then one every `interval` seconds until `stop` is set."""
        stop = stop or threading.Event()
        # The BPF source ends an interval with the bin in which it is asked to.
        early = BIN_SECONDS / 2 if self.source == "bpf" else 0
        for seconds in chain([first_interval or interval], repeat(interval)):
            if stop.is_set():
                return
            sample = self.sample()
            yield sample
            self.wait(sample.monotonic + seconds - early - time.monotonic(), stop)

    def wait(self, seconds: float, stop: threading.Event | None = None) -> None:
        """Pass the time taking the kernel's events, so that its buffers do not fill."""
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0 and not (stop and stop.is_set()):
            self._meter.idle(min(left, _STOP_CHECK_SECONDS))

    def sample(self) -> Sample:
        """Covers all that happened before the call, but for kills in the last 0.4 s."""
        meter, consumers = self._meter, self._consumers
        self._held.sweep()
        meter.capture()
        known_pods = consumers.namer.pods
        consumers.refresh(self._namer(), meter.cpu_tree, meter.memory_tree)
        metered = meter.read(consumers)
        now = round(time.time() - (time.monotonic() - metered.monotonic), 3)
        disks, cpu_times = self._disks.read(metered.asked), self._procfs.cpu_times()
        hangs = self._hangs.read(metered.sleepers or (), time.monotonic(), disks, metered.blocked)
        daemons, silent = self._discovery.daemons(), self._discovery.silent()
        outages = self._outages.read(consumers, daemons, now, silent) if self._outages else []

        meminfo, tasks = self._procfs.meminfo(), self._procfs.tasks()
        memory, hidden, by_path = self._memory(meminfo)
        kills = with_holders(metered.incidents, meter.memory_tree, consumers)
        kills = map(self._hidden.with_members, kills) if self._hidden else kills
        cpus = self._pinning.read(metered, consumers) if self._pinning else {}
        containers = self._containers.read(meter.memory_tree, memory, consumers, metered.monotonic)
        pids, tree = {}, meter.memory_tree or meter.cpu_tree
        if tree and (hierarchy := self._hierarchies.pids):
            pids = gauges.read_pids(hierarchy, tree, consumers, tasks if hierarchy.whole else None)
        storage, node = self._discovery.storage(), consumers.namer.node
        tables = self._tables.read(consumers, tasks, pids, metered.inotify, storage.volumes)
        missing = self._missing | metered.missing | self._tables.missing
        missing |= self._hidden.missing if self._hidden else {}
        return Sample(
            time=now,
            monotonic=metered.monotonic,
            lag=round(time.monotonic() - metered.monotonic, 3),
            started=self._started,
            source=self.source,
            demo=self._demo,
            node=node,
            consumers={
                key: self._usage(
                    consumer,
                    metered,
                    memory.get(consumer),
                    containers.get(consumer, {}),
                    pids.get(consumer),
                    storage,
                    hangs,
                    hidden=hidden.get(consumer, ()),
                    cpus=cpus.get(key),
                )
                for key, consumer in consumers.members.items()
            },
            slices=read_slices(self._hierarchies, tree, consumers, metered, by_path),
            spells=metered.spells,
            machine=Machine(
                memory_total=meminfo.get("MemTotal"),
                memory_available=meminfo.get("MemAvailable"),
                working_set=by_path["/"].working_set if "/" in by_path else None,
                memory_stall_us=self._procfs.memory_stall_us(),
                tasks=tasks,
                filesystem=storage.filesystem,
                cpu_times=cpu_times,
                reclaimed=self._procfs.reclaimed(),
                disks=disks,
                zram_reads=self._disks.zram_reads(),
                slabs=self._hidden.slabs if self._hidden else (),
            ),
            incidents=(*kills, *new_evictions(known_pods, consumers.namer.pods, now)),
            outages=tuple(outages),
            sees_hangs=metered.sleepers is not None,
            sees_silence=self._discovery.remote is not None,
            tables=tables,
            faults=self._faults.read(now),
            bpf_us=metered.bpf_us,
            losses=metered.losses,
            missing=missing | _unknowns(node, storage, consumers),
            problems=self._discovery.problems(),
        )

    def _namer(self) -> Namer:
        discovery = self._discovery
        node, pods, critical = told = (
            discovery.node(),
            discovery.pods(),
            discovery.critical_cgroups(),
        )
        if all(new is old for new, old in zip(told, self._told, strict=True)):
            return self._consumers.namer
        self._told = told
        kube, system = node.kube_reserved_cgroup, node.system_reserved_cgroup
        node = structs.replace(
            node,
            kube_reserved_cgroup=kube and self._inside(kube),
            system_reserved_cgroup=system and self._inside(system),
        )
        return Namer(node, pods, frozenset(map(self._inside, critical)))

    def _inside(self, path: str) -> str:
        """A path may be given from the subtree, as its kubelet sees it, or from the real root."""
        if self._subtree != "/" and within(path, self._subtree):
            return path.removeprefix(self._subtree) or "/"
        return path

    def _memory(self, meminfo: dict[str, int]) -> _Held:
        if not (self._hidden and (tree := self._meter.memory_tree)):
            return _Held({}, {}, {})
        own, by_path = gauges.read_memory(tree, has_swap=bool(meminfo.get("SwapTotal")))
        memory = gauges.by_consumer(own, tree, self._consumers)
        if self._whole:
            kernel = self._consumers.members[KERNEL.key]
            memory.pop(kernel, None)
            if rest := gauges.kernel_memory(meminfo, memory.values()):
                memory[kernel] = rest
        return _Held(memory, self._hidden.read(own, memory, meminfo, self._consumers), by_path)

    def _usage(
        self,
        consumer: ConsumerCounters,
        metered: Metered,
        memory: Memory | None,
        by_container: dict[str, MemoryByKind],
        pids: int | None,
        storage: Storage,
        hangs: dict[str, tuple[Hang, ...]],
        *,
        hidden: tuple[Hidden, ...],
        cpus: str | None,
    ) -> Usage:
        namer, uid = self._consumers.namer, consumer.who.uid
        cpu = self._hierarchies.cpu
        requests, estimated = requests_of(consumer, self._consumers, cpu)
        pod = namer.pods.get(uid or "")
        containers: dict[str, int] = {}
        while consumer.containers:
            id_, ns = consumer.containers.popitem()
            name = namer.container(uid, id_)
            containers[name] = containers.get(name, 0) + ns // 1000
        measured, holders = consumer.has_cpu, metered.delays.get(consumer.key) or Holders()
        return Usage(
            who=consumer.who,
            critical=consumer.critical,
            gone=self._consumers.is_gone(consumer),
            requests=requests,
            estimated=estimated,
            qos=consumer.place.qos if uid and consumer.place else None,
            cpu_limits=pod.cpu_limits if pod else {},
            backlogs_us=metered.backlogs_us.get(uid or "", {}),
            cpu_us=_microseconds(consumer.cpu_ns) if measured else None,
            waited_us=_microseconds(consumer.waited_ns) if measured else None,
            throttled_us=_microseconds(consumer.throttled_ns) if measured else None,
            delayed_by_us=holders.largest,
            delayed_by_others_us=holders.others,
            delayed_by_replicas_us=holders.replicas,
            sibling_weights=sibling_weights(consumer, holders, self._consumers, cpu),
            blocked=metered.blocked.get(consumer.key) if measured else None,
            hangs=hangs.get(consumer.key, ()),
            waits=consumer.histogram.frozen() if consumer.histogram and measured else None,
            cpus=cpus,
            memory=memory,
            hidden=hidden,
            storage=storage.pods.get(uid) if storage.pods and uid else None,
            pids=pids,
            containers_us=containers,
            containers=by_container,
        )


def _microseconds(ns: int | None) -> int | None:
    # Rounding down would lose 5 ms over 10,000 short-lived pods.
    return None if ns is None else (ns + 500) // 1000


def _unknowns(node: NodeInfo, storage: Storage, consumers: Consumers) -> dict[str, str]:
    unknown = {}
    if node.allocatable.cpu is None and node.allocatable.memory is None:
        unknown["budgets"] = _NO_BUDGETS
    elif storage.note and storage.filesystem:
        unknown["storage"] = storage.note
    if names := [m.who.name for m in consumers.members.values() if m.critical and not m.has_cpu]:
        unknown["waits"] = (
            f"The CPU use and waits of {' and '.join(sorted(names))} are not measured: there is "
            "no cpuacct cgroup. Set CPUAccounting=yes in the systemd unit."
        )
    return unknown
