"""Most intervals are calm, and a summary of one needs few of its consumers.

Describing every consumer is most of the work of a report. An interval is calm if no rule can ask
for more than those who stand out in it.
"""

from collections.abc import Iterable
from itertools import islice

from msgspec import structs

from allocwatch.model.judging.causes import is_owed_cpu, is_saturated, taken_parts
from allocwatch.model.measuring.measurement import Measurement
from allocwatch.model.report import Report

#: Limits are taken a little low, so that no rounding decides.
_MARGIN = 0.999


def calm_report(
    measurement: Measurement, wanted: Iterable[str], least_stall: float, starved_after: float
) -> Report | None:
    """None unless the interval is calm.

    It has the consumers whose keys are `wanted`, those with a part of an overrun, and those that
    lost `least_stall` seconds a second at a limit.
    """
    sample = measurement.current
    # An episode of the pods' CPU follows the waits of all of them.
    if sample.incidents or measurement.split["cpu"].overruns.get("kubepods"):
        return None
    keys = {*wanted, *_stalling(measurement, min(least_stall, starved_after))}
    keys.update(*(split.parts for split in measurement.split.values()))
    # One whose waits are known shows that waits were measured.
    cores = measurement.readings["cpu"]
    keys.update(islice((key for key in cores if sample.consumers[key].waited_us is not None), 1))
    report = measurement.report(only=keys)
    return None if _may_harm(report, starved_after) else report


def _stalling(measurement: Measurement, threshold: float) -> list[str]:
    found, before, cores = [], measurement.previous.consumers, measurement.readings["cpu"]
    microseconds = measurement.microseconds * _MARGIN
    least = threshold * microseconds
    for key, usage in measurement.current.consumers.items():
        waited, throttled = usage.waited_us or 0, usage.throttled_us or 0
        if old := before.get(key):
            waited -= old.waited_us or 0
            throttled -= old.throttled_us or 0
        if (
            throttled >= least
            or (waited >= least and waited >= cores.get(key, 0) * microseconds)
            or (usage.blocked and sum(structs.astuple(usage.blocked)) >= least)
        ):
            found.append(key)
    return found


def _may_harm(report: Report, threshold: float) -> bool:
    """What each cause in causes.py needs at the least."""
    slow_disk = any(map(is_saturated, report.machine.disks.values()))
    return bool(taken_parts(report.machine, threshold)) or any(
        (c.stalls.memory or 0) >= threshold
        or (slow_disk and (c.stalls.disk or 0) >= threshold)
        or ((c.cpu.waited or 0) >= max(threshold, c.cpu.used or 0) and is_owed_cpu(c))
        for c in report.consumers
    )
