"""What a recording lacks, in words."""

from collections.abc import Iterator

from allocwatch.store.reader import Gap, Reader
from allocwatch.views.times import between, duration, stamp

_MAX_GAPS = 10


def notes(reader: Reader) -> Iterator[str]:
    longest = sorted(reader.gaps, key=lambda gap: (not gap.damage, -_seconds(gap)))[:_MAX_GAPS]
    for gap in sorted(longest, key=lambda gap: gap.start or 0):
        if gap.damage:
            yield f"{reader.name} is damaged ({gap.damage}). Missing: {_when(gap)}."
        else:
            yield f"{reader.name} has a gap of {_when(gap)}."
    if more := len(reader.gaps) - len(longest):
        yield f"{reader.name} has {more} more gaps."
    if reader.indexed:
        yield (
            "So long a time is read from the index, which keeps the verdicts that the agent "
            "reached. A pod's worst figures are then those of an hour; a shorter range has more."
        )
    elif reader.thinned:
        yield (
            f"{duration(reader.thinned)} of it is thinned to a sample a minute, and keeps the "
            "verdicts that the agent reached at the time."
        )
    if reader.late:
        yield (
            f"{reader.late} samples came after later ones, and are left out. "
            "Give a file in place of a pipe, and they are put in order."
        )
    if reader.cut_off:
        yield (
            f"{reader.name} was cut off or is still being written; "
            f"its {reader.count} whole samples are used."
        )


def _seconds(gap: Gap) -> float:
    return 0 if gap.start is None or gap.end is None else max(0, gap.end - gap.start)


def _when(gap: Gap) -> str:
    if gap.start is None:
        return f"whatever came before {stamp(gap.end or 0)}"
    if gap.end is None:
        return f"whatever came after {stamp(gap.start)}"
    return f"{duration(_seconds(gap))}, from {between(gap.start, gap.end)}"
