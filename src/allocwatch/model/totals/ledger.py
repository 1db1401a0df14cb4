"""All that accumulates from report to report: counters, episodes and retention."""

from collections import Counter

from msgspec import Struct, structs

from allocwatch.model.felt import Cause
from allocwatch.model.judging.unmet import unmet_cores
from allocwatch.model.report import Consumer, Report, Stalls
from allocwatch.model.samples.consumer_id import Slice
from allocwatch.model.samples.incident import Incident
from allocwatch.model.samples.labels import Label, label_of
from allocwatch.model.totals.episodes import Episode, follow
from allocwatch.model.totals.memory_episodes import MemoryEpisodes, follow_memory

#: How long a consumer that is gone, or an incident, is remembered.
RETENTION_SECONDS = 600
_MAX_INCIDENTS = 256
#: Under heavy churn the departed are forgotten early, oldest first.
_MAX_DEPARTED = 500


class Totals(Struct, frozen=True, gc=False):
    """Seconds and core-seconds since a slice or consumer was first seen."""

    cpu: float = 0
    overrun: float = 0
    burst: float = 0
    burst_seconds: float = 0
    waited: float = 0
    unmet: float = 0
    throttled: float = 0
    memory_overrun: float = 0
    #: Seconds for which it was starved, and for which it was the culprit of any harm.
    starved: float = 0
    harm: float = 0


class ConsumerTotals(Struct, frozen=True, kw_only=True, gc=False):
    totals: Totals = Totals()
    #: On the ledger's clock: when it was last seen, and last a culprit or victim.
    seen: float = 0
    notable: float | None = None
    #: As of `seen`: for how many seconds on end it has been a culprit.
    harming: float = 0
    #: The wall time at which it last starved someone of CPU.
    hogged: float | None = None
    #: Its request was not from a pod spec.
    estimated: bool = False


class Ledger(Struct, frozen=True, kw_only=True):
    #: Seconds observed. Unlike wall time it never steps.
    clock: float = 0
    slices: dict[Slice, Totals] = {}
    #: Seconds waited, by the slice that waited and the one that held the CPU.
    delays: dict[tuple[Slice, str], float] = {}
    #: Seconds stalled, by slice and field of `Stalls`; and seconds in which anyone was harmed.
    stalls: dict[tuple[Slice, str], float] = {}
    harms: dict[Cause, float] = {}
    accounts: dict[Label, ConsumerTotals] = {}
    #: Processes killed, by incident kind and the victim's slice; incidents by kind and scope.
    kills: dict[tuple[str, str], int] = {}
    incident_counts: dict[tuple[str, str], int] = {}
    #: Recent incidents, each with the clock at which it came in.
    incidents: tuple[tuple[float, Incident], ...] = ()
    episodes: tuple[Episode, ...] = ()
    #: The episodes that the latest report closed.
    closed: tuple[Episode, ...] = ()
    memory: MemoryEpisodes = MemoryEpisodes()


def advance(ledger: Ledger, report: Report) -> Ledger:
    clock = ledger.clock + report.interval
    kills, counts = Counter(ledger.kills), Counter(ledger.incident_counts)
    for incident in report.incidents:
        counts[incident.kind, incident.scope or "unknown"] += 1
        kills.update((incident.kind, victim.slice or "unknown") for victim in incident.victims)
    recent = [entry for entry in ledger.incidents if clock - entry[0] <= RETENTION_SECONDS]
    recent += [(clock, incident) for incident in report.incidents]
    if len(recent) > _MAX_INCIDENTS:
        # A storm of kills at containers' own limits must not push out the one that pages.
        recent = sorted(recent, key=lambda entry: entry[1].grave)[-_MAX_INCIDENTS:]
        recent.sort(key=lambda entry: entry[0])

    delays = dict(ledger.delays)
    for name, slice_ in report.slices.items():
        for holder, rate in slice_.cpu.delayed_by.items():
            delays[name, holder] = delays.get((name, holder), 0) + rate * report.interval

    consumers = {consumer.key: consumer for consumer in report.consumers}
    episodes, closed = follow(ledger.episodes, report)
    return Ledger(
        clock=clock,
        slices={name: _slice_totals(ledger, report, name) for name in report.slices},
        delays=delays,
        stalls=_stalls(ledger, report),
        harms=ledger.harms
        | {
            cause: ledger.harms.get(cause, 0) + report.interval
            for cause in {harm.cause for harm in report.harms if not harm.lull}
        },
        accounts=_accounts(ledger, report, consumers, clock),
        kills=dict(kills),
        incident_counts=dict(counts),
        incidents=tuple(recent),
        episodes=episodes,
        closed=closed,
        memory=follow_memory(ledger.memory, report),
    )


def _stalls(ledger: Ledger, report: Report) -> dict[tuple[Slice, str], float]:
    stalls = dict(ledger.stalls)
    for name in report.slices:
        rows = [structs.astuple(c.stalls) for c in report.consumers if c.slice == name]
        for kind, column in zip(Stalls.__struct_fields__, zip(*rows, strict=True), strict=False):
            if rates := [rate for rate in column if rate is not None]:
                stalls[name, kind] = stalls.get((name, kind), 0) + sum(rates) * report.interval
    return stalls


def _slice_totals(ledger: Ledger, report: Report, name: Slice) -> Totals:
    old, now, seconds = ledger.slices.get(name, Totals()), report.slices[name], report.interval
    burst = now.cpu.burst
    return Totals(
        cpu=old.cpu + (now.cpu.used or 0) * seconds,
        overrun=old.overrun + (now.cpu.overrun or 0) * seconds,
        burst=old.burst + ((burst.core_seconds or 0) if burst else 0),
        burst_seconds=old.burst_seconds + ((burst.seconds_over or 0) if burst else 0),
        waited=old.waited + (now.cpu.waited or 0) * seconds,
        unmet=old.unmet + (unmet_cores(report, name) or 0) * seconds,
        memory_overrun=old.memory_overrun + (now.memory.overrun or 0) * seconds,
    )


def _accounts(
    ledger: Ledger, report: Report, consumers: dict[str, Consumer], clock: float
) -> dict[Label, ConsumerTotals]:
    seconds = report.interval
    burst = {
        part.key: part.core_seconds
        for slice_ in report.slices.values()
        for part in (slice_.cpu.burst.consumers if slice_.cpu.burst else ())
    }
    culprits = {harm.culprit.key for harm in report.harms if harm.culprit}
    starved = {h.victim.key: h.seconds or 0 for h in report.harms if h.cause == "cpu"}
    involved = {
        who.key
        for incident in report.incidents
        for process in (incident.trigger, *incident.victims)
        if process and (who := process.who)
    }
    involved |= {incident.suspect.key for incident in report.incidents if incident.suspect}
    harmful = {label_of(harm.culprit) for harm in report.harms if harm.culprit}
    hogs = {h.culprit.key for h in report.harms if h.culprit and h.cause == "cpu" and not h.lull}
    notable = culprits | involved | burst.keys() | {harm.victim.key for harm in report.harms}

    accounts: dict[Label, ConsumerTotals] = {}
    for key, c in consumers.items():
        label = label_of(c)
        sibling = accounts.get(label)
        old = sibling or ledger.accounts.get(label) or ConsumerTotals()
        totals, cpu, harm = old.totals, c.cpu, seconds if key in culprits else 0
        over = cpu.overrun or c.memory.overrun or c.storage.overrun or c.pid.overrun
        accounts[label] = ConsumerTotals(
            totals=Totals(
                cpu=totals.cpu + (cpu.used or 0) * seconds,
                overrun=totals.overrun + (cpu.overrun or 0) * seconds,
                burst=totals.burst + burst.get(key, 0),
                waited=totals.waited + (cpu.waited or 0) * seconds,
                throttled=totals.throttled + (cpu.throttled or 0) * seconds,
                memory_overrun=totals.memory_overrun + (c.memory.overrun or 0) * seconds,
                starved=totals.starved + starved.get(key, 0),
                harm=totals.harm + harm,
            ),
            seen=clock,
            notable=clock if over or cpu.starved or key in notable else old.notable,
            harming=old.harming + (0 if sibling else seconds) if label in harmful else 0,
            hogged=report.time if key in hogs else old.hogged,
            estimated=cpu.estimated or bool(sibling and sibling.estimated),
        )
    departed = [
        (label, account)
        for label, account in ledger.accounts.items()
        if label not in accounts and clock - account.seen <= RETENTION_SECONDS
    ]
    departed.sort(key=lambda entry: (entry[1].notable is not None, entry[1].seen))
    return accounts | dict(departed[-_MAX_DEPARTED:])
