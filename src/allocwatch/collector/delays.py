"""Who delayed whom: from pairs of cgroups to consumers and slices."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from msgspec import Struct

from allocwatch.collector.consumers import ConsumerCounters
from allocwatch.collector.meter import Holders
from allocwatch.kernel import abi
from allocwatch.model.samples.consumer_id import SLICES, Slice
from allocwatch.model.samples.sample import MAX_HOLDERS

#: The kubelet and the runtime keep more: their culprit may not be among their largest holders.
MAX_HOLDERS_OF_CRITICAL = 20
#: A waiter that waited less than this in all keeps none.
_MIN_NS = 1_000_000
_MIN_WORKLOAD_SHARE = 0.05
#: A holder or workload that was seen less often is not named: chance could have put it first.
_MIN_SAMPLES = 5
#: Each CPU looks a holder up about once in so many instants of the grid, which is a millisecond.
MIN_PERIOD = 4
_MOST_PAIRS = abi.MAX_PAIRS * 7 // 8


class Sampled(Struct, frozen=True, gc=False):
    """How often a waiter's holder was looked up, and the time that this stands for."""

    samples: int = 0
    ns: int = 0


def next_period(period: int, pairs: int, samples: int) -> int:
    """Many CPUs or a long interval would fill the map of pairs, so they get fewer samples."""
    if pairs >= abi.MAX_PAIRS:
        # How many did not fit is unknown, but a sample makes one pair at the most.
        return period << max(1, (samples // _MOST_PAIRS).bit_length())
    if pairs > _MOST_PAIRS:
        return period * 2
    return max(MIN_PERIOD, period // 2) if 2 * pairs < _MOST_PAIRS else period


def tally_delays(
    pairs: Iterable[tuple[int, int, int]],
    members: Mapping[int, ConsumerCounters],
    waited_ns: Mapping[ConsumerCounters, int],
    sampled: Mapping[ConsumerCounters, Sampled] | None = None,
) -> tuple[dict[str, Holders], dict[Slice, dict[str, int]]]:
    """Microseconds by waiter and holder, for consumers and for slices.

    The pairs of a waiter in `sampled` only give the split of its wait, and are scaled to that.
    """
    held: dict[ConsumerCounters, dict[ConsumerCounters, int]] = defaultdict(dict)
    forgotten: dict[ConsumerCounters, int] = defaultdict(int)
    consumer_of = members.get
    for waiter_id, holder_id, ns in pairs:
        waiter, holder = consumer_of(waiter_id), consumer_of(holder_id)
        if waiter and holder:
            holders = held[waiter]
            holders[holder] = holders.get(holder, 0) + ns
        elif waiter and holder_id == abi.FORGOTTEN:
            forgotten[waiter] += ns

    by_slice: dict[Slice, dict[str, float]] = {name: defaultdict(float) for name in SLICES}
    by_consumer = {}
    for consumer in held.keys() | forgotten.keys():
        holders, unnamed = held[consumer], forgotten[consumer]
        found = sum(holders.values()) + unnamed
        scale, least = 1.0, 0.0
        if sampled and (drawn := sampled.get(consumer)) and drawn.samples:
            # The pairs are read a little after the accounts, and so can hold more.
            scale = waited_ns[consumer] / max(drawn.ns, found)
            least = _MIN_SAMPLES * drawn.ns / drawn.samples
        totals = by_slice[consumer.who.slice]
        for other, ns in holders.items():
            totals[other.who.slice] += ns * scale
        if found * scale >= _MIN_NS:
            listed, replicas = _largest(consumer, holders, least)
            by_consumer[consumer.key] = Holders(
                largest={holder.key: int(ns * scale / 1000) for holder, ns in listed.items()},
                others=int((found - sum(listed.values())) * scale / 1000),
                replicas={holder.key: int(ns * scale / 1000) for holder, ns in replicas.items()},
            )

    for name, totals in by_slice.items():
        waited = sum(ns for consumer, ns in waited_ns.items() if consumer.who.slice == name)
        totals["unknown"] = max(0, waited - sum(totals.values()))
    return by_consumer, {
        name: {holder: int(ns / 1000) for holder, ns in totals.items() if ns >= 1000}
        for name, totals in by_slice.items()
    }


def _largest(
    waiter: ConsumerCounters, holders: dict[ConsumerCounters, int], least: float
) -> tuple[dict[ConsumerCounters, int], dict[ConsumerCounters, int]]:
    """The holders to list, and for some of them the time behind their unlisted replicas.

    Also listed are the waiter itself, and a pod of each workload whose many small pods add up.
    """
    most = MAX_HOLDERS_OF_CRITICAL if waiter.critical else MAX_HOLDERS
    ranked = sorted(holders, key=holders.__getitem__, reverse=True)
    listed = {holder: holders[holder] for holder in ranked[:most] if holders[holder] >= least}
    if waiter in holders:
        listed[waiter] = holders[waiter]
    replicas = {}
    if len(listed) < len(holders):
        workloads: dict[tuple[str | None, str], list[ConsumerCounters]] = defaultdict(list)
        for holder in ranked:
            if holder.who.workload and holder is not waiter:
                workloads[holder.who.namespace, holder.who.workload].append(holder)
        worth = _MIN_WORKLOAD_SHARE * sum(holders.values())
        for first, *rest in workloads.values():
            unlisted = sum([holders[pod] for pod in rest if pod not in listed])
            if unlisted >= worth and holders[first] + unlisted >= least:
                listed[first], replicas[first] = holders[first], unlisted
    return listed, replicas
