"""Interrupts took the CPU. They are charged to no cgroup, so nobody is blamed."""

from collections.abc import Iterator

from allocwatch.model.judging.causes import cpu
from allocwatch.model.judging.rule import Interval, Loss, Rule
from allocwatch.model.measuring.taken import lost_to_takers
from allocwatch.model.report import Consumer


def _losses(interval: Interval, victim: Consumer) -> Iterator[Loss]:
    if lost := lost_to_takers(interval.report.machine, victim).get("irq"):
        yield Loss("irq", lost)


RULE = Rule(_losses, cpu.is_owed)
