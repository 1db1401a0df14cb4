"""Incidents are not demand: the stretches of time that are left out of the sizing."""

import dataclasses
from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from statistics import median
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from allocwatch.model.advice.blame import Blame
from allocwatch.model.advice.demand import Demand, Measure, Span
from allocwatch.model.budgets.kubelet import Reservation

#: A suspect's growth is known for this long at most.
_SUSPECT_SECONDS = 3600
#: A leak has not begun, or is over, while the slice holds less than this part of it.
_RESIDUE = 0.02
_GIVEN_BACK = 0.1
#: A culprit's CPU is an incident if its slice wanted this many times its median.
_UNUSUAL = 2
#: A harm ends after 10 s without its stall, and a scrape can miss some more.
_SAME_SECONDS = 30
#: A suspect can be named this long after its kill has given the memory back.
KILL_SECONDS = 60


class Exclusion(Struct, frozen=True, kw_only=True):
    #: `range` is one that the user gave.
    kind: Literal["leak", "hog", "thrashing", "range"]
    node: str | None
    start: float
    end: float
    #: The daemon, and the bytes by which its slice grew or the cores that it wanted.
    name: str | None = None
    amount: float | None = None
    slice: Reservation = "system"
    #: It had not ended when the data did.
    ongoing: bool = False
    #: It was blamed, but is demand all the same, and stays in the sizing.
    counted: bool = False
    #: A leak that has hurt nobody yet. Its growth is left out, and its time is not.
    slow: bool = False


class _Series(NamedTuple):
    times: Sequence[float]
    values: Sequence[float]
    median: float


_Reader = Callable[[Reservation, Measure], _Series | None]


def incidents(demand: Demand) -> list[Exclusion]:
    @cache
    def read(slice_: Reservation, measure: Measure) -> _Series | None:
        """In the order of time, which several recordings need not be in."""
        key = (slice_, measure)
        points = sorted(zip(demand.times[key], demand.series[key], strict=True))
        values = [value for _, value in points]
        return _Series([time for time, _ in points], values, median(values)) if points else None

    by_kind: dict[tuple[str, str | None], list[Blame]] = defaultdict(list)
    for blame in sorted(demand.blames, key=lambda each: each.start):
        by_kind[blame.kind, blame.name].append(blame)
    found: list[Exclusion] = []
    for (kind, _), blames in by_kind.items():
        judge = {"grew": _leak, "hog": _hog, "thrashing": _thrashing}[kind]
        runs = _runs(blames, _SAME_SECONDS + demand.step)
        found += _joined(filter(None, (judge(demand, read, run) for run in runs)))
    leaks = [each for each in found if each.kind == "leak" and not each.counted]

    def part_of_a_leak(each: Exclusion) -> bool:
        return each.kind != "leak" and any(
            leak.start <= each.start and each.end <= leak.end + demand.step + demand.window
            for leak in leaks
        )

    return sorted((each for each in found if not part_of_a_leak(each)), key=lambda e: e.start)


def _runs(blames: Sequence[Blame], gap: float) -> Iterator[Sequence[Blame]]:
    first = 0
    for place in range(1, len(blames) + 1):
        if place == len(blames) or blames[place].start - blames[place - 1].end > gap:
            yield blames[first:place]
            first = place


def _joined(found: Iterable[Exclusion]) -> list[Exclusion]:
    """One leak can be blamed several times before it ends."""
    joined: list[Exclusion] = []
    for each in sorted(found, key=lambda each: each.start):
        if not joined or each.start >= (last := joined[-1]).end:
            joined.append(each)
            continue
        joined[-1] = replace(
            last,
            end=max(last.end, each.end),
            amount=max(last.amount or 0, each.amount or 0) or None,
            ongoing=last.ongoing or each.ongoing,
            counted=last.counted and each.counted,
        )
    return joined


def _thrashing(demand: Demand, _: _Reader, run: Sequence[Blame]) -> Exclusion:
    return Exclusion(kind="thrashing", node=demand.node.name, start=run[0].start, end=run[-1].end)


def _hog(demand: Demand, read: _Reader, run: Sequence[Blame]) -> Exclusion | None:
    """With too small a reservation a daemon's everyday use makes it a culprit. That is demand."""
    start, end = run[0].start, run[-1].end
    if not (series := read("system", "cpu")):
        return None
    times, cores, unusual = series.times, series.values, _UNUSUAL * series.median
    first, after = bisect_right(times, start), bisect_left(times, end + demand.window)
    if first >= after:
        return None
    if not (counted := max(cores[first:after]) <= unusual):
        # It hurts only while the node is full, but the same run goes on before and after.
        while first and cores[first - 1] > unusual:
            first -= 1
            start = min(start, times[first] - demand.window)
        while after < len(cores) and cores[after] > unusual:
            end = max(end, times[after])
            after += 1
    return Exclusion(
        kind="hog",
        node=demand.node.name,
        start=start,
        end=end,
        name=run[0].name,
        amount=max(cores[first:after]),
        counted=counted,
    )


def _leak(demand: Demand, read: _Reader, run: Sequence[Blame]) -> Exclusion | None:
    """From when its slice began to grow until it has given that back."""
    worst = max(run, key=lambda blame: blame.bytes)
    slice_: Reservation = "kube" if worst.slice == "kube" else "system"
    if not (series := read(slice_, "memory")):
        return None
    times, held, _ = series
    last_blamed = min(bisect_left(times, worst.end - 0.01), len(times) - 1)
    near = range(
        min(bisect_left(times, worst.end - KILL_SECONDS - demand.step), last_blamed),
        last_blamed + 1,
    )
    blamed = max(reversed(near), key=lambda place: held[place])
    first = _began(times, held, blamed, worst.bytes)
    # A kill's suspect can have grown after the last sample, and so be in no figure.
    if (grown := held[blamed] - held[first]) < worst.bytes * _GIVEN_BACK:
        return None
    level = held[first] + grown * _GIVEN_BACK
    last = next((place for place in range(blamed, len(held)) if held[place] <= level), None)
    levelled_off = last is None and times[-1] - run[-1].end > _SAME_SECONDS + demand.step
    return Exclusion(
        kind="leak",
        node=demand.node.name,
        start=times[first] if first else min(start for start, _ in demand.spans),
        end=times[-1 if last is None else last],
        name=worst.name,
        slice=slice_,
        amount=max(held[first:last]) - held[first],
        ongoing=last is None,
        counted=levelled_off and not any(blame.hurt for blame in run),
    )


def _began(times: Sequence[float], held: Sequence[float], blamed: int, grew: float) -> int:
    level, first = held[blamed] - grew * (1 - _RESIDUE), blamed
    while first and held[first] > level and times[blamed] - times[first] < _SUSPECT_SECONDS:
        first -= 1
    # A slow leak is older than its suspect's figure. Follow it back while it kept half its pace.
    while first:
        earlier = min(bisect_left(times, times[first] - _SUSPECT_SECONDS), first - 1)
        hours = (times[first] - times[earlier]) / _SUSPECT_SECONDS
        if held[first] - held[earlier] < grew * hours / 2:
            break
        first = earlier
    return first


def without(demand: Demand, exclusions: Sequence[Exclusion]) -> Demand:
    """The pods' growth stays through incidents: the eviction threshold is there for those."""
    cuts = _union((each.start, each.end) for each in exclusions if not each.counted)
    if not cuts:
        return demand
    kept = dataclasses.replace(demand, series={}, times={}, spans=list(_less(demand.spans, cuts)))
    for key, values in demand.series.items():
        reach = demand.window if key[1] in ("cpu", "unmet") else demand.step
        kept.times[key], kept.series[key] = _outside(demand.times[key], values, cuts, reach)
    given = _union((each.start, each.end) for each in exclusions if each.kind == "range")
    reach = demand.window + demand.step
    kept.growth_times, kept.growth = _outside(demand.growth_times, demand.growth, given, reach)
    return kept


def _union(spans: Iterable[Span]) -> list[Span]:
    joined: list[Span] = []
    for start, end in sorted(spans):
        if joined and start <= joined[-1][1]:
            joined[-1] = (joined[-1][0], max(end, joined[-1][1]))
        else:
            joined.append((start, end))
    return joined


def _less(spans: Iterable[Span], cuts: Sequence[Span]) -> Iterator[Span]:
    for start, end in spans:
        at = start
        for since, until in cuts:
            if since < end and until > at:
                if since > at:
                    yield at, since
                at = until
        if at < end:
            yield at, end


def _outside(
    times: Sequence[float], values: Sequence[float], cuts: Sequence[Span], reach: float
) -> tuple["array[float]", "array[float]"]:
    """A figure stands for the `reach` seconds before its time."""
    starts = [start for start, _ in cuts]
    kept = [
        (time, value)
        for time, value in zip(times, values, strict=True)
        for before in [bisect_right(starts, time - 0.01)]
        if not before or time - reach >= cuts[before - 1][1] + (0 if reach else 0.01)
    ]
    return array("d", (time for time, _ in kept)), array("d", (value for _, value in kept))
