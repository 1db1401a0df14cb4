"""What happened in a recording, one story for each outage, incident and harm."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import structs

from allocwatch.model.report import CAUSES
from allocwatch.model.summary.stories import Story, stories
from allocwatch.model.summary.summarizer import led_to
from allocwatch.model.summary.summary import HarmSpan, Summary
from allocwatch.views import advice, incidents
from allocwatch.views.harms import describe_harm, describe_outage, subject
from allocwatch.views.names import everyone
from allocwatch.views.report import wording
from allocwatch.views.times import duration

#: Harms this close to each other, or to a kill that follows, are told together.
_NEAR_SECONDS = 30
_OUTAGE, _GRAVE_KILL, _CRITICAL_HARM, _OTHER_KILL, _OTHER_HARM, _RESTART, _OWN_LIMIT = range(7)


class Happening(NamedTuple):
    #: The lower, the graver.
    rank: int
    time: float
    headline: str
    #: The headline with whoever is named for it.
    gist: str
    details: list[str]
    #: Orders the harms of one rank.
    order: tuple[float, ...] = ()

    @property
    def hurt(self) -> bool:
        return self.rank < _RESTART


def happenings(summary: Summary) -> list[Happening]:
    """The gravest first, and among equals the earliest."""
    found = list(_outages(summary))
    harms = _overlapping(summary.harms)
    for story in sorted(stories(summary.incidents), key=lambda each: each.first.time):
        before = [group for group in harms if _ended_in(group, story)]
        harms = [group for group in harms if group not in before]
        found.append(_story(summary, story, before))
    found += map(_harm, harms)
    return sorted(found, key=lambda each: (each.rank, each.order, each.time))


def _outages(summary: Summary) -> Iterator[Happening]:
    for outage in summary.outages:
        told = describe_outage(outage, outage.end, past=True)
        told += " It had not ended when the recording did." * outage.ongoing
        rank = _RESTART if outage.state == "restarted" else _OUTAGE
        yield Happening(rank, outage.since, told, told, [f"Do: {advice.for_outage(outage)}"])


def _end(harms: Sequence[HarmSpan]) -> float:
    return max(harm.start + harm.length for harm in harms)


def _overlapping(harms: Sequence[HarmSpan]) -> list[list[HarmSpan]]:
    """In each group the kubelet or the runtime is first, and else whoever stalled most."""
    groups: list[list[HarmSpan]] = []
    latest: dict[object, list[HarmSpan]] = {}
    for harm in sorted(harms, key=lambda each: each.start):
        group = latest.get(subject(harm))
        if not group or harm.start > _end(group) + _NEAR_SECONDS:
            group = latest[subject(harm)] = []
            groups.append(group)
        group.append(harm)
    return [sorted(group, key=lambda each: (not each.critical, -each.stalled)) for group in groups]


def _ended_in(harms: Sequence[HarmSpan], story: Story) -> bool:
    harm, suspect = harms[0], story.suspect
    start = min(each.start for each in harms)
    return (
        harm.cause == "memory"
        and bool(story.first.shared or suspect)
        and start <= story.incidents[-1].time
        and story.first.time <= _end(harms) + _NEAR_SECONDS
        and (not harm.culprit or (suspect is not None and harm.culprit.group == suspect.group))
    )


def _story(summary: Summary, story: Story, harms: Sequence[Sequence[HarmSpan]]) -> Happening:
    before = [
        wording.overrun(summary, episode)
        for episode in summary.episodes
        if led_to(episode, story.first)
    ]
    if stalled := [harm for group in harms for harm in group]:
        since = wording.when(summary, min(harm.start for harm in stalled))
        before.append(f"{everyone(harm.victim for harm in stalled)} stalled on memory from {since}")
    headline, *details = incidents.describe_story(story, before)
    gist = (
        f"{incidents.headline(story, brief=True)}. {incidents.suspect_line(story, story.suspect)}"
    )
    rank = (_OWN_LIMIT, _OTHER_KILL, _GRAVE_KILL)[story.gravity]
    return Happening(rank, story.first.time, headline, gist.strip(), details)


def _harm(harms: Sequence[HarmSpan]) -> Happening:
    worst, start = harms[0], min(harm.start for harm in harms)
    told = describe_harm(harms, worst.disk, past=True)
    lasted = duration(_end(harms) - start)
    if any(harm.ongoing for harm in harms):
        lasted += ", and had not ended when the recording did"
    details = [f"It lasted {lasted}. The figures are those of its worst interval."]
    details.append(f"Do: {advice.for_harm(worst)}")
    rank = _CRITICAL_HARM if worst.critical else _OTHER_HARM
    gist = describe_harm([structs.replace(worst, contributors=()), *harms[1:]], past=True)
    order = (CAUSES.index(worst.cause), not worst.culprit, start - _end(harms))
    return Happening(rank, start, told, gist, details, order)
