"""What was left out of the sizing, why, and how much evidence that leaves."""

from collections.abc import Iterator, Sequence

from allocwatch.model.advice.exclusions import Exclusion
from allocwatch.model.advice.recommendation import Recommendation
from allocwatch.views.recommend.words import figure, node_names
from allocwatch.views.text import plain
from allocwatch.views.times import between, duration

_MAX_TOLD = 10
#: With less than this part of the time left, the incidents are the node's usual state.
_MOSTLY = 0.5


def left_out(advice: Recommendation) -> Iterator[str]:
    alike: dict[object, list[Exclusion]] = {}
    for each in advice.exclusions:
        key = (
            each
            if each.kind == "range"
            else (each.kind, each.name or each.slice, each.counted, each.slow)
        )
        alike.setdefault(key, []).append(each)
    for same in list(alike.values())[:_MAX_TOLD]:
        yield plain(_sentences(same, several_nodes=len(advice.nodes) > 1))
    if len(alike) > _MAX_TOLD:
        yield f"There are {len(alike) - _MAX_TOLD} more of these, which `-o json` lists."
    for name in advice.excluded_daemons:
        yield f"Left out by --exclude: all use of {plain(name)}. The figures have no room for it."
    if any(not (each.counted or each.slow) for each in advice.exclusions):
        left = f"The figures rest on {duration(advice.usable)} of {duration(advice.observed)}."
        if advice.usable < _MOSTLY * advice.observed:
            left += " That is under half, so they may not show what the node usually needs."
        yield left


def _when(same: Sequence[Exclusion], several_nodes: bool) -> str:
    worst = max(same, key=lambda each: (each.amount or 0, each.end - each.start))
    told = f"from {between(worst.start, worst.end)}"
    if several_nodes and worst.kind != "range":
        told += f" on {node_names([worst.node])}"
    return told + (f" (the worst of {len(same)} times)" if len(same) > 1 else "")


def _sentences(same: Sequence[Exclusion], several_nodes: bool) -> str:
    kind, name, counted = same[0].kind, same[0].name, same[0].counted
    when, amount = _when(same, several_nodes), max(each.amount or 0 for each in same)
    if kind == "range":
        return f"Left out by --exclude: the time {when}."
    grower = name or f"the {same[0].slice} slice"
    what = {
        "leak": f"{grower} grew {'steadily ' * same[0].slow}by {figure('memory', amount)} {when}",
        "hog": f"{name} starved others of CPU {when}",
        "thrashing": f"the node was short of memory {when}",
    }[kind]
    if counted:
        return f"Counted as demand: {what}. If that was a fault, leave it out with --exclude."
    if kind == "thrashing":
        return f"Left out: {what}, and daemons spend CPU on reclaim then."
    if kind == "leak" and any(each.ongoing for each in same):
        what += ", and still holds it"
    bound = "MemoryMax=" if kind == "leak" else "CPUQuota="
    # A limit would have the kernel kill the kubelet or the runtime, and the kernel has no unit.
    in_system = name not in (None, "kernel") and same[0].slice == "system"
    fix = f"Fix {name}, or set {bound} in its unit" if in_system else "Find the cause and fix it"
    return (
        f"Left out: {what}. {fix}: the figures have no room for that. "
        "If it does need that much, give --keep-incidents."
    )
