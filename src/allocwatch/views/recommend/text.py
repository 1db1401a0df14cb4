"""A recommendation as text: the figures beside today's, the evidence, and what it costs."""

from collections.abc import Iterator

from allocwatch.model.advice.fit import Values
from allocwatch.model.advice.recommendation import SIZED, Recommendation
from allocwatch.model.advice.sizing import EVICTION_SECONDS, Spread
from allocwatch.model.budgets.kubelet import RESERVATIONS
from allocwatch.model.budgets.node import Resource
from allocwatch.model.budgets.providers import PROVIDERS
from allocwatch.views.columns import columns
from allocwatch.views.explain import wrapped
from allocwatch.views.names import listed
from allocwatch.views.recommend import effect, full_node
from allocwatch.views.recommend.forms import usual_form
from allocwatch.views.recommend.left_out import left_out
from allocwatch.views.recommend.words import figure, node_names
from allocwatch.views.text import plain
from allocwatch.views.times import duration

_DAY = 86400


def heading(advice: Recommendation) -> str:
    nodes = f"{len(advice.nodes)} nodes" if len(advice.nodes) > 1 else node_names(advice.nodes)
    who = f"{advice.group} ({nodes})" if advice.group else nodes
    if advice.cluster:
        who += f" in {advice.cluster}"
    if (cores := advice.capacity.cpu) and (memory := advice.capacity.memory):
        types = [each for each in advice.instance_types if each != advice.group]
        who += f", {cores:g} CPUs and {figure('memory', memory)}"
        who += f" ({listed(types)})" * bool(types)
    demo = "DEMO: real processes, made-up node. " if advice.demo else ""
    return plain(f"{demo}{who}, observed for {duration(advice.observed)}")


def refusal(advice: Recommendation) -> str:
    left = " is left, which" * (advice.usable < advice.observed)
    raises = advice.check.raises if advice.check else ()
    return {
        "too-short": (
            f"Too little data for a recommendation: {duration(advice.usable)}{left} is less than "
            f"--min-duration {duration(advice.min_duration)}. Observe for longer, or lower it."
        ),
        "unsafe": "No recommendation: with the measured figures, the audit would find this. "
        + " ".join(f"{each.id}: {each.message} {each.fix}" for each in raises)
        + " After that, ask again.",
        "unmeasured": "No recommendation: neither the daemons' CPU nor their memory was measured.",
        "too-large": "No recommendation. " + " ".join(full_node.no_room(advice)),
    }[advice.refusal or "unmeasured"]


def render(advice: Recommendation) -> str:
    blocks = [
        [heading(advice)],
        list(_settings(advice)) if advice.confident else [wrapped(refusal(advice))],
        [wrapped(line) for line in left_out(advice)],
        list(_evidence(advice)),
        [wrapped(line) for line in full_node.sized_for(advice)],
        [wrapped(effect.allocatable(name, fit)) for name, fit in advice.allocatable.items()]
        + [wrapped(line) for line in effect.contention(advice) if advice.confident]
        + [line for line in effect.commands(advice) if advice.confident],
        [wrapped(line) for line in effect.offenders(advice)],
        [wrapped(note, "Note: ") for note in notes(advice)],
        [usual_form(advice).rstrip()] if advice.confident else [],
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _settings(advice: Recommendation) -> Iterator[str]:
    def column(head: str, values: Values) -> list[str]:
        reserved = [figure(r, values.reserved(s).of(r)) for s in RESERVATIONS for r in SIZED]
        return [head, *reserved, figure("memory", values.eviction)]

    assert advice.recommended
    labels = [f"{which}-reserved {resource}" for which in RESERVATIONS for resource in SIZED]
    table = [
        ["SETTING", *labels, "eviction memory.available"],
        column("NOW", advice.current),
        column("RECOMMENDED", advice.recommended),
    ]
    if advice.provider and advice.provider_default:
        table.append(column(PROVIDERS[advice.provider].title, advice.provider_default))
    return columns(list(zip(*table, strict=True)), right=(1, 2, 3))


def _spreads(advice: Recommendation) -> Iterator[tuple[str, Resource, Spread | None, str]]:
    for which, spreads in advice.evidence.items():
        for resource, spread in spreads.items():
            yield (
                f"{which} {resource}",
                resource,
                spread,
                "waited" if resource == "cpu" else "kernel",
            )
    yield f"pod growth in {EVICTION_SECONDS} s", "memory", advice.growth, ""


def _evidence(advice: Recommendation) -> Iterator[str]:
    several = len(advice.nodes) > 1
    rows = [["MEASURED", "P50", "P95", "P99", "PEAK", "PEAK PART", "ON NODE" * several]]
    for label, resource, spread, part in _spreads(advice):
        if not spread:
            rows.append([label, *["unknown"] * 4, "", ""])
            continue
        figures = (spread.p50, spread.p95, spread.p99, spread.peak)
        of_which = part and f"{part} {figure(resource, spread.of_which)}"
        cells = (figure(resource, each) for each in figures)
        rows.append([label, *cells, of_which, (spread.node or "") * several])
    yield from columns(rows, right=(1, 2, 3, 4))
    yield wrapped(
        f"CPU is sized on the P95 of {duration(advice.window)} means (or on the overall mean, if "
        f"higher) and memory on the peak, each with a margin of {advice.margin:.0%}.",
        rest="",
    )


def notes(advice: Recommendation) -> Iterator[str]:
    """What limits the trust that the figures deserve."""
    spreads = list(_spreads(advice))
    if unknown := ", ".join(label for label, _, spread, _ in spreads if not spread):
        yield f"Not measured: {unknown}. Those settings stay as they are."
    kube = [spread for spread in advice.evidence["kube"].values() if spread]
    if kube and not any(spread.peak for spread in kube):
        yield "No kubelet or container runtime was seen, so every daemon counts as system."
    lacking = {part for _, _, s, part in spreads if s and s.peak and s.of_which is None}
    if "waited" in lacking:
        yield "Waits for a CPU were not measured, so a starved daemon may have wanted more."
    if "kernel" in lacking:
        yield "The kernel's part of a slice's memory is unknown, and may be left out of it."
    for label, _, spread, _ in spreads:
        if spread and spread.outliers:
            yield f"Left out as outliers, with more {label}: {node_names(spread.outliers)}."
    if advice.confident:
        yield from _cautions(advice)


def _cautions(advice: Recommendation) -> Iterator[str]:
    for which in advice.limited:
        yield (
            f"The {which} cgroup has a hard memory limit, so its memory is not lowered. "
            "`allocwatch audit` tells how close the daemons are to being killed at it."
        )
    if advice.reserved_cpus:
        yield (
            f"reservedSystemCPUs is {advice.reserved_cpus}, which sets the reserved CPU. Compare "
            "the number of those CPUs with the measured use."
        )
    if advice.current.eviction is None:
        yield (
            "The kubelet's settings are unknown. The other eviction thresholds are its defaults: "
            "put yours in their place, and keep any storage or PID reservation."
        )
    if advice.usable < _DAY:
        yield "The figures rest on less than a day, so daily jobs and peaks may be missing."


def warnings(advice: Recommendation) -> Iterator[str]:
    """For those who asked for the snippet alone."""
    yield from left_out(advice)
    yield from full_node.sized_for(advice)
    yield from notes(advice)
    yield from (
        effect.allocatable(r, fit) for r, fit in advice.allocatable.items() if fit and fit.overfull
    )
    yield from effect.contention(advice)
    yield from effect.commands(advice)
