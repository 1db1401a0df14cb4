"""An agent's folder: recordings of about ten minutes each, whose names say when they are from."""

import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import groupby, product
from pathlib import Path
from typing import Literal, NamedTuple, cast

from allocwatch.store import places
from allocwatch.store.places import Place
from allocwatch.store.ranges import Span, stamp_of
from allocwatch.store.unpack import Damage, LimitError, Line, Unpacker, is_header

#: `open` is being written, or was when its agent died. `notable` is whole, and is near an incident
#: or a harm. `thinned` has the same number and times as the whole one that it can stand in for.
Kind = Literal["open", "whole", "notable", "thinned"]
#: No sample of a segment is later than its first by this much.
LONGEST_SECONDS = 900

_TIME = "%Y%m%dT%H%M%SZ"
_NAME = re.compile(
    r"([0-9]{8,18})-([0-9]{8}T[0-9]{6}Z)(?:-([0-9]{8}T[0-9]{6}Z))?"
    r"-(open|whole|notable|thinned)\.jsonl\.zst"
)
_CHUNK = 2**16
#: An archive keeps the last copy of an open file beside the finished ones.
_RANK = {"open": 0, "thinned": 1, "whole": 2, "notable": 3}


class Segment(NamedTuple):
    #: It gives the order, since the clock can be set back.
    number: int
    start: float
    end: float
    kind: Kind
    folder: Place
    name: str
    #: From `find`: the other file of the same time, which can stand in for it.
    twin: str | None = None
    #: An archive's copy of it while it was open, which has more if the node's disk was behind.
    copy: str | None = None

    @classmethod
    def named(cls, folder: Place, number: int, start: float, end: float, kind: Kind) -> "Segment":
        times = (start,) if kind == "open" else (start, end + 1)
        stamps = (datetime.fromtimestamp(each, UTC).strftime(_TIME) for each in times)
        name = "-".join((f"{number:08d}", *stamps, f"{kind}.jsonl.zst"))
        return cls(number, start, end, kind, folder, name)

    def thinned(self) -> "Segment":
        """Its twin if it has one, for which it then stands in itself."""
        return self._replace(kind="thinned", name=self.twin, twin=self.name) if self.twin else self

    @property
    def latest(self) -> float:
        """No sample that is read with it is later."""
        return self.start + LONGEST_SECONDS if self.copy else self.end

    @property
    def path(self) -> Path:
        assert isinstance(self.folder, Path), "only a folder on disk is changed"
        return self.folder / self.name


def listing(folder: Place) -> Iterator[Segment]:
    """Every file that an agent wrote. Any other is neither read nor ever removed."""
    for name in places.files(folder):
        if match := _NAME.fullmatch(name):
            try:
                start = datetime.fromisoformat(match[2]).timestamp()
                end = datetime.fromisoformat(match[3]).timestamp() if match[3] else None
            except ValueError:
                continue
            end = start + LONGEST_SECONDS if end is None else end
            yield Segment(int(match[1]), start, end, cast(Kind, match[4]), folder, name)


def find(folder: Place) -> list[Segment]:
    """In order, each stretch of time once: whole if that is still there."""
    best: dict[tuple[int, float], Segment] = {}
    for each in sorted(listing(folder), key=lambda each: _RANK[each.kind]):
        if lesser := best.get(key := (each.number, each.start)):
            each = each._replace(
                twin=lesser.name if lesser.kind == "thinned" else lesser.twin,
                copy=lesser.name if lesser.kind == "open" else lesser.copy,
            )
        best[key] = each
    return [each for series in _series(best.values()) for each in series]


def _series(segments: Iterable[Segment]) -> list[list[Segment]]:
    """Runs of consecutive numbers, the earliest first.

    A node that takes over the name of another, or whose folder was emptied, counts from 1 again.
    """
    found: list[list[Segment]] = []
    growing: list[list[Segment]] = []
    for number, group in groupby(sorted(segments, key=lambda s: s[:2]), lambda s: s.number):
        left = list(group)
        pairs = product((each for each in growing if each[-1].number == number - 1), left)
        growing = []
        for series, each in sorted(pairs, key=lambda pair: abs(pair[1].start - pair[0][-1].end)):
            if each in left and series[-1].number < number:
                left.remove(each)
                series.append(each)
                growing.append(series)
        begun = [[each] for each in left]
        found += begun
        # Number 0 is in an archive alone, from any agent that had no file on disk yet.
        growing += begun if number else []
    return sorted(found, key=lambda series: series[0].start)


def touching(segments: Sequence[Segment], span: Span) -> list[Segment]:
    """With their neighbours, where the first interval may begin and the last may end."""
    chosen = []
    for place, segment in enumerate(segments):
        near = segments[max(0, place - 1) : place + 2]
        if any(n.start <= span.until for n in near) and any(n.latest >= span.since for n in near):
            chosen.append(segment)
    return chosen


def end_of(segment: Segment) -> float:
    """The time of its last sample."""
    stamps = filter(None, map(stamp_of, read([segment])))
    return max((stamp.time for stamp in stamps), default=segment.start)


def read(segments: Iterable[Segment]) -> Iterator[Line]:
    for segment in segments:
        if segment.twin:
            twin = segment._replace(name=segment.twin)
            if not is_intact(segment) and is_intact(twin):
                segment = twin
        yield from _lines(segment)
        if segment.copy and segment.kind != "thinned":
            yield from _lines(segment._replace(kind="open", name=segment.copy))


def is_intact(segment: Segment) -> bool:
    return not any(isinstance(line, Damage) for line in _lines(segment))


def _lines(segment: Segment) -> Iterator[Line]:
    unpacker, empty = Unpacker(_chunks(segment)), True
    try:
        for line in unpacker:
            empty = empty and isinstance(line, bytes) and is_header(line)
            yield line
    except PermissionError:
        raise
    except (OSError, LimitError) as error:
        yield Damage(f"{segment.name}: {getattr(error, 'strerror', None) or error}")
        return
    # A file with no twin may end where its agent died.
    finished = segment.twin or segment.kind == "thinned"
    if (empty and segment.kind != "open") or (unpacker.cut_off and finished):
        yield Damage(f"{segment.name} is {'empty' if empty else 'cut short'}")


def _chunks(segment: Segment) -> Iterator[bytes]:
    try:
        stream = places.opened(segment.folder, segment.name)
    except FileNotFoundError:
        # The agent has finished or thinned it since the folder was listed.
        now = (each for each in find(segment.folder) if each[:2] == segment[:2])
        stream = places.opened(segment.folder, next(now, segment).name)
    with stream:
        while chunk := stream.read(_CHUNK):
            yield chunk
