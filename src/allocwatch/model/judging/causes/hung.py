"""A thread is stuck in the kernel: on a mount that does not answer, a dead disk, or a lock."""

from collections.abc import Iterator

from allocwatch.model.judging.rule import Case, Interval, Loss, Rule
from allocwatch.model.report import Consumer
from allocwatch.model.samples.conditions import LOCAL
from allocwatch.model.thresholds import HUNG_SECONDS


def _losses(interval: Interval, victim: Consumer) -> Iterator[Loss]:
    for hang in victim.hangs:
        rate = hang.lost_us / 1e6 / interval.report.interval
        # Memory comes first: on a node that thrashes, any lock or page can take that long.
        if hang.on in LOCAL and interval.short_of_memory(victim):
            yield Loss("memory", rate, interval.short_at)
        else:
            yield Loss("hung", rate, hang.at)


def _is_owed(case: Case) -> bool:
    who = case.victim
    lasted = any(hang.lost_us and hang.seconds >= HUNG_SECONDS for hang in who.hangs)
    return lasted and (who.critical or who.kind == "pod")


RULE = Rule(_losses, _is_owed, stops=True)
