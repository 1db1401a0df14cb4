"""From bytes that may be damaged anywhere to the lines that are known to be as they were written.

The library's reader gives up at the first error, loses what it had unpacked in that call, and
waits to fill its buffer, which would delay a live stream. So this one goes block by block
(RFC 8878, 3.1.1).
"""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from allocwatch.store.format import SAMPLES_PER_FRAME, crc_matches, zstd

#: A sample of 110 pods takes about 0.1 MiB.
LONGEST_LINE = 8 * 2**20
#: An idle node compresses a few hundred times, and a bomb thirty thousand.
_MAX_EXPANSION = 2000
_OPTIONS = {zstd.DecompressionParameter.window_log_max.value: 25}
MAGIC = b"\x28\xb5\x2f\xfd"
#: `pzstd` writes such frames (3.1.2).
_SKIPPABLE = re.compile(rb"[\x50-\x5f]\x2a\x4d\x18")
_MAX_BLOCK = 2**17
#: How much of a frame is kept, to look in it for the next one should it fail.
_MAX_REWIND = 2**22
_MAX_HELD_BYTES = 2**26
_MAX_PREAMBLE = 2**24
#: How a line begins, which tells that the one before it has lost its end.
_OPENINGS = (b'{"time":', b'{"format":')
#: A damaged byte stays, for the checksum or the JSON decoder to find.
_AS_IT_IS = "surrogateescape"
_ZEROS = bytes(4)
_ZERO_RUN = re.compile(b"\0+")
_WRONG_CRC = "a sample does not match its `crc` field; delete that field from one that you edit"


class Damage(NamedTuple):
    """Stands among the lines where something had to be left out."""

    why: str


Line = bytes | Damage


class LimitError(Exception):
    """The input is past a limit, and is not worth reading further."""


class _BrokenError(Exception):
    def __init__(self, why: str, end: int) -> None:
        #: Where the part that could not be read ends.
        self.why, self.end = why, end


class _Input:
    """The bytes by their offset in the whole input, read no sooner than they are needed."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = iter(chunks)
        self._data = bytearray()
        self.start = 0

    @property
    def end(self) -> int:
        return self.start + len(self._data)

    def more(self) -> bool:
        chunk = next(self._chunks, None)
        self._data += chunk or b""
        return chunk is not None

    def read(self, start: int, end: int) -> bytearray:
        """Less than was asked for only at the end of the input."""
        while self.end < end and self.more():
            pass
        return self._data[max(0, start - self.start) : end - self.start]

    def find(self, what: bytes, start: int, end: int) -> int | None:
        place = self._data.find(what, max(0, start - self.start), max(0, end - self.start))
        return None if place < 0 else self.start + place

    def forget(self, before: int) -> None:
        if before > self.start:
            del self._data[: before - self.start]
            self.start = before


class Unpacker:
    """Iterate once. Frames and plain text can alternate. Lines come without their newline."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._input = _Input(chunks)
        self._place = 0
        self._unpacked = 0
        self._found = False
        self._rest = bytearray()
        #: Lines that only their frame's checksum can vouch for, each with its block's end.
        self._held: deque[tuple[int, bytes]] = deque()
        #: The recording at hand has a checksum in each line. Those of release 26246a4 have not.
        self._has_crc = False
        #: Known at the end: the input stopped short of a frame's end.
        self.cut_off = False

    def __iter__(self) -> Iterator[Line]:
        while opening := self._input.read(self._place, self._place + len(MAGIC)):
            self._input.forget(self._place)
            self.cut_off = False
            start = self._place
            try:
                if _SKIPPABLE.fullmatch(opening):
                    self._skip()
                else:
                    yield from self._frame() if MAGIC.startswith(opening) else self._plain()
            except _BrokenError as error:
                yield from self._recover(start, error)
        self.cut_off |= bool(self._rest)

    def _take(self, size: int) -> bytearray:
        start, end = self._place, self._place + size
        if len(data := self._input.read(start, end)) < size:
            raise _BrokenError("a frame is cut short", end)
        self._place = end
        return data

    def _skip(self) -> None:
        left = int.from_bytes(self._take(8)[4:], "little")
        while left:
            left -= len(self._take(min(left, _MAX_BLOCK)))
            self._input.forget(self._place - _MAX_REWIND)

    def _frame(self) -> Iterator[Line]:
        head = self._take(len(MAGIC) + 1)
        flags = head[-1]
        single, checksum = flags >> 5 & 1, bool(flags & 4)
        head += self._take(1 - single + (0, 1, 2, 4)[flags & 3] + (single, 2, 4, 8)[flags >> 6])
        decompressor = zstd.ZstdDecompressor(options=_OPTIONS)
        try:
            decompressor.decompress(head)
            last = 0
            while not last:
                block = self._take(3)
                fields = int.from_bytes(block, "little")
                last, repeated, size = fields & 1, fields >> 1 & 3 == 1, fields >> 3
                if not fields or size > _MAX_BLOCK:
                    raise _BrokenError("a frame is cut short", self._place)
                text = decompressor.decompress(block + self._take(1 if repeated else size))
                yield from self._vouched(self._split(text), checksum)
                self._input.forget(self._place - _MAX_REWIND)
            if checksum:
                decompressor.decompress(self._take(4))
        except zstd.ZstdError as error:
            raise _BrokenError("a frame cannot be unpacked", self._place) from error
        yield from self._release(self._place, by_checksum=checksum)

    def _split(self, text: bytes) -> list[bytes]:
        self._unpacked += len(text)
        if self._unpacked > 2 * LONGEST_LINE + self._input.end * _MAX_EXPANSION:
            raise LimitError(f"it expands more than {_MAX_EXPANSION} times")
        if self._rest and text.startswith(_OPENINGS):
            text = b"\n" + text
        lines, start = [], 0
        # `split` looks at one byte after another, and `find` at many at once.
        while (end := text.find(b"\n", start)) >= 0:
            lines.append(b"".join((self._rest, memoryview(text)[start:end])))
            self._rest.clear()
            start = end + 1
        self._rest += memoryview(text)[start:]
        self._found = self._found or any(lines)
        if max(map(len, (self._rest, *lines))) > LONGEST_LINE:
            raise LimitError(f"a sample is larger than {LONGEST_LINE >> 20} MiB")
        return lines

    def _vouched(self, lines: list[bytes], checksum: bool) -> Iterator[Line]:
        held = self._held
        for line in lines:
            if is_header(line):
                self._has_crc = b'"crc"' in line
            if matches := crc_matches(line):
                self._has_crc = True
            if not held and (matches or not (checksum or self._has_crc)):
                yield line
                continue
            held.append((self._place, line))
            # No recorder writes so long a frame. It was packed again, and may be of any length.
            while len(held) > SAMPLES_PER_FRAME or sum(len(h) for _, h in held) > _MAX_HELD_BYTES:
                yield held.popleft()[1]

    def _release(self, intact_to: int, by_checksum: bool) -> Iterator[Line]:
        while self._held:
            end, line = self._held.popleft()
            matches = crc_matches(line)
            as_it_should = matches is None and (not self._has_crc or is_header(line))
            if by_checksum or matches or (as_it_should and end <= intact_to):
                yield line
            else:
                yield Damage(_WRONG_CRC if matches is False else "a frame fails its checksum")

    def _recover(self, start: int, error: _BrokenError) -> Iterator[Line]:
        """A frame that was only interrupted, by the end, by zeros or by another, has good lines."""
        data = self._input
        tail = data.read(error.end - 1, error.end + len(MAGIC) - 1)
        joined = data.find(MAGIC, start + 1, error.end + len(MAGIC) - 1)
        stopped = _ZEROS.startswith(tail)
        self._rest.clear()
        yield from self._release(joined or (error.end if stopped else 0), by_checksum=False)
        self._place = max(start + 1, data.start)
        while (found := data.find(MAGIC, self._place, data.end)) is None:
            self._place = max(self._place, data.end - len(MAGIC))
            data.forget(self._place)
            if not data.more():
                break
        self._place = data.end if found is None else found
        self.cut_off = found is None and stopped
        if not self.cut_off:
            yield Damage(error.why)

    def _plain(self) -> Iterator[Line]:
        """Up to the next frame. The magic number is not UTF-8, so no line can hold it."""
        data, more = self._input, True
        while True:
            frame = data.find(MAGIC, self._place, data.end)
            ended = not more or data.find(b"\n", data.end - 1, data.end) is not None
            end = frame or (data.end if ended else max(self._place, data.end - len(MAGIC)))
            text = _ZERO_RUN.sub(b"\n", data.read(self._place, end))
            yield from self._checked(self._split(text))
            self._place = end
            data.forget(end)
            if frame or not more:
                break
            if end > _MAX_PREAMBLE and not self._found:
                raise LimitError("it begins with nothing that can be read")
            more = data.more()
        rest = bytes(self._rest)
        self._rest.clear()
        if not frame and rest.startswith(b"{") and not rest.rstrip().endswith(b"}"):
            self.cut_off = True
        else:
            yield from self._checked([rest])

    def _checked(self, lines: list[bytes]) -> Iterator[Line]:
        for line in lines:
            if line := line.decode("utf-8-sig", _AS_IT_IS).strip().encode("utf-8", _AS_IT_IS):
                yield Damage(_WRONG_CRC) if crc_matches(line) is False else line


def is_header(line: bytes) -> bool:
    return len(line) < 1000 and b'"format"' in line
