"""What the user has chosen to see, and the screen that follows from it."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from textual.content import Content

from allocwatch.model.budgets.node import Resource
from allocwatch.model.report import Consumer
from allocwatch.model.samples.consumer_id import ConsumerId
from allocwatch.model.samples.processes import Breakdown
from allocwatch.model.summary.stories import stories
from allocwatch.views.screen import pages, status
from allocwatch.views.screen.detail import LABELS, detail
from allocwatch.views.screen.frames import Frame
from allocwatch.views.screen.gauges import gauges
from allocwatch.views.screen.playhead import Playhead
from allocwatch.views.screen.styles import ACCENT, BAD, BLANK, DIM, chip, fit, line, rule, styled
from allocwatch.views.screen.table import ranked, table
from allocwatch.views.stream import machine_lines, notes
from allocwatch.views.text import plain
from allocwatch.views.verdict import troubles

TABS = ("Consumers", "Incidents", "Audit", "Notes")
#: From this many rows there is room for two-row sparklines, and for gauges above every page.
_TALL = 36
#: Which of the node's lines go with which resource.
_MACHINE_LINES = {
    "cpu": ("cpu",),
    "memory": ("memory",),
    "ephemeral-storage": ("storage", "disk"),
    "pid": ("pids",),
}


@dataclass
class Layout:
    playhead: Playhead
    origin: str = ""
    resource: Resource = "cpu"
    sort: str = "overrun"
    wanted: str = ""
    typing: bool = False
    tab: str = TABS[0]
    helping: bool = False
    #: The key that the cursor follows. With None it stays on the first row, whoever that is.
    selected: str | None = None
    opened: ConsumerId | None = None
    inside: Breakdown | str = ""
    #: As last drawn: the rows in order, the cursor among them, and how many lines a page has.
    rows: list[Consumer] = field(default_factory=list)
    cursor: int = 0
    page: int = 1
    #: The first line in sight, of a page of text and of the table.
    scroll: int = 0
    _first_row: int = 0
    #: The verdict's place only grows, so that what is below it does not jump about.
    _verdict_height: int = 2

    @property
    def listing(self) -> bool:
        return self.tab == TABS[0] and not (self.helping or self.opened)

    def move(self, by: int) -> None:
        if not self.listing:
            self.scroll = max(self.scroll + by, 0)
        elif self.rows:
            self.cursor = min(max(self.cursor + by, 0), len(self.rows) - 1)
            self.selected = self.rows[self.cursor].key if self.cursor else None

    def draw(self, width: int, height: int) -> list[Content]:
        frame = self.playhead.frame
        if frame is None:
            return [
                styled("Waiting for the first two samples...", DIM),
                BLANK,
                status.hints("q quit"),
            ]
        most = max(height // 4, 2)
        top = status.headline(self.playhead, frame.report, width, most)
        self._verdict_height = min(max(self._verdict_height, len(top)), most)
        top += [BLANK] * (self._verdict_height - len(top))
        top += status.alarm(self.playhead, width)
        if self.listing or height >= _TALL:
            top += self._slices(frame, width, height >= _TALL)
        bottom = [status.status(self.playhead, frame.report, self.origin, width), self._hints()]
        if self.listing:
            bottom[:0] = [*_latest(frame, width, height), *status.caveat(frame.report)]
        room = max(height - len(top) - len(bottom) - 1, 2)
        body, place = (self._table if self.listing else self._page)(frame, width, room)
        body += [BLANK] * (room - len(body))
        lines = [*top, rule(self._tabs(frame), styled(place, DIM), width), *body, *bottom]
        return [fit(each, width) for each in lines]

    def _slices(self, frame: Frame, width: int, tall: bool) -> list[Content]:
        over = status.overrun_resources(frame.report)
        resources = _choices(
            (label + " (over)" * (each in over), each == self.resource)
            for each, label in LABELS.items()
        )
        topic = _MACHINE_LINES[self.resource]
        node = [text for text in machine_lines(frame.report) if text.startswith(topic)]
        return [
            rule(resources, BLANK, width),
            *gauges(frame, self.resource, width, tall),
            *(styled(text, DIM) for text in node),
            *[BLANK] * tall,
        ]

    def _tabs(self, frame: Frame) -> Content:
        findings = frame.report.findings
        told = len(troubles(frame.report)) + len(stories(frame.incidents))
        counts = (0, told, len(findings or ()), len(notes(frame.report)))
        return _choices(
            (f"{number} {tab}" + f" ({count})" * bool(count), tab == self.tab and not self.helping)
            for number, (tab, count) in enumerate(zip(TABS, counts, strict=True), 1)
        )

    def _table(self, frame: Frame, width: int, room: int) -> tuple[list[Content], str]:
        self.rows = rows = ranked(frame.report, self.resource, self.sort, self.wanted)
        lost = min(self.cursor, len(rows) - 1) if self.selected and rows else 0
        self.cursor = next((i for i, c in enumerate(rows) if c.key == self.selected), lost)
        self.page = page = room - 1
        first = min(max(self._first_row, self.cursor - page + 1), self.cursor, len(rows) - page)
        self._first_row = first = max(first, 0)
        past, in_sight = self.playhead.past(), rows[first : first + page]
        body = list(table(past, in_sight, self.cursor - first, self.resource, self.sort, width))
        if not rows:
            why = "Nothing matches the filter. Esc clears it." if self.wanted else "No consumer."
            return [*body, styled(f"  {why}", DIM)], ""
        return body, f"{self.cursor + 1}/{len(rows)}"

    def _page(self, frame: Frame, width: int, room: int) -> tuple[list[Content], str]:
        if self.helping:
            lines = list(pages.help_(width))
        elif self.opened:
            lines = list(detail(frame, self.opened, self.inside, width))
        elif self.tab == "Incidents":
            lines = [
                *pages.going_on(frame.report, width),
                *pages.incidents(frame.incidents, frame.evidence, width),
            ]
        else:
            page = pages.audit if self.tab == "Audit" else pages.node_notes
            lines = list(page(frame.report, width))
        while lines and not lines[-1]:
            lines.pop()
        self.page, self.scroll = room, max(min(self.scroll, len(lines) - room), 0)
        below = len(lines) - self.scroll - room
        place = f"↓ {below} more" if below > 0 else "↑ more" * bool(self.scroll)
        return lines[self.scroll : self.scroll + room], place

    def _hints(self) -> Content:
        if self.typing:
            return chip("filter")
        playhead = self.playhead
        keys = ["Space resume" if playhead.paused else "Space pause"]
        if playhead.paused or playhead.frames.recorded:
            keys += ["←→ step", "n next"]
        if not self.listing:
            keys = ["Esc back", "↑↓ scroll", *keys]
        elif self.wanted:
            shown = fit(styled(f"filter: {plain(self.wanted)}"), 26).plain.rstrip()
            return line(
                chip(shown), " ", status.hints("Esc clear", "Enter open", "? help", "q quit")
            )
        else:
            keys = ["Enter open", "r resource", *["s sort", "/ filter"] * (len(keys) == 1), *keys]
        return status.hints(*keys, "? help", "q quit")


def _choices(labels: Iterable[tuple[str, bool]]) -> Content:
    return line(
        *(styled(f"[{text}]", f"{ACCENT} bold") if on else f" {text} " for text, on in labels)
    )


def _latest(frame: Frame, width: int, height: int) -> list[Content]:
    """The gravest of the newest incidents stay in sight below the consumers."""
    if not frame.incidents:
        return []
    if height < _TALL:
        # Left unwrapped, so that the cut shows.
        return [next(pages.incidents(frame.incidents[-8:], frame.evidence, 10 * width))]
    lines = list(pages.incidents(frame.incidents[-8:], frame.evidence, width))[: height // 6]
    return [rule(styled(" Latest incidents ", BAD), BLANK, width), *lines]
