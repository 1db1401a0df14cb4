"""One interval judged by itself, in which every stall counts as if it had lasted."""

from allocwatch.model.judging.harm import STARVED_AFTER, Harms
from allocwatch.model.judging.suspects import Suspects
from allocwatch.model.measuring.measurement import measure


def report(previous, current, starved_after=STARVED_AFTER):
    suspects = Suspects()
    suspects.add(0, current)
    return Harms(starved_after, suspects, must_last=False).judge(
        measure(previous, current), current
    )
