"""How long a disk takes for a request when there is no queue."""

import math

from allocwatch.model.samples.sample import Disk

#: With so few requests in flight on average, one seldom meets another.
_LIGHT = 0.5
#: Older intervals fade. Loaded ones do not count, so a long load does not become the norm.
_MEMORY_SECONDS = 600


class UnloadedLatency:
    """The geometric mean of each disk's light intervals, so that a few slow ones weigh little."""

    def __init__(self) -> None:
        #: By name: the seconds that were seen, and the mean logarithm.
        self._seen: dict[str, tuple[float, float]] = {}

    def follow(self, name: str, disk: Disk, seconds: float) -> float | None:
        """None until the disk has been seen under a light load."""
        seen, mean = self._seen.get(name, (0, 0))
        if disk.completed.operations and 0 < disk.queued_us <= _LIGHT * seconds * 1e6:
            seen = min(seen, _MEMORY_SECONDS) + seconds
            latency = disk.queued_us / 1e6 / disk.completed.operations
            mean += (math.log(latency) - mean) * seconds / seen
            self._seen[name] = seen, mean
        return float(f"{math.exp(mean):.2g}") if seen else None
