"""What `kubectl top` and `free` show, against the figures that the kubelet goes by."""

from collections.abc import Iterator

from allocwatch.model.budgets.node import Free, NodeObject, Resources, TopRow
from allocwatch.model.budgets.quantity import roughly

_RULE = (
    "kubectl top divides the whole node's use, with the daemons and the active page cache, by "
    "Allocatable, which is the pods' part alone."
)
_MOST = 5


def of_top(node: NodeObject, capacity: Resources) -> Iterator[str]:
    rows = node.clues.top
    own = next((row for row in rows if row.name == node.name), None)
    if own and own.memory is not None:
        yield " ".join(_own(own, node, capacity))
    others = sorted(
        (row for row in rows if row is not own or row.memory is None),
        key=lambda row: -(row.memory_percent or 1e9 * (row.memory is None)),
    )
    if others:
        more = f", and {len(others) - _MOST} more" if others[_MOST:] else ""
        listed = "; ".join(map(_other, others[:_MOST]))
        yield (
            f"Its other rows: {listed}{more}."
            if own and own.memory is not None
            else f"{_RULE} So it can pass 100% with memory to spare. Here {listed}{more}. Add "
            "`kubectl describe node NAME` to see the share of capacity."
        )
    if pods := node.clues.top_pods:
        rest = own and own.memory and own.memory - pods
        yield f"The pods that kubectl top lists use {roughly(pods)} together." + (
            f" The node's other {roughly(rest)} is daemons, the kernel, page cache and any pod "
            "that is not listed."
            if rest and rest > 0
            else " A node's figure also has its daemons, the kernel and page cache."
        )


def _own(row: TopRow, node: NodeObject, capacity: Resources) -> Iterator[str]:
    used, share = row.memory or 0, row.memory_percent or 0
    allocatable = node.allocatable.memory

    def fits(whole: int | None) -> bool:
        return bool(whole and abs(100 * used // whole - share) <= 1)

    if fits(capacity.memory) and not fits(allocatable):
        yield f"kubectl top's {share}% is the whole node's use, {roughly(used)}, over its capacity."
    elif allocatable and not fits(allocatable):
        yield (
            f"{_RULE} But {roughly(used)} is {100 * used // allocatable}% of this Allocatable, and "
            f"not {share}%. Are they of the same node and time?"
        )
    else:
        of = f" of {roughly(allocatable)}" if allocatable else _implied(row)
        yield f"{_RULE} So {roughly(used)}{of} shows as {share}%."
        if capacity.memory:
            yield (
                f"It is {100 * used // capacity.memory}% of the capacity, and "
                f"{roughly(max(0, capacity.memory - used))} is left as memory.available."
            )
        if share > 100:
            yield "Passing 100% does not itself evict anything."
    if row.cpu is not None and capacity.cpu:
        yield f"Its CPU use is {row.cpu:g} of {capacity.cpu:g} cores."
    if node.requested and (asked := node.requested.total.memory) is not None:
        yield f"The scheduler goes by the pods' requests instead, which are {roughly(asked)}."


def _other(row: TopRow) -> str:
    if row.memory is None:
        return f"{row.name} has no metrics"
    return f"{row.name} uses {roughly(row.memory)}, {row.memory_percent}%{_implied(row)}"


def _implied(row: TopRow) -> str:
    used, share = row.memory or 0, row.memory_percent
    return f" of about {roughly(100 * used / share)}" if share else ""


def of_free(node: NodeObject, capacity: Resources) -> Iterator[str]:
    told = [" ".join(_free(each, node, capacity)) for each in node.clues.free[:_MOST]]
    yield from told
    if node.clues.free[_MOST:]:
        yield f"{len(node.clues.free) - _MOST} more outputs of `free` are not shown."
    if told:
        yield (
            "The kubelet and kubectl top count the active page cache as used, which `free` does "
            "not. So they show more in use, and pods can be evicted while `free` shows room. The "
            "scheduler and a container's limit do not look at free memory at all."
        )


def _free(free: Free, node: NodeObject, capacity: Resources) -> Iterator[str]:
    unit, whole = free.unit, capacity.memory
    if unit is None and whole:
        unit = next(
            (x for x in (1, 2**10, 2**20, 2**30) if 0.8 < free.total * x / whole < 1.2), None
        )

    def shown(value: float) -> str:
        return roughly(value * unit) if unit else f"{value / free.total:.0%}"

    total = f" of {shown(free.total)}" if unit else ""
    called = "" if free.available is None else f", and calls {shown(free.available)} available"
    yield (
        f"{free.tool} shows {shown(free.used)} used, {shown(free.cache)} of cache and "
        f"{shown(free.free)} free{total}{called}. The kubelet's memory.available can be as low as "
        f"about {shown(free.free)}."
    )
    if not unit:
        return
    if whole and abs(free.total * unit - whole) > max(whole / 20, unit):
        yield (
            f"But the capacity is {roughly(whole)}: it is another machine, or was resized after "
            "the kubelet started."
        )
        return
    # Its own row is the one whose use, and whose Allocatable, this machine can have.
    rows = [row for row in node.clues.top if row.name == node.name] or node.clues.top
    fit = [
        (row.name, row.memory)
        for row in rows
        if row.memory and 0 < row.memory - free.used * unit <= free.cache * unit
        if 0.45 < 100 * row.memory / ((row.memory_percent or 0) + 1) / (free.total * unit) <= 1
    ]
    for name, memory in fit if len(fit) == 1 else ():
        yield (
            f"kubectl top shows {roughly(memory - free.used * unit)} more for {name}, which is "
            f"part of that cache. Its {roughly(memory)} is {memory / (free.total * unit):.0%} of "
            "the total."
        )
