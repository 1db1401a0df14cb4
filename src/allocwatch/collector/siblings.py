"""The weights of the daemons that the kubelet or the runtime waited behind."""

from posixpath import dirname

from allocwatch.collector.consumers import ConsumerCounters, Consumers
from allocwatch.collector.meter import Holders
from allocwatch.kernel.cgroupfs import Hierarchy
from allocwatch.model.samples.weights import unit_weight
from allocwatch.model.thresholds import MIN_SHARE


def sibling_weights(
    waiter: ConsumerCounters, holders: Holders, consumers: Consumers, cpu: Hierarchy | None
) -> dict[str, int]:
    """Each one's CPUWeight=, by key. A weight counts only among the units of one slice."""
    if not (cpu and waiter.critical and waiter.place):
        return {}
    found, least = {}, MIN_SHARE * sum(holders.largest.values())
    for key, us in holders.largest.items():
        holder = consumers.members[key]
        if us < least or holder.critical or holder.who.kind != "daemon" or not holder.place:
            continue
        path = holder.place.owner
        if dirname(path) == dirname(waiter.place.owner) and (weight := cpu.cpu_weight(path)):
            found[key] = unit_weight(weight, cpu.v2)
    return found
