"""The options and the wiring of every command that measures this node."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from allocwatch.model.errors import UserError

if TYPE_CHECKING:
    from allocwatch.auditing.stage import PeriodicAudit
    from allocwatch.collector.sampling import Collector
    from allocwatch.kube.discovery import Discovery
    from allocwatch.kube.options import NodeOptions
    from allocwatch.model.samples.sample import Sample


class Seconds(click.FloatRange):
    name = "seconds"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if math.isnan(number):
            self.fail(f"{value} is not a number.", param, ctx)
        return number


def interval_option(default: float) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return click.option(
        "--interval",
        type=Seconds(0.1, 3600),
        default=default,
        show_default=True,
        help="Seconds between samples.",
    )


source_option = click.option(
    "--source",
    type=click.Choice(["auto", "bpf", "cgroupfs"]),
    default="auto",
    show_default=True,
    help="auto uses bpf, or cgroupfs if BPF cannot load.",
)


def is_usual(starved_after: float) -> bool:
    """The index keeps the agent's verdicts, so another threshold needs every sample."""
    from allocwatch.model.thresholds import STARVED_AFTER

    return starved_after == STARVED_AFTER


starved_option = click.option(
    "--starved-after",
    type=Seconds(0.001, 1000),
    default=0.1,
    show_default=True,
    help="Seconds lost per second, to any cause, from which a slowdown can be a harm.",
)


class Node(NamedTuple):
    """This node, opened for measuring. No thread runs until the caller starts the discovery."""

    collector: "Collector"
    discovery: "Discovery"
    audit: "PeriodicAudit"

    def samples(
        self, interval: float, stop: threading.Event, first_interval: float | None = None
    ) -> Iterator["Sample"]:
        from msgspec.structs import replace

        since = None
        for sample in self.collector.samples(interval, stop, first_interval):
            yield replace(self.audit.annotate(sample), since=since)
            since = sample.monotonic


@contextmanager
def open_node(options: "NodeOptions", source: str, demo: bool = False) -> Iterator[Node]:
    from allocwatch.auditing.auditor import Auditor
    from allocwatch.auditing.stage import PeriodicAudit
    from allocwatch.collector.sampling import Collector
    from allocwatch.kube.discovery import Discovery
    from allocwatch.kube.options import NodeOptions

    with ExitStack() as stack:
        if demo:
            from allocwatch.demo.node import demo_node

            if options != NodeOptions(api=options.api, node_name=options.node_name):
                raise UserError(
                    "--demo makes up its own node; leave out the options that describe one"
                )
            options = stack.enter_context(demo_node())
        discovery = stack.enter_context(closing(Discovery(options)))
        collector = stack.enter_context(Collector(options, discovery, source, demo))
        yield Node(collector, discovery, PeriodicAudit(Auditor(options, discovery).run))
