"""Who filled a shared memory limit. Harms, OOMs and warnings all take their name from here."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from allocwatch.model.measuring.growth import NOISE, Growth
from allocwatch.model.measuring.limits import Limit
from allocwatch.model.report import Consumer, Report
from allocwatch.model.samples.incident import MemorySuspect
from allocwatch.model.samples.sample import Sample

#: The growth that tipped a limit is the last fiftieth of it, and at least that of the last 10 s.
_LAST_PART = 0.02
_MIN_SECONDS = 10
#: Whoever grew then counts with its earlier growth too, up to this many times as much. So a small
#: newcomer does not hide a long leak, and a large pod's drift does not stand for its start.
_MAX_CREDIT = 10
#: Growing back to a level of the last five minutes, as after a restart or a collection, is none.
_HIGH_WATER_SECONDS = 300
_CLEARLY_FURTHEST = 0.75


class Weighed(NamedTuple):
    suspect: MemorySuspect
    #: Its fraction of all the evidence.
    share: float


class _Holding(NamedTuple):
    """A consumer, or a workload's pods with the largest first."""

    consumers: list[Consumer]
    held: float
    excess: float


def held_by(consumer: Consumer) -> int:
    """Cache gives way, so only the rest can fill a limit."""
    return (consumer.memory.anon or 0) + (consumer.memory.kernel or 0)


def excess_of(consumer: Consumer, used: float, beside_pods: bool) -> float:
    """Beside pods, a daemon is entitled to its reservation as they are to their requests."""
    if beside_pods and consumer.kind != "pod" and consumer.memory.overrun is not None:
        return consumer.memory.overrun
    return used - (consumer.memory.request or 0)


class Suspects:
    """Remembers what everyone held over the last hour."""

    def __init__(self) -> None:
        self._growth = Growth()
        self._clock = 0.0
        #: The workload of each pod that has one.
        self._workloads: dict[str, str] = {}
        #: By group: when it was killed for its own growth, so that what it held before is void.
        self._killed: dict[str, float] = {}

    def add(self, clock: float, sample: Sample) -> None:
        if clock // _HIGH_WATER_SECONDS != self._clock // _HIGH_WATER_SECONDS:
            known = {key for _, held in self._growth.moments() for key in held}
            self._workloads = {key: each for key, each in self._workloads.items() if key in known}
            self._killed = {g: at for g, at in self._killed.items() if clock - at < 3600}
        self._clock = clock
        held = {}
        for key, usage in sample.consumers.items():
            memory = usage.memory
            held[key] = memory.anon + (memory.kernel or 0) if memory else 0
            if key not in self._workloads and usage.who.workload:
                self._workloads[key] = usage.who.group
        self._growth = self._growth.add(clock, held)

    def forget(self, group: str) -> None:
        self._killed[group] = self._clock

    def weigh(
        self,
        report: Report,
        members: Sequence[Consumer],
        limit: Limit,
        *,
        clock: float | None = None,
        unseen: Mapping[str, float] | None = None,
        within: float = math.inf,
        at_least: float | None = None,
        ahead: float = 0,
    ) -> list[Weighed]:
        """Those above their request who grew into the shortage, or else who is furthest above.

        `clock` is the report's, if it is not the latest. `unseen` is growth since then by key,
        and under "" what is known of nobody. With `within`, only growth in so many seconds counts.
        Less growth than `at_least` names nobody; by default that is a small part of the limit.
        One who would be above its request after `ahead` more bytes counts as being above it.
        """
        now, unseen = self._clock if clock is None else clock, unseen or {}
        holdings = _holdings(report, members, unseen, ahead)
        moments = [(at, held) for at, held in self._growth.moments() if at <= now]
        ages = [now - at for at, _ in moments]
        gains = self._gains(holdings, moments)
        unknown, last_part = unseen.get("", 0), max(_LAST_PART * limit.size, 4 * NOISE)
        at_least = at_least or last_part / 4
        enough = max(last_part, at_least)

        def tipping(place: int) -> dict[str, float]:
            found = {g: min(each[place], holdings[g].excess) for g, each in gains.items()}
            return {group: gain for group, gain in found.items() if gain >= NOISE}

        recent: dict[str, float] = {}
        for place in (p for p in reversed(range(len(ages))) if ages[p] <= within):
            recent = tipping(place)
            if ages[place] >= _MIN_SECONDS and sum(recent.values()) + unknown >= enough:
                break
        weighed = []
        if sum(recent.values()) + unknown >= at_least:
            for group, gain in recent.items():
                holding, grown = holdings[group], max(gains[group])
                seconds = min(
                    a for a, g in zip(ages, gains[group], strict=True) if g >= grown - NOISE
                )
                weight = min(holding.excess, grown, _MAX_CREDIT * gain)
                weighed.append((weight, _suspect(holding, grown, seconds)))
        elif within == math.inf:
            weighed = _furthest_above(holdings, seen=max(ages, default=0))
        total = sum(weight for weight, _ in weighed) + unknown
        weighed.sort(key=lambda entry: -entry[0])
        return [Weighed(suspect, weight / total) for weight, suspect in weighed]

    def _gains(
        self, holdings: Mapping[str, _Holding], moments: Sequence[tuple[float, Mapping[str, float]]]
    ) -> dict[str, list[float]]:
        """By group, for those that grew: how far it is above its high water as of each moment."""
        keys: dict[str, list[str]] = defaultdict(list)
        for key, group in self._workloads.items():
            keys[group].append(key)
        gains = {}
        for group, holding in holdings.items():
            own, killed = keys.get(group) or [group], self._killed.get(group, -1)
            levels = [
                (at, sum([held.get(key, 0) for key in own]) if at > killed else 0)
                for at, held in moments
            ]
            if any(holding.held - level >= NOISE for _, level in levels):
                gains[group] = [
                    holding.held - max(n for t, n in levels if 0 <= at - t <= _HIGH_WATER_SECONDS)
                    for at, _ in levels
                ]
        return gains


def _holdings(
    report: Report, members: Sequence[Consumer], unseen: Mapping[str, float], ahead: float
) -> dict[str, _Holding]:
    """By group, of those that are above their request."""
    beside_pods = any(each.kind == "pod" for each in members)
    daemons = report.daemons("memory")
    spare = max(0, (daemons.budget or 0) - (daemons.used or 0)) if beside_pods else 0
    groups: dict[str, list[tuple[float, float, Consumer]]] = defaultdict(list)
    for each in members:
        if each.kind != "other":
            held, more = held_by(each), unseen.get(each.key, 0)
            excess = excess_of(each, held, beside_pods)
            excess += more + ahead if each.kind == "pod" else max(0, more + ahead - spare)
            groups[each.group].append((max(0, excess), held + more, each))
    return {
        group: _Holding(
            [each for over, _, each in sorted(pods, key=lambda pod: -pod[0]) if over],
            held=sum(pod[1] for pod in pods),
            excess=excess,
        )
        for group, pods in groups.items()
        if (excess := sum(pod[0] for pod in pods)) >= NOISE
    }


def _furthest_above(
    holdings: Mapping[str, _Holding], seen: float
) -> list[tuple[float, MemorySuspect]]:
    """After only a few `seen` seconds, any of the large ones may be who grew just before them."""
    excess = [each.excess for each in holdings.values()]
    if seen < _HIGH_WATER_SECONDS and max(excess, default=0) < _CLEARLY_FURTHEST * sum(excess):
        return []
    return [(each.excess, _suspect(each, each.excess)) for each in holdings.values()]


def _suspect(holding: _Holding, bytes_: float, seconds: float | None = None) -> MemorySuspect:
    largest = holding.consumers[0]
    return MemorySuspect(
        bytes=round(bytes_),
        reason="above_request" if seconds is None else "grew",
        seconds=round(seconds, 1) if seconds else None,
        held=round(holding.held),
        pods=len(holding.consumers),
        estimated=any(each.memory.estimated for each in holding.consumers),
        **largest.identity(),
    )


def first_suspect(weighed: Sequence[Weighed]) -> MemorySuspect | None:
    """Weak evidence names nobody."""
    return weighed[0].suspect if sum(each.share for each in weighed) >= 0.5 else None
