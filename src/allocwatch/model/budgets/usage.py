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


def of_free(free: Free, node: NodeObject, capacity: Resources) -> Iterator[str]:
    unit = free.unit
    if unit is None and capacity.memory:
        units = (1, 2**10, 2**20, 2**30)
        unit = next((x for x in units if 0.8 < free.total * x / capacity.memory < 1.2), None)

    def shown(value: float) -> str:
        return roughly(value * unit) if unit else f"{value / free.total:.0%}"

    available = (
        f", and calls {shown(free.available)} available" if free.available is not None else ""
    )
    yield (
        f"`free` shows {shown(free.used)} used, {shown(free.cache)} of cache and "
        f"{shown(free.free)} "
        f"free{f' of {shown(free.total)}' if unit else ''}{available}. The kubelet does not go by "
        "that. Its memory.available counts the page cache that is active as used, so it can be as "
        f"low as about {shown(free.free)}, and pods can be evicted while `free` shows room. The "
        "scheduler and a container's limit do not look at free memory at all."
    )
    if not unit:
        return
    if capacity.memory and abs(free.total * unit - capacity.memory) > max(
        capacity.memory / 20, unit
    ):
        yield (
            f"`free` has a total of {shown(free.total)}, but the capacity is "
            f"{roughly(capacity.memory)}. It is another machine, or was resized after the kubelet "
            "started."
        )
    for row in node.clues.top:
        alone = len(node.clues.top) == 1 or row.name == node.name
        if (
            alone
            and row.memory
            and 0 < (more := row.memory - free.used * unit) <= free.cache * unit
        ):
            yield (
                f"kubectl top shows {roughly(more)} more than `free` has as used. That is page "
                "cache and tmpfs, which `free` lists under buff/cache."
            )
