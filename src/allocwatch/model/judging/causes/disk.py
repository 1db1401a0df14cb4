"""Queueing on a disk, or a disk that has itself become slow."""

from collections import defaultdict
from collections.abc import Iterator

from allocwatch.model.judging.rule import (
    Case,
    Interval,
    Loss,
    Rule,
    Share,
    above_entitlement,
    is_own_side,
)
from allocwatch.model.report import Consumer, DiskReport
from allocwatch.model.samples.sample import DiskLoad

#: A disk is contended when a request takes this many times as long as it does unloaded.
_CONTENDED = 2
#: A seek of a spinning disk. It stands in for a disk that was never seen unloaded.
_SLOWEST_SECONDS = 0.01
#: A busy disk that does less a second is broken or throttled: the smallest cloud disks do 75.
_CRAWLING_LOAD = 30
#: Cloud disks count about so many bytes as one more operation.
_BYTES_PER_OPERATION = 128 * 1024


def _load(asked: DiskLoad) -> float:
    return asked.operations + (asked.read + asked.written) / _BYTES_PER_OPERATION


def _crawls(disk: DiskReport) -> bool:
    return disk.operations + disk.bytes / _BYTES_PER_OPERATION < _CRAWLING_LOAD * disk.busy


def _excess(disk: DiskReport) -> float:
    """The fraction of a request's time that it would not take on the unloaded disk."""
    if not disk.latency:
        return float(_crawls(disk))
    unloaded = disk.unloaded_latency or _SLOWEST_SECONDS
    if _crawls(disk):
        unloaded = min(unloaded, _SLOWEST_SECONDS)
    return 1 - unloaded / disk.latency if disk.latency >= _CONTENDED * unloaded else 0


def _users(interval: Interval, name: str) -> list[tuple[Consumer | None, float, float]]:
    """Each with its load, and the part of that which comes of a shortage of memory."""
    users = []
    for key, asked in interval.sample.machine.disks[name].loads.items():
        who = interval.consumers[key] if key else None
        # Memory comes first. The kernel forgets most of what it evicted, so any read may be one.
        paging = who and (interval.short_of_memory(who) or _mostly_pages(who))
        read = asked.read / (asked.read + asked.written or 1) if paging else 0
        users.append((who, _load(asked), _load(asked) * read))
    return users


def _mostly_pages(who: Consumer) -> bool:
    return (who.stalls.memory or 0) > (who.stalls.disk or 0)


def _split(interval: Interval, victim: Consumer, name: str) -> tuple[float, float]:
    """The fractions of its time on this disk that it lost to the disk, and to memory."""
    disk, users = interval.report.machine.disks[name], interval.once(_users, name)
    everyones = sum(load for _, load, _ in users) or 1
    others = [(n, paging) for who, n, paging in users if not (who and is_own_side(victim, who))]
    paged = sum(paging for _, paging in others) / everyones
    behind = 1 if _crawls(disk) else sum(load for load, _ in others) / everyones
    own_paging = next(paging / (load or 1) for who, load, paging in users if who is victim)
    rest = (1 - own_paging) * _excess(disk)
    return rest * max(0, behind - paged), own_paging + rest * paged


def _losses(interval: Interval, victim: Consumer) -> Iterator[Loss]:
    """A stall does not say on which disk it was. Each explains its requests x their latency."""
    if not (left := victim.stalls.disk):
        return
    report, asked = interval.report, interval.sample.machine.disks
    used = [name for name, disk in asked.items() if victim.key in disk.loads]
    splits = {name: _split(interval, victim, name) for name in used}
    # A volume and the disk under it explain the same time, and only the disk shows the neighbours.
    for name in sorted(used, key=lambda name: -sum(splits[name])):
        latency, (to_disk, to_memory) = report.machine.disks[name].latency, splits[name]
        operations = asked[name].loads[victim.key].operations / report.interval
        here = left if latency is None else min(left, operations * latency)
        left -= here
        yield Loss("disk", here * to_disk, name)
        yield Loss("memory", here * to_memory, interval.shortage and interval.shortage.name)
        yield Loss(None, here * max(0, 1 - to_disk - to_memory))


def _above(interval: Interval, name: str) -> dict[str, float]:
    """By group. Nobody has a request for a disk."""
    loads = defaultdict[str, float](float)
    for who, load, paging in interval.once(_users, name):
        loads[who.group if who else ""] += load - paging
    crawls = _crawls(interval.report.machine.disks[name])
    return {} if crawls else above_entitlement(loads, {})


def _is_owed(case: Case) -> bool:
    who = case.victim
    light = who.group not in case.interval.once(_above, case.loss.at)
    return not who.gone and (who.critical or (who.kind == "pod" and light))


def _shares(case: Case) -> Iterator[Share]:
    interval, name = case.interval, case.loss.at or ""
    if _crawls(interval.report.machine.disks[name]):
        return
    others = [
        (who, load - paging)
        for who, load, paging in interval.once(_users, name)
        if load > paging and not (who and is_own_side(case.victim, who))
    ]
    theirs, above = sum(load for _, load in others), interval.once(_above, name)
    yield from (Share(who, n / theirs, above.get(who.group, 0)) for who, n in others if who)


RULE = Rule(_losses, _is_owed, _shares)
