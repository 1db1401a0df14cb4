"""How the figures allow for a node that is full of pods, and why there can be no room for them."""

from collections.abc import Iterator

from allocwatch.model.advice.recommendation import SIZED, Recommendation
from allocwatch.model.advice.room import PODS_KEEP, NoRoom
from allocwatch.model.advice.sizing import Spread
from allocwatch.model.budgets.node import Resource
from allocwatch.views.recommend.words import figure
from allocwatch.views.text import plain

_NAMES = {"cpu": "CPU", "memory": "memory"}


def _spreads(advice: Recommendation, resource: Resource) -> dict[str, Spread]:
    return {which: s for which, its in advice.evidence.items() if (s := its[resource])}


def sized_for(advice: Recommendation) -> Iterator[str]:
    if not advice.max_pods:
        yield "The node's maxPods is unknown, so the figures are only for the pods that it had."
        return
    if advice.pods_seen is None:
        yield "The number of pods is not in this data, so the figures are for the pods that ran."
    else:
        yield f"Sized for {advice.max_pods} pods (--max-pods); up to {advice.pods_seen} were seen."
    if (advice.pods_seen or 0) > advice.max_pods:
        yield "A kubelet that restarts rejects the pods beyond maxPods, so drain first."
    for resource in SIZED:
        for which, spread in _spreads(advice, resource).items():
            if spread.for_more_pods and spread.pod_cost:
                each, measured = spread.pod_cost.each, spread.pod_cost.measured
                amount = f"{each * 1000:.1f}m" if resource == "cpu" else figure(resource, each)
                yield (
                    f"  {which} {resource}: {figure(resource, spread.for_more_pods)} is for more "
                    f"pods, at {amount} each ({'measured' if measured else 'assumed'})."
                )
    cpu = _spreads(advice, "cpu").get("kube")
    if cpu and cpu.pods is not None and cpu.pods < advice.max_pods and not cpu.pod_cost:
        yield "A pod's cost in CPU could not be measured, so no CPU is added for more pods."
    if names := " and ".join(_NAMES[each] for each in advice.not_lowered):
        yield f"Not lowered to the measured use, since more pods can need more: {names}."


def no_room(advice: Recommendation) -> Iterator[str]:
    for lack in advice.no_room:
        resource, left = lack.resource, figure(lack.resource, lack.allocatable)
        yield (
            f"Pods would be left {left} of the node's {figure(resource, lack.capacity)} of "
            f"{_NAMES[resource]}, which is under {PODS_KEEP:.0%}."
        )
        parts = (_part(which, resource, s) for which, s in _spreads(advice, resource).items())
        yield f"Before the margin of {advice.margin:.0%}, {' and '.join(parts)}."
        yield _way_out(advice, lack)


def _part(which: str, resource: Resource, spread: Spread) -> str:
    told = f"the {which} slice needs {figure(resource, spread.basis)}"
    more = figure(resource, spread.for_more_pods)
    return told + f" ({more} of it for more pods)" * bool(spread.for_more_pods)


def _way_out(advice: Recommendation, lack: NoRoom) -> str:
    if lack.max_pods:
        return f"Use larger nodes, or allow fewer pods: ask again with --max-pods {lack.max_pods}."
    if lack.resource == "memory" and advice.largest_daemon:
        return (
            f"{plain(advice.largest_daemon)} held the most memory. If that was a fault, leave it "
            "out with --exclude. If not, use larger nodes."
        )
    return (
        "Find the cause with `allocwatch top`. If it was a fault, leave that daemon or that time "
        "out with --exclude. If not, use larger nodes."
    )
