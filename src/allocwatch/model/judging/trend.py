"""Memory that is running out, seen before it has, and who is taking it."""

from collections import deque
from itertools import pairwise
from typing import get_args

from msgspec import structs

from allocwatch.model.judging.suspects import Suspects, first_suspect
from allocwatch.model.measuring.limits import Limit
from allocwatch.model.report import Headroom, Report, Trend, Until
from allocwatch.model.thresholds import (
    HORIZON_SECONDS,
    MOST,
    TREND_PARTS,
    TREND_SECONDS,
    USUAL_SECONDS,
)


class Trends:
    def __init__(self, suspects: Suspects) -> None:
        self._suspects = suspects
        self._points: deque[tuple[float, Headroom]] = deque()

    def judge(self, report: Report, limits: list[Limit], clock: float) -> Report:
        """The report with its trend, and with a suspect if it has one or its headroom is low."""
        headroom, points = report.machine.headroom, self._points
        points.append((clock, headroom))
        while len(points) > TREND_PARTS + 1 and clock - points[1][0] >= TREND_SECONDS:
            points.popleft()
        trends = filter(None, map(self._trend, get_args(Until)))
        trend = min(trends, key=lambda each: each.seconds_left, default=None)
        if not (trend or headroom.low):
            return report
        until = trend.until if trend else headroom.first
        name = "kubepods" if until == "kubepods_limit" else "node"
        suspect = None
        if limit := next((each for each in limits if each.name == name), None):
            weighed = self._suspects.weigh(
                report,
                [each for each in report.consumers if limit.covers(each)],
                limit,
                within=TREND_SECONDS / TREND_PARTS if trend else USUAL_SECONDS,
                ahead=trend.bytes_per_second * trend.seconds_left if trend else 0,
            )
            # One who grew a little, just after others took much, is not behind the trend.
            fall = trend.bytes_per_second * TREND_SECONDS if trend else 0
            if sum(each.suspect.bytes for each in weighed) >= MOST * fall:
                suspect = first_suspect(weighed)
        machine = structs.replace(report.machine, memory_trend=trend, memory_suspect=suspect)
        return structs.replace(report, machine=machine)

    def _trend(self, until: Until) -> Trend | None:
        """It must have fallen in each part of the time. One pod's start is a single step."""
        points = self._points
        if len(points) <= TREND_PARTS or points[-1][0] - points[0][0] < TREND_SECONDS:
            return None
        marks = (
            points[round(part * (len(points) - 1) / TREND_PARTS)] for part in range(TREND_PARTS + 1)
        )
        left = [(clock, getattr(headroom, until)) for clock, headroom in marks]
        if any(figure is None for _, figure in left):
            return None
        rate = min((a[1] - b[1]) / (b[0] - a[0]) for a, b in pairwise(left))
        if rate <= 0 or (seconds := left[-1][1] / rate) > HORIZON_SECONDS:
            return None
        return Trend(until=until, bytes_per_second=round(rate), seconds_left=round(seconds, 1))
