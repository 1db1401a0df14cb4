"""One interval, judged as if it had gone on for a minute."""

from allocwatch.model.judging.judge import Judge
from allocwatch.model.judging.suspects import Suspects
from allocwatch.model.measuring.limits import shared_limits
from allocwatch.model.measuring.measurement import measure
from allocwatch.model.thresholds import STARVED_AFTER


def report(previous, current, starved_after=STARVED_AFTER):
    suspects = Suspects(current)
    suspects.add(current)
    judge, measured = Judge(starved_after, suspects), measure(previous, current)
    for _ in range(2 + int(60 / measured.interval)):
        judged = judge.judge(judge.measure(measured, current, shared_limits(current)))
    return judged
