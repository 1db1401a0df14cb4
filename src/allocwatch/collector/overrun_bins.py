"""Reduces every consumer's 100 ms bins to what a sample needs to carry."""

from collections.abc import Mapping

from allocwatch.collector.consumers import ConsumerCounters
from allocwatch.kernel import bins
from allocwatch.model.budgets.node import NodeInfo
from allocwatch.model.measuring.bursts import bins_over
from allocwatch.model.samples.consumer_id import SLICES, Slice
from allocwatch.model.samples.sample import OverrunBins
from allocwatch.model.totals.episodes import POOLS, pool_of

_NS_PER_MS = 1_000_000


def find_overrun_bins(
    rings: Mapping[ConsumerCounters, int], numbers: range, node: NodeInfo
) -> tuple[dict[Slice, tuple[int, ...]], tuple[OverrunBins, ...]]:
    """Each slice's milliseconds by bin, and who used what while a pool was over its budget."""
    sums = dict.fromkeys(SLICES, 0)
    for consumer, ring in rings.items():
        sums[consumer.who.slice] += ring

    def in_ms(ring: int) -> tuple[int, ...]:
        return tuple(
            round(ns / _NS_PER_MS) for ns in bins.series(ring, numbers.start, len(numbers))
        )

    by_slice = {name: in_ms(ring) for name, ring in sums.items()}
    pools = (
        (by_slice["kubepods"], node.allocatable.cpu),
        (in_ms(sums["kube"] + sums["system"]), node.reserved.cpu),
    )
    spells = []
    for pool, (series, budget) in zip(POOLS, pools, strict=True):
        for first, length in bins_over(series, budget) if budget is not None else ():
            mask = bins.mask(numbers.start + first, length)
            used = {
                consumer.key: ms
                for consumer, ring in rings.items()
                if pool_of(consumer.who) == pool
                and (ms := round(bins.total(ring & mask) / _NS_PER_MS))
            }
            spells.append(OverrunBins(pool, first, length, used))
    return by_slice, tuple(spells)
