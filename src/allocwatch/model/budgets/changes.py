"""A node's budgets under other settings than it has."""

from msgspec.structs import replace

from allocwatch.model.budgets.allocatable import Capacity, Kubelet, describe
from allocwatch.model.budgets.kubelet import DEFAULT_EVICTION, Config, Settings
from allocwatch.model.budgets.node import RESOURCES, NodeInfo, Resources
from allocwatch.model.budgets.quantity import spell

#: What is known of the node apart from its kubelet's settings.
_KEPT = (
    *("name", "pool", "instance_type", "provider", "distribution", "provisioner"),
    *("unused_runtimes", "eviction_counts_hugepages"),
)


def quantities(figures: Resources) -> dict[str, str]:
    return {name: spell(name, v) for name in RESOURCES if (v := figures.of(name)) is not None}


def knows_settings(node: NodeInfo) -> bool:
    return node.eviction.memory is not None


def config_of(node: NodeInfo) -> Config:
    """The settings that give a node its budgets; a default kubelet's where they are unknown."""
    hard = dict(node.eviction_hard) if knows_settings(node) else dict(DEFAULT_EVICTION)
    if node.eviction.memory:
        hard.setdefault("memory.available", spell("memory", node.eviction.memory))
    strict = {
        "cpuManagerPolicy": "static",
        "cpuManagerPolicyOptions": {"strict-cpu-reservation": "true"},
    }
    return {
        **(strict if node.strict_cpu_reservation else {}),
        "kubeReserved": quantities(node.kube_reserved),
        "systemReserved": quantities(node.system_reserved),
        "reservedSystemCPUs": node.reserved_cpus,
        "evictionHard": hard,
        "evictionSoft": node.eviction_soft,
        "evictionSoftGracePeriod": node.eviction_soft_grace_period,
        "enforceNodeAllocatable": [*["pods"] * node.pods_enforced, *node.enforced],
        "kubeReservedCgroup": node.kube_reserved_cgroup,
        "systemReservedCgroup": node.system_reserved_cgroup,
    }


def under(node: NodeInfo, settings: Settings, origin: str) -> NodeInfo:
    capacity = Capacity(
        node.origins.get("capacity", ""), node.capacity, node.hugepages, node.max_pods
    )
    changed = describe(given=capacity, kubelet=Kubelet(origin, settings, given=True))
    return replace(changed, **{name: getattr(node, name) for name in _KEPT})
