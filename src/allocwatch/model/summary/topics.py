"""A recording in brief: each story once however often it happened, with its cause and changes."""

from collections.abc import Hashable, Iterator, Sequence

from msgspec import Struct

from allocwatch.model.felt import Change, largest
from allocwatch.model.inside import evidence_of
from allocwatch.model.samples.consumer_id import ConsumerId
from allocwatch.model.summary.happenings import Happening, Outline, spell_subject, subject
from allocwatch.model.summary.stories import Story
from allocwatch.model.summary.summary import Summary

#: The audit's findings that let a trouble happen, by its cause and the kind of consumer involved:
#: for memory whoever took it, and for the CPU whoever waited.
_FOR_MEMORY = ("pods-outside-kubepods", "kubepods-drift", "no-reservation", "no-memory-eviction")
SETTINGS: dict[tuple[str, str], tuple[str, ...]] = {
    ("memory", "pod"): _FOR_MEMORY,
    ("memory", "daemon"): ("daemon-limit-near", "reserved-not-enforced", *_FOR_MEMORY),
    ("cpu", "pod"): ("qos-weight-drift",),
    ("cpu", "daemon"): ("no-reservation", "cpu-weight-mismatch", "daemon-outside-reserved-cgroup"),
}
#: A kill can come this long after the overrun that led to it.
_LAG_SECONDS = 60
_MAX_SLOWED = 2


class Topic(Struct, frozen=True, kw_only=True):
    """The numbers are places in the lists of the same names."""

    #: The gravest first.
    happenings: tuple[int, ...]
    evidence: int | None = None
    #: The settings that let it happen.
    findings: tuple[int, ...] = ()
    changes: tuple[Change, ...] = ()


class Briefing(Struct, frozen=True):
    #: The gravest first.
    topics: tuple[Topic, ...]
    #: The overruns that no topic tells of, and that are not harmless borrowing.
    untold_overruns: tuple[int, ...]
    #: The audit's warnings that are beside no topic, and still held at the end.
    untold_findings: tuple[int, ...]


def briefing(summary: Summary, outline: Outline) -> Briefing:
    alike: dict[Hashable, list[int]] = {}
    for place, each in enumerate(outline.happenings):
        alike.setdefault(_story(summary, each), []).append(place)
    topics = tuple(_topic(summary, outline, places) for places in alike.values())
    beside = {place for topic in topics for place in topic.findings}
    blamed = [(each, _blamed(summary, each)) for each in outline.happenings]

    def told(place: int) -> bool:
        episode = summary.episodes[place]
        over, end = {each.group for each in episode.consumers}, episode.start + episode.length
        harmless = episode.verdict == "borrowing"
        return harmless or any(
            cause == episode.resource and who and who.group in over
            for each, (cause, who) in blamed
            if each.start <= end + _LAG_SECONDS and episode.start <= each.end
        )

    return Briefing(
        topics,
        tuple(place for place in outline.overruns if not told(place)),
        tuple(
            place
            for place, each in enumerate(summary.findings or ())
            if each.severity != "info" and not each.resolved and place not in beside
        ),
    )


def _blamed(summary: Summary, each: Happening) -> tuple[str | None, ConsumerId | None]:
    """Its cause, and whoever is named for it."""
    if each.incidents:
        story = Story(tuple(summary.incidents[place] for place in each.incidents))
        return "memory" if story.suspect or story.first.shared else None, story.suspect
    if each.near_misses:
        return "memory", summary.near_misses[each.near_misses[0]].suspect
    if each.harms:
        harm = summary.harms[each.harms[0]]
        return harm.cause, harm.culprit
    if each.slowdowns:
        spell = summary.slowdowns[each.slowdowns[0]]
        return spell.slowdown.cause, next(iter(spell.blamed), None)
    return None, None


def _story(summary: Summary, each: Happening) -> Hashable:
    """Happenings that share this are one story."""
    cause, who = _blamed(summary, each)
    if cause == "memory" and who:
        return cause, who.group
    if each.incidents:
        incidents = [summary.incidents[place] for place in each.incidents]
        victims = frozenset(who.group for i in incidents for v in i.victims if (who := v.who))
        return each.kind, incidents[0].kind, None if cause else victims
    if each.harms:
        return "harm", subject(summary.harms[each.harms[0]])
    if each.slowdowns:
        return "slowdown", spell_subject(summary.slowdowns[each.slowdowns[0]])
    if each.faults:
        return each.kind, summary.faults[each.faults[0]].part
    if each.shortages:
        return each.kind, summary.shortages[each.shortages[0]].key
    if each.pressures:
        return each.kind, summary.pressures[each.pressures[0]].condition
    return each.kind, *(summary.outages[place].role for place in each.outages)


def evidence_for(summary: Summary, happenings: Sequence[Happening]) -> int | None:
    """They are of one story. The best evidence on the first that has a change, or on any."""
    found = []
    for each in happenings:
        cause, who = _blamed(summary, each)
        found.append(evidence_of(summary.evidence, who, cause, each.start, each.end))
    best = max(filter(None, found), key=lambda each: bool(each.changes), default=None)
    return summary.evidence.index(best) if best else None


def _topic(summary: Summary, outline: Outline, places: Sequence[int]) -> Topic:
    # What did hurt leads its story, before a near miss.
    places = sorted(places, key=lambda place: not outline.happenings[place].hurt)
    happenings = [outline.happenings[place] for place in places]
    evidence = evidence_for(summary, happenings)
    changes = [] if evidence is None else list(summary.evidence[evidence].changes)
    changes += [c for e in happenings for place in e.harms for c in summary.harms[place].changes]
    costliest = happenings[0].slowdowns[:_MAX_SLOWED]
    changes += [c for place in costliest for c in summary.slowdowns[place].felt.changes]
    return Topic(
        happenings=tuple(places),
        evidence=evidence,
        findings=tuple(_settings(summary, happenings[0])),
        changes=largest(changes),
    )


def _settings(summary: Summary, each: Happening) -> Iterator[int]:
    cause, who = _blamed(summary, each)
    if cause == "cpu":
        harms, spells = summary.harms, summary.slowdowns
        who = harms[each.harms[0]].victim if each.harms else spells[each.slowdowns[0]].who
    ids = SETTINGS.get((cause or "", who.kind if who else "pod"), ())
    for place, found in enumerate(summary.findings or ()):
        held = any(since <= each.end and each.start <= until for since, until in found.held)
        if found.id in ids and held:
            yield place
