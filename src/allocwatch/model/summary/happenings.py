"""What happened in a recording: a story for each trouble, from an outage to a slowdown."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Literal, TypeVar, get_args

from msgspec import Struct

from allocwatch.model.budgets.node import RESOURCES
from allocwatch.model.felt import CAUSES, Spell, slowed_by
from allocwatch.model.judging.causes import HARM_CAUSES
from allocwatch.model.report import Harm, Report
from allocwatch.model.samples.conditions import by_part
from allocwatch.model.summary.stories import Story, stories
from allocwatch.model.summary.summarizer import episode_gravity, led_to
from allocwatch.model.summary.summary import HarmSpan, NearMiss, Overrun, Summary
from allocwatch.model.thresholds import BRIEF_SECONDS, MOST

#: The gravest first. A `shared-kill` is at a limit that many share, or of a daemon.
Kind = Literal[
    "outage",
    "fault",
    "shared-kill",
    "near-miss",
    "daemon-harm",
    "kill",
    "harm",
    "shortage",
    "slowdown",
    "own-limit-slowdown",
    "restart",
    "own-limit-kill",
]
KINDS: tuple[Kind, ...] = get_args(Kind)
Tone = Literal["harm", "near-miss", "shortage", "slowed", "over", "unknown", "ok"]
T = TypeVar("T", HarmSpan, Spell)


class Happening(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The lists hold places in the summary's lists of the same name, the leading one first."""

    kind: Kind
    start: float
    end: float
    outages: tuple[int, ...] = ()
    faults: tuple[int, ...] = ()
    shortages: tuple[int, ...] = ()
    pressures: tuple[int, ...] = ()
    incidents: tuple[int, ...] = ()
    near_misses: tuple[int, ...] = ()
    harms: tuple[int, ...] = ()
    slowdowns: tuple[int, ...] = ()
    #: The overruns that led to a kill.
    episodes: tuple[int, ...] = ()

    @property
    def hurt(self) -> bool:
        return KINDS.index(self.kind) < KINDS.index("shortage") and not self.near_misses

    @property
    def slowed(self) -> bool:
        return self.kind in ("slowdown", "own-limit-slowdown")


class Outline(Struct, frozen=True):
    tone: Tone
    #: The gravest first.
    happenings: tuple[Happening, ...]
    #: Of each budget, the place of the gravest overrun that those leave out.
    overruns: tuple[int, ...]


def subject(harm: Harm) -> Hashable:
    """Harms that share this are told together."""
    return harm.cause, harm.at, harm.culprit.group if harm.culprit else None


def spell_subject(spell: Spell) -> Hashable:
    """Those behind one neighbour are told together, and so are the pods of one workload."""
    cause = spell.slowdown.cause
    if cause not in HARM_CAUSES:
        return cause, spell.who.group
    return cause, spell.slowdown.at, next((each.group for each in spell.blamed), None)


def cost(spell: Spell) -> tuple[float, ...]:
    """Sorts the costliest last. One that mostly waits behind its own replicas asked for it."""
    own_doing = any(each.group == spell.who.group for each in spell.behind[:1])
    return not own_doing, spell.who.kind == "pod", bool(spell.blamed), spell.felt.all_lost


def beside_harms(report: Report) -> list[Spell]:
    """The slowdowns that no harm tells of and no overrun asked for, the costliest first."""
    harmed, over = {h.victim.key for h in report.harms}, {c.group for c in report.over("cpu")}
    spells = [each for each in report.slowdowns if each.who.key not in harmed]
    by_others = slowed_by(spells, over)
    told = (
        s for s in spells if s.slowdown.cause != "cpu" or s.who.group not in over or s in by_others
    )
    return sorted(told, key=cost, reverse=True)


def outline(summary: Summary) -> Outline:
    found = _happenings(summary)
    gravest: dict[object, int] = {}
    ranked = sorted(enumerate(summary.episodes), key=lambda e: episode_gravity(e[1]), reverse=True)
    for place, episode in ranked:
        if episode.peak and not episode.killed and not _in_a_shortage(summary, episode):
            gravest.setdefault((episode.pool, episode.resource), place)
    holds: dict[Tone, object] = {
        "harm": any(each.hurt for each in found),
        "near-miss": any(each.near_misses for each in found),
        "shortage": summary.shortages or summary.pressures,
        "slowed": any(each.slowed for each in found),
        "over": gravest,
        "ok": any(budgets_known(summary)),
    }
    tone: Tone = next((tone for tone, it_does in holds.items() if it_does), "unknown")
    return Outline(tone, found, tuple(gravest.values()))


def budgets_known(summary: Summary) -> list[bool]:
    wholes = [summary.slices[t][name] for t in ("kubepods", "daemons") for name in RESOURCES[:2]]
    return [bool(whole and whole.seconds_over is not None) for whole in wholes]


def _in_a_shortage(summary: Summary, episode: Overrun) -> bool:
    """Reclaim takes CPU, so such an overrun belongs to the story of the memory."""
    return episode.verdict == "borrowing" and any(
        harm.cause == "memory"
        and harm.length >= episode.length / 2
        and 0 <= harm.start - episode.start <= episode.length
        for harm in summary.harms
    )


def _happenings(summary: Summary) -> tuple[Happening, ...]:
    lists = (summary.incidents, summary.harms, summary.slowdowns, summary.episodes)
    places = {id(each): place for items in lists for place, each in enumerate(items)}

    def where(items: Sequence[object]) -> tuple[int, ...]:
        return tuple(places[id(each)] for each in items)

    ranked: list[tuple[tuple[float, ...], Happening]] = []
    for place, outage in enumerate(summary.outages):
        kind: Kind = "restart" if outage.state == "restarted" else "outage"
        ranked.append(
            ((), Happening(kind=kind, start=outage.since, end=outage.end, outages=(place,)))
        )
    ranked += [
        ((), Happening(kind="near-miss", start=each.start, end=each.end, near_misses=(place,)))
        for place, each in enumerate(summary.near_misses)
        if not _did_harm(each, summary.harms)
    ]
    ranked += [((), each) for each in _conditions(summary)]
    groups = list(overlapping(summary.harms, subject))
    for story in sorted(stories(summary.incidents), key=lambda each: each.first.time):
        before = [harm for group in groups if _ended_in(group, story) for harm in group]
        groups = [group for group in groups if not _ended_in(group, story)]
        killed = Happening(
            kind=("own-limit-kill", "kill", "shared-kill")[story.gravity],
            start=story.first.time,
            end=story.incidents[-1].time,
            incidents=where(story.incidents),
            harms=where(before),
            episodes=where([each for each in summary.episodes if led_to(each, story.first)]),
        )
        of_kube = any(victim.slice == "kube" for victim in story.victims)
        ranked.append(((not of_kube,), killed))
    for harms in groups:
        harms.sort(key=lambda each: (not each.critical, -each.stalled))
        worst, (start, end) = harms[0], _bounds(harms)
        kind = "daemon-harm" if worst.critical else "harm"
        order = (CAUSES.index(worst.cause), not worst.culprit, start - end)
        ranked.append((order, Happening(kind=kind, start=start, end=end, harms=where(harms))))
    unharmed = [each for each in summary.slowdowns if not _is_harm(each, summary.harms)]
    for spells in overlapping(unharmed, spell_subject):
        spells.sort(key=cost, reverse=True)
        kind = "slowdown" if spells[0].slowdown.cause in HARM_CAUSES else "own-limit-slowdown"
        start, end = _bounds(spells)
        slowed = Happening(kind=kind, start=start, end=end, slowdowns=where(spells))
        ranked.append((tuple(-figure for figure in cost(spells[0])), slowed))
    ranked.sort(key=lambda each: (KINDS.index(each[1].kind), each[0], each[1].start))
    return tuple(happening for _, happening in ranked)


def _conditions(summary: Summary) -> Iterator[Happening]:
    for faults in by_part(summary.faults):
        places = tuple(map(summary.faults.index, faults))
        yield Happening(kind="fault", start=faults[0].time, end=faults[-1].time, faults=places)
    for place, each in enumerate(summary.shortages):
        yield Happening(kind="shortage", start=each.start, end=each.end, shortages=(place,))
    for place, span in enumerate(summary.pressures):
        yield Happening(kind="shortage", start=span.start, end=span.end, pressures=(place,))


def _bounds(spans: Sequence[T]) -> tuple[float, float]:
    return min(each.start for each in spans), max(each.start + each.length for each in spans)


def overlapping(spans: Sequence[T], key: Callable[[T], Hashable]) -> Iterator[list[T]]:
    groups: dict[Hashable, tuple[list[T], float]] = {}
    for span in sorted(spans, key=lambda each: each.start):
        group, end = groups.get(key(span), ([], 0))
        if group and span.start > end + BRIEF_SECONDS:
            yield group
            group = []
        group.append(span)
        groups[key(span)] = group, max(end, span.start + span.length)
    yield from (group for group, _ in groups.values())


def _is_harm(spell: Spell, harms: Sequence[HarmSpan]) -> bool:
    """Harms cover most of it, and tell of it."""
    theirs = (harm for harm in harms if harm.victim.key == spell.who.key)
    shared = (min(spell.end, h.start + h.length) - max(spell.start, h.start) for h in theirs)
    return sum(seconds for seconds in shared if seconds > 0) >= MOST * spell.length


def _did_harm(near: NearMiss, harms: Sequence[HarmSpan]) -> bool:
    """Then it was no miss, and the harm's story tells of it."""
    return any(
        harm.cause == "memory"
        and harm.start <= near.end + BRIEF_SECONDS
        and near.start <= harm.start + harm.length
        and (not near.suspect or (harm.culprit and harm.culprit.group == near.suspect.group))
        for harm in harms
    )


def _ended_in(harms: Sequence[HarmSpan], story: Story) -> bool:
    harm, suspect, (start, end) = harms[0], story.suspect, _bounds(harms)
    return (
        harm.cause == "memory"
        and bool(story.first.shared or suspect)
        and start <= story.incidents[-1].time
        and story.first.time <= end + BRIEF_SECONDS
        and (not harm.culprit or (suspect is not None and harm.culprit.group == suspect.group))
    )
