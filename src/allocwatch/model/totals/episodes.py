"""Episodes: stretches of time in which a budget was overrun, or someone was starved of CPU."""

import heapq
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct, structs

from allocwatch.model.budgets.node import RESOURCES, Resource
from allocwatch.model.report import Culprit, Report, Verdict
from allocwatch.model.samples.consumer_id import ConsumerId

Pool = Literal["pods", "daemons"]
POOLS: tuple[Pool, ...] = ("pods", "daemons")

#: A shorter lull does not end an episode.
_GAP_SECONDS = 10
#: An episode on a node with no reservation never ends, so it keeps its largest parts only.
_MAX_PARTS = 20
_SEVERITY: tuple[Verdict | None, ...] = (None, "ok", "borrowing", "unknown", "harm")


class Part(Struct, frozen=True):
    who: ConsumerId
    #: Its part of the overrun, summed over time: core-seconds, byte-seconds or task-seconds.
    amount: float
    #: So many more pods of its workload are in that.
    others: int = 0


class Wait(Struct, frozen=True):
    """Seconds that a pod within its request waited for a CPU during an episode."""

    who: ConsumerId
    seconds: float = 0
    #: The part behind those who had a part of the overrun.
    behind_them: float = 0


class Episode(Struct, frozen=True, kw_only=True):
    pool: Pool
    resource: Resource
    start: float
    length: float = 0
    #: The largest overrun in any interval.
    peak: float = 0
    #: The worst that any interval had. Other resources than CPU have `harm`, or none.
    verdict: Verdict | None = None
    #: By consumer key.
    parts: dict[str, Part] = {}
    #: By the key of each victim: it, and its latest culprit.
    harmed: dict[str, tuple[ConsumerId, Culprit]] = {}
    #: For the pods' CPU, by consumer key: until the overrun was last seen, and until now.
    waits: dict[str, Wait] = {}
    waits_with_lull: dict[str, Wait] = {}
    #: Seconds since the overrun was last seen.
    lull: float = 0


def follow(
    open_: tuple[Episode, ...], report: Report
) -> tuple[tuple[Episode, ...], tuple[Episode, ...]]:
    """The episodes that are open after this report, and those that it closed."""
    running = {(episode.pool, episode.resource): episode for episode in open_}
    still_open = []
    for pool, resource, overrun, verdict in _overruns(report):
        begun = Episode(pool=pool, resource=resource, start=report.time - report.interval)
        still_open.append(_extend(running.pop((pool, resource), begun), report, overrun, verdict))
    resting = [
        structs.replace(e, lull=e.lull + report.interval, waits_with_lull=_waits(e, report))
        for e in running.values()
    ]
    return (
        (*still_open, *(e for e in resting if e.lull < _GAP_SECONDS)),
        tuple(e for e in resting if e.lull >= _GAP_SECONDS),
    )


def pool_of(who: ConsumerId) -> Pool:
    return "pods" if who.slice == "kubepods" else "daemons"


def worth_showing(report: Report, pool: Pool, resource: Resource) -> bool:
    """Hardly anyone reserves PIDs, and daemons having threads at all is no news."""
    return pool == "pods" or resource != "pid" or bool(report.node.reserved.pid)


def _overruns(report: Report) -> Iterator[tuple[Pool, Resource, float, Verdict | None]]:
    for pool in POOLS:
        slices = [
            s for name, s in report.slices.items() if (name == "kubepods") == (pool == "pods")
        ]
        for resource in RESOURCES:
            overrun = sum(s.of(resource).overrun or 0 for s in slices)
            verdicts = [s.cpu.verdict for s in slices] if resource == "cpu" else []
            verdict = max(verdicts, key=_SEVERITY.index, default=None)
            if overrun and any(_harms(report, pool, resource)):
                verdict = "harm"
            if (overrun and worth_showing(report, pool, resource)) or verdict == "harm":
                yield pool, resource, overrun, verdict


def _harms(report: Report, pool: Pool, resource: Resource) -> Iterator[tuple[ConsumerId, Culprit]]:
    for harm in report.harms:
        if harm.cause == resource and harm.culprit and pool_of(harm.culprit) == pool:
            yield harm.victim, harm.culprit


def _waits(episode: Episode, report: Report) -> dict[str, Wait]:
    """Whoever does not wait now stays only if it has waited most."""
    if (episode.pool, episode.resource) != ("pods", "cpu"):
        return {}
    so_far = episode.waits_with_lull
    waits = dict(heapq.nlargest(_MAX_PARTS, so_far.items(), key=lambda w: w[1].seconds))
    over = {c.key for c in report.consumers if c.cpu.overrun and c.slice == "kubepods"}
    over |= episode.parts.keys()
    for c in report.consumers:
        if c.kind == "pod" and c.cpu.waited and (c.cpu.used or 0) < (c.cpu.request or 0):
            old = so_far.get(key := c.key) or Wait(c.bare())
            behind = sum([delay.waited for delay in c.cpu.delayed_by if delay.key in over])
            waits[key] = Wait(
                old.who,
                old.seconds + c.cpu.waited * report.interval,
                old.behind_them + behind * report.interval,
            )
    return waits


def _by_workload(parts: dict[str, Part], before: dict[str, Part]) -> dict[str, Part]:
    """A workload's pods that add nothing now become one part, so that none is dropped."""
    found, resting = dict[str, Part](), dict[str, str]()
    for key, part in parts.items():
        first = resting.setdefault(part.who.group, key) if part is before.get(key) else key
        if first != key:
            old = found[first]
            part = Part(old.who, old.amount + part.amount, old.others + part.others + 1)
        found[first] = part
    return found


def _extend(episode: Episode, report: Report, overrun: float, verdict: Verdict | None) -> Episode:
    parts = dict(episode.parts)
    for overrun_part, consumer in report.parts(episode.resource):
        if pool_of(consumer) == episode.pool:
            old = parts.get(key := consumer.key)
            amount = (old.amount if old else 0) + overrun_part * report.interval
            parts[key] = Part(consumer.bare(), amount, old.others if old else 0)
    if len(parts) > _MAX_PARTS:
        parts = _by_workload(parts, episode.parts)
    # The newest parts stay too: one that has only begun to count must be able to catch up.
    ranked = sorted(parts, key=lambda key: -parts[key].amount)
    growing = [key for key in ranked if parts[key] is not episode.parts.get(key)]
    kept = {*ranked[:_MAX_PARTS], *growing[:_MAX_PARTS]}

    harmed = dict(episode.harmed)
    for victim, culprit in _harms(report, episode.pool, episode.resource):
        if len(harmed) < _MAX_PARTS or victim.slice == "kube" or victim.key in harmed:
            harmed[victim.key] = victim, culprit
    waits = _waits(episode, report)
    return structs.replace(
        episode,
        length=episode.length + episode.lull + report.interval,
        peak=max(episode.peak, overrun),
        verdict=max(episode.verdict, verdict, key=_SEVERITY.index),
        parts={key: parts[key] for key in ranked if key in kept},
        harmed=harmed,
        waits=waits,
        waits_with_lull=waits,
        lull=0,
    )
