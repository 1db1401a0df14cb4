"""How long a disk takes for a request when there is no queue."""

import math
from typing import NamedTuple

from allocwatch.model.samples.sample import Disk
from allocwatch.model.thresholds import MOST, USUAL_SECONDS


class _Lightest(NamedTuple):
    #: The fewest requests in flight that an interval had on average, but at least `MOST`.
    depth: float = math.inf
    #: Of the intervals that came near that: their seconds, and the mean logarithm of the latency.
    seconds: float = 0
    mean: float = 0


class UnloadedLatency:
    """The geometric mean of each disk's lightest intervals, so that a few slow ones weigh little.

    Older ones fade, but not while it is loaded, so a long load does not become the norm.
    """

    def __init__(self) -> None:
        self._disks: dict[str, _Lightest] = {}

    def follow(self, name: str, disk: Disk, seconds: float) -> float | None:
        """None while the disk has been neither mostly idle, nor under a much lighter load."""
        least, seen, mean = self._disks.get(name, _Lightest())
        depth = disk.queued_us / 1e6 / seconds
        idle, heavier = min(depth or least, least) <= MOST, MOST * depth > least
        if depth and disk.completed.operations and (depth <= MOST if idle else not heavier):
            seen = 0 if max(depth, MOST) < MOST * least else min(seen, USUAL_SECONDS)
            latency = disk.queued_us / 1e6 / disk.completed.operations
            mean += (math.log(latency) - mean) * seconds / (seen := seen + seconds)
            self._disks[name] = _Lightest(max(MOST, min(depth, least)), seen, mean)
        return float(f"{math.exp(mean):.2g}") if seen and (idle or heavier) else None
