"""From a node's capacity down to the largest pod that still fits. This is `explain`'s JSON."""

from collections.abc import Sequence

from msgspec import Struct

from allocwatch.model.budgets import eviction
from allocwatch.model.budgets.allocatable import less, withheld_for_eviction
from allocwatch.model.budgets.changes import config_of, knows_settings
from allocwatch.model.budgets.eviction import Margin
from allocwatch.model.budgets.kubelet import Reservation, Settings
from allocwatch.model.budgets.node import (
    RESOURCES,
    Filesystem,
    NodeInfo,
    Requested,
    Resource,
    Resources,
)
from allocwatch.model.budgets.precedence import Layer, Source, sources
from allocwatch.model.measuring.use import Use

#: What holds a line: each is a "hard limit", a "weight", "eviction" or "nothing".
Enforcers = tuple[str, ...]
_NOTHING: Enforcers = ("nothing",)


class Steps(Struct, frozen=True, kw_only=True):
    """One resource, in cores, bytes or tasks."""

    capacity: float | None
    kube_reserved: float | None
    system_reserved: float | None
    eviction: float | None
    #: The three above together, where only their sum is known.
    held_back: float | None
    hugepages: float | None
    allocatable: float | None
    kube_system_requests: float | None
    other_requests: float | None
    #: The two above together.
    requests: float | None
    largest_pod: float | None
    #: These two are by the names of the fields above, and leave out what is not known.
    enforced_by: dict[str, Enforcers]
    used: dict[str, float]


class Explanation(Struct, frozen=True, kw_only=True):
    name: str | None
    resources: dict[Resource, Steps]
    pods: int | None
    max_pods: int | None
    filesystem: Filesystem | None
    #: Bytes that can still be written to it before the kubelet evicts.
    filesystem_headroom: int | None
    #: Each threshold whose signal could be measured.
    eviction: tuple[Margin, ...] = ()
    origins: dict[str, str]
    #: Where each setting came from, and what it overrode.
    settings: tuple[Source, ...] = ()
    notes: tuple[str, ...]


def explain(
    node: NodeInfo,
    settings: Settings | None,
    requested: Requested | None = None,
    use: Use | None = None,
    filesystem: Filesystem | None = None,
    layers: Sequence[Layer] = (),
) -> Explanation:
    settings = settings or _settings_of(node)
    disks = eviction.margins(node, eviction.observe_disks(filesystem))
    return Explanation(
        name=node.name,
        resources={each: _steps(each, node, settings, requested, use) for each in RESOURCES},
        pods=requested.pods if requested else None,
        max_pods=node.max_pods,
        filesystem=filesystem,
        filesystem_headroom=eviction.disk_headroom(disks),
        eviction=use.report.machine.eviction if use else disks,
        origins=node.origins,
        settings=sources(layers),
        notes=node.notes,
    )


def _settings_of(node: NodeInfo) -> Settings | None:
    """An agent's samples have the node's budgets, and not the settings that gave them."""
    if not knows_settings(node):
        return None
    unevicted = less(node.capacity, node.reserved, Resources(0, node.hugepages or 0, 0, 0))
    return Settings(
        kube_reserved=node.kube_reserved,
        system_reserved=node.system_reserved,
        eviction_hard=config_of(node)["evictionHard"],
        ignore_eviction=bool(node.eviction.memory) and unevicted.memory == node.allocatable.memory,
        enforce=(*["pods"] * node.pods_enforced, *node.enforced),
        kube_reserved_cgroup=node.kube_reserved_cgroup,
        system_reserved_cgroup=node.system_reserved_cgroup,
    )


def _steps(
    resource: Resource,
    node: NodeInfo,
    settings: Settings | None,
    requested: Requested | None,
    use: Use | None,
) -> Steps:
    # No pod can request PIDs.
    asked = requested if requested and resource != "pid" else Requested(Resources(), Resources())
    largest = less(node.allocatable, asked.total).of(resource)
    if largest and asked.pods and node.max_pods and asked.pods >= node.max_pods:
        largest = 0
    evicted = withheld_for_eviction(node.capacity, settings) if settings else Resources()
    return Steps(
        capacity=node.capacity.of(resource),
        kube_reserved=node.kube_reserved.of(resource),
        system_reserved=node.system_reserved.of(resource),
        eviction=evicted.of(resource),
        held_back=None if settings else node.reserved.of(resource),
        hugepages=node.hugepages if resource == "memory" else None,
        allocatable=node.allocatable.of(resource),
        kube_system_requests=asked.kube_system.of(resource),
        other_requests=less(asked.total, asked.kube_system).of(resource),
        requests=asked.total.of(resource),
        largest_pod=largest,
        enforced_by=_enforcers(resource, node, settings),
        used=_used(resource, use) if use else {},
    )


def _enforcers(
    resource: Resource, node: NodeInfo, settings: Settings | None
) -> dict[str, Enforcers]:
    # A request is a weight for CPU. For the rest, only the scheduler counts it.
    request = ("weight",) if resource == "cpu" else _NOTHING
    found = dict.fromkeys(("kube_system_requests", "other_requests", "requests"), request)
    if resource == "memory":
        found["hugepages"] = ("hard limit",)
    if resource == "cpu":
        found["allocatable"] = ("weight",)
    elif resource == "ephemeral-storage":
        found["allocatable"] = _NOTHING
    if settings is None:
        return found
    evicts = node.eviction.of(resource) != 0
    found |= {
        "kube_reserved": _reservation(resource, settings, "kube"),
        "system_reserved": _reservation(resource, settings, "system"),
        "eviction": ("eviction",) if evicts else _NOTHING,
    }
    if "pods" not in settings.enforce or not settings.cgroups_per_qos:
        found["allocatable"] = _NOTHING
    elif resource == "memory":
        found["allocatable"] = ("eviction", "hard limit") if evicts else ("hard limit",)
    elif resource == "pid":
        found["allocatable"] = ("hard limit",)
    return found


def _reservation(resource: Resource, settings: Settings, which: Reservation) -> Enforcers:
    how = settings.enforcement(which)
    if not (how and settings.named(which) and settings.reserved(which).of(resource)):
        return _NOTHING
    if resource == "cpu":
        return ("weight",)
    return ("hard limit",) if how == "full" and resource != "ephemeral-storage" else _NOTHING


def _used(resource: Resource, use: Use) -> dict[str, float]:
    pods = use.summed(resource, lambda each: each.slice == "kubepods")
    figures = {"allocatable": pods}
    if resource != "ephemeral-storage":
        figures |= {
            "kube_reserved": use.summed(resource, lambda each: each.slice == "kube"),
            "system_reserved": use.summed(resource, lambda each: each.slice == "system"),
            "held_back": use.daemons(resource),
        }
    if all(each.namespace for each in use.report.consumers if each.kind == "pod"):
        figures |= {
            "kube_system_requests": use.summed(
                resource, lambda each: each.namespace == "kube-system"
            ),
            "other_requests": use.summed(
                resource, lambda each: each.namespace not in (None, "kube-system")
            ),
        }
    return {line: figure for line, figure in figures.items() if figure is not None}
