"""Every metric that the agent exports. docs/reference/metrics.md is generated from this."""

from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Literal, NamedTuple

from allocwatch.model.budgets.kubelet import RESERVATIONS
from allocwatch.model.budgets.node import NodeInfo
from allocwatch.model.judging.unmet import unmet_cores
from allocwatch.model.report import Report, total
from allocwatch.model.samples.labels import Label
from allocwatch.model.samples.sample import Waits
from allocwatch.model.totals.memory_episodes import thrashes
from allocwatch.views.metrics import memory, rows
from allocwatch.views.metrics.scrape import Scrape

Kind = Literal["gauge", "counter", "histogram"]
#: Label values and a figure. A figure of None gives no series.
Rows = Iterable[tuple[tuple[str, ...], float | Waits | None]]


class Metric(NamedTuple):
    #: Without the prefix "allocwatch_". Every series also has the label `node`.
    name: str
    kind: Kind
    labels: tuple[str, ...]
    help: str
    rows: Callable[[Scrape], Rows]


def _dig(value: object, path: str) -> float | None:
    for name in path.split("."):
        value = None if value is None else getattr(value, name)
    assert value is None or isinstance(value, int | float)
    return value


def _node(name: str, path: str, help_: str) -> Metric:
    return Metric(f"node_{name}", "gauge", (), help_, lambda s: [((), _dig(s.report, path))])


def _slice(name: str, path: str, help_: str) -> Metric:
    def figures(scrape: Scrape) -> Rows:
        return (((slice_,), _dig(s, path)) for slice_, s in scrape.report.slices.items())

    return Metric(f"slice_{name}", "gauge", ("slice",), help_, figures)


def _slice_total(name: str, field: str, measured: str, help_: str) -> Metric:
    """`measured` is the report's figure that the total sums up: without it there is no series."""

    def figures(scrape: Scrape) -> Rows:
        for slice_, totals in scrape.ledger.slices.items():
            if getattr(totals, field) or _dig(scrape.report.slices[slice_], measured) is not None:
                yield (slice_,), getattr(totals, field)

    return Metric(f"slice_{name}_total", "counter", ("slice",), help_, figures)


def _consumer(name: str, path: str, help_: str, sparse: bool = False) -> Metric:
    """A `sparse` metric has no series while it is 0."""
    figure_of = attrgetter(path)

    def figures(scrape: Scrape) -> Rows:
        for label, _, consumers in scrape.subjects:
            figure = total(*map(figure_of, consumers))
            if figure or not sparse:
                yield label, figure

    help_ += " No series while 0." if sparse else ""
    return Metric(f"consumer_{name}", "gauge", Label._fields, help_, figures)


def _consumer_total(name: str, field: str, measured: str, help_: str, pods: bool = False) -> Metric:
    """With `pods`, the daemons other than the kubelet and the runtime get no series."""
    figure_of = attrgetter(measured)
    # These are 0 until the trouble that gives a pod its series. Use would leap if held back.
    born_low = field in ("overrun", "burst", "starved")

    def figures(scrape: Scrape) -> Rows:
        for label, totals, consumers in scrape.subjects:
            if pods and label.slice == "system":
                continue
            if getattr(totals, field) or any(figure_of(c) is not None for c in consumers):
                yield (
                    label,
                    getattr(scrape.earlier.get(label, totals) if born_low else totals, field),
                )

    help_ += " Not for the system slice." if pods else ""
    return Metric(f"consumer_{name}_total", "counter", Label._fields, help_, figures)


def _ids(name: str, of: Callable[[Report], Iterable[str]], help_: str) -> Metric:
    return Metric(name, "gauge", ("id",), help_, lambda s: (((id_,), 1) for id_ in of(s.report)))


def _reserved_cgroups(node: NodeInfo) -> list[tuple[str, str]]:
    named = [("kube", node.kube_reserved_cgroup), ("system", node.system_reserved_cgroup)]
    enforced = [("enforce", each) for each in dict.fromkeys(node.enforced)]
    return [(which, path) for which, path in named if path] + enforced


_WHO = Label._fields
_PAIR = (*_WHO, "by", "by_namespace")

# fmt: off
METRICS = (
    Metric("info", "gauge", ("version", "source", "pool", "instance_type", "provider"),
           "Always 1. `source` is bpf or cgroupfs.", rows.info),
    Metric("last_sample_timestamp_seconds", "gauge", (), "When the node was last measured.",
           lambda s: [((), s.report.time)]),
    Metric("sample_interval_seconds", "gauge", (),
           "The length of the last interval. Above `--interval`, the agent was held up.",
           lambda s: [((), s.report.interval)]),
    Metric("sample_lag_seconds", "gauge", (), "From the end of that interval until all was read.",
           lambda s: [((), s.sample.lag)]),
    Metric("bpf_run_seconds_total", "counter", (),
           "Time in the BPF programs. The kernel counts it only with `kernel.bpf_stats_enabled=1`.",
           lambda s: [((), s.sample.bpf_us and s.sample.bpf_us / 1e6)]),
    Metric("losses_total", "counter", ("cause",),
           "Failed BPF map inserts, lost events, and dropped log lines and samples of history.",
           lambda s: (((cause,), count) for cause, count in s.report.losses.items())),
    _ids("unmeasured", attrgetter("missing"), "1 for each thing that is not measured."),
    _ids("problem", attrgetter("problems"), "1 for each thing that is broken now."),
    Metric("history_bytes", "gauge", (), "The size of the history on disk.",
           lambda s: [((), s.kept.bytes)] if s.kept else []),
    Metric("history_seconds", "gauge", ("detail",),
           "The time that it covers: `whole` with every sample, and `any`.", rows.history_seconds),
    Metric("previous_end_timestamp_seconds", "gauge", ("how", "grower"),
           "When this agent learned how the last one ended: `stopped`, `killed`, `reboot` or "
           "`reset`. `grower` had grown most by then.", rows.previous_end),
    Metric("audit_finding", "gauge", ("id", "severity"), "1 for each finding of the last audit.",
           lambda s: {((f.id, f.severity), 1) for f in s.report.findings or ()}),

    Metric("node_verdict", "gauge", ("verdict",), "1 for the verdict that `nodes` shows.",
           lambda s: [((s.verdict.verdict,), 1)]),
    Metric("node_overrun", "gauge", ("of", "resource"),
           "Each overrun that `top` tells of, of pods or daemons, in cores, bytes or tasks.",
           lambda s: s.verdict.overruns.items()),
    _node("cpu_capacity_cores", "node.capacity.cpu", "CPU capacity."),
    _node("cpu_reserved_cores", "node.reserved.cpu", "The daemons' joint CPU budget."),
    _node("memory_capacity_bytes", "node.capacity.memory", "Memory capacity."),
    _node("memory_reserved_bytes", "node.reserved.memory", "The daemons' joint memory budget."),
    _node("memory_eviction_threshold_bytes", "node.eviction.memory", "The hard threshold."),
    Metric("node_eviction_signal", "gauge", ("signal", "threshold"),
           "1 for each hard eviction threshold, as the kubelet has it.",
           lambda s: ((pair, 1) for pair in s.report.node.eviction_hard.items())),
    Metric("node_reserved_cgroup", "gauge", ("setting", "value"),
           "1 for each reserved cgroup that is named, and for each reservation that is enforced.",
           lambda s: ((pair, 1) for pair in _reserved_cgroups(s.report.node))),
    Metric("node_reserved_memory", "gauge", ("numa_node", "resource", "quantity"),
           "1 for each limit in reservedMemory, with the Static memory manager.",
           lambda s: (((numa, *limit), 1) for numa, limits in s.report.node.reserved_memory.items()
                      for limit in limits.items())),
    Metric("node_distribution", "gauge", ("name",), "1 on bottlerocket, k3s or rke2.",
           lambda s: [((name,), 1)] if (name := s.report.node.distribution) else []),
    Metric("node_provisioner", "gauge", ("name",), "1 on a node of karpenter or of eks-auto.",
           lambda s: [((name,), 1)] if (name := s.report.node.provisioner) else []),
    Metric("node_eviction_left_ratio", "gauge", ("signal",),
           "What is left until a signal's nearest threshold, as a fraction of its capacity.",
           lambda s: (((m.signal,), m.left / m.capacity) for m in
                      sorted(s.report.machine.eviction, key=attrgetter("left")) if m.capacity)),
    Metric("node_memory_headroom_bytes", "gauge", ("until",),
           "Memory left until eviction, the kubepods_limit, or the machine runs out.",
           memory.headroom),
    Metric("node_memory_low", "gauge", (), "1 while the least headroom is low, and otherwise 0.",
           memory.low),
    _node("memory_pressure_ratio", "machine.memory_pressure",
          "The fraction of time in which some task stalled on memory."),
    Metric("node_memory_grower_bytes", "gauge", _WHO,
           "Five minutes' growth of the one consumer that grows fastest now.", memory.grower),
    Metric("node_memory_decline_bytes_per_second", "gauge", ("until",),
           "How fast a headroom falls, while it falls steadily and ends within 10 minutes.",
           lambda s: memory.trend(s, "bytes_per_second")),
    Metric("node_memory_left_seconds", "gauge", ("until",),
           "The time until that headroom ends, at that rate.",
           lambda s: memory.trend(s, "seconds_left")),
    Metric("node_memory_suspect_bytes", "gauge", (*_WHO, "suspect", "reason"),
           "Who fills the memory while it is low or falling: what it `grew` by, or is "
           "`above_request`. No series if its request is an estimate.", memory.suspect),
    Metric("node_memory_thrashing", "gauge", (),
           "1 while the kubelet or runtime stalls on memory, or many do and headroom is low.",
           lambda s: [((), float(thrashes(s.report)))]),
    Metric("node_memory_episode_left_bytes", "gauge", ("since", "state", "suspect", "gone"),
           "The headroom, for each leak that pages: `running-out`, `easing` or `over`. `gone` is "
           "true once its suspect has left the node.", memory.episodes),
    Metric("node_memory_episode_kill_timestamp_seconds", "gauge",
           ("since", *_WHO, "kind", "scope", "memory_nodes", "suspect", "gone"),
           "The latest kills of that episode, with their own suspect. `memory_nodes` has the NUMA "
           "nodes that were full, if those were not all.", memory.episode_kills),
    Metric("node_slab_bytes", "gauge", ("cache", "reclaimable"),
           "The kernel's 3 largest slab caches.", memory.slabs),
    _node("cpu_steal_cores", "machine.steal", "CPU that the hypervisor took."),
    _node("cpu_irq_cores", "machine.irq", "CPU that interrupts took."),
    Metric("node_disk_busy_ratio", "gauge", ("device",),
           "The fraction of time with a request in flight: the 3 busiest disks.",
           lambda s: rows.disks(s, "busy")),
    Metric("node_disk_latency_seconds", "gauge", ("device",),
           "The mean time of a request, on the same disks.", lambda s: rows.disks(s, "latency")),
    Metric("node_outage", "gauge", ("role", "consumer", "state"),
           "1 while the kubelet or the runtime is down, hung, restarting, or has just restarted.",
           lambda s: (((o.role, o.name, o.state), 1) for o in s.report.outages)),
    Metric("node_shortage_ratio", "gauge", ("resource", "at", "holder"),
           "The fraction in use of a table or a volume, from 0.9 on: the 10 fullest. `holder` has "
           "most of it.", rows.shortages),
    Metric("node_pressure", "gauge", ("condition",),
           "1 for each pressure that the kubelet reports, and for which the node is tainted.",
           lambda s: (((each,), 1) for each in s.report.node.pressures)),
    Metric("node_fault_lines", "gauge", ("kind", "at"),
           "The kernel's log lines of a fault, while that lasts. `at` is the device.", rows.faults),
    _node("filesystem_size_bytes", "machine.filesystem.capacity", "The kubelet's filesystem."),
    _node("filesystem_used_bytes", "machine.filesystem.used", "All use of it, not only the pods'."),
    _node("filesystem_headroom_bytes", "machine.filesystem_headroom", "Left on it until eviction."),
    Metric("node_filesystem_inodes_free_ratio", "gauge", ("filesystem",),
           "The fraction of inodes that is free on nodefs, and on imagefs if that is another.",
           rows.free_inodes),
    _node("tasks", "machine.tasks", "Threads on the machine."),
    _node("tasks_capacity", "node.capacity.pid", "The most threads that the kernel allows."),
    _node("max_pods", "node.max_pods", "The kubelet's maxPods."),
    Metric("node_pods", "gauge", (), "The pods that have a cgroup.",
           lambda s: [((), s.report.pod_count())]),
    Metric("node_cpu_requested_cores", "gauge", (), "The pods' requests, if all are known.",
           lambda s: rows.requested(s, "cpu")),
    Metric("node_memory_requested_bytes", "gauge", (), "The pods' requests, if all are known.",
           lambda s: rows.requested(s, "memory")),

    _slice_total("cpu_usage_seconds", "cpu", "cpu.used", "CPU time."),
    _slice("cpu_budget_cores", "cpu.budget", "Allocatable, or the slice's own reservation."),
    _slice("cpu_overrun_cores", "cpu.overrun", "CPU overrun in the last interval."),
    _slice_total("cpu_overrun_core_seconds", "overrun", "cpu.overrun", "CPU overrun over time."),
    _slice("cpu_peak_cores", "cpu.burst.peak", "The busiest 100 ms of the last interval."),
    _slice_total("cpu_burst_core_seconds", "burst", "cpu.burst.core_seconds",
                 "CPU overrun over time, judged every 100 ms."),
    _slice_total("cpu_burst_seconds", "burst_seconds", "cpu.burst.seconds_over",
                 "Time over the CPU budget, judged every 100 ms."),
    Metric("slice_cpu_unmet_cores", "gauge", ("slice",),
           "CPU that starved daemons waited for in the last interval, beyond what they used.",
           lambda s: (((name,), unmet_cores(s.report, name)) for name in RESERVATIONS)),
    Metric("slice_cpu_unmet_core_seconds_total", "counter", ("slice",),
           "CPU that starved daemons waited for over time, beyond what they used.", rows.unmet),
    Metric("slice_cpu_verdict", "gauge", ("slice", "verdict"),
           "1 for the verdict that holds: ok, borrowing, harm or unknown.", rows.verdicts),
    Metric("slice_cpu_delayed_seconds_total", "counter", ("slice", "by_slice"),
           "Time spent waiting for a CPU, by the slice that held it, or unknown.", rows.delays),
    Metric("slice_stalled_seconds_total", "counter", ("slice", "stall"),
           "Time that its threads stalled on memory that is shared, at their own_memory_limit, "
           "on a disk, or hung.", rows.slice_stalls),
    Metric("slice_cpu_wait_duration_seconds", "histogram", ("slice",),
           "Single waits for a CPU of 0.26 ms or more.",
           lambda s: (((name,), readings.waits) for name, readings in s.sample.slices.items())),
    _slice("memory_used_bytes", "memory.used",
           "The pods' working set, or what cannot be reclaimed of daemons."),
    _slice("memory_budget_bytes", "memory.budget", "Allocatable, or the slice's own reservation."),
    _slice("memory_overrun_bytes", "memory.overrun", "Memory overrun."),
    _slice_total("memory_overrun_byte_seconds", "memory_overrun", "memory.overrun",
                 "Memory overrun over time."),
    _slice("memory_limit_bytes", "memory.limit", "The hard limit on the slice's cgroup."),
    _slice("memory_anon_bytes", "memory.anon", "Anonymous and shared memory."),
    _slice("memory_cache_bytes", "memory.cache", "Reclaimable cache."),
    _slice("memory_kernel_bytes", "memory.kernel", "Kernel memory that cannot be reclaimed."),
    _slice("memory_pressure_ratio", "memory.pressure",
           "The fraction of time in which some task of the slice's cgroup stalled on memory."),
    _slice("storage_used_bytes", "storage.used", "Ephemeral storage in use; known for pods only."),
    _slice("storage_budget_bytes", "storage.budget", "Allocatable, or the reservation."),
    _slice("storage_overrun_bytes", "storage.overrun", "Ephemeral storage overrun."),
    _slice("tasks", "pid.used", "Threads."),
    _slice("tasks_budget", "pid.budget", "Allocatable PIDs, or the reservation."),
    _slice("tasks_overrun", "pid.overrun", "PID overrun."),
    _slice("tasks_limit", "pid.limit", "The hard limit on the slice's cgroup."),

    _consumer_total("cpu_usage_seconds", "cpu", "cpu.used", "CPU time."),
    _consumer_total("cpu_overrun_core_seconds", "overrun", "cpu.overrun",
                    "Its part of the CPU overrun, over time."),
    _consumer_total("cpu_burst_core_seconds", "burst", "cpu.waited",
                    "The same, judged every 100 ms.", pods=True),
    _consumer_total("cpu_waited_seconds", "waited", "cpu.waited",
                    "Time that its threads waited for a CPU, throttling aside.", pods=True),
    _consumer_total("cpu_throttled_seconds", "throttled", "cpu.throttled",
                    "Time that its threads were held back by its own CPU limit.", pods=True),
    _consumer_total("cpu_starved_seconds", "starved", "cpu.starved",
                    "Time for which it was starved of CPU.", pods=True),
    Metric("consumer_cpu_wait_duration_seconds", "histogram", _WHO,
           "Single waits of 0.26 ms or more, of the kubelet and runtime.", rows.critical_waits),
    Metric("consumer_cpu_delayed_ratio", "gauge", _PAIR,
           "Seconds per second waited behind the consumer `by`: the largest pairs.", rows.pairs),
    Metric("consumer_cpu_starved_ratio", "gauge", (*_PAIR, "critical", "culprit"),
           "Seconds per second waited behind others, while starved. `by` is the culprit, or the "
           "largest pod of a workload that is.", rows.starved),
    Metric("consumer_harm_ratio", "gauge", (*_WHO, "cause", "at", "critical", "culprit"),
           "Seconds per second that a victim is stalled: the 10 gravest harms. `at` is the disk, "
           "limit or mount. `critical` is true for the kubelet and the runtime.", rows.harms),
    Metric("consumer_harm_factor", "gauge", (*_WHO, "cause", "how", "critical", "culprit"),
           "How many times slower the same victims run. `how` is the cause in words.",
           rows.harm_factors),
    Metric("consumer_slowdown_factor", "gauge",
           (*_WHO, "cause", "how", "behind", "own_limit", "saturated"),
           "How many times slower it runs, harm or not: the 10 worst, or at level pods all. "
           "`behind` had most of that CPU or disk, which is no blame. If `saturated`, it is a "
           "floor.", rows.slowdowns),
    Metric("consumer_stalled_ratio", "gauge", (*_WHO, "stall"),
           "Seconds per second stalled as for a slice, harm or not: the 5 largest.", rows.stalls),
    _consumer("cpu_request_cores", "cpu.request", "A pod's effective request."),
    _consumer("memory_used_bytes", "memory.used",
              "A pod's working set, or what cannot be reclaimed of a daemon."),
    _consumer("memory_request_bytes", "memory.request", "A pod's effective request."),
    _consumer("memory_overrun_bytes", "memory.overrun", "Its part of the memory overrun.", True),
    Metric("consumer_memory_hidden_bytes", "gauge", (*_WHO, "kind", "cache"),
           "Its memory that is in no process, the 3 largest: `tmpfs` or `kernel` that was left "
           "behind, `dying-cgroups`, or a `slab` cache.", lambda s: memory.hidden(s, "bytes")),
    Metric("consumer_dying_cgroups", "gauge", _WHO,
           "The dying cgroups of a slice, where they may hold 4Mi or more.",
           lambda s: memory.hidden(s, "cgroups")),
    Metric("consumer_storage_overrun_bytes", "gauge", _WHO,
           "Its part of the ephemeral storage overrun. No series while 0.",
           lambda s: rows.largest(s, "ephemeral-storage", "overrun")),
    Metric("consumer_storage_used_bytes", "gauge", _WHO, "Ephemeral storage: the largest users.",
           lambda s: rows.largest(s, "ephemeral-storage", "used")),
    Metric("consumer_tasks", "gauge", _WHO, "Threads: the consumers with the most.",
           lambda s: rows.largest(s, "pid", "used")),
    Metric("consumer_request_estimated", "gauge", _WHO,
           "1 for a pod whose spec is not known, and which an alert must not blame.",
           rows.estimated),

    Metric("harm_seconds_total", "counter", ("cause",), "Time in which anyone was harmed.",
           rows.harm_seconds),
    Metric("oom_kills_total", "counter", ("slice",),
           "Processes killed by the kernel's OOM killer, by the victim's slice.", rows.oom_kills),
    Metric("incidents_total", "counter", ("kind", "scope"),
           "OOMs by whose limit it was, kills by a userspace OOM daemon, and evictions.",
           rows.incident_counts),
    Metric("consumer_last_kill_timestamp_seconds", "gauge", (*_WHO, "kind", "scope"),
           "When it was last the victim of an incident. Stays for 10 minutes.", rows.last_kills),
    Metric("consumer_last_suspect_timestamp_seconds", "gauge", (*_WHO, "scope", "suspect"),
           "When it was last the suspect of a kill or an eviction. Stays for 10 minutes.",
           rows.last_suspects),
    Metric("consumer_last_hog_timestamp_seconds", "gauge", _WHO,
           "When a system daemon was last the culprit of a CPU harm. Stays for 10 minutes.",
           rows.last_hogs),
)
# fmt: on
