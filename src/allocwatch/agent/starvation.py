"""Whether the agent itself gets too little CPU to sample and answer in time."""

import time
from collections import deque
from pathlib import Path

from allocwatch.kernel import files
from allocwatch.model.thresholds import BRIEF_SECONDS, ENDS_SECONDS, MOST

_TOLD = (
    "The agent is starved: it has waited for a CPU most of the time, so it samples and answers "
    "late. Raise resources.requests.cpu in the chart, and give it no CPU limit."
)


class Starvation:
    """Ask it once a sample, from the sampling thread, whose wait the kernel counts."""

    def __init__(self, schedstat: Path = Path("/proc/thread-self/schedstat")) -> None:
        self._schedstat = schedstat
        #: When it was asked, and how long it had waited by then.
        self._readings = deque[tuple[float, float]]()
        self._until = 0.0

    @property
    def problems(self) -> dict[str, str]:
        now, words = time.monotonic(), (files.read(str(self._schedstat)) or b"").split()
        waited = int(words[1]) / 1e9 if words[1:] else 0
        readings = self._readings
        readings.append((now, waited))
        # One interval is too short a measure: a few pods that start can fill it.
        while len(readings) > 1 and now - readings[1][0] >= ENDS_SECONDS:
            readings.popleft()
        then, earlier = readings[0]
        if waited - earlier > MOST * max(now - then, ENDS_SECONDS):
            self._until = now + BRIEF_SECONDS
        return {"starved": _TOLD} if now < self._until else {}
