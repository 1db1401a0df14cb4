"""The one format of recordings, /stream and /history: JSON Lines in Zstandard frames."""

import sys
import zlib
from collections.abc import Iterable, Iterator
from typing import Literal

import msgspec

from allocwatch.model.samples.sample import Sample

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

NAME = "allocwatch"
#: Raise it when an older reader would misjudge a sample. A field that is only added needs no rise.
VERSION = 1
CONTENT_TYPE = "application/zstd"
#: An empty last block (RFC 8878, 3.1.1.2). It completes a frame that has no checksum.
END_OF_FRAME = b"\x01\x00\x00"
#: A frame's first sample has no earlier one to lean on, and a frame is kept or dropped whole.
SAMPLES_PER_FRAME = 60
#: A frame's window must reach back to the previous sample, and more would only take memory. Two
#: mebibytes do at well over a thousand pods.
_LEAST_WINDOW_LOG, _MOST_WINDOW_LOG = 19, 21
Effort = Literal["least", "some", "most"]
_OPTION = zstd.CompressionParameter
#: `some` takes five times the CPU for a sixth less size. `most` takes twenty times for a fifth, and
#: more memory than an agent has. Short matches among counters' digits cost more than they save.
_EFFORTS = {
    "least": {_OPTION.compression_level: 1, _OPTION.hash_log: 17},
    "some": {_OPTION.compression_level: 9, _OPTION.min_match: 7, _OPTION.search_log: 6},
    "most": {_OPTION.compression_level: 13, _OPTION.min_match: 7},
}
_CHECKSUM = {int(zstd.CompressionParameter.checksum_flag): 1}
#: A line's last field: the CRC-32 of all that is before it.
_CRC = b',"crc":"%08x"}'
_CRC_LENGTH = len(_CRC % 0)


class Header(msgspec.Struct):
    format: str
    version: int
    #: Each sample has a checksum of its own, since a frame that is cut off has none.
    crc: bool = False


HEADER = msgspec.json.encode(Header(NAME, VERSION, crc=True))


def frame(lines: bytes) -> bytes:
    level = {int(zstd.CompressionParameter.compression_level): 1}
    return zstd.compress(lines, options=level | _CHECKSUM)


def header() -> bytes:
    return frame(HEADER + b"\n")


def line(sample: Sample) -> bytes:
    body = memoryview(msgspec.json.encode(sample))[:-1]
    return b"".join((body, _CRC % zlib.crc32(body), b"\n"))


def crc_matches(line: bytes) -> bool | None:
    """For a line without its newline. None if it has no checksum."""
    if not line.startswith(b',"crc":"', len(line) - _CRC_LENGTH):
        return None
    return line.endswith(_CRC % zlib.crc32(memoryview(line)[:-_CRC_LENGTH]))


class Packer:
    """Compresses each line against those before it, and holds nothing back."""

    def __init__(self, lasting: bool, effort: Effort = "most") -> None:
        """What is `lasting` has a checksum on each frame."""
        self._lasting, self._effort = lasting, effort
        self._compressor: zstd.ZstdCompressor
        #: How many lines the unfinished frame has; 0 between frames.
        self.pending = 0

    def pack(self, line: bytes) -> bytes:
        if not self.pending:
            self._compressor = self._compressor_for(len(line))
        self.pending = (self.pending + 1) % SAMPLES_PER_FRAME
        compressor = self._compressor
        return compressor.compress(
            line, compressor.FLUSH_BLOCK if self.pending else compressor.FLUSH_FRAME
        )

    def finish(self) -> bytes:
        pending, self.pending = self.pending, 0
        return self._compressor.flush() if pending else b""

    def _compressor_for(self, length: int) -> zstd.ZstdCompressor:
        """With room for the lines to double in length."""
        window = min(max(_LEAST_WINDOW_LOG, (2 * length).bit_length()), _MOST_WINDOW_LOG)
        options = {_OPTION.window_log: window, _OPTION.checksum_flag: int(self._lasting)}
        options |= {_OPTION.hash_log: window - 2} if self._effort == "some" else {}
        options |= _EFFORTS[self._effort]
        return zstd.ZstdCompressor(options={int(k): v for k, v in options.items()})


def lines_of(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Undoes `Packer.pack` for one frame that this process packed itself."""
    return map(zstd.ZstdDecompressor().decompress, blocks)
