"""Each story of a recording, in words."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import structs

from allocwatch.model.felt import Spell
from allocwatch.model.inside import Evidence
from allocwatch.model.summary.happenings import Happening, Outline
from allocwatch.model.summary.stories import Story
from allocwatch.model.summary.summary import Summary
from allocwatch.model.summary.topics import evidence_for
from allocwatch.views import advice, changes, incidents, slowdowns
from allocwatch.views.conditions import (
    describe_faults,
    describe_pressures,
    describe_shortage,
    for_fault,
    for_pressure,
    for_shortage,
)
from allocwatch.views.evidence import inside
from allocwatch.views.harms import describe_harm, describe_outage
from allocwatch.views.names import MAX_NAMES, everyone, title
from allocwatch.views.report import wording
from allocwatch.views.times import duration

_MAX_ALSO = 2


class Told(NamedTuple):
    happening: Happening
    #: That of the one whom the headline is about.
    time: float
    #: In full: a headline, and lines of detail that end with what to do.
    headline: str
    details: list[str]
    #: In brief: a sentence, who is named for it if that does not say so, and what to do.
    short: str
    causes: list[str]
    todo: list[str]

    @property
    def gist(self) -> str:
        return " ".join([self.short, *self.causes])


def happenings(summary: Summary, outline: Outline) -> list[Told]:
    def told(each: Happening) -> Told:
        if each.outages:
            return _outage(summary, each)
        if each.kind in ("fault", "shortage"):
            return _condition(summary, each)
        place = evidence_for(summary, [each])
        tell = _kills if each.incidents else _near_miss if each.near_misses else _harms
        evidence = None if place is None else summary.evidence[place]
        return (_slowdowns if each.slowed else tell)(summary, each, evidence)

    return list(map(told, outline.happenings))


def _outage(summary: Summary, happening: Happening) -> Told:
    outage = summary.outages[happening.outages[0]]
    told = describe_outage(outage, outage.end, past=True)
    told += " It had not ended when the recording did." * outage.ongoing
    todo = [f"Do: {advice.for_outage(outage)}"]
    return Told(happening, happening.start, told, todo, told, [], todo)


def _condition(summary: Summary, happening: Happening) -> Told:
    if faults := [summary.faults[place] for place in happening.faults]:
        told, todo = describe_faults(faults), [f"Do: {for_fault(faults[0])}"]
        return Told(happening, happening.start, told, todo, told, [], todo)
    if happening.pressures:
        name = summary.pressures[happening.pressures[0]].condition
        told, todo = describe_pressures([name], past=True), [f"Do: {for_pressure(name)}"]
    else:
        shortage = summary.shortages[happening.shortages[0]]
        told, todo = describe_shortage(shortage, past=True), [f"Do: {for_shortage(shortage)}"]
    until = f"It was last short at {wording.when(summary, happening.end)}."
    return Told(happening, happening.start, told, [until, *todo], told, [], todo)


def _kills(summary: Summary, happening: Happening, evidence: Evidence | None) -> Told:
    story = Story(tuple(summary.incidents[place] for place in happening.incidents))
    before = [wording.overrun(summary, summary.episodes[place]) for place in happening.episodes]
    if stalled := [summary.harms[place] for place in happening.harms]:
        since = wording.when(summary, min(harm.start for harm in stalled))
        before.append(f"{everyone(harm.victim for harm in stalled)} stalled on memory from {since}")
    headline, *details = incidents.describe_story(story, before, evidence=evidence)
    short, suspect = (
        incidents.headline(story, brief=True),
        incidents.suspect_line(story, story.suspect),
    )
    # Of an eviction that is not explained, the kubelet's own words are all that there is.
    causes = [suspect] if suspect else [] if story.first.storage_held else [*incidents.facts(story)]
    todo = incidents.todo(story, story.suspect, evidence)
    return Told(happening, happening.start, headline, details, f"{short}.", causes, todo)


def _near_miss(summary: Summary, happening: Happening, evidence: Evidence | None) -> Told:
    near = summary.near_misses[happening.near_misses[0]]
    told, suspect = incidents.describe_near_miss(near)
    todo = advice.for_memory(near.suspect, evidence)
    details = [suspect, *inside(evidence), *todo]
    return Told(happening, happening.end, told, details, told, [suspect], todo)


def _harms(summary: Summary, happening: Happening, evidence: Evidence | None) -> Told:
    harms = [summary.harms[place] for place in happening.harms]
    worst, lasted = harms[0], duration(happening.end - happening.start)
    if any(harm.ongoing for harm in harms):
        lasted += ", and had not ended when the recording did"
    todo = changes.todo(evidence.changes if evidence and evidence.changes else worst.changes)
    todo = todo or [f"Do: {advice.for_harm(worst)}"]
    figures = f"It lasted {lasted}. The figures are those of its worst interval."
    brief = [structs.replace(worst, contributors=()), *harms[1:]]
    return Told(
        happening,
        happening.start,
        describe_harm(harms, worst.disk, past=True),
        [figures, *inside(evidence), *todo],
        describe_harm(brief, past=True, length=worst.length),
        [],
        todo,
    )


def _slowdowns(summary: Summary, happening: Happening, evidence: Evidence | None) -> Told:
    spells = [summary.slowdowns[place] for place in happening.slowdowns]
    told, first = slowdowns.describe_spells(spells), spells[0]
    todos = [
        changes.todo(spell.felt.changes) or [f"Do: {slowdowns.what_to_do(spell)}"]
        for spell in spells[:MAX_NAMES]
    ]
    details = inside(evidence)
    for spell, todo in zip(spells, todos, strict=False):
        if spell is not spells[0]:
            details.append(
                f"{wording.when(summary, spell.start)} {slowdowns.describe_spells([spell])}"
            )
        if todo[0] not in details:
            details += todo
    # Each of the costliest has a factor of its own.
    others = {
        each.who.group: each for each in reversed(spells) if each.who.group != first.who.group
    }
    ranked = [each for each in spells if others.get(each.who.group) is each]
    short = slowdowns.describe_spells([first])
    also = [_also_slowed(ranked)] if ranked else []
    return Told(happening, first.start, told, details, short, also, todos[0])


def _also_slowed(spells: Sequence[Spell]) -> str:
    named = [
        f"{title(who)} ran {slowdowns.times_slower(slowdown.factor, slowdown.saturated)}"
        for who, slowdown in ((each.who, each.slowdown) for each in spells[:_MAX_ALSO])
    ]
    more = len(spells[_MAX_ALSO:])
    return f"Also: {'; '.join(named + [f'and {more} more'] * bool(more))}."
