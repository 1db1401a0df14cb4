"""Sums up a recording sample by sample, in memory that does not grow with its length."""

from collections import Counter
from collections.abc import Sequence

from msgspec import structs

from allocwatch.model.budgets.node import RESOURCES
from allocwatch.model.felt import Spell, slowed_by
from allocwatch.model.report import Headroom, Report
from allocwatch.model.samples.consumer_id import ConsumerId
from allocwatch.model.samples.incident import Incident
from allocwatch.model.samples.sample import Sample, Source
from allocwatch.model.summary.conditions import Conditions
from allocwatch.model.summary.gravest import MAX_LISTED, Cases, Gravest, Kills
from allocwatch.model.summary.near_misses import NearMisses
from allocwatch.model.summary.series import TRACKS, Series, share_of, users_of
from allocwatch.model.summary.summary import (
    Blamed,
    Bursts,
    Found,
    Harm,
    HarmSpan,
    OutageSpan,
    Overrun,
    OwnLimit,
    Starved,
    Summary,
)
from allocwatch.model.summary.troubles import Troubles
from allocwatch.model.thinning import ThinnedSample, intervals, phases
from allocwatch.model.timeline import Timeline
from allocwatch.model.totals.episodes import Episode
from allocwatch.model.totals.ledger import Ledger

_MAX_NOTES = 50
_MAX_WAITS = 3
_MAX_TIMES_HELD = 20
#: A node that is out of memory is not sampled, and the kubelet is slow to report an eviction.
_KILL_LAG_SECONDS = 60
#: Seconds per second. Most pods with a CPU limit are throttled a little.
_MIN_OWN_STALL = 0.1


def episode_gravity(episode: Overrun) -> tuple[float, ...]:
    """Harm, then what cannot be borrowed, then length."""
    return (episode.verdict == "harm", episode.verdict != "borrowing", episode.length)


def led_to(episode: Overrun, incident: Incident) -> bool:
    """It was going on, and the suspect, or the pod evicted for its storage, had a part in it."""
    if not 0 <= incident.time - episode.start <= episode.length + _KILL_LAG_SECONDS:
        return False
    if episode.resource == "memory" and incident.suspect:
        return any(part.group == incident.suspect.group for part in episode.consumers)
    if episode.resource == "ephemeral-storage" and incident.storage_held:
        return any(part.uid == v.uid for part in episode.consumers for v in incident.victims)
    return False


def _with_kills(episode: Overrun, incidents: Sequence[Incident]) -> Overrun:
    victims = (v.who for each in incidents if led_to(episode, each) for v in each.victims)
    killed = tuple(dict.fromkeys(filter(None, victims)))
    return structs.replace(episode, verdict="harm", killed=killed) if killed else episode


def _with_slowed(episode: Overrun, spells: Sequence[Spell]) -> Overrun:
    if episode.resource != "cpu":
        return episode
    end, over = episode.start + episode.length, {each.group for each in episode.consumers}
    meanwhile = (spell for spell in spells if spell.start < end and episode.start < spell.end)
    ranked = sorted(slowed_by(meanwhile, over), key=lambda spell: -spell.felt.all_lost)
    return structs.replace(episode, slowed=tuple(dict.fromkeys(spell.who for spell in ranked)))


class Summarizer:
    def __init__(self, starved_after: float, charts: bool = True) -> None:
        """Without `charts`, its series have their wholes and no points."""
        self._charts = charts
        self._timeline = Timeline(starved_after)
        self._previous: Sample | None = None
        self._last: Report | None = None
        self._start = self._end = self._observed = 0.0
        self._intervals = 0
        self._sources: set[Source] = set()
        self.series = {(track, name): Series(charts) for track in TRACKS for name in RESOURCES}
        self._episodes = Gravest(episode_gravity)
        self._incidents = Kills()
        self._harms = Gravest[HarmSpan](lambda harm: (harm.critical, harm.length))
        self._outages = Gravest[OutageSpan](lambda outage: (outage.end - outage.since,))
        self._spells = Gravest[Spell](lambda spell: (spell.felt.all_lost,))
        self._troubles = Troubles(self._harms.add, self._outages.add, self._spells.add)
        self._near_misses, self._cases = NearMisses(), Cases()
        self._conditions = Conditions()
        self._own_limits: dict[str, OwnLimit] = {}
        self._taken: dict[str, float] = {}
        self._estimated: set[str] = set()
        self._starved: dict[str, Starved] | None = None
        self._findings: dict[str, list[Found]] | None = None
        self._bursts: Bursts | None = None
        self._headroom: Headroom | None = None
        self._notes: dict[str, str] = {}
        self._losses: Counter[str] = Counter()

    def push(self, sample: Sample) -> None:
        previous, self._previous = self._previous, sample
        if not (previous and sample.follows(previous)):
            # Nothing is known of the time in between, so no episode may span it.
            self._end_run()
        if report := self._timeline.push(sample):
            self._add(report, sample)

    def _end_run(self) -> None:
        for episode in self._timeline.ledger.episodes:
            self._episodes.add(self._told(episode, ongoing=not episode.lull))
        self._troubles.end_run()
        for incident in self._timeline.unreported:
            self._incidents.add(incident)
        self._timeline.ledger, self._timeline.unreported = Ledger(), ()

    def _add(self, report: Report, sample: Sample) -> None:
        steps = list(intervals(sample, report))
        start = report.time - report.interval
        self._start = min(self._start, start) if self._last else start
        self._end = max(self._end, report.time)
        self._last = report
        self._observed += report.interval
        self._intervals += len(steps)
        self._intervals += (sample.merged_steps or 0) if isinstance(sample, ThinnedSample) else 0
        if isinstance(sample, ThinnedSample) and sample.ended:
            costly = sample.ended.costlier_than(*self._spells.floor)
            self._spells.count(sample.ended.count - len(costly))
            report = structs.replace(report, slowdowns=(*report.slowdowns, *costly))
        self._sources.add(report.source)
        for (track, resource), series in self.series.items():
            users = users_of(report, track, resource) if self._charts else ()
            for step in steps:
                series.add(step.time, step.interval, share_of(step, track, resource), users)
        for incident in report.incidents:
            self._incidents.add(incident)
        self._follow_episodes(report)
        self._troubles.follow(report, within := phases(sample, report))
        self._near_misses.follow(report)
        self._cases.follow(report)
        self._conditions.follow(report.time, report.shortages, report.node.pressures, report.faults)
        for each in (report, *within):
            self._follow_starved(each)
        self._follow_own_limits(report)
        self._follow_findings(report)
        self._follow_extremes(report)
        self._losses |= Counter(report.losses)
        if len(self._notes) < _MAX_NOTES:
            self._notes |= report.missing | report.problems

    def _follow_episodes(self, report: Report) -> None:
        ledger = self._timeline.ledger
        for episode in ledger.closed:
            self._episodes.add(self._told(episode, ongoing=False))
        self._estimated |= {c.key for c in report.consumers if c.cpu.estimated}
        self._estimated &= {key for episode in ledger.episodes for key in episode.parts}

    def _told(self, episode: Episode, ongoing: bool) -> Overrun:
        return Overrun(
            pool=episode.pool,
            resource=episode.resource,
            start=round(episode.start, 3),
            length=round(episode.length, 6),
            peak=episode.peak,
            verdict=episode.verdict,
            consumers=tuple(
                Blamed(
                    overrun=part.amount / episode.length,
                    estimated=key in self._estimated,
                    others=part.others,
                    **part.who.identity(),
                )
                for key, part in episode.parts.items()
            ),
            harmed=tuple(Harm(*pair) for pair in episode.harmed.values()),
            ongoing=ongoing,
            waits=tuple(sorted(episode.waits.values(), key=lambda w: -w.seconds)[:_MAX_WAITS]),
        )

    def _follow_starved(self, report: Report) -> None:
        if all(c.cpu.starved is None for c in report.consumers):
            return
        starved = self._starved = self._starved or {}
        fresh = {harm.victim.key: harm.seconds for harm in report.harms if harm.cause == "cpu"}
        for c in report.consumers if fresh else ():
            old, waited, culprit = starved.get(c.key), c.cpu.waited or 0, c.cpu.culprit
            seconds = fresh.get(c.key)
            if not seconds or not (old or c.critical or len(starved) < MAX_LISTED):
                continue
            new = Starved(
                critical=c.critical,
                seconds=round(seconds + (old.seconds if old else 0), 6),
                waited=waited,
                time=report.time,
                culprit=ConsumerId(**culprit.identity()) if culprit else None,
                **c.identity(),
            )
            milder = old and old.waited >= waited
            starved[c.key] = structs.replace(old, seconds=new.seconds) if old and milder else new

    def _follow_own_limits(self, report: Report) -> None:
        known = self._own_limits
        for c in report.consumers:
            cpu, memory = c.stalls.throttled or 0, c.stalls.own_memory_limit or 0
            if max(cpu, memory) >= _MIN_OWN_STALL and (c.key in known or len(known) < MAX_LISTED):
                old = known.get(c.key) or OwnLimit(**c.identity())
                known[c.key] = OwnLimit(
                    cpu=old.cpu + cpu * report.interval,
                    memory=old.memory + memory * report.interval,
                    **c.identity(),
                )

    def _follow_findings(self, report: Report) -> None:
        """By id, with the latest wording: a message's figures change from audit to audit."""
        if report.findings is None:
            return
        known = self._findings = self._findings or {}
        now: dict[str, list[Found]] = {}
        for finding in report.findings:
            old, time = known[finding.id][0] if finding.id in known else None, report.time
            *earlier, (since, _) = old.held if old else [(time, time)]
            held = (*old.held, (time, time)) if old and old.resolved else (*earlier, (since, time))
            found = Found(
                first_seen=old.first_seen if old else time,
                last_seen=time,
                held=held[-_MAX_TIMES_HELD:],
                **structs.asdict(finding),
            )
            now.setdefault(finding.id, []).append(found)
        known.update((id_, new) for id_, new in now.items() if id_ in known or len(known) < 200)
        for id_ in known.keys() - now.keys():
            known[id_] = [structs.replace(found, resolved=True) for found in known[id_]]

    def _follow_extremes(self, report: Report) -> None:
        burst = report.slices["kubepods"].cpu.burst
        if burst and burst.seconds_over is not None:
            old = self._bursts or Bursts(0, 0)
            seconds = round(old.seconds_over + burst.seconds_over, 1)
            self._bursts = Bursts(max(old.peak, burst.peak), seconds)
        for name, cores in (("steal", report.machine.steal), ("irq", report.machine.irq)):
            if cores is not None:
                self._taken[name] = max(cores, self._taken.get(name, 0))
        headroom = report.machine.headroom
        least = self._headroom.least if self._headroom else None
        if headroom.least is not None and (least is None or headroom.least < least):
            self._headroom = headroom

    def finish(self) -> Summary | None:
        """None if no two samples made an interval."""
        self._end_run()
        if not (last := self._last):
            return None
        notes = [*self._notes.values(), *last.node.notes]
        if lost := ", ".join(f"{count} {cause}" for cause, count in self._losses.items()):
            notes.append(f"Failed inserts and lost events: {lost}.")
        starved = sorted((self._starved or {}).values(), key=lambda s: (not s.critical, -s.seconds))
        findings = [found for same in (self._findings or {}).values() for found in same]
        incidents = self._incidents.kept()
        spells = tuple(sorted(self._spells.kept(), key=lambda spell: spell.start))
        episodes = (_with_slowed(_with_kills(e, incidents), spells) for e in self._episodes.kept())
        shortages, pressures, faults = self._conditions.finish()
        return Summary(
            start=round(self._start, 3),
            end=self._end,
            observed=round(self._observed, 6),
            intervals=self._intervals,
            sources=tuple(sorted(self._sources)),
            demo=last.demo,
            node=last.node,
            slices={t: {name: self.series[t, name].whole for name in RESOURCES} for t in TRACKS},
            bursts=self._bursts,
            least_headroom=self._headroom,
            episodes=tuple(sorted(episodes, key=lambda episode: episode.start)),
            starved=None if self._starved is None else tuple(starved),
            incidents=incidents,
            findings=None if self._findings is None else tuple(findings),
            omitted={
                "episodes": self._episodes.omitted,
                "incidents": self._incidents.omitted,
                "harms": self._harms.omitted,
                "slowdowns": self._spells.omitted,
                "outages": self._outages.omitted,
            },
            notes=tuple(notes),
            harms=tuple(sorted(self._harms.kept(), key=lambda harm: harm.start)),
            slowdowns=spells,
            outages=tuple(sorted(self._outages.kept(), key=lambda outage: outage.since)),
            shortages=shortages,
            pressures=pressures,
            faults=faults,
            near_misses=self._near_misses.finish(),
            evidence=self._cases.finish(),
            own_limits=tuple(sorted(self._own_limits.values(), key=lambda o: -o.cpu - o.memory)),
            steal=self._taken.get("steal"),
            irq=self._taken.get("irq"),
        )
