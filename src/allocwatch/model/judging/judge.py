"""Takes each measured interval of a run through the rule."""

import math
from collections.abc import Sequence

from msgspec import structs

from allocwatch.model.felt import Felt, Spell
from allocwatch.model.judging import shortage
from allocwatch.model.judging.harm import Harms, with_harms
from allocwatch.model.judging.rule import Interval, is_slowed
from allocwatch.model.judging.slowdowns import Spells, Times, spell_of, times_of, worst_first
from allocwatch.model.judging.suspects import Suspects
from allocwatch.model.measuring.limits import Limit
from allocwatch.model.measuring.unloaded import UnloadedLatency
from allocwatch.model.report import Report
from allocwatch.model.samples.sample import Sample
from allocwatch.model.thresholds import BRIEF_SECONDS


class Judge:
    def __init__(self, starved_after: float, suspects: Suspects) -> None:
        self._starved_after, self._suspects = starved_after, suspects
        self._unloaded = UnloadedLatency()
        self._unhindered: dict[str, float] = {}
        self._shortage: shortage.Shortage | None = None
        self._times: dict[str, Times] = {}
        self.break_off()

    def break_off(self) -> None:
        """Some intervals were not followed, so nothing is known to have lasted."""
        self._spells, self._harms = Spells(), Harms(self._starved_after)

    def measure(self, report: Report, sample: Sample, limits: Sequence[Limit]) -> Report:
        """The report with everyone's slowdown in this one interval."""
        report = self._with_unloaded(report, sample)
        self._shortage = shortage.follow(self._shortage, report, sample, limits)
        interval = Interval(
            report, sample, limits, self._suspects, self._shortage, self._unhindered
        )
        self._times = {
            key: times_of(interval, each)
            for key, each in interval.consumers.items()
            if each.kind != "other"
        }
        self._unhindered = self._unhindered_now(math.exp(-report.interval / BRIEF_SECONDS))
        consumers = tuple(
            structs.replace(each, slowdown=found)
            if (times := self._times.get(key)) and (found := times.slowdown)
            else each
            for key, each in interval.consumers.items()
        )
        return structs.replace(report, consumers=consumers)

    def judge(self, report: Report) -> Report:
        """What `measure` gave, with the slowdowns and harms that have lasted."""
        report = structs.replace(report, slowdowns=self._spells.follow(report, self._times))
        return with_harms(report, self._harms.follow(report, self._times))

    def slowed_on_average(self, report: Report) -> tuple[Spell, ...]:
        """For an interval that is long enough by itself."""
        start = round(report.time - report.interval, 3)
        slowed = (t for t in self._times.values() if t.can_be_slowed and is_slowed(t.own, t.lost))
        return worst_first(spell_of(each, start, each.felt()) for each in slowed)

    def felt(self, key: str) -> Felt:
        """In the latest interval, however little it lost."""
        return self._times[key].felt()

    def _with_unloaded(self, report: Report, sample: Sample) -> Report:
        disks = {}
        for name, disk in sample.machine.disks.items():
            known = self._unloaded.follow(name, disk, report.interval)
            disks[name] = structs.replace(
                report.machine.disks[name],
                unloaded_latency=known.unloaded,
                unloaded_at=known.unloaded_at,
            )
        return structs.replace(report, machine=structs.replace(report.machine, disks=disks))

    def _unhindered_now(self, kept: float) -> dict[str, float]:
        """An earlier peak fades, so that a start-up is not taken for a need."""
        found = {}
        for key, each in self._times.items():
            found[key] = before = self._unhindered.get(key, 0)
            if not is_slowed(each.own, each.lost):
                found[key] = max(before * kept, each.victim.cpu.used or 0)
        return found
