"""Use against budget over time, in a bounded number of points however long the time is."""

import heapq
from collections.abc import Sequence
from typing import Literal, get_args

from msgspec import Struct

from allocwatch.model.budgets.node import Resource
from allocwatch.model.report import Report, Share
from allocwatch.model.samples.consumer_id import ConsumerId

#: The three slices, and both daemon slices against the sum of their reservations.
Track = Literal["kubepods", "daemons", "kube", "system"]
TRACKS: tuple[Track, ...] = get_args(Track)
MAX_POINTS = 400
#: How many users each point keeps, and how many a whole series names.
_USERS_KEPT, _USERS_NAMED = 8, 5
#: Who never made up this fraction of the series' peak is not named.
_MIN_USER = 0.05

#: A consumer that stands for its workload, and a figure for them all.
User = tuple[ConsumerId, float]


class Stretch(Struct, frozen=True, kw_only=True):
    """Some intervals of one resource, taken together."""

    start: float
    end: float
    #: How much of that time was measured.
    seconds: float
    mean: float
    peak: float
    #: The latest.
    budget: float | None
    #: None where no budget was known.
    peak_overrun: float | None
    seconds_over: float | None

    def joined(self, later: "Stretch") -> "Stretch":
        seconds = self.seconds + later.seconds
        peak_overrun, seconds_over = later.peak_overrun, later.seconds_over
        if self.peak_overrun is not None:
            peak_overrun = max(self.peak_overrun or 0, peak_overrun or 0)
            seconds_over = (self.seconds_over or 0) + (seconds_over or 0)
        return Stretch(
            start=min(self.start, later.start),
            end=max(self.end, later.end),
            seconds=seconds,
            mean=(self.mean * self.seconds + later.mean * later.seconds) / seconds,
            peak=max(self.peak, later.peak),
            budget=later.budget,
            peak_overrun=peak_overrun,
            seconds_over=seconds_over,
        )


def share_of(report: Report, track: Track, resource: Resource) -> Share:
    return report.daemons(resource) if track == "daemons" else report.slices[track].of(resource)


def users_of(report: Report, track: Track, resource: Resource) -> list[User]:
    """The largest, for the tracks that are set against a budget of their own."""
    if track not in ("kubepods", "daemons") or resource == "pid":
        return []
    members = (c for c in report.consumers if (c.slice == "kubepods") == (track == "kubepods"))
    largest = _largest([(c, used) for c in members if (used := c.of(resource).used)])
    return [(who.bare(), used) for who, used in largest]


def _largest(users: Sequence[User]) -> list[User]:
    groups: dict[str, User] = {}
    for who, amount in users:
        old = groups.get(group := who.group)
        groups[group] = who, amount + (old[1] if old else 0)
    return heapq.nlargest(_USERS_KEPT, groups.values(), key=lambda user: user[1])


class Series:
    """Points merge in pairs as time grows. A peak survives that, so no spike is averaged away."""

    def __init__(self, with_points: bool = True) -> None:
        self._with_points = with_points
        self.whole: Stretch | None = None
        self._width = 0.1
        self._points: dict[int, Stretch] = {}
        #: For each point, the users with their use summed over its seconds.
        self._users: dict[int, list[User]] = {}

    def add(self, end: float, seconds: float, share: Share, users: Sequence[User] = ()) -> None:
        if share.used is None:
            return
        new = Stretch(
            start=end - seconds,
            end=end,
            seconds=seconds,
            mean=share.used,
            peak=share.used,
            budget=share.budget,
            peak_overrun=share.overrun,
            seconds_over=None if share.overrun is None else seconds * bool(share.overrun),
        )
        self.whole = self.whole.joined(new) if self.whole else new
        if not self._with_points:
            return
        amounts = [(who, used * seconds) for who, used in users]
        self._put(int(end // self._width), new, amounts)
        while len(self._points) > MAX_POINTS:
            self._width *= 2
            old, self._points = self._points, {}
            old_users, self._users = self._users, {}
            for place, point in old.items():
                self._put(place // 2, point, old_users[place])

    def _put(self, place: int, point: Stretch, users: list[User]) -> None:
        there = self._points.get(place)
        self._points[place] = there.joined(point) if there else point
        self._users[place] = _largest(self._users[place] + users) if there else users

    def points(self) -> tuple[Stretch, ...]:
        return tuple(self._points[place] for place in sorted(self._points))

    def makeup(self) -> list[tuple[ConsumerId, list[float]]]:
        """Those with the highest peaks, each with its mean use at every point."""
        places = sorted(self._points)
        uses: dict[str, tuple[ConsumerId, list[float]]] = {}
        for index, place in enumerate(places):
            for who, amount in self._users[place]:
                if who.group not in uses:
                    uses[who.group] = who, [0.0] * len(places)
                uses[who.group][1][index] = amount / self._points[place].seconds
        least = _MIN_USER * max((point.mean for point in self._points.values()), default=0)
        highest = heapq.nlargest(_USERS_NAMED, uses.values(), key=lambda use: max(use[1]))
        return [use for use in highest if max(use[1]) >= least]
