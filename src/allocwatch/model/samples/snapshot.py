"""A snapshot: a look inside one consumer, taken when trouble begins.

It has names of processes and files, and never arguments, environment or contents. Its lists and
names are cut to the lengths below, so it stays under 64 KiB whatever a pod does.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from allocwatch.model.samples.consumer_id import ConsumerId
from allocwatch.model.samples.memory_kinds import Level

#: What a culprit is taking.
Subject = Literal["memory", "cpu", "disk"]
MAX_PROCESSES, MAX_FILES, MAX_VOLUMES, MAX_LEVELS = 12, 8, 4, 16
MAX_NAME = 200

_Figure = Annotated[int, Meta(ge=0, le=2**63 - 1)]


class Processes(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Those of one name in one container."""

    name: str
    container: str | None = None
    count: _Figure = 1
    #: Where there is only one.
    pid: _Figure | None = None
    #: Anonymous resident bytes, and cores.
    memory: _Figure | None = None
    cpu: Annotated[float, Meta(ge=0, le=2**32)] | None = None


class File(Struct, frozen=True, kw_only=True, omit_defaults=True):
    #: As its process sees it; without a process, from the top of its volume.
    path: str
    bytes: _Figure
    #: `open` is a file of a busy process that shows no sign of use, as with reads by offset.
    use: Literal["written", "read", "open"] | None = None
    process: str | None = None
    container: str | None = None
    #: The name of the pod's volume that it is in.
    volume: str | None = None


class Volume(Struct, frozen=True, kw_only=True):
    """An emptyDir in memory."""

    name: str
    bytes: _Figure
    #: What it may hold: its sizeLimit, or else the pod's limit or the node's Allocatable.
    capacity: _Figure


class Snapshot(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """In each list the largest or busiest comes first."""

    time: Annotated[float, Meta(ge=0, le=2**33)]
    who: ConsumerId
    subject: Subject
    processes: tuple[Processes, ...] = ()
    files: tuple[File, ...] = ()
    volumes: tuple[Volume, ...] = ()
    #: For a disk, the bytes that the consumer read and wrote while it was watched.
    moved: _Figure = 0
    #: Its memory against all the past that the agent had seen, which a reader may not have.
    levels: tuple[Level, ...] = ()
    #: Its time ran out before it had seen every process or file.
    partial: bool = False


def shortened(name: str) -> str:
    """Both ends of a long path say more than its middle."""
    half = MAX_NAME // 2 - 2
    return name if len(name) <= MAX_NAME else f"{name[:half]}...{name[-half:]}"
