"""Times in what is made from history. They are local, as typed times are, and name their zone."""

import time


def duration(seconds: float) -> str:
    """The two largest units, rounded down past ten seconds."""
    if seconds < 10:
        return f"{round(seconds, 1):g} s"
    whole = int(seconds + 0.001)
    for large, small, names in ((86400, 3600, ("d", "h")), (3600, 60, ("h", "min"))):
        if whole >= large:
            return _two(whole // large, whole % large // small, names)
    return _two(*divmod(whole, 60), ("min", "s")) if whole >= 60 else f"{whole} s"


def _two(large: int, small: int, names: tuple[str, str]) -> str:
    return f"{large} {names[0]}" + (f" {small} {names[1]}" if small else "")


def moment(when: float, dated: bool = True) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S" if dated else "%H:%M:%S", _local(when))


def zone(when: float) -> str:
    return _local(when).tm_zone


def offset(when: float) -> int:
    """Seconds east of UTC."""
    return _local(when).tm_gmtoff


def stamp(when: float) -> str:
    return f"{moment(when)} {zone(when)}"


def between(start: float, end: float) -> str:
    first = moment(start) if zone(start) == zone(end) else stamp(start)
    return f"{first} to {moment(end, dated=not same_day(start, end))} {zone(end)}"


def same_day(start: float, end: float) -> bool:
    return _local(start)[:3] == _local(end)[:3]


def _local(when: float) -> time.struct_time:
    return time.localtime(max(0, when))
