"""One function for each cause of harm: who is stalled by it in this interval, and because of whom.

docs/how-it-decides.md has the rules. harm.py decides what has lasted, and holds the culprit still.
calm.py says when none of them can apply, so a new cause needs a line there too.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from allocwatch.model.judging.suspects import Suspects
from allocwatch.model.measuring.limits import Limit, shared_limits
from allocwatch.model.report import Cause, Consumer, DiskReport, MachineReport, Report
from allocwatch.model.samples.consumer_id import ConsumerId
from allocwatch.model.samples.sample import MAX_HOLDERS, DiskLoad, Sample

#: A stall on memory or a disk must also be this much of the time that the victim ran.
_MIN_STALL_OF_USE = 0.25
#: The kubelet, the runtime and the kernel work in bursts for others, which does not accuse them.
_PATIENCE_SECONDS = 30
#: Beside a hog, small daemons get slivers of its overrun. Less of their use than this is none.
_MIN_DAEMON_OVERRUN = 0.25
#: A disk is saturated when it is this busy, and a request takes this many seconds.
_SATURATED = (0.8, 0.005)
#: A disk's load is its operations, and one more for so many bytes.
_BYTES_PER_OPERATION = 128 * 1024
#: One that is saturated by less load a second is just slow: the smallest cloud disks give 75.
_SLOW_DISK_LOAD = 30
_SLOW_DISK_LATENCY = 0.1
_SMALL_PART = 1 / 3
#: The part of the CPUs' busy time from which the hypervisor or interrupts can do harm.
_MIN_TAKEN = 0.25


class Part(NamedTuple):
    """One contributor's part of a stall, in seconds per second."""

    who: ConsumerId
    amount: float
    blameable: bool
    estimated: bool = False
    #: The part of other pods of its workload that are not listed, and how many pods it has in all.
    replicas: float = 0
    pods: int = 1
    #: How long it must have been blameable on end before it is blamed.
    patience: float = 0
    #: From 0 to 1: what its part counts for in the choice of a culprit.
    weight: float = 1


class Stall(NamedTuple):
    victim: Consumer
    cause: Cause
    stalled: float
    parts: Sequence[Part] = ()
    #: The part of those who can be blamed, but are too many to list.
    unlisted: float = 0
    at: str | None = None


@dataclass(frozen=True)
class Interval:
    report: Report
    sample: Sample
    threshold: float
    suspects: Suspects
    #: The limit at which the node is thrashing, or just was.
    thrashing: Limit | None
    #: Pods have lately started or ended.
    pods_changing: bool

    @cached_property
    def consumers(self) -> dict[str, Consumer]:
        return {consumer.key: consumer for consumer in self.report.consumers}

    @cached_property
    def owed_cpu(self) -> list[Consumer]:
        return list(filter(is_owed_cpu, self.report.consumers))

    @cached_property
    def cores_over(self) -> dict[str, float]:
        """By group."""
        over = defaultdict[str, float](float)
        for consumer in self.report.consumers:
            over[consumer.group] += _cores_over(consumer)
        return over

    @cached_property
    def taken(self) -> dict[Cause, float]:
        """The fractions of the CPUs' busy time that no task got, where they are large."""
        return taken_parts(self.report.machine, self.threshold)

    def is_casualty(self, consumer: Consumer) -> bool:
        """It is busy because memory is short: it spins in reclaim, or reads its own pages back."""
        stalled = consumer.stalls.memory
        if self.thrashing and self.thrashing.covers(consumer):
            in_reclaim = stalled is None or stalled > 0.02 * (consumer.cpu.used or 0)
            return in_reclaim or consumer.critical or consumer.kind == "kernel"
        return matters(stalled or 0, consumer, self.threshold)


def matters(stalled: float, victim: Consumer, threshold: float) -> bool:
    return stalled >= max(threshold, _MIN_STALL_OF_USE * (victim.cpu.used or 0))


def is_owed_cpu(c: Consumer) -> bool:
    if c.cpu.used is None or c.gone:
        return False
    return c.critical or (c.kind == "pod" and c.cpu.used < (c.cpu.request or 0))


def taken_parts(machine: MachineReport, threshold: float) -> dict[Cause, float]:
    cores: dict[Cause, float] = {"steal": machine.steal or 0, "irq": machine.irq or 0}
    busy = (machine.tasks_cores or 0) + sum(cores.values())
    return {c: n / busy for c, n in cores.items() if n >= max(_MIN_TAKEN * busy, threshold)}


def find_stalls(interval: Interval) -> list[Stall]:
    """Memory comes first: a stall behind its casualties is a stall on memory."""
    found, on_memory = [], defaultdict[str, float](float)
    for stall in (stall for cause in _CAUSES for stall in cause(interval)):
        casualties = sum(
            part.amount
            for part in stall.parts
            if interval.is_casualty(interval.consumers[part.who.key])
        )
        if interval.thrashing and casualties >= stall.stalled / 2:
            on_memory[stall.victim.key] += stall.stalled
        else:
            found.append(stall)
    return [*_memory(interval, on_memory), *found]


def _memory(interval: Interval, behind_casualties: dict[str, float]) -> Iterator[Stall]:
    shares: dict[str, list[Part]] = {}
    for victim in interval.report.consumers:
        stalled = victim.stalls.memory or 0
        stalled += behind_casualties.get(victim.key, 0) if behind_casualties else 0
        if not (stalled and matters(stalled, victim, interval.threshold) and _owed_memory(victim)):
            continue
        limits = shared_limits(interval.sample)
        # Just after a kill, the limit that was hit is no longer the one with the least room.
        hit = interval.thrashing and interval.thrashing.name
        limits.sort(key=lambda each: each.name != hit)
        limit = next((each for each in limits if each.covers(victim)), None)
        if limit is None:
            yield Stall(victim, "memory", stalled)
            continue
        if limit.name not in shares:
            shares[limit.name] = _who_filled(interval, limit)
        parts = [part._replace(amount=part.amount * stalled) for part in shares[limit.name]]
        yield Stall(victim, "memory", stalled, parts, at=limit.name)


def _owed_memory(consumer: Consumer) -> bool:
    memory = consumer.memory
    within = memory.used is not None and memory.used <= (memory.request or 0)
    return not consumer.gone and (consumer.critical or (consumer.kind == "pod" and within))


def _who_filled(interval: Interval, limit: Limit) -> list[Part]:
    """Those who hold less than the room that is left did not make the shortage."""
    members = [each for each in interval.report.consumers if limit.covers(each)]
    weighed = interval.suspects.weigh(interval.report, members, limit)
    if sum(each.suspect.bytes for each in weighed) < limit.room:
        return []
    return [Part(who, share, True, who.estimated, pods=who.pods) for who, share in weighed]


def _cpu(interval: Interval) -> Iterator[Stall]:
    for victim in interval.owed_cpu:
        used, waited = victim.cpu.used or 0, victim.cpu.waited or 0
        if waited < interval.threshold:
            continue
        behind = victim.stalls.cpu
        if behind is None:
            behind = waited * _others_part(interval, victim)
        # Time that is stolen from a holder lengthens the wait behind it.
        stalled = behind * (1 - sum(interval.taken.values()))
        if stalled >= interval.threshold and stalled > used and stalled > waited / 2:
            yield _behind_whom(interval, victim, stalled)


def _others_part(interval: Interval, victim: Consumer) -> float:
    """Without BPF the holders are not known, so a wait is split as the use of the CPUs was."""
    own = sum(c.cpu.used or 0 for c in interval.report.consumers if _is_own_side(victim, c))
    used = sum(c.cpu.used or 0 for c in interval.report.consumers)
    return 1 - own / used if used else 0


def _is_own_side(victim: Consumer, other: Consumer) -> bool:
    return other is victim or (victim.critical and other.critical)


def _cores_over(consumer: Consumer) -> float:
    used, overrun = consumer.cpu.used or 0, consumer.cpu.overrun or 0
    if consumer.kind == "pod":
        return max(0, used - (consumer.cpu.request or 0))
    return overrun if consumer.kind != "other" and overrun >= _MIN_DAEMON_OVERRUN * used else 0


def _behind_whom(interval: Interval, victim: Consumer, stalled: float) -> Stall:
    usage = interval.sample.consumers[victim.key]
    holders = {
        key: us
        for key, us in usage.delayed_by_us.items()
        if not _is_own_side(victim, interval.consumers[key])
    }
    scale = stalled / (sum(holders.values()) + usage.delayed_by_others_us or 1)
    parts = []
    for key, us in holders.items():
        holder, replicas = interval.consumers[key], usage.delayed_by_replicas_us.get(key, 0)
        excused = interval.is_casualty(holder) or (holder.critical and interval.pods_changing)
        parts.append(
            Part(
                holder,
                us * scale,
                blameable=_cores_over(holder) > 0 and not excused,
                estimated=holder.cpu.estimated,
                replicas=replicas * scale,
                pods=sum(c.group == holder.group for c in interval.report.consumers)
                if replicas
                else 1,
                patience=_PATIENCE_SECONDS if holder.critical or holder.kind == "kernel" else 0,
                # A hog on one CPU crowds the rest onto another, where they wait behind each other.
                weight=min(1, interval.cores_over[holder.group]),
            )
        )
    # Behind a hundred hogs the listed few caused little, but stand for the rest. A shorter list
    # has left out those that were sampled too rarely, and says nothing of them.
    rest = usage.delayed_by_others_us * scale - sum(part.replicas for part in parts)
    typical = parts and len(usage.delayed_by_us) >= MAX_HOLDERS
    unlisted = rest if typical and all(part.blameable for part in parts) else 0
    # The victim wants at least twice what it got. Those who took less than that did not starve it.
    groups = {part.who.group for part in parts if part.blameable}
    if not unlisted and sum(interval.cores_over[g] for g in groups) < (victim.cpu.used or 0):
        parts = [part._replace(blameable=False) for part in parts]
    return Stall(victim, "cpu", stalled, parts, unlisted)


def _disk(interval: Interval) -> Iterator[Stall]:
    saturated = [(name, d) for name, d in interval.report.machine.disks.items() if is_saturated(d)]
    # A volume is slower than the disks that it is made of, and knows its users better.
    saturated.sort(key=lambda entry: -(entry[1].latency or 0))
    judged = set()
    for name, disk in saturated:
        asked = interval.sample.machine.disks[name].loads
        loads = {key: _load(each) / interval.report.interval for key, each in asked.items()}
        for key in (key for key in loads if key and key not in judged):
            judged.add(key)
            victim = interval.consumers[key]
            if matters(victim.stalls.disk or 0, victim, interval.threshold):
                yield from _on_disk(interval, victim, name, disk, loads)


def is_saturated(disk: DiskReport) -> bool:
    return disk.busy >= _SATURATED[0] and (disk.latency is None or disk.latency >= _SATURATED[1])


def _load(asked: DiskLoad) -> float:
    return asked.operations + (asked.read + asked.written) / _BYTES_PER_OPERATION


def _on_disk(
    interval: Interval, victim: Consumer, name: str, disk: DiskReport, loads: dict[str, float]
) -> Iterator[Stall]:
    stalled, users = victim.stalls.disk or 0, interval.consumers
    others = {k: n for k, n in loads.items() if not (k and _is_own_side(victim, users[k]))}
    theirs = sum(others.values())
    own = sum(loads.values()) - theirs
    small = own < _SMALL_PART * (own + theirs)
    if disk.operations + disk.bytes / _BYTES_PER_OPERATION < _SLOW_DISK_LOAD:
        crawls = disk.latency is None or disk.latency >= _SLOW_DISK_LATENCY
        if crawls and (victim.critical or (small and victim.kind == "pod")):
            yield Stall(victim, "disk", stalled, at=name)
    elif small and (victim.critical or victim.kind == "pod"):
        by_group = defaultdict[str, float](float)
        for key, load in others.items():
            by_group[key and users[key].group] += load
        # Many light users can fill a disk between them, and none of them occupies it.
        heavy = max(2 * own, _SLOW_DISK_LOAD / 3)
        parts = [
            Part(
                user,
                stalled * load / theirs,
                blameable=by_group[user.group] >= heavy and not interval.is_casualty(user),
            )
            for key, load in others.items()
            if key and (user := users[key])
        ]
        yield Stall(victim, "disk", stalled, parts, at=name)


def _taken(interval: Interval) -> Iterator[Stall]:
    """The kernel counts steal and interrupts by CPU, so each task is taken to lose its part."""
    left = max(1 - sum(interval.taken.values()), 0.01)
    for cause, part in interval.taken.items():
        for victim in interval.owed_cpu:
            stalled = ((victim.cpu.used or 0) / left + (victim.cpu.waited or 0)) * part
            if stalled >= interval.threshold:
                yield Stall(victim, cause, stalled)


_CAUSES: tuple[Callable[[Interval], Iterator[Stall]], ...] = (_disk, _cpu, _taken)
