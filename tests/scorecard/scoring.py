"""Compares the reports of a recording with the right answers."""

from dataclasses import dataclass, field

# The part of a window that reports must cover. Silence from an absent agent is no right answer.
MIN_COVERAGE = 0.8


@dataclass(frozen=True)
class Evidence:
    """A figure from the kernel's counters, and the bounds within which the stage happened.

    Outside the bounds of one that is `of_harm`, the stage happened and hurt nobody.
    """

    what: str
    value: float | None
    least: float | None = None
    most: float | None = None
    of_harm: bool = False

    @property
    def holds(self):
        return (
            self.value is not None
            and (self.least is None or self.value >= self.least)
            and (self.most is None or self.value <= self.most)
        )

    def __str__(self):
        figure = f"{self.what} {'unknown' if self.value is None else round(self.value, 2)}"
        bounds = {"at least": self.least, "at most": self.most}
        needed = " and ".join(f"{k} {v:.3g}" for k, v in bounds.items() if v is not None)
        if self.holds:
            return figure
        return f"{figure} ({'a harm needs' if self.of_harm else 'NEEDS'} {needed})"


@dataclass(frozen=True)
class Answer:
    """A culprit and its cause, or a daemon and "outage"."""

    name: str
    cause: str


@dataclass(frozen=True)
class Window:
    """A stage and the pause after it, on the node's clock, with its right answers."""

    stage: str
    start: float
    end: float
    answers: list = field(default_factory=list)
    evidence: list = field(default_factory=list)
    #: Each pod's reads and writes, where a disk is a cause.
    operations: dict = field(default_factory=dict)

    @property
    def incidents(self):
        """The answers that must be given. The hog of a stage that hurt nobody only may be."""
        return self.answers if all(each.holds for each in self.evidence) else []

    def holds(self, time):
        return self.start < time <= self.end


@dataclass(frozen=True)
class Claim:
    """One report's naming of a culprit, a suspect, or a daemon that is out."""

    time: float
    name: str
    cause: str
    detail: str


@dataclass(frozen=True)
class Result:
    window: Window
    # Why the stage does not count, if it does not.
    void: str | None
    #: Answers.
    named: list
    missed: list
    #: Claims.
    wrong: list

    @property
    def wronged(self):
        return {claim.name for claim in self.wrong}


def title(who):
    return "/".join(filter(None, (who["namespace"], who["workload"] or who["name"])))


def claims(reports):
    for report in reports:
        for harm in report["harms"]:
            if harm["culprit"]:
                detail = f"{harm['cause']} harm to {title(harm['victim'])}"
                # A harm stays listed for a while after its last stall, and is judged at that time.
                time = report["time"] - harm["lull"]
                yield Claim(time, title(harm["culprit"]), harm["cause"], detail)
        for incident in report["incidents"]:
            if incident["suspect"]:
                cause = "memory" if incident["kind"] == "oom" else incident["kind"]
                detail = f"suspect of an {incident['kind']}"
                yield Claim(incident["time"], title(incident["suspect"]), cause, detail)
        for outage in report["outages"]:
            name = outage["name"].removesuffix(".service")
            # "restarted" tells of an outage that is over, so it is judged at that outage's time.
            time = outage["since"] if outage["state"] == "restarted" else report["time"]
            yield Claim(time, name, "outage", outage["state"])


def judge(window, reports, claimed=None):
    """`claimed` is what a baseline says in place of the reports."""
    claimed = claims(reports) if claimed is None else claimed
    made = [claim for claim in claimed if window.holds(claim.time)]
    given = {Answer(claim.name, claim.cause) for claim in made}
    wrong = [claim for claim in made if _is_wrong(claim, window.answers)]
    void = _void(window, reports)
    incidents = [] if void else window.incidents
    named = [each for each in incidents if each in given]
    return Result(window, void, named, [each for each in incidents if each not in given], wrong)


def between(windows, reports):
    """What was claimed outside every window, where nothing is staged."""
    return [each for each in claims(reports) if not any(w.holds(each.time) for w in windows)]


def passes(results):
    named, missed = sum(len(r.named) for r in results), sum(len(r.missed) for r in results)
    clean = not any(each.void or each.wrong for each in results)
    return bool(results) and clean and named >= 9 * missed


def _is_wrong(claim, answers):
    """A culprit's name with another cause is not wrong, unless that cause is someone else's."""
    of_cause = [each.name for each in answers if each.cause == claim.cause]
    return claim.name not in (of_cause or [each.name for each in answers if each.cause != "outage"])


def _void(window, reports):
    if not window.evidence:
        return "was not run"
    if failed := [str(each) for each in window.evidence if not (each.holds or each.of_harm)]:
        return f"did not happen: {'; '.join(failed)}"
    covered = sum(
        max(0, min(each["time"], window.end) - max(each["time"] - each["interval"], window.start))
        for each in reports
    )
    return "was not recorded" if covered < MIN_COVERAGE * (window.end - window.start) else None
