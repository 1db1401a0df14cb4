"""Digests as files, in the folder `digests` of a node's history.

Each is two Zstandard frames of JSON: the digest without its pods, and then those.
"""

import re
from collections.abc import Iterator
from datetime import UTC, datetime

import msgspec

from allocwatch.model.errors import UserError
from allocwatch.model.summary.digest import LONGEST_SECONDS, Digest, Presence
from allocwatch.store import places
from allocwatch.store.format import frame, zstd
from allocwatch.store.ranges import Span

FOLDER = "digests"
_NAME = re.compile(r"([0-9]{8}T[0-9]{6}Z)-[0-9]+(-live)?\.json\.zst")
_LARGEST = 16 * 2**20
_DIGEST = msgspec.json.Decoder(Digest)
_PODS = msgspec.json.Decoder(tuple[Presence, ...])


class DamagedError(UserError):
    pass


def name_of(digest: Digest, live: bool = False) -> str:
    """An archive gets the `live` one from memory, and must not have it replaced from the disk."""
    start = datetime.fromtimestamp(digest.start, UTC)
    return f"{start:%Y%m%dT%H%M%SZ}-{digest.run:.0f}{'-live' * live}.json.zst"


def start_of(name: str) -> float | None:
    try:
        return datetime.fromisoformat(m[1]).timestamp() if (m := _NAME.fullmatch(name)) else None
    except ValueError:
        return None


def without_pods(digest: Digest) -> bytes:
    return frame(msgspec.json.encode(msgspec.structs.replace(digest, pods=())) + b"\n")


def packed(digest: Digest) -> bytes:
    return without_pods(digest) + frame(msgspec.json.encode(digest.pods) + b"\n")


def frames(data: bytes) -> Iterator[bytes]:
    """What each one holds. Raises ValueError if one is damaged, or unpacks to too much."""
    while data:
        decompressor = zstd.ZstdDecompressor()
        try:
            text = decompressor.decompress(data, _LARGEST)
        except zstd.ZstdError as error:
            raise ValueError("a frame cannot be unpacked") from error
        if not decompressor.eof:
            raise ValueError("a frame is cut short or too large")
        yield text
        data = decompressor.unused_data


def decoded(text: bytes) -> Digest:
    digest = _DIGEST.decode(text)
    times = [digest.start, digest.end, *(t for h in digest.happenings for t in (h.start, h.end))]
    if not (min(times) >= 0 and max(times) < 2**35 and digest.start < digest.end):
        raise ValueError("a time is out of range")
    return digest


def names(history: places.Place) -> list[str]:
    """In the order of time."""
    try:
        return sorted(name for name in places.files(history / FOLDER) if start_of(name))
    except FileNotFoundError:
        return []


def near(names: list[str], span: Span) -> list[str]:
    """Those that may tell of that time, and the next, which tells how the last of them ended."""
    begun = [name for name in names if (start_of(name) or 0) <= span.until]
    earliest = span.since - LONGEST_SECONDS - 1
    return [name for name in names[: len(begun) + 1] if (start_of(name) or 0) >= earliest]


def read(history: places.Place, chosen: list[str], pods: bool = False) -> list[Digest]:
    """In the order of time."""
    found = []
    for name in chosen:
        try:
            with places.opened(history / FOLDER, name) as file:
                texts = frames(file.read(_LARGEST))
            digest = decoded(next(texts, b""))
            if pods:
                digest = msgspec.structs.replace(digest, pods=_PODS.decode(next(texts, b"")))
        except FileNotFoundError:
            continue
        except (ValueError, RecursionError) as error:
            raise DamagedError(f"{history}/{FOLDER}/{name} is damaged: {error}.") from error
        found.append(digest)
    return latest_of_each(found)


def latest_of_each(digests: list[Digest]) -> list[Digest]:
    """A digest is saved again and again as it grows."""
    in_order = sorted(digests, key=lambda each: (each.start, each.end, bool(each.stopped)))
    return list({(each.start, each.run): each for each in in_order}.values())
