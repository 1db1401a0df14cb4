"""What the kubelet should have written to the cgroups, against what is there."""

import math

from msgspec import Struct

from allocwatch.model.audit.facts import Facts, Figures, Layout, UncheckedError, Verdict
from allocwatch.model.audit.reserved_cgroups import written
from allocwatch.model.budgets.allocatable import less
from allocwatch.model.budgets.kubelet import RESERVATIONS
from allocwatch.model.budgets.node import Resources
from allocwatch.model.samples.cgroup_role import within
from allocwatch.model.samples.weights import requests_behind, weight_for

#: The kernel rounds a memory limit down to whole pages, of up to this size.
_PAGE = 64 * 1024


class Comparison(Struct, frozen=True):
    cgroup: str
    file: str
    expected: int
    #: "max" where there is no limit.
    actual: int | str
    matches: bool


def _weight_file(layout: Layout) -> str:
    return "cpu.weight" if layout.v2 else "cpu.shares"


def _compare(layout: Layout, path: str, wanted: Resources, hugepages: int = 0) -> list[Comparison]:
    cgroup, found = layout.cgroups[path], []

    def add(file: str, expected: int, actual: float, matches: bool) -> None:
        shown = "max" if actual == math.inf else int(actual)
        found.append(Comparison(path, file, expected, shown, matches))

    if wanted.cpu is not None and cgroup.weight is not None:
        weight = weight_for(wanted.cpu, layout.v2)
        add(_weight_file(layout), weight, cgroup.weight, weight == cgroup.weight)
    if wanted.memory and (limit := cgroup.memory_limit) is not None:
        # Kubelet versions differ on whether hugepages come off this limit.
        expected = min(wanted.memory, wanted.memory - hugepages, key=lambda each: abs(each - limit))
        file = "memory.max" if layout.v2 else "memory.limit_in_bytes"
        add(file, expected, limit, 0 <= expected - limit < _PAGE)
    if wanted.pid and cgroup.pid_limit is not None:
        add("pids.max", wanted.pid, cgroup.pid_limit, wanted.pid == cgroup.pid_limit)
    return found


def limits(facts: Facts) -> list[Comparison]:
    """Of kubepods and of each enforced reservation. The eviction threshold is not taken off."""
    settings, layout, node = facts.need_settings(), facts.need_layout(), facts.node
    wanted = less(node.capacity, node.reserved) if "pods" in settings.enforce else node.capacity
    found = _compare(layout, facts.need_kubepods(), wanted, node.hugepages or 0)
    for path in dict.fromkeys(filter(None, map(settings.on_disk, RESERVATIONS))):
        if layout.locate(path) in layout.cgroups:
            found += _compare(layout, layout.locate(path), written(settings, path))
    return found


def kubepods_drift(facts: Facts) -> Verdict | None:
    compared = limits(facts)
    if not compared:
        raise UncheckedError("the limits of kubepods cannot be read")
    wrong = [each for each in compared if not each.matches]
    if not wrong:
        return None
    return Verdict(
        "warning",
        {
            f"{each.cgroup}/{each.file}:{side}": getattr(each, side)
            for each in wrong
            for side in ("expected", "actual")
        },
    )


def _burstable_requests(facts: Facts, tier: str) -> tuple[float, float] | None:
    """Bounds on the tier's summed CPU requests: exact from specs, else from its pods' weights."""
    layout = facts.need_layout()
    cgroups = {path: each for path, each in layout.pods().items() if within(path, tier)}
    if facts.specs is not None:
        here = {each.place.pod_uid for each in cgroups.values()}
        asked = sum(
            pod.requests.cpu or 0
            for pod in facts.specs.values()
            if pod.requests and not pod.finished
            if pod.qos == "burstable" or pod.uid in here
        )
        # A static pod whose mirror the API refused runs all the same.
        cgroups = {p: each for p, each in cgroups.items() if each.place.pod_uid not in facts.specs}
    else:
        asked = 0
    least = most = asked
    for cgroup in cgroups.values():
        if cgroup.weight is None:
            return None
        low, high = requests_behind(cgroup.weight, layout.v2)
        least, most = least + (0 if cgroup.tasks == 0 else low), most + high
    return least, most


def tiers(facts: Facts) -> list[Comparison]:
    layout, kubepods, found = facts.need_layout(), facts.need_kubepods(), []
    for path, cgroup in sorted(layout.cgroups.items()):
        qos, actual = cgroup.place.qos, cgroup.weight
        if cgroup.place.scope != "qos" or path.rpartition("/")[0] != kubepods or not qos:
            continue
        bounds = (0.0, 0.0) if qos == "besteffort" else _burstable_requests(facts, path)
        if bounds and actual is not None:
            least, most = (weight_for(cores, layout.v2) for cores in bounds)
            expected = min(max(actual, least), most)
            found.append(
                Comparison(path, _weight_file(layout), expected, actual, expected == actual)
            )
    return found


def qos_weight_drift(facts: Facts) -> Verdict | None:
    layout = facts.need_layout()
    by_tier = {layout.cgroups[each.cgroup].place.qos: each for each in tiers(facts)}
    wrong = [each for each in by_tier.values() if not each.matches]
    if len(by_tier) < 2 and not wrong:
        raise UncheckedError("the weights of the QoS tiers cannot be read")
    if not wrong:
        return None
    figures: Figures = {
        f"{qos}_{side}": getattr(each, side)
        for qos, each in by_tier.items()
        for side in ("cgroup", "expected", "actual")
    }
    if len(by_tier) == 2:
        lowest, other = by_tier["besteffort"], by_tier["burstable"]
        actual = int(lowest.actual) / max(1, int(lowest.actual) + int(other.actual))
        expected = lowest.expected / (lowest.expected + other.expected)
        figures |= {"besteffort_share": round(actual, 4), "expected_share": round(expected, 4)}
    return Verdict("warning", figures | {"file": _weight_file(layout)})
