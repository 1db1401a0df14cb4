"""`report --what-if`, as text."""

from collections.abc import Iterator

from allocwatch.model.advice.what_if import Crossed, Outcome, WhatIf
from allocwatch.model.budgets.changes import knows_settings
from allocwatch.model.budgets.node import RESOURCES, Resource
from allocwatch.views.columns import columns
from allocwatch.views.explain import wrapped
from allocwatch.views.names import everyone
from allocwatch.views.report.wording import RESOURCE_NAMES
from allocwatch.views.text import amount, plain
from allocwatch.views.times import between, duration, moment, same_day

_ORDER = ("limit", "hard", "soft", "requests", "pods", "daemons")


def render(result: WhatIf) -> str:
    demo = "DEMO: real processes, made-up node. " * result.demo
    blocks = [
        [
            plain(f"{demo}{result.recorded.node.name or 'The node'}, under other settings"),
            f"{between(result.start, result.end)}, {duration(result.observed)} observed",
        ],
        list(_budgets(result)),
        list(_crossings(result)),
        [
            wrapped(_story(result, each))
            for each in sorted(result.what_if.crossed, key=lambda c: c.first)
        ],
        [wrapped(note, "Note: ") for note in notes(result)],
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _budgets(result: WhatIf) -> Iterator[str]:
    nodes = (result.recorded.node, result.what_if.node)
    rows = [["BUDGET", "RECORDED", "WHAT IF"]]
    for label, field in (
        ("Allocatable", "allocatable"),
        ("reserved", "reserved"),
        ("hard threshold", "eviction"),
    ):
        for resource in RESOURCES:
            figures = [getattr(node, field).of(resource) for node in nodes]
            if any(figures) and (resource != "pid" or figures[0] != figures[1]):
                cells = (amount(resource, each) for each in figures)
                rows.append([f"{label} {RESOURCE_NAMES[resource]}", *cells])
    return columns(rows, right=(1, 2))


def _ranked(outcome: Outcome) -> list[Crossed]:
    return sorted(outcome.crossed, key=lambda each: (_ORDER.index(each.kind), each.what))


def _resource(each: Crossed) -> Resource:
    """Inodes are counted as tasks are."""
    by_signal: Resource = "pid" if each.what.endswith(("Free", "pid.available")) else "memory"
    return next((name for name in RESOURCES if name == each.what), by_signal)


def _label(each: Crossed) -> str:
    name = RESOURCE_NAMES[_resource(each)]
    return {
        "limit": "pods at the kubepods limit",
        "hard": f"past hard {each.what}",
        "soft": f"past soft {each.what}",
        "requests": f"requests over Allocatable {name}",
        "pods": f"pods over Allocatable {name}",
        "daemons": f"daemons over reserved {name}",
    }[each.kind]


def _how_long(each: Crossed | None) -> str:
    if not each:
        return "never"
    return duration(each.seconds) + (f", {each.times} times" if each.times > 1 else "")


def _crossings(result: WhatIf) -> Iterator[str]:
    sides = [{_label(c): c for c in each.crossed} for each in (result.recorded, result.what_if)]
    either = Outcome(node=result.what_if.node, crossed=tuple((sides[0] | sides[1]).values()))
    rows = [
        [name, *(_how_long(side.get(name)) for side in sides)]
        for name in map(_label, _ranked(either))
    ]
    if not rows:
        return iter(["No budget is overrun and no threshold crossed, as recorded or otherwise."])
    return columns([["TIME", "RECORDED", "WHAT IF"], *rows])


def _story(result: WhatIf, each: Crossed) -> str:
    when = moment(each.first, dated=not same_day(result.start, result.end))
    by, names = amount(_resource(each), each.peak), everyone(each.consumers)
    by += " cores" * (each.what == "cpu")
    above = f" Furthest above their request: {names}." * bool(names)
    if each.kind == "limit":
        more = f"; they held up to {by} more" * bool(each.peak)
        return (
            f"{when} Pods would have reached the kubepods limit{more}. Unless "
            f"the kubelet had evicted by then, the kernel would have killed.{above}"
        )
    if each.kind in ("hard", "soft"):
        first = " It frees unused images and containers first." * ("fs." in each.what)
        return (
            f"{when} The kubelet would have evicted: {each.what} went up to {by} below its "
            f"{each.kind} threshold.{first}{above}"
        )
    if each.kind == "requests":
        return f"{when} The pods' requests were up to {by} too large: some would not have run here."
    told = (
        _label(each).replace(" over ", f" would have been up to {by} over ").removeprefix(each.kind)
    )
    return f"{when} {each.kind.capitalize()}{told}{f': {names}' if names else ''}."


def notes(result: WhatIf) -> Iterator[str]:
    yield (
        "This is the recorded use, judged again. It does not predict scheduling: with another "
        "Allocatable the node would have had other pods. Nor does it predict harm, or the use "
        "after an eviction. The kubelet looks every 10 s, and also ranks pods by priority."
    )
    if result.incidents:
        yield (
            f"Real kills or evictions ({result.incidents}) cut the use short. With more room it "
            "would have grown further, so `never` does not show that they would have been avoided."
        )
    if not knows_settings(result.recorded.node):
        yield "The recorded kubelet's settings are unknown, so the flags go over a default one's."
    was, then = result.recorded.node, result.what_if.node
    dropped = [
        f"{which}-reserved {resource}"
        for which in ("kube", "system")
        for resource in RESOURCES
        if getattr(was, f"{which}_reserved").of(resource)
        and not getattr(then, f"{which}_reserved").of(resource)
    ] + [signal for signal in was.eviction_hard if signal not in then.eviction_hard]
    if dropped:
        yield f"A flag replaces its whole map, so these are no longer set: {', '.join(dropped)}."
    if result.unmeasured:
        yield f"Not measured, so not judged: {', '.join(result.unmeasured)}."
    if result.thinned:
        yield (
            "Part of this has one sample a minute, so who was behind a crossing is less sure. If "
            "an older agent thinned it, it also misses a shorter dip past a threshold."
        )
