"""A leak that is too slow to have hurt yet. No report blames it, but it is no demand either."""

import dataclasses
from array import array
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

from allocwatch.model.advice.demand import Demand
from allocwatch.model.advice.exclusions import Exclusion
from allocwatch.model.budgets.kubelet import RESERVATIONS, Reservation

#: A time, and bytes.
_Point = tuple[float, float]

#: The data is cut into so many parts: few to see one long leak, and many for repeated ones.
_PARTS = (6, 24, 96)
#: A part is long enough to hold a garbage collection, so its lowest figure is what is kept.
_MIN_PART_SECONDS = 600
_MIN_RISES = 5
#: What it grew by: of what the slice held before, and of the node's memory.
_MIN_GROWTH, _MIN_OF_NODE = 0.5, 0.01
#: Memory that grew for less than this and was given back is a job's.
_JOB_SECONDS = 6 * 3600


def without_slow_leaks(demand: Demand, keep: bool) -> tuple[Demand, list[Exclusion]]:
    """Only the growth is taken off, since a slow leak can last for all of the time observed."""
    series, found = dict(demand.series), []
    for slice_ in RESERVATIONS:
        times, held = demand.times[slice_, "memory"], demand.series[slice_, "memory"]
        points = sorted(zip(times, held, strict=True))
        searches = (list(_leaks(demand, points, parts)) for parts in _PARTS)
        for floors, end in max(searches, key=lambda leaks: sum(e - f[0][0] for f, e in leaks)):
            found.append(_exclusion(demand, slice_, floors, end, points[-1][0], keep))
            if not keep:
                pairs = zip(times, series[slice_, "memory"], strict=True)
                series[slice_, "memory"] = array("d", (_less(p, floors, end) for p in pairs))
    return dataclasses.replace(demand, series=series), found


def _floors(points: Sequence[_Point], parts: int) -> list[_Point]:
    start, seconds = points[0][0], points[-1][0] - points[0][0]
    parts = max(1, min(parts, round(seconds / _MIN_PART_SECONDS)))
    cut = groupby(points, lambda p: min(parts - 1, int((p[0] - start) * parts / (seconds or 1))))
    return [min(part, key=lambda point: point[1]) for _, part in cut]


def _leaks(
    demand: Demand, points: Sequence[_Point], parts: int
) -> Iterator[tuple[list[_Point], float]]:
    """Each with its floors, and the time by which it had ended."""
    floors, first = _floors(points, parts) if points else [], 0
    for after in range(1, len(floors) + 1):
        if after < len(floors) and floors[after][1] > floors[after - 1][1]:
            continue
        run, first = _steady(floors[first:after]), after
        if len(run) <= _MIN_RISES or not _large(demand, run[0], run[-1]):
            continue
        (start, low), (until, high) = run[0], run[-1]
        long = until - start >= _JOB_SECONDS
        if after < len(floors):
            if long and floors[after][1] < low + (high - low) / 4:
                yield run, floors[after][0]
            continue
        # Use that rises every morning has been as high before, and has ebbed away since.
        usual = any(old > low + (high - low) * 0.9 for time, old in floors if time < start)
        if not usual or (long and _restarted(floors, start, low, high)):
            yield run, points[-1][0]


def _restarted(floors: Sequence[_Point], start: float, low: float, high: float) -> bool:
    """It fell back at one stroke before `start`, as a daemon does that is started again."""
    return any(a[1] - b[1] > (high - low) * 0.75 for a, b in pairwise(floors) if b[0] <= start)


def _steady(rising: list[_Point]) -> list[_Point]:
    """From where it took up its pace. Empty if it levels off, or if most of it was one step."""
    rises = [b[1] - a[1] for a, b in pairwise(rising)]
    if not rises or rises[-1] < sum(rises) / len(rises) / 2 or max(rises) > sum(rises) / 2:
        return []
    return rising[next(n for n, rise in enumerate(rises) if rise >= rises[-1] / 4) :]


def _large(demand: Demand, first: _Point, last: _Point) -> bool:
    """More than new pods could explain, even if all that the slice held was for its pods."""
    before, then = (max(1, demand.pod_count.at(time) or 0) for time, _ in (first, last))
    grown = last[1] - first[1] * max(1, then / before)
    return grown >= max(_MIN_GROWTH * first[1], _MIN_OF_NODE * (demand.node.capacity.memory or 0))


def _grown(time: float, floors: Sequence[_Point]) -> float:
    """Along the line through the two nearest floors."""
    place = min(max(1, bisect_left(floors, (time,))), len(floors) - 1)
    (since, low), (until, high) = floors[place - 1 : place + 1]
    return low + (high - low) * (time - since) / ((until - since) or 1) - floors[0][1]


def _less(point: _Point, floors: Sequence[_Point], end: float) -> float:
    (time, held), (start, before) = point, floors[0]
    return max(min(held, before), held - _grown(time, floors)) if start < time <= end else held


def _exclusion(
    demand: Demand,
    slice_: Reservation,
    floors: Sequence[_Point],
    end: float,
    last_seen: float,
    counted: bool,
) -> Exclusion:
    (start, low), (until, high) = floors[0], floors[-1]
    before, then = demand.held_at(slice_, start), demand.held_at(slice_, until)
    growers = [name for name, held in then.items() if held - before[name] > (high - low) / 2]
    return Exclusion(
        kind="leak",
        node=demand.node.name,
        start=start,
        end=end,
        name=growers[0] if len(growers) == 1 else None,
        slice=slice_,
        amount=_grown(end, floors),
        ongoing=end == last_seen,
        counted=counted,
        slow=True,
    )
