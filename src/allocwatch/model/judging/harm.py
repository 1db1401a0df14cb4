"""Whose fault is it? A slowdown that lasts is a harm if its victim was owed service."""

from collections.abc import Iterator, Mapping

from msgspec import structs

from allocwatch.model.felt import CAUSES, Cause
from allocwatch.model.judging.causes import HARM_CAUSES, RULES
from allocwatch.model.judging.courses import Course, Courses
from allocwatch.model.judging.culprits import Evidence
from allocwatch.model.judging.rule import Case
from allocwatch.model.judging.slowdowns import Times
from allocwatch.model.report import Consumer, Delay, Harm, Report

_Key = tuple[str, Cause]


class Harms:
    """Follows every harm from report to report."""

    def __init__(self, starved_after: float) -> None:
        self._starved_after = starved_after
        self._courses = Courses[_Key](starved_after)
        self._evidence: dict[_Key, Evidence] = {}
        self._harms: dict[_Key, Harm] = {}

    def follow(self, report: Report, times: Mapping[str, Times]) -> tuple[Harm, ...]:
        owed = dict(self._owed(times))
        rates = {key: (own, case.loss.rate) for key, (own, case) in owed.items()}
        evidence, harms = self._evidence, self._harms
        self._evidence, self._harms = {}, {}
        for key, course in self._courses.follow(report, rates).items():
            anew = course.samples == 1 and not course.lull
            self._evidence[key] = found = Evidence() if anew else evidence[key]
            if not course.lull:
                _, case = owed[key]
                if (shares := RULES[key[1]].shares(case)) is not None:
                    found.add(case.loss.rate, shares, report.interval)
                if course.begun:
                    self._harms[key] = _harm(key[1], case, course, found)
            elif course.begun:
                self._harms[key] = structs.replace(harms[key], lull=course.lull, seconds=0)
        return tuple(sorted(self._harms.values(), key=gravity))

    def _owed(self, times: Mapping[str, Times]) -> Iterator[tuple[_Key, tuple[float, Case]]]:
        """Each with the time to set it against. What its own limits cost is its own doing."""
        for key, each in times.items():
            if each.lost < self._starved_after:
                continue
            losses = each.losses.items()
            own = each.own + sum(loss.rate for cause, loss in losses if cause not in HARM_CAUSES)
            for cause in each.losses:
                if (is_owed := RULES[cause].owed) and is_owed(case := each.case(cause)):
                    yield (key, cause), (0 if RULES[cause].stops else own, case)


def _harm(cause: Cause, case: Case, course: Course, evidence: Evidence) -> Harm:
    culprit = evidence.decide()
    return Harm(
        victim=case.victim.bare(),
        critical=case.victim.critical,
        cause=cause,
        stalled=case.loss.rate,
        since=course.since,
        culprit=culprit,
        contributors=evidence.contributors(),
        at=case.loss.at,
        hang=next((each for each in case.victim.hangs if each.at == case.loss.at), None)
        if RULES[cause].stops
        else None,
        factor=case.factor,
        seconds=round(course.fresh, 6),
        changes=tuple(RULES[cause].changes(case, culprit)) if culprit else (),
    )


def gravity(harm: Harm) -> tuple[float, ...]:
    """Sorts the gravest first. A stalled kubelet takes the whole node down."""
    return (harm.lull > 0, CAUSES.index(harm.cause), not harm.critical, -harm.stalled)


def with_harms(report: Report, harms: tuple[Harm, ...]) -> Report:
    starved = {harm.victim.key: harm for harm in harms if harm.cause == "cpu"}

    def marked(consumer: Consumer) -> Consumer:
        if not (harm := starved.get(consumer.key)):
            return consumer
        who = harm.culprit
        delay = who and Delay(waited=who.share * harm.stalled, **who.identity())
        cpu = structs.replace(consumer.cpu, starved=True, culprit=delay)
        return structs.replace(consumer, cpu=cpu)

    slices = dict(report.slices)
    for name in {harm.culprit.slice for harm in starved.values() if harm.culprit}:
        cpu = structs.replace(slices[name].cpu, verdict="harm")
        slices[name] = structs.replace(slices[name], cpu=cpu)
    consumers = tuple(map(marked, report.consumers)) if starved else report.consumers
    return structs.replace(report, harms=harms, consumers=consumers, slices=slices)
