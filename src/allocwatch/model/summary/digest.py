"""A digest: what happened on a node, small enough to read a fleet's week. It judges nothing."""

from collections.abc import Iterable, Iterator
from typing import Literal, get_args

from msgspec import Struct, structs

from allocwatch.model.felt import Change, largest
from allocwatch.model.report import Headroom, Report, Trend
from allocwatch.model.samples.consumer_id import ConsumerId
from allocwatch.model.samples.hidden_memory import Hidden
from allocwatch.model.samples.incident import MemorySuspect, Suspect
from allocwatch.model.samples.sample import Sample
from allocwatch.model.summary.ending import Ending

#: The gravest first. `memory` is a headroom that is low or falling.
Kind = Literal["outage", "kill", "harm", "fault", "memory", "shortage", "slowdown"]
KINDS: tuple[Kind, ...] = get_args(Kind)
LONGEST_SECONDS = 86400
#: What repeats within an hour of the clock is one entry.
_ENTRY_SECONDS = 3600
_MOST_ENTRIES = 1000


class Happening(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """It names pods and units, as the metrics do, and never a process or a file."""

    kind: Kind
    #: A harm's or a slowdown's cause, an incident's kind, an outage's state, or `low` or `falling`.
    #: A fault's kind, a shortage's resource, or with no `used` the kubelet's condition.
    cause: str
    start: float
    end: float
    #: How much of the time between those two it lasted, or how many kills there were.
    seconds: float = 0
    kills: int = 0
    victim: ConsumerId | None = None
    #: Or the suspect, which stands for its workload if that had several `pods`.
    culprit: ConsumerId | None = None
    pods: int = 1
    hidden: Hidden | None = None
    #: The disk, the limit, or the role that was out.
    at: str | None = None
    #: At its worst: how many times slower, the bytes left, and by how many the suspect grew.
    factor: float | None = None
    left: int | None = None
    grew: float | None = None
    #: Of a shortage: the most that was in use, as a fraction, and whoever held most of that.
    used: float | None = None
    holder: ConsumerId | None = None
    changes: tuple[Change, ...] = ()

    @property
    def subject(self) -> tuple[object, ...]:
        """A pod that is blamed alone does not answer for the one that it replaced."""
        culprit = self.culprit and (self.culprit.key if self.pods == 1 else self.culprit.group)
        return self.kind, self.cause, self.at, self.victim and self.victim.key, culprit

    @property
    def of_memory(self) -> bool:
        return self.kind in ("kill", "memory") or self.cause in ("memory", "own_memory_limit")

    @property
    def own_limit(self) -> bool:
        return self.kind == "kill" and self.at in ("container", "pod", "daemon")

    def then(self, later: "Happening") -> "Happening":
        lefts = [each.left for each in (self, later) if each.left is not None]
        return structs.replace(
            later,
            start=min(self.start, later.start),
            end=max(self.end, later.end),
            seconds=round(self.seconds + later.seconds, 3),
            kills=self.kills + later.kills,
            pods=max(self.pods, later.pods),
            factor=max(self.factor or 0, later.factor or 0) or None,
            used=max(self.used or 0, later.used or 0) or None,
            holder=later.holder or self.holder,
            left=min(lefts, default=None),
            grew=max(self.grew or 0, later.grew or 0) or None,
            changes=(later.changes or self.changes)
            if self.of_memory
            else largest((*self.changes, *later.changes)),
        )


class Last(Struct, frozen=True, kw_only=True):
    """The node's memory at the last sample."""

    headroom: Headroom = Headroom()
    trend: Trend | None = None
    suspect: MemorySuspect | None = None
    #: Who had grown most in five minutes, which is no blame.
    grower: Suspect | None = None


class Presence(Struct, frozen=True, array_like=True):
    who: ConsumerId
    start: float
    end: float


class Digest(Struct, frozen=True, kw_only=True):
    """Of at most a day of one agent's run. No two of a node tell of the same time."""

    node: str | None
    start: float
    end: float
    #: How much of that was measured.
    seconds: float
    #: When the agent started, and when the node booted.
    run: float
    booted: float
    #: The agent was stopped in good order at `end`. None if this was made from its files later.
    stopped: bool | None = None
    happenings: tuple[Happening, ...] = ()
    last: Last = Last()
    #: The pods that ran. It is stored apart, and only a search for a pod reads it.
    pods: tuple[Presence, ...] = ()

    @property
    def outages(self) -> dict[str, str]:
        """By role, the state of each that had not ended at the last sample."""
        return {
            each.at: each.cause
            for each in self.happenings
            if each.kind == "outage" and each.at and each.seconds and each.end == self.end
        }


class Digester:
    def __init__(self) -> None:
        self._last: tuple[Sample, Report] | None = None
        self._begin(0)

    def _begin(self, start: float) -> None:
        self.start, self._seconds = start, 0.0
        self._happenings: dict[object, Happening] = {}
        self._pods: dict[str, Presence] = {}

    def follow(self, sample: Sample, report: Report) -> Digest | None:
        """Gives the digest that ended before this report, if one did."""
        began, ended = report.time - report.interval, None
        if not self._last or self._is_over(self._last[0], sample):
            ended = self.digest()
            self._begin(round(began, 3))
        self._last = sample, report
        self._seconds += report.interval
        for new in (_with_figures(each, report) for each in _happenings(report)):
            key = report.time // _ENTRY_SECONDS, new.subject
            old = self._happenings.get(key)
            self._happenings[key] = old.then(new) if old else new
        for usage in sample.consumers.values():
            if uid := usage.who.uid:
                seen = self._pods.get(uid)
                self._pods[uid] = Presence(usage.who, seen.start if seen else began, report.time)
        return ended

    def _is_over(self, previous: Sample, sample: Sample) -> bool:
        return (
            previous.started != sample.started
            or not previous.time <= sample.time < self.start + LONGEST_SECONDS
            or max(len(self._happenings), len(self._pods) - len(sample.consumers)) >= _MOST_ENTRIES
        )

    def digest(self, stopped: bool | None = None) -> Digest | None:
        """The one that is under way. None before the first report."""
        if not self._last:
            return None
        sample, report = self._last
        machine = report.machine
        return Digest(
            node=report.node.name,
            start=self.start,
            end=report.time,
            seconds=round(self._seconds, 3),
            run=sample.started,
            booted=round(sample.time - sample.monotonic),
            stopped=stopped,
            happenings=tuple(self._happenings.values()),
            last=Last(
                headroom=machine.headroom,
                trend=machine.memory_trend,
                suspect=_nameable(machine.memory_suspect),
                grower=Ending("killed", report.time, report=report).grower,
            ),
            pods=tuple(self._pods.values()),
        )


def joined(happenings: Iterable[Happening]) -> list[Happening]:
    """One for each subject, in the order of time."""
    found: dict[object, Happening] = {}
    for each in sorted(happenings, key=lambda each: each.start):
        found[each.subject] = found[each.subject].then(each) if each.subject in found else each
    return list(found.values())


def _nameable(suspect: MemorySuspect | None) -> MemorySuspect | None:
    return None if suspect is None or suspect.estimated else suspect


def _suspected(happening: Happening, suspect: MemorySuspect | None) -> Happening:
    if not (suspect := _nameable(suspect)):
        return happening
    grew = suspect.bytes if suspect.reason == "grew" else None
    return structs.replace(
        happening, culprit=suspect.bare(), pods=suspect.pods, hidden=suspect.hidden, grew=grew
    )


def _with_figures(happening: Happening, report: Report) -> Happening:
    """A change of memory comes from the evidence, whose latest word is its best."""
    who = happening.culprit or (happening.victim if happening.own_limit else None)
    for each in report.evidence if who and happening.of_memory else ():
        if who and (each.subject, each.who.group) == ("memory", who.group) and each.changes:
            return structs.replace(happening, changes=each.changes)
    return happening


def _happenings(report: Report) -> Iterator[Happening]:
    now, began = report.time, round(report.time - report.interval, 3)
    for incident in report.incidents:
        for who in dict.fromkeys(victim.who for victim in incident.victims) or [None]:
            kill = Happening(
                kind="kill",
                cause=incident.kind,
                start=incident.time,
                end=incident.time,
                kills=1,
                victim=who,
                at=incident.scope,
            )
            yield _suspected(kill, incident.suspect)
    for outage in report.outages:
        seconds = 0 if outage.state == "restarted" else report.interval
        yield Happening(
            kind="outage", cause=outage.state, start=began, end=now, seconds=seconds, at=outage.role
        )
    machine = report.machine
    # Thinned history keeps `running_out`, and has too few samples for a brief trend.
    near = machine.running_out
    if machine.headroom.low or machine.memory_trend or near:
        short = Happening(
            kind="memory",
            cause="low" if machine.headroom.low else "falling",
            start=began,
            end=now,
            seconds=report.interval,
            left=machine.headroom.least,
        )
        yield _suspected(short, (near and near.suspect) or machine.memory_suspect)
    yield from _stalls(report)
    yield from _conditions(report)


def _conditions(report: Report) -> Iterator[Happening]:
    now, began = report.time, round(report.time - report.interval, 3)
    for kind, device in dict.fromkeys((each.kind, each.device) for each in report.faults):
        yield Happening(kind="fault", cause=kind, start=began, end=now, at=device)
    for name in report.node.pressures:
        yield Happening(kind="shortage", cause=name, start=began, end=now, seconds=report.interval)
    for each in report.shortages:
        yield Happening(
            kind="shortage",
            cause=each.resource,
            start=began,
            end=now,
            seconds=report.interval,
            at=each.at,
            used=round(each.ratio, 3),
            holder=each.main_holder and each.main_holder.bare(),
        )


def _stalls(report: Report) -> Iterator[Happening]:
    for harm in report.harms:
        counted = report.interval * (not harm.lull) if harm.seconds is None else harm.seconds
        culprit = harm.culprit if harm.culprit and not harm.culprit.estimated else None
        if counted:
            yield Happening(
                kind="harm",
                cause=harm.cause,
                start=round(report.time - harm.lull - counted, 3),
                end=report.time - harm.lull,
                seconds=counted,
                victim=harm.victim,
                culprit=culprit and culprit.bare(),
                pods=culprit.pods if culprit else 1,
                hidden=culprit.hidden if culprit else None,
                at=harm.at,
                factor=harm.factor,
                changes=harm.changes,
            )
    for spell in report.slowdowns:
        if not spell.lull and spell.slowdown.cause:
            yield Happening(
                kind="slowdown",
                cause=spell.slowdown.cause,
                start=round(spell.end - spell.felt.seconds, 3),
                end=spell.end,
                seconds=spell.felt.seconds,
                victim=spell.who,
                at=spell.slowdown.at,
                factor=spell.slowdown.factor,
                changes=spell.felt.changes,
            )
