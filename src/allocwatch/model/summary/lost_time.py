"""What one pod, workload or daemon felt on one node, and whom it hurt. It is the JSON of `why`."""

from typing import Literal

from msgspec import Struct

from allocwatch.model.felt import Cause, Change, Slowdown, Spell
from allocwatch.model.inside import Evidence
from allocwatch.model.samples.conditions import Fault
from allocwatch.model.samples.consumer_id import ConsumerId
from allocwatch.model.samples.incident import Incident
from allocwatch.model.summary.summary import (
    HarmSpan,
    NearMiss,
    OutageSpan,
    PressureSpan,
    ShortageSpan,
)

#: The gravest first. `delayed` is too little or too brief to be `slowed`, but not nothing.
#: With `node-trouble` it lost no time, but there was an outage, shortage, pressure or fault.
Outcome = Literal[
    "killed", "harmed", "slowed", "delayed", "node-trouble", "nothing-measured", "nothing"
]
#: What can hold a pod up, and may not have been measured.
Blind = Literal[
    "cpu",
    "throttled",
    "memory",
    "disk",
    "disk-latency",
    "async-io",
    "steal",
    "hung",
    "cpu-queue",
    "memory.high",
    "swap",
    "slab",
    "outages",
    "shortages",
    "volumes",
    "faults",
    "losses",
]


class Loss(Struct, frozen=True, kw_only=True):
    #: Summed over threads and pods.
    seconds: float
    #: One pod's most seconds per second in one interval, and when that ended.
    worst: float
    worst_at: float
    #: A pod's stall reached `--starved-after`, and was no single blip.
    large: bool


class Neighbour(ConsumerId, frozen=True, kw_only=True):
    """Who held the CPU during a wait, which is no blame. Of a workload, this is one pod."""

    seconds: float
    #: Its fraction of the wait behind others.
    share: float
    #: It stands for several pods.
    whole_workload: bool
    #: They are of the same workload as the pod that waited.
    replicas: bool


class Hurt(ConsumerId, frozen=True, kw_only=True):
    """Another, whom it hurt. With `pods` above 1 this stands for its workload."""

    how: Literal["killed", "evicted", "harmed", "slowed"]
    cause: Cause
    #: The first time.
    time: float
    pods: int = 1
    #: For a kill how often, and otherwise for how long and how many times slower.
    times: int = 0
    seconds: float = 0
    factor: float | None = None
    #: Its fraction of the victim's loss; None for a kill.
    share: float | None = None


class LostTime(Struct, frozen=True, kw_only=True):
    node: str | None
    target: str
    outcome: Outcome
    #: The latest few, of `pods_seen`.
    pods: tuple[ConsumerId, ...]
    pods_seen: int
    #: When it was first and last seen, and for how much of that it was measured.
    start: float
    end: float
    seconds: float
    cpu_seconds: float
    waited_seconds: float | None
    #: Over all that time, and each stretch in which it was slowed.
    slowdown: Slowdown
    slowdowns: tuple[Spell, ...]
    #: The worst single interval in which it lost as much as in a harm, if it never was slowed.
    blip: Spell | None = None
    #: The two terms of `slowdown`, summed over threads and pods.
    own_seconds: float
    lost_seconds: float
    #: By the names of a report's `stalls`; None where that was never measured.
    lost: dict[str, Loss | None]
    behind: tuple[Neighbour, ...]
    #: The most cores that the hypervisor took from the whole node in one interval.
    steal: float | None
    harms: tuple[HarmSpan, ...]
    #: How many more `slowdowns` and `harms` there were than those lists hold.
    omitted: dict[str, int]
    #: With only its own processes as the victims.
    incidents: tuple[Incident, ...]
    hurt: tuple[Hurt, ...]
    #: The node's, while it ran there. Of the shortages, those that can reach it.
    outages: tuple[OutageSpan, ...]
    shortages: tuple[ShortageSpan, ...]
    pressures: tuple[PressureSpan, ...]
    faults: tuple[Fault, ...]
    #: Those of which it is the suspect.
    near_misses: tuple[NearMiss, ...]
    #: On whoever is named above, and on itself where it is.
    evidence: tuple[Evidence, ...]
    #: What would end its slowdowns and harms, and the harms that it did.
    changes: tuple[Change, ...]
    unmeasured: tuple[Blind, ...]
    #: Seconds between `start` and `end` in which it did not run, or the agent did not measure.
    unseen: float

    @property
    def gravity(self) -> tuple[bool, bool, bool, float]:
        return bool(self.incidents), bool(self.harms), bool(self.slowdowns), self.lost_seconds

    @property
    def gravest_slowdowns(self) -> list[Spell]:
        """One that still harms it comes first, and then the costliest."""
        return sorted(self.slowdowns, key=lambda s: (not self.still_harms(s), -s.felt.all_lost))

    def still_harms(self, spell: Spell) -> bool:
        lasting = (harm for harm in self.harms if harm.ongoing)
        return any(harm.victim.key == spell.who.key and harm.start < spell.end for harm in lasting)
