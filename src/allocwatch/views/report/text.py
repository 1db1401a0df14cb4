"""All of a summary as text."""

from collections.abc import Iterator

from allocwatch.model.summary.happenings import Outline, outline
from allocwatch.model.summary.summarizer import episode_gravity
from allocwatch.model.summary.summary import Summary
from allocwatch.views.columns import columns
from allocwatch.views.report import wording
from allocwatch.views.report.happenings import happenings
from allocwatch.views.report.headline import headline
from allocwatch.views.text import amount, plain, wrapped

_MAX_ROWS = 30
_REST = "; -o json and --html list more"


def render(summary: Summary) -> str:
    outlined = outline(summary)
    blocks = [
        [wording.subject(summary), wording.coverage(summary)],
        [_wrapped(sentence) for sentence in headline(summary, outlined)],
        ["WHAT HAPPENED, GRAVEST FIRST", *_happenings(summary, outlined)],
        [*_use(summary), *map(_wrapped, wording.remarks(summary))],
        ["EPISODES", *_episodes(summary)],
        ["STARVED OF CPU", *_starved(summary)],
        ["AUDIT", *_findings(summary)],
        [_wrapped(f"Note: {note}") for note in dict.fromkeys(summary.notes)],
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _wrapped(text: str, indent: str = "") -> str:
    return "\n".join(wrapped(plain(text), 80, indent))


def _use(summary: Summary) -> Iterator[str]:
    rows = [("", "SLICE", "MEAN", "PEAK", "BUDGET", "TIME OVER")]
    for track, resource, whole in wording.measured(summary):
        figures = (whole.mean, whole.peak, whole.budget) if whole else (None, None, None)
        mean, peak, budget = (amount(resource, each) for each in figures)
        over = wording.time_over(whole) if whole else "unknown"
        label = f"  {track}" if track in ("kube", "system") else track
        first = wording.RESOURCE_NAMES[resource]
        rows.append((first, label, mean, peak, budget, over))
    return columns(rows, right=(2, 3, 4))


def _episodes(summary: Summary) -> Iterator[str]:
    shown = sorted(summary.episodes, key=episode_gravity, reverse=True)[:_MAX_ROWS]
    shown.sort(key=lambda episode: episode.start)
    if not shown:
        yield "  none"
        return
    rows = [("  START", "LENGTH", "BUDGET", "PEAK", "VERDICT", "WHO, AND MEAN PART")]
    for episode in shown:
        first, *others = [*wording.parts(episode), *wording.harms(episode)] or [""]
        rows.append(
            (
                f"  {wording.when(summary, episode.start)}",
                wording.length(episode),
                f"{episode.pool} {wording.RESOURCE_NAMES[episode.resource]}",
                amount(episode.resource, episode.peak),
                wording.outcome(episode),
                first,
            )
        )
        rows += [("", "", "", "", "", other) for other in others]
    yield from columns(rows, right=(3,))
    if any(episode.ongoing for episode in shown):
        yield "  + was still going on when the recording ended"
    if more := len(summary.episodes) + summary.omitted["episodes"] - len(shown):
        yield f"  and {more} lesser ones{_REST}"


def _starved(summary: Summary) -> Iterator[str]:
    if not summary.starved:
        yield "  " + (wording.NO_WAITS if summary.starved is None else "nobody")
        return
    for each in summary.starved[:_MAX_ROWS]:
        yield _wrapped(wording.starvation(summary, each), "  ")
    if len(summary.starved) > _MAX_ROWS:
        yield f"  and {len(summary.starved) - _MAX_ROWS} more{_REST}"


def _happenings(summary: Summary, outlined: Outline) -> Iterator[str]:
    found = happenings(summary, outlined)
    if not found:
        yield f"  {wording.NOTHING}"
    for each in found[:_MAX_ROWS]:
        yield _wrapped(f"{wording.when(summary, each.time)} {each.headline}", "  ")
        yield from (_wrapped(detail, "      ") for detail in each.details)
    if more := len(found[_MAX_ROWS:]) + wording.left_out(summary):
        yield f"  and {more} more{_REST}"


def _findings(summary: Summary) -> Iterator[str]:
    if not summary.findings:
        yield "  " + (wording.NO_AUDIT if summary.findings is None else "no findings")
    for found in summary.findings or ():
        yield f"  {found.severity.upper()} {plain(found.id)}{wording.standing(summary, found)}"
        yield _wrapped(found.message, "    ")
        yield _wrapped(f"Fix: {found.fix}", "    ")
