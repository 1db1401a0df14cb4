"""Reclaiming, and reading back evicted pages, at its own memory limit."""

from collections.abc import Iterator

from allocwatch.model.judging.rule import Interval, Loss, Rule
from allocwatch.model.report import Consumer


def _losses(_: Interval, victim: Consumer) -> Iterator[Loss]:
    yield Loss("own_memory_limit", victim.stalls.own_memory_limit or 0)


RULE = Rule(_losses, owed=None)
