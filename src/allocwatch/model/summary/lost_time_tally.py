"""Adds reports up for `why`, in memory that does not grow with the time or the pods."""

from collections.abc import Iterator, Sequence
from difflib import get_close_matches

from msgspec import structs

from allocwatch.model.errors import UserError
from allocwatch.model.felt import MAX_BEHIND, Felt, Slowdown, Spell, largest, together
from allocwatch.model.inside import Evidence, evidence_of
from allocwatch.model.judging.courses import Courses
from allocwatch.model.judging.rule import is_slowed
from allocwatch.model.report import Consumer, Report, Stalls
from allocwatch.model.samples.consumer_id import ConsumerId
from allocwatch.model.samples.incident import Incident
from allocwatch.model.samples.sample import Sample
from allocwatch.model.samples.target import Target
from allocwatch.model.summary.blind_spots import BlindSpots
from allocwatch.model.summary.conditions import Conditions
from allocwatch.model.summary.gravest import MAX_LISTED, Cases, Gravest, Kills
from allocwatch.model.summary.hurt import HurtTally
from allocwatch.model.summary.lost_time import Hurt, Loss, LostTime, Neighbour, Outcome
from allocwatch.model.summary.near_misses import NearMisses
from allocwatch.model.summary.summary import HarmSpan, NearMiss, OutageSpan
from allocwatch.model.summary.troubles import Troubles
from allocwatch.model.thinning import ThinnedSample, phases
from allocwatch.model.thresholds import BEGINS_SAMPLES, BEGINS_SECONDS, MOST, NOTICEABLE
from allocwatch.model.timeline import Timeline

#: The name in the JSON, and the field of `Stalls`.
_STALLS = {
    name: field
    for name, field in zip(Stalls.__struct_encode_fields__, Stalls.__struct_fields__, strict=True)
    if field != "peer"
}
_MAX_PODS, _MAX_NAMES = 100, 5000
#: Less time than this is rounding.
MIN_SECONDS = 0.05
_MIN_GAP_SECONDS = 2


class LostTimeTally:
    """Give it every sample, also the past ones."""

    def __init__(self, target: Target, starved_after: float) -> None:
        self._target, self._starved_after = target, starved_after
        self._timeline = Timeline(starved_after)
        #: One for each thing that the name can mean.
        self._meanings: dict[Target, _Tally] = {}
        self._others: set[str] = set()
        #: Whether any interval was in the time asked, and when it was last seen before that.
        self.recorded = False
        self.seen_before: float | None = None

    def push(self, sample: Sample) -> None:
        if sample.past and any(self._target.meaning(u.who) for u in sample.consumers.values()):
            self.seen_before = sample.time
        if not (report := self._timeline.push(sample)):
            return
        self.recorded = True
        if len(self._others) < _MAX_NAMES:
            self._others.update(c.title for c in report.consumers if c.kind in ("pod", "daemon"))
        killed = (who for each in report.incidents for v in each.victims if (who := v.who))
        for meaning in filter(None, map(self._target.meaning, (*report.consumers, *killed))):
            if meaning not in self._meanings:
                self._meanings[meaning] = _Tally(meaning, self._starved_after)
        lasted = isinstance(sample, ThinnedSample) and len(sample.steps) >= BEGINS_SAMPLES
        for tally in self._meanings.values():
            tally.add(report, sample, self._timeline, lasted)

    def alike(self) -> list[str]:
        """Others whose names come close."""
        name, others = self._target.name, sorted(self._others)
        return [each for each in others if name in each][:5] or get_close_matches(
            self._target.title, others, cutoff=0.7
        )

    def finish(self) -> LostTime | None:
        """None if it was not on this node in that time."""
        meanings = [each for each in self._meanings if each.kind == "Pod"] or list(self._meanings)
        if len(meanings) < 2:
            return self._meanings[meanings[0]].finish() if meanings else None
        namespaces = sorted({each.namespace or "" for each in meanings})
        if len({each.kind for each in meanings}) == 1 and len(namespaces) > 1:
            raise UserError(
                f"{self._target.title} is in the namespaces {', '.join(namespaces)}. "
                "Choose one with -n."
            )
        titles = " or ".join(sorted(repr(each.title) for each in meanings))
        raise UserError(f"{self._target.title} can be {titles}. Give one of these.")


class _Tally:
    def __init__(self, target: Target, starved_after: float) -> None:
        self._target = target
        self._pods: dict[str, ConsumerId] = {}
        self._forgotten = 0
        self._felt = Felt()
        self._node: str | None = None
        self._start: float | None = None
        self._end = self._seconds = self._cpu = 0.0
        self._waited: float | None = None
        self._steal: float | None = None
        self._lost: dict[str, Loss | None] = dict.fromkeys(_STALLS)
        self._large = Courses[tuple[str, str]](starved_after)
        self._harms = Gravest[HarmSpan](lambda harm: (harm.stalled * harm.length,))
        self._spells = Gravest[Spell](lambda spell: (spell.felt.all_lost,))
        self._outages = Gravest[OutageSpan](lambda outage: (outage.end - outage.since,))
        self._conditions, self._blind = Conditions(), BlindSpots()
        self._troubles = Troubles(self._harms.add, self._outages.add, self._spells.add)
        self._kills = Kills()
        self._starved_after = starved_after
        self._blip: Spell | None = None
        self._hurt = HurtTally(target)
        self._near_misses, self._cases = NearMisses(), Cases()

    def add(self, report: Report, sample: Sample, timeline: Timeline, lasted: bool) -> None:
        matches = self._target.matches
        mine = [each for each in report.consumers if matches(each)]
        if isinstance(sample, ThinnedSample) and (ended := sample.ended):
            self._spells.count(sum(ended.lesser.get(each.key, 0) for each in mine))
            spells = (*report.slowdowns, *ended.concerning(matches))
            report = structs.replace(report, slowdowns=spells)
        self._hurt.add(report, within := phases(sample, report))
        self._near_misses.follow(report)
        self._cases.follow(report)
        self._troubles.follow(
            structs.replace(
                self._with_own_harms(report),
                slowdowns=tuple(spell for spell in report.slowdowns if matches(spell.who)),
                outages=report.outages if mine else (),
            ),
            list(map(self._with_own_harms, within)),
        )
        if mine:
            reaching = [each for each in report.shortages if any(map(each.concerns, mine))]
            self._conditions.follow(report.time, reaching, report.node.pressures, report.faults)
            self._blind.follow(report, sample, mine)
        killed = list(self._own(report.incidents))
        for incident in killed:
            self._kills.add(incident)
        self._follow_stalls(report, mine, lasted)
        for phase in within:
            self._follow_worst(phase)
        if not (mine or killed):
            return
        self._note([*mine, *(who for each in killed for v in each.victims if (who := v.who))])
        self._node, self._end = report.node.name, report.time
        self._start = self._start or report.time - report.interval
        self._seconds += report.interval * bool(mine)
        # More are kept than are told, or one that comes late would never add up to a place.
        felts = list(map(timeline.felt, mine))
        self._felt = together([self._felt, *felts], MAX_LISTED)
        for pod, felt in zip(mine, felts, strict=True):
            self._follow_blip(pod, felt, report.time)
        self._cpu += sum(each.cpu.used or 0 for each in mine) * report.interval
        if waits := [each.cpu.waited for each in mine if each.cpu.waited is not None]:
            self._waited = (self._waited or 0) + sum(waits) * report.interval
        if report.machine.steal is not None:
            self._steal = max(self._steal or 0, report.machine.steal)

    def _with_own_harms(self, report: Report) -> Report:
        """A harm outlasts its stall, and so can outlast its pod."""
        harms = tuple(harm for harm in report.harms if self._target.matches(harm.victim))
        return structs.replace(report, harms=harms)

    def _follow_blip(self, pod: Consumer, felt: Felt, end: float) -> None:
        """One long interval is no slowdown, but at a shorter one it would have been."""
        least = max(
            self._starved_after * felt.seconds, self._blip.felt.all_lost if self._blip else 0
        )
        if felt.seconds >= BEGINS_SECONDS and is_slowed(felt.own, felt.all_lost, least):
            self._blip = Spell(
                who=pod.bare(),
                start=end - felt.seconds,
                length=felt.seconds,
                slowdown=felt.slowdown,
                felt=felt,
            )

    def _note(self, pods: Sequence[ConsumerId]) -> None:
        for pod in pods:
            self._pods.pop(pod.key, None)
            self._pods[pod.key] = pod.bare()
        while len(self._pods) > max(_MAX_PODS, len(pods)):
            del self._pods[next(iter(self._pods))]
            self._forgotten += 1

    def _own(self, incidents: Sequence[Incident]) -> Iterator[Incident]:
        for incident in incidents:
            victims = tuple(v for v in incident.victims if v.who and self._target.matches(v.who))
            if victims:
                yield structs.replace(incident, victims=victims, context=None, members=None)

    def _follow_stalls(self, report: Report, mine: Sequence[Consumer], lasted: bool) -> None:
        rates = {
            (pod.key, name): (0.0, rate)
            for pod in mine
            for name, field in _STALLS.items()
            if (rate := getattr(pod.stalls, field)) is not None
        }
        courses = self._large.follow(report, rates)
        for key, (_, rate) in rates.items():
            old = self._lost[key[1]] or Loss(seconds=0, worst=0, worst_at=report.time, large=False)
            course = courses.get(key)
            self._lost[key[1]] = Loss(
                seconds=old.seconds + rate * report.interval,
                worst=max(old.worst, rate),
                worst_at=report.time if rate >= old.worst else old.worst_at,
                large=old.large or bool(course and not course.lull and (course.begun or lasted)),
            )

    def _follow_worst(self, phase: Report) -> None:
        """An hour's mean would hide how it was stalled while it was harmed."""
        for pod in filter(self._target.matches, phase.consumers):
            for name, field in _STALLS.items():
                old, rate = self._lost[name], getattr(pod.stalls, field)
                if old and rate and rate >= old.worst:
                    large = old.large or rate >= self._starved_after
                    self._lost[name] = Loss(
                        seconds=old.seconds, worst=rate, worst_at=phase.time, large=large
                    )

    def finish(self) -> LostTime:
        self._troubles.end_run()
        felt, start = self._felt, self._start or 0
        harms = tuple(sorted(self._harms.kept(), key=lambda harm: harm.start))
        spells = tuple(sorted(self._spells.kept(), key=lambda spell: spell.start))
        incidents, pods = self._kills.kept(), tuple(self._pods.values())
        slowdown = felt.slowdown if felt.all_lost >= MIN_SECONDS else Slowdown()
        unseen = self._end - start - self._seconds
        unseen, unmeasured = unseen * (unseen >= _MIN_GAP_SECONDS), self._blind.finish()
        shortages, pressures, faults = self._conditions.finish()
        outages = tuple(each for each in self._outages.kept() if each.state != "restarted")
        holds: dict[Outcome, object] = {
            "killed": incidents,
            "harmed": harms,
            "slowed": spells,
            "delayed": self._blip or slowdown.factor >= NOTICEABLE,
            "node-trouble": outages or shortages or pressures or faults,
            "nothing-measured": unmeasured or unseen,
        }
        # A brief one, as when it started, says little of what it needs.
        most = max((each.felt.all_lost for each in spells), default=0)
        changes = [
            c for each in spells if each.felt.all_lost >= MOST * most for c in each.felt.changes
        ]
        changes += [change for harm in harms for change in harm.changes]
        hurt, matches = self._hurt.finish(), self._target.matches
        near = tuple(e for e in self._near_misses.finish() if e.suspect and matches(e.suspect))
        evidence = self._evidence(incidents, harms, spells, hurt, near)
        # Those that end a kill come first.
        changes[:0] = [change for each in evidence for change in each.changes]
        return LostTime(
            node=self._node,
            target=pods[-1].title if self._target.kind == "Pod" else self._target.title,
            outcome=next((outcome for outcome, it_does in holds.items() if it_does), "nothing"),
            pods=pods,
            pods_seen=len(pods) + self._forgotten,
            start=start,
            end=self._end,
            seconds=self._seconds,
            cpu_seconds=self._cpu,
            waited_seconds=self._waited,
            slowdown=slowdown,
            slowdowns=spells,
            blip=None if spells else self._blip,
            own_seconds=felt.own,
            lost_seconds=felt.all_lost,
            lost=self._lost,
            behind=tuple(self._neighbours(pods))[:MAX_BEHIND],
            steal=self._steal,
            harms=harms,
            omitted={"slowdowns": self._spells.omitted, "harms": self._harms.omitted},
            incidents=incidents,
            hurt=hurt,
            outages=outages,
            shortages=shortages,
            pressures=pressures,
            faults=faults,
            near_misses=near,
            evidence=evidence,
            changes=largest([*changes, *self._hurt.changes]),
            unmeasured=unmeasured,
            unseen=unseen,
        )

    def _evidence(
        self,
        incidents: Sequence[Incident],
        harms: Sequence[HarmSpan],
        spells: Sequence[Spell],
        hurt: Sequence[Hurt],
        near: Sequence[NearMiss],
    ) -> tuple[Evidence, ...]:
        cases = self._cases.finish()
        own = {each.who for each in cases if self._target.matches(each.who)}
        named: list[tuple[ConsumerId | None, str, float, float]] = [
            *((each.suspect, "memory", each.time, each.time) for each in incidents),
            *((each.culprit, each.cause, each.start, each.start + each.length) for each in harms),
            *((who, who.cause, each.start, each.end) for each in spells for who in each.blamed[:1]),
            *((who, e.cause, e.time, e.time + e.seconds) for e in hurt for who in own),
            *((each.suspect, "memory", each.start, each.end) for each in near),
            # A leak that was stopped early hurt nobody, and its figure is still of use.
            *((e.who, e.subject, e.start, e.end) for e in cases if e.who in own and e.changes),
        ]
        found = {each.case: each for asked in named if (each := evidence_of(cases, *asked))}
        return tuple(sorted(found.values(), key=lambda each: each.start))

    def _neighbours(self, pods: Sequence[ConsumerId]) -> Iterator[Neighbour]:
        own = {pod.group for pod in pods}
        for each in (each for each in self._felt.behind if each.cause == "cpu" and each.seconds):
            yield Neighbour(
                seconds=each.seconds,
                share=each.seconds / self._felt.lost["cpu"],
                whole_workload=each.pods > 1,
                replicas=each.group in own,
                **each.identity(),
            )
