"""`allocwatch audit`"""

import contextlib
import time
from typing import TYPE_CHECKING

import click

from allocwatch.cli.cluster_options import on_option
from allocwatch.cli.node_options import node_options
from allocwatch.model.errors import UserError

if TYPE_CHECKING:
    from allocwatch.kube.options import NodeOptions
    from allocwatch.model.audit import Audit

_LOOK_AGAIN_SECONDS = 5


@click.command()
@click.option("--values", is_flag=True, help="List every expected and actual cgroup value.")
@click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text")
@click.option("--connect", metavar="URL", help="Ask a running agent, such as localhost:9753.")
@on_option("connect")
@node_options
def audit(values: bool, output: str, options: "NodeOptions", connect: str | None = None) -> None:
    """Check that a node's cgroups do what its kubelet's settings promise.

    The exit status is 1 if there is a warning or worse.

    \b
    Examples:
      sudo allocwatch audit --values
      kubectl allocwatch audit --on node-7
      allocwatch audit --root node.tar.gz
      allocwatch audit --capacity cpu=4,memory=16Gi --kubelet-config config.yaml
    """
    import msgspec

    from allocwatch.cli.remote_node import agents_audit
    from allocwatch.views.audit import render

    if values and connect is not None:
        raise UserError("--values reads the node itself: an agent gives only its findings.")
    result = (
        _audit(options.detached_if_described())
        if connect is None
        else agents_audit(connect, options)
    )
    if connect is None and not (result.findings or result.passed):
        raise UserError(
            "There is no kubelet here to audit. Run this on a node, or give a capture with "
            "--root, or settings with --kubelet-config."
        )
    if output == "json":
        click.echo(msgspec.json.format(msgspec.json.encode(result)))
    else:
        click.echo(render(result, values))
    if any(finding.severity != "info" for finding in result.findings):
        raise SystemExit(1)


def _audit(options: "NodeOptions") -> "Audit":
    from msgspec.structs import replace

    from allocwatch.auditing.auditor import RECONCILE_SECONDS, Auditor
    from allocwatch.cli.snapshot import snapshot
    from allocwatch.inputs.kubelet_settings import RefusedError
    from allocwatch.kube.discovery import Discovery
    from allocwatch.model import audit as rules
    from allocwatch.model.audit.facts import Facts
    from allocwatch.model.budgets.node import NodeInfo
    from allocwatch.model.budgets.symptoms import symptoms

    try:
        found = Discovery(options)
    except RefusedError as error:
        return rules.audit(Facts(node=NodeInfo(), refusal=str(error)))
    with contextlib.closing(found) as discovery:
        discovery.start()
        auditor = Auditor(options, discovery)
        result = auditor.audit(*snapshot(options, discovery))
        # A kubelet that keeps restarting is always new.
        until = time.monotonic() + RECONCILE_SECONDS
        if auditor.settling(result):
            click.echo(
                "note: the kubelet has just started, and has yet to write some of its cgroups' "
                f"values. Waiting for that, for at most {RECONCILE_SECONDS:.0f} s.",
                err=True,
            )
        while auditor.settling(result) and time.monotonic() < until:
            time.sleep(_LOOK_AGAIN_SECONDS)
            result = auditor.audit(*snapshot(options, discovery))
        notes = (*result.notes, *discovery.problems().values(), *symptoms(discovery.node_object()))
    return replace(result, notes=tuple(dict.fromkeys(notes)))
