"""The one wording of a harm and of an outage, for every view, log line and Event."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from allocwatch.model.report import DiskReport, Harm
from allocwatch.model.samples.sample import Outage
from allocwatch.model.summary.happenings import subject
from allocwatch.views.causes import WORDS
from allocwatch.views.conditions import describe_hang
from allocwatch.views.names import accused, by_workload, everyone, listed, marked, title
from allocwatch.views.slowdowns import times_slower
from allocwatch.views.text import plain, size
from allocwatch.views.times import duration

H = TypeVar("H", bound=Harm)


def per_second(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms/s"


def together(harms: Iterable[H]) -> list[list[H]]:
    groups: dict[object, list[H]] = {}
    for harm in harms:
        groups.setdefault(subject(harm), []).append(harm)
    return list(groups.values())


def describe_harm(
    harms: Sequence[Harm],
    disk: DiskReport | None = None,
    past: bool = False,
    public: bool = False,
    length: float | None = None,
) -> str:
    """`harms` share a subject, and the figures are the first one's.

    `public` is for an Event, which names only a culprit whose request is known. With the `length`
    of a whole harm, the figures are of its worst interval.
    """
    harm, *others = harms
    words, past = WORDS[harm.cause], past or harm.lull > 0
    text = title(harm.victim)
    if harm.factor:
        slower = times_slower(harm.factor)
        slower = f"up to {slower} for {duration(length)}" if length else slower
        text += f" {'ran' if past else 'runs'} {slower}: it"
    text += f" {words.verbs[past]} {per_second(harm.stalled)} {words.loses}{words.place(harm.at)}"
    text += _blame(harm, disk, public)
    if harm.hang:
        # How much slower a thread that has stopped is says nothing.
        text = f"{title(harm.victim)} {describe_hang(harm.hang, past, length, public)}"
    if hurt := everyone(each.victim for each in others if each.victim.key != harm.victim.key):
        text += f" Also hurt: {hurt}."
    return text


def _blame(harm: Harm, disk: DiskReport | None, public: bool) -> str:
    queues = WORDS[harm.cause].queues
    if not WORDS[harm.cause].for_pod:
        return ". Nobody on the node is to blame."
    culprit = harm.culprit
    rest = "" if public or not queues else _contributors(harm)
    if culprit and not (public and culprit.estimated):
        if not queues:
            return f". Culprit: {accused(culprit)}."
        part = per_second(culprit.share * harm.stalled)
        how_much = "" if part == per_second(harm.stalled) else f", {part} of it"
        return f"{how_much} behind {accused(culprit)}." + (f" Also behind {rest}." if rest else "")
    text = ". No culprit can be named" + (f"; part of it is behind {rest}." if rest else ".")
    if disk and not (culprit or harm.contributors):
        text += f" Nobody is seen to fill the disk, so it may just be slow: {disk_figures(disk)}."
    return text


def _contributors(harm: Harm) -> str:
    named = harm.culprit.group if harm.culprit else None
    parts = [
        (sum(each.share for each in pods), marked(pods[0], len(pods)))
        for pods in by_workload(harm.contributors)
        if pods[0].group != named
    ]
    parts.sort(key=lambda part: -part[0])
    return listed([f"{name} for {per_second(share * harm.stalled)}" for share, name in parts])


def disk_figures(disk: DiskReport) -> str:
    each = "" if disk.latency is None else f" of {disk.latency * 1000:.0f} ms each"
    return f"busy {disk.busy:.0%}, {disk.operations:.0f} requests/s{each}, {size(disk.bytes)}/s"


def describe_outage(outage: Outage, now: float, past: bool = False) -> str:
    who = f"The {outage.role} ({plain(outage.name)})"
    lasted = duration(max(0, now - outage.since))
    if outage.state == "down":
        return f"{who} {'was' if past else 'has been'} down for {lasted}."
    if outage.state == "hung":
        sign = (
            "its process was stopped or frozen" if outage.sign == "stopped" else "it gave no answer"
        )
        return f"{who} {'was' if past else 'has been'} hung for {lasted}: {sign}."
    if outage.state == "restarting":
        starts = f": seen to start {outage.starts} times in" if outage.starts > 1 else ", for"
        return f"{who} {'was' if past else 'is'} restarting again and again{starts} {lasted}."
    return f"{who} was restarted" + ("." if past else f" {lasted} ago.")
