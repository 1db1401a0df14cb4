"""How long a disk takes for a request when there is no queue."""

import math
from typing import NamedTuple

from msgspec import structs

from allocwatch.model.samples.sample import Disk
from allocwatch.model.thresholds import MOST, USUAL_SECONDS


class _Lightest(NamedTuple):
    #: The fewest requests in flight that an interval had on average, but at least `MOST`.
    depth: float = math.inf
    #: Of the intervals that came near that: their seconds, and the mean logarithms of the latency
    #: and of the operations and bytes a second.
    seconds: float = 0
    means: tuple[float, ...] = (0, 0, 0)


class UnloadedLatency:
    """The geometric mean of each disk's lightest intervals, so that a few slow ones weigh little.

    Older ones fade, but not while it is loaded, so a long load does not become the norm.
    """

    def __init__(self) -> None:
        self._disks: dict[str, _Lightest] = {}

    def follow(self, name: str, disk: Disk, seconds: float) -> Disk:
        """With its unloaded figures, once it was mostly idle or under a much lighter load."""
        least, seen, means = self._disks.get(name, _Lightest())
        depth, done = disk.queued_us / 1e6 / seconds, disk.completed
        measured = depth > 0 and done.operations > 0
        idle, heavier = least <= MOST or (measured and depth <= MOST), MOST * depth > least
        if measured and (depth <= MOST if idle else not heavier):
            lighter = least > MOST and (idle or depth < MOST * least)
            seen = seconds + (0 if lighter else min(seen, USUAL_SECONDS))
            rate, size = done.operations / seconds, (done.read + done.written or 1) / seconds
            pairs = zip(means, map(math.log, (depth / rate, rate, size)), strict=True)
            means = tuple(mean + (now - mean) * seconds / seen for mean, now in pairs)
            self._disks[name] = _Lightest(max(MOST, min(depth, least)), seen, means)
        # A collector remembers further back than a reader looks.
        if disk.unloaded or not (seen and (idle or heavier)):
            return disk
        latency, rate, size = (float(f"{math.exp(each):.2g}") for each in means)
        # The load of a disk that never idles may have been all that it can do.
        return structs.replace(disk, unloaded=latency, unloaded_at=(rate, size) if idle else None)
