"""How much work a container's CPU limit held back, from its 100 ms bins."""

from collections import Counter
from collections.abc import Sequence

from allocwatch.kernel import abi, bins
from allocwatch.kernel.probes import Gain
from allocwatch.model.samples.cgroup_role import CgroupRole
from allocwatch.model.samples.naming import Namer
from allocwatch.model.thresholds import MIN_LOST


def backlog(series: Sequence[int], quota: float) -> float:
    """The most work that waited for a later period, in the unit of `series` and `quota`.

    A limit spreads a burst over a run of full periods. New work goes on arriving at about the mean,
    so each of them works off `quota - mean`. Bins and periods are out of step, so a run is found
    as the stretch that lies furthest above the midpoint of the two, which is by half of that.
    """
    midpoint = (quota + sum(series) / len(series)) / 2
    most = above = 0.0
    for used in series:
        above = max(0, above + used - midpoint)
        most = max(most, above)
    return 2 * most


def find_backlogs(
    accounts: Sequence[tuple[CgroupRole, Gain]], numbers: range, namer: Namer
) -> dict[str, dict[str, int]]:
    """By pod UID: microseconds for its most throttled container, if that can have slowed it."""
    rings, throttled = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    held_back = {place.pod_uid for place, gain in accounts if gain.waits and gain.waits[1]}
    for place, gain in accounts:
        if place.pod_uid in held_back and place.pod_uid and place.container_id:
            container = place.pod_uid, namer.container(place.pod_uid, place.container_id)
            rings[container] += gain.ring
            throttled[container] += gain.waits[1] if gain.waits else 0
    found: dict[str, dict[str, int]] = {}
    for (uid, name), ns in throttled.most_common():
        if ns < MIN_LOST * len(numbers) * abi.BIN_NS:
            break
        pod = namer.pods.get(uid)
        if pod and uid not in found and (limit := pod.cpu_limits.get(name)):
            series = bins.series(rings[uid, name], numbers.start, len(numbers))
            found[uid] = {name: round(backlog(series, limit * abi.BIN_NS) / 1000)}
    return found
