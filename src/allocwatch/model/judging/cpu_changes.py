"""The CPU requests and limits that would end a slowdown."""

import math
import re
from collections.abc import Iterator

from msgspec import structs

from allocwatch.model.felt import Change
from allocwatch.model.judging.rule import Case, Interval
from allocwatch.model.report import Consumer, Culprit
from allocwatch.model.thresholds import LIMIT_MARGIN, MOST, NOTICEABLE

_CONTAINER_ID = re.compile("[0-9a-f]{12}")


def _needed(case: Case) -> tuple[float, bool]:
    """Cores, and whether that is only a floor. One that is slowed can use less than it needs."""
    used = case.victim.cpu.used or 0
    before = case.interval.unhindered.get(case.victim.key, 0)
    return max(used, before), case.saturated and before <= used


def _rounded(cores: float) -> float:
    """Up, to a figure that a person would write."""
    step = 0.01 if cores < 0.1 else 0.05 if cores < 2 else 0.5
    return round(max(1, math.ceil(round(cores / step, 6))) * step, 2)


def _busiest(pod: Consumer) -> tuple[str | None, float]:
    """A container's name if that is known, and its fraction of the pod's use."""
    cores = pod.cpu.containers
    if not any(cores.values()):
        return None, 1
    name = max(cores, key=cores.__getitem__)
    return None if _CONTAINER_ID.fullmatch(name) else name, cores[name] / sum(cores.values())


def _unrequested(interval: Interval) -> float:
    pods = (each for each in interval.report.consumers if each.kind == "pod" and not each.gone)
    allocatable = interval.report.node.allocatable.cpu
    return (allocatable or math.inf) - sum(each.cpu.request or 0 for each in pods)


def _remaining(excess: float) -> float | None:
    return round(1 + excess, 1) if round(1 + excess, 1) > NOTICEABLE else None


def request(case: Case) -> Iterator[Change]:
    """A request is a weight, so beside a busy neighbour the wait falls as the request rises.

    It is what ends the slowdown if the node has room for that, and else what ends the queue.
    """
    pod, (needed, floor) = case.victim, _needed(case)
    present, room = pod.cpu.request or 0, case.interval.once(_unrequested)
    holders = (case.interval.consumers[each.key] for each in pod.cpu.delayed_by)
    # The weight that it is up against. With no request of its own, the wait does not tell.
    against = present * (case.factor - 1) or sum(each.cpu.request or 0 for each in holders)
    ample = against / (NOTICEABLE - 1)
    cores = ample if needed < ample <= present + room else needed
    if cores >= present:
        container, part = _busiest(pod)
        value = _rounded(max(cores * part, present))
        yield Change(
            target=pod.bare(),
            qos=pod.qos,
            container=container,
            field="requests.cpu",
            value=value,
            present=present,
            needed=round(needed, 3),
            got=round(pod.cpu.used or 0, 3),
            floor=floor and cores == needed,
            fits=cores - present <= room,
            remains=_remaining(against / max(cores, value)),
        )


def _limit(who: Consumer, cores: float, floor: bool = False) -> Iterator[Change]:
    if who.kind == "pod":
        container, part = _busiest(who)
        # The API server refuses a limit under the request.
        value = _rounded(max(cores * part, who.cpu.request or 0))
        yield Change(
            target=who.bare(),
            qos=who.qos,
            container=container,
            field="limits.cpu",
            value=value,
            floor=floor,
        )
    elif who.kind == "daemon":
        yield Change(target=who.bare(), field="CPUQuota", value=_rounded(cores), floor=floor)


def own_limit(case: Case) -> Iterator[Change]:
    """One that bursts is throttled at a limit far above its mean, so the limit itself counts."""
    who, (needed, floor) = case.victim, _needed(case)
    limits, cores = case.interval.sample.consumers[who.key].cpu_limits, who.cpu.containers
    if not limits:
        # Its use tells the limit only if it never rests. Any other figure could be a lower one.
        if who.kind == "pod" and case.saturated:
            yield from _limit(who, LIMIT_MARGIN * max(needed, who.cpu.request or 0), floor=True)
        return
    nearest = max(limits, key=lambda name: cores.get(name, 0) / limits[name])
    needed *= cores.get(nearest, 0) / (sum(cores.values()) or 1)
    value = _rounded(LIMIT_MARGIN * max(needed, limits[nearest]))
    yield Change(
        target=who.bare(),
        qos=who.qos,
        container=nearest,
        field="limits.cpu",
        value=value,
        present=limits[nearest],
        floor=floor,
    )


def against_culprit(case: Case, culprit: Culprit) -> Iterator[Change]:
    """A limit for it: the wait behind it shrinks with the time for which it holds a CPU."""
    holder = case.interval.consumers.get(culprit.key)
    # A limit on the kubelet or the runtime would take the node down.
    if not (holder and holder.slice != "kube" and (used := holder.cpu.used)):
        return
    # It spends a limit in bursts, in which a queue builds, so this aims at half of the delay.
    cores = used * MOST * (NOTICEABLE - 1) / (case.factor - 1)
    remains = _remaining((case.factor - 1) * (holder.cpu.request or 0) / used)
    # Where no limit that its request allows is low enough, the victim's own weight may do.
    instead = request(case) if remains and case.victim.kind == "pod" else ()
    if enough := [each for each in instead if not each.remains]:
        yield from enough
        return
    for change in _limit(holder, cores):
        if change.value < used:
            yield structs.replace(change, remains=remains)
