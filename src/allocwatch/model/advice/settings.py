"""Recommended figures as the fields of a KubeletConfiguration."""

from msgspec import structs

from allocwatch.model.advice.fit import Values
from allocwatch.model.budgets import numa
from allocwatch.model.budgets.allocatable import first_known
from allocwatch.model.budgets.changes import config_of, quantities
from allocwatch.model.budgets.eviction import MEMORY
from allocwatch.model.budgets.kubelet import RESERVATIONS, Config
from allocwatch.model.budgets.node import NodeInfo, Resources
from allocwatch.model.budgets.quantity import spell


def settings_for(node: NodeInfo, values: Values) -> Config:
    """A new map replaces the old one, so each repeats what it does not change."""
    config: Config = {}
    held_back = eviction = values.eviction or node.eviction.memory or 0
    for which, now in zip(RESERVATIONS, (node.kube_reserved, node.system_reserved), strict=True):
        kept = Resources(*(figure or None for figure in structs.astuple(now)))
        reserved = first_known(values.reserved(which), kept)
        config[f"{which}Reserved"] = quantities(reserved)
        held_back += reserved.memory or 0
    config["evictionHard"] = config_of(node)["evictionHard"]
    # reservedMemory must match to the byte, which a percentage does on one size of node only.
    if eviction and (eviction != node.eviction.memory or node.reserved_memory):
        config["evictionHard"][MEMORY] = spell("memory", eviction)
    # A recording can hold anything for a NUMA node's number.
    if node.reserved_memory and all(
        name.isdecimal() and len(name) < 5 for name in node.reserved_memory
    ):
        config["reservedMemory"] = [
            {"numaNode": int(name), "limits": limits}
            for name, limits in numa.scaled(node.reserved_memory, held_back).items()
        ]
    return {name: value for name, value in config.items() if value}
