"""The series of those metrics that are more than one field of a report."""

import heapq
from collections import Counter
from collections.abc import Iterator
from typing import get_args

from allocwatch import __version__
from allocwatch.model.budgets.kubelet import RESERVATIONS
from allocwatch.model.budgets.node import Resource
from allocwatch.model.felt import Behind, Slowdown
from allocwatch.model.judging.causes import HARM_CAUSES
from allocwatch.model.report import Culprit, Harm, Verdict
from allocwatch.model.samples.consumer_id import SLICES, ConsumerId
from allocwatch.model.samples.incident import MemorySuspect, Scope
from allocwatch.model.samples.labels import label_of
from allocwatch.model.samples.sample import Waits
from allocwatch.model.totals.ledger import RETENTION_SECONDS
from allocwatch.views.causes import WORDS
from allocwatch.views.hidden_memory import mark
from allocwatch.views.metrics.scrape import MAX_KILLED, MAX_PAIRS, Scrape
from allocwatch.views.names import workload_title
from allocwatch.views.slowdowns import how

Row = tuple[tuple[str, ...], float | None]

_LARGEST_USERS = 3
_MAX_HISTOGRAMS = 3
_MAX_SUSPECTS = 5
_MAX_STALLS = 5
_MAX_DISKS = 3
_MAX_SHORTAGES = 10
#: The CPU stalls have metrics of their own.
_STALLS = ("memory", "own_memory_limit", "disk", "hung")
UNKNOWN = ("unknown", "unknown", "", "")


def info(scrape: Scrape) -> Iterator[Row]:
    node = scrape.report.node
    place = (node.pool or "", node.instance_type or "", node.provider or "")
    yield (__version__, scrape.report.source, *place), 1


def requested(scrape: Scrape, resource: Resource) -> Iterator[Row]:
    claims = [c.of(resource) for c in scrape.report.consumers if c.kind == "pod" and not c.gone]
    if not any(claim.estimated for claim in claims):
        yield (), sum(claim.request or 0 for claim in claims)


def verdicts(scrape: Scrape) -> Iterator[Row]:
    for name, slice_ in scrape.report.slices.items():
        yield from (((name, v), float(v == slice_.cpu.verdict)) for v in get_args(Verdict))


def delays(scrape: Scrape) -> Iterator[Row]:
    for name in SLICES:
        if scrape.report.slices[name].cpu.waited is not None:
            for by in (*SLICES, "unknown"):
                yield (name, by), scrape.ledger.delays.get((name, by), 0)


def unmet(scrape: Scrape) -> Iterator[Row]:
    for name in RESERVATIONS:
        if scrape.report.slices[name].cpu.waited is not None:
            yield (name,), scrape.ledger.slices[name].unmet


def critical_waits(scrape: Scrape) -> list[tuple[tuple[str, ...], Waits]]:
    found = {label_of(u.who): u.waits for u in scrape.sample.consumers.values() if u.waits}
    return [(label, found[label]) for label in sorted(found)[:_MAX_HISTOGRAMS]]


def _by(who: ConsumerId | None) -> tuple[str, str]:
    label = who and label_of(who)
    return (label.consumer, label.consumer_namespace) if label else ("", "")


def pairs(scrape: Scrape) -> Iterator[Row]:
    found = ((c, delay) for c in scrape.report.consumers for delay in c.cpu.delayed_by)
    for c, delay in heapq.nlargest(MAX_PAIRS, found, key=lambda pair: pair[1].waited):
        yield (*label_of(c), *_by(delay)), delay.waited


def _blamed(harm: Harm) -> Culprit | None:
    return None if harm.culprit is None or harm.culprit.estimated else harm.culprit


def _harm_labels(harm: Harm) -> tuple[str, str]:
    """The values of `critical` and `culprit`."""
    culprit = _blamed(harm)
    return str(harm.critical).lower(), name_of(culprit) if culprit else ""


def name_of(who: Culprit | MemorySuspect | Behind) -> str:
    """As the views call it, less what would make a new series: a count, or a serial number."""
    name = workload_title(who, who.pods) if who.kind == "pod" else label_of(who).consumer
    return name if isinstance(who, Behind) or not who.hidden else f"{name} ({mark(who.hidden)})"


def starved(scrape: Scrape) -> Iterator[Row]:
    found = (harm for harm in scrape.report.harms if harm.cause == "cpu")
    for harm in heapq.nlargest(MAX_PAIRS, found, key=lambda h: (h.critical, h.stalled)):
        yield (*label_of(harm.victim), *_by(_blamed(harm)), *_harm_labels(harm)), harm.stalled


def _gravest(scrape: Scrape) -> list[Harm]:
    """Each cause keeps its gravest, so that a crowd of one cannot silence another's alert."""
    ranked = sorted(scrape.report.harms, key=lambda harm: not harm.critical)
    firsts = {harm.cause: harm for harm in reversed(ranked)}.values()
    return list(dict.fromkeys((*firsts, *ranked)))[:MAX_PAIRS]


def harms(scrape: Scrape) -> Iterator[Row]:
    for harm in _gravest(scrape):
        yield (*label_of(harm.victim), harm.cause, harm.at or "", *_harm_labels(harm)), harm.stalled


def harm_factors(scrape: Scrape) -> Iterator[Row]:
    """The words are the agent's, so that an alert reads truly for a cause that it does not know."""
    for harm in _gravest(scrape):
        words = how(Slowdown(cause=harm.cause, at=harm.at))
        yield (*label_of(harm.victim), harm.cause, words, *_harm_labels(harm)), harm.factor


def shortages(scrape: Scrape) -> Iterator[Row]:
    for each in scrape.report.shortages[:_MAX_SHORTAGES]:
        holder = each.main_holder
        yield (each.resource, each.at or "", holder.title if holder else ""), each.ratio


def faults(scrape: Scrape) -> Iterator[Row]:
    """A task chooses its own name, so that is no label."""
    lines = Counter[tuple[str, ...]]()
    for each in scrape.report.faults:
        lines[each.kind, each.device or ""] += each.count
    yield from lines.items()


def slowdowns(scrape: Scrape) -> Iterator[Row]:
    """Those at their own limit come last, since they say nothing of the node."""
    spells = sorted(scrape.report.slowdowns, key=lambda s: s.slowdown.cause not in HARM_CAUSES)
    for spell in spells if scrape.level == "pods" else spells[:MAX_PAIRS]:
        felt = spell.slowdown
        queues = felt.cause and WORDS[felt.cause].queues
        behind = name_of(spell.behind[0]) if queues and spell.behind else ""
        marks = ("true" * holds for holds in (felt.cause not in HARM_CAUSES, felt.saturated))
        yield (*label_of(spell.who), felt.cause or "", how(felt), behind, *marks), felt.factor


def harm_seconds(scrape: Scrape) -> Iterator[Row]:
    """At 0 only where stalls are measured."""
    at_zero = dict.fromkeys(HARM_CAUSES if scrape.report.source == "bpf" else (), 0.0)
    yield from (((cause,), seconds) for cause, seconds in (at_zero | scrape.ledger.harms).items())


def slice_stalls(scrape: Scrape) -> Iterator[Row]:
    yield from (pair for pair in scrape.ledger.stalls.items() if pair[0][1] in _STALLS)


def stalls(scrape: Scrape) -> list[Row]:
    found = [
        ((*label_of(c), kind), rate)
        for c in scrape.report.consumers
        for kind in _STALLS
        if (rate := getattr(c.stalls, kind))
    ]
    return list(heapq.nlargest(_MAX_STALLS, found, key=lambda row: row[1]))


def disks(scrape: Scrape, field: str) -> Iterator[Row]:
    found = scrape.report.machine.disks
    for name in heapq.nlargest(_MAX_DISKS, found, key=lambda name: found[name].busy):
        yield (name,), getattr(found[name], field)


def free_inodes(scrape: Scrape) -> Iterator[Row]:
    nodefs = scrape.report.machine.filesystem
    for name, disk in (("nodefs", nodefs), ("imagefs", nodefs and nodefs.images)):
        if disk and disk.inodes and disk.inodes_free is not None:
            yield (name,), disk.inodes_free / disk.inodes


def largest(scrape: Scrape, resource: Resource, field: str) -> Iterator[Row]:
    """At level `pods` every pod's figure, and otherwise the largest few."""
    consumers = scrape.report.consumers
    found = [(c, figure) for c in consumers if (figure := getattr(c.of(resource), field))]
    found.sort(key=lambda entry: -entry[1])
    for place, (c, figure) in enumerate(found):
        if place < _LARGEST_USERS or (scrape.level == "pods" and c.kind == "pod"):
            yield label_of(c), figure


def estimated(scrape: Scrape) -> Iterator[Row]:
    """Covers every metric from which an alert takes a name."""
    named: set[tuple[str, ...]] = {subject.label for subject in scrape.subjects}
    if grower := scrape.report.machine.memory_grower:
        named.add(label_of(grower))
    for found in (
        largest(scrape, "ephemeral-storage", "overrun"),
        largest(scrape, "ephemeral-storage", "used"),
        largest(scrape, "pid", "used"),
    ):
        named |= {labels for labels, _ in found}
    labels = {label for label, account in scrape.ledger.accounts.items() if account.estimated}
    yield from ((label, 1) for label in sorted(named & labels))


def oom_kills(scrape: Scrape) -> Iterator[Row]:
    for name in (*SLICES, "unknown"):
        yield (name,), scrape.ledger.kills.get(("oom", name), 0)


def incident_counts(scrape: Scrape) -> Iterator[Row]:
    """At 0 for the kinds that could be seen: some take BPF, and evictions take the pods' specs."""
    kinds = [("oom", "unknown")]
    if scrape.report.source == "bpf":
        kinds += [*(("oom", scope) for scope in get_args(Scope)), ("userspace-oom", "unknown")]
    if any(c.kind == "pod" and not c.cpu.estimated for c in scrape.report.consumers):
        kinds.append(("eviction", "unknown"))
    yield from (dict.fromkeys(kinds, 0) | scrape.ledger.incident_counts).items()


def last_kills(scrape: Scrape) -> list[Row]:
    latest: dict[tuple[str, ...], tuple[bool, float]] = {}
    for _, incident in scrape.ledger.incidents:
        for victim in incident.victims:
            who = label_of(victim.who) if victim.who else UNKNOWN
            latest[*who, incident.kind, incident.scope or "unknown"] = incident.grave, incident.time
    gravest = heapq.nlargest(MAX_KILLED, latest.items(), key=lambda entry: entry[1])
    return [(labels, time) for labels, (_, time) in gravest]


def last_suspects(scrape: Scrape) -> list[Row]:
    latest: dict[tuple[str, ...], float] = {}
    for _, incident in scrape.ledger.incidents:
        if (who := incident.suspect) and not who.estimated:
            latest[*label_of(who), incident.scope or "unknown", name_of(who)] = incident.time
    return list(heapq.nlargest(_MAX_SUSPECTS, latest.items(), key=lambda entry: entry[1]))


def last_hogs(scrape: Scrape) -> list[Row]:
    since = scrape.report.time - RETENTION_SECONDS
    recent = (
        (tuple(label), account.hogged)
        for label, account in scrape.ledger.accounts.items()
        if label.slice == "system" and account.hogged and account.hogged > since
    )
    return list(heapq.nlargest(_MAX_SUSPECTS, recent, key=lambda entry: entry[1]))


def history_seconds(scrape: Scrape) -> Iterator[Row]:
    if kept := scrape.kept:
        yield ("whole",), kept.whole_seconds
        yield ("any",), kept.seconds


def previous_end(scrape: Scrape) -> Iterator[Row]:
    if ending := scrape.ending:
        yield (ending.how, ending.grower.title if ending.grower else ""), ending.noticed
