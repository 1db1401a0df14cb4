"""`allocwatch top`"""

import os
import signal
import sys
import threading
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from typing import TYPE_CHECKING

import click

from allocwatch.cli.cluster_options import on_option
from allocwatch.cli.feeds import open_feed, refuse_contradictions
from allocwatch.cli.interrupts import interruptible
from allocwatch.cli.node_options import node_options
from allocwatch.cli.sampling import interval_option, open_node, source_option, starved_option
from allocwatch.cli.time_range import TimeRange, range_options
from allocwatch.model.errors import UserError

if TYPE_CHECKING:
    from allocwatch.collector.processes import Inspector
    from allocwatch.collector.sampling import Collector
    from allocwatch.kube.options import NodeOptions
    from allocwatch.model.report import Report
    from allocwatch.model.samples.processes import Breakdown
    from allocwatch.model.samples.sample import Sample
    from allocwatch.views.screen.process_reader import Watch


@click.command()
@interval_option(1)
@click.option("--count", type=click.IntRange(min=1), help="Print this many reports, and stop.")
@click.option("--demo", is_flag=True, help="Watch real processes that are laid out as a node.")
@click.option("--connect", metavar="URL", help="Watch the node of a running agent.")
@click.option("--replay", metavar="FILE", type=click.Path(), help="Play a recording.")
@range_options
@click.option(
    "--processes",
    metavar="NAME",
    help="Break one pod (name, namespace/name or UID) or daemon into its processes.",
)
@click.option("--plain", is_flag=True, help="Print a stream of text, even on a terminal.")
@click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text")
@starved_option
@source_option
@on_option("connect", "replay", "demo")
@node_options
def top(
    options: "NodeOptions",
    interval: float,
    count: int | None,
    demo: bool,
    connect: str | None,
    replay: str | None,
    processes: str | None,
    plain: bool,
    output: str,
    starved_after: float,
    source: str,
    times: TimeRange | None = None,
) -> None:
    """Show who is over budget now, and whether it hurts.

    On a terminal it fills the screen, and ? lists the keys. In a pipe, or with --plain, --count
    or -o json, it prints one report after another.

    \b
    Examples:
      sudo allocwatch top
      sudo allocwatch top --demo
      sudo allocwatch top --count 5 -o json | jq .verdict
      sudo allocwatch top --processes containerd --count 1
      kubectl allocwatch top --on node-7
      allocwatch top --connect localhost:9753
      allocwatch top --replay night.rec
    """
    from allocwatch.model.timeline import Timeline

    if count and count > sys.maxsize:
        raise UserError("--count is too large. Leave it out to go on until you stop it.")
    refuse_contradictions(options, source, demo, connect, replay)
    if times and replay is None:
        raise UserError(
            f"{times.given} needs --replay. `allocwatch record` fetches an agent's past."
        )
    local = connect is None and replay is None
    if processes is not None and not local:
        raise UserError(
            "--processes reads the node itself: no agent's stream or recording holds processes. "
            "Run it on the node."
        )
    whole_screen = not (plain or count or output == "json") and _has_terminal()
    with interruptible() as stop:
        if processes is not None:
            with closing(_look_inside(options, demo, processes, interval, stop)) as found:
                _print_processes(islice(found, count), output)
        elif whole_screen and local:
            with _inspectable(options, source, demo) as (collector, inspector):
                _fill_screen(
                    collector.samples(interval, stop),
                    stop,
                    starved_after,
                    watch=lambda who, done: inspector.watch(who, max(interval, 1), done),
                )
        else:
            with open_feed(
                options=options,
                source=source,
                demo=demo,
                interval=interval,
                stop=stop,
                connect=connect,
                replay=replay,
                times=times,
                notes=not whole_screen,
                judged=True,
            ) as samples:
                if whole_screen:
                    origin = connect or os.path.basename(replay or "")
                    _fill_screen(samples, stop, starved_after, origin, recorded=connect is None)
                else:
                    _print_reports(islice(Timeline(starved_after).reports(samples), count), output)


def _has_terminal() -> bool:
    """The keys come from standard input, so that must be the terminal too."""
    return os.isatty(0) and sys.stdout.isatty() and os.environ.get("TERM") != "dumb"


def _print_reports(reports: Iterator["Report"], output: str) -> None:
    from allocwatch.views.json_lines import report_line
    from allocwatch.views.stream import Notes, render

    notes = Notes()
    for report in reports:
        for note in notes.new(report):
            click.echo(f"note: {note}", err=True)
        click.echo(report_line(report) if output == "json" else render(report))


@contextmanager
def _inspectable(
    options: "NodeOptions", source: str, demo: bool
) -> Iterator[tuple["Collector", "Inspector"]]:
    from allocwatch.collector.processes import Inspector

    with open_node(options, source, demo) as (collector, discovery, _):
        discovery.start()
        # The demo has options of its own.
        yield collector, Inspector(collector.options, discovery.pods)


def _look_inside(
    options: "NodeOptions", demo: bool, name: str, interval: float, stop: threading.Event
) -> Generator["Breakdown"]:
    from allocwatch.model.samples.processes import choose

    # The collector is here only to name the consumers, which takes no BPF.
    with _inspectable(options, "cgroupfs", demo) as (collector, inspector):
        who = choose(name, (usage.who for usage in collector.sample().consumers.values()))
        yield from inspector.watch(who, interval, stop)


def _print_processes(breakdowns: Iterator["Breakdown"], output: str) -> None:
    from allocwatch.views.json_lines import line
    from allocwatch.views.processes import render

    said: set[str] = set()
    for found in breakdowns:
        for note in sorted({*found.missing.values()} - said):
            click.echo(f"note: {note}", err=True)
            said.add(note)
        click.echo(line(found) if output == "json" else render(found))


def _fill_screen(
    samples: Iterator["Sample"],
    stop: threading.Event,
    starved_after: float,
    origin: str = "",
    recorded: bool = False,
    watch: "Watch | None" = None,
) -> None:
    from allocwatch.views.screen.app import Top
    from allocwatch.views.screen.frames import Frames

    # An exception from a handler could strike while Textual restores the terminal.
    for number in (signal.SIGINT, signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: stop.set())
    frames = Frames(samples, recorded=recorded, starved_after=starved_after)
    app = Top(frames, stop, watch, origin)
    frames.start()
    try:
        # Left to the terminal, the mouse can select a pod's name for copying.
        app.run(mouse=False)
    finally:
        stop.set()
        # The collector's maps must outlive its thread; an agent's reader ends with its socket.
        frames.close(patience=None if watch else 0.1)
    if frames.error:
        raise frames.error
    if app.return_code:
        raise SystemExit(app.return_code)
