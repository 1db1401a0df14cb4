"""Lets `rate()` see the overrun that gave a pod its series.

Prometheus takes a counter's first value as its starting point. So a scraper that has not seen a
consumer yet is first given its counters as they stood at that scraper's last visit.
"""

from typing import NamedTuple

from allocwatch.model.samples.labels import Label
from allocwatch.model.totals.ledger import ConsumerTotals, Totals
from allocwatch.views.metrics.scrape import Scrape

_MAX_SCRAPERS = 8


class _Visit(NamedTuple):
    shown: set[Label]
    accounts: dict[Label, ConsumerTotals]


class Births:
    def __init__(self) -> None:
        self._visits: dict[str, _Visit] = {}

    def visit(self, scraper: str, scrape: Scrape) -> dict[Label, Totals]:
        """The earlier totals of those who are new to this scraper."""
        last = self._visits.pop(scraper, None)
        self._visits[scraper] = _Visit({s.label for s in scrape.subjects}, scrape.ledger.accounts)
        if len(self._visits) > _MAX_SCRAPERS:
            del self._visits[next(iter(self._visits))]
        # A stranger may be a Prometheus at a new address, to which a lower value is a reset.
        if last is None:
            return {}
        return {
            label: last.accounts.get(label, ConsumerTotals()).totals
            for label, _, _ in scrape.subjects
            if label not in last.shown
        }
