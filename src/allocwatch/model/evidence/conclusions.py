"""From levels and snapshots to one container, process and file. Each must account for half."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from msgspec import structs

from allocwatch.model.inside import Evidence, Holding
from allocwatch.model.samples.memory_kinds import Level, MemoryKind
from allocwatch.model.samples.snapshot import Processes, Snapshot

#: Less growth than this share of what is held is drift.
_MIN_GROWTH = 0.05
T = TypeVar("T")


def shown(snapshot: Snapshot) -> tuple[float, ...]:
    """How much of the trouble it caught. One that comes after its end can have missed it all."""
    if snapshot.subject == "disk":
        return snapshot.moved, bool(snapshot.files)
    if snapshot.subject == "cpu":
        return (sum(each.cpu or 0 for each in snapshot.processes),)
    heaps = sum(each.memory or 0 for each in snapshot.processes)
    return (heaps + sum(each.bytes for each in snapshot.volumes),)


def concluded(found: Evidence, first: Snapshot | None) -> Evidence:
    """`first` is the earliest snapshot, against which processes are seen to grow."""
    snapshot = found.snapshot
    if found.subject == "memory":
        return _of_memory(found, first)
    if snapshot is None:
        return found
    if found.subject == "cpu":
        process = _most(snapshot.processes, lambda each: each.cpu or 0)
        return structs.replace(found, process=process, container=process and process.container)
    file, process = next(iter(snapshot.files), None), next(iter(snapshot.processes), None)
    if file:
        return structs.replace(found, file=file, container=file.container)
    return structs.replace(found, process=process, container=process and process.container)


def _most(items: Sequence[T], amount: Callable[[T], float], total: float = 0) -> T | None:
    """The one that makes up over half of them all, and of `total`."""
    total = max(total, sum(map(amount, items)))
    return next((each for each in items if 2 * amount(each) > total), None)


def _of_memory(found: Evidence, first: Snapshot | None) -> Evidence:
    whole = next((each for each in found.levels if each.container is None), None)
    if whole is None or not whole.now.held:
        return found
    grew = whole.grown > _MIN_GROWTH * whole.now.held

    def amount(level: Level) -> int:
        return level.grown if grew else level.now.held

    # What a whole pod grew by since it was first seen includes the start of every container.
    total = amount(whole) if whole.healthy else 0
    part = _most([each for each in found.levels if each.container], amount, total) or whole
    before = part.before.kinds() if grew else {}
    kinds = {kind: max(0, now - before.get(kind, 0)) for kind, now in part.now.kinds().items()}
    kind = None if part.now.tmpfs_mib is None else _most(list(kinds), kinds.__getitem__)
    holding = Holding(
        held=part.now.held,
        before=part.before.held if grew else None,
        healthy=part.healthy if grew == part.leaked else 0,
        kind=kind,
        unlimited=bool(part.container) and part.now.limit_mib is None,
    )
    found = structs.replace(found, container=part.container, memory=holding)
    return _in_snapshot(found, found.snapshot, first, kind) if found.snapshot else found


def _in_snapshot(
    found: Evidence, snapshot: Snapshot, first: Snapshot | None, kind: MemoryKind | None
) -> Evidence:
    assert found.memory
    before = found.memory.before or 0
    if kind == "tmpfs":
        # Shared memory is tmpfs too, and a small volume beside it is not the cause.
        least = min(each.before.kinds()["tmpfs"] for each in found.levels if not each.container)
        grown = max(each.now.kinds()["tmpfs"] for each in found.levels) - least
        volume = _most(snapshot.volumes, lambda each: each.bytes)
        volume = volume if volume and volume.bytes >= _MIN_GROWTH * 2 * grown else None
        files = [each for each in snapshot.files if not volume or each.volume == volume.name]
        file = _most(files, lambda each: each.bytes, volume.bytes if volume else grown / 2)
        return structs.replace(found, volume=volume, file=file)
    if kind != "heap":
        return found
    processes = [each for each in snapshot.processes if found.container in (None, each.container)]
    earlier = _by_name(first) if first is not snapshot and found.memory.before is not None else {}
    return structs.replace(found, process=_grower(processes, earlier, before))


def _by_name(snapshot: Snapshot | None) -> dict[tuple[str, str | None], int]:
    processes = snapshot.processes if snapshot else ()
    return {(each.name, each.container): each.memory or 0 for each in processes}


def _grower(
    processes: Sequence[Processes], earlier: Mapping[tuple[str, str | None], int], before: int
) -> Processes | None:
    """The largest need not be it. It grew between two snapshots, or outgrew all that was there."""

    def grown(each: Processes) -> int:
        return max(0, (each.memory or 0) - earlier.get((each.name, each.container), 0))

    if earlier and (found := _most(processes, grown, _MIN_GROWTH * sum(earlier.values()))):
        return found
    largest = _most(processes, lambda each: each.memory or 0)
    return largest if largest and (largest.memory or 0) > before else None
