"""Chooses between the `bpf` and `cgroupfs` sources."""

from allocwatch.collector.bpf_meter import BpfMeter
from allocwatch.collector.cgroupfs_meter import CgroupfsMeter
from allocwatch.collector.meter import Meter
from allocwatch.kernel import loader
from allocwatch.kernel.cgroupfs import Hierarchies
from allocwatch.kernel.probes import Probes
from allocwatch.kernel.procfs import Procfs

_LACKS = (
    "who delayed whom, bursts, hangs, inotify, short-lived cgroups, or an OOM's processes and limit"
)


def open_meter(
    source: str, hierarchies: Hierarchies, procfs: Procfs, live: bool
) -> tuple[Meter, dict[str, str]]:
    """The meter, and what it cannot measure. `source` is "auto", "bpf" or "cgroupfs"."""
    why = "It was asked for"
    if source != "cgroupfs":
        try:
            return _open_bpf(hierarchies, live), {}
        except loader.BpfUnavailableError as error:
            if source == "bpf":
                raise
            why = str(error)
    return CgroupfsMeter(hierarchies, procfs), {
        "bpf": f"The cgroupfs source cannot tell {_LACKS}. {why}."
    }


def _open_bpf(hierarchies: Hierarchies, live: bool) -> BpfMeter:
    cpu, memory = hierarchies.cpuacct, hierarchies.memory
    if not live:
        raise loader.BpfUnavailableError("--root is a capture", "run it on the node itself")
    if cpu is None:
        raise loader.BpfUnavailableError(
            "no hierarchy that accounts for CPU has this cgroup", "create it in cpuacct too"
        )
    controllers = {"cpu": cpu.v1_controller, "oom": (memory or cpu).v1_controller}
    return BpfMeter(Probes(loader.load(controllers)), cpu, memory)
