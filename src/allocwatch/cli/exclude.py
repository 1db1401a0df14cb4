"""`recommend --exclude`: a daemon, or a time range."""

import difflib
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from allocwatch.cli.moments import Moment, parse
from allocwatch.model.errors import UserError

if TYPE_CHECKING:
    from allocwatch.model.advice.demand import Demand, Span

_EXAMPLE = "FROM..TO, such as '2026-03-01 03:10..03:40 UTC'"
_DAY = 86400


class Range(NamedTuple):
    since: Moment
    until: Moment


class Excluded(click.ParamType[str | Range]):
    name = "daemon or time range"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> str | Range:
        text = str(value).strip()
        # " to " is how `recommend` itself prints a range.
        ends = re.split(r"\.\.+| to ", text.removeprefix("from "))
        if len(ends) == 1 and re.fullmatch(r"[!-~]{1,255}", text) and not re.match(r"\d+:", text):
            return text
        try:
            if len(ends) != 2:
                raise ValueError("it is neither a daemon's name nor two times")
            since, until = map(parse, ends)
        except ValueError as error:
            self.fail(f"{text[:60]!r}: {error}. Write a range as {_EXAMPLE}.", param, ctx)
        return Range(_in_zone_of(since, until), _in_zone_of(until, since))


def _in_zone_of(moment: Moment, other: Moment) -> Moment:
    """A zone that is written once is meant for both ends."""
    if moment.reading and other.reading and not moment.reading.tzinfo:
        return moment._replace(reading=moment.reading.replace(tzinfo=other.reading.tzinfo))
    return moment


def resolved(times: Range, nodes: Sequence["Demand"]) -> "Span":
    from allocwatch.views.times import between

    spans = [span for each in nodes for span in each.spans]
    first, last = min(start for start, _ in spans), max(end for _, end in spans)
    since = times.since.resolve(last)
    # A time of day belongs to the day that the range has begun.
    until = times.until.resolve(since + _DAY - 1 if times.until.lacks == "date" else last)
    told = f"--exclude {between(since, until)}"
    if since >= until:
        raise UserError(f"{told} does not end after it begins.")
    if not any(since < end and start < until for start, end in spans):
        raise UserError(
            f"{told} has no data, which is from {between(first, last)}. "
            "A time is local unless it has a zone."
        )
    return since, until


def check_daemons(names: Sequence[str], nodes: Sequence["Demand"], scraped: bool) -> None:
    """A misspelt name would leave the daemon in, and the user sure that it is out."""
    from allocwatch.model.advice.demand import unit_names

    known = {name for each in nodes for name in each.daemons}
    for name in names:
        if known.isdisjoint(unit_names(name)):
            near = difflib.get_close_matches(name, known, 1)
            hint = f"Did you mean {near[0]}?" if near else "`allocwatch top` shows their names."
            where = "Prometheus has no series of" if scraped else "there is no daemon called"
            raise UserError(f"--exclude: {where} {name}. {hint}")
