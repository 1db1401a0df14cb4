"""`allocwatch serve`"""

import gc
import os
import threading
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from allocwatch.cli.durations import Duration
from allocwatch.cli.interrupts import interruptible
from allocwatch.cli.node_options import node_options
from allocwatch.cli.sampling import interval_option, open_node, source_option, starved_option
from allocwatch.model.errors import UserError

if TYPE_CHECKING:
    from allocwatch.agent.flight_recorder import FlightRecorder
    from allocwatch.kube.options import NodeOptions
    from allocwatch.views.metrics.scrape import Level


@click.command()
@click.option(
    "--listen",
    metavar="HOST:PORT",
    default="127.0.0.1:9753",
    show_default=True,
    help="With no host, every address.",
)
@interval_option(5)
@click.option(
    "--metrics-level",
    type=click.Choice(["default", "pods"]),
    default="default",
    help="By default a pod has series only while it is, or lately was, a culprit or a victim.",
)
@click.option("--events/--no-events", default=True, help="Write Kubernetes Events.")
@click.option(
    "--event-names",
    type=click.Choice(["namespace", "all"]),
    default="namespace",
    help="Whom a pod's Events may name: those of its namespace, or all. The Node's name all.",
)
@click.option(
    "--state-dir",
    metavar="DIR",
    type=click.Path(readable=False),
    help="Keep history in this folder, where it outlives the agent and a reboot.",
)
@click.option("--state-size", metavar="SIZE", help="The most that it takes.  [default: 512Mi]")
@click.option("--state-age", type=Duration(), help="The longest that it covers.  [default: 7d]")
@click.option(
    "--archive",
    metavar="URL",
    help="Copy that history to s3://BUCKET/PREFIX, gs:// or az://, where it outlives the node.",
)
@starved_option
@source_option
@node_options
def serve(
    options: "NodeOptions",
    listen: str,
    interval: float,
    metrics_level: "Level",
    events: bool,
    starved_after: float,
    source: str,
    event_names: str = "namespace",
    state_dir: str | None = None,
    state_size: str | None = None,
    state_age: float | None = None,
    archive: str | None = None,
) -> None:
    """Run the agent: metrics for Prometheus, and a JSON log line for each incident.

    \b
    Examples:
      sudo allocwatch serve
      sudo allocwatch serve --listen :9753 --metrics-level pods
      sudo allocwatch serve --state-dir /var/lib/allocwatch
      sudo -E allocwatch serve --state-dir /var/lib/allocwatch --archive s3://bucket/prod
    """
    from allocwatch.agent.announcer import Announcer
    from allocwatch.agent.archiver import Archiver
    from allocwatch.agent.events import EventWriter
    from allocwatch.agent.heap import keep_heap_small
    from allocwatch.agent.history import History
    from allocwatch.agent.indexer import Indexer
    from allocwatch.agent.log import Log
    from allocwatch.agent.loop import run, with_own_faults, with_snapshots
    from allocwatch.agent.privileges import drop_privileges
    from allocwatch.agent.routes import routes
    from allocwatch.agent.server import Server
    from allocwatch.agent.snapshots import Snapshots
    from allocwatch.agent.starvation import Starvation
    from allocwatch.agent.state import State
    from allocwatch.collector.snapshots import take_snapshot
    from allocwatch.kernel.resident import lock_code
    from allocwatch.model.timeline import Timeline
    from allocwatch.store.bucket import Bucket

    keep_heap_small()
    recorder = _recorder(state_dir, state_size, state_age, starved_after)
    state = State(interval, metrics_level)
    history = History(older=recorder.read if recorder else None)
    indexer = Indexer(recorder, history.journal, starved_after) if recorder else None
    archiver = None
    if archive is not None:
        if not recorder:
            raise UserError("--archive copies the history on disk. Give --state-dir DIR too.")
        archiver = Archiver(Bucket(archive, retries=0), recorder, history)
    with interruptible() as stop, ExitStack() as stack:
        server = stack.enter_context(Server(listen, routes(state, history, indexer)))
        node = stack.enter_context(open_node(options, source))
        collector, discovery = node.collector, node.discovery
        lock_code()
        drop_privileges(bpf=collector.source == "bpf")
        log = stack.enter_context(closing(Log(1)))
        if archiver:
            stack.callback(archiver.close)
        if recorder:
            stack.callback(lambda: recorder.close(stopped=stop.is_set()))
        if indexer:
            stack.callback(lambda: indexer.close(stopped=stop.is_set()))
        discovery.start()
        name_all = event_names == "all"
        writer = stack.enter_context(closing(EventWriter(discovery, name_all))) if events else None
        threading.Thread(target=server.serve_forever, args=(3600,), daemon=True).start()
        with suppress(OSError):
            port = server.server_address[1]
            click.echo(f"listening on port {port}, source {collector.source}", err=True)
        # A full collection would otherwise go through every imported module again.
        gc.freeze()
        samples = node.samples(interval, stop, first_interval=min(interval, 1))
        parts = archiver, indexer, Starvation()
        samples = (with_own_faults(sample, log, recorder, *parts) for sample in samples)
        snapshots = Snapshots(partial(take_snapshot, discovery=discovery, options=options))
        samples = (with_snapshots(sample, snapshots) for sample in samples)
        announcer = Announcer(log.write, writer)
        timeline = Timeline(starved_after)
        run(samples, timeline, state, announcer, history, recorder, archiver, snapshots, indexer)


def _recorder(
    folder: str | None, size: str | None, age: float | None, starved_after: float
) -> "FlightRecorder | None":
    """It does not touch the disk, which may be hung."""
    from allocwatch.agent.flight_recorder import FlightRecorder
    from allocwatch.model.budgets.quantity import quantity
    from allocwatch.store.folder import MIN_BYTES, SEGMENT_SECONDS, Limits

    if not folder:
        if folder is not None or size is not None or age is not None:
            raise UserError("History on disk needs a folder: give --state-dir DIR.")
        return None
    usual = Limits()
    limits = Limits(
        usual.size if size is None else int(quantity(size, "--state-size")),
        usual.age if age is None else age,
    )
    if limits.size < MIN_BYTES:
        raise UserError(f"--state-size {size} is too small. Give {MIN_BYTES >> 20}Mi or more.")
    if limits.age < SEGMENT_SECONDS:
        raise UserError(f"--state-age is too short. Give {SEGMENT_SECONDS // 60}m or more.")
    return FlightRecorder(Path(os.path.expanduser(folder)), limits, starved_after)
