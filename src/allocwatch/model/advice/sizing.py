"""From measured demand to one figure for a setting, with the evidence for it."""

import math
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from msgspec import Struct

from allocwatch.model.advice.demand import Demand
from allocwatch.model.advice.pod_cost import PodCost, pod_cost
from allocwatch.model.budgets.kubelet import Reservation

MI = 2**20
#: The kubelet looks for memory pressure this often, so the threshold must last that long.
EVICTION_SECONDS = 10
_MIN_THRESHOLD = 100 * MI
#: Past this share of the node, a threshold costs more than the OOM kills that it saves.
_MAX_THRESHOLD = 0.05
_MIN_CORES = 0.01


class Spread(Struct, frozen=True, kw_only=True):
    """Of the node that sets the figure."""

    node: str | None
    mean: float
    p50: float
    p95: float
    p99: float
    peak: float
    #: What the margin is added to: one of the figures above, plus `for_more_pods`.
    basis: float
    #: The pods that ran at that figure, what one costs, and what the rest up to maxPods would add.
    pods: int | None = None
    pod_cost: PodCost | None = None
    for_more_pods: float = 0
    #: The peak of one part: of CPU, what starved daemons waited for; of memory, the kernel's.
    of_which: float | None
    #: The nodes that needed more, and that were left out as outliers.
    outliers: tuple[str | None, ...] = ()


class _Candidate(NamedTuple):
    demand: Demand
    values: Sequence[float]
    figure: float
    part: Sequence[float] = ()
    pods: float | None = None


def percentile(ranked: Sequence[float], share: float) -> float:
    return ranked[_rank(len(ranked), share)]


def _rank(count: int, share: float) -> int:
    return math.ceil(count * share - 1e-9) - 1


def cpu_spread(nodes: Sequence[Demand], slice_: Reservation) -> Spread | None:
    """CPU can be borrowed for a moment, so its peaks need no room. Its mean always does."""

    def candidate(each: Demand, values: Sequence[float]) -> _Candidate:
        counts = (each.pod_count.at(time) for time in each.times[slice_, "cpu"])
        pods = median(count or 0 for count in counts) if each.pod_count.changes else None
        figure = max(percentile(sorted(values), 0.95), sum(values) / len(values))
        return _Candidate(each, values, figure, each.series[slice_, "unmet"], pods)

    found = [candidate(each, values) for each in nodes if (values := each.series[slice_, "cpu"])]
    return _spread(found, pod_cost(nodes, slice_, "cpu"))


def memory_spread(nodes: Sequence[Demand], slice_: Reservation) -> Spread | None:
    """Memory that is short for a moment is an OOM kill, so the peak counts."""
    found = [
        _Candidate(each, values, peak, each.series[slice_, "kernel"], each.pod_count.at(time))
        for each in nodes
        if (values := each.series[slice_, "memory"])
        for peak, time in [memory_peak(each, slice_)]
    ]
    return _spread(found, pod_cost(nodes, slice_, "memory"))


def memory_peak(demand: Demand, slice_: Reservation) -> tuple[float, float]:
    """Bytes, and when."""
    held, times = demand.series[slice_, "memory"], demand.times[slice_, "memory"]
    return max(zip(held, times, strict=True), default=(0, 0))


def growth_spread(nodes: Sequence[Demand]) -> Spread | None:
    """Bytes that the pods gained between two of the kubelet's checks."""
    gains = ((each, [rate * EVICTION_SECONDS for rate in each.growth]) for each in nodes)
    return _spread([_Candidate(each, values, max(values)) for each, values in gains if values])


def _spread(candidates: list[_Candidate], cost: PodCost | None = None) -> Spread | None:
    """The 95th percentile of nodes, so that one leaking daemon does not tax a large pool."""

    def for_more_pods(each: _Candidate) -> float:
        most = each.demand.node.max_pods
        return (
            cost.each * max(0, most - each.pods) if cost and most and each.pods is not None else 0
        )

    def basis(each: _Candidate) -> float:
        return each.figure + for_more_pods(each)

    if not candidates:
        return None
    candidates.sort(key=basis)
    chosen = candidates[_rank(len(candidates), 0.95)]
    ranked = sorted(chosen.values)
    return Spread(
        node=chosen.demand.node.name,
        mean=sum(ranked) / len(ranked),
        p50=percentile(ranked, 0.5),
        p95=percentile(ranked, 0.95),
        p99=percentile(ranked, 0.99),
        peak=ranked[-1],
        basis=basis(chosen),
        pods=None if chosen.pods is None else round(chosen.pods),
        pod_cost=cost,
        for_more_pods=for_more_pods(chosen),
        of_which=max(chosen.part, default=None),
        outliers=tuple(
            c.demand.node.name for c in reversed(candidates) if basis(c) > basis(chosen)
        ),
    )


def cores_for(spread: Spread, margin: float) -> float:
    wanted = math.ceil(round(spread.basis * (1 + margin) * 1000, 3)) / 1000
    return max(_MIN_CORES, wanted) if wanted else 0


def bytes_for(spread: Spread, margin: float) -> int:
    return math.ceil(round(spread.basis * (1 + margin) / MI, 6)) * MI


def threshold_for(growth: Spread, margin: float, capacity: int | None, now: int | None) -> int:
    """Never less than today's: a calm week does not show that a lower one is safe."""
    most = int(capacity * _MAX_THRESHOLD) // MI * MI if capacity else 0
    return max(_MIN_THRESHOLD, now or 0, min(bytes_for(growth, margin), most))
