"""Lengths of time as people type them."""

import re
from typing import Any

import click
import durationpy

LONGEST_SECONDS = 366 * 86400
_SPELT_OUT = re.compile(r"(second|sec|minute|min|hour|day|week)s?")


def seconds_in(text: str) -> float | None:
    """As in Go, with days and weeks. A unit may be spelt out, and a bare number is seconds."""
    # durationpy would take a sign, and "mm" for months.
    if not re.fullmatch(r"([0-9.]+ ?[a-z]+ ?)+|[0-9.]+", text) or "mm" in text:
        return None
    text = _SPELT_OUT.sub(lambda unit: unit[0][0], text).replace(" ", "")
    try:
        return durationpy.from_str(text + "s" * text[-1].isdigit()).total_seconds()
    except ValueError:
        return None


class Duration(click.ParamType[float]):
    name = "duration"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        text = str(value).strip()
        if (seconds := seconds_in(text)) is None:
            self.fail(f"{text[:40]!r} is not a duration such as 90s, 15m, 1h30m or 7d.", param, ctx)
        if seconds > LONGEST_SECONDS:
            self.fail(f"{text[:40]} is longer than 366d.", param, ctx)
        return seconds
