"""`allocwatch review`"""

import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import click

from allocwatch.cli import cluster_options
from allocwatch.cli.moments import Moment
from allocwatch.cli.pages import check_page, html_option, write_page
from allocwatch.cli.reading import progress
from allocwatch.cli.stories import digests_in, period_of
from allocwatch.cli.time_range import TimeRange, range_options
from allocwatch.model.errors import UserError

if TYPE_CHECKING:
    from allocwatch.model.summary.digest import Digest
    from allocwatch.model.summary.review import Review, Reviewer

_A_WEEK = Moment(before_end=7 * 86400)


@click.command()
@click.argument("files", nargs=-1, type=click.Path(allow_dash=True))
@range_options
@click.option("-l", "--selector", metavar="LABELS", help="Only these nodes, such as pool=batch.")
@cluster_options.archive_option
@html_option("Also write one self-contained page; - prints only the page.")
@click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text")
@cluster_options.kubectl_options
def review(
    files: tuple[str, ...],
    times: TimeRange | None,
    selector: str | None,
    archive: str | None,
    html: str | None,
    output: str,
) -> None:
    """Tell which workloads hurt others, which suffered, which nodes were lost, and what to change.

    It asks every agent about the last 7 days. Only an archive knows of nodes that are gone.
    FILES are recordings or agents' folders.

    \b
    Examples:
      kubectl allocwatch review
      kubectl allocwatch review --since 1d -l karpenter.sh/nodepool=batch
      allocwatch review --archive s3://bucket/prod --html week.html
      allocwatch review node-1.rec node-2.rec
    """
    import msgspec

    from allocwatch.views import changes, digests
    from allocwatch.views import review as view
    from allocwatch.views.json_lines import line

    check_page(html, output)
    if files and archive is not None:
        raise UserError("--archive and files are different sources. Choose one.")
    if files or archive is not None:
        cluster_options.refuse_kubectl_options("a cluster to ask; leave out --archive and files")
        if selector:
            raise UserError("-l needs the cluster: history does not hold a node's labels.")
    if files:
        found = _from_files(files, times)
    else:
        found = _from_agents(selector, times) if archive is None else _from_archive(archive, times)
    if html is not None:
        write_page(html, view.page(found))
    if output == "json":
        fields = msgspec.to_builtins(found)
        for row, told in zip(found.changes, fields["changes"], strict=True):
            told["advice"] = digests.advice(row.example, row.changes)
            told["changes"] = list(map(changes.as_json, row.changes))
        click.echo(line({"verdict": view.verdict(found), **fields}))
    elif html != "-":
        click.echo(view.render(found))


def _from_files(files: Sequence[str], times: TimeRange | None) -> "Review":
    from allocwatch.model.summary.node_story import Period
    from allocwatch.model.summary.review import Reviewer
    from allocwatch.model.thresholds import STARVED_AFTER
    from allocwatch.store.digests import latest_of_each

    by_node: dict[str, list[Digest]] = {}
    for file in files:
        for digest in digests_in(file, STARVED_AFTER):
            by_node.setdefault(digest.node or file, []).append(digest)
    end = max((digest.end for each in by_node.values() for digest in each), default=0)
    reviewer = Reviewer(period_of(times, end) if times else Period(), None)
    for node, digests in by_node.items():
        reviewer.add(node, latest_of_each(digests))
    return reviewer.finish()


def _from_archive(url: str, times: TimeRange | None) -> "Review":
    from allocwatch.model.summary.review import Reviewer
    from allocwatch.store import archive, places
    from allocwatch.store.ranges import Span

    root, period = places.place(url), period_of(times, time.time(), _A_WEEK)
    reviewer = Reviewer(period, time.time())
    _ask(archive.nodes(root), lambda node: archive.of_node(root / node, Span(*period)), reviewer)
    return reviewer.finish()


def _from_agents(selector: str | None, times: TimeRange | None) -> "Review":
    from allocwatch.clients.pod_proxy import pod_proxy
    from allocwatch.clients.stories import through_proxy
    from allocwatch.model.summary.review import Reviewer

    cluster, period = cluster_options.open_cluster(), period_of(times, time.time(), _A_WEEK)
    if not (nodes := cluster.nodes(selector or "")):
        raise UserError(f"No node matches -l {selector}." if selector else "There are no nodes.")
    reviewer = Reviewer(period, time.time())
    with pod_proxy(cluster, "digests") as proxy:
        _ask(nodes, lambda node: through_proxy(proxy, node, period), reviewer, answers=True)
    return reviewer.finish()


def _ask(
    nodes: Sequence[str],
    ask: Callable[[str], list["Digest"]],
    reviewer: "Reviewer",
    answers: bool = False,
) -> None:
    from allocwatch.clients.kubectl import ForbiddenError
    from allocwatch.clients.pod_proxy import SilentError, for_each

    with progress("Asking") as show:
        for done, (node, answer) in enumerate(for_each(nodes, ask), 1):
            try:
                reviewer.add(node, answer.result(), answers)
            except ForbiddenError:
                raise
            except (SilentError, UserError) as error:
                reviewer.unanswered[node] = str(error)
            show(done / len(nodes))
