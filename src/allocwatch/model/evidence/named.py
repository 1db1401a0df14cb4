"""Whom a report names, and for what. Nobody else is looked into."""

from collections.abc import Iterator

from allocwatch.model.report import Report
from allocwatch.model.samples.consumer_id import ConsumerId
from allocwatch.model.samples.snapshot import Subject

SUBJECTS: dict[str, Subject] = {"memory": "memory", "disk": "disk", "cpu": "cpu"}
#: Trouble that has been over for this long begins anew.
CALM_SECONDS = 300.0


def named(report: Report) -> Iterator[tuple[ConsumerId, Subject]]:
    """The most urgent first."""
    near = report.machine.running_out
    filling = near.suspect if near else report.machine.memory_suspect
    for suspect in (*(each.suspect for each in report.incidents), filling):
        if suspect:
            yield suspect, "memory"
    for harm in report.harms:
        if harm.culprit and harm.cause in SUBJECTS:
            yield harm.culprit, SUBJECTS[harm.cause]
    # Slowdowns for the CPU are everyday, and there the container is known without a look.
    for spell in report.slowdowns:
        if spell.slowdown.cause == "disk" and not spell.lull:
            yield from ((each, "disk") for each in spell.blamed[:1])
