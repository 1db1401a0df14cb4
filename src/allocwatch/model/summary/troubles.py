"""Follows harms and outages from report to report, and gives each one span."""

from collections.abc import Callable, Iterator

from msgspec import structs

from allocwatch.model.report import Report
from allocwatch.model.summary.summary import HarmSpan, OutageSpan

_OUTAGE_STATES = ("restarted", "down", "restarting")


class Troubles:
    """Hands each span over when it has ended."""

    def __init__(
        self, harm_ended: Callable[[HarmSpan], None], outage_ended: Callable[[OutageSpan], None]
    ) -> None:
        self._harm_ended, self._outage_ended = harm_ended, outage_ended
        self._harms: dict[tuple[str, str], HarmSpan] = {}
        self._outages: dict[str, OutageSpan] = {}

    def follow(self, report: Report) -> None:
        harms, outages = dict(self._follow_harms(report)), dict(self._follow_outages(report))
        for key, harm in self._harms.items():
            if key not in harms or harms[key].since != harm.since:
                self._harm_ended(structs.replace(harm, ongoing=False))
        for role, outage in self._outages.items():
            if role not in outages:
                self._outage_ended(structs.replace(outage, ongoing=False))
        self._harms, self._outages = harms, outages

    def end_run(self) -> None:
        for harm in self._harms.values():
            self._harm_ended(harm)
        for outage in self._outages.values():
            self._outage_ended(outage)
        self._harms, self._outages = {}, {}

    def _follow_harms(self, report: Report) -> Iterator[tuple[tuple[str, str], HarmSpan]]:
        for harm in report.harms:
            key = harm.victim.key, harm.cause
            span, end = self._harms.get(key), report.time - harm.lull
            new = HarmSpan(
                time=end, disk=report.machine.disks.get(harm.at or ""), **structs.asdict(harm)
            )
            start = harm.since
            if span and span.since != harm.since:
                span = None
            elif span and _names_another(span, new):
                # Each culprit answers for its own time alone.
                self._harm_ended(structs.replace(span, ongoing=False))
                start, span = span.start + span.length, None
            elif span:
                start = span.start
            worst = max(span or new, new, key=lambda each: (bool(each.culprit), each.stalled))
            length = round(max(0, end - start), 3)
            yield key, structs.replace(worst, start=start, length=length, ongoing=not harm.lull)

    def _follow_outages(self, report: Report) -> Iterator[tuple[str, OutageSpan]]:
        for outage in report.outages:
            span = self._outages.get(outage.role) or OutageSpan(
                end=outage.since, **structs.asdict(outage)
            )
            yield (
                outage.role,
                structs.replace(
                    span,
                    state=max(span.state, outage.state, key=_OUTAGE_STATES.index),
                    starts=max(span.starts, outage.starts),
                    end=span.end if outage.state == "restarted" else report.time,
                    ongoing=outage.state != "restarted",
                ),
            )


def _names_another(old: HarmSpan, new: HarmSpan) -> bool:
    return bool(old.culprit and new.culprit and old.culprit.group != new.culprit.group)
