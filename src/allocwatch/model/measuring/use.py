"""Real use, summed in the groups that `explain` and `audit` set against the settings."""

from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from allocwatch.model.budgets.node import Resource
from allocwatch.model.measuring.measurement import measure
from allocwatch.model.report import Consumer, Report, total
from allocwatch.model.samples.sample import Sample


class Use(Struct, frozen=True):
    report: Report
    #: The length of the interval behind the CPU figures; None if there are none.
    seconds: float | None

    def summed(self, resource: Resource, chosen: Callable[[Consumer], bool]) -> float | None:
        """0 for a group with no member, provided that the resource is measured at all."""
        figures = [(each, each.of(resource).used) for each in self.report.consumers]
        members = [used for each, used in figures if chosen(each)]
        unmeasured = all(used is None for _, used in figures)
        if unmeasured or (resource == "cpu" and self.seconds is None):
            return None
        return total(*members) if members else 0

    def daemons(self, resource: Resource) -> float | None:
        return self.summed(resource, lambda each: each.slice != "kubepods")


def use_between(previous: Sample | None, current: Sample) -> Use:
    """One sample, as a capture gives, tells everything but CPU."""
    if previous and previous.started == current.started and previous.monotonic < current.monotonic:
        return Use(measure(previous, current), current.monotonic - previous.monotonic)
    return Use(measure(replace(current, monotonic=current.monotonic - 1), current), None)
