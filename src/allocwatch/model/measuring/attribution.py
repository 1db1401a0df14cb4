"""The attribution rule: whose is an overrun? One rule for every resource and level."""

from collections.abc import Mapping
from typing import NamedTuple

from allocwatch.model.budgets.node import NodeInfo, Resource


class Split(NamedTuple):
    overrun: float
    #: The claimants whose part is not 0.
    parts: dict[str, float]
    #: By how much use within entitlements alone exceeds the budget. It blames no claimant.
    overcommitted: float = 0


def split(budget: float, used: Mapping[str, float], entitled: Mapping[str, float]) -> Split:
    """Everyone keeps their entitlement, and the rest of the budget is shared max-min fairly.

    A claimant's part is what it used beyond its entitlement and that common level.
    """
    overrun = sum(used.values()) - budget
    if overrun <= 0:
        return Split(0, {})
    excess = {key: over for key, use in used.items() if (over := use - entitled.get(key, 0)) > 0}
    total = sum(excess.values())
    if total <= overrun:
        return Split(overrun, excess, overrun - total)
    # Lower the level from the top until what stands above it is the overrun.
    ranked = [*sorted(excess.values(), reverse=True), 0]
    above = level = 0.0
    for count in range(1, len(ranked)):
        above += ranked[count - 1]
        level = max(0, (above - overrun) / count)
        if level >= ranked[count]:
            break
    return Split(overrun, {key: over - level for key, over in excess.items() if over > level})


def split_daemons(
    node: NodeInfo, resource: Resource, kube: Mapping[str, float], system: Mapping[str, float]
) -> Split | None:
    """The kubelet subtracts the sum of both reservations, so daemons claim that sum together."""
    budget = node.reserved.of(resource)
    if budget is None:
        return None
    for_kube, for_system = node.kube_reserved.of(resource), node.system_reserved.of(resource)
    if not (for_kube and for_system):
        return split(budget, {**kube, **system}, {})
    totals = {"kube": sum(kube.values()), "system": sum(system.values())}
    slices = split(for_kube + for_system, totals, {"kube": for_kube, "system": for_system})
    parts: dict[str, float] = {}
    for name, used in (("kube", kube), ("system", system)):
        if name in slices.parts:
            parts |= split(totals[name] - slices.parts[name], used, {}).parts
    return Split(slices.overrun, parts)
