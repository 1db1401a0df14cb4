"""All of a page's charts, in which a workload has one colour and one entry in the legend."""

from collections.abc import Iterator, Mapping, Sequence
from xml.etree.ElementTree import Element

from allocwatch.model.budgets.node import RESOURCES, Resource
from allocwatch.model.samples.consumer_id import ConsumerId
from allocwatch.model.summary.series import Series, Track
from allocwatch.model.summary.summary import Summary
from allocwatch.views.names import workload_title
from allocwatch.views.report import wording
from allocwatch.views.report.chart import Chart
from allocwatch.views.report.markup import el
from allocwatch.views.text import amount

#: As many as page.css has.
_COLOURS = 10
_TRACKS: dict[Track, tuple[str, str]] = {
    "kubepods": ("Pods", "Allocatable"),
    "daemons": ("All daemons", "reserved"),
    "kube": ("Kubelet and runtime", "kube-reserved"),
    "system": ("System daemons", "system-reserved"),
}
_KEYS = {
    "mean": "everyone else",
    "peak": "peak",
    "budget": "budget",
    "overrun": "overrun",
    "incident": "kill or eviction",
}

Makeup = Sequence[tuple[ConsumerId, Sequence[float]]]


def charts(summary: Summary, series: Mapping[tuple[Track, Resource], Series]) -> Iterator[Element]:
    # CPU beside memory for each track. Storage and PIDs appear only if they were overrun.
    shown = [(track, resource) for track in _TRACKS for resource in RESOURCES[:2]]
    shown += dict.fromkeys(
        ("kubepods" if episode.pool == "pods" else "daemons", episode.resource)
        for episode in summary.episodes
        if episode.resource in RESOURCES[2:]
    )
    makeups = {key: series[key].makeup() for key in shown}
    names = _names(summary, list(makeups.values()))
    colours = {name: place for place, name in enumerate(names)}
    users = (el("span", el(f"i.user{place}"), name) for name, place in colours.items())
    keys = (el("span", el(f"i.{key}"), text) for key, text in _KEYS.items())
    yield el("p.legend.shared", *users, *keys)
    figures = (_figure(summary, *key, series[key], makeups[key], colours) for key in shown)
    yield el("div.charts", *figures)
    yield el("p.quiet", " ".join(wording.remarks(summary)))


def _names(summary: Summary, makeups: Sequence[Makeup]) -> list[str]:
    """Culprits and suspects get a colour first, and then each chart's largest in turn."""
    accused = {each.who.group for each in summary.evidence}
    ranked = sorted(
        (who.group not in accused, place, workload_title(who))
        for makeup in makeups
        for place, (who, _) in enumerate(makeup)
    )
    return list(dict.fromkeys(name for _, _, name in ranked))[:_COLOURS]


def _figure(
    summary: Summary,
    track: Track,
    resource: Resource,
    series: Series,
    makeup: Makeup,
    colours: Mapping[str, int],
) -> Element:
    who, budget = _TRACKS[track]
    label = f"{who}: {wording.RESOURCE_NAMES[resource]}"
    if not (whole := series.whole):
        return el("figure.absent", el("figcaption", el("b", label), el("span", "not measured")))
    figures = (
        f"mean {amount(resource, whole.mean)}, peak {amount(resource, whole.peak)}, "
        f"{budget} {wording.figure(resource, whole.budget)}"
    )
    over = [el("em.tag.over", f"over for {wording.time_over(whole)}")] if whole.seconds_over else []
    layers = [(colours[n], use) for each, use in makeup if (n := workload_title(each)) in colours]
    height = 110 if track in ("kube", "system") else 170
    chart = Chart(summary, resource, series.points(), height, layers)
    caption = el("figcaption", el("b", label), *over, el("span", figures))
    return el("figure", caption, chart.svg(f"{label}, {figures}"))
