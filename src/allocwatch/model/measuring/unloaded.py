"""How long a disk takes for a request when there is no queue."""

import math
from typing import NamedTuple

from msgspec import structs

from allocwatch.model.samples.sample import Disk, DiskLoad
from allocwatch.model.thresholds import BYTES_PER_OPERATION, MOST, USUAL_SECONDS


class _Lightest(NamedTuple):
    #: The fewest requests in flight that an interval had on average, but at least `MOST`.
    depth: float = math.inf
    #: Of the intervals that came near that: their seconds, and the mean logarithms.
    seconds: float = 0
    latency: float = 0
    load: float = 0


def load_of(asked: DiskLoad) -> float:
    return asked.operations + (asked.read + asked.written) / BYTES_PER_OPERATION


class UnloadedLatency:
    """The geometric mean of each disk's lightest intervals, so that a few slow ones weigh little.

    Older ones fade, but not while it is loaded, so a long load does not become the norm.
    """

    def __init__(self) -> None:
        self._disks: dict[str, _Lightest] = {}

    def follow(self, name: str, disk: Disk, seconds: float) -> Disk:
        """With its unloaded figures, once it was mostly idle or under a much lighter load."""
        least, seen, latency, load = self._disks.get(name, _Lightest())
        depth, done = disk.queued_us / 1e6 / seconds, disk.completed
        idle, heavier = min(depth or least, least) <= MOST, MOST * depth > least
        if depth and done.operations and (depth <= MOST if idle else not heavier):
            seen = seconds + (0 if max(depth, MOST) < MOST * least else min(seen, USUAL_SECONDS))
            latency += (math.log(disk.queued_us / 1e6 / done.operations) - latency) * seconds / seen
            load += (math.log(load_of(done) / seconds) - load) * seconds / seen
            self._disks[name] = _Lightest(max(MOST, min(depth, least)), seen, latency, load)
        # A collector remembers further back than a reader looks.
        if disk.unloaded or not (seen and (idle or heavier)):
            return disk
        latency, load = (float(f"{math.exp(each):.2g}") for each in (latency, load))
        # The load of a disk that never idles may have been all that it can do.
        return structs.replace(disk, unloaded=latency, unloaded_at=load if idle else None)
