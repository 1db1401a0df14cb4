"""`--at`, `--since` and `--until`."""

import functools
import math
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from allocwatch.cli.moments import Moment, Time
from allocwatch.model.errors import UserError

if TYPE_CHECKING:
    from allocwatch.store.ranges import Span

#: An alert fires some minutes after its cause began.
BEFORE_SECONDS, AFTER_SECONDS = 600, 300


class TimeRange:
    def __init__(self, at: Moment | None, since: Moment | None, until: Moment | None) -> None:
        if at is not None and (since is not None or until is not None):
            raise UserError("--at is a range of its own. Leave out --since and --until, or --at.")
        self._at, self._since, self._until = at, since, until
        #: An option to name in a refusal.
        self.given = "--at" if at else "--since" if since else "--until"
        #: For `--since DURATION` alone.
        self.last_seconds = since.before_end if since and not until else None
        #: Known after `span`: the length asked for, if it has one, and where to look instead.
        self.seconds = self.last_seconds
        self.hint = self._said = ""

    def span(self, end: float, known: bool = True) -> "Span":
        """`end` is the time of the last sample, if that is `known`. Says how it read the times."""
        from allocwatch.store.ranges import Span

        since = self._since.resolve(end) if self._since else -math.inf
        until = math.inf
        if self._at:
            at = self._at.resolve(end + AFTER_SECONDS + BEFORE_SECONDS)
            since, until = at - BEFORE_SECONDS, at + AFTER_SECONDS
        elif self._until:
            # A time of day belongs to the day that --since has begun.
            dateless = self._since and self._until.lacks == "date"
            until = self._until.resolve(since + 86400 if dateless else end)
        if since >= until:
            raise UserError(f"--since, {_shown(since)}, is not before --until, {_shown(until)}.")
        ends = {"from": since, "to": until}
        said = " ".join(f"{word} {_shown(when)}" for word, when in ends.items() if abs(when) < 1e11)
        if said != self._said:
            click.echo(f"note: reading {said}.", err=True)
        self._said = said
        self.seconds = min(until, end) - since if math.isfinite(since) else None
        self.hint = f"It ends at {_shown(end)}." if known else ""
        return Span(since, until)


def _shown(when: float) -> str:
    local, utc = time.localtime(max(0, when)), time.gmtime(max(0, when))
    text = time.strftime("%Y-%m-%d %H:%M:%S %Z", local)
    return f"{text} ({time.strftime('%H:%M:%S', utc)} UTC)" if local.tm_gmtoff else text


def range_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """The command gets `times`: a TimeRange, or None if no time was given."""

    @click.option("--at", type=Time(), help="From 10 minutes before this time to 5 after it.")
    @click.option(
        "--since",
        type=Time(),
        help="From this time, local unless it has a zone. A duration counts back from the end.",
    )
    @click.option("--until", type=Time(), help="Up to this time.")
    @functools.wraps(command)
    def with_range(
        *arguments: Any, at: Moment | None, since: Moment | None, until: Moment | None, **rest: Any
    ) -> Any:
        times = TimeRange(at, since, until) if at or since or until else None
        return command(*arguments, times=times, **rest)

    return with_range
