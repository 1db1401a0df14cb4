"""Who is growing. The attribution rule says who is large, not who changed."""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from allocwatch.model.report import Consumer
from allocwatch.model.samples.incident import Suspect
from allocwatch.model.thresholds import (
    BRIEF_SECONDS,
    ENDS_SECONDS,
    NOISE,
    PAST_SECONDS,
    USUAL_SECONDS,
)

WINDOWS = (ENDS_SECONDS, 2 * BRIEF_SECONDS, USUAL_SECONDS, PAST_SECONDS)
_POINTS_PER_WINDOW = 10

_Point = tuple[float, Mapping[str, float]]


class Growth(Struct, frozen=True):
    """Memory by consumer key at a few past moments of each window, the oldest first."""

    points: dict[int, tuple[_Point, ...]] = {}

    def add(self, clock: float, used: Mapping[str, float]) -> "Growth":
        points = {}
        for window in WINDOWS:
            old = self.points.get(window, ())
            kept = tuple(point for point in old if clock - point[0] <= window) or old[-1:]
            # By the clock, so that the moments do not depend on where a reading begins.
            step = window / _POINTS_PER_WINDOW
            due = not kept or clock // step != kept[-1][0] // step
            points[window] = (*kept, (clock, used)) if due else kept
        return Growth(points)

    def moments(self) -> list[_Point]:
        """Those of all windows, the oldest first."""
        by_clock = {point[0]: point for points in self.points.values() for point in points}
        return [by_clock[clock] for clock in sorted(by_clock)]

    def gained(self, key: str, used: float, window: int) -> float:
        """A consumer that did not exist at the window's start has grown from nothing."""
        return used - self.points[window][0][1].get(key, 0)

    def fastest(self, consumers: Iterable[Consumer], most: int) -> tuple[Suspect, ...]:
        """Judged over the shortest window in which anyone grew, up to five minutes.

        A pod that filled the node and then stayed level does not hide the leak that tips it.
        Growth counts only as far as it lasts over five minutes, which discounts a collector's
        sawtooth.
        """
        lasting = [
            (c, key, used, gain)
            for c in consumers
            if (used := c.memory.used) and c.kind != "other"
            if (gain := self.gained(key := c.key, used, USUAL_SECONDS)) >= NOISE
        ]
        for window in WINDOWS[:-1]:
            gains = [
                (min(gain, self.gained(key, used, window)), gain, c)
                for c, key, used, gain in lasting
            ]
            ranked = sorted((g for g in gains if g[0] >= NOISE), key=lambda g: -g[0])
            if ranked:
                return tuple(Suspect(bytes=gain, **c.identity()) for _, gain, c in ranked[:most])
        return ()
