"""What one scrape is made from, and which consumers get series in it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from copy import copy
from functools import cached_property
from typing import Literal, NamedTuple

from allocwatch.model.budgets.node import RESOURCES
from allocwatch.model.report import Consumer, Report
from allocwatch.model.samples.labels import Label, label_of
from allocwatch.model.samples.sample import Sample
from allocwatch.model.summary.ending import Ending
from allocwatch.model.summary.node_verdict import NodeVerdict, judge_node
from allocwatch.model.totals.ledger import RETENTION_SECONDS, Ledger, Totals
from allocwatch.store.retention import Kept

Level = Literal["default", "pods"]

#: These bounds keep a scrape under 600 series at the default level.
MAX_PODS = 10
MAX_DAEMONS = 24
MAX_PAIRS = 10
MAX_KILLED = 20
_LARGEST_PARTS = 2


class Subject(NamedTuple):
    """All the consumers that share a label. It has none once they are gone."""

    label: Label
    totals: Totals
    consumers: list[Consumer]


class Scrape:
    def __init__(
        self,
        sample: Sample,
        report: Report,
        ledger: Ledger,
        level: Level,
        kept: Kept | None = None,
        ending: Ending | None = None,
    ) -> None:
        self.sample = sample
        self.report = report
        self.ledger = ledger
        self.level = level
        self.kept = kept
        self.ending = ending
        #: For consumers that are new to the scraper: see `births`.
        self.earlier: Mapping[Label, Totals] = {}

    def with_earlier(self, earlier: Mapping[Label, Totals]) -> "Scrape":
        other = copy(self)
        other.earlier = earlier
        return other

    @cached_property
    def verdict(self) -> NodeVerdict:
        return judge_node(self.report, self.ledger)

    @cached_property
    def subjects(self) -> list[Subject]:
        accounts = self.ledger.accounts
        live: dict[Label, list[Consumer]] = defaultdict(list)
        for consumer in self.report.consumers:
            live[label_of(consumer)].append(consumer)
        urgent = list(dict.fromkeys(self._urgent()))
        places = {label: place for place, label in enumerate(urgent)}

        def lately(label: Label) -> bool:
            notable = accounts[label].notable
            return notable is not None and self.ledger.clock - notable <= RETENTION_SECONDS

        def rank(label: Label) -> tuple[float, ...]:
            # Totals change slowly, so series do not come and go with every scrape.
            totals = accounts[label].totals
            weight = totals.harm + totals.overrun + totals.memory_overrun / 2**30
            return (places.get(label, len(places)), not lately(label), -weight, -totals.cpu)

        pods = [label for label in accounts if label.slice == "kubepods"]
        if self.level == "default":
            pods = sorted((p for p in pods if lately(p) or p in places), key=rank)[:MAX_PODS]
        daemons = sorted((label for label in accounts if label.slice != "kubepods"), key=rank)
        chosen = [*pods, *daemons[:MAX_DAEMONS]]
        return [Subject(label, accounts[label].totals, live.get(label, [])) for label in chosen]

    def _urgent(self) -> Iterable[Label]:
        """Those whom an alert may have to name now."""
        report = self.report
        critical = [c for c in report.consumers if c.critical]
        yield from map(label_of, critical)
        yield from (label_of(h.culprit) for h in report.harms if h.critical and h.culprit)
        for resource in RESOURCES:
            over = report.over(resource)
            for in_pods in (True, False):
                among = [c for c in over if (c.slice == "kubepods") == in_pods]
                yield from map(label_of, among[:_LARGEST_PARTS])
