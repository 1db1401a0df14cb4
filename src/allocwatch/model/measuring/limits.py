"""The memory limits that consumers share, and how near each is."""

from typing import NamedTuple

from allocwatch.model.samples.consumer_id import SLICES, ConsumerId, Slice
from allocwatch.model.samples.sample import Sample
from allocwatch.model.thresholds import FULL


class Limit(NamedTuple):
    #: "node", or the slice whose cgroup has it.
    name: str
    slices: tuple[Slice, ...]
    size: float
    #: What is free or can be reclaimed.
    room: float

    @property
    def tight(self) -> bool:
        """Programs and their files can be pushing each other out."""
        return self.room < (1 - FULL) * self.size

    def covers(self, who: ConsumerId) -> bool:
        return who.slice in self.slices


def shared_limits(sample: Sample) -> list[Limit]:
    """The one with the least room first."""
    machine, found = sample.machine, []
    if machine.memory_total and machine.memory_available is not None:
        found.append(Limit("node", SLICES, machine.memory_total, machine.memory_available))
    own = {name: each.memory for name, each in sample.slices.items() if each.memory}
    for name, memory in own.items():
        # Above memory.high its tasks are all but stopped, so that is a limit too.
        if size := min(filter(None, (memory.limit, sample.slices[name].memory_high)), default=0):
            # With no cgroup of their own, the kubelet and the runtime are in the system's.
            slices = SLICES[1:] if name == "system" and "kube" not in own else (name,)
            room = max(0, size - memory.unreclaimable - memory.hugetlb)
            found.append(Limit(name, slices, size, room))
    return sorted(found, key=lambda limit: limit.room)
