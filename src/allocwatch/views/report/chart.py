"""One track's use against its budget, as inline SVG."""

import math
from collections.abc import Callable, Iterator, Sequence
from xml.etree.ElementTree import Element

from allocwatch.model.budgets.node import Resource
from allocwatch.model.summary.series import Stretch
from allocwatch.model.summary.summary import Summary
from allocwatch.views.incidents import describe_incident
from allocwatch.views.report import wording
from allocwatch.views.report.markup import el
from allocwatch.views.text import amount
from allocwatch.views.times import moment, offset

_WIDTH, _LEFT, _RIGHT, _TOP, _AXIS = 520, 52, 508, 14, 20
_TIME_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400, 21600, 43200)
_MAX_TIME_TICKS = 6
#: Wall time wobbles a little against the length of intervals.
_GAP_SECONDS = 1


class TimeAxis:
    def __init__(self, summary: Summary, left: float, right: float) -> None:
        self._summary, self._left, self._right = summary, left, right
        self._span = max(summary.end - summary.start, 0.001)

    def x(self, time: float) -> float:
        return self._left + (time - self._summary.start) / self._span * (self._right - self._left)

    def ticks(self, top: float, baseline: float) -> Iterator[Element]:
        """Lines down from `top`, to labels that stand on `baseline`."""
        least = self._span / _MAX_TIME_TICKS
        step = next((s for s in _TIME_STEPS if s >= least), math.ceil(least / 86400) * 86400)
        east = offset(start := self._summary.start)
        first = math.ceil((start + east) / step) * step - east
        for time in range(first, int(self._summary.end) + 1, step):
            stamp = moment(time)
            midnight = (time + east) % 86400 == 0
            text = stamp[5:10] if midnight else stamp[11:16] if step >= 60 else stamp[11:]
            x = self.x(time)
            yield el("line.grid", x1=x, x2=x, y1=top, y2=baseline - 12)
            anchor = "end" if x > self._right - 14 else "middle"
            yield el("text", text, x=x, y=baseline, text_anchor=anchor)


class Chart:
    def __init__(
        self,
        summary: Summary,
        resource: Resource,
        points: Sequence[Stretch],
        height: int,
        users: Sequence[tuple[int, Sequence[float]]] = (),
    ) -> None:
        """Each of `users` has a colour, and a figure for every point."""
        self._summary, self._resource, self._points = summary, resource, points
        self._height, self._floor = height, height - _AXIS
        self._time, self._users = TimeAxis(summary, _LEFT, _RIGHT), users
        highest = max(max(point.peak, point.budget or 0) for point in points)
        self._step = _round_step(resource, highest / (4 if height > 150 else 2))
        self._top = max(highest * 1.08, self._step)

    def svg(self, label: str) -> Element:
        return el(
            "svg",
            *self._axes(),
            el("path.peak", d=self._path(lambda p: p.peak, lambda _: 0)),
            el("path.mean", d=self._path(lambda p: p.mean, lambda _: 0)),
            *self._layers(),
            el("path.overrun", d=self._path(lambda p: p.peak, _within)),
            el("path.line", d=self._path(lambda p: p.mean)),
            el("path.budget", d=self._path(lambda p: p.budget)),
            *map(self._tooltip, self._points),
            *self._incidents(),
            viewBox=f"0 0 {_WIDTH} {self._height}",
            role="img",
            aria_label=label,
        )

    def _y(self, value: float) -> float:
        return self._floor - value / self._top * (self._floor - _TOP)

    def _axes(self) -> Iterator[Element]:
        for place in range(int(self._top / self._step) + 1):
            value = place * self._step
            text = amount(self._resource, value).replace(".00", "")
            y = self._y(value)
            yield el("line.grid", x1=_LEFT, x2=_RIGHT, y1=y, y2=y)
            yield el("text", text, x=_LEFT - 6, y=y + 4, text_anchor="end")
        yield from self._time.ticks(self._floor, self._height - 4)

    def _layers(self) -> Iterator[Element]:
        """Stacked, the one with the highest peak on top, where it shows against the budget."""
        base = dict.fromkeys(self._points, 0.0)
        for colour, uses in reversed(self._users):
            top = {point: base[point] + use for point, use in zip(self._points, uses, strict=True)}
            yield el(f"path.user{colour}", d=self._path(top.get, base.get))
            base = top

    def _path(
        self,
        upper: Callable[[Stretch], float | None],
        lower: Callable[[Stretch], float | None] | None = None,
    ) -> str:
        """Steps, since a point is a whole interval. With `lower`, the area between the two."""
        runs: list[list[Stretch]] = []
        for point in self._points:
            if upper(point) is None or (lower and lower(point) is None):
                runs.append([])
            elif runs and runs[-1] and point.start - runs[-1][-1].end < _GAP_SECONDS:
                runs[-1].append(point)
            else:
                runs.append([point])
        return "".join(
            "M"
            + " ".join(self._steps(run, upper))
            + (" " + " ".join(self._steps(run, lower)[::-1]) + "Z" if lower else "")
            for run in runs
            if run
        )

    def _steps(self, run: Sequence[Stretch], of: Callable[[Stretch], float | None]) -> list[str]:
        return [
            f"{self._time.x(time):.1f},{self._y(of(point) or 0):.1f}"
            for point in run
            for time in (point.start, point.end)
        ]

    def _tooltip(self, point: Stretch) -> Element:
        used, peak = (wording.figure(self._resource, each) for each in (point.mean, point.peak))
        text = f"{wording.when(self._summary, point.end)}: {used}"
        text += f", peak {peak}" if peak != used else ""
        if point.peak_overrun:
            text += f", {wording.figure(self._resource, point.peak_overrun)} over"
        x = self._time.x(point.start)
        box = {
            "x": x,
            "width": self._time.x(point.end) - x,
            "y": _TOP,
            "height": self._floor - _TOP,
        }
        return el("rect.spot", el("title", text), **box)

    def _incidents(self) -> Iterator[Element]:
        """On the memory charts, at most one to a pixel."""
        summary = self._summary
        placed = {
            round(self._time.x(incident.time)): incident
            for incident in summary.incidents
            if self._resource == "memory" and summary.start <= incident.time <= summary.end
        }
        for x, incident in placed.items():
            text = f"{wording.when(summary, incident.time)}: {describe_incident(incident)[0]}"
            yield el("path.incident", el("title", text), d=f"M{x - 5},2h10l-5,9Z")


def _within(point: Stretch) -> float | None:
    """A daemon slice may be above its own reservation and yet have no overrun."""
    return max(0, point.peak - point.peak_overrun) if point.peak_overrun else None


def _round_step(resource: Resource, least: float) -> float:
    if resource in ("memory", "ephemeral-storage"):
        return 2.0 ** math.ceil(math.log2(max(least, 2**20)))
    least = max(least, 0.01 if resource == "cpu" else 1)
    decade = 10.0 ** math.floor(math.log10(least))
    return next(decade * times for times in (1, 2, 5, 10, 20) if decade * times >= least)
