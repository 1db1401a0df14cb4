"""Reading a whole recording, with a progress bar where that takes a while."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

import click

from allocwatch.model.errors import UserError

if TYPE_CHECKING:
    from allocwatch.cli.time_range import TimeRange
    from allocwatch.model.samples.sample import Sample
    from allocwatch.store.reader import Reader

#: What takes less than this gets no bar.
_PATIENCE_SECONDS = 0.5
_STEPS = 1000


@contextmanager
def progress(label: str) -> Iterator[Callable[[float], None]]:
    """Gives a function that takes the fraction which is done."""
    began, bar = time.monotonic(), None
    with ExitStack() as stack:

        def show(done: float) -> None:
            nonlocal bar
            if not bar and time.monotonic() - began > _PATIENCE_SECONDS and sys.stderr.isatty():
                bar = click.progressbar(length=_STEPS, label=label, file=sys.stderr)
                stack.enter_context(bar)
            if bar:
                bar.update(max(0, round(min(done, 1) * _STEPS) - bar.pos))

        yield show
        if bar:
            show(1)


def read_through(
    file: str, times: "TimeRange | None" = None, one_node: bool = True, quick: bool = False
) -> Iterator["Sample"]:
    """A file, a pipe or an agent's folder, in order. What is missing is said on standard error."""
    from allocwatch.store.files import open_recording

    span = times.span if times else None
    with (
        progress("Reading") as show,
        open_recording(file, show, span=span, one_node=one_node, live=False, quick=quick) as reader,
    ):
        yield from reader
    check_and_note(reader, times)


def check_and_note(reader: "Reader", times: "TimeRange | None") -> None:
    """Call it once the reader has ended."""
    if reader.count < 2:
        if damage := next((gap.damage for gap in reader.gaps if gap.damage), None):
            raise UserError(
                f"{reader.name} is damaged after {reader.count} samples: {damage}. "
                "Copy or record it again."
            )
        if times:
            raise UserError(f"{reader.name} has no interval in that time. {times.hint}")
        raise UserError(f"{reader.name} has fewer than two samples, so no interval. Record longer.")
    note_gaps(reader)


def note_gaps(reader: "Reader") -> None:
    from allocwatch.views.gaps import notes
    from allocwatch.views.text import plain

    for note in notes(reader):
        click.echo(f"note: {plain(note)}", err=True)
