"""What a node's provider would reserve on it."""

from allocwatch.model.advice.fit import Values
from allocwatch.model.advice.sizing import MI
from allocwatch.model.budgets.eviction import MEMORY
from allocwatch.model.budgets.kubelet import RESERVATIONS, threshold
from allocwatch.model.budgets.node import NodeInfo, Resources
from allocwatch.model.budgets.providers import provider_settings

#: A maxPods that says nothing of the instance type: managed node groups cap it at these.
_EKS_POD_CAPS = (None, 110, 250)


def provider_default(provider: str, node: NodeInfo) -> Values | None:
    if not (node.capacity.cpu and node.capacity.memory):
        return None
    settings = provider_settings(provider, node.capacity, node.max_pods)
    kube, system = (settings.reserved(which) for which in RESERVATIONS)
    amazon_linux = provider == "eks" and node.distribution != "bottlerocket"
    return Values(
        kube_reserved=Resources(kube.cpu, _eks_memory(node, kube) if amazon_linux else kube.memory),
        system_reserved=Resources(system.cpu, system.memory),
        eviction=threshold(MEMORY, settings.eviction_hard[MEMORY], node.capacity.memory),
    )


def _eks_memory(node: NodeInfo, by_max_pods: Resources) -> int | None:
    """nodeadm reserves for the pods that the instance type has addresses for, not for maxPods."""
    now = node.kube_reserved.memory or 0
    pods, rest = divmod(now - 255 * MI, 11 * MI)
    if pods > 0 and not rest:
        return now
    return None if node.max_pods in _EKS_POD_CAPS else by_max_pods.memory
