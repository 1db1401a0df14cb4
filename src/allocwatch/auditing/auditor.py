"""Gathers what the audit's rules need, out of Kubernetes and the cgroup files."""

import math
import os
import re
import time
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from allocwatch.kernel import files
from allocwatch.kernel.cgroupfs import Hierarchies, Hierarchy, find_hierarchies
from allocwatch.kernel.procfs import Procfs
from allocwatch.kube.discovery import Discovery
from allocwatch.kube.options import NodeOptions
from allocwatch.model.audit import Audit, audit
from allocwatch.model.audit.facts import Cgroup, Facts, Layout, Running
from allocwatch.model.audit.weight_fix import MISMATCH
from allocwatch.model.budgets.kubelet import RESERVATIONS, Settings
from allocwatch.model.budgets.node import Finding
from allocwatch.model.measuring.use import use_between
from allocwatch.model.samples.cgroup_role import CgroupRole, classify
from allocwatch.model.samples.kubepods import live_kubepods
from allocwatch.model.samples.sample import Sample

#: The kubelet rewrites the tiers' weights once a minute, and whenever it starts a pod.
RECONCILE_SECONDS = 90.0


class Auditor:
    def __init__(self, options: NodeOptions, discovery: Discovery) -> None:
        self._options, self._discovery = options, discovery
        #: Since when each wrong tier weight has stood.
        self._wrong_since: dict[tuple[str, int | str], float] = {}

    def run(self, previous: Sample | None, current: Sample) -> tuple[Finding, ...]:
        """For an agent, which stores no words. A value counts once the kubelet had its time."""
        result, now = self.audit(previous, current), current.monotonic
        self._wrong_since = {
            key: self._wrong_since.get(key, now)
            for each in result.cgroups
            if not each.matches and classify(each.cgroup).scope == "qos"
            for key in [(each.cgroup, each.actual)]
        }
        lasting = any(now - since >= RECONCILE_SECONDS for since in self._wrong_since.values())
        pending = set() if lasting else {"qos-weight-drift"}
        if self.settling(result) and "kubepods-drift" not in result.passed:
            pending |= {"kubepods-drift", MISMATCH}
        found = (each for each in result.findings if each.id not in pending)
        return tuple(replace(each, message="", fix="") for each in found)

    def settling(self, result: Audit) -> bool:
        """A kubelet has just started, and a value that it is yet to write is not as expected."""
        wrong = (each for each in result.cgroups if not each.matches)
        # The BestEffort tier's weight is the same under any settings, so no restart moves it.
        if not (self._options.live and any(classify(w.cgroup).qos != "besteffort" for w in wrong)):
            return False
        now, ticks = time.clock_gettime(time.CLOCK_BOOTTIME), os.sysconf("SC_CLK_TCK")
        return any(
            each.role == "kubelet"
            and each.started
            and now - each.started / ticks < RECONCILE_SECONDS
            for each in self._discovery.daemons()
        )

    def audit(self, previous: Sample | None, current: Sample | None) -> Audit:
        """With no sample, only the settings are judged and no cgroup is read."""
        discovery = self._discovery
        kubelet = discovery.kubelet()
        settings = kubelet.settings if kubelet else None
        daemons = tuple(Running(each.role, each.comm, each.cgroup) for each in discovery.daemons())
        facts = Facts(
            node=discovery.node(),
            settings=settings,
            refusal=discovery.refusal(),
            layout=read_layout(self._options, settings) if current else None,
            daemons=daemons,
            specs=discovery.specs(),
            named=discovery.pods(),
            requested=discovery.requested(),
            use=use_between(previous, current) if current else None,
        )
        return audit(facts)


def read_layout(options: NodeOptions, settings: Settings | None) -> Layout:
    found = find_hierarchies(options.root, options.subtree)
    prefix = (options.subtree or "").rstrip("/")
    # Without systemd, a reserved cgroup can lie below what counts as one daemon.
    named = set(map(settings.on_disk, RESERVATIONS)) if settings else set()
    cgroups, place_of = {}, cache(classify)
    # No rule looks inside a pod, and listing the pods' folders would be most of an audit's cost.
    walks = (each.walk(lambda path: place_of(path).kind != "pod") for each in set(found) if each)
    for path in {path for walk in walks for _, path in walk}:
        place = place_of(path)
        if place.owner == path or place.scope == "qos" or named & {path, prefix + path}:
            cgroups[(prefix + path).rstrip("/") or "/"] = _read(found, path, place)
    pids = found.pids
    kubepods = live_kubepods(
        [path for path, each in cgroups.items() if each.place.scope == "kubepods"],
        lambda path: pids.pids(path.removeprefix(prefix)) if pids else None,
        settings.cgroup_driver if settings else "systemd",
    )
    return Layout(
        v2=(found.cpu or found.memory or next(filter(None, found))).v2,
        top=prefix or "/",
        kubepods=kubepods,
        cgroups=cgroups,
        dying=_dying(found.memory, None if prefix else options.root) if found.memory else None,
    )


def _read(found: Hierarchies, path: str, place: CgroupRole) -> Cgroup:
    cpu, memory, pids = found.cpu, found.memory, found.pids
    weight = cpu.cpu_weight(path) if cpu else None
    if place.kind == "pod":
        return Cgroup(place=place, weight=weight, tasks=pids.pids(path) if pids else None)
    limit_file = "memory.max" if memory and memory.v2 else "memory.limit_in_bytes"
    return Cgroup(
        place=place,
        weight=weight,
        quota=_quota(cpu, path) if cpu and place.scope == "kubepods" else None,
        memory_limit=_limit(memory, path, limit_file, memory.memory_limit(path))
        if memory
        else None,
        pid_limit=_limit(pids, path, "pids.max", pids.pid_limit(path)) if pids else None,
        memory=memory.memory(path) if memory and not place.in_kubepods else None,
    )


def _limit(hierarchy: Hierarchy, path: str, name: str, value: int | None) -> float | None:
    """No limit is a finding; a file that is not there is only a gap."""
    if value is None and files.read(hierarchy.file(path, name)):
        return math.inf
    return value


def _quota(cpu: Hierarchy, path: str) -> float | None:
    names = ("cpu.max",) if cpu.v2 else ("cpu.cfs_quota_us", "cpu.cfs_period_us")
    text = b" ".join(files.read(cpu.file(path, name)) or b"" for name in names)
    match = re.fullmatch(rb"(\d{1,18})\s+([1-9]\d{0,17})\s*", text)
    return int(match[1]) / int(match[2]) if match else None


def _dying(memory: Hierarchy, root: Path | None) -> int | None:
    if memory.v2:
        return memory.dying("")
    # Cgroup v1 only counts all of the machine's, the living with the dying.
    count = Procfs(root).memory_cgroups() if root else None
    return None if count is None else max(0, count - sum(1 for _ in memory.walk()))
