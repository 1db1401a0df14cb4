"""`allocwatch recommend`"""

import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import closing
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from allocwatch.cli.cluster_options import on_option
from allocwatch.cli.durations import Duration
from allocwatch.cli.exclude import Excluded, Range, check_daemons, resolved
from allocwatch.cli.prometheus_options import Access, prometheus_options
from allocwatch.cli.reading import progress, read_through
from allocwatch.cli.sampling import starved_option
from allocwatch.model.budgets.providers import PROVIDERS
from allocwatch.model.errors import UserError

if TYPE_CHECKING:
    from allocwatch.clients.prometheus import Prometheus
    from allocwatch.model.advice.demand import Demand
    from allocwatch.model.advice.recommendation import Recommendation
    from allocwatch.model.samples.sample import Sample

_WEEK = 7 * 86400


@click.command()
@click.argument("files", nargs=-1, type=click.Path(allow_dash=True))
@click.option("--connect", metavar="URL", help="Use the history of a running agent.")
@click.option("--prometheus", metavar="URL", help="Use the metrics of a fleet.")
@click.option(
    "--since",
    type=Duration(),
    help="How far back to look, with --connect or --prometheus.  [default: 7d]",
)
@prometheus_options
@click.option("--selector", metavar="MATCHERS", help='Only these series, such as cluster="prod".')
@click.option(
    "--group-by",
    type=click.Choice(["pool", "instance-type"]),
    default="pool",
    show_default=True,
    help="Nodes without a pool are grouped by instance type. Each size gets its own figures.",
)
@click.option(
    "--min-duration",
    type=Duration(),
    default="1h",
    show_default=True,
    help="With less data than this, recommend nothing.",
)
@click.option(
    "--margin",
    metavar="PERCENT",
    type=click.IntRange(0, 400),
    default=25,
    show_default=True,
    help="Added to what was measured.",
)
@click.option(
    "--max-pods",
    type=click.IntRange(1, 10000),
    help="Size for this many pods, and set maxPods to it.  [default: the node's maxPods]",
)
@starved_option
@click.option(
    "--exclude",
    metavar="DAEMON|FROM..TO",
    type=Excluded(),
    multiple=True,
    help="Leave out a daemon, or a time such as '2026-03-01 03:10..03:40 UTC'. Can be repeated.",
)
@click.option(
    "--keep-incidents", is_flag=True, help="Count leaks and harms as demand. They are left out."
)
@click.option(
    "--provider",
    type=click.Choice(list(PROVIDERS)),
    help="Show this provider's default; otherwise the one that the Node's labels tell.",
)
@click.option(
    "-o",
    "--output",
    type=click.Choice(
        [
            "text",
            "json",
            "kubelet",
            "flags",
            "eks",
            "karpenter",
            "eks-auto",
            "openshift",
            "k3s",
            "bottlerocket",
            "aks",
            "gke",
        ]
    ),
    default="text",
    help="Every form but text and json prints only the settings.",
)
@on_option("files", "connect", "prometheus")
def recommend(
    files: tuple[str, ...],
    connect: str | None,
    prometheus: str | None,
    since: float | None,
    token_file: str | None,
    ca_file: Path | None,
    selector: str | None,
    margin: int,
    output: str,
    starved_after: float,
    user: str | None = None,
    headers: tuple[str, ...] = (),
    exclude: tuple[str | Range, ...] = (),
    **choices: Any,
) -> None:
    """Size kube-reserved, system-reserved and the memory eviction threshold from measured use.

    It reads recordings (FILES), an agent's history or Prometheus.

    \b
    Examples:
      allocwatch recommend node.jsonl.zst
      allocwatch recommend node.jsonl.zst --exclude backup.service --exclude 03:10..03:40
      allocwatch recommend --connect localhost:9753 --min-duration 15m -o flags
      allocwatch recommend --prometheus http://localhost:9090 --since 14d -o eks
      allocwatch recommend --prometheus https://thanos.example --token-file token -o json
    """
    from allocwatch.model.advice import recommendation

    if [bool(files), connect is not None, prometheus is not None].count(True) != 1:
        raise UserError(
            "Give one source: recordings, --on NODE, --connect URL or --prometheus URL."
        )
    if prometheus is None and (token_file or ca_file or selector or user or headers):
        raise UserError(
            "--user, --header, --token-file, --ca-file and --selector are for --prometheus."
        )
    judged = click.get_current_context().get_parameter_source("starved_after")
    if prometheus is not None and judged is click.core.ParameterSource.COMMANDLINE:
        raise UserError(
            "--starved-after cannot change what Prometheus holds: each agent has judged by its own."
        )
    if files and since is not None:
        raise UserError("--since is for --connect and --prometheus; a recording is used whole.")
    since = _WEEK if since is None else since
    daemons = [each for each in exclude if isinstance(each, str)]
    if prometheus is not None:
        with closing(Access(token_file, ca_file, user, headers).open(prometheus)) as server:
            nodes = _from_prometheus(server, since, selector or "", daemons)
    elif connect is not None:
        from allocwatch.clients.agent import history

        with history(connect, since, threading.Event()) as samples:
            nodes = _from_samples([samples], daemons, starved_after)
    else:
        feeds = (read_through(file, one_node=False) for file in files)
        nodes = _from_samples(feeds, daemons, starved_after)
    if not nodes:
        raise UserError("No interval has been measured yet. Observe for longer.")
    check_daemons(daemons, nodes, scraped=prometheus is not None)
    times = [resolved(each, nodes) for each in exclude if isinstance(each, Range)]
    groups = recommendation.recommend(
        nodes, margin=margin / 100, excluded_times=times, excluded_daemons=daemons, **choices
    )
    _show(groups, output)


def _from_samples(
    feeds: Iterable[Iterable["Sample"]], excluded: Sequence[str], starved_after: float
) -> list["Demand"]:
    from allocwatch.model.advice.demand import Tally
    from allocwatch.model.timeline import Timeline

    tallies: dict[str | None, Tally] = {}
    for samples in feeds:
        timeline = Timeline(starved_after)
        for sample in samples:
            if report := timeline.push(sample):
                if report.node.name not in tallies:
                    tallies[report.node.name] = Tally(excluded)
                tallies[report.node.name].add(sample, report)
    return [tally.demand() for tally in tallies.values()]


def _from_prometheus(
    server: "Prometheus", since: float, selector: str, excluded: Sequence[str]
) -> list["Demand"]:
    from allocwatch.clients.fleet import Fleet

    fleet = Fleet(server, since, time.time(), selector, excluded)
    with progress("Querying") as show:
        done = count(1)
        nodes = fleet.read(lambda _: show(next(done) / len(fleet.pieces)))
    _note(f"Prometheus warns: {warning}" for warning in sorted(server.warnings))
    return nodes


def _note(notes: Iterable[str]) -> None:
    from allocwatch.views.text import plain

    for note in notes:
        click.echo(f"note: {plain(note)}", err=True)


def _show(groups: Sequence["Recommendation"], output: str) -> None:
    import msgspec

    from allocwatch.views.json_lines import line
    from allocwatch.views.recommend import forms, full_node, text
    from allocwatch.views.recommend.left_out import left_out

    if output == "text":
        click.echo("\n\n\n".join(map(text.render, groups)))
    elif output == "json":
        told = [
            {
                **msgspec.to_builtins(each),
                "snippet": forms.kubelet(each) if each.confident else None,
                "notes": [
                    *([] if each.confident else [text.refusal(each)]),
                    *left_out(each),
                    *full_node.sized_for(each),
                    *text.notes(each),
                ],
            }
            for each in groups
        ]
        click.echo(line({"groups": told}))
    else:
        refusals = [
            " ".join((f"{text.heading(g)}.", text.refusal(g), *left_out(g)))
            for g in groups
            if not g.confident
        ]
        confident = [each for each in groups if each.confident]
        if not confident:
            raise UserError("\n".join(refusals))
        _note([*refusals, *dict.fromkeys(w for each in confident for w in text.warnings(each))])
        # One line of flags alone can go straight into a command line.
        bare = output == "flags" and len(groups) == 1
        snippets = (
            ("" if bare else forms.comment(text.heading(each))) + forms.FORMS[output](each)
            for each in confident
        )
        click.echo(
            ("\n" if output in ("flags", "bottlerocket") else "---\n").join(snippets), nl=False
        )
