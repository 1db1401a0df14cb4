"""What to do about an outage, a harm or a kill. A daemon has no spec, and a pod no unit."""

from allocwatch.model.report import Cause, Culprit, Harm
from allocwatch.model.samples.consumer_id import ConsumerId
from allocwatch.model.samples.incident import MemorySuspect
from allocwatch.model.samples.sample import Outage
from allocwatch.views.names import title, workload_title

_FOR_POD: dict[Cause, str] = {
    "memory": "give {} a memory limit and a request that matches its use, and fix any leak.",
    "cpu": "give {} a CPU request that matches its use, or a CPU limit.",
    "disk": "move the I/O of {} to a volume on another disk, or slow it down; Kubernetes has no "
    "limit for I/O.",
}
_FOR_DAEMON: dict[Cause, str] = {
    "memory": "if {} leaks, restart it and set MemoryMax= in its unit. If it needs that much, "
    "raise systemReserved.",
    "cpu": "set CPUQuota= or a lower CPUWeight= in the unit of {}. If it needs that much, raise "
    "systemReserved.",
    "disk": "set IOReadIOPSMax= and IOWriteIOPSMax=, or the same for bandwidth, in the unit of "
    "{}; or run it at a quieter time.",
}
#: A limit on the kubelet or the runtime would take the node down.
_FOR_KUBE = (
    "do not limit {}. See what is busy in it with `allocwatch top --processes`, and raise "
    "kubeReserved if it needs that much."
)
_FOR_KUBE_DISK = (
    "do not limit {}. Pull fewer images at once, or give its data folder a disk of its own."
)
_FOR_KERNEL = "no unit or pod holds this: look at the kernel's threads, and at `slabtop`."
_FOR_NOBODY: dict[Cause, str] = {
    "memory": "compare the pods' memory requests and the reservations with their use; "
    "`allocwatch recommend` sizes the reservations.",
    "cpu": "check the CPU weights with `allocwatch audit`, or move pods off this node.",
    "disk": "compare the disk's IOPS and throughput limits with its load, or use a faster one.",
    "steal": "move to another host, or to an instance type whose CPUs are not shared or burstable.",
    "irq": "find the busy device in /proc/interrupts, and spread its interrupts over more CPUs.",
}


def for_cause(cause: Cause, culprit: Culprit | MemorySuspect | None) -> str:
    if culprit is None or cause not in _FOR_POD:
        return _FOR_NOBODY[cause]
    return _for_kind(cause, culprit).format(workload_title(culprit, culprit.pods))


def _for_kind(cause: Cause, who: ConsumerId) -> str:
    if who.kind == "pod":
        return _FOR_POD[cause]
    if who.kind != "daemon":
        return _FOR_KERNEL
    if who.slice == "kube":
        return _FOR_KUBE_DISK if cause == "disk" else _FOR_KUBE
    return _FOR_DAEMON[cause]


def for_harm(harm: Harm) -> str:
    return for_cause(harm.cause, harm.culprit)


def for_own_limit(who: ConsumerId) -> str:
    limit = "the memory limit" if who.kind == "pod" else "MemoryMax= in the unit"
    return f"raise {limit} of {title(who)}, or fix its leak."


def for_storage(who: ConsumerId) -> str:
    return (
        f"give {title(who)} an ephemeral-storage request and limit that match its use, or move "
        "its data to a persistent volume."
    )


def for_outage(outage: Outage) -> str:
    unit = outage.name if outage.name.endswith(".service") and outage.name.isprintable() else ""
    log = f"`journalctl -u {unit}`" if unit else f"the {outage.role}'s log"
    planned = "if nobody meant to restart it, " if outage.state == "restarted" else ""
    return f"{planned}read {log} on the node for why it stopped."
