"""Points in time, as people paste them from an alert, Grafana, a log or `date`."""

import re
import time
from datetime import datetime, timedelta, timezone, tzinfo
from typing import Any, NamedTuple

import click

from allocwatch.cli.durations import LONGEST_SECONDS, seconds_in
from allocwatch.model.errors import UserError

_EXAMPLES = "'2026-03-01 03:12', 2026-03-01T03:12:00Z, 03:12, 15m, now-2h or 1772334720"
#: Hours east of UTC. CST, IST, BST and AST each name several zones.
_ZONES = {"Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3}
_ZONES |= {"EST": -5, "EDT": -4, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "JST": 9, "KST": 9}
#: What dateutil does not read as it is meant, each with what to give it instead.
_RESPELT = (
    # Go, and so Alertmanager, prints a zone's name after its offset, and then "m=+12.5".
    (r"([+-][0-9]{2}:?[0-9]{2}) ([A-Z]{3,5}|[+-][0-9]{2,4})( M=[+-][0-9.]+)?$", r"\1"),
    # To dateutil, as to POSIX, UTC+2 is west of Greenwich.
    (r"(UTC|GMT)(?=[+-])", ""),
    (r"(?<=[0-9])_", " "),
)
#: dateutil fills in what is missing. A part that differs between these two was not given.
_DEFAULTS = (datetime(2000, 1, 1), datetime(2004, 3, 20))
_DAY = 86400


class Moment(NamedTuple):
    """One of three: a fixed time, seconds before the end, or a clock's reading."""

    fixed: float | None = None
    before_end: float | None = None
    #: With no zone it is local. `lacks` says which of its parts are stand-ins.
    reading: datetime | None = None
    lacks: str = ""

    def resolve(self, end: float) -> float:
        """A time with no date, or with no year, is the latest such one up to `end`."""
        if self.reading is None:
            return end - (self.before_end or 0) if self.fixed is None else self.fixed
        reading, last = self.reading, datetime.fromtimestamp(end, self.reading.tzinfo)
        if self.lacks == "date":
            reading = datetime.combine(last.date(), reading.timetz())
            reading -= timedelta(days=reading.timestamp() > end)
        elif self.lacks == "year":
            late = (reading.month, reading.day) > (last.month, last.day)
            try:
                reading = reading.replace(year=last.year - late)
            except ValueError as error:
                raise UserError(f"{reading:%b %d} needs a year.") from error
        early, late_one = (reading.replace(fold=fold).timestamp() for fold in (0, 1))
        if early != late_one:
            what = "came twice" if early < late_one else "was skipped"
            raise UserError(
                f"{reading:%Y-%m-%d %H:%M} {what} when the clocks changed. "
                "Add its offset, such as +01:00, or give it in UTC."
            )
        return early


def parse(text: str) -> Moment:
    """Raises ValueError with the reason."""
    text = " ".join(text.split()).strip("\"'")
    if len(text) > 100:
        raise ValueError("it is too long")
    if match := re.fullmatch(r"@?([0-9]{10})((?:[0-9]{3}){0,3}|\.[0-9]+)", text):
        return Moment(fixed=float(f"{match[1]}.{match[2].lstrip('.')}0"))
    if match := re.fullmatch(r"now(?: ?- ?(.+))?|(.+) ago", text):
        if (seconds := seconds_in(match[1] or match[2] or "0")) is None:
            raise ValueError("its duration is not like 90s, 15m, 1h30m or 7d")
        return Moment(fixed=max(0, time.time() - seconds))
    if re.fullmatch(r"[0-9]{8,}", text):
        raise ValueError("as a number it is neither seconds since 1970 nor a likely duration")
    if (seconds := seconds_in(text.removeprefix("-"))) is not None:
        return Moment(before_end=seconds)
    if re.search(r"(^| )[0-9]{1,2}[/.-][0-9]{1,2}\b|^[0-9]{1,2} [0-9]{1,2} ", text):
        raise ValueError("its day and month could be either way round")
    return _reading(text)


def _reading(text: str) -> Moment:
    from dateutil import parser

    zone = None
    if place := re.search(r"\(?([A-Za-z]{3,}(/[A-Za-z][\w+-]*)+)\)?", text):
        zone, text = _named_zone(place[1]), text.replace(place[0], "")
    text = text.upper()
    for pattern, instead in _RESPELT:
        text = re.sub(pattern, instead, text)
    if day := re.search("TODAY|YESTERDAY", text):
        text = text.replace(day[0], "").strip() or "00:00"
    try:
        reading, other = (parser.parse(text, default=each, tzinfos=_zone) for each in _DEFAULTS)
    except (parser.ParserError, OverflowError) as error:
        reason = error.__cause__ or "it has no whole date or time of day"
        raise ValueError(str(reason)) from error
    given = {p for p in ("year", "month", "day") if getattr(reading, p) == getattr(other, p)}
    if not (given >= {"month", "day"} or (not given and ":" in text)) or (day and given):
        raise ValueError("it has no whole date or time of day")
    if not 1971 <= reading.year < 3000:
        raise ValueError("its year is out of range")
    reading = reading.replace(tzinfo=reading.tzinfo or zone)
    if day:
        then = datetime.fromtimestamp(time.time() - _DAY * (day[0] != "TODAY"), reading.tzinfo)
        return Moment(reading=datetime.combine(then.date(), reading.timetz()))
    return Moment(reading=reading, lacks="" if "year" in given else "year" if given else "date")


def _named_zone(name: str) -> tzinfo:
    from zoneinfo import ZoneInfo

    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError) as error:
        raise ValueError(f"{name} is not a time zone") from error


def _zone(name: str | None, offset: int | None) -> tzinfo | None:
    if name and offset is None:
        known = {each: hours * 3600 for each, hours in _ZONES.items()}
        known |= {time.tzname[1]: -time.altzone, time.tzname[0]: -time.timezone}
        if (offset := known.get(name)) is None:
            raise ValueError(
                f"the zone {name} is ambiguous or unknown; give its offset, such as +05:30"
            )
    return None if offset is None else timezone(timedelta(seconds=offset))


class Time(click.ParamType[Moment]):
    name = "time"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> Moment:
        try:
            moment = parse(str(value))
        except ValueError as error:
            self.fail(f"{str(value)[:60]!r}: {error}. Write it like {_EXAMPLES}.", param, ctx)
        if (moment.before_end or 0) > LONGEST_SECONDS:
            self.fail(f"{str(value)[:60]} is longer than 366d.", param, ctx)
        return moment
