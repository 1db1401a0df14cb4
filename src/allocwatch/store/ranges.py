"""When a sample was taken, and choosing samples by that without decoding them."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from allocwatch.model.past import LOOKBACK_SECONDS
from allocwatch.model.samples.clock import jumped
from allocwatch.model.samples.sample import Sample
from allocwatch.store.unpack import Line, is_header


class Stamp(msgspec.Struct, frozen=True):
    time: float
    monotonic: float
    started: float
    since: float | None = None

    @classmethod
    def of(cls, sample: Sample) -> "Stamp":
        return cls(sample.time, sample.monotonic, sample.started, sample.since)

    def same_clock(self, other: "Stamp") -> bool:
        """The node has not booted between the two, and its clock has not jumped."""
        return not jumped(self.time - other.time, self.monotonic - other.monotonic)


_STAMP = msgspec.json.Decoder(Stamp)


def stamp_of(line: Line) -> Stamp | None:
    if not isinstance(line, bytes) or is_header(line):
        return None
    # As allocwatch writes a sample, the rest of it need not even be skipped.
    head, found, _ = line[:200].partition(b',"source":')
    for text in (head + b"}", line) if found else (line,):
        try:
            return _STAMP.decode(text)
        except (ValueError, RecursionError):
            continue
    return None


def is_covered(stamp: Stamp, latest: Stamp) -> bool:
    """Whether its time has been given already, by its own run or by another agent beside it."""
    comparable = stamp.started == latest.started or stamp.same_clock(latest)
    return comparable and stamp.monotonic <= latest.monotonic


class Span(NamedTuple):
    """Wall times."""

    since: float = -math.inf
    until: float = math.inf

    def with_past(self) -> "Span":
        return Span(self.since - LOOKBACK_SECONDS, self.until)


ALL_TIME = Span()


def within(lines: Iterable[Line], span: Span) -> Iterator[Line]:
    """The samples in the span, and one on each side where an interval reaches into it.

    It reads to the end, since a clock that was set back can come into the span again.
    """
    if span == ALL_TIME:
        yield from lines
        return
    latest: Stamp | None = None
    #: The latest sample if it was not given, and the headers and damage after it.
    skipped: list[Line] = []
    for line in lines:
        if not (stamp := stamp_of(line)):
            skipped.append(line)
            continue
        if latest and is_covered(stamp, latest):
            # It may be another node's, which the reader must see to refuse.
            yield from [line] if span.since <= stamp.time <= span.until else []
            continue
        follows = latest and latest.started == stamp.started and latest.same_clock(stamp)
        reaches = False
        if latest and follows and stamp.since in (None, latest.monotonic):
            reaches = latest.time < span.until and stamp.time > span.since
        if reaches or span.since <= stamp.time <= span.until:
            yield from (each for each in skipped if reaches or not stamp_of(each))
            yield line
            skipped = []
        else:
            skipped = [line]
        latest = stamp
    if latest is None or latest.time < span.until:
        yield from (each for each in skipped if not stamp_of(each))
