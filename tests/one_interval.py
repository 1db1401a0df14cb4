"""One interval, judged as if it had gone on for a minute."""

from allocwatch.model.judging.judge import Judge
from allocwatch.model.judging.rule import STARVED_AFTER
from allocwatch.model.judging.suspects import Suspects
from allocwatch.model.measuring.measurement import measure


def report(previous, current, starved_after=STARVED_AFTER):
    suspects = Suspects(current)
    suspects.add(current)
    judge, measured = Judge(starved_after, suspects), measure(previous, current)
    for _ in range(2 + int(60 / measured.interval)):
        judged = judge.judge(judge.measure(measured, current))
    return judged
