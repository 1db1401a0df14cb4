"""Waiting for a CPU behind others."""

from collections import Counter
from collections.abc import Iterator

from allocwatch.model.felt import Change
from allocwatch.model.judging import cpu_changes
from allocwatch.model.judging.cpu_dues import cpus_of, dues
from allocwatch.model.judging.rule import Case, Interval, Loss, Rule, Share, is_own_side, is_slowed
from allocwatch.model.measuring.taken import lost_to_takers
from allocwatch.model.report import Consumer, Culprit
from allocwatch.model.thresholds import BRIEF_SECONDS, MOST, STARTING_SECONDS


def _losses(interval: Interval, victim: Consumer) -> Iterator[Loss]:
    stalls, waited = victim.stalls, victim.cpu.waited or 0
    own = (stalls.own_threads or 0) + (stalls.peer or 0)
    behind = stalls.cpu
    if behind is None:
        behind = waited and waited * _others_part(interval, victim)
        own = waited - behind
    yield Loss(None, (victim.cpu.used or 0) + own)
    if not behind:
        return
    # Time that is taken from a holder lengthens the wait behind it.
    behind *= max(0, 1 - sum(lost_to_takers(interval.report.machine, victim).values()) / waited)
    on_memory = 0.0
    if interval.shortage:
        holders = interval.once(_holders, victim.key)
        on_memory = sum(share for who, share, _ in holders if _is_casualty(interval, who))
        yield Loss("memory", behind * on_memory, interval.short_at)
    yield Loss("cpu", behind * max(0, 1 - on_memory), cpus_of(interval, victim))


def _others_part(interval: Interval, victim: Consumer) -> float:
    """Without BPF the holders are not known, so a wait is split as the use of the CPUs was."""
    own = interval.once(_used, True) if victim.critical else victim.cpu.used or 0
    used = interval.once(_used, False)
    return 1 - own / used if used else 0


def _used(interval: Interval, only_critical: bool) -> float:
    everyone = interval.report.consumers
    return sum(each.cpu.used or 0 for each in everyone if each.critical or not only_critical)


def _holders(interval: Interval, waiter: str) -> list[tuple[Consumer, float, bool]]:
    """Each with its share of the wait behind others, and whether unlisted replicas are in that."""
    victim, usage = interval.consumers[waiter], interval.sample.consumers[waiter]
    listed = [
        (holder, us, usage.delayed_by_replicas_us.get(key, 0))
        for key, us in usage.delayed_by_us.items()
        if not is_own_side(victim, holder := interval.consumers[key])
    ]
    known = sum(us for _, us, _ in listed) + usage.delayed_by_others_us
    return [(who, (us + more) / known, bool(more)) for who, us, more in listed if known]


def _works_for_others(holder: Consumer) -> bool:
    return holder.critical or holder.kind == "kernel"


def _is_casualty(interval: Interval, holder: Consumer) -> bool:
    """Memory comes first: whoever spins in reclaim is not why the CPU is full."""
    under_it = interval.shortage is not None and interval.shortage.limit.covers(holder)
    return interval.short_of_memory(holder) or (under_it and _works_for_others(holder))


def _shares(case: Case) -> Iterator[Share]:
    interval = case.interval
    holders = interval.once(_holders, case.victim.key)
    beyond, above, has_room = interval.once(dues, case.loss.at)
    rest = 1 - sum(share for who, share, _ in holders if _is_casualty(interval, who))
    for holder, share, replicas in holders:
        if rest > 0 and not _is_casualty(interval, holder):
            # Some bursts are in order: of those who work for others, while pods start, and of a
            # pod that fits in Allocatable and alone would slow nobody.
            mild = has_room and not is_slowed(case.own, case.loss.rate * share / rest)
            patience = BRIEF_SECONDS * (holder.kind == "pod" and mild)
            yield Share(
                holder,
                share / rest,
                above.get(holder.group, 0) * (holder.key in beyond or replicas),
                pods=interval.once(_pods)[holder.group] if replicas else 1,
                patience=STARTING_SECONDS if _works_for_others(holder) else patience,
            )


def _pods(interval: Interval) -> Counter[str]:
    return Counter(each.group for each in interval.report.consumers if not each.gone)


def is_owed(case: Case) -> bool:
    who = case.victim
    if who.cpu.used is None or who.gone:
        return False
    return who.critical or (who.kind == "pod" and who.cpu.used < (who.cpu.request or 0))


def _behind_daemons(case: Case) -> float:
    holders = case.interval.once(_holders, case.victim.key)
    return sum(share for who, share, _ in holders if who.slice != "kubepods")


def _changes(case: Case, culprit: Culprit | None) -> Iterator[Change]:
    if culprit:
        yield from cpu_changes.against_culprit(case, culprit)
    # A request is a weight among pods, and does nothing against a daemon.
    elif case.victim.kind == "pod" and _behind_daemons(case) < MOST:
        yield from cpu_changes.request(case)


RULE = Rule(_losses, is_owed, _shares, _changes)
