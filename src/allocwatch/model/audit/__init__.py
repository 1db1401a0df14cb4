"""Do the cgroups do what the kubelet's settings promise? One function for each rule."""

from collections.abc import Callable
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from allocwatch.model.audit import drift, pods, reservations, reserved_cgroups, startup
from allocwatch.model.audit.facts import Facts, UncheckedError, Verdict
from allocwatch.model.audit.weight_fix import MISMATCH, fix_figures
from allocwatch.model.budgets.node import Finding
from allocwatch.model.findings import worded

#: A rule's id is its function's name, with dashes. Users and alerts depend on the ids.
RULES: tuple[Callable[[Facts], Verdict | None], ...] = (
    startup.config_not_loadable,
    startup.reservations_exceed_capacity,
    reservations.no_reservation,
    reservations.no_memory_eviction,
    reservations.no_disk_eviction,
    reservations.cpu_not_capped,
    reservations.cpu_weight_mismatch,
    reserved_cgroups.reserved_cgroups_same,
    reserved_cgroups.reserved_cgroups_nested,
    reserved_cgroups.reserved_cgroup_not_sibling,
    reserved_cgroups.reserved_cgroup_missing,
    reserved_cgroups.reserved_not_enforced,
    reserved_cgroups.daemon_memory_limited,
    reserved_cgroups.daemon_outside_reserved_cgroup,
    reserved_cgroups.daemon_limit_near,
    drift.kubepods_drift,
    drift.qos_weight_drift,
    pods.pods_outside_kubepods,
    reservations.reservation_exceeded,
    reservations.reservation_oversized,
    pods.system_pods_crowd_node,
    pods.leaked_cgroups,
)
_ORDER = ("critical", "warning", "info")
T = TypeVar("T")


class Unchecked(Struct, frozen=True):
    id: str
    reason: str


class Audit(Struct, frozen=True, kw_only=True):
    """Also the JSON of `audit`. Every rule is in exactly one of the first three."""

    findings: tuple[Finding, ...]
    passed: tuple[str, ...]
    not_checked: tuple[Unchecked, ...]
    name: str | None
    reservations: tuple[reserved_cgroups.Standing, ...]
    cgroups: tuple[drift.Comparison, ...]
    notes: tuple[str, ...]


def findings_of(facts: Facts) -> list[Finding]:
    """With no words, and no change worked out."""
    return _judged(facts)[0]


def _judged(facts: Facts) -> tuple[list[Finding], list[str], list[Unchecked]]:
    findings, passed, unchecked = [], [], []
    for rule in RULES:
        name = rule.__name__.replace("_", "-")
        try:
            verdict = rule(facts)
        except UncheckedError as lack:
            unchecked.append(Unchecked(name, str(lack)))
            continue
        if verdict:
            findings.append(Finding(id=name, message="", fix="", **verdict._asdict()))
        else:
            passed.append(name)
    return findings, passed, unchecked


def audit(facts: Facts) -> Audit:
    findings, passed, unchecked = _judged(facts)
    findings = [
        replace(f, figures=f.figures | fix_figures(facts, findings_of)) if f.id == MISMATCH else f
        for f in findings
    ]
    findings.sort(key=lambda finding: _ORDER.index(finding.severity))
    return Audit(
        findings=tuple(map(worded, findings)),
        passed=tuple(passed),
        not_checked=tuple(unchecked),
        name=facts.node.name,
        reservations=_if_known(reserved_cgroups.standings, facts),
        cgroups=_if_known(drift.limits, facts) + _if_known(drift.tiers, facts),
        notes=facts.node.notes,
    )


def _if_known(table: Callable[[Facts], list[T]], facts: Facts) -> tuple[T, ...]:
    try:
        return tuple(table(facts))
    except UncheckedError:
        return ()
