"""The top and the bottom of the screen: the verdict, and how far it can be trusted right now."""

from textual.content import Content

from allocwatch.model.budgets.node import RESOURCES, Resource
from allocwatch.model.report import Report
from allocwatch.model.summary.happenings import beside_harms
from allocwatch.model.summary.stories import stories
from allocwatch.model.totals.episodes import POOLS, worth_showing
from allocwatch.views.screen.playhead import Playhead
from allocwatch.views.screen.styles import (
    ACCENT,
    BAD,
    BOLD,
    DIM,
    GOOD,
    WARN,
    chip,
    clock,
    fit,
    line,
    styled,
    wrap,
)
from allocwatch.views.stream import notes
from allocwatch.views.text import plain
from allocwatch.views.verdict import pool_share, verdict


def headline(playhead: Playhead, report: Report, width: int, most: int) -> list[Content]:
    # An old "OK" must not pass for the present.
    dead = not playhead.frames.recorded and (playhead.silence or playhead.frames.ended)
    word, style = ("STALE", BAD) if dead else _badge(report)
    lead = line(chip(f"{word:^5}", style), " ")
    rows = wrap(verdict(report), width, lead, DIM if dead else BOLD)
    if len(rows) > most:
        more = styled("… (all under 4)", DIM)
        rows[most - 1 :] = [line(rows[most - 1].truncate(width - more.cell_length), more)]
    return rows


def overrun_resources(report: Report) -> set[Resource]:
    return {
        resource
        for pool in POOLS
        for resource in RESOURCES
        if pool_share(report, pool, resource).overrun and worth_showing(report, pool, resource)
    }


def _badge(report: Report) -> tuple[str, str]:
    burst = report.slices["kubepods"].cpu.burst
    if any(outage.state != "restarted" for outage in report.outages):
        return "DOWN", BAD
    if report.harms or any(story.gravity for story in stories(report.incidents)):
        return "HARM", BAD
    if report.faults:
        return "FAULT", BAD
    short = report.shortages or report.node.pressures
    if short or report.machine.headroom.low or report.machine.memory_trend:
        return "LOW", BAD
    if beside_harms(report):
        return "SLOW", WARN
    if overrun_resources(report):
        return "OVER", WARN
    if burst and burst.consumers:
        return "BURST", WARN
    judged = (pool_share(report, pool, each).overrun for pool in POOLS for each in RESOURCES[:2])
    return ("OK", GOOD) if 0 in judged else ("?", "")


def alarm(playhead: Playhead, width: int) -> list[Content]:
    """Why no newer report is coming, if none is."""
    frames = playhead.frames
    if frames.error and (playhead.finished or not frames.recorded):
        text = plain(str(frames.error) or repr(frames.error))
        return wrap(text, width, line(chip("ERROR", BAD), " "), BAD)[:4]
    if playhead.silence:
        return [styled(f"No sample has come for {playhead.silence} s.", f"{BAD} {BOLD}")]
    return []


def state(playhead: Playhead) -> Content:
    frames = playhead.frames
    if playhead.finished:
        return chip("END OF RECORDING", ACCENT) if frames.recorded else chip("FEED ENDED", BAD)
    if playhead.seeking:
        return chip("SKIPPING", ACCENT)
    if playhead.paused:
        return chip("REPLAY PAUSED" if frames.recorded else f"PAUSED, {playhead.newer} newer", WARN)
    if frames.recorded:
        return chip(f"REPLAY {playhead.speed}/s", ACCENT)
    return chip("STALE", BAD) if playhead.silence else chip("LIVE", GOOD)


def status(playhead: Playhead, report: Report, origin: str, width: int) -> Content:
    """`origin` names the agent or the recording."""
    left = line(
        state(playhead),
        line(" ", chip("DEMO", "ansi_magenta")) if report.demo else "",
        f" {clock(report.time, dated=playhead.frames.recorded)}  source ",
        styled(report.source, "" if report.source == "bpf" else f"{WARN} {BOLD}"),
    )
    place = "real processes, made-up node" if report.demo else report.node.name
    return fit(
        line(left, "  ", styled(plain("  ".join(filter(None, (place, origin)))), DIM)), width
    )


def caveat(report: Report) -> list[Content]:
    """The first of what is broken or missing, on one line."""
    found = [*map(plain, report.problems.values()), *notes(report)]
    if not found:
        return []
    return [line(styled("note: ", WARN), styled(found[0], WARN if report.problems else DIM))]


def hints(*keys: str) -> Content:
    pairs = (each.partition(" ") for each in keys)
    return line(*(line(styled(key, f"{ACCENT} {BOLD}"), f" {text}  ") for key, _, text in pairs))
