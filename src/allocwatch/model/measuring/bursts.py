"""CPU overrun at 100 ms resolution, which an average over seconds hides."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from allocwatch.model.measuring.claims import attribute
from allocwatch.model.report import OVERCOMMITTED, Burst, BurstPart
from allocwatch.model.samples.consumer_id import Slice
from allocwatch.model.samples.sample import BIN_SECONDS, Sample

_BIN_MS = BIN_SECONDS * 1000


def bins_over(bins_ms: Sequence[int], budget: float) -> Iterator[tuple[int, int]]:
    """The first bin and the length of each run of bins above `budget` cores."""
    first = 0
    for over, run in groupby(bins_ms, key=lambda ms: ms > budget * _BIN_MS):
        length = len(list(run))
        if over:
            yield first, length
        first += length


def bursts(sample: Sample, budgeted: Sequence[Slice]) -> dict[Slice, Burst]:
    """Each run is attributed by itself, so that a burst is not given to a steady neighbour."""
    seconds: dict[Slice, float] = defaultdict(float)
    parts: dict[Slice, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for run in sample.spells:
        length = run.bins * BIN_SECONDS
        cores = {key: ms / 1000 / length for key, ms in run.cpu_ms.items()}
        result = attribute(sample, "cpu", cores)
        for name, overrun in result.overruns.items():
            seconds[name] += length if overrun else 0
        for key, part in result.parts.items():
            usage = sample.consumers.get(key)
            parts[usage.who.slice if usage else "kubepods"][key] += part * length

    found = {}
    for name, readings in sample.slices.items():
        if readings.bins_ms:
            known = name in budgeted
            found[name] = Burst(
                peak=max(readings.bins_ms) / _BIN_MS,
                seconds_over=round(seconds[name], 1) if known else None,
                core_seconds=sum(parts[name].values()) if known else None,
                consumers=_ranked(sample, parts[name]),
            )
    return found


def _ranked(sample: Sample, parts: dict[str, float]) -> tuple[BurstPart, ...]:
    ranked = []
    for key, core_seconds in sorted(parts.items(), key=lambda item: -item[1]):
        who = sample.consumers[key].who if key in sample.consumers else OVERCOMMITTED
        ranked.append(BurstPart(core_seconds=core_seconds, **who.identity()))
    return tuple(ranked)
