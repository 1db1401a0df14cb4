"""The pods' side: workloads that were blamed again and again, and what they asked for and used."""

from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from allocwatch.model.report import Culprit, Report
from allocwatch.model.samples.consumer_id import ConsumerId
from allocwatch.model.samples.incident import MemorySuspect

Blamed = Literal["cpu", "memory"]
#: Blame after a shorter pause is the same occasion.
_PAUSE_SECONDS = 60
_MIN_TIMES = 2


class Offender(Struct, frozen=True, kw_only=True):
    who: ConsumerId
    resource: Blamed
    times: int = 1
    last: float
    #: Of one pod: its request when it was last blamed, and the most that it used while blamed.
    request: float
    used: float
    #: Its memory was still growing, so no request is known to be enough.
    growing: bool = False


def _blamed(report: Report) -> Iterator[tuple[Blamed, Culprit | MemorySuspect]]:
    for harm in report.harms:
        if harm.culprit and not harm.lull and (harm.cause == "cpu" or harm.cause == "memory"):
            yield harm.cause, harm.culprit
    yield from (("memory", each.suspect) for each in report.incidents if each.suspect)


class Offenders:
    def __init__(self) -> None:
        self._found: dict[tuple[str, Blamed], Offender] = {}
        self._previous: Report | None = None

    def add(self, report: Report) -> None:
        previous, self._previous = self._previous, report
        for resource, who in _blamed(report):
            # One that was killed is only in the report before.
            consumers = (*report.consumers, *(previous.consumers if previous else ()))
            claims = [c.of(resource) for c in consumers if c.group == who.group]
            if who.kind != "pod" or who.estimated or not claims:
                continue
            new = Offender(
                who=ConsumerId(**who.identity()),
                resource=resource,
                last=report.time,
                request=claims[0].request or 0,
                used=max(claim.used or 0 for claim in claims),
                growing=isinstance(who, MemorySuspect) and who.reason == "grew",
            )
            old = self._found.get(key := (who.group, resource))
            again = bool(old and abs(new.last - old.last) > _PAUSE_SECONDS + report.interval)
            self._found[key] = _joined(old, new, old.times + again) if old else new

    def found(self) -> list[Offender]:
        return list(self._found.values())


def _joined(old: Offender, new: Offender, times: int) -> Offender:
    latest = max(new, old, key=lambda each: each.last)
    return replace(
        latest, times=times, used=max(old.used, new.used), growing=old.growing or new.growing
    )


def repeated(offenders: Iterable[Offender]) -> tuple[Offender, ...]:
    """Over all nodes of a group, the most often blamed first."""
    found: dict[tuple[str, Blamed], Offender] = {}
    for each in offenders:
        old = found.get(key := (each.who.group, each.resource))
        found[key] = _joined(old, each, old.times + each.times) if old else each
    often = (each for each in found.values() if each.times >= _MIN_TIMES)
    return tuple(
        sorted((each for each in often if each.used > each.request), key=lambda e: -e.times)
    )
