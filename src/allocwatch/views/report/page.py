"""A summary as one HTML page that has no script and loads nothing."""

from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files
from xml.etree.ElementTree import Element, tostring

from allocwatch.model.budgets.node import RESOURCES, Resource
from allocwatch.model.summary.happenings import Outline, Tone, outline
from allocwatch.model.summary.series import Series, Track
from allocwatch.model.summary.summary import Overrun, Summary
from allocwatch.views.names import workload_title
from allocwatch.views.report import wording
from allocwatch.views.report.chart import Chart
from allocwatch.views.report.happenings import happenings
from allocwatch.views.report.headline import headline
from allocwatch.views.report.markup import el
from allocwatch.views.report.timeline import timeline
from allocwatch.views.text import amount

#: By this a page of ours is known, and may be replaced.
OPENING = "<!DOCTYPE html>\n<!-- allocwatch report -->\n"
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_TONES: dict[Tone, str] = {
    "harm": "It hurt",
    "slowed": "Slowed",
    "over": "Over budget",
    "unknown": "Unknown",
    "ok": "Within budget",
}
_TRACKS: dict[Track, tuple[str, str]] = {
    "kubepods": ("Pods", "Allocatable"),
    "daemons": ("All daemons", "reserved"),
    "kube": ("Kubelet and runtime", "kube-reserved"),
    "system": ("System daemons", "system-reserved"),
}
_KEYS = {
    "mean": "use that has no name below",
    "peak": "peak",
    "budget": "budget",
    "overrun": "overrun",
    "incident": "kill or eviction",
}


def render(summary: Summary, series: Mapping[tuple[Track, Resource], Series]) -> str:
    style = Element("style")
    style.text = files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    head = el(
        "head",
        el("meta", charset="utf-8"),
        el("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        el("meta", name="viewport", content="width=device-width, initial-scale=1"),
        el("title", f"{wording.subject(summary)} - allocwatch report"),
        style,
    )
    outlined = outline(summary)
    tone, sentences = outlined.tone, headline(summary, outlined)
    body = el(
        "main",
        el("p.brand", "allocwatch report"),
        el("h1", wording.subject(summary)),
        el("p.quiet", _machine(summary) + wording.coverage(summary)),
        el(f"section.verdict.{tone}", el("h2", _TONES[tone]), *(el("p", s) for s in sentences)),
        _section(
            "What happened, gravest first", *timeline(summary), *_happenings(summary, outlined)
        ),
        _section("Use against budget", *_charts(summary, series)),
        _section("Episodes", *_episodes(summary)),
        _section("Starved of CPU", _starved(summary)),
        _section("Audit", *_findings(summary)),
        *([_section("Notes", _list(summary.notes))] if summary.notes else []),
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


def _list(lines: Sequence[str]) -> Element:
    return el("ul", *(el("li", line) for line in lines))


def _charts(summary: Summary, series: Mapping[tuple[Track, Resource], Series]) -> Iterator[Element]:
    yield el("p.legend", *(el("span", el(f"i.{key}"), text) for key, text in _KEYS.items()))
    # CPU beside memory for each track. Storage and PIDs appear only if they were overrun.
    shown = [(track, resource) for track in _TRACKS for resource in RESOURCES[:2]]
    shown += dict.fromkeys(
        ("kubepods" if episode.pool == "pods" else "daemons", episode.resource)
        for episode in summary.episodes
        if episode.resource in RESOURCES[2:]
    )
    yield el("div.charts", *(_figure(summary, *key, series[key]) for key in shown))
    yield el("p.quiet", " ".join(wording.remarks(summary)))


def _figure(summary: Summary, track: Track, resource: Resource, series: Series) -> Element:
    who, budget = _TRACKS[track]
    label = f"{who}: {wording.RESOURCE_NAMES[resource]}"
    if not (whole := series.whole):
        return el("figure.absent", el("figcaption", el("b", label), el("span", "not measured")))
    figures = (
        f"mean {amount(resource, whole.mean)}, peak {amount(resource, whole.peak)}, "
        f"{budget} {wording.figure(resource, whole.budget)}"
    )
    over = [el("em.tag.over", f"over for {wording.time_over(whole)}")] if whole.seconds_over else []
    makeup, height = series.makeup(), 110 if track in ("kube", "system") else 170
    chart = Chart(summary, resource, series.points(), height, [use for _, use in makeup])
    users = [
        el("span", el(f"i.user{place}"), workload_title(who))
        for place, (who, _) in enumerate(makeup)
    ]
    return el(
        "figure",
        el("figcaption", el("b", label), *over, el("span", figures)),
        chart.svg(f"{label}, {figures}"),
        *([el("p.legend", *users)] if users else []),
    )


def _episodes(summary: Summary) -> Iterator[Element]:
    if not summary.episodes:
        yield el("p.quiet", "None.")
        return
    heads = ("Start (UTC)", "Length", "Budget", "Peak overrun", "Verdict", "Who, and mean part")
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


def _happenings(summary: Summary, outlined: Outline) -> Iterator[Element]:
    found = happenings(summary, outlined)
    if not found:
        yield el("p.quiet", "No kill, eviction, slowdown, harm or outage was seen.")
    for each in found:
        tone = "harm" if each.happening.hurt else "over" if each.happening.slowed else "info"
        time = el(f"em.tag.{tone}", wording.when(summary, each.time))
        yield el("article", el("h3", time, " ", each.headline), *map(_detail, each.details))
    if omitted := wording.left_out(summary):
        yield el("p.quiet", f"{omitted} more are left out.")


def _detail(line: str) -> Element:
    label, _, text = line.partition(": ")
    return el("p.key", el("b", f"{label}: "), text) if label in ("Suspect", "Do") else el("p", line)


def _findings(summary: Summary) -> Iterator[Element]:
    if not summary.findings:
        yield el("p.quiet", wording.NO_AUDIT if summary.findings is None else "No findings.")
    for found in summary.findings or ():
        severity = el(f"em.tag.{found.severity}", found.severity)
        yield el(
            "article",
            el("h3", severity, " ", found.id, wording.standing(summary, found)),
            el("p", found.message),
            el("p", el("b", "Fix: "), found.fix),
        )
