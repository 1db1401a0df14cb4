"""What history lacks because an earlier release wrote it, or because its agent died."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from allocwatch.model.past import LOOKBACK_SECONDS
from allocwatch.model.samples.sample import Sample
from allocwatch.model.summary.digest import Digest, Digester
from allocwatch.model.timeline import Timeline
from allocwatch.store import segments
from allocwatch.store.format import HEADER
from allocwatch.store.reader import Reader, checked
from allocwatch.store.segments import Segment

#: A file's name has whole seconds, and its end is rounded up.
_SLACK_SECONDS = 2


def samples_of(chosen: Iterable[Segment], name: str) -> Reader:
    """Thinned where that can be had, which is twelve times as quick."""
    reader = Reader((), name, one_node=False)
    reader.lines = checked(chain([HEADER], segments.read(map(Segment.thinned, chosen))), name)
    return reader


class Covered:
    """The time of which there are digests."""

    def __init__(self, digests: Iterable[Digest]) -> None:
        self._starts: list[float] = []
        self._ends: list[float] = []
        for start, end in sorted((each.start, each.end) for each in digests):
            if self._ends and start <= self._ends[-1] + _SLACK_SECONDS:
                self._ends[-1] = max(end, self._ends[-1])
            else:
                self._starts.append(start)
                self._ends.append(end)

    def has(self, time: float) -> bool:
        """The interval that ends then."""
        place = bisect_left(self._ends, time)
        return place < len(self._ends) and self._starts[place] < time

    def has_all(self, segment: Segment) -> bool:
        ends = (segment.start + _SLACK_SECONDS, segment.end - _SLACK_SECONDS)
        return all(map(self.has, ends)) and len({bisect_left(self._ends, t) for t in ends}) == 1


def undigested(found: Sequence[Segment], covered: Covered) -> list[Segment]:
    """With what must be read before them: a whole file is judged, and the rule looks back."""
    wanted: set[int] = set()
    for place, segment in enumerate(found):
        if not covered.has_all(segment):
            before = 1 if segment.thinned().kind == "thinned" else LOOKBACK_SECONDS // 600 + 1
            wanted.update(range(max(0, place - before), place + 1))
    return [found[place] for place in sorted(wanted)]


def digests_of(
    samples: Iterable[Sample], starved_after: float, covered: Covered | None = None
) -> Iterator[Digest]:
    timeline, digester = Timeline(starved_after), Digester()
    for sample in samples:
        report = timeline.push(sample)
        if covered and covered.has(sample.time):
            yield from filter(None, [digester.digest()])
            digester = Digester()
        elif report:
            yield from filter(None, [digester.follow(sample, report)])
    yield from filter(None, [digester.digest()])
