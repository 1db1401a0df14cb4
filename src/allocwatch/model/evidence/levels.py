"""The healthy level of every container and consumer: what it held before it began to leak.

Its plateau is the longest time for which it held still. It counts as healthy until the last time
that it was back at that plateau, so a daily peak is part of the level and a leak is not.
"""

import math
from dataclasses import dataclass

from msgspec import structs

from allocwatch.model.samples.memory_kinds import MIB, Level, MemoryByKind
from allocwatch.model.samples.sample import Sample

#: To hold still is to stay within this share, or this many bytes, which rounding could move.
_BAND_SHARE, _BAND_BYTES = 0.1, 4 * MIB
_MIN_PLATEAU_SECONDS = 30
#: A leak that is seen from its middle also stays within each band for a while. A plateau lasts
#: this many times as long as the rise that follows takes to cross a band.
_FLATTER = 3
#: Just under 10, so that samples 5 s apart are read every second time whatever their jitter.
_EVERY_SECONDS = 9.5


def _band(held: int) -> float:
    return max(_BAND_BYTES, _BAND_SHARE * held)


@dataclass(slots=True)
class _Step:
    start: float
    end: float
    low: int
    high: int

    @property
    def seconds(self) -> float:
        return self.end - self.start


class _Past:
    __slots__ = ("_first", "_healthy", "_highest", "_left", "_plateau", "_seen", "_step")

    def __init__(self, clock: float, memory: MemoryByKind) -> None:
        self._plateau = self._step = _Step(clock, clock, memory.held, memory.held)
        self._first = self._highest = self._healthy = memory
        #: When it was first seen, and when it was last at or under its plateau.
        self._seen = self._left = clock

    def add(self, clock: float, memory: MemoryByKind) -> None:
        held, step = memory.held, self._step
        if held > self._highest.held or memory.working_set_mib > self._highest.working_set_mib:
            self._highest = _higher(self._highest, memory)
        if not step.low <= held <= step.high:
            low, high = min(step.low, held), max(step.high, held)
            if high - low <= _band(low):
                step.low, step.high = low, high
            else:
                step = self._step = _Step(clock, clock, held, held)
        step.end = clock
        # In a steady leak each step lasts a little longer than the one before it.
        if step.seconds > max(2 * self._plateau.seconds, step.start - self._left):
            self._plateau = step
        if held <= self._plateau.high:
            self._healthy, self._left = self._highest, clock

    def level(self, clock: float, now: MemoryByKind, container: str | None) -> Level:
        plateau, rising, seen = self._plateau, clock - self._left, clock - self._seen
        rise, band = now.held - plateau.high, _band(plateau.low)
        if rise > band:
            still = plateau.seconds * rise >= _FLATTER * band * rising
        else:
            still, rising = 2 * plateau.seconds >= seen, 0
        if not still or plateau.seconds < _MIN_PLATEAU_SECONDS:
            return Level(container=container, now=now, before=self._first, rising=round(seen))
        return Level(
            container=container,
            now=now,
            before=self._healthy,
            rising=math.ceil(rising),
            healthy=round(self._left - self._seen),
        )


def _higher(a: MemoryByKind, b: MemoryByKind) -> MemoryByKind:
    """The kinds are those of one moment, since a page that is swapped out would count twice."""
    working_set = max(a.working_set_mib, b.working_set_mib)
    return structs.replace(b if b.held > a.held else a, working_set_mib=working_set)


class Levels:
    """Give it every sample of a run."""

    def __init__(self) -> None:
        self._pasts: dict[str, dict[str | None, _Past]] = {}
        self._latest: Sample | None = None
        self._read = -_EVERY_SECONDS

    def add(self, sample: Sample) -> None:
        self._latest = sample
        for incident in sample.incidents:
            # What it held when it was killed is no peak that it came back from.
            for victim in incident.victims:
                if (who := victim.who) and (pasts := self._pasts.get(who.key)):
                    for part in {None, victim.container} if victim.container else list(pasts):
                        pasts.pop(part, None)
        if (clock := sample.monotonic) - self._read < _EVERY_SECONDS:
            return
        self._read, earlier, self._pasts = clock, self._pasts, {}
        for key, usage in sample.consumers.items():
            known, pasts = earlier.get(key, {}), self._pasts.setdefault(key, {})
            for part, memory in usage.memory_by_part().items():
                if past := known.get(part):
                    past.add(clock, memory)
                pasts[part] = past or _Past(clock, memory)

    def of(self, key: str) -> tuple[Level, ...]:
        """As of the latest sample: the consumer's own, and then each container's."""
        sample = self._latest
        if sample is None or key not in sample.consumers:
            return ()
        pasts, clock = self._pasts.get(key, {}), sample.monotonic
        return tuple(
            (pasts.get(part) or _Past(clock, memory)).level(clock, memory, part)
            for part, memory in sample.consumers[key].memory_by_part().items()
        )
