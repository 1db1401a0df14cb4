"""`allocwatch why`"""

import re
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

import click

from allocwatch.cli import cluster_options, stories
from allocwatch.cli.moments import Moment
from allocwatch.cli.reading import progress, read_through
from allocwatch.cli.remote_node import LATELY, read_from_agent
from allocwatch.cli.sampling import is_usual, starved_option
from allocwatch.cli.time_range import TimeRange, range_options
from allocwatch.model.errors import UserError

if TYPE_CHECKING:
    from allocwatch.model.samples.sample import Sample
    from allocwatch.model.samples.target import Target
    from allocwatch.model.summary.lost_time import LostTime
    from allocwatch.model.summary.node_story import NodeStory

_MAX_NODES = 20
#: A pod that is gone is looked for so far back, and its kill is recorded a little after its end.
_A_WEEK, _AFTERWARDS_SECONDS = Moment(before_end=7 * 86400), 60


@click.command()
@click.argument("target", metavar="POD|TYPE/NAME|UNIT|node/NAME")
@range_options
@cluster_options.node_option
@click.option("--connect", metavar="URL", help="Ask a running agent, such as localhost:9753.")
@click.option("--replay", metavar="FILE", type=click.Path(), help="Read a recording or a folder.")
@cluster_options.archive_option
@click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text")
@starved_option
@cluster_options.kubectl_options
def why(
    target: str,
    times: TimeRange | None,
    on: str | None,
    connect: str | None,
    replay: str | None,
    archive: str | None,
    output: str,
    starved_after: float,
) -> None:
    """Say how much slower a pod, a workload or a daemon ran, why, and whom it hurt.

    It finds the pod's node and asks the agent there about the last 15 minutes. Of a node, also one
    that is gone, it tells how it ended, what led up to that, and the suspect.

    \b
    Examples:
      kubectl allocwatch why -n shop checkout-7d4b9c8f6-x2k4q
      kubectl allocwatch why -n shop deploy/checkout --at 14:05
      kubectl allocwatch why shop/deleted-pod --on node-7 --since 6h
      kubectl allocwatch why containerd.service --on node-7
      kubectl allocwatch why node/node-7
      allocwatch why node/node-7 --archive s3://bucket/prod
      allocwatch why shop/checkout --replay night.rec
    """
    from allocwatch.model.samples.target import parse_target

    if sum(source is not None for source in (on, connect, replay)) > 1:
        raise UserError("--on, --connect and --replay are different sources. Choose one.")
    if archive is not None and (replay is not None or connect is not None):
        raise UserError("--archive, --connect and --replay are different sources. Choose one.")
    if replay is not None or connect is not None:
        cluster_options.refuse_kubectl_options("a cluster to ask; leave out --connect and --replay")
    if re.match(r"(?i)(nodes?|no)/[^/]*$", target.strip()):
        node = cluster_options.node_name(target)
        stories.show(_of_node(node, times, on, connect, replay, archive, starved_after), output)
        return
    wanted = parse_target(target, cluster_options.given("namespace"))
    quick = is_usual(starved_after)

    def ask(target: "Target", address: str) -> "LostTime":
        return _add_up(target, read_from_agent(address, times, quick), starved_after)

    if replay is not None:
        _show(
            [_add_up(wanted, read_through(replay, times, quick=quick), starved_after)], {}, output
        )
    elif connect is not None:
        _show([ask(wanted, connect)], {}, output)
    elif archive is not None:
        _show(*_from_archive(wanted, archive, on, times, starved_after), output)
    else:
        _from_cluster(wanted, on, times, ask, output)


def _of_node(
    node: str,
    times: TimeRange | None,
    on: str | None,
    connect: str | None,
    replay: str | None,
    archive: str | None,
    starved_after: float,
) -> "NodeStory":
    if on is not None and cluster_options.node_name(on) != node:
        raise UserError(f"node/{node} and --on {on} are two nodes. Leave out --on.")
    if replay is not None:
        return stories.from_recording(node, replay, times, starved_after)
    if connect is not None:
        return stories.from_address(node, connect, times)
    if archive is not None:
        return stories.from_archive(node, archive, times)
    period = stories.period_of(times, time.time())
    return stories.from_cluster(cluster_options.open_cluster(), node, period)


def _add_up(target: "Target", samples: Iterable["Sample"], starved_after: float) -> "LostTime":
    from allocwatch.model.summary.lost_time_tally import LostTimeTally
    from allocwatch.views.times import stamp

    tally = LostTimeTally(target, starved_after)
    for sample in samples:
        tally.push(sample)
    if found := tally.finish():
        return found
    if not tally.recorded:
        raise UserError("Nothing was recorded in that time.")
    if tally.seen_before:
        hint = f"It was there at {stamp(tally.seen_before)}."
    else:
        hint = f"These come close: {', '.join(alike)}." if (alike := tally.alike()) else ""
        hint = hint or "Check the name, or choose another time with --at or --since."
    raise UserError(f"{target.title} was not seen on the node in that time. {hint}")


def _from_cluster(
    target: "Target",
    on: str | None,
    times: TimeRange | None,
    ask: Callable[["Target", str], "LostTime"],
    output: str,
) -> None:
    from allocwatch.clients.kubectl import UnreachableError

    _refuse_daemon_anywhere(target, on)
    cluster, partly = cluster_options.open_cluster(), []
    if on is None:
        target = target._replace(namespace=target.namespace or cluster.kubectl.namespace())

    def on_node(node: str) -> "LostTime":
        try:
            with cluster_options.reaching(cluster, node) as address:
                return ask(target, address)
        except UnreachableError as error:
            period = stories.period_of(times, time.time(), LATELY)
            story = stories.from_cluster(cluster, cluster_options.node_name(node), period, error)
            partly.append(story.of(target))
            raise

    found, unanswered = _each(target, cluster.nodes_of(target) if on is None else [on], on_node)
    _show(found, unanswered, output, partly)


def _from_archive(
    target: "Target", url: str, on: str | None, times: TimeRange | None, starved_after: float
) -> tuple[list["LostTime"], dict[str, str]]:
    """With no time, it tells of the target's last 15 minutes on each node where it ran in them."""
    _refuse_daemon_anywhere(target, on)
    seen, unanswered = _search(target, url, times) if on is None else ({on: 0.0}, {})

    def on_node(node: str) -> "LostTime":
        asked = times or TimeRange(None, LATELY, None)
        if not times and (end := seen[node]):
            until = Moment(fixed=end + _AFTERWARDS_SECONDS)
            asked = TimeRange(None, Moment(fixed=LATELY.resolve(end)), until)
        samples = read_through(
            cluster_options.in_archive(url, node), asked, quick=is_usual(starved_after)
        )
        return _add_up(target, samples, starved_after)

    found, failed = _each(target, sorted(seen), on_node)
    return found, unanswered | failed


def _search(
    target: "Target", url: str, times: TimeRange | None
) -> tuple[dict[str, float], dict[str, str]]:
    """By node, when it was last seen there; and by node, why that is not known."""
    from allocwatch.clients.pod_proxy import for_each
    from allocwatch.store import archive, places
    from allocwatch.store.ranges import Span

    root, span = places.place(url), Span(*stories.period_of(times, time.time(), _A_WEEK))

    def last_seen(node: str) -> float | None:
        return archive.last_seen(archive.of_node(root / node, span, pods=True), target, span)

    seen: dict[str, float] = {}
    nodes, unanswered = archive.nodes(root), {}
    with progress("Searching") as show:
        for done, (node, answer) in enumerate(for_each(nodes, last_seen), 1):
            try:
                seen |= {node: end} if (end := answer.result()) else {}
            except UserError as error:
                unanswered[node] = str(error)
            show(done / len(nodes))
    if not seen:
        when = "that time" if times else "the last 7 days"
        said = f"{target.title} is on no node of {root} in {when}."
        hint = "A calm node's last ten minutes are not there yet."
        raise UserError("\n".join([f"{said} {hint}", *list(unanswered.values())[:3]]))
    # A calm node's digest is up to ten minutes old.
    lately = -1 if times else LATELY.resolve(max(seen.values()))
    return {node: end for node, end in seen.items() if end >= lately}, unanswered


def _refuse_daemon_anywhere(target: "Target", on: str | None) -> None:
    if on is None and target.kind == "Daemon":
        raise UserError(f"{target.title} can be on any node. Name one with --on.")


def _each(
    target: "Target", nodes: Sequence[str], ask: Callable[[str], "LostTime"]
) -> tuple[list["LostTime"], dict[str, str]]:
    """The answers, and by node why there is none."""
    if len(nodes) > _MAX_NODES:
        raise UserError(
            f"{target.title} is on {len(nodes)} nodes, and at most {_MAX_NODES} are asked. "
            "Name a pod, or a node with --on; `nodes` shows the worst."
        )
    found, unanswered = [], {}
    for place, node in enumerate(nodes, 1):
        if len(nodes) > 1 and sys.stderr.isatty():
            click.echo(f"Asking node {place} of {len(nodes)}.", err=True)
        try:
            found.append(ask(node))
        except UserError as error:
            unanswered[node] = str(error).replace(" on the node ", f" on {node} ")
    return found, unanswered


def _show(
    found: list["LostTime"],
    unanswered: dict[str, str],
    output: str,
    partly: Sequence["NodeStory"] = (),
) -> None:
    """`partly` tells of the nodes that could be asked only without their kubelet."""
    from allocwatch.views import node_story
    from allocwatch.views.json_lines import line
    from allocwatch.views.text import plain
    from allocwatch.views.why import as_json, render

    if not (found or partly):
        raise UserError("\n".join(dict.fromkeys(unanswered.values())))
    found = sorted(found, key=lambda each: each.gravity, reverse=True)
    if output == "json":
        nodes, told = list(map(as_json, found)), list(map(stories.as_json, partly))
        click.echo(line({"nodes": nodes, "unanswered": unanswered, "stories": told}))
        return
    silent = [node for node in unanswered if all(node != each.node for each in partly)]
    unknown = (plain(f"No answer for {node}. {unanswered[node]}") for node in silent)
    click.echo("\n\n".join([*map(render, found), *map(node_story.render, partly), *unknown]))
