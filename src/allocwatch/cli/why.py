"""`allocwatch why`"""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import click

from allocwatch.cli import cluster_options
from allocwatch.cli.reading import progress, read_through
from allocwatch.cli.remote_node import read_from_agent
from allocwatch.cli.sampling import starved_option
from allocwatch.cli.time_range import TimeRange, range_options
from allocwatch.model.errors import UserError

if TYPE_CHECKING:
    from allocwatch.model.samples.sample import Sample
    from allocwatch.model.samples.target import Target
    from allocwatch.model.summary.lost_time import LostTime

_MAX_NODES = 20


@click.command()
@click.argument("target", metavar="POD|TYPE/NAME|UNIT")
@range_options
@cluster_options.node_option
@click.option("--connect", metavar="URL", help="Ask a running agent, such as localhost:9753.")
@click.option("--replay", metavar="FILE", type=click.Path(), help="Read a recording or a folder.")
@click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text")
@starved_option
@cluster_options.kubectl_options
def why(
    target: str,
    times: TimeRange | None,
    on: str | None,
    connect: str | None,
    replay: str | None,
    output: str,
    starved_after: float,
) -> None:
    """Say how much slower a pod, a workload or a daemon ran, why, and whom it hurt.

    It finds the pod's node and asks the agent there about the last 15 minutes.

    \b
    Examples:
      kubectl allocwatch why -n shop checkout-7d4b9c8f6-x2k4q
      kubectl allocwatch why -n shop deploy/checkout --at 14:05
      kubectl allocwatch why shop/deleted-pod --on node-7 --since 6h
      kubectl allocwatch why containerd.service --on node-7
      allocwatch why shop/checkout --replay night.rec
    """
    from allocwatch.model.samples.target import parse_target

    wanted = parse_target(target, cluster_options.given("namespace"))
    if sum(source is not None for source in (on, connect, replay)) > 1:
        raise UserError("--on, --connect and --replay are different sources. Choose one.")
    if replay is not None or connect is not None:
        cluster_options.refuse_kubectl_options("a cluster to ask; leave out --connect and --replay")

    def ask(target: "Target", address: str) -> "LostTime":
        return _add_up(target, read_from_agent(address, times), starved_after)

    if replay is not None:
        _show([_add_up(wanted, read_through(replay, times), starved_after)], {}, output)
    elif connect is not None:
        _show([ask(wanted, connect)], {}, output)
    else:
        _show(*_from_cluster(wanted, on, ask), output)


def _add_up(target: "Target", samples: Iterable["Sample"], starved_after: float) -> "LostTime":
    from allocwatch.model.summary.lost_time_tally import LostTimeTally
    from allocwatch.views.times import moment

    tally = LostTimeTally(target, starved_after)
    for sample in samples:
        tally.push(sample)
    if found := tally.finish():
        return found
    if not tally.recorded:
        raise UserError("Nothing was recorded in that time.")
    if tally.seen_before:
        hint = f"It was there at {moment(tally.seen_before)} UTC."
    else:
        hint = f"These come close: {', '.join(alike)}." if (alike := tally.alike()) else ""
        hint = hint or "Check the name, or choose another time with --at or --since."
    raise UserError(f"{target.title} was not seen on the node in that time. {hint}")


def _from_cluster(
    target: "Target", on: str | None, ask: Callable[["Target", str], "LostTime"]
) -> tuple[list["LostTime"], dict[str, str]]:
    """The answers, and by node why there is none."""
    if on is None and target.kind == "Daemon":
        raise UserError(f"{target.title} can be on any node. Name one with --on.")
    cluster = cluster_options.open_cluster()
    if on is None:
        target = target._replace(namespace=target.namespace or cluster.kubectl.namespace())
    nodes = cluster.nodes_of(target) if on is None else [on]
    if len(nodes) > _MAX_NODES:
        raise UserError(
            f"{target.title} is on {len(nodes)} nodes, and at most {_MAX_NODES} are asked. "
            "Name a pod, or a node with --on; `nodes` shows the worst."
        )
    found, unanswered = [], {}
    with progress("Asking", len(nodes), len(nodes) > 1) as step:
        for node in nodes:
            try:
                with cluster_options.reaching(cluster, node) as address:
                    found.append(ask(target, address))
            except UserError as error:
                unanswered[node] = str(error).replace(" on the node ", f" on {node} ")
            step(1)
    if not found:
        raise UserError("\n".join(dict.fromkeys(unanswered.values())))
    return found, unanswered


def _show(found: list["LostTime"], unanswered: dict[str, str], output: str) -> None:
    from allocwatch.views.json_lines import line
    from allocwatch.views.text import plain
    from allocwatch.views.why import as_json, render

    found = sorted(found, key=lambda each: each.gravity, reverse=True)
    if output == "json":
        click.echo(line({"nodes": list(map(as_json, found)), "unanswered": unanswered}))
    else:
        unknown = (plain(f"No answer for {node}. {why}") for node, why in unanswered.items())
        click.echo("\n\n".join([*map(render, found), *unknown]))
