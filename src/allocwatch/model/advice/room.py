"""Whether a recommendation leaves a node that is still of use to pods."""

import math

from msgspec import Struct

from allocwatch.model.advice.fit import Fit
from allocwatch.model.advice.sizing import MI
from allocwatch.model.budgets.node import NodeInfo, Resource

#: Pods must keep this part of a node, or else no less than they have today.
PODS_KEEP = 0.25


class NoRoom(Struct, frozen=True, kw_only=True):
    resource: Resource
    #: Without hugepages.
    capacity: float | None
    #: What would be left for pods.
    allocatable: float
    #: The highest maxPods that leaves enough, if that is no fewer than the pods that were seen.
    max_pods: int | None = None


def no_room(
    resource: Resource, fit: Fit | None, node: NodeInfo, per_pod: float, pods_seen: int
) -> NoRoom | None:
    """`per_pod` is what the figures hold for each pod that the node may hold."""
    whole = node.capacity.of(resource)
    if whole and resource == "memory":
        whole -= node.hugepages or 0
    if not fit:
        return None
    lack = min(PODS_KEEP * (whole or 0), fit.allocatable_now) - fit.allocatable
    if lack <= 0 < fit.allocatable:
        return None
    most = 0
    if per_pod and node.max_pods:
        # Each of the two reservations is rounded up.
        rounding = 2 * (MI if resource == "memory" else 0.001)
        most = node.max_pods - math.ceil((lack + rounding) / per_pod)
    return NoRoom(
        resource=resource,
        capacity=whole,
        allocatable=max(0, fit.allocatable),
        max_pods=most if most >= max(1, pods_seen) else None,
    )
