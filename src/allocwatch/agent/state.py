"""What the sampling thread hands to the HTTP threads."""

import threading
import time

from prometheus_client import ProcessCollector

from allocwatch.model.report import Report
from allocwatch.model.samples.sample import Sample
from allocwatch.model.summary.ending import Ending
from allocwatch.model.totals.ledger import Ledger
from allocwatch.store.retention import Kept
from allocwatch.views.metrics.births import Births
from allocwatch.views.metrics.exposition import exposition
from allocwatch.views.metrics.scrape import Level, Scrape

#: A starving node may hold the agent up for a while, and a restart would lose what it is for.
_STALL_GRACE_SECONDS = 30


class State:
    """The sampler only ever replaces references here, so no client can hold it up."""

    #: Set by the sampler if there is history on disk.
    kept: Kept | None = None
    ending: Ending | None = None

    def __init__(self, interval: float, level: Level) -> None:
        self._patience = 3 * interval + _STALL_GRACE_SECONDS
        self._level = level
        self._sampled = time.monotonic()
        self._scrape: Scrape | None = None
        self._rendering = threading.Lock()
        self._rendered: tuple[Scrape | None, bytes] = (None, b"")
        self._births = Births()
        self._process = ProcessCollector(registry=None)

    def publish(self, sample: Sample, report: Report | None, ledger: Ledger) -> None:
        self._sampled = time.monotonic()
        if report:
            self._scrape = Scrape(sample, report, ledger, self._level, self.kept, self.ending)

    @property
    def stalled(self) -> bool:
        return time.monotonic() - self._sampled > self._patience

    @property
    def ready(self) -> bool:
        return self._scrape is not None and not self.stalled

    def metrics(self, scraper: str = "") -> bytes | None:
        """Rendered once a sample, and anew only for a birth. None before the first report."""
        with self._rendering:
            scrape = self._scrape
            if scrape and (earlier := self._births.visit(scraper, scrape)):
                return exposition(scrape.with_earlier(earlier), self._process)
            if scrape is not None and scrape is not self._rendered[0]:
                self._rendered = (scrape, exposition(scrape, self._process))
            return self._rendered[1] if scrape else None
