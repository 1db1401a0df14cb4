"""Follows shortages, pressures and faults from report to report, and gives each one span."""

from collections.abc import Iterable

from msgspec import structs

from allocwatch.model.report import TableShortage
from allocwatch.model.samples.conditions import Fault
from allocwatch.model.summary.gravest import Gravest
from allocwatch.model.summary.summary import PressureSpan, ShortageSpan
from allocwatch.model.thresholds import USUAL_SECONDS


class Conditions:
    def __init__(self) -> None:
        self._open: dict[object, ShortageSpan] = {}
        self._ended = Gravest[ShortageSpan](lambda span: (span.ratio, span.end - span.start))
        self._pressing: dict[str, PressureSpan] = {}
        self._pressures = Gravest[PressureSpan](lambda span: (span.end - span.start,))
        self._lasting: dict[object, Fault] = {}
        self._faults = Gravest[Fault](lambda fault: (fault.kind != "hung-task", fault.count))

    def follow(
        self,
        time: float,
        shortages: Iterable[TableShortage],
        pressures: Iterable[str],
        faults: Iterable[Fault],
    ) -> None:
        for key, span in list(self._open.items()):
            # A table that hovers about the threshold is one shortage.
            if time - span.end > USUAL_SECONDS:
                self._ended.add(self._open.pop(key))
        for each in shortages:
            new = ShortageSpan(start=time, end=time, **structs.asdict(each))
            old = self._open.get(each.key, new)
            # Its holders are found a little after it is.
            fullest = max(new, old, key=lambda span: (bool(span.holders), span.ratio))
            self._open[each.key] = structs.replace(fullest, start=old.start, end=time)
        earlier, self._pressing = self._pressing, {}
        for name in pressures:
            began = earlier.pop(name).start if name in earlier else time
            self._pressing[name] = PressureSpan(condition=name, start=began, end=time)
        for ended in earlier.values():
            self._pressures.add(ended)
        lasting: dict[object, Fault] = {(each.kind, each.at, each.time): each for each in faults}
        for key, fault in self._lasting.items():
            if key not in lasting:
                self._faults.add(fault)
        self._lasting = lasting

    def finish(
        self,
    ) -> tuple[tuple[ShortageSpan, ...], tuple[PressureSpan, ...], tuple[Fault, ...]]:
        """Each in the order of time."""
        self.follow(float("inf"), (), (), ())
        return (
            tuple(sorted(self._ended.kept(), key=lambda span: span.start)),
            tuple(sorted(self._pressures.kept(), key=lambda span: span.start)),
            tuple(sorted(self._faults.kept(), key=lambda fault: (fault.time, fault.kind))),
        )
