"""Turns a series of samples into reports, the same way live, remote and in replay."""

from collections.abc import Iterable, Iterator, Mapping

from msgspec import structs

from allocwatch.model.budgets.node import Resource
from allocwatch.model.calm import calm_report
from allocwatch.model.judging.harm import STARVED_AFTER, Harms
from allocwatch.model.judging.incidents import Explainer, Snapshot
from allocwatch.model.judging.suspects import Suspects
from allocwatch.model.judging.trend import Trends
from allocwatch.model.measuring.growth import Growth
from allocwatch.model.measuring.limits import shared_limits
from allocwatch.model.measuring.measurement import Measurement
from allocwatch.model.report import Consumer, Report
from allocwatch.model.samples.incident import Incident, Suspect
from allocwatch.model.samples.sample import Sample
from allocwatch.model.thinning import ThinnedSample
from allocwatch.model.totals.ledger import Ledger, advance, advance_briefly


class Timeline:
    def __init__(self, starved_after: float = STARVED_AFTER, brief: float | None = None) -> None:
        """A `brief` one works out only what a summary reads, several times as fast.

        It has no growth, trends or counters, and a calm interval's report lacks most consumers.
        `brief` is the `least_stall` of `calm_report`.
        """
        self._brief = brief
        #: Everyone's use in the latest interval, by resource and key.
        self.readings: Mapping[Resource, Mapping[str, float]] = {}
        self.ledger = Ledger()
        #: Those of a run's first sample, which ends no interval. They go into the next report.
        self.unreported: tuple[Incident, ...] = ()
        self._starved_after = starved_after
        self._previous: Sample | None = None
        self._forget()

    def _forget(self) -> None:
        """Nothing is known of the time before a run."""
        self._suspects = Suspects()
        self._trends = Trends(self._suspects)
        self._harms = Harms(self._starved_after, self._suspects)
        self._explainer = Explainer(self._suspects)

    def push(self, sample: Sample) -> Report | None:
        """The report for the interval that `sample` ends; None for a run's first sample."""
        previous = self._previous
        same_run = previous and previous.started == sample.started
        if previous and same_run and sample.monotonic <= previous.monotonic:
            return None
        thinned = sample if isinstance(sample, ThinnedSample) else None
        self._previous = thinned.last_original() if thinned else sample
        if not (previous and sample.follows(previous)):
            self._forget()
            self.unreported += sample.incidents
            return None
        measurement, limits = Measurement(previous, sample), shared_limits(sample)
        self.readings = measurement.readings
        calm = self._calm_report(measurement)
        report = calm or measurement.report()
        clock = self.ledger.clock + report.interval
        incidents, self.unreported = (*self.unreported, *report.incidents), ()
        if incidents:
            explained = (self._explainer.explain(each, report) for each in incidents)
            report = structs.replace(report, incidents=incidents if thinned else tuple(explained))
        self._suspects.add(clock, sample)
        if thinned:
            report = thinned.as_judged(report)
        else:
            report = self._harms.judge(report, sample, calm=calm is not None)
        if self._brief is None:
            report = self._trends.judge(report, limits, clock)
            self.ledger = advance(self.ledger, report)
            report = _with_growth(report, self.ledger.growth)
        else:
            self.ledger = advance_briefly(self.ledger, report, self.readings["memory"])
        if thinned:
            self.ledger = thinned.with_episodes(self.ledger)
            self._harms = Harms(self._starved_after, self._suspects)
        read_by, whole = sample.time + sample.lag, measurement.report if calm else None
        snapshot = Snapshot(report, limits, self.ledger.growth, clock, read_by, whole)
        self._explainer.remember(snapshot, sample)
        return report

    def _calm_report(self, measurement: Measurement) -> Report | None:
        sample = measurement.current
        harms = sample.harms if isinstance(sample, ThinnedSample) else self._harms.under_way
        if self._brief is None or harms or self.unreported:
            return None
        blamed = (key for episode in self.ledger.episodes for key in episode.parts)
        return calm_report(measurement, blamed, self._brief, self._starved_after)

    def reports(self, samples: Iterable[Sample]) -> Iterator[Report]:
        return filter(None, map(self.push, samples))


def _with_growth(plain: Report, growth: Growth) -> Report:
    def grown(consumer: Consumer) -> Consumer:
        used, key = consumer.memory.used, consumer.key
        if used is None:
            return consumer
        memory = structs.replace(
            consumer.memory,
            growth_5m=growth.gained(key, used, 300),
            growth_60m=growth.gained(key, used, 3600),
        )
        return structs.replace(consumer, memory=memory)

    consumers = tuple(map(grown, plain.consumers))
    growing = [c for c in consumers if (c.memory.growth_5m or 0) > 0]

    def fastest(among: Iterable[Consumer]) -> Suspect | None:
        return next(iter(growth.fastest(among, 1)), None)

    slices = {
        name: structs.replace(
            slice_,
            memory=structs.replace(
                slice_.memory, grower=fastest(c for c in growing if c.slice == name)
            ),
        )
        for name, slice_ in plain.slices.items()
    }
    machine = structs.replace(plain.machine, memory_grower=fastest(growing))
    return structs.replace(plain, consumers=consumers, slices=slices, machine=machine)
