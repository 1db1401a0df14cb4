"""Thinned history thinned again: a sample for each thing that happened, and one for the rest.

It is read by the same code as any other sample, so a week is as quick as its events are few.
"""

import math
from collections.abc import Iterable, Iterator, Sequence

from msgspec import structs

from allocwatch.model.budgets.node import RESOURCES
from allocwatch.model.report import Report
from allocwatch.model.samples.sample import Sample
from allocwatch.model.thinning import Step, ThinnedSample, Thinner
from allocwatch.model.timeline import Timeline

Figures = Sequence[float | None]


class NeedsEveryMinuteError(Exception):
    """Memory ran short or killed, and its trend and the level before it are read by the minute."""


def indexed(samples: Iterable[Sample], start: float) -> Iterator[Sample]:
    """What stands for the samples from `start` on. Give it a few from before that too."""
    timeline, thinner, begun = Timeline(), Thinner(seconds=math.inf), False
    for sample in samples:
        if not begun and sample.time >= start:
            thinner.finish()
            begun = True
        report = timeline.push(sample)
        done = thinner.push(sample, report, timeline.ledger)
        if begun and report and _is_about_memory(report):
            raise NeedsEveryMinuteError
        yield from map(_with_fewer_steps, done if begun else ())
    yield from map(_with_fewer_steps, thinner.finish() if begun else ())


def _is_about_memory(report: Report) -> bool:
    machine = report.machine
    short = machine.headroom.low or machine.memory_trend or machine.running_out
    return bool(short or report.incidents or any(harm.cause == "memory" for harm in report.harms))


def _with_fewer_steps(sample: Sample) -> Sample:
    """Each mean, each peak and each time over budget stays as it was."""
    if not isinstance(sample, ThinnedSample):
        return sample
    steps = sample.steps
    columns = zip(
        *([*_with_daemons(s.used), *_with_daemons(s.overrun)] for s in steps), strict=True
    )
    peaks = {0, len(steps) - 1, *(column.index(max(column)) for column in columns)}
    alike: dict[object, list[Step]] = {}
    for place, step in enumerate(steps):
        over = tuple(None if each is None else each > 0 for each in step.overrun)
        key = place if place in peaks else (over, tuple(each is None for each in step.used))
        alike.setdefault(key, []).append(step)
    fewer = sorted(map(_mean, alike.values()), key=lambda step: step.time)
    return structs.replace(sample, steps=tuple(fewer), merged_steps=len(steps) - len(fewer))


def _with_daemons(figures: Figures) -> list[float]:
    """The peak of both daemon slices together need not be that of either."""
    known, width = [each or 0 for each in figures], len(RESOURCES)
    return known + [a + b for a, b in zip(known[width:], known[2 * width :], strict=False)]


def _mean(steps: Sequence[Step]) -> Step:
    if len(steps) == 1:
        return steps[0]
    seconds = sum(step.seconds for step in steps)

    def means(rows: Iterable[Figures]) -> tuple[float | None, ...]:
        return tuple(
            None
            if column[0] is None
            else sum(each * step.seconds for each, step in zip(column, steps, strict=True))
            / seconds
            for column in zip(*rows, strict=True)
        )

    used, overrun = means(s.used for s in steps), means(s.overrun for s in steps)
    return structs.replace(steps[-1], seconds=seconds, used=used, overrun=overrun)
