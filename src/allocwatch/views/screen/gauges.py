"""Each slice against its budget: the figures, a gauge and a sparkline."""

import math
from collections.abc import Iterator, Sequence

from textual.content import Content

from allocwatch.model.budgets.node import Resource
from allocwatch.model.report import Report, Share
from allocwatch.model.samples.consumer_id import SLICES
from allocwatch.views.screen.frames import BOTH, Frame
from allocwatch.views.screen.styles import BAD, BOLD, DIM, GOOD, WARN, line, spread, styled
from allocwatch.views.text import amount

BARS = " ▁▂▃▄▅▆▇█"
_FIGURES = "{:<9}{:>7} {:>7} {:>7} "
_FIGURES_WIDTH, _STATE_WIDTH = 33, 11
_STYLES = {"ok": GOOD, "covered": GOOD, "borrowing": WARN, "over": BAD, "harm": BAD, "unknown": DIM}


def gauges(frame: Frame, resource: Resource, width: int, tall: bool) -> Iterator[Content]:
    """`tall` gives each sparkline two rows, with the budget as the line between them."""
    room = width - _FIGURES_WIDTH - _STATE_WIDTH - 2
    gauge_width = max(min(room // 2, 36), 6)
    spark_width = max(room - gauge_width, 1)
    trend = frame.trend[-spark_width:]
    span = "last " * (spark_width > 20) + _duration(sum(point.interval for point in trend))
    yield line(
        styled(_FIGURES.format("SLICE", "USED", "BUDGET", "OVER") + " " * _STATE_WIDTH, BOLD),
        styled(f"{'budget┃':>{_mark(gauge_width) + 1}}".ljust(gauge_width + 2), DIM),
        spread(styled(f"{'_' if tall else '▄'}=budget", DIM), styled(span, DIM), spark_width),
    )
    capacity = frame.report.node.capacity.of(resource)
    for name in (*SLICES, BOTH):
        shares = [point.shares[name, resource] for point in trend]
        share, state = shares[-1], _state(frame.report, name, resource, shares[-1])
        style = _STYLES[state] if state != "unknown" or not share.overrun else WARN
        over = "-" if share.overrun == 0 else amount(resource, share.overrun)
        figures = (amount(resource, share.used), amount(resource, share.budget), over)
        *upper, lower = sparkline(shares, spark_width, tall, WARN if resource == "cpu" else BAD)
        yield from (line(" " * (width - spark_width), row) for row in upper)
        yield line(
            styled(_FIGURES.format(name, *figures), BOLD if share.overrun else ""),
            styled(f" {state}".ljust(_STATE_WIDTH), style),
            gauge(share, capacity, gauge_width, style),
            "  ",
            lower,
        )


def _state(report: Report, name: str, resource: Resource, share: Share) -> str:
    if resource == "cpu":
        meant = SLICES[1:] if name == BOTH else (name,)
        verdicts = {s.cpu.verdict for each, s in report.slices.items() if each in meant}
        if worst := next((v for v in ("harm", "unknown", "borrowing") if v in verdicts), None):
            return worst
    if share.overrun is None:
        return "unknown"
    if share.overrun:
        return "over"
    # The kubelet subtracts the sum of the reservations, so one slice can use the other's.
    return "covered" if share.budget is not None and (share.used or 0) > share.budget else "ok"


def _mark(width: int) -> int:
    return (width - 1) * 2 // 3


def gauge(share: Share, capacity: float | None, width: int, style: str) -> Content:
    """The budget stands at two thirds. Where it is 0 or unknown, the scale is the capacity."""
    if share.used is None:
        return styled("not measured"[:width].ljust(width), DIM)
    mark = _mark(width) if share.budget else 0
    if share.budget:
        cells = share.used / share.budget * mark
    else:
        cells = share.used / capacity * (width - 1) if capacity else 0
    # Rounding up puts any excess past the mark; the margin is for the floats' own error.
    filled = math.ceil(cells - 1e-9)
    bar = line(styled("■" * min(filled, width - 1), style), styled("·" * (width - 1 - filled), DIM))
    if filled >= width:
        bar = line(bar[:-1], styled("»", style))
    return line(bar[:mark], " " if share.budget is None else styled("┃", BOLD), bar[mark:])


def sparkline(shares: Sequence[Share], width: int, tall: bool, over_style: str) -> list[Content]:
    """The lower half of the height is the budget, and the upper half holds any excess."""
    half = 8 if tall else 4
    peak = max((share.used or 0 for share in shares), default=0)
    marked = "_" if shares[-1].budget else " "
    upper, lower = (
        [styled(marked * (width - len(shares)), DIM)],
        [styled(" " * (width - len(shares)))],
    )
    for share in shares:
        level = _level(share, peak, half)
        style = over_style if share.overrun else DIM if share.overrun is None else GOOD
        lower.append(styled(BARS[min(level, 8)], style))
        upper.append(styled(BARS[level - 8], style) if level > 8 else styled(marked, DIM))
    return [line(*upper), line(*lower)] if tall else [line(*lower)]


def _level(share: Share, peak: float, half: int) -> int:
    used, budget = share.used, share.budget
    if not used:
        return 0 if used is None else 1
    if not budget:
        return math.ceil(used / peak * 2 * half)
    if used <= budget:
        return math.ceil(used / budget * half)
    return half + math.ceil((used - budget) / max(peak - budget, budget) * half)


def _duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"
