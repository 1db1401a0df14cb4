"""Inside a consumer: its processes by name, from two censuses."""

from collections.abc import Iterable, Sequence

from msgspec import Struct

from allocwatch.model.errors import UserError
from allocwatch.model.samples.consumer_id import ConsumerId

_MAX_CANDIDATES = 20


class Counters(Struct, frozen=True):
    """Nanoseconds since a process began, summed over its threads."""

    cpu: int | None = None
    cpu_delay: int | None = None
    disk_delay: int | None = None
    reclaim_delay: int | None = None


_NO_RATES: list[float | None] = [None] * len(Counters.__struct_fields__)


class Reading(Struct, frozen=True, kw_only=True):
    """One process. Times are seconds since boot."""

    pid: int
    started: float
    #: A census of hundreds takes a while, so each process has its own interval.
    read_at: float
    name: str
    container: str | None = None
    threads: int = 1
    memory: int | None = None
    counters: Counters = Counters()


class Census(Struct, frozen=True, kw_only=True):
    """All of a consumer's processes."""

    time: float
    #: Seconds since boot.
    began: float
    processes: tuple[Reading, ...]
    #: The cgroups' own counter; None where another consumer lies inside them.
    cpu_ns: int | None = None
    #: What is not measured, and why: sentences for users, by a stable id.
    missing: dict[str, str] = {}


class Group(Struct, frozen=True, kw_only=True):
    """The processes of one name in one container. CPU is in cores; delays in seconds a second."""

    name: str
    container: str | None
    pids: tuple[int, ...]
    threads: int
    #: Anonymous resident bytes. Mapped files are left out: 800 shims share one binary.
    memory: int | None
    cpu: float | None
    cpu_delay: float | None
    disk_delay: float | None
    reclaim_delay: float | None


class Breakdown(Struct, frozen=True, kw_only=True):
    time: float
    interval: float
    consumer: ConsumerId
    #: The cores that its cgroups were charged, also for processes that came and went unseen.
    cpu: float | None
    #: The busiest first.
    processes: tuple[Group, ...]
    missing: dict[str, str] = {}


def groups(before: Census | None, after: Census) -> list[Group]:
    """The busiest first. With one census there are no rates."""
    earlier = {(each.pid, each.started): each for each in before.processes} if before else {}
    found: dict[tuple[str, str | None], list[tuple[Reading, list[float | None]]]] = {}
    for now in after.processes:
        then = earlier.get((now.pid, now.started))
        rates = _rates(then, now, before) if before else _NO_RATES
        found.setdefault((now.name, now.container), []).append((now, rates))
    return sorted(
        map(_group, found.values()),
        key=lambda group: (-round(group.cpu or 0, 3), -(group.memory or 0), group.name),
    )


def breakdown(who: ConsumerId, before: Census, after: Census) -> Breakdown:
    seconds = after.began - before.began
    return Breakdown(
        time=after.time,
        interval=round(seconds, 6),
        consumer=ConsumerId(**who.identity()),
        cpu=_rate(before.cpu_ns, after.cpu_ns, seconds),
        processes=tuple(groups(before, after)),
        missing=after.missing,
    )


def _rate(then: int | None, now: int | None, seconds: float) -> float | None:
    # A counter falls when its cgroup is made anew, as on a unit's restart.
    return None if then is None or now is None or now < then else (now - then) / 1e9 / seconds


def _rates(then: Reading | None, now: Reading, before: Census) -> list[float | None]:
    if then:
        start, since = then.counters, then.read_at
    elif now.started >= before.began - 0.01:  # /proc rounds a start time down to a clock tick.
        start, since = Counters(0, 0, 0, 0), before.began
    else:
        # It was moved here, and its counters hold what it used elsewhere.
        start, since = Counters(), before.began
    return [
        _rate(getattr(start, field), getattr(now.counters, field), now.read_at - since)
        for field in Counters.__struct_fields__
    ]


def _sum(figures: Sequence[float | None]) -> float | None:
    """With one part unknown the sum would pass for the whole."""
    return None if None in figures else sum(filter(None, figures))


def _group(members: Sequence[tuple[Reading, list[float | None]]]) -> Group:
    readings = [reading for reading, _ in members]
    cpu, cpu_delay, disk, reclaim = map(_sum, zip(*(rates for _, rates in members), strict=True))
    memory = _sum([each.memory for each in readings])
    return Group(
        name=readings[0].name,
        container=readings[0].container,
        pids=tuple(sorted(each.pid for each in readings)),
        threads=sum(each.threads for each in readings),
        memory=None if memory is None else int(memory),
        cpu=cpu,
        cpu_delay=cpu_delay,
        disk_delay=disk,
        reclaim_delay=reclaim,
    )


def choose(name: str, consumers: Iterable[ConsumerId]) -> ConsumerId:
    """The one consumer that a user means. A part of a name is never enough."""
    known = sorted((who for who in consumers if who.kind != "other"), key=lambda who: who.title)
    found = [who for who in known if name in (who.title, who.uid)] or [
        who for who in known if who.name in (name, f"{name}.service")
    ]
    if len(found) == 1:
        return found[0]
    if found:
        raise UserError(f"--processes {name} is ambiguous. Give one of:\n{_listed(found)}")
    alike = [who for who in known if name.lower() in f"{who.title} {who.uid or ''}".lower()]
    raise UserError(
        f"--processes {name}: no pod or daemon has that name. "
        f"{'These come close' if alike else 'There are'}:\n{_listed(alike or known)}"
    )


def _listed(candidates: Sequence[ConsumerId]) -> str:
    lines = [
        f"  {who.title}" + (f"  (UID {who.uid})" if who.uid not in (None, who.name) else "")
        for who in candidates[:_MAX_CANDIDATES]
    ]
    if (more := len(candidates) - _MAX_CANDIDATES) > 0:
        lines.append(f"  and {more} more; give a part of the name to narrow them down")
    return "\n".join(lines)
