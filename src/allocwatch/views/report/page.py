"""A summary as one HTML page that has no script and loads nothing."""

from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files
from xml.etree.ElementTree import Element, tostring

from allocwatch.model.budgets.node import RESOURCES, Resource
from allocwatch.model.summary.happenings import Outline, Tone, outline
from allocwatch.model.summary.series import Series, Track
from allocwatch.model.summary.summary import Found, Overrun, Summary
from allocwatch.model.summary.topics import Briefing, briefing
from allocwatch.views.report import wording
from allocwatch.views.report.brief import Brief, again, briefs
from allocwatch.views.report.charts import charts
from allocwatch.views.report.happenings import Told
from allocwatch.views.report.headline import headline
from allocwatch.views.report.markup import el
from allocwatch.views.report.timeline import timeline
from allocwatch.views.text import COMMAND
from allocwatch.views.times import zone

#: By this a page of ours is known, and may be replaced.
OPENING = "<!DOCTYPE html>\n<!-- allocwatch report -->\n"
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_MAX_OPEN = 8
_KEY_LINES = ("Suspect", "Inside", "Setting", "Again", "Do")
_TONES: dict[Tone, str] = {
    "harm": "It hurt",
    "shortage": "Shortage",
    "near-miss": "Near miss",
    "slowed": "Slowed",
    "over": "Over budget",
    "unknown": "Unknown",
    "ok": "Within budget",
}


def render(summary: Summary, series: Mapping[tuple[Track, Resource], Series]) -> str:
    outlined = outline(summary)
    briefed = briefing(summary, outlined)
    stories = briefs(summary, outlined, briefed)
    body = el(
        "main",
        el("p.brand", "allocwatch report"),
        el("h1", wording.subject(summary)),
        el("p.quiet", _machine(summary) + wording.coverage(summary)),
        el(
            f"section.verdict.{outlined.tone}",
            el("h2", _TONES[outlined.tone]),
            *_contents(summary, outlined, briefed, stories),
        ),
        _section("What happened, gravest first", *timeline(summary), *_stories(summary, stories)),
        _section("Use against budget", *charts(summary, series)),
        _section("Audit", *_findings(summary)),
        _folded(f"Episodes of overrun ({len(summary.episodes)})", *_episodes(summary)),
        _folded(f"Starved of CPU ({len(summary.starved or ())})", _starved(summary)),
        *([_section("Notes", _list(list(dict.fromkeys(summary.notes))))] if summary.notes else []),
    )
    return document(f"{wording.subject(summary)} - allocwatch report", body)


def document(title: str, body: Element) -> str:
    style = Element("style")
    style.text = files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    head = el(
        "head",
        el("meta", charset="utf-8"),
        el("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        el("meta", name="viewport", content="width=device-width, initial-scale=1"),
        el("title", title),
        style,
    )
    page = el("html", head, el("body", body), lang="en")
    return OPENING + tostring(page, encoding="unicode", method="html") + "\n"


def _machine(summary: Summary) -> str:
    node = summary.node
    sizes = (wording.figure(r, value) for r in RESOURCES[:2] if (value := node.capacity.of(r)))
    facts = ", ".join(filter(None, (node.pool, node.instance_type, *sizes)))
    return f"{facts}. " if facts else ""


def _section(heading: str, *children: Element) -> Element:
    return el("section", el("h2", heading), *children)


def _folded(heading: str, *children: Element) -> Element:
    return el("details", el("summary", heading), *children)


def _list(lines: Sequence[str]) -> Element:
    return el("ul", *(el("li", line) for line in lines))


def _episodes(summary: Summary) -> Iterator[Element]:
    if not summary.episodes:
        yield el("p.quiet", "None.")
        return
    heads = (
        f"Start ({zone(summary.start)})",
        "Length",
        "Budget",
        "Peak overrun",
        "Verdict",
        "Who, and mean part",
    )
    rows = (_episode(summary, episode) for episode in summary.episodes)
    table = el("table", el("tr", *(el("th", head) for head in heads)), *rows)
    yield el("div.scroll", table)
    if any(episode.ongoing for episode in summary.episodes):
        yield el("p.quiet", "+ was still going on when the recording ended.")
    if omitted := summary.omitted["episodes"]:
        yield el("p.quiet", f"{omitted} lesser episodes are left out.")


def _episode(summary: Summary, episode: Overrun) -> Element:
    verdict = wording.outcome(episode)
    return el(
        "tr",
        el("td", wording.when(summary, episode.start)),
        el("td", wording.length(episode)),
        el("td", f"{episode.pool}, {wording.RESOURCE_NAMES[episode.resource]}"),
        el("td", wording.figure(episode.resource, episode.peak)),
        el("td", el(f"em.tag.{verdict}", verdict)),
        el(
            "td.who",
            *(el("div", part) for part in wording.parts(episode)),
            *(el("div.quiet", harm) for harm in (*wording.harms(episode), *wording.waits(episode))),
        ),
    )


def _starved(summary: Summary) -> Element:
    if not summary.starved:
        return el("p.quiet", wording.NO_WAITS if summary.starved is None else "Nobody.")
    return _list([wording.starvation(summary, each) for each in summary.starved])


def _contents(
    summary: Summary, outlined: Outline, briefed: Briefing, stories: Sequence[Brief]
) -> Iterator[Element]:
    """A link to each story."""
    links = [
        el("li", _time(summary, first), " ", el("a", first.gist, href=f"#story-{number}"))
        for number, first in enumerate((each.times[0] for each in stories), 1)
    ]
    yield from [el("ul", *links[:_MAX_OPEN])] if links else []
    if rest := links[_MAX_OPEN:]:
        yield _folded(wording.counted(len(rest), "lesser one"), el("ul", *rest))
    overruns = [wording.told(summary, summary.episodes[n]) for n in briefed.untold_overruns]
    yield from (el("p", text) for text in (overruns if links else headline(summary, outlined)))


def _time(summary: Summary, told: Told) -> Element:
    happening = told.happening
    warning = happening.slowed or happening.near_misses or happening.kind == "shortage"
    tone = "harm" if happening.hurt else "over" if warning else "info"
    return el(f"em.tag.{tone}", wording.when(summary, told.time))


def _stories(summary: Summary, stories: Sequence[Brief]) -> Iterator[Element]:
    if not stories:
        yield el("p.quiet", wording.NOTHING)
    articles = [_story(summary, each, number) for number, each in enumerate(stories, 1)]
    yield from articles[:_MAX_OPEN]
    # A browser opens this when a link leads into it.
    if rest := articles[_MAX_OPEN:]:
        yield _folded(wording.counted(len(rest), "lesser one"), *rest)
    if omitted := wording.left_out(summary):
        yield el("p.quiet", f"{omitted} more are left out.")


def _story(summary: Summary, story: Brief, number: int) -> Element:
    first, *others = story.times
    lines = [*story.causes, *([again(summary, others)] if others else []), *story.todo]
    each_time = (
        el("div", el("h4", _time(summary, e), " ", e.headline), *map(_detail, e.details))
        for e in story.times
    )
    return el(
        "article",
        el("h3", _time(summary, first), " ", first.short),
        *map(_detail, lines),
        _folded("In detail", *each_time),
        id=f"story-{number}",
    )


def _detail(line: str) -> Element:
    if line.startswith(COMMAND):
        return el("pre", line.removeprefix(COMMAND))
    label, _, text = line.partition(": ")
    return el("p.key", el("b", f"{label}: "), text) if label in _KEY_LINES else el("p", line)


def _findings(summary: Summary) -> Iterator[Element]:
    if not summary.findings:
        yield el("p.quiet", wording.NO_AUDIT if summary.findings is None else "No findings.")
    findings = summary.findings or ()
    yield from (_finding(summary, each) for each in findings if each.severity != "info")
    if rest := [_finding(summary, each) for each in findings if each.severity == "info"]:
        yield _folded(f"For information ({len(rest)})", *rest)


def _finding(summary: Summary, found: Found) -> Element:
    severity = el(f"em.tag.{found.severity}", found.severity)
    return el(
        "article",
        el("h3", severity, " ", found.id, wording.standing(summary, found)),
        el("p", found.message),
        el("p", el("b", "Fix: "), found.fix),
    )
