"""Consecutive samples of one run as one, as if those before the last had not been taken."""

from collections.abc import Iterable, Mapping
from operator import add

from msgspec import structs

from allocwatch.model.samples.conditions import Hang, by_place
from allocwatch.model.samples.sample import Blocked, Disk, DiskLoad, Sample, SliceReadings, Usage

_MAX_HOLDERS, _MAX_HOLDERS_OF_CRITICAL = 5, 20


class Merger:
    """Counters and gauges are the last sample's, and what is "since the last sample" is summed.

    A consumer that left on the way stays, as gone, so that its last use is counted. The 100 ms bins
    are left out. It keeps sums and not samples, so its memory does not grow with their number.
    """

    def __init__(self, first: Sample) -> None:
        self.since = first.since
        self._consumers: dict[str, _Sums] = {}
        self._sample = structs.replace(
            first,
            slices={},
            machine=structs.replace(first.machine, disks={}),
            incidents=(),
            snapshots=(),
        )
        self.add(first)

    def add(self, sample: Sample) -> None:
        for key, usage in sample.consumers.items():
            if (sums := self._consumers.get(key)) is None:
                sums = self._consumers[key] = _Sums(usage)
            sums.add(usage)
        old = self._sample
        slices = {name: _slice(old.slices.get(name), s) for name, s in sample.slices.items()}
        disks = {n: _disk(old.machine.disks.get(n), d) for n, d in sample.machine.disks.items()}
        self._sample = structs.replace(
            sample,
            since=self.since,
            slices=old.slices | slices,
            spells=(),
            machine=structs.replace(sample.machine, disks=old.machine.disks | disks),
            incidents=(*old.incidents, *sample.incidents),
            snapshots=(*old.snapshots, *sample.snapshots),
        )

    def merged(self) -> Sample:
        consumers = {
            key: sums.usage() if key in self._sample.consumers else _departed(sums.usage())
            for key, sums in self._consumers.items()
        }
        return structs.replace(self._sample, consumers=consumers)


def merged(samples: Iterable[Sample]) -> Sample:
    first, *rest = samples
    merger = Merger(first)
    for each in rest:
        merger.add(each)
    return merger.merged()


class _Sums:
    """Of one consumer."""

    def __init__(self, first: Usage) -> None:
        self._last = first
        self._delays: dict[str, int] = {}
        self._replicas: dict[str, int] = {}
        self._containers: dict[str, int] = {}
        self._backlogs: dict[str, int] = {}
        self._others = 0
        self._blocked: list[int] = []
        self._hangs: tuple[Hang, ...] = ()

    def add(self, usage: Usage) -> None:
        self._last = usage
        self._others += usage.delayed_by_others_us
        _add_to(self._delays, usage.delayed_by_us)
        _add_to(self._replicas, usage.delayed_by_replicas_us)
        _add_to(self._containers, usage.containers_us)
        for name, us in usage.backlogs_us.items():
            self._backlogs[name] = max(us, self._backlogs.get(name, 0))
        if usage.blocked:
            more = structs.astuple(usage.blocked)
            self._blocked = list(map(add, self._blocked, more) if self._blocked else more)
        if self._hangs or usage.hangs:
            # All the time that was lost, and the threads that are stuck at the end.
            ended = (structs.replace(hang, threads=0) for hang in self._hangs)
            self._hangs = (*ended, *usage.hangs)

    def usage(self) -> Usage:
        last, delays = self._last, self._delays
        ranked = sorted(delays, key=delays.__getitem__, reverse=True)
        listed = set(ranked[: _MAX_HOLDERS_OF_CRITICAL if last.critical else _MAX_HOLDERS])
        # Its wait behind itself must not pass for a wait behind others.
        listed.add(last.who.key)
        others = sum([delays[key] for key in ranked if key not in listed])
        blocked = dict(zip(Blocked.__struct_fields__, self._blocked, strict=False))
        return structs.replace(
            last,
            delayed_by_us={key: delays[key] for key in ranked if key in listed},
            delayed_by_others_us=others + self._others,
            delayed_by_replicas_us={key: us for key, us in self._replicas.items() if key in listed},
            backlogs_us=dict(self._backlogs),
            blocked=Blocked(**blocked) if blocked else None,
            hangs=by_place(self._hangs),
            containers_us=dict(self._containers),
        )


def _add_to(sums: dict[str, int], more: Mapping[str, int]) -> dict[str, int]:
    for key, value in more.items():
        sums[key] = sums.get(key, 0) + value
    return sums


def _departed(usage: Usage) -> Usage:
    return structs.replace(
        usage, gone=True, memory=None, hidden=(), containers={}, storage=None, pids=None
    )


def _slice(old: SliceReadings | None, new: SliceReadings) -> SliceReadings:
    delays = _add_to(dict(old.delayed_by_us) if old else {}, new.delayed_by_us)
    return structs.replace(new, delayed_by_us=delays, bins_ms=None)


def _disk(old: Disk | None, new: Disk) -> Disk:
    if old is None:
        return new
    loads = {key: load.plus(old.loads.get(key, DiskLoad())) for key, load in new.loads.items()}
    return structs.replace(
        new,
        busy_us=old.busy_us + new.busy_us,
        queued_us=old.queued_us + new.queued_us,
        completed=old.completed.plus(new.completed),
        loads=old.loads | loads,
    )
