"""What a service's client felt, and whether `why` said the same."""

from dataclasses import dataclass
from statistics import fmean

# A service is saturated if this part of a phase's requests is still unanswered at its end.
BACKLOG = 0.02
# What `why` says of lost time must be within either of these of the latency that was added.
TOLERANCE, TOLERANCE_SECONDS = 0.3, 0.0003
DOUBLED, UNCHANGED, SLOWED = 2, 1.1, 1.5
ALL_CLEAR = ("nothing", "no harm", "not seen to be slowed")
# Waiting behind one's own threads is part of a service's own time.
OWN_STALLS = ("self", "peer")


def latencies(timings, phase):
    return [took for due, took in timings if phase["start"] <= due < phase["end"]]


@dataclass(frozen=True)
class Felt:
    """Mean latencies in seconds. `after` is None if the backlog outlasted the run."""

    alone: float
    before: float
    after: float | None
    during: float
    requests: int
    saturated: bool

    @classmethod
    def of(cls, saved):
        timings, end = saved["timings"], saved["during"]["end"]
        late = [due + took for due, took in timings if due < end < due + took]
        # The neighbour takes a moment to go, and the queue to drain.
        calm = saved["after"] | {"start": max([end, *late]) + 0.5}
        before, during, after = (
            latencies(timings, phase) for phase in (saved["before"], saved["during"], calm)
        )
        return cls(
            alone=fmean(before + after),
            before=fmean(before),
            after=fmean(after) if after else None,
            during=fmean(during),
            requests=len(during),
            saturated=len(late) > BACKLOG * len(during),
        )

    @property
    def ratio(self):
        return self.during / self.alone

    @property
    def added(self):
        return self.during - self.alone


@dataclass(frozen=True)
class Comparison:
    """`said` is the node's entry in `why -o json`, for the time with the neighbour."""

    felt: Felt
    said: dict

    @property
    def lost(self):
        """Seconds for each request."""
        stalls = (each for name, each in self.said["lost"].items() if name not in OWN_STALLS)
        return sum(each["seconds"] or 0 for each in stalls if each) / self.felt.requests

    @property
    def factor(self):
        return (self.said.get("slowdown") or {}).get("factor")

    def checks(self):
        """Whether each check that applies to this run is passed."""
        felt, verdict = self.felt, self.said["verdict"].lower()
        checks = {}
        if not felt.saturated:
            bound = max(TOLERANCE * abs(felt.added), TOLERANCE_SECONDS)
            checks["lost time is right"] = abs(self.lost - felt.added) <= bound
        if felt.ratio >= DOUBLED:
            checks["no all-clear when doubled"] = not any(words in verdict for words in ALL_CLEAR)
        if felt.ratio <= UNCHANGED:
            slowed = (self.factor or 1) >= SLOWED or self.said["harms"]
            checks["not called slowed when unchanged"] = not slowed
        return checks
