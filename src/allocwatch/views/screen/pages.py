"""The pages of text: incidents, the audit, what is missing, and help."""

from collections.abc import Iterator, Sequence

from textual.content import Content

from allocwatch.model.inside import Evidence
from allocwatch.model.report import Report
from allocwatch.model.samples.incident import Incident
from allocwatch.model.summary.stories import stories
from allocwatch.views.incidents import describe_story, evidence_in
from allocwatch.views.screen.styles import (
    ACCENT,
    BAD,
    BLANK,
    BOLD,
    DIM,
    WARN,
    clock,
    line,
    styled,
    wrap,
)
from allocwatch.views.stream import insides, machine_lines, notes
from allocwatch.views.text import plain
from allocwatch.views.verdict import troubles, verdict

_SEVERITIES = {"critical": BAD, "warning": WARN, "info": ACCENT}
_SOURCES = {
    "bpf": "bpf: the scheduler's and the OOM killer's own events",
    "cgroupfs": "cgroupfs: the cgroups' counters alone",
}
_KEYS = (
    ("r", "next resource: CPU, memory, storage, PIDs"),
    ("s", "next sort: overrun, used, above request, memory growth, wait, name"),
    ("/", "filter by name, slice, workload or UID"),
    ("Enter", "open a consumer: who delayed it, its containers and processes"),
    ("Esc", "go back, or clear the filter"),
    ("Tab 1-4", "consumers, incidents, audit, notes"),
    ("↑ ↓ j k", "move; also PgUp, PgDn, Home and End"),
    ("Space p", "pause or resume; sampling goes on"),
    ("← →", "step one report back or on"),
    ("n", "skip to the next overrun, harm or incident"),
    ("+ -", "play a recording faster or slower"),
    ("q", "quit"),
)
_TERMS = (
    ("OVER", "a consumer's part of the overrun; the parts add up to it"),
    ("ABOVE", "a pod's use above its request; ~ marks an estimated request"),
    ("SLOWER", "how many times slower it runs for what it waits for; > marks a floor"),
    ("WAIT", "ms per second spent waiting for a CPU, time THROTTLED aside"),
    ("MEM 5m", "memory gained in 5 minutes, or since watching began"),
    ("?", "not known, which is not 0"),
    ("= both", "kube and system against the sum of their reservations"),
    ("covered", "above its own reservation, but with no part of an overrun"),
    ("borrowing", "over the CPU budget, and starving nobody"),
    ("harm", "holds a culprit, behind which someone is starved"),
    ("slowed", "it has run 1.5 times slower or more, which accuses nobody"),
    ("starved", "the kubelet, the runtime or a pod within its request, kept from a CPU by others"),
    ("stalled", "the same for memory, a disk, the hypervisor or interrupts"),
    ("culprit", "to blame for that; there is none where nobody can be blamed"),
)


def going_on(report: Report, width: int) -> Iterator[Content]:
    """The outages and harms of this moment."""
    for since, told, todo in troubles(report):
        yield from wrap(told, width, styled(f"> {clock(since)} ", BAD), BOLD)
        yield from wrap(f"Do: {todo}", width, " " * 11)
    for text in insides(report):
        yield from wrap(text, width, " " * 11)


def incidents(
    seen: Sequence[Incident], evidence: Sequence[Evidence], width: int
) -> Iterator[Content]:
    """One story for each, the gravest first and among equals the newest."""
    if not seen:
        yield styled("No OOM kill or eviction has been seen since watching began.", DIM)
    for story in stories(seen):
        headline, *details = describe_story(story, evidence=evidence_in(evidence, story))
        yield from wrap(
            headline,
            width,
            styled(f"! {clock(story.first.time)} ", BAD if story.gravity else WARN),
            BOLD,
        )
        for text in details:
            yield from wrap(text, width, " " * 11)


def audit(report: Report, width: int) -> Iterator[Content]:
    if report.findings is None:
        yield from wrap("No audit has run. `allocwatch audit` on the node runs one.", width)
    elif not report.findings:
        yield from wrap("No findings. `allocwatch audit` also says what was not checked.", width)
    order = list(_SEVERITIES)
    for finding in sorted(report.findings or (), key=lambda each: order.index(each.severity)):
        severity = styled(finding.severity.upper(), f"{_SEVERITIES[finding.severity]} {BOLD}")
        yield line(severity, " ", styled(plain(finding.id), BOLD))
        yield from wrap(plain(finding.message), width, "  ")
        yield from wrap(plain(finding.fix), width, styled("  Fix: ", ACCENT))
        yield BLANK


def node_notes(report: Report, width: int) -> Iterator[Content]:
    """Also holds in full what the top of a small screen has to cut short."""
    sections = {
        "Source": [_SOURCES[report.source]],
        "Missing": notes(report),
        "Node": list(machine_lines(report)),
        "Verdict": [verdict(report)],
    }
    if report.demo:
        sections["Source"].append("DEMO: real processes in scratch cgroups, on a made-up node")
    for heading, texts in sections.items():
        for number, text in enumerate(texts):
            lead = styled(f"{'' if number else heading:<9}", f"{ACCENT} {BOLD}")
            yield from wrap(text, width, lead)


def help_(width: int) -> Iterator[Content]:
    for entries in (_KEYS, _TERMS):
        for name, text in entries:
            yield from wrap(text, width, styled(f" {name:<10}", f"{ACCENT} {BOLD}"))
        yield BLANK
