"""Rules on how much is reserved, and on whether CPU weights deliver it."""

import math

from allocwatch.model.audit.facts import Facts, Figures, UncheckedError, Verdict
from allocwatch.model.budgets.eviction import DISK_BYTES
from allocwatch.model.budgets.kubelet import RESERVATIONS, threshold
from allocwatch.model.budgets.node import Resource
from allocwatch.model.findings.figures import listed
from allocwatch.model.samples.weights import Contention, contention

#: Under contention, daemons should get this much of their reservation and pods of Allocatable.
DAEMONS_GET, PODS_GET = 0.9, 0.75
#: Daemons over their CPU for less than this many seconds may only be starting a pod.
SUSTAINED_SECONDS = 30
OVERSIZED_SHARE, OVERSIZED_BYTES = 0.25, 2**30
_DEFAULT_THRESHOLD = 100 * 2**20


def no_reservation(facts: Facts) -> Verdict | None:
    cpu, memory = facts.node.reserved.cpu, facts.node.reserved.memory
    if facts.settings is None:
        # What a Node holds back includes the eviction threshold.
        if cpu is None or memory is None or (memory > _DEFAULT_THRESHOLD and not cpu):
            facts.need_settings()
        memory = max(0, (memory or 0) - _DEFAULT_THRESHOLD)
    if cpu or memory:
        return None
    if cpu is None or memory is None:
        raise UncheckedError("a reservation is not known; give its value, or --node")
    return Verdict("warning", {"reserved_cpu": cpu, "reserved_memory": memory})


def no_memory_eviction(facts: Facts) -> Verdict | None:
    # A Node that holds back no memory at all cannot have a threshold.
    evident = facts.settings is None and facts.node.reserved.memory == 0
    if not evident and (
        facts.need_settings().soft_memory_eviction or facts.node.eviction.memory != 0
    ):
        return None
    return Verdict("warning", _hard_thresholds(facts))


def _hard_thresholds(facts: Facts) -> Figures:
    return {"eviction_hard": ",".join(f"{k}<{v}" for k, v in facts.node.eviction_hard.items())}


def no_disk_eviction(facts: Facts) -> Verdict | None:
    if facts.settings is None and facts.node.reserved.ephemeral_storage == 0:
        return Verdict("warning", _hard_thresholds(facts) | {"known_from": "node"})
    settings = facts.need_settings()
    given = (*settings.eviction_hard.items(), *settings.eviction_soft.items())
    if any(name in DISK_BYTES and threshold(name, value, None) != 0 for name, value in given):
        return None
    return Verdict("warning", _hard_thresholds(facts) | {"known_from": "settings"})


def cpu_contention(facts: Facts) -> Contention | None:
    """None also where the daemons have CPUs to themselves, whatever the weights."""
    layout = facts.layout
    if layout is None or layout.kubepods is None or facts.node.strict_cpu_reservation:
        return None
    busy = [each.cgroup for each in facts.daemons]
    busy += map(layout.locate, ("/system.slice", "/system"))
    if facts.settings:
        busy += filter(None, map(facts.reserved_cgroup, RESERVATIONS))
    weights = {path: each.weight for path, each in layout.cgroups.items() if each.weight}
    return contention(weights, layout.kubepods, busy, layout.top)


def _split(split: Contention, capacity: float) -> Figures:
    return {
        "pods_share": round(split.pods_share, 4),
        "pods_cores": round(capacity * split.pods_share, 3),
        "daemons_cores": round(capacity * (1 - split.pods_share), 3),
        "pods_weight": split.pods_weight,
        "daemons_weight": sum(split.rivals.values()),
        **{f"weight:{path}": weight for path, weight in split.rivals.items()},
    }


def _cpu(facts: Facts) -> tuple[float, float]:
    capacity, allocatable = facts.node.capacity.cpu, facts.node.allocatable.cpu
    if capacity is None or allocatable is None:
        raise UncheckedError("Allocatable CPU is not known; give --node or --kubelet-config")
    return capacity, allocatable


def cpu_not_capped(facts: Facts) -> Verdict | None:
    capacity, allocatable = _cpu(facts)
    layout, split = facts.layout, cpu_contention(facts)
    quota = layout.cgroups[layout.kubepods].quota if layout and layout.kubepods else None
    if facts.node.strict_cpu_reservation or min(capacity, quota or math.inf) <= allocatable:
        return None
    return Verdict(
        "info",
        {
            "capacity": capacity,
            "allocatable": allocatable,
            **(_split(split, capacity) if split else {}),
        },
    )


def cpu_weight_mismatch(facts: Facts) -> Verdict | None:
    if facts.node.strict_cpu_reservation:
        return None
    capacity, allocatable = _cpu(facts)
    facts.need_kubepods()
    split = cpu_contention(facts)
    if split is None:
        raise UncheckedError("the CPU weights of kubepods and of the daemons cannot be read")
    pods, reserved = capacity * split.pods_share, capacity - allocatable
    daemons = capacity - pods
    if daemons >= reserved * DAEMONS_GET and pods >= allocatable * PODS_GET:
        return None
    return Verdict(
        "warning",
        {"reserved": round(reserved, 3), "allocatable": allocatable, **_split(split, capacity)},
    )


def _daemon_memory(facts: Facts) -> tuple[float, float]:
    used, reserved = facts.need_use().daemons("memory"), facts.node.reserved.memory
    if reserved is None:
        raise UncheckedError("the reservations are not known; give --node or --kubelet-config")
    if used is None:
        raise UncheckedError("the daemons' memory cannot be read")
    return used, reserved


def _blamed(facts: Facts, resource: Resource) -> str:
    over = facts.need_use().report.over(resource)
    return listed(each.title for each in over if each.slice != "kubepods" and each.kind != "other")


def reservation_exceeded(facts: Facts) -> Verdict | None:
    """A reservation of 0 is `no-reservation`'s to report, unless CPU alone is reserved."""
    memory, reserved = _daemon_memory(facts)
    use, reserved_cpu = facts.need_use(), facts.node.reserved.cpu
    cpu = use.daemons("cpu")
    over: Figures = {}
    if memory > reserved and (reserved or reserved_cpu):
        over["memory_by"] = _blamed(facts, "memory")
    if cpu and reserved_cpu and use.seconds and cpu > reserved_cpu:
        over["cpu_by"] = _blamed(facts, "cpu")
    if not over:
        return None
    seconds = round(use.seconds or 0, 1)
    return Verdict(
        "warning" if "memory_by" in over or seconds >= SUSTAINED_SECONDS else "info",
        {"memory": memory, "reserved_memory": reserved, "cpu": cpu, "reserved_cpu": reserved_cpu}
        | {"seconds": seconds, **over},
    )


def reservation_oversized(facts: Facts) -> Verdict | None:
    """Only a hint: one moment says nothing of the daemons' peak."""
    used, reserved = _daemon_memory(facts)
    if used >= reserved * OVERSIZED_SHARE or reserved - used < OVERSIZED_BYTES:
        return None
    return Verdict("info", {"memory": used, "reserved_memory": reserved})
