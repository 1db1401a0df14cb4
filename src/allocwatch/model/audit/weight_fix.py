"""The fix for `cpu-weight-mismatch`: the first change after which the audit has nothing new."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from allocwatch.model.audit.change import Change, applied
from allocwatch.model.audit.facts import Facts, Figures, managed_by
from allocwatch.model.audit.reservations import DAEMONS_GET, cpu_contention
from allocwatch.model.budgets.kubelet import RESERVATIONS
from allocwatch.model.budgets.node import Finding
from allocwatch.model.budgets.quantity import spell
from allocwatch.model.samples.cgroup_role import within
from allocwatch.model.samples.weights import MAX_SHARES, weight_for

MISMATCH = "cpu-weight-mismatch"
Judge = Callable[[Facts], Sequence[Finding]]
#: A name that is safe in a command line.
_UNIT = re.compile(r".*/\w[\w.@-]*\.(slice|service|scope)", re.ASCII)
#: A slice with no reservation of its own still runs sshd and the journal.
_MIN_PART = 0.1


def warnings(findings: Sequence[Finding]) -> set[str]:
    return {each.id for each in findings if each.severity != "info"}


def daemons_cores(facts: Facts) -> float | None:
    """What they get when everyone wants every CPU."""
    split, capacity = cpu_contention(facts), facts.node.capacity.cpu
    return round(capacity * (1 - split.pods_share), 3) if split and capacity else None


def _reserved(facts: Facts) -> float:
    return round((facts.node.capacity.cpu or 0) - (facts.node.allocatable.cpu or 0), 3)


def _settings_changes(facts: Facts, before: set[str]) -> Iterator[Change]:
    """The smallest first."""
    settings = facts.need_settings()
    # The kubelet's next start would undo a weight that makes up for drift.
    yield Change(restart="kubepods-drift" in before)
    enforced = [which for which in RESERVATIONS if settings.enforcement(which)]
    if len(enforced) == 1 and not settings.reserved_cpus:
        # An enforced cgroup weighs what its own reservation does, whoever else runs in it.
        cpu = {which: _reserved(facts) * (which in enforced) for which in RESERVATIONS}
        yield Change(cpu=cpu, restart=True)
    kept = tuple(each for each in settings.enforce if not each.endswith("-compressible"))
    if kept != settings.enforce:
        yield Change(enforce=kept, restart=True)


def _weights(facts: Facts) -> Iterator[dict[str, int]]:
    """None at all, and then the two that come nearest to the reservation."""
    yield {}
    settings, v2, split = facts.need_settings(), facts.need_layout().v2, cpu_contention(facts)
    enforced = {facts.reserved_cgroup(w) for w in RESERVATIONS if settings.enforcement(w)}
    free = [p for p in (split.rivals if split else ()) if p not in enforced and _UNIT.fullmatch(p)]
    reserved = _reserved(facts)

    def part(path: str) -> float:
        holds = {
            "kube": any(within(each.cgroup, path) for each in facts.daemons),
            "system": path.endswith("/system.slice") or path == facts.reserved_cgroup("system"),
        }
        cores = sum(settings.reserved(which).cpu or 0 for which in RESERVATIONS if holds[which])
        return max(_MIN_PART, cores / reserved)

    parts = {path: part(path) for path in free}
    least, most = weight_for(0, v2), weight_for(MAX_SHARES, v2)

    def scaled(total: int) -> dict[str, int]:
        return {path: min(max(round(total * each), least), most) for path, each in parts.items()}

    def miss(total: int) -> float:
        return (daemons_cores(applied(facts, Change(weights=scaled(total)))) or 0) - reserved

    if free:
        # However much an enforced sibling weighs, a free slice keeps its own part.
        floor = (
            min(weight_for(reserved, v2), most) // 2
            if split and len(free) < len(split.rivals)
            else 0
        )
        enough = bisect_left(range(most), 0.0, lo=floor, key=miss)
        yield from map(scaled, sorted((enough, enough - 1), key=lambda total: abs(miss(total))))


def checked_change(facts: Facts, judge: Judge, settings_too: bool = True) -> Change | None:
    """None if every change that we know would leave the finding standing, or raise another."""
    split, kube = cpu_contention(facts), facts.settings and facts.reserved_cgroup("kube")
    if not (split and facts.settings and _reserved(facts)) or managed_by(facts.node):
        return None
    # Just after a restart with other reservations, the Node still has the last kubelet's figures.
    if _reserved(applied(facts, Change(restart=True))) != _reserved(facts):
        return None
    # An empty cgroup's weight wins nothing for the daemons that should be in it.
    if kube in split.rivals and not any(within(each.cgroup, kube) for each in facts.daemons):
        return None
    before = warnings(judge(facts))
    for change in _settings_changes(facts, before) if settings_too else [Change()]:
        for weights in _weights(applied(facts, change)):
            candidate = replace(change, weights=weights)
            if warnings(judge(applied(facts, candidate))) <= before - {MISMATCH}:
                return candidate
    return None


def fix_figures(facts: Facts, judge: Judge) -> Figures:
    """The change, or why there is none."""
    reserved, now = _reserved(facts), daemons_cores(facts) or 0
    used = facts.use.daemons("cpu") if facts.use else None
    if platform := managed_by(facts.node):
        return {"managed_by": platform}
    if not reserved or (now > reserved and (used or 0) * DAEMONS_GET > reserved):
        return {"no_change": "too-little-reserved"}
    if not (change := checked_change(facts, judge)):
        return {"no_change": "none-holds"}
    figures: Figures = {
        "daemons_cores_after": daemons_cores(applied(facts, change)) or 0,
        "restart": int(change.restart),
        "cgroup_version": 2 if facts.need_layout().v2 else 1,
        **{f"new_weight:{path}": weight for path, weight in change.weights.items()},
        **{f"set:{which}Reserved.cpu": spell("cpu", cpu) for which, cpu in change.cpu.items()},
    }
    if change.enforce is not None:
        figures["set:enforceNodeAllocatable"] = f"[{', '.join(change.enforce or ['none'])}]"
    return figures
