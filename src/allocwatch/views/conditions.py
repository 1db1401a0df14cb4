"""The one wording of a hang, a shortage, a pressure and a fault, and of what to do about each."""

from collections.abc import Sequence

from allocwatch.model.report import TableShortage
from allocwatch.model.samples.conditions import Fault, FaultKind, Hang, Obstacle, TableName
from allocwatch.views.names import listed, title
from allocwatch.views.text import plain, size
from allocwatch.views.times import duration

#: What it is stuck on, and what to do.
_OBSTACLES: dict[Obstacle, tuple[str, str]] = {
    "frozen": (
        "a frozen filesystem",
        "look for a snapshot or a backup that did not finish. `fsfreeze -u` on the volume's mount "
        "on the node thaws it.",
    ),
    "network": (
        "a file server that does not answer",
        "check that server, and the network from this node to it.",
    ),
    "fuse": (
        "a FUSE daemon that does not answer",
        "restart the daemon or the CSI driver that serves that mount.",
    ),
    "disk": (
        "a disk that does not answer",
        "read `dmesg` on the node, and check that the volume is still attached.",
    ),
    "kernel": (
        "the kernel",
        "read `dmesg` on the node, and /proc/PID/stack of its threads in state D. If the function "
        "is percpu_rwsem_wait, look for a frozen filesystem.",
    ),
    "cpu": ("a CPU", "give it a CPU request."),
}
_GROW = "delete files from that volume, or expand it."
#: The unit, what fails when none is left, and the setting that gives more.
_TABLES: dict[TableName, tuple[str, str, str]] = {
    "pids": ("PIDs", "no process or thread can start", "kernel.pid_max and kernel.threads-max"),
    "open-files": ("open files", "no file or socket can be opened", "fs.file-max"),
    "inotify-instances": (
        "inotify instances",
        'new watchers fail with "too many open files"',
        "fs.inotify.max_user_instances",
    ),
    "inotify-watches": (
        "inotify watches",
        'new watches fail with "no space left on device"',
        "fs.inotify.max_user_watches",
    ),
    "conntrack": (
        "conntrack entries",
        "new connections are dropped",
        "net.netfilter.nf_conntrack_max, which kube-proxy sets",
    ),
    "volume-space": ("", "writes fail", ""),
    "volume-inodes": ("inodes", "no file can be made", ""),
}
_PRESSURES = {
    "MemoryPressure": "move pods away, or give a memory limit to those above their request.",
    "DiskPressure": "free space or inodes on the node's disks. `crictl imagefsinfo` and "
    "`journalctl --disk-usage` show what no pod holds.",
    "PIDPressure": "restart whatever leaks processes, and set podPidsLimit.",
}
_FAULTS: dict[FaultKind, str] = {
    "io-error": "I/O errors on {}",
    "filesystem-error": "filesystem errors on {}",
    "read-only": "a read-only filesystem on {}",
    "hung-task": "a hung task, {}",
    "lockup": "a lockup of {}",
}


def describe_hang(
    hang: Hang, past: bool = False, length: float | None = None, public: bool = False
) -> str:
    """Follows the consumer's name. `public` is for an Event, which names no process."""
    past = past or not hang.threads
    length = length if past else hang.seconds
    text = ("was hung" if past else "has been hung") + (
        f" for {duration(length)}" if length else ""
    )
    if hang.mount:
        text += f" on {plain(hang.mount)}" + (f" ({plain(hang.source)})" if hang.source else "")
    elif hang.function:
        text += f" in {plain(hang.function)}"
    text += f", waiting for {_OBSTACLES[hang.on][0]}."
    others = f" and {hang.threads - 1} more" if hang.threads > 1 else ""
    return text if public else f"{text} Stuck thread: {plain(hang.comm)}{others}."


def for_hang(hang: Hang) -> str:
    return _OBSTACLES[hang.on][1]


def describe_shortage(shortage: TableShortage, past: bool = False) -> str:
    unit, fails, _ = _TABLES[shortage.resource]

    def figure(amount: int) -> str:
        return f"{amount:,}" if unit else size(amount)

    of = " of the volume" if shortage.resource.startswith("volume") else " of"
    whose = f"{of} {plain(shortage.at)}" if shortage.at else " of the node"
    used = f"{figure(shortage.used)} of the {figure(shortage.limit)} {unit}".rstrip()
    text = f"{used}{whose} {'were' if past else 'are'} in use. At the limit, {fails}."
    if holders := listed([f"{title(each)} ({figure(each.amount)})" for each in shortage.holders]):
        return f"{text} Held by {holders}."
    return f"{text} No holder is known."


def for_shortage(shortage: TableShortage) -> str:
    if not (setting := _TABLES[shortage.resource][2]):
        return _GROW
    if shortage.resource == "pids" and shortage.at:
        setting = (
            "its limit: podPidsLimit, systemd's TasksMax= or DefaultTasksMax=, or the PIDs left by "
            "the reservations"
        )
    if holder := shortage.main_holder:
        return f"if {title(holder)} leaks them, restart it. If it needs that many, raise {setting}."
    return f"raise {setting}."


def describe_pressures(conditions: Sequence[str], past: bool = False) -> str:
    names = listed([plain(each) for each in conditions])
    if past:
        return f"The kubelet reported {names}, so the node was tainted and pods could be evicted."
    return f"The kubelet reports {names}, so the node is tainted and pods can be evicted."


def for_pressure(condition: str) -> str:
    return _PRESSURES.get(condition, "read the conditions in `kubectl describe node`.")


def describe_faults(faults: Sequence[Fault]) -> str:
    told = listed(list(dict.fromkeys(_FAULTS[f.kind].format(plain(f.at)) for f in faults)))
    return f"The kernel logged {told}. No pod is blamed for that."


def fault_in_brief(kind: str, device: str | None) -> str:
    """For one that is read off an agent's metrics or index, and so may be of a later release."""
    return plain(kind + f" on {device}" * bool(device))


def shortage_in_brief(resource: str, at: str | None, used: float, holder: str | None) -> str:
    told = resource + f" of {at}" * bool(at) + f" {used:.0%} used"
    return plain(told + f", most by {holder}" * bool(holder))


def for_fault(fault: Fault) -> str:
    if fault.kind == "hung-task":
        return "read `dmesg` on the node, which has each task's stack."
    if fault.kind == "lockup":
        return "read `dmesg` on the node. If it happens again, drain the node and replace it."
    return (
        "read `dmesg` on the node, and see with `lsblk` what the device holds. Replace the volume, "
        "or drain the node if it is the node's own disk."
    )
