"""What `report`, `audit` and `explain` can tell from a running agent's samples."""

import threading
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING

from allocwatch.cli.feeds import open_feed, refuse_contradictions
from allocwatch.cli.moments import Moment
from allocwatch.cli.time_range import TimeRange
from allocwatch.model.errors import UserError

if TYPE_CHECKING:
    from allocwatch.kube.options import NodeOptions
    from allocwatch.model.advice.waterfall import Explanation
    from allocwatch.model.audit import Audit
    from allocwatch.model.samples.sample import Sample

LATELY = Moment(before_end=15 * 60)


def or_lately(times: TimeRange | None) -> TimeRange:
    """An agent can hold a week, which nobody means by default."""
    return times or TimeRange(None, LATELY, None)


def read_from_agent(
    connect: str, times: TimeRange | None, quick: bool = False
) -> Iterator["Sample"]:
    from allocwatch.kube.options import NodeOptions

    with open_feed(
        options=NodeOptions(),
        source="auto",
        demo=False,
        interval=0,
        stop=threading.Event(),
        connect=connect,
        times=or_lately(times),
        quick=quick,
    ) as samples:
        yield from samples


def _latest(connect: str, options: "NodeOptions") -> list["Sample"]:
    from allocwatch.clients.agent import follow

    refuse_contradictions(options, "auto", False, connect, None)
    with follow(connect, threading.Event()) as samples:
        return list(islice(samples, 2))


def agents_audit(connect: str, options: "NodeOptions") -> "Audit":
    """Samples carry the findings of the agent's last audit, and nothing else of it."""
    from allocwatch.model.audit import Audit
    from allocwatch.model.findings import worded

    _, sample = _latest(connect, options)
    if sample.findings is None:
        why = sample.problems.get("audit", "Try again in a moment.")
        raise UserError(f"The agent at {connect} has no audit. {why}")
    note = (
        "These are the findings of the agent's own audit, which it repeats each minute. "
        "Only an audit on the node lists what passed or was not checked."
    )
    return Audit(
        findings=tuple(map(worded, sample.findings)),
        passed=(),
        not_checked=(),
        name=sample.node.name,
        reservations=(),
        cgroups=(),
        notes=(note, *sample.problems.values()),
    )


def agents_explanation(connect: str, options: "NodeOptions") -> "Explanation":
    from allocwatch.inputs.pod_specs import requested
    from allocwatch.model.advice.waterfall import explain
    from allocwatch.model.budgets.node import Pod
    from allocwatch.model.measuring.use import use_between

    previous, current = _latest(connect, options)
    running = [u for u in current.consumers.values() if u.who.kind == "pod" and not u.gone]
    pods = [
        Pod(uid=who.uid or "", namespace=who.namespace or "", name=who.name, requests=each.requests)
        for each in running
        for who in [each.who]
    ]
    asked = None if any(each.estimated for each in running) else requested(pods)
    use = use_between(previous, current)
    return explain(current.node, None, asked, use, current.machine.filesystem)
