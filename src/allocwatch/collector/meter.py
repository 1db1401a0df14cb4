"""What the two sources have in common."""

from typing import Protocol

from msgspec import Struct

from allocwatch.collector.consumers import Consumers
from allocwatch.collector.disks import Asked
from allocwatch.collector.tree import Tree
from allocwatch.kernel.probes import InotifyUse, Sleeper
from allocwatch.model.samples.consumer_id import Slice
from allocwatch.model.samples.incident import Incident
from allocwatch.model.samples.sample import Blocked, OverrunBins, Source, Waits


class Holders(Struct, frozen=True, gc=False):
    """The microseconds for which one consumer waited behind others."""

    #: By key.
    largest: dict[str, int] = {}
    others: int = 0
    #: The part of `others` that was behind a listed pod's workload, by that pod's key.
    replicas: dict[str, int] = {}


class Metered(Struct, kw_only=True):
    """What a meter found since its last reading, beside the consumers' counters."""

    monotonic: float
    incidents: list[Incident]
    #: By the waiter's key.
    delays: dict[str, Holders] = {}
    #: By key. A consumer that has no entry is not measured.
    blocked: dict[str, Blocked] = {}
    #: Each with its consumer's key. These two are None if they are not measured.
    sleepers: list[tuple[str, Sleeper]] | None = None
    inotify: dict[int, InotifyUse] | None = None
    asked: list[Asked] = []
    slice_delays: dict[Slice, dict[str, int]] = {}
    slice_waits: dict[Slice, Waits] = {}
    bins_ms: dict[Slice, tuple[int, ...]] = {}
    spells: tuple[OverrunBins, ...] = ()
    #: By pod UID, as in `Usage`.
    backlogs_us: dict[str, dict[str, int]] = {}
    bpf_us: int | None = None
    losses: dict[str, int] = {}
    missing: dict[str, str] = {}


class Meter(Protocol):
    """Measures CPU time and OOM kills, and keeps the trees up to date."""

    source: Source

    @property
    def cpu_tree(self) -> Tree | None: ...

    @property
    def memory_tree(self) -> Tree | None: ...

    def idle(self, seconds: float) -> None:
        """Pass up to this much time."""

    def capture(self) -> None:
        """Fix the instant that the next `read` is for, and bring the trees up to it."""

    def read(self, consumers: Consumers) -> Metered: ...

    def close(self) -> None: ...
