"""Names and figures as people read them."""

import textwrap

from allocwatch.model.budgets.node import Resource

UNKNOWN = "?"
#: A line that begins so is a command to paste.
COMMAND = "  "


def plain(text: str) -> str:
    """Spell out control characters, so that a name from the node cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def wrapped(text: str, width: int, indent: str = "") -> list[str]:
    """Never within a name or a command, so that each can be copied."""
    if text.startswith(COMMAND):
        return [indent + text]
    return textwrap.wrap(
        text,
        width,
        initial_indent=indent,
        subsequent_indent=indent + "  ",
        break_long_words=False,
        break_on_hyphens=False,
    )


def size(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    for unit, scale, digits in (("Ti", 2**40, 2), ("Gi", 2**30, 2), ("Mi", 2**20, 0)):
        if abs(value) >= scale:
            return f"{value / scale:.{digits}f}{unit}"
    return f"{value / 1024:.0f}Ki" if abs(value) >= 1024 else f"{value:.0f}"


def cores(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    return f"{value:.3f}" if 0 < value < 0.01 else f"{value:.2f}"


def amount(resource: Resource, value: float | None) -> str:
    """A figure of any resource, without the words "cores" or "tasks"."""
    if resource == "cpu":
        return cores(value)
    if resource == "pid":
        return UNKNOWN if value is None else f"{value:.0f}"
    return size(value)
