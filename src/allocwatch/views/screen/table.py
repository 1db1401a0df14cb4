"""The consumers as a table. Only the rows in sight are drawn, however many pods there are."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from textual.content import Content

from allocwatch.model.budgets.node import Resource
from allocwatch.model.report import Consumer, Harm, Report
from allocwatch.model.samples.consumer_id import ConsumerId
from allocwatch.model.totals.episodes import pool_of, worth_showing
from allocwatch.views.names import title
from allocwatch.views.processes import milliseconds
from allocwatch.views.screen.frames import Frame
from allocwatch.views.screen.gauges import BARS
from allocwatch.views.screen.styles import BAD, BOLD, DIM, WARN, fit, line, styled
from allocwatch.views.slowdowns import figure
from allocwatch.views.text import UNKNOWN, amount, size

#: Each figure is sorted with the largest first, and ties go to the larger user.
SORTS: dict[str, Callable[[Consumer, Resource], float | None]] = {
    "overrun": lambda c, resource: c.of(resource).overrun,
    "used": lambda c, resource: c.of(resource).used,
    "above request": lambda c, resource: c.of(resource).above_request if c.kind == "pod" else None,
    "memory growth": lambda c, _: c.memory.growth_5m,
    "wait": lambda c, _: c.cpu.waited,
    "name": lambda *_: None,
    "slowdown": lambda c, _: c.slowdown.factor if c.slowdown else None,
}
_NARROWEST_NAME, _WIDEST_NAME = 26, 60
_TREND = 20


def ranked(report: Report, resource: Resource, sort: str, wanted: str) -> list[Consumer]:
    """`wanted` holds words, all of which a row's name, slice, workload or UID must contain."""
    rows = list(report.consumers)
    for word in wanted.lower().split():
        rows = [
            c
            for c in rows
            if word in f"{title(c)} {c.slice} {c.workload or ''} {c.uid or ''}".lower()
        ]
    if sort == "name":
        return sorted(rows, key=title)
    of = SORTS[sort]
    return sorted(
        rows, key=lambda c: (-(of(c, resource) or 0), -(c.of(resource).used or 0), c.title)
    )


def request_text(consumer: Consumer, resource: Resource) -> str:
    claim = consumer.of(resource)
    if consumer.kind != "pod" or resource == "pid":
        return "-"
    guessed = claim.estimated and claim.request is not None
    return "~" * guessed + amount(resource, claim.request)


def above_text(consumer: Consumer, resource: Resource) -> str:
    if consumer.kind != "pod" or resource == "pid":
        return "-"
    return excess_text(resource, consumer.of(resource).above_request)


def excess_text(resource: Resource, excess: float | None) -> str:
    return "-" if excess == 0 else amount(resource, excess)


def growth_text(gained: float | None) -> str:
    if gained is None:
        return UNKNOWN
    return "-" if abs(gained) < 2**20 else "+" * (gained > 0) + size(gained)


def slowdown_text(consumer: Consumer) -> str:
    if not (found := consumer.slowdown):
        return UNKNOWN if consumer.cpu.waited is None and consumer.kind != "other" else "-"
    return f"{'>' * found.saturated}{figure(found.factor)}x"


def plight(consumer: Consumer, harms: Sequence[Harm] = ()) -> str:
    if consumer.cpu.starved:
        return "starved"
    causes = {harm.cause for harm in harms if harm.victim.key == consumer.key}
    return "starved" if "cpu" in causes else "stalled" if causes else ""


def is_culprit(who: ConsumerId, harms: Sequence[Harm]) -> bool:
    """Where a workload is named, that is each of its pods."""
    return any(
        culprit.key == who.key or (culprit.pods > 1 and culprit.group == who.group)
        for harm in harms
        if (culprit := harm.culprit)
    )


class _Column(NamedTuple):
    heading: str
    width: int
    text: Callable[[Consumer], str]
    left: bool = False
    sort: str | None = None

    def cell(self, text: str) -> Content:
        return fit(styled(f"  {text}" if self.left else text.rjust(self.width)), self.width)


def _columns(past: Sequence[Frame], resource: Resource, sort: str, room: int) -> list[_Column]:
    """As many as fit, the most telling first."""
    wait = _Column("WAIT", 6, lambda c: milliseconds(c.cpu.waited), sort="wait")
    slower = _Column("SLOWER", 8, slowdown_text, sort="slowdown")
    growth = _Column("MEM 5m", 9, lambda c: growth_text(c.memory.growth_5m), sort="memory growth")
    slice_ = _Column("SLICE", 10, lambda c: c.slice, left=True)
    trend = _Column("TREND", _TREND + 2, lambda c: _trend(past, c.key, resource), left=True)
    extras = {
        "cpu": [
            slower,
            growth,
            wait,
            slice_,
            _Column("THROTTLED", 10, lambda c: milliseconds(c.cpu.throttled)),
            trend,
            _Column("WAITS MOST BEHIND", 26, _behind, left=True),
        ],
        "memory": [
            growth,
            slower,
            _Column("CACHE", 8, lambda c: size(c.memory.cache)),
            slice_,
            _Column("MEM 60m", 9, lambda c: growth_text(c.memory.growth_60m)),
            trend,
        ],
    }.get(resource, [slice_, trend])
    # The figure that the rows are sorted by must be in sight.
    first = [each for each in (wait, growth, slower) if each.sort == sort]
    extras = first + [each for each in extras if each not in first]
    columns = [
        _Column("OVER", 8, lambda c: excess_text(resource, c.of(resource).overrun), sort="overrun"),
        _Column("USED", 8, lambda c: amount(resource, c.of(resource).used), sort="used"),
        _Column("REQUEST", 8, lambda c: request_text(c, resource)),
        _Column("ABOVE", 8, lambda c: above_text(c, resource), sort="above request"),
    ]
    for column in extras:
        if sum(each.width for each in (*columns, column)) <= room:
            columns.append(column)
    return columns


def table(
    past: Sequence[Frame],
    rows: Sequence[Consumer],
    cursor: int,
    resource: Resource,
    sort: str,
    width: int,
) -> Iterator[Content]:
    """The headings, and `rows` as the last of the frames has them."""
    report = past[-1].report
    columns = _columns(past, resource, sort, width - 2 - max(_NARROWEST_NAME, width // 4))
    name_width = min(width - 2 - sum(column.width for column in columns), _WIDEST_NAME)
    headings = [column.cell("▾" * (column.sort == sort) + column.heading) for column in columns]
    first = fit(styled("CONSUMER" + "▴" * (sort == "name")), name_width)
    yield line("  ", first, *headings).stylize(BOLD)
    slowed = {each.who.key for each in report.slowdowns}
    for number, c in enumerate(rows):
        tag = "gone" if c.gone else plight(c, report.harms)
        tag = tag or "slowed" * (c.key in slowed)
        tag = "culprit" if is_culprit(c, report.harms) else tag
        over = c.of(resource).overrun and worth_showing(report, pool_of(c), resource)
        style = (
            BAD
            if tag not in ("", "gone", "slowed")
            else WARN
            if over or tag == "slowed"
            else DIM * c.gone
        )
        row = line(
            "> " if number == cursor else "  ",
            _name(title(c), tag, name_width),
            *(column.cell(column.text(c)) for column in columns),
        )
        style += " reverse" * (number == cursor)
        yield fit(row, width).stylize(style.strip()) if style else row


def _name(name: str, tag: str, width: int) -> Content:
    """A long name loses its middle, since replicas differ only at the end."""
    suffix = f" ({tag})" if tag else ""
    room = max(width - len(suffix), 8)
    shown = styled(name)
    if shown.cell_length > room:
        end = styled(name[-5:])
        shown = line(fit(shown, room - end.cell_length), end)
    return fit(line(shown, suffix), width)


def _behind(consumer: Consumer) -> str:
    worst = max(consumer.cpu.delayed_by, key=lambda delay: delay.waited, default=None)
    if worst is None or worst.waited < 0.001:
        return ""
    return "itself" if worst.key == consumer.key else title(worst)


def _trend(past: Sequence[Frame], key: str, resource: Resource) -> str:
    """Scaled to its own peak, or to a hundredth of the node so that noise stays flat."""
    seen = (frame.consumers.get(key) for frame in past[-_TREND:])
    used = [each.of(resource).used if each else None for each in seen]
    top = max([(past[-1].report.node.capacity.of(resource) or 0) / 100, *filter(None, used)]) or 1
    bars = (" " if each is None else BARS[max(math.ceil(each / top * 7), 1)] for each in used)
    return "".join(bars).rjust(_TREND)
