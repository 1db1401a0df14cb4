"""The sentences and cells that the text and the page share. Names in them are already plain."""

from collections.abc import Iterator, Sequence

from allocwatch.model.budgets.kubelet import RESERVATIONS
from allocwatch.model.budgets.node import RESOURCES, Resource
from allocwatch.model.report import Culprit
from allocwatch.model.samples.consumer_id import ConsumerId
from allocwatch.model.summary.series import Stretch, Track
from allocwatch.model.summary.summary import Blamed, Found, Overrun, Starved, Summary
from allocwatch.views.incidents import HEADROOMS
from allocwatch.views.names import MAX_NAMES, accused, by_workload, everyone, listed, marked, title
from allocwatch.views.text import amount, cores, plain, size
from allocwatch.views.times import between, duration, moment, same_day

RESOURCE_NAMES: dict[Resource, str] = {
    "cpu": "CPU",
    "memory": "memory",
    "ephemeral-storage": "storage",
    "pid": "PIDs",
}
_UNITS: dict[Resource, str] = {"cpu": " cores", "pid": " tasks"}
#: Fewer cores than this, taken by the hypervisor or by interrupts, are no news.
_MIN_TAKEN = 0.1
_MIN_NAMED = 0.05
NO_AUDIT = "No audit is in this recording. Run `allocwatch audit` on the node."
NOTHING = "No kill, eviction, near miss, slowdown, harm or outage was seen."
NO_WAITS = "Unknown: waits for a CPU were not measured."


def figure(resource: Resource, value: float | None) -> str:
    return "unknown" if value is None else amount(resource, value) + _UNITS.get(resource, "")


def counted(count: int, noun: str) -> str:
    """A noun can go on with "at", as in "kill at an own limit"."""
    word, at, rest = noun.partition(" at ")
    return f"{count} {word}{'' if count == 1 else 'es' if word.endswith('s') else 's'}{at}{rest}"


def when(summary: Summary, time: float) -> str:
    return moment(time, dated=not same_day(summary.start, summary.end))


def subject(summary: Summary) -> str:
    if summary.demo:
        return "DEMO: real processes, made-up node"
    return plain(summary.node.name or "An unnamed node")


def coverage(summary: Summary) -> str:
    unseen = summary.end - summary.start - summary.observed
    gaps = f", {duration(unseen)} not recorded" if unseen > 1 + summary.observed / 100 else ""
    return (
        f"{between(summary.start, summary.end)}, "
        f"{duration(summary.observed)} observed{gaps}, source {' and '.join(summary.sources)}"
    )


def overrun(summary: Summary, episode: Overrun) -> str:
    what = RESOURCE_NAMES[episode.resource]
    budget = f"Allocatable {what}" if episode.pool == "pods" else f"their {what} reservation"
    return (
        f"{episode.pool} were up to {figure(episode.resource, episode.peak)} over {budget} "
        f"for {duration(episode.length)} from {when(summary, episode.start)}"
    )


def told(summary: Summary, episode: Overrun) -> str:
    named, more = _named(episode)
    names = ", ".join(name(pods) for pods in named) + " and others" * more
    outcome = {
        "harm": f" It did harm: {next(iter(harms(episode)), '')}.",
        "borrowing": " It was only borrowed" + "".join(f": {w}" for w in waits(episode)) + ".",
        "unknown": " Whether it did harm is unknown.",
    }.get(episode.verdict or "", "")
    if episode.verdict == "borrowing" and (starved := _starved_during(summary, episode)):
        outcome = f" Starved meanwhile, with no clear blame on them: {starved}."
    elif episode.verdict == "borrowing" and episode.slowed:
        outcome = f" It slowed {everyone(episode.slowed)}."
    text = overrun(summary, episode)
    return f"{text[0].upper()}{text[1:]}: {names}.{outcome}"


def _starved_during(summary: Summary, episode: Overrun) -> str:
    end = episode.start + episode.length
    return everyone(
        harm.victim
        for harm in summary.harms
        if harm.cause == "cpu" and harm.start < end and episode.start < harm.start + harm.length
    )


def _part(pods: Sequence[Blamed]) -> float:
    return sum(each.overrun for each in pods)


def _named(episode: Overrun) -> tuple[list[list[Blamed]], bool]:
    """And whether there are more. One who only brushed the limit is not set beside the cause."""
    groups = sorted(by_workload(episode.consumers), key=_part, reverse=True)
    named = [pods for pods in groups[:MAX_NAMES] if _part(pods) >= _MIN_NAMED * _part(groups[0])]
    return named, len(named) < len(groups)


def name(pods: Sequence[Blamed]) -> str:
    return marked(pods[0], sum(1 + each.others for each in pods), pods[0].estimated)


def parts(episode: Overrun) -> list[str]:
    """Who, each with its average part of the overrun."""
    named, more = _named(episode)
    shown = [f"{name(p)} {amount(episode.resource, _part(p))}" for p in named]
    return shown + ["and others"] * more


def _culprit(who: ConsumerId) -> str:
    return accused(who) if isinstance(who, Culprit) else title(who)


def harms(episode: Overrun) -> list[str]:
    """Kills, and then daemons first: a starved kubelet takes the whole node down."""
    ranked = sorted(episode.harmed, key=lambda harm: harm.victim.kind == "pod")
    how = "starved behind" if episode.resource == "cpu" else "stalled because of"
    found = [f"{title(harm.victim)} {how} {_culprit(harm.culprit)}" for harm in ranked]
    if episode.slowed and not found:
        found.append(f"it slowed {everyone(episode.slowed)}")
    if episode.killed:
        found.insert(0, f"killed or evicted: {everyone(episode.killed)}")
    return found[:MAX_NAMES] + (["others were hurt too"] if len(found) > MAX_NAMES else [])


def waits(episode: Overrun) -> list[str]:
    """What borrowing cost the pod within its request that waited longest."""
    return [
        f"{title(wait.who)} waited {duration(wait.seconds)} in all, "
        f"{duration(wait.behind_them)} of it behind them"
        for wait in episode.waits[:1]
        if episode.verdict == "borrowing" and wait.behind_them >= 0.05
    ]


def outcome(episode: Overrun) -> str:
    return (
        "slowed" if episode.verdict == "borrowing" and episode.slowed else episode.verdict or "over"
    )


def length(episode: Overrun) -> str:
    return duration(episode.length) + ("+" if episode.ongoing else "")


def starvation(summary: Summary, each: Starved) -> str:
    culprits = [
        harm.culprit
        for harm in summary.harms
        if harm.cause == "cpu" and harm.victim.key == each.key and harm.culprit
    ]
    names = listed(list({who.group: accused(who) for who in culprits}.values()))
    blame = f", behind {names}" if names else ", with no known culprit"
    return f"{title(each)} for {duration(each.seconds)} in all{blame}"


def left_out(summary: Summary) -> int:
    return sum(count for kind, count in summary.omitted.items() if kind != "episodes")


def time_over(whole: Stretch) -> str:
    if whole.seconds_over is None:
        return "unknown"
    return duration(whole.seconds_over) if whole.seconds_over else "never"


def measured(summary: Summary) -> Iterator[tuple[Track, Resource, Stretch | None]]:
    """CPU and memory always; storage and PIDs where they have a budget."""
    for resource in RESOURCES:
        for track, wholes in summary.slices.items():
            whole = wholes[resource]
            if resource in RESOURCES[:2] or (whole and whole.budget):
                yield track, resource, whole


def remarks(summary: Summary) -> Iterator[str]:
    """What goes with the figures of use."""
    wholes = (summary.slices[track][name] for track in RESERVATIONS for name in RESOURCES[:2])
    if any(whole and whole.budget is not None and whole.peak > whole.budget for whole in wholes):
        yield "The two reservations count as one sum, so either daemon slice can use the other's."
    if bursts := summary.bursts:
        over = f"for {duration(bursts.seconds_over)}" if bursts.seconds_over else "at no time"
        yield (
            f"Judged every 100 ms, pods peaked at {cores(bursts.peak)} cores and were over "
            f"Allocatable {over}."
        )
    if (headroom := summary.least_headroom) and headroom.first:
        left = size(headroom.least)
        yield f"At the least, {left} of memory was left before {HEADROOMS[headroom.first]}."
    for taker, taken in (("The hypervisor", summary.steal), ("Interrupts", summary.irq)):
        if taken and taken >= _MIN_TAKEN:
            yield f"{taker} took up to {cores(taken)} cores, for which nobody here is to blame."
    for each in summary.own_limits[:MAX_NAMES]:
        limit = "CPU" if each.cpu > each.memory else "memory"
        if (lost := max(each.cpu, each.memory)) >= 1:
            yield f"{title(each)} lost {duration(lost)} at its own {limit} limit, to no neighbour."


def standing(summary: Summary, found: Found) -> str:
    return f" (gone after {when(summary, found.last_seen)})" if found.resolved else ""
