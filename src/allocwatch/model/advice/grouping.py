"""Which nodes get one recommendation together."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Literal

from allocwatch.model.advice.demand import Demand
from allocwatch.model.budgets.node import NodeInfo

GroupBy = Literal["pool", "instance-type"]


def size_of(node: NodeInfo) -> tuple[float, int]:
    """Machines that are sold as one size differ by a few percent in the memory that they have."""
    return node.capacity.cpu or 0, round(2 * math.log2(max(1, node.capacity.memory or 0)))


def grouped(nodes: Iterable[Demand], by: GroupBy) -> list[tuple[str | None, list[Demand]]]:
    """Each with its name. No group spans two clusters or two sizes, so a name can repeat."""
    groups: dict[tuple[str, str, tuple[float, int]], list[Demand]] = defaultdict(list)
    for each in nodes:
        name = (each.node.pool if by == "pool" else None) or each.node.instance_type
        groups[each.cluster or "", name or "", size_of(each.node)].append(each)
    return [(key[1] or None, groups[key]) for key in sorted(groups)]
