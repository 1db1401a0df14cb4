"""Who was blamed while a node was observed. The reports' own verdicts are all that is used."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from allocwatch.model.report import Report
from allocwatch.model.samples.consumer_id import Slice
from allocwatch.model.samples.incident import MemorySuspect
from allocwatch.model.samples.labels import label_of


class Blame(NamedTuple):
    """`grew` is a daemon that filled the memory, and `hog` one that starved others of CPU."""

    kind: Literal["grew", "hog", "thrashing"]
    start: float
    end: float
    slice: Slice = "system"
    name: str | None = None
    bytes: float = 0
    #: Someone stalled or was killed. Without that, the memory was only seen to be running out.
    hurt: bool = True


def blames(report: Report) -> Iterator[Blame]:
    now, machine = report.time, report.machine
    stalled = [harm for harm in report.harms if not harm.lull]
    thrashing = [harm for harm in stalled if harm.cause == "memory"]
    if thrashing:
        yield Blame("thrashing", min(harm.since for harm in thrashing), now)
    if machine.memory_trend or thrashing:
        yield from _grew(machine.memory_suspect, now, hurt=bool(thrashing))
    for incident in report.incidents:
        seen = incident.time - (incident.context.age if incident.context else 0)
        yield from _grew(incident.suspect, seen, hurt=True)
    for harm in stalled:
        # The kubelet and the runtime work for the pods, so their busiest time is demand.
        if harm.cause == "cpu" and harm.culprit and harm.culprit.slice == "system":
            yield Blame("hog", now - report.interval, now, name=label_of(harm.culprit).consumer)


def _grew(who: MemorySuspect | None, time: float, hurt: bool) -> Iterator[Blame]:
    """A daemon that is over without growing only shows that the reservation is too small."""
    if who and who.slice != "kubepods" and who.reason == "grew":
        yield Blame("grew", time, time, who.slice, label_of(who).consumer, who.bytes, hurt)
