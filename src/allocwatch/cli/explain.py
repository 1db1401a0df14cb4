"""`allocwatch explain`"""

import contextlib
import dataclasses
from collections import Counter
from typing import TYPE_CHECKING

import click

from allocwatch.cli.cluster_options import on_option
from allocwatch.cli.node_options import node_options
from allocwatch.model.budgets.providers import PROVIDERS
from allocwatch.model.errors import UserError

if TYPE_CHECKING:
    from allocwatch.kube.options import NodeOptions
    from allocwatch.model.advice.waterfall import Explanation


@click.command()
@click.option(
    "--provider",
    type=click.Choice(list(PROVIDERS), case_sensitive=False),
    help="Show what this provider would reserve on the node's capacity.",
)
@click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text")
@click.option("--connect", metavar="URL", help="Ask a running agent, such as localhost:9753.")
@on_option("connect")
@node_options
def explain(
    provider: str | None, output: str, options: "NodeOptions", connect: str | None = None
) -> None:
    """Say where a node's capacity went, down to the largest pod that still fits.

    \b
    Examples:
      kubectl describe node NAME | allocwatch explain --node -
      allocwatch explain --capacity cpu=4,memory=16Gi --provider eks
      allocwatch explain --capacity cpu=4,memory=16Gi --kubelet-config config.yaml
      sudo allocwatch explain
      kubectl allocwatch explain --on node-7
    """
    import msgspec

    from allocwatch.cli.remote_node import agents_explanation
    from allocwatch.views.explain import render

    if connect is not None and provider:
        raise UserError("--provider takes --node or --capacity, and not an agent's node.")
    if connect is not None:
        nodes = [agents_explanation(connect, options)]
    else:
        nodes = [_explain(each, provider) for each in _each_node(options.detached_if_described())]
    if output == "json":
        answer = nodes[0] if len(nodes) == 1 else {"nodes": nodes}
        click.echo(msgspec.json.format(msgspec.json.encode(answer)))
    else:
        click.echo("\n\n\n".join(map(render, nodes)))


def _each_node(options: "NodeOptions") -> list["NodeOptions"]:
    from allocwatch.inputs.node_objects import parse_nodes

    if not (options.node and options.detached) or options.node_name:
        return [options]
    names = [node.name for node in parse_nodes(options.node)]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise UserError(f"{options.node.name} has the node {twice[0]} twice. Give one of them.")
    return [dataclasses.replace(options, node_name=name) for name in names]


def _explain(options: "NodeOptions", provider: str | None) -> "Explanation":
    from msgspec.structs import replace

    from allocwatch.cli.snapshot import snapshot
    from allocwatch.kube.discovery import Discovery
    from allocwatch.model.advice import waterfall
    from allocwatch.model.budgets import messages
    from allocwatch.model.budgets.node import Resources
    from allocwatch.model.budgets.precedence import surprises
    from allocwatch.model.budgets.providers import as_provider
    from allocwatch.model.budgets.symptoms import passed_over, symptoms

    with contextlib.closing(Discovery(options)) as discovery:
        discovery.start()
        previous, current = snapshot(options, discovery)
        node, kubelet = discovery.node(), discovery.kubelet()
        requested, filesystem = discovery.requested(), discovery.storage().filesystem
        told = tuple(symptoms(discovery.node_object(), node))
        pods = (discovery.specs() or {}) if options.pods else {}
        evictions = messages.find(" ".join(each.eviction or "" for each in pods.values()))
        told += tuple(messages.meanings(evictions, node.capacity))
        unread = tuple(passed_over(discovery.node_object(), kubelet is not None))
        node = replace(
            node, notes=tuple(dict.fromkeys((*node.notes, *discovery.problems().values())))
        )
    if node.capacity == Resources() and (provider or not (told or node.allocatable != Resources())):
        raise UserError("The capacity is not known. Give --node, or --capacity cpu=4,memory=16Gi.")
    if provider:
        node, kubelet = as_provider(provider, node)
    elif kubelet is None and node.allocatable == Resources() and not told:
        lack = "The Node has no Allocatable." if options.node else "No kubelet or Node was found."
        raise UserError(
            f"{' '.join(node.notes) or lack} Give --node, "
            "--kubelet-config, --provider, or --kubelet-flags ('' for a default kubelet)."
        )
    layers = kubelet.layers if kubelet else ()
    node, use = replace(node, notes=(*node.notes, *surprises(layers), *told, *unread)), None
    if current:
        from allocwatch.model.measuring.use import use_between

        use = use_between(previous, current)
    return waterfall.explain(node, kubelet and kubelet.settings, requested, use, filesystem, layers)
