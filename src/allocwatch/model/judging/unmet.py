"""What starved daemons wanted beyond what they used: they would have run while they waited."""

from collections.abc import Iterable, Iterator

from allocwatch.model.report import Harm, Report
from allocwatch.model.samples.consumer_id import Slice

#: Waits add up over threads, and more than this says little about the work that was put off.
_MAX_CORES = 1.0


def unmet_cores(report: Report, slice_: Slice) -> float | None:
    if report.slices[slice_].cpu.waited is None:
        return None
    return sum(each_unmet((h for h in report.harms if h.victim.slice == slice_), report.interval))


def each_unmet(harms: Iterable[Harm], interval: float) -> Iterator[float]:
    """No reservation shortens a wait behind other daemons, and their use is counted already."""
    for harm in (each for each in harms if each.cause == "cpu"):
        daemons = sum(each.share for each in harm.contributors if each.slice != "kubepods")
        stalled_part = min(1, (harm.seconds or 0) / interval)
        yield min(_MAX_CORES, harm.stalled * max(0, 1 - daemons)) * stalled_part
