"""Follows memory that is about to run out, and keeps the times when no kill followed."""

from msgspec import structs

from allocwatch.model.report import Report, RunningOut
from allocwatch.model.samples.incident import Incident
from allocwatch.model.summary.gravest import Gravest
from allocwatch.model.summary.summary import NearMiss
from allocwatch.model.thresholds import BRIEF_SECONDS

#: A node that is out of memory is not sampled, and the kubelet is slow to report an eviction.
_LAG_SECONDS = 60


class NearMisses:
    def __init__(self) -> None:
        self._ended = Gravest[NearMiss](lambda each: (-each.left,))
        self._open: NearMiss | None = None
        self._kill: Incident | None = None

    def follow(self, report: Report) -> None:
        old, now = self._open, report.machine.running_out
        if old and now and not (_same(old, now) and _near(old.end, report.time - report.interval)):
            self._end(structs.replace(old, ongoing=False))
            old = None
        if now:
            worst = old if old and old.left <= now.left else now
            self._open = NearMiss(
                start=old.start if old else round(report.time - report.interval, 3),
                end=report.time,
                until=worst.until,
                left=worst.left,
                seconds_left=worst.seconds_left,
                suspect=now.suspect or (old.suspect if old else None),
            )
        elif old and old.ongoing:
            self._open = structs.replace(old, ongoing=False)
        kills = [each for each in report.incidents if each.shared or each.suspect]
        self._kill = kill = kills[-1] if kills else self._kill
        # With a kill just before or after it, it was no miss, and the kill's story tells of it.
        if kill and self._open and _same(self._open, kill) and _near(self._open.end, kill.time):
            self._open = None

    def _end(self, near: NearMiss) -> None:
        # A pod that starts up looks like a leak for a moment.
        close = (near.seconds_left or 0) < BRIEF_SECONDS
        if close or near.ongoing or near.end - near.start > BRIEF_SECONDS:
            self._ended.add(near)

    def finish(self) -> tuple[NearMiss, ...]:
        """In the order of time."""
        if self._open:
            self._end(self._open)
        return tuple(sorted(self._ended.kept(), key=lambda each: each.start))


def _same(a: RunningOut, b: RunningOut | Incident) -> bool:
    return not (a.suspect and b.suspect) or a.suspect.group == b.suspect.group


def _near(a: float, b: float) -> bool:
    return abs(a - b) <= _LAG_SECONDS
