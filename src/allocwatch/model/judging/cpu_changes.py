"""The CPU requests, limits and weights that would end a slowdown.

A CPU is divided by weight among those that want it at the same instant. So a consumer waits
`their weight / its weight` for each second that it runs, however little it uses, for as long as
they are busy. A weight changes that ratio, and a limit changes how long they are busy.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec import structs

from allocwatch.model.felt import CPU_STEP, Change, Field
from allocwatch.model.judging.rule import Case, Interval, is_own_side
from allocwatch.model.report import Consumer, Culprit
from allocwatch.model.samples.sample import BIN_SECONDS
from allocwatch.model.samples.weights import largest_request
from allocwatch.model.thresholds import (
    FULL,
    LIMIT_MARGIN,
    NOTICEABLE,
    SHARING_COST,
    WAIT_AFTER_LIMIT,
    WAIT_AFTER_WEIGHT,
)

_CONTAINER_ID = re.compile("[0-9a-f]{12}")
#: On cgroup v2 all requests up to this one have the same weight.
_LIGHTEST = largest_request(1, v2=True)


class _Wait(NamedTuple):
    """For each second of a consumer's own time."""

    #: Behind those whom a change of weight sets back.
    moved: float
    #: Behind its other neighbours: pods for a pod, and daemons for a daemon.
    near: float
    #: Behind the rest, against whom the weight of its whole slice counts.
    far: float

    @classmethod
    def of(cls, case: Case, moves: Callable[[Consumer], bool]) -> "_Wait":
        victim, parts = case.victim, [0.0, 0.0, 0.0]
        for each in victim.cpu.delayed_by:
            if not is_own_side(victim, holder := case.interval.consumers[each.key]):
                near = (holder.slice == "kubepods") == (victim.slice == "kubepods")
                parts[0 if moves(holder) else 1 if near else 2] += each.waited
        if not any(parts):
            return cls(_waited(case), 0, 0)
        return cls(*(_waited(case) * each / sum(parts) for each in parts))

    def slowdown_with(self, moved: float) -> float:
        """The slice's turn comes as often as before, and it needs fewer of them."""
        slice_ = 1 + self.far / (1 + self.moved + self.near)
        return (1 + moved + self.near) * slice_ + SHARING_COST


def _waited(case: Case) -> float:
    return case.loss.rate / max(case.own, case.loss.rate / case.factor)


def _needed(case: Case) -> tuple[float, bool]:
    """Cores, and whether that is only a floor. One that is slowed can use less than it needs."""
    used = case.victim.cpu.used or 0
    before = case.interval.unhindered.get(case.victim.key, 0)
    return max(used, before), case.saturated and before <= used


def _rounded(cores: float, way: Callable[[float], int] = math.ceil) -> float:
    """To a figure that a person would write."""
    step = CPU_STEP if cores < 0.3 else 0.05 if cores < 2 else 0.5
    return round(max(1, way(round(cores / step, 6))) * step, 2)


def _remaining(slowdown: float) -> float | None:
    slowdown = math.ceil(round(slowdown * 10, 6)) / 10
    return slowdown if slowdown > NOTICEABLE else None


def _busiest(pod: Consumer) -> str | None:
    """A container's name, if that is known."""
    cores = pod.cpu.containers
    name = max(cores, key=cores.__getitem__) if any(cores.values()) else None
    return None if name and _CONTAINER_ID.fullmatch(name) else name


def _part(pod: Consumer, container: str | None) -> float:
    """Of the pod's use."""
    cores = pod.cpu.containers
    return cores[container] / sum(cores.values()) if container and cores.get(container) else 1


def _limits(interval: Interval, pod: Consumer) -> dict[str, float]:
    return interval.sample.consumers[pod.key].cpu_limits


def _pods(interval: Interval) -> list[Consumer]:
    return [each for each in interval.report.consumers if each.kind == "pod" and not each.gone]


def _unrequested(interval: Interval) -> float:
    requested = sum(each.cpu.request or 0 for each in interval.once(_pods))
    return (interval.report.node.allocatable.cpu or math.inf) - requested


def _replicas(interval: Interval) -> Counter[str]:
    return Counter(each.group for each in interval.once(_pods))


def _room(interval: Interval, pod: Consumer) -> float:
    """What its request can rise by, when that of its replicas on this node does too."""
    return max(0, interval.once(_unrequested)) / max(1, interval.once(_replicas)[pod.group])


def _busy_weight(interval: Interval) -> tuple[dict[str, float], float]:
    """By group and in all: the request at work on one CPU. A pod's is spread over its CPUs."""
    cpus = interval.report.node.capacity.cpu or sum(
        each.cpu.used or 0 for each in interval.report.consumers
    )
    weights = defaultdict[str, float](float)
    for each in interval.once(_pods):
        busy = min(1, (each.cpu.used or 0) + (each.cpu.waited or 0))
        weights[each.group] += max(each.cpu.request or 0, _LIGHTEST) * busy / max(1, cpus)
    return weights, sum(weights.values())


def _can_part(*pods: Consumer) -> bool:
    """A DaemonSet's pod is on every node that the others could move to."""
    return not any((each.workload or "").startswith("DaemonSet/") for each in pods)


def _for_pod(pod: Consumer, container: str | None, field: Field, value: float) -> Change:
    return Change(target=pod.bare(), qos=pod.qos, container=container, field=field, value=value)


def request(case: Case) -> Iterator[Change]:
    """The request that ends the slowdown, or as much of it as fits. Never less than it needs."""
    interval, pod, (needed, floor) = case.interval, case.victim, _needed(case)
    present, room = pod.cpu.request or 0, _room(interval, pod)
    wait = _Wait.of(case, lambda holder: holder.kind == "pod" and holder.group != pod.group)
    # The weight that it is up against. The wait tells that only if its own weight is known.
    against = present * wait.moved
    if present < _LIGHTEST:
        weights, everyones = interval.once(_busy_weight)
        against = (everyones - weights.get(pod.group, 0)) * max(1, needed)

    ample = _rounded(against / WAIT_AFTER_WEIGHT)
    if ample > present + room:
        ample = _rounded(present + room, int)
    if (cores := max(needed, ample)) <= present:
        return
    limits = _limits(interval, pod)
    container = _busiest(pod) or next(reversed(limits), None)
    # A pod weighs the sum of its containers' requests. They are taken to be split as its use is.
    others = present * (1 - _part(pod, container))
    value = _rounded(max(cores - others, present))
    left = against / (value + others)
    busiest = [interval.consumers[each.key] for each in pod.cpu.delayed_by[:1]]
    change = structs.replace(
        _for_pod(pod, container, "requests.cpu", value),
        present=present,
        needed=round(needed, 3),
        got=round(pod.cpu.used or 0, 3),
        floor=floor and cores == needed,
        fits=round(value - present, 6) <= round(room, 6),
        remains=_remaining(wait.slowdown_with(left)),
        apart=bool(_remaining(1 + left + SHARING_COST)) and _can_part(pod, *busiest),
    )
    if limits.get(container or "", math.inf) < (least := change.least_limit(value)):
        change = structs.replace(change, with_limit=least)
    yield change


def _limit(interval: Interval, pod: Consumer, container: str | None, cores: float) -> Change:
    """No lower than the container's request, which is at most the pod's, and at most its limit."""
    present = _limits(interval, pod).get(container or "")
    change = _for_pod(pod, container, "limits.cpu", cores)
    # With no request, the API server would make the limit its request, and so its weight.
    first_request = CPU_STEP if pod.cpu.request == 0 and not present else None
    requested = first_request or min(pod.cpu.request or 0, present or math.inf)
    value = max(cores, change.least_limit(requested))
    rise = value - (present or value) if pod.qos == "guaranteed" else 0
    fits = rise <= _room(interval, pod)
    return structs.replace(
        change, value=value, present=present, with_request=first_request, fits=fits
    )


def own_limit(case: Case) -> Iterator[Change]:
    """A limit holds for each 100 ms, so it must cover the busiest of those and not the mean."""
    interval, pod, (needed, floor) = case.interval, case.victim, _needed(case)
    if pod.kind != "pod":
        return
    limits, cores = _limits(interval, pod), pod.cpu.containers
    if not limits:
        # Its use tells the limit only if it never rests. Any other figure could be a lower one.
        if case.saturated:
            container = _busiest(pod)
            value = _rounded(LIMIT_MARGIN * needed * _part(pod, container))
            yield structs.replace(_limit(interval, pod, container, value), floor=True)
        return
    backlogs = interval.sample.consumers[pod.key].backlogs_us
    name = max(limits, key=lambda name: (name in backlogs, cores.get(name, 0) / limits[name]))
    limit, part = limits[name], _part(pod, name)
    wanted = limit + backlogs.get(name, 0) / 1e6 / BIN_SECONDS
    # Where every period is full the bins are level, and do not show what is held back.
    if floor := name not in backlogs or (pod.cpu.used or 0) * part >= FULL * limit:
        wanted = LIMIT_MARGIN * max(limit, needed * part)
    # Its threads, had none of them been stopped, could not have used more.
    most = limit * (1 + _waited(case) / part)
    most = min(most, max(interval.report.node.capacity.cpu or most, limit))
    if (value := _rounded(min(wanted, most))) > limit:
        change = _limit(interval, pod, name, value)
        yield structs.replace(change, floor=floor and wanted < most)


def _weight(case: Case, holder: Consumer, present: int) -> Change:
    wait = _Wait.of(case, lambda each: each is holder)
    value = max(1, int(present * WAIT_AFTER_WEIGHT / max(wait.moved, WAIT_AFTER_WEIGHT)))
    return Change(
        target=holder.bare(),
        field="CPUWeight",
        value=value,
        present=present,
        remains=_remaining(wait.slowdown_with(wait.moved * value / present)),
        cap=True,
    )


def _is_greedy(holder: Consumer) -> bool:
    """It would take the CPU that another gives up."""
    used = holder.cpu.used or 0
    return used + (holder.cpu.waited or 0) >= FULL and used > (holder.cpu.request or 0)


def _cap(case: Case, holder: Consumer, used: float) -> Iterator[Change]:
    """The CPUs are full, and anyone waits, only while the holder has some of its limit left."""
    wait = _Wait.of(case, lambda each: each.group == holder.group or not _is_greedy(each))
    container = _busiest(holder)
    used *= _part(holder, container)
    cores = _rounded(used * WAIT_AFTER_LIMIT / max(wait.moved, WAIT_AFTER_LIMIT), int)
    if holder.kind == "pod":
        change = _limit(case.interval, holder, container, cores)
    else:
        change = Change(target=holder.bare(), field="CPUQuota", value=cores)
    if change.value < used:
        busy = change.value / used
        remains = _remaining(1 + (wait.moved + SHARING_COST) * busy + wait.near + wait.far)
        apart = bool(remains) and holder.kind == case.victim.kind == "pod"
        apart = apart and _can_part(holder, case.victim)
        yield structs.replace(change, remains=remains, apart=apart, cap=True)


def against_culprit(case: Case, culprit: Culprit) -> Iterator[Change]:
    holder = case.interval.consumers.get(culprit.key)
    # A limit on the kubelet or the runtime would take the node down.
    if not (holder and holder.kind in ("pod", "daemon") and holder.slice != "kube"):
        return
    # Unlike a quota, a weight leaves the holder all the CPU that nobody else wants.
    weight = case.interval.sample.consumers[case.victim.key].sibling_weights.get(holder.key)
    if weight and (change := _weight(case, holder, weight)).value < weight:
        yield change
        return
    options = list(_cap(case, holder, holder.cpu.used or 0))
    # Where no limit that its request allows is low enough, the victim's own weight may do more.
    if holder.kind == case.victim.kind == "pod":
        options += request(case)
    yield from sorted(options, key=lambda each: each.remains or 1)[:1]
