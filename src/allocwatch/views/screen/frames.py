"""Turns a feed into frames on a thread of its own, so that no view of them holds up sampling."""

import threading
import time
from collections import deque
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from allocwatch.model.budgets.node import RESOURCES, Resource
from allocwatch.model.inside import Evidence
from allocwatch.model.report import Consumer, Report, Share
from allocwatch.model.samples.consumer_id import SLICES
from allocwatch.model.samples.incident import Incident
from allocwatch.model.samples.sample import Sample
from allocwatch.model.summary.gravest import Cases
from allocwatch.model.thresholds import STARVED_AFTER
from allocwatch.model.timeline import Timeline

#: The row for the two daemon slices against the sum of their reservations.
BOTH = "= both"
_MAX_POINTS = 200
_MAX_INCIDENTS = 100
#: Frames are kept to step back through: fewer of them the more consumers each has.
_FEWEST_FRAMES, _MAX_FRAMES, _MAX_ROWS = 30, 600, 40_000
#: How many frames of a recording are made ready beyond the one on show.
_AHEAD = 10


class Point(NamedTuple):
    """What a sparkline keeps of a report."""

    interval: float
    shares: Mapping[tuple[str, Resource], Share]


class Frame(NamedTuple):
    number: int
    report: Report
    consumers: Mapping[str, Consumer]
    #: Up to and with this report, the oldest first.
    trend: tuple[Point, ...]
    incidents: tuple[Incident, ...]
    evidence: tuple[Evidence, ...]
    #: It brings an incident, or an overrun, harm or outage begins with it.
    eventful: bool


class Frames:
    def __init__(
        self, samples: Iterable[Sample], *, recorded: bool, starved_after: float = STARVED_AFTER
    ) -> None:
        self.recorded = recorded
        self.ended = False
        self.error: Exception | None = None
        #: On the monotonic clock: when the newest frame came.
        self.arrived = time.monotonic()
        self._samples, self._timeline = samples, Timeline(starved_after)
        self._frames: deque[Frame] = deque()
        self._changed = threading.Condition()
        self._shown, self._closed = 0, False
        self._thread = threading.Thread(target=self._run, name="feed", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def close(self, patience: float | None = None) -> None:
        """A live feed must have been told to stop."""
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join(patience)

    def frames(self) -> list[Frame]:
        with self._changed:
            return list(self._frames)

    def shown(self, frame: Frame) -> None:
        with self._changed:
            self._shown = frame.number
            self._changed.notify()

    def _run(self) -> None:
        try:
            self._read()
        except Exception as error:  # It is shown, and raised again once the screen has closed.
            self.error = error
        finally:
            self.ended = True

    def _read(self) -> None:
        trend: tuple[Point, ...] = ()
        incidents: tuple[Incident, ...] = ()
        episodes: set[object] = set()
        cases = Cases()
        for number, report in enumerate(self._timeline.reports(self._samples)):
            trend = (*trend, _point(report))[-_MAX_POINTS:]
            incidents = (*incidents, *report.incidents)[-_MAX_INCIDENTS:]
            cases.follow(report)
            known = episodes
            episodes = {
                (each.pool, each.resource, each.verdict == "harm")
                for each in self._timeline.ledger.episodes
                if not each.lull
            }
            episodes |= {(harm.victim.key, harm.cause) for harm in report.harms}
            episodes |= {outage.role for outage in report.outages}
            episodes |= {each.key for each in report.shortages} | {f.part for f in report.faults}
            consumers = {consumer.key: consumer for consumer in report.consumers}
            eventful = bool(report.incidents or episodes - known)
            frame = Frame(number, report, consumers, trend, incidents, cases.finish(), eventful)
            if not self._add(frame):
                return

    def _add(self, frame: Frame) -> bool:
        room = min(max(_MAX_ROWS // (len(frame.consumers) + 1), _FEWEST_FRAMES), _MAX_FRAMES)
        with self._changed:
            if self.recorded:
                self._changed.wait_for(lambda: self._closed or frame.number <= self._shown + _AHEAD)
            self._frames.append(frame)
            self.arrived = time.monotonic()
            while len(self._frames) > room:
                self._frames.popleft()
            return not self._closed


def _point(report: Report) -> Point:
    shares: dict[tuple[str, Resource], Share] = {}
    for resource in RESOURCES:
        shares |= {(name, resource): report.slices[name].of(resource) for name in SLICES}
        shares[BOTH, resource] = report.daemons(resource)
    return Point(report.interval, shares)
