"""Each story of a recording, in words."""

from typing import NamedTuple

from msgspec import structs

from allocwatch.model.summary.happenings import Happening, Outline
from allocwatch.model.summary.stories import Story
from allocwatch.model.summary.summary import Summary
from allocwatch.views import advice, incidents, slowdowns
from allocwatch.views.harms import describe_harm, describe_outage
from allocwatch.views.names import MAX_NAMES, everyone
from allocwatch.views.report import wording
from allocwatch.views.times import duration


class Told(NamedTuple):
    happening: Happening
    #: That of the one whom the headline is about.
    time: float
    headline: str
    #: The headline with whoever is named for it.
    gist: str
    details: list[str]


def happenings(summary: Summary, outline: Outline) -> list[Told]:
    def told(each: Happening) -> Told:
        tell = _outage if each.outages else _kills if each.incidents else _harms
        return (_slowdowns if each.slowed else tell)(summary, each)

    return list(map(told, outline.happenings))


def _outage(summary: Summary, happening: Happening) -> Told:
    outage = summary.outages[happening.outages[0]]
    told = describe_outage(outage, outage.end, past=True)
    told += " It had not ended when the recording did." * outage.ongoing
    return Told(happening, happening.start, told, told, [f"Do: {advice.for_outage(outage)}"])


def _kills(summary: Summary, happening: Happening) -> Told:
    story = Story(tuple(summary.incidents[place] for place in happening.incidents))
    before = [wording.overrun(summary, summary.episodes[place]) for place in happening.episodes]
    if stalled := [summary.harms[place] for place in happening.harms]:
        since = wording.when(summary, min(harm.start for harm in stalled))
        before.append(f"{everyone(harm.victim for harm in stalled)} stalled on memory from {since}")
    headline, *details = incidents.describe_story(story, before)
    suspect = incidents.suspect_line(story, story.suspect)
    gist = f"{incidents.headline(story, brief=True)}. {suspect}"
    return Told(happening, happening.start, headline, gist.strip(), details)


def _harms(summary: Summary, happening: Happening) -> Told:
    harms = [summary.harms[place] for place in happening.harms]
    worst, lasted = harms[0], duration(happening.end - happening.start)
    if any(harm.ongoing for harm in harms):
        lasted += ", and had not ended when the recording did"
    details = [f"It lasted {lasted}. The figures are those of its worst interval."]
    details.append(f"Do: {advice.for_harm(worst)}")
    brief = [structs.replace(worst, contributors=()), *harms[1:]]
    gist = describe_harm(brief, past=True, length=worst.length)
    return Told(
        happening, happening.start, describe_harm(harms, worst.disk, past=True), gist, details
    )


def _slowdowns(summary: Summary, happening: Happening) -> Told:
    spells = [summary.slowdowns[place] for place in happening.slowdowns]
    told = slowdowns.describe_spells(spells)
    details = []
    for spell in spells[:MAX_NAMES]:
        if spell is not spells[0]:
            details.append(
                f"{wording.when(summary, spell.start)} {slowdowns.describe_spells([spell])}"
            )
        if (todo := f"Do: {slowdowns.what_to_do(spell)}") not in details:
            details.append(todo)
    return Told(happening, spells[0].start, told, told, details)
