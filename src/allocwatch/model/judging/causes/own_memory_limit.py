"""Reclaiming, and reading back evicted pages, at its own memory limit."""

from collections.abc import Iterator

from allocwatch.model.judging.rule import Interval, Loss, Rule
from allocwatch.model.report import Consumer


def _losses(_: Interval, victim: Consumer) -> Iterator[Loss]:
    if lost := victim.stalls.own_memory_limit:
        yield Loss("own_memory_limit", lost)


RULE = Rule(_losses, owed=None)
