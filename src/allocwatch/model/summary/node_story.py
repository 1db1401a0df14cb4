"""How a node ended, what led up to that, and the suspect. Also the JSON of `why node/NAME`."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby, zip_longest
from typing import Literal, NamedTuple

from msgspec import Struct, structs

from allocwatch.model.samples.target import Target
from allocwatch.model.summary.digest import KINDS, Digest, Happening, Last, joined
from allocwatch.model.thresholds import BRIEF_SECONDS

#: `silent`: its history breaks off. `reset`: the same, and the node then booted. `killed`: only the
#: agent died. `recent`: too little time has passed to tell. `recorded`: its end is not known.
State = Literal["running", "recent", "stopped", "silent", "reset", "killed", "recorded"]
#: An archive hears from a calm node every ten minutes, and from one in trouble every ten seconds.
_CALM_SILENCE_SECONDS, _TROUBLED_SILENCE_SECONDS = 900, 60
#: What ended longer than this before a node did is not taken for the reason.
LEAD_UP_SECONDS = 120


class Told(Struct, frozen=True, kw_only=True):
    """A Kubernetes Event."""

    time: float
    source: str
    reason: str
    message: str


class End(Struct, frozen=True, kw_only=True):
    """Of one agent's run."""

    node: str | None
    state: State
    time: float
    last: Last
    #: The gravest of what was going on, with a culprit if any of it had one.
    trouble: Happening | None
    outages: dict[str, str] = {}

    @property
    def lost(self) -> bool:
        """A calm node that falls silent has usually been scaled down."""
        return self.state == "reset" or (self.state == "silent" and self.trouble is not None)


class NodeStory(Struct, frozen=True, kw_only=True):
    node: str
    #: The time that is told of, and how much of it was measured. None with only Events to go by.
    start: float | None = None
    end: float | None = None
    seconds: float = 0
    #: The last one is how it is now.
    ends: tuple[End, ...] = ()
    #: In the order of time.
    happenings: tuple[Happening, ...] = ()
    #: What to act on: the trouble in which it was lost, or else the gravest of that time.
    gravest: Happening | None = None
    events: tuple[Told, ...] = ()
    #: Why there is no more to tell, such as that the kubelet is down.
    lacking: tuple[str, ...] = ()

    def of(self, target: Target) -> "NodeStory":
        """With only what concerns that pod or workload, or the whole node."""
        own = tuple(
            each
            for each in self.happenings
            if not each.victim or any(w and target.matches(w) for w in (each.victim, each.culprit))
        )
        return structs.replace(self, happenings=own, gravest=gravest(own))


class Period(NamedTuple):
    since: float = -math.inf
    until: float = math.inf

    def touches(self, start: float, end: float) -> bool:
        return start <= self.until and end >= self.since

    def measured(self, digests: Sequence[Digest]) -> float:
        """Seconds. A gap within a digest is taken to be spread over it."""
        return sum(
            each.seconds * overlap / (each.end - each.start)
            for each in digests
            if (overlap := min(each.end, self.until) - max(each.start, self.since)) > 0
        )

    def happenings(self, digests: Sequence[Digest]) -> list[Happening]:
        return [h for each in digests for h in each.happenings if self.touches(h.start, h.end)]


def gravest(happenings: Sequence[Happening]) -> Happening | None:
    """A pod at its own limit, or a restart that is over, is no trouble of the node's."""
    latest = max((each.end for each in happenings), default=0)

    def rank(each: Happening) -> tuple[float, ...]:
        restart = each.kind == "outage" and each.seconds < BRIEF_SECONDS and each.end < latest
        return not each.culprit, each.own_limit or restart, KINDS.index(each.kind), -each.end

    return min(happenings, key=rank, default=None)


def ends(digests: Sequence[Digest], now: float | None, answers: bool) -> Iterator[End]:
    """`now` is None for a recording, and `answers` is whether these are from the agent itself."""
    in_order = sorted(digests, key=lambda each: each.start)
    runs = [list(same) for _, same in groupby(in_order, lambda each: each.run)]
    for run, later in zip_longest(runs, runs[1:]):
        last = run[-1]
        going_on = Period(last.end - LEAD_UP_SECONDS).happenings(run[-2:])
        trouble = gravest(joined(filter(_endangers_node, going_on)))
        state: State
        if any(each.stopped for each in run):
            state = "stopped"
        elif answers and not later:
            state = "running"
        elif all(each.stopped is None for each in run) or not (later or now):
            state = "recorded"
        elif later:
            state = "reset" if later[0].booted > last.end else "killed"
        else:
            patience = _TROUBLED_SILENCE_SECONDS if trouble else _CALM_SILENCE_SECONDS
            state = "silent" if (now or 0) - last.end > patience else "recent"
        yield End(
            node=last.node,
            state=state,
            time=last.end,
            last=last.last,
            trouble=trouble,
            outages=last.outages,
        )


def _endangers_node(happening: Happening) -> bool:
    """Pods are crowded in every drain, and that is not why a node is gone."""
    if happening.kind == "harm":
        victim = happening.victim
        return happening.cause == "memory" or (victim is not None and victim.slice == "kube")
    harmless = happening.kind in ("slowdown", "shortage") or happening.cause == "restarted"
    return not (harmless or happening.own_limit)


def node_story(
    node: str, digests: Sequence[Digest], period: Period, now: float | None, answers: bool = False
) -> NodeStory:
    within = [each for each in digests if period.touches(each.start, each.end)]
    if not within:
        return NodeStory(node=node)
    happenings = joined(period.happenings(within))
    # A harm is a slowdown too, and is told once.
    harmed = {(each.victim, each.cause) for each in happenings if each.kind == "harm"}
    happenings = [
        h for h in happenings if h.kind != "slowdown" or (h.victim, h.cause) not in harmed
    ]
    ended = tuple(e for e in ends(digests, now, answers) if period.touches(e.time, e.time))
    fatal = next((each.trouble for each in reversed(ended) if each.lost), None)
    return NodeStory(
        node=node,
        start=max(period.since, min(each.start for each in within)),
        end=min(period.until, max(each.end for each in within)),
        seconds=round(period.measured(within), 3),
        ends=ended,
        happenings=tuple(happenings),
        gravest=fatal or gravest(happenings),
    )
