"""What a report comes to, in sentences. Names in them are already safe for a terminal."""

from collections.abc import Iterator, Sequence

from allocwatch.model.budgets.node import RESOURCES, Resource
from allocwatch.model.report import Consumer, MachineReport, Report, Share
from allocwatch.model.samples.conditions import by_part
from allocwatch.model.summary.happenings import beside_harms, spell_subject
from allocwatch.model.summary.stories import stories
from allocwatch.model.totals.episodes import POOLS, Pool, pool_of, worth_showing
from allocwatch.views import advice, incidents, slowdowns
from allocwatch.views.conditions import (
    describe_faults,
    describe_pressures,
    describe_shortage,
    for_fault,
    for_pressure,
    for_shortage,
)
from allocwatch.views.harms import describe_harm, describe_outage, together
from allocwatch.views.incidents import HEADROOMS
from allocwatch.views.names import by_workload, everyone, listed, marked, title
from allocwatch.views.text import amount, size
from allocwatch.views.times import duration

_MAX_HARMS = 2
_UNITS: dict[Resource, str] = {
    "cpu": " cores",
    "memory": " of memory",
    "ephemeral-storage": " of storage",
    "pid": " tasks",
}


def pool_share(report: Report, pool: Pool, resource: Resource) -> Share:
    return report.slices["kubepods"].of(resource) if pool == "pods" else report.daemons(resource)


def verdict(report: Report) -> str:
    """The gravest first: outages, kills, harms, faults, what runs out, slowdowns and overruns."""
    trouble = [
        *(describe_outage(outage, report.time) for outage in report.outages),
        *_kills(report),
        *_harms(report),
        *map(describe_faults, by_part(report.faults)[:_MAX_HARMS]),
        *describe_memory(report.machine),
        *_pressures(report),
        *_shortages(report),
        *_slowdowns(report),
    ]
    # Beside any trouble, "only borrowed" would read as an all-clear, and a burst as a cause.
    asides = [] if trouble else [*_borrowed(report), *_bursts(report)]
    sentences = [*trouble, *_overruns(report), *_grower(report), *asides]
    return " ".join(sentences) or _calm(report)


def troubles(report: Report) -> list[tuple[float, str, str]]:
    """Each trouble that goes on, but only the worst slowdown: since when, what, and what to do."""
    found = [
        (each.since, describe_outage(each, report.time), advice.for_outage(each))
        for each in report.outages
    ]
    for harms in together(report.harms):
        told = describe_harm(harms, report.machine.disks.get(harms[0].at or ""))
        found.append((min(each.since for each in harms), told, advice.for_harm(harms[0])))
    found += [(e[0].time, describe_faults(e), for_fault(e[0])) for e in by_part(report.faults)]
    found += [(report.time, describe_shortage(e), for_shortage(e)) for e in report.shortages]
    pressures = report.node.pressures
    found += [(report.time, describe_pressures([e]), for_pressure(e)) for e in pressures]
    for spell in beside_harms(report)[:1]:
        found.append(
            (spell.start, slowdowns.describe_spells([spell], False), slowdowns.what_to_do(spell))
        )
    return found


def _calm(report: Report) -> str:
    known = [
        pool_share(report, pool, resource).overrun is not None
        for pool in POOLS
        for resource in RESOURCES[:2]
    ]
    if not any(known):
        return "No budget is known, so nobody can be called over."
    return "Everyone is within budget" + ("." if all(known) else ", as far as it is known.")


def _kills(report: Report) -> Iterator[str]:
    for story in stories(report.incidents)[:1]:
        if story.gravity:
            yield f"{incidents.headline(story, brief=True)}."
            if line := incidents.suspect_line(story, story.suspect):
                yield line


def _harms(report: Report) -> Iterator[str]:
    groups = together(report.harms)
    for harms in groups[:_MAX_HARMS]:
        yield describe_harm(harms, report.machine.disks.get(harms[0].at or ""))
    if rest := everyone(harm.victim for harms in groups[_MAX_HARMS:] for harm in harms):
        yield f"Hurt in other ways: {rest}."


def _slowdowns(report: Report) -> Iterator[str]:
    if spells := beside_harms(report):
        alike = [each for each in spells if spell_subject(each) == spell_subject(spells[0])]
        yield slowdowns.describe_spells(alike, past=False)
        if rest := everyone(each.who for each in spells if each not in alike):
            yield f"Slowed in other ways: {rest}."


def _pressures(report: Report) -> Iterator[str]:
    if report.node.pressures:
        yield describe_pressures(report.node.pressures)


def _shortages(report: Report) -> Iterator[str]:
    yield from map(describe_shortage, report.shortages[:_MAX_HARMS])
    if rest := listed(list(dict.fromkeys(e.resource for e in report.shortages[_MAX_HARMS:]))):
        yield f"Also running out: {rest}."


def describe_memory(machine: MachineReport) -> Iterator[str]:
    headroom, trend = machine.headroom, machine.memory_trend
    if headroom.low and headroom.first and not (trend and trend.until == headroom.first):
        yield f"{size(headroom.least)} of memory is left before {HEADROOMS[headroom.first]}."
    if trend:
        yield (
            f"{size(getattr(headroom, trend.until))} of memory is left before "
            f"{HEADROOMS[trend.until]}: {duration(trend.seconds_left)} at "
            f"{size(trend.bytes_per_second)}/s."
        )
    if machine.memory_suspect:
        yield f"Suspect: {incidents.describe_suspect(machine.memory_suspect)}."


def _over(pods: Sequence[Consumer], resource: Resource) -> str:
    claim = pods[0].of(resource)
    if claim.estimated and claim.request is None:
        return f"{title(pods[0])} (request unknown)"
    hidden = pods[0].memory.mostly_hidden if resource == "memory" else None
    return marked(pods[0], len(pods), claim.estimated, hidden)


def _overruns(report: Report) -> Iterator[str]:
    for pool in POOLS:
        for resource in RESOURCES:
            share = pool_share(report, pool, resource)
            if not (share.overrun and worth_showing(report, pool, resource)):
                continue
            figure = amount(resource, share.overrun) + _UNITS[resource]
            groups = over_by_workload(report, resource)
            names = listed([_over(pods, resource) for pods in groups if pool_of(pods[0]) == pool])
            if pool == "pods":
                yield f"Pods are {figure} over Allocatable: {names}."
            elif share.budget:
                yield f"Daemons are {figure} over their reservation: {names}."
            else:
                yield f"Daemons use {figure} with none reserved: {names}."


def _grower(report: Report) -> Iterator[str]:
    """An overrun goes to who is large, and that need not be who tipped it."""
    if report.machine.memory_suspect or report.incidents:
        return
    over = (each.memory.grower for each in report.slices.values() if each.memory.overrun)
    if grower := next(filter(None, over), None):
        yield f"Growing fastest: {title(grower)}, +{size(grower.bytes)}."


def over_by_workload(report: Report, resource: Resource) -> list[list[Consumer]]:
    """The largest joint part first."""
    groups = by_workload(report.over(resource))
    return sorted(groups, key=lambda pods: -sum(c.of(resource).overrun or 0 for c in pods))


def _borrowed(report: Report) -> Iterator[str]:
    if any(slice_.cpu.verdict == "borrowing" for slice_ in report.slices.values()):
        yield "The CPU is only borrowed: no harm is seen."


def _bursts(report: Report) -> Iterator[str]:
    cpu = report.slices["kubepods"].cpu
    if cpu.burst and cpu.burst.consumers and not cpu.overrun:
        yield (
            f"Pods burst to {cpu.burst.peak:.2f} cores, over Allocatable for "
            f"{cpu.burst.seconds_over} s: {everyone(cpu.burst.consumers)}."
        )
