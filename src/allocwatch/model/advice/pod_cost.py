"""What one more pod costs the daemons, so that a reservation holds for a full node."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import correlation, linear_regression, median

from msgspec import Struct

from allocwatch.model.advice.demand import Demand, Measure
from allocwatch.model.budgets.kubelet import Reservation

#: Bytes, where the data cannot tell. The first is what EKS reserves. On a real node with
#: containerd, an idle pod cost the kube slice 7Mi and the system slice 1.4Mi.
_ASSUMED: dict[Reservation, int] = {"kube": 11 * 2**20, "system": 2 * 2**20}
#: The daemons' use follows a change in the number of pods with a delay.
_SETTLES_SECONDS = 60
#: The number must have varied by this many pods, and this part of its highest. Over less, the
#: daemons' own ups and downs would pass for the pods' cost.
_MIN_RANGE, _MIN_RANGE_PART = 10, 0.25
_MIN_CORRELATION = 0.8


class PodCost(Struct, frozen=True):
    #: In cores or bytes.
    each: float
    measured: bool


def pod_cost(nodes: Sequence[Demand], slice_: Reservation, measure: Measure) -> PodCost | None:
    """The slope of use over the number of pods, within one node or between nodes."""
    points = [point for each in nodes for point in _levels(each, slice_, measure)]
    if not points:
        return None
    counts, levels = zip(*points, strict=True)
    most = max(counts)
    # A pod cannot cost more than its share of all that is used.
    share = max(level for count, level in points if count == most) / max(1, most)
    varied = most - min(counts) >= max(_MIN_RANGE, most * _MIN_RANGE_PART) and len(set(levels)) > 1
    if varied and correlation(counts, levels) >= _MIN_CORRELATION:
        return PodCost(min(share, linear_regression(counts, levels).slope), measured=True)
    return PodCost(min(share, _ASSUMED[slice_]), measured=False) if measure == "memory" else None


def _levels(demand: Demand, slice_: Reservation, measure: Measure) -> list[tuple[float, float]]:
    """The usual use at each number of pods."""
    settled: dict[float, list[float]] = defaultdict(list)
    last = []
    key = (slice_, measure)
    for time, value in zip(demand.times[key], demand.series[key], strict=True):
        now, before = (demand.pod_count.at(time - ago) for ago in (0, _SETTLES_SECONDS))
        if now is not None and before is not None:
            last = [(now, value)]
            if abs(now - before) <= now // 10:
                settled[now].append(value)
    return [(count, median(values)) for count, values in settled.items()] or last
