"""Whom a report names, and for what. Nobody else is looked into."""

from collections.abc import Iterator

from allocwatch.model.report import Report
from allocwatch.model.samples.consumer_id import ConsumerId
from allocwatch.model.samples.snapshot import Subject

SUBJECTS: dict[str, Subject] = {"memory": "memory", "disk": "disk", "cpu": "cpu"}


def named(report: Report) -> Iterator[tuple[ConsumerId, Subject]]:
    """The most urgent first."""
    for suspect in (*(each.suspect for each in report.incidents), report.machine.memory_suspect):
        if suspect:
            yield suspect, "memory"
    for harm in report.harms:
        if harm.culprit and harm.cause in SUBJECTS:
            yield harm.culprit, SUBJECTS[harm.cause]
