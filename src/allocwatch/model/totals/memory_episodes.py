"""Memory episodes: one leak from its first sign to its end, with its own suspect and kills.

An alert lasts as long as its episode, so one leak is one page and the next leak is another.
"""

from typing import Literal

from msgspec import Struct, structs

from allocwatch.model.report import Culprit, MachineReport, Report, RunningOut
from allocwatch.model.samples.incident import Incident, MemorySuspect
from allocwatch.model.thresholds import STARTING_SECONDS, TREND_PARTS, TREND_SECONDS

State = Literal["running-out", "easing", "over"]
Suspected = MemorySuspect | Culprit

#: For how long a sign lasts before it pages: a trend that is not near its end, and thrashing.
_FALLING_SECONDS = 180
_THRASHING_SECONDS = 90
_THRASHING_PRESSURE = 0.1
#: Without PSI. The code that the kubelet and the runtime run from is this large on any machine.
_LAST_BYTES = 128 * 2**20
#: One still part hides a trend, and after a kill has freed memory it needs all of them again.
_FLICKER_SECONDS = TREND_SECONDS / TREND_PARTS
_RETURN_SECONDS = TREND_SECONDS + _FLICKER_SECONDS
#: An episode outlasts its last sign, so that Prometheus sees it. After a kill it waits for the
#: suspect's next start, which the kubelet holds back for up to five minutes.
_HOLD_SECONDS = 120
_RESTART_SECONDS = 300
_MAX_EPISODES = 3
_MAX_KILLS = 5


class MemoryEpisode(Struct, frozen=True, kw_only=True):
    since: float
    suspect: Suspected | None = None
    #: The latest, which all have the same suspect or none.
    kills: tuple[Incident, ...] = ()
    #: The keys of its suspect and of its kills', where they are no longer on the node.
    gone: frozenset[str] = frozenset()
    #: Seconds since its last sign of any kind.
    lull: float = 0
    running_out: bool = False
    #: A later episode has begun.
    followed: bool = False

    @property
    def suspect_gone(self) -> bool:
        return self.suspect is not None and self.suspect.key in self.gone

    @property
    def state(self) -> State:
        if self.followed or (self.suspect_gone and not self.running_out):
            return "over"
        return "running-out" if self.running_out else "easing"


class MemoryEpisodes(Struct, frozen=True, kw_only=True):
    #: The oldest first.
    recent: tuple[MemoryEpisode, ...] = ()
    #: Each second with that sign adds one, and each second without takes one away.
    falling: float = 0
    thrashing: float = 0


def thrashes(report: Report) -> bool:
    machine = report.machine
    if any(harm.critical and harm.cause == "memory" and not harm.lull for harm in report.harms):
        return True
    if machine.memory_pressure is not None:
        return machine.headroom.low and machine.memory_pressure > _THRASHING_PRESSURE
    left = machine.headroom.machine
    return machine.headroom.low and left is not None and left < _LAST_BYTES


def follow_memory(before: MemoryEpisodes, report: Report) -> MemoryEpisodes:
    seconds, trend = report.interval, report.machine.memory_trend

    def lasted(so_far: float, holds: bool, enough: float) -> float:
        """Only a sign that has lasted may miss a report: a pod's start must not gain time."""
        return (
            min(enough + _FLICKER_SECONDS, so_far + seconds) if holds else max(0, so_far - seconds)
        )

    falling = lasted(before.falling, trend is not None, _FALLING_SECONDS)
    thrashing = lasted(before.thrashing, thrashes(report), _THRASHING_SECONDS)
    near = trend is not None and trend.seconds_left < STARTING_SECONDS
    urgent = near or falling >= _FALLING_SECONDS or thrashing >= _THRASHING_SECONDS

    recent = [
        structs.replace(each, lull=each.lull + seconds, running_out=False) for each in before.recent
    ]
    for kill in filter(_belongs, report.incidents):
        episode = _take(recent, kill.suspect, report)
        alike = [each for each in episode.kills if _group(each.suspect) == _group(kill.suspect)]
        recent.append(structs.replace(episode, kills=(*alike, kill)[-_MAX_KILLS:]))
    suspect = _suspect(report)
    if urgent:
        recent.append(structs.replace(_take(recent, suspect, report), running_out=True))
    elif suspect and recent and _group(recent[-1].suspect) == suspect.group:
        recent.append(_take(recent, suspect, report))
    recent = [structs.replace(each, gone=_gone(each, report)) for each in recent]
    kept = tuple(each for each in recent if each.lull < _hold(each))[-_MAX_EPISODES:]
    return MemoryEpisodes(recent=kept, falling=falling, thrashing=thrashing)


def running_out(machine: MachineReport, episodes: MemoryEpisodes) -> RunningOut | None:
    """While it would page, or someone has grown into the last of it."""
    trend, headroom, suspect = machine.memory_trend, machine.headroom, machine.memory_suspect
    urgent = any(each.running_out for each in episodes.recent)
    until = trend.until if trend else headroom.first
    if not (until and (urgent or (headroom.low and suspect))):
        return None
    left, seconds = getattr(headroom, until) or 0, max(0, trend.seconds_left) if trend else None
    return RunningOut(until=until, left=max(0, left), seconds_left=seconds, suspect=suspect)


def _belongs(incident: Incident) -> bool:
    """A kill for want of the memory that pods share, or of the machine's."""
    if incident.kind == "userspace-oom":
        return any(victim.slice not in ("kube", "system") for victim in incident.victims)
    return incident.kind == "oom" and incident.scope in ("qos", "kubepods", "node")


def _suspect(report: Report) -> Suspected | None:
    culprits = (harm.culprit for harm in report.harms if harm.cause == "memory" and harm.culprit)
    return report.machine.memory_suspect or next(culprits, None)


def _group(suspect: Suspected | None) -> str | None:
    return suspect.group if suspect else None


def _take(recent: list[MemoryEpisode], suspect: Suspected | None, report: Report) -> MemoryEpisode:
    """The episode of a sign that names `suspect`: the latest, taken off the list, or a new one."""
    if recent and _goes_on(recent[-1], suspect, report.interval):
        latest = recent.pop()
        return structs.replace(latest, suspect=suspect or latest.suspect, lull=0)
    since = report.time
    if recent:
        recent[-1] = structs.replace(recent[-1], followed=True)
        # Alerts tell episodes apart by this second.
        since = max(since, recent[-1].since + 1)
    return MemoryEpisode(since=since, suspect=suspect)


def _goes_on(episode: MemoryEpisode, suspect: Suspected | None, interval: float) -> bool:
    unbroken = episode.lull <= interval
    if not (suspect and episode.suspect):
        return unbroken or (episode.lull <= _RETURN_SECONDS and not episode.suspect_gone)
    # While nothing is killed and nothing lets up, another name is the same shortage.
    renamed = unbroken and not (episode.kills or episode.suspect_gone)
    return suspect.group == episode.suspect.group or renamed


def _gone(episode: MemoryEpisode, report: Report) -> frozenset[str]:
    """One pod goes by its own name, and several by their workload's."""
    live = {name for each in report.consumers if not each.gone for name in (each.key, each.group)}
    named = filter(None, (episode.suspect, *(kill.suspect for kill in episode.kills)))
    return frozenset(s.key for s in named if (s.group if s.pods > 1 else s.key) not in live)


def _hold(episode: MemoryEpisode) -> float:
    return _RESTART_SECONDS if episode.kills and episode.state != "over" else _HOLD_SECONDS
