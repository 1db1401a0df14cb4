"""The agent's recent samples, compressed and capped in bytes, and those who follow them."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain
from typing import NamedTuple

from allocwatch.agent.journal import Journal
from allocwatch.model.samples.sample import Sample
from allocwatch.store.format import END_OF_FRAME, HEADER, Packer, frame, header, line, lines_of
from allocwatch.store.ranges import Span, Stamp, is_covered, stamp_of, within
from allocwatch.store.unpack import Line, Unpacker, is_header

#: It holds this long, or as much longer as fits in `MIN_BYTES`.
MIN_SECONDS = 1200
MIN_BYTES = 4 * 2**20
MAX_BYTES = 32 * 2**20
#: A follower that falls further behind is dropped: a gap would hide incidents from it.
_MAX_LAG = 8
#: Lets either end notice that the other has gone, however long the interval is.
_HEARTBEAT_SECONDS = 1.0


class _Block(NamedTuple):
    monotonic: float
    data: bytes


class History:
    """Clients hold the lock only to copy references, so none of them can hold up the sampler."""

    def __init__(
        self,
        most_bytes: int = MAX_BYTES,
        older: Callable[[Span, bool], Iterator[Line]] | None = None,
    ) -> None:
        """`older` reads what is on disk."""
        self._older = older
        self.journal = Journal()
        self._time = 0.0
        self._most_bytes = most_bytes
        self._packer = Packer(lasting=False, effort="least")
        self._changed = threading.Condition()
        #: By frame, oldest first. The last is unfinished, and may be empty.
        self._frames: deque[list[_Block]] = deque([[]])
        self._bytes = 0
        self._latest: deque[bytes] = deque(maxlen=_MAX_LAG)
        self._count = 0

    def add(self, sample: Sample) -> bytes:
        """Gives the sample's line."""
        text = line(sample)
        block = _Block(sample.monotonic, self._packer.pack(text))
        with self._changed:
            self._frames[-1].append(block)
            self._bytes += len(block.data)
            if not self._packer.pending:
                self._frames.append([])
            while len(self._frames) > 1 and self._is_full(sample.monotonic):
                self._bytes -= sum(len(old.data) for old in self._frames.popleft())
            self._latest.append(text)
            self._count += 1
            self._time = sample.time
            self._changed.notify_all()
        return text

    def _is_full(self, now: float) -> bool:
        second = self._frames[1]
        enough = bool(second) and now - second[0].monotonic >= MIN_SECONDS
        return self._bytes > self._most_bytes or (enough and self._bytes > MIN_BYTES)

    def recent(self, seconds: float) -> Iterator[bytes]:
        """A whole recording: the last `seconds`, and the sample that their first interval needs."""
        with self._changed:
            held = [blocks for blocks in self._frames if blocks]
            enough = held and held[-1][-1].monotonic - held[0][0].monotonic >= seconds
            since = (self._time or time.time()) - seconds
        if enough or not self._older:
            return self.in_memory(seconds)
        return self.between(Span(since=since))

    def between(self, span: Span, quick: bool = False) -> Iterator[bytes]:
        """The same by wall time, from the disk and then from memory, which may be ahead of it."""
        yield header()
        packer = Packer(lasting=True, effort="least")
        latest: Stamp | None = None
        newer = Unpacker(self.in_memory(math.inf))
        read_under = sent_under = HEADER

        def noting_headers(lines: Iterator[Line]) -> Iterator[Line]:
            nonlocal read_under
            for each in lines:
                read_under = each if isinstance(each, bytes) and is_header(each) else read_under
                yield each

        both = chain(self._older(span, quick) if self._older else (), newer)
        for text in within(noting_headers(both), span):
            stamp = stamp_of(text)
            if stamp and isinstance(text, bytes) and not (latest and is_covered(stamp, latest)):
                latest = stamp
                # After a rollback the disk has a later release's samples. The reader must know.
                if read_under != sent_under:
                    sent_under = read_under
                    yield packer.finish() + frame(sent_under + b"\n")
                yield packer.pack(text + b"\n")
        yield packer.finish()

    def in_memory(self, seconds: float) -> Iterator[bytes]:
        """As much of `recent` as needs no disk."""
        with self._changed:
            unfinished = bool(self._frames[-1])
            frames = deque(list(blocks) for blocks in self._frames if blocks)
        yield header()
        if not frames:
            return
        start = frames[-1][-1].monotonic - seconds
        while len(frames) > 1 and frames[1][0].monotonic <= start:
            frames.popleft()
        if skipped := sum(block.monotonic <= start for block in frames[0][1:]):
            # The rest of this frame leans on the samples that are left out.
            texts = lines_of(block.data for block in frames.popleft())
            yield from (frame(text) for place, text in enumerate(texts) if place >= skipped)
        if frames:
            while frames:
                yield from (block.data for block in frames.popleft())
            if unfinished:
                yield END_OF_FRAME

    def follow(self, stalled: Callable[[], bool]) -> Iterator[bytes]:
        """The last two samples, which make a report at once, and then each new one."""
        sent = max(0, self._count - 2)
        yield header()
        while not stalled():
            with self._changed:
                if sent == self._count:
                    self._changed.wait(_HEARTBEAT_SECONDS)
                behind = self._count - sent
                if behind > _MAX_LAG:
                    return
                text = self._latest[-behind] if behind else b""
            sent += bool(behind)
            yield frame(text)
