"""Whose limit an OOM kill in a kernel log was at, from as much of the log as there is."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from allocwatch.model.budgets.quantity import roughly
from allocwatch.model.samples.cgroup_role import CgroupRole, classify

_CAUSES = {
    "container": "its container reached its own memory limit",
    "pod": "its pod reached its own memory limit",
    "qos": "its QoS tier reached a memory limit, so another pod may be the cause",
    "kubepods": "all pods together reached the kubepods limit, so another pod may be the cause",
    "daemon": "it reached its own memory limit",
    "slice": "its slice reached a memory limit, so another daemon may be the cause",
    "node": "the whole machine ran out of memory, so anything on it may be the cause",
    "numa": "the NUMA nodes that it may use ran out of memory, whatever the others had free",
    "cgroup": (
        "a cgroup reached its memory limit, most often the container's own. The machine did not "
        "run out, so its free memory is no help"
    ),
    "userspace": "not by the kernel, but by systemd-oomd or Talos, which act on memory pressure",
    None: "these lines do not say at whose limit",
}


@dataclass
class LoggedKill:
    #: The victim's cgroup, or as much of it as is whole.
    path: str | None = None
    #: The rest of that path, where the line was cut off.
    cut: str | None = None
    #: The cgroup whose limit was reached, or "/" for the whole machine.
    limit: str | None = None
    #: "cgroup", "numa" or "userspace", where no more is known of the limit than that.
    constraint: str | None = None
    limit_bytes: int | None = None
    task: str | None = None
    pid: int | None = None
    #: The victim's anonymous and shared memory.
    held: int | None = None
    oom_score_adj: int | None = None

    @property
    def scope(self) -> str | None:
        return classify(self.limit).scope if self.limit else self.constraint

    @property
    def role(self) -> CgroupRole | None:
        """None if the path is missing, or is cut off above its pod or unit."""
        role = classify(self.path) if self.path else None
        if role and self.cut is not None and not (role.pod_uid or role.scope == "daemon"):
            return None
        return role


def whose(place: CgroupRole) -> str:
    container = f", container {place.container_id[:12]}" if place.container_id else ""
    if place.kind == "pod":
        return f"pod {place.pod_uid} ({place.qos or 'QoS unknown'}){container}"
    if place.in_kubepods:
        return f"the {place.qos} tier of kubepods" if place.qos else "kubepods, outside any pod"
    if place.owner == "/":
        return "the root cgroup"
    if place.kind == "daemon":
        return f"daemon {place.daemon_name}"
    return f"neither pod nor daemon: {place.daemon_name}{container}"


def stories(kills: Sequence[LoggedKill]) -> list[list[str]]:
    """For each: whose cgroup it was, why it was killed, and what its size says."""
    largest = {each.limit: each for each in sorted(kills, key=lambda each: each.held or 0)}
    return [list(_story(each, largest[each.limit])) for each in kills]


def _story(kill: LoggedKill, largest: LoggedKill) -> Iterator[str]:
    if kill.role:
        yield whose(kill.role)
    elif kill.cut is not None:
        yield "the line is cut off before it names the pod or daemon: `dmesg | cat` prints it whole"
    else:
        yield "no cgroup is named: that is on the line with `task_memcg=`, or `Task in` before 5.0"
    if not (kill.scope or kill.pid):
        return
    victim = f"{kill.task} (PID {kill.pid})" if kill.pid else "a process"
    yield f"{victim} was killed: {_CAUSES[kill.scope]}"
    sizes = [f"it held {roughly(kill.held)}"] if kill.held is not None else []
    if kill.limit_bytes and kill.scope not in ("node", "numa"):
        sizes.append(f"the limit was {roughly(kill.limit_bytes)}")
    if sizes:
        yield ", and ".join(sizes)
    shared = kill.scope in ("node", "kubepods", "qos", "slice")
    small = kill.held is not None and 10 * kill.held < (largest.held or 0)
    if shared and small and (kill.oom_score_adj or 0) > max(0, largest.oom_score_adj or 0):
        yield (
            f"it was chosen for its oom_score_adj of {kill.oom_score_adj}, not for its size: "
            f"{largest.task} (PID {largest.pid}), killed too, held {roughly(largest.held or 0)}"
        )
