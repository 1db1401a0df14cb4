"""Whether the kubelet and the runtime run and answer, and how often they have been started."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from allocwatch.collector.consumers import Consumers
from allocwatch.collector.tree import Tree
from allocwatch.kernel.procfs import Procfs
from allocwatch.kube.processes import Daemon, Role
from allocwatch.model.samples.cgroup_role import classify
from allocwatch.model.samples.sample import Outage

#: Starts that follow each other this closely are a crash loop. kubeadm's unit pauses for 10 s.
_LOOP_SECONDS = 60
_RESTARTED_SECONDS = 30
#: A debugger or a profiler stops a process for a moment.
_STOPPED_SECONDS = 5
_RUNTIMES = ("containerd", "crio", "docker", "runtime")


@dataclass
class _Unit:
    """One of them, by its consumer's name."""

    role: Role
    #: The names of its processes, as they were found. A runtime's shims outlive it in its cgroup.
    comms: set[str] = field(default_factory=set)
    #: Its cgroups' ids, and its processes, at the last look.
    cgroups: set[int] = field(default_factory=set)
    pids: set[int] = field(default_factory=set)
    running: bool = True
    since: float | None = None
    starts: int = 0
    last_start: float = 0
    #: A start was counted by its cgroup, and its process has not been seen yet.
    starting: bool = False
    #: Since when its process has been stopped, or its cgroup frozen.
    stopped: float | None = None


class Outages:
    """A kubelet that exits as it starts is never seen running, but each try makes a new cgroup."""

    def __init__(self, tree: Tree, procfs: Procfs) -> None:
        self._tree = tree
        self._procfs = procfs
        self._units: dict[str, _Unit] = {}

    def read(
        self,
        consumers: Consumers,
        daemons: Sequence[Daemon],
        now: float,
        silent: Mapping[Role, float] | None = None,
    ) -> list[Outage]:
        """`silent` has since when the kubelet or the runtime has left requests unanswered."""
        cgroups: dict[str, dict[int, str | None]] = {name: {} for name in self._units}
        for id_, cgroup in self._tree.cgroups.items():
            if cgroup.place.scope == "daemon" and cgroup.is_owner:
                consumer = consumers.of(cgroup.place)
                if consumer.critical or consumer.who.name in cgroups:
                    paths = cgroups.setdefault(consumer.who.name, {})
                    paths[id_] = None if cgroup.removed else cgroup.path
        for name, paths in cgroups.items():
            found = [each for each in daemons if classify(each.cgroup).daemon_name == name]
            self._follow(name, paths, found, now)
        served = {unit.role for unit in self._units.values() if unit.running}
        outages = (
            _hung(name, unit, now, (silent or {}).get(unit.role))
            or _interrupted(name, unit, now, unit.role in served)
            for name, unit in sorted(self._units.items(), key=lambda item: item[1].role)
        )
        return list(filter(None, outages))

    def _follow(
        self, name: str, paths: dict[int, str | None], found: Sequence[Daemon], now: float
    ) -> None:
        known = name in self._units
        unit = self._units.setdefault(name, _Unit(_role(name, found)))
        unit.comms |= {each.comm for each in found}
        live = [path for path in paths.values() if path]
        pids = {each.pid for each in found} or self._look_for(unit, live)
        running = bool(pids if unit.comms else live)
        replaced = bool(pids and unit.pids and pids.isdisjoint(unit.pids))
        new_process = replaced or (running and not unit.running)
        new_cgroups = len(paths.keys() - unit.cgroups) if known else 0
        starts = new_cgroups or int(new_process and not unit.starting)
        unit.starting = (unit.starting or new_cgroups > 0) and not new_process
        if now - unit.last_start > _LOOP_SECONDS:
            unit.since, unit.starts = None if unit.running else unit.since, 0
        if starts:
            unit.starts, unit.last_start = unit.starts + starts, now
        if unit.since is None and (starts or not running):
            unit.since = now
        unit.cgroups, unit.pids, unit.running = set(paths), pids, running
        stopped = any(map(self._procfs.is_stopped, pids)) or any(
            self._tree.hierarchy.is_frozen(each.cgroup) for each in found
        )
        unit.stopped = (unit.stopped or now) if stopped else None

    def _look_for(self, unit: _Unit, paths: Sequence[str]) -> set[int]:
        """Discovery looks for a missing daemon ever more seldom, so it notices its return late."""
        if not unit.comms:
            return set()
        listed = (pid for path in paths for pid in self._tree.hierarchy.processes(path))
        return {pid for pid in listed if self._procfs.comm(pid) in unit.comms}


def _role(name: str, found: Sequence[Daemon]) -> Role:
    """k3s and RKE2 run both in one unit."""
    if "kubelet" in name or any(each.role == "kubelet" for each in found):
        return "kubelet"
    return "runtime" if any(word in name for word in _RUNTIMES) else "kubelet"


def _hung(name: str, unit: _Unit, now: float, silent: float | None) -> Outage | None:
    if unit.stopped is not None and now - unit.stopped >= _STOPPED_SECONDS:
        return Outage(role=unit.role, name=name, state="hung", since=unit.stopped, sign="stopped")
    # One that has started since then is not the one that was asked.
    if silent is not None and unit.pids and unit.since is None and silent > unit.last_start:
        return Outage(role=unit.role, name=name, state="hung", since=silent, sign="silent")
    return None


def _interrupted(name: str, unit: _Unit, now: float, served: bool) -> Outage | None:
    if unit.since is None or not (state := _state(unit, now, served)):
        return None
    return Outage(role=unit.role, name=name, state=state, since=unit.since, starts=unit.starts)


def _state(
    unit: _Unit, now: float, served: bool
) -> Literal["down", "restarting", "restarted"] | None:
    """`served` is whether any unit of its role runs, as one does after a change of runtime."""
    quiet_for = now - unit.last_start
    if unit.starts >= 2 and quiet_for <= (_RESTARTED_SECONDS if served else _LOOP_SECONDS):
        return "restarting"
    if unit.running:
        return "restarted" if quiet_for <= _RESTARTED_SECONDS else None
    return None if served else "down"
