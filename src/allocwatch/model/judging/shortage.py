"""Memory comes first: when it is short, its casualties fill the disk and the CPU."""

from collections.abc import Sequence
from typing import NamedTuple

from allocwatch.model.measuring.limits import Limit
from allocwatch.model.report import Report
from allocwatch.model.samples.sample import Sample
from allocwatch.model.thresholds import ENDS_SECONDS, MIN_LOST


class Shortage(NamedTuple):
    limit: Limit
    #: The keys of those that have stalled on memory in it, or of whom that is not measured.
    casualties: frozenset[str]
    #: Seconds since its last sign.
    lull: float = 0


def follow(
    old: Shortage | None, report: Report, sample: Sample, limits: Sequence[Limit]
) -> Shortage | None:
    """It outlasts its signs: waits are reported late, and what was evicted is read again."""
    # The machine's pressure also counts those who stall at a limit of their own.
    own_doing = sum(each.stalls.own_memory_limit or 0 for each in report.consumers)
    pressed = (report.machine.memory_pressure or 0) - own_doing >= MIN_LOST
    stalled = [c for c in report.consumers if (c.stalls.memory or 0) >= MIN_LOST]
    for limit in limits:
        killed = any(
            each.scope == limit.name and not each.memory_nodes for each in report.incidents
        )
        if killed or (limit.tight and (pressed or any(map(limit.covers, stalled)))):
            stalled += [c for c in report.consumers if c.stalls.memory is None]
            earlier = old.casualties & sample.consumers.keys() if old else ()
            return Shortage(
                limit, frozenset((*earlier, *(c.key for c in stalled if limit.covers(c))))
            )
    if old and old.lull < ENDS_SECONDS:
        return old._replace(lull=old.lull + report.interval)
    return None
