"""How much slower was it, and behind whom? This accuses nobody."""

from collections.abc import Iterable, Mapping

from msgspec import Struct, structs

from allocwatch.model.felt import (
    Behind,
    Cause,
    Felt,
    Slowdown,
    Spell,
    by_workload,
    factor_of,
    together,
)
from allocwatch.model.judging.causes import RULES
from allocwatch.model.judging.courses import Courses
from allocwatch.model.judging.rule import Case, Interval, Loss, is_slowed
from allocwatch.model.report import Consumer, Report
from allocwatch.model.thresholds import FULL, MIN_LOST, SLOWED


class Times(Struct, frozen=True):
    """One consumer's interval, in seconds per second."""

    interval: Interval
    victim: Consumer
    own: float
    #: By cause. `at` is that of the largest part.
    losses: dict[Cause, Loss]
    lost: float

    @property
    def can_be_slowed(self) -> bool:
        """Kernel threads serve no user of their own."""
        return self.lost > 0 and self.victim.kind != "kernel"

    @property
    def saturated(self) -> bool:
        """It is never idle, and has all that it asked for or clearly less than it had before."""
        used, before = self.victim.cpu.used or 0, self.interval.unhindered.get(self.victim.key, 0)
        limited = used >= FULL * (self.victim.cpu.request or 0) or SLOWED * used <= before
        return limited and self.own + self.lost >= FULL and is_slowed(self.own, self.lost)

    @property
    def slowdown(self) -> Slowdown | None:
        if self.lost < MIN_LOST:
            return None
        cause, _, at = max(self.losses.values(), key=lambda loss: loss.rate)
        factor = factor_of(self.own, self.lost)
        return Slowdown(factor=factor, cause=cause, at=at, saturated=self.saturated)

    def case(self, cause: Cause) -> Case:
        factor = factor_of(self.own, self.lost)
        return Case(
            self.interval, self.victim, self.losses[cause], self.own, factor, self.saturated
        )

    def felt(self) -> Felt:
        seconds = self.interval.report.interval
        cases = {cause: self.case(cause) for cause in self.losses}
        return Felt(
            seconds=seconds,
            own=self.own * seconds,
            lost={cause: loss.rate * seconds for cause, loss in self.losses.items()},
            at={cause: loss.at for cause, loss in self.losses.items() if loss.at},
            saturated=self.lost * seconds * self.saturated,
            behind=by_workload(
                Behind(
                    cause=cause,
                    seconds=each.share * case.loss.rate * seconds,
                    pods=each.pods,
                    blame=each.share * each.above * case.loss.rate * seconds * (not each.patience),
                    **each.who.identity(),
                )
                for cause, case in cases.items()
                for each in RULES[cause].shares(case) or ()
            ),
            changes=tuple(
                change
                for cause, case in cases.items()
                if is_slowed(self.own, case.loss.rate)
                for change in RULES[cause].changes(case, None)
            ),
        )


def times_of(interval: Interval, victim: Consumer) -> Times:
    own, lost, losses = 0.0, 0.0, dict[Cause, Loss]()
    for rule in RULES.values():
        for loss in rule.losses(interval, victim):
            cause, rate, at = loss
            if cause is None:
                own += rate
            elif rate > 0:
                lost += rate
                if old := losses.get(cause):
                    loss = Loss(cause, old.rate + rate, at if rate > old.rate else old.at)
                losses[cause] = loss
    return Times(interval, victim, own, losses, lost)


def spell_of(times: Times, start: float, felt: Felt) -> Spell:
    length = round(times.interval.report.time - start, 3)
    return Spell(
        who=times.victim.bare(),
        start=start,
        length=length,
        slowdown=felt.slowdown,
        felt=felt.rounded(),
    )


def worst_first(spells: Iterable[Spell]) -> tuple[Spell, ...]:
    return tuple(sorted(spells, key=lambda spell: (spell.lull > 0, -spell.slowdown.factor)))


class Spells:
    """Follows everyone's slowdown from report to report."""

    def __init__(self) -> None:
        self._courses = Courses[str](MIN_LOST)
        #: By key: the intervals that no report has told of yet, and what the last one told.
        self._untold: dict[str, list[Times]] = {}
        self._told: dict[str, Spell] = {}

    def follow(self, report: Report, times: Mapping[str, Times]) -> tuple[Spell, ...]:
        rates = {key: (each.own, each.lost) for key, each in times.items() if each.can_be_slowed}
        untold, told = self._untold, self._told
        self._untold, self._told = {}, {}
        for key, course in self._courses.follow(report, rates).items():
            held = untold.get(key, []) if course.samples > 1 or course.lull else []
            held += [times[key]] if key in times else []
            if course.begun and not course.lull:
                felt = together([each.felt() for each in held])
                self._told[key] = spell_of(times[key], course.since, felt)
                continue
            self._untold[key] = held
            if course.begun:
                self._told[key] = structs.replace(told[key], lull=course.lull)
        return worst_first(self._told.values())
