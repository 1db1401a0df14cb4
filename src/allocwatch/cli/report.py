"""`allocwatch report`"""

import time
from typing import TYPE_CHECKING, Any

import click

from allocwatch.cli import stories
from allocwatch.cli.cluster_options import on_option
from allocwatch.cli.pages import check_page, html_option, write_page
from allocwatch.cli.reading import read_through
from allocwatch.cli.remote_node import LATELY, read_from_agent
from allocwatch.cli.sampling import is_usual, starved_option
from allocwatch.cli.time_range import TimeRange, range_options
from allocwatch.model.errors import UserError

if TYPE_CHECKING:
    from allocwatch.clients.cluster import Cluster


def _without_kubelet(cluster: "Cluster", node: str, failed: UserError, **options: Any) -> None:
    if options["html"] is not None or options["what_if"] is not None:
        raise failed
    period = stories.period_of(options["times"], time.time(), LATELY)
    stories.show(stories.from_cluster(cluster, node, period, failed), options["output"])


@click.command()
@click.argument("file", type=click.Path(allow_dash=True), required=False)
@click.option("--connect", metavar="URL", help="Ask a running agent, such as localhost:9753.")
@html_option("Also write one self-contained page with charts; - prints only the page.")
@click.option(
    "--all", "everything", is_flag=True, help="Also every detail, the tables and the audit."
)
@click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text")
@click.option(
    "--what-if",
    metavar="'KUBELET FLAGS'",
    help="Judge the same use against other reservations and thresholds.",
)
@range_options
@starved_option
@on_option("file", "connect", instead=_without_kubelet)
def report(
    file: str | None,
    html: str | None,
    output: str,
    starved_after: float,
    everything: bool = False,
    times: TimeRange | None = None,
    connect: str | None = None,
    what_if: str | None = None,
) -> None:
    """Tell what happened in a recording: each story once, with its cause and what to change.

    FILE can also be an agent's --state-dir, or a copy of it. An agent itself is asked for its
    last 15 minutes, unless a time is given.

    \b
    Examples:
      allocwatch report node.jsonl.zst
      allocwatch report node.jsonl.zst --all
      allocwatch report node.jsonl.zst --html node.html
      allocwatch report node.jsonl.zst -o json | jq '.episodes[] | select(.verdict == "harm")'
      allocwatch report node.jsonl.zst --what-if '--system-reserved=cpu=500m,memory=2Gi'
      sudo allocwatch report /var/lib/allocwatch --at '2026-03-01 03:12 UTC'
      kubectl allocwatch report --on node-7 --since 1h
    """
    import msgspec

    from allocwatch.model.summary.happenings import outline
    from allocwatch.model.summary.summarizer import Summarizer
    from allocwatch.model.summary.topics import briefing
    from allocwatch.views.changes import with_commands
    from allocwatch.views.json_lines import line
    from allocwatch.views.report import brief, page, text
    from allocwatch.views.report.headline import headline

    if (file is None) == (connect is None):
        raise UserError("Give one source: a recording, --on NODE or --connect URL.")
    if html is not None and what_if is not None:
        raise UserError("--what-if has no page. Leave out --html.")
    check_page(html, output)
    # Charts and --what-if need every interval.
    quick = is_usual(starved_after) and html is None and what_if is None
    if file is None:
        samples = read_from_agent(connect or "", times, quick)
    else:
        samples = read_through(file, times, quick=quick)
    if what_if is not None:
        from allocwatch.cli.what_if import read_flags, tell

        tell(samples, read_flags(what_if), output)
        return
    summarizer = Summarizer(starved_after, charts=html is not None)
    for sample in samples:
        summarizer.push(sample)
    if not (summary := summarizer.finish()):
        origin = file or f"The history of the agent at {connect}"
        raise UserError(f"{origin} has no two samples of one run, so no interval. Record longer.")
    if html is not None:
        write_page(html, page.render(summary, summarizer.series))
    if output == "json":
        told = outline(summary)
        figures = msgspec.to_builtins(summary) | msgspec.to_builtins(told)
        briefed = briefing(summary, told)
        figures |= msgspec.to_builtins(briefed)
        figures |= {"topics": list(map(with_commands, briefed.topics))}
        click.echo(line({"verdict": " ".join(headline(summary, told)), **figures}))
    elif html != "-":
        click.echo((text if everything else brief).render(summary))
