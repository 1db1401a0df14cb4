"""The digests of the running agent, for any thread. The sampling thread only adds to them."""

import threading
from collections import deque

from allocwatch.model.report import Report
from allocwatch.model.samples.sample import Sample
from allocwatch.model.summary.digest import Digest, Digester

#: Each is of a day, unless very much happens.
_KEPT = 2


class Journal:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._digester = Digester()
        self._ended: deque[Digest] = deque(maxlen=_KEPT)
        #: The agent has been told to stop.
        self.stopped = False

    def add(self, sample: Sample, report: Report) -> None:
        with self._lock:
            if ended := self._digester.follow(sample, report):
                self._ended.append(ended)

    def digests(self) -> list[Digest]:
        """The last is the one under way."""
        with self._lock:
            return [*self._ended, *filter(None, [self._digester.digest(self.stopped)])]
