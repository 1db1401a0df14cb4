"""What a consumer felt: its time, split into its own and what it lost, and what would end that."""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from typing import Literal, get_args

from msgspec import Struct, structs

from allocwatch.model.samples.cgroup_role import Qos
from allocwatch.model.samples.consumer_id import ConsumerId
from allocwatch.model.samples.sample import Positive
from allocwatch.model.thresholds import MIN_SHARE, MOST

#: The gravest first. Each has a module in judging/causes/, and a row in views/causes.py.
Cause = Literal["memory", "hung", "disk", "cpu", "steal", "irq", "throttled", "own_memory_limit"]
CAUSES: tuple[Cause, ...] = get_args(Cause)

Field = Literal[
    "requests.cpu",
    "limits.cpu",
    "CPUQuota",
    "CPUWeight",
    "requests.memory",
    "limits.memory",
    "sizeLimit",
    "MemoryMax",
]
_LIMIT_OF: dict[Field, Field] = {"requests.cpu": "limits.cpu", "requests.memory": "limits.memory"}

#: One that hardly ran has no ratio to speak of.
MAX_FACTOR = 1000
MAX_BEHIND = 20
#: Cores. The kernel takes no smaller quota.
CPU_STEP = 0.01


class Slowdown(Struct, frozen=True, kw_only=True):
    """A measurement, which accuses nobody."""

    #: (own + lost) / own
    factor: float = 1
    #: Of the largest loss, and the disk or the limit at which that was.
    cause: Cause | None = None
    at: str | None = None
    #: It wanted more than it got, so its work queued up and its users felt more than `factor`.
    saturated: bool = False


class Behind(ConsumerId, frozen=True, kw_only=True):
    """Who held the CPU, the disk or the memory. With `pods` above 1 it stands for its workload."""

    cause: Cause
    seconds: float
    pods: int = 1
    #: The part of those seconds for which it was above its entitlement with no excuse.
    blame: float = 0


class Change(Struct, frozen=True, kw_only=True):
    """A setting of a pod's workload or of a daemon's unit, and its value in cores or bytes."""

    target: ConsumerId
    container: str | None = None
    volume: str | None = None
    #: A pod's class, which a change should keep, and in a running pod must.
    qos: Qos | None = None
    field: Field
    value: Positive
    #: What is set now, what the target needed and what it got, as far as each is known.
    present: float | None = None
    needed: float | None = None
    got: float | None = None
    #: What it needs could not be seen, and may be more.
    floor: bool = False
    #: No need was seen, and this is the most that its reservation has room for.
    ceiling: bool = False
    #: The node has room for it beside the other pods' requests.
    fits: bool = True
    #: The slowdown that is expected to remain beside the same neighbours, if it is noticeable.
    remains: float | None = None
    #: No one figure ends the slowdown on this node, and keeping the pods apart does.
    apart: bool = False
    #: It holds a culprit back, so a lower value does more.
    cap: bool = False
    #: The limit that must rise with a request, and the request that must be set with a first limit.
    with_limit: Positive | None = None
    with_request: Positive | None = None

    def least_limit(self, request: float) -> float:
        """The API server refuses a limit under the request. An equal one can change the class."""
        above = self.field.endswith(".cpu") and self.qos != "guaranteed"
        return round(request + CPU_STEP, 3) if above else request


class Felt(Struct, frozen=True, kw_only=True):
    """Over `seconds` of the clock. The other times are summed over threads."""

    seconds: float = 0
    #: Running, waiting behind its own threads, and what its I/O takes on an unloaded disk.
    own: float = 0
    lost: dict[Cause, float] = {}
    at: dict[Cause, str] = {}
    #: The part of `lost` in intervals in which it was saturated.
    saturated: float = 0
    #: The largest first.
    behind: tuple[Behind, ...] = ()
    changes: tuple[Change, ...] = ()

    @property
    def all_lost(self) -> float:
        return sum(self.lost.values())

    def rounded(self) -> "Felt":
        """Long fractions would take a fifth of the history of a busy node."""
        behind = tuple(
            structs.replace(each, seconds=round(each.seconds, 4), blame=round(each.blame, 4))
            for each in self.behind
        )
        lost = {cause: round(seconds, 6) or seconds for cause, seconds in self.lost.items()}
        return structs.replace(self, lost=lost, behind=behind)

    @property
    def slowdown(self) -> Slowdown:
        if not (lost := self.all_lost):
            return Slowdown()
        cause = max(self.lost, key=self.lost.__getitem__)
        return Slowdown(
            factor=factor_of(self.own, lost),
            cause=cause,
            at=self.at.get(cause),
            saturated=self.saturated >= MOST * lost,
        )


class Spell(Struct, frozen=True, kw_only=True):
    """A stretch of time in which a consumer was slowed."""

    who: ConsumerId
    start: float
    length: float
    #: In a report these two are of the time since the report before, or of its last slow interval
    #: if that was `lull` seconds ago. In a summary they are of all of it.
    slowdown: Slowdown
    felt: Felt
    lull: float = 0

    @property
    def end(self) -> float:
        return self.start + self.length

    @property
    def stopped(self) -> float:
        """For how long it can have been hung. It may also have been slowed before or after."""
        earlier = max(0, self.length - self.felt.seconds)
        return min(self.length, earlier + self.felt.lost.get("hung", 0))

    @property
    def behind(self) -> list[Behind]:
        """Those with a share of its largest loss that is worth listing, the largest first."""
        cause = self.slowdown.cause
        least = MIN_SHARE * self.felt.lost.get(cause, 0) if cause else 0
        return [each for each in self.felt.behind if each.cause == cause and each.seconds >= least]

    @property
    def blamed(self) -> list[Behind]:
        """Those of other workloads who slowed it by taking more than their due."""
        least = MIN_SHARE * self.felt.all_lost
        return [b for b in self.felt.behind if b.blame >= least and b.group != self.who.group]

    def then(self, later: "Spell") -> "Spell":
        """With what the next report says of it."""
        if later.lull:
            return self
        felt = together((self.felt, later.felt)).rounded()
        length = round(later.end - self.start, 3)
        return Spell(
            who=later.who, start=self.start, length=length, slowdown=felt.slowdown, felt=felt
        )


def slowed_by(spells: Iterable[Spell], over: Container[str]) -> list[Spell]:
    """Those for a CPU, unless mostly behind their own replicas or groups that are not `over`."""

    def otherwise(spell: Spell) -> float:
        holders = (each for each in spell.felt.behind if each.cause == "cpu")
        return sum(h.seconds for h in holders if h.group not in over or h.group == spell.who.group)

    waiting = (each for each in spells if each.slowdown.cause == "cpu")
    return [each for each in waiting if otherwise(each) <= MOST * each.felt.lost["cpu"]]


def factor_of(own: float, lost: float) -> float:
    return round(1 + lost / max(own, lost / (MAX_FACTOR - 1)), 2) if lost else 1


def together(parts: Sequence[Felt], most_behind: int = MAX_BEHIND) -> Felt:
    if len(parts) == 1:
        return parts[0]
    lost = defaultdict[Cause, float](float)
    for part in parts:
        for cause, seconds in part.lost.items():
            lost[cause] += seconds
    return Felt(
        seconds=sum(part.seconds for part in parts),
        own=sum(part.own for part in parts),
        lost=dict(lost),
        at={cause: at for part in parts for cause, at in part.at.items()},
        saturated=sum(part.saturated for part in parts),
        behind=by_workload((each for part in parts for each in part.behind), most_behind),
        changes=largest(change for part in parts for change in part.changes),
    )


def by_workload(holders: Iterable[Behind], most: int = MAX_BEHIND) -> tuple[Behind, ...]:
    groups: dict[tuple[Cause, str], list[Behind]] = defaultdict(list)
    # A pod goes by its UID until its name is known.
    keyed = [(each.key, each) for each in holders]
    latest = dict(keyed)
    for key, each in keyed:
        groups[each.cause, latest[key].group].append(each)
    joined = (
        same[0]
        if len(same) == 1
        else structs.replace(
            latest[same[-1].key],
            cause=cause,
            seconds=sum(each.seconds for each in same),
            blame=sum(each.blame for each in same),
            pods=max(len({each.key for each in same}), *(each.pods for each in same)),
        )
        for (cause, _), same in groups.items()
    )
    return tuple(sorted(joined, key=lambda each: -each.seconds)[:most])


def largest(changes: Iterable[Change]) -> tuple[Change, ...]:
    """One for each setting. One that does not suffice is not hidden by a milder moment's.

    A hog can be slowed too, but cannot have a request above the limit that protects its victims.
    """
    kept: dict[tuple[str, Field], Change] = {}
    for each in changes:
        key = each.target.group, each.field
        kept[key] = max(each, kept.get(key, each), key=_precedence)
    for (group, field), request in list(kept.items()):
        if field in _LIMIT_OF and (limit := kept.get(key := (group, _LIMIT_OF[field]))):
            if limit.cap and limit.value < limit.least_limit(request.value):
                del kept[group, field]
            elif limit.container == request.container:
                kept[group, field], kept[key] = _agreeing(request, limit)
    return tuple(kept.values())


def _precedence(change: Change) -> tuple[bool, bool, float]:
    return change.cap, bool(change.remains), -change.value if change.cap else change.value


def _agreeing(request: Change, limit: Change) -> tuple[Change, Change]:
    """They can be from different times, and must be accepted in either order."""
    value = max(limit.value, limit.least_limit(request.value))
    if request.qos == "guaranteed" and request.field == "requests.cpu":
        request = structs.replace(request, value=value)
    return (
        structs.replace(request, with_limit=request.with_limit and value),
        structs.replace(limit, value=value, with_request=limit.with_request and request.value),
    )
