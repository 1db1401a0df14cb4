"""Held back by its own CPU limit."""

from collections.abc import Iterator

from allocwatch.model.judging import cpu_changes
from allocwatch.model.judging.rule import Interval, Loss, Rule
from allocwatch.model.report import Consumer


def _losses(_: Interval, victim: Consumer) -> Iterator[Loss]:
    if lost := victim.stalls.throttled:
        yield Loss("throttled", lost)


RULE = Rule(_losses, owed=None, changes=lambda case, _: cpu_changes.own_limit(case))
