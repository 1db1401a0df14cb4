"""What could have held a pod up without being seen. Only with none of it is "nothing" said."""

from collections.abc import Sequence
from typing import get_args

from allocwatch.model.report import Consumer
from allocwatch.model.samples.sample import Sample
from allocwatch.model.summary.lost_time import Blind
from allocwatch.model.thresholds import NOISE

_ALL: tuple[Blind, ...] = get_args(Blind)


class BlindSpots:
    def __init__(self) -> None:
        #: What no interval has measured, and what some interval has not.
        self._never = set[Blind](("cpu", "throttled", "memory", "disk", "steal"))
        self._at_times: set[Blind] = set()
        self._queued = False

    def follow(self, sample: Sample, pods: Sequence[Consumer]) -> None:
        self._never -= {
            name
            for name in self._never
            for pod in pods
            if (sample.machine.cpu_times if name == "steal" else getattr(pod.stalls, name))
            is not None
        }
        missing, tables = sample.missing.keys(), sample.tables is not None
        unseen: dict[Blind, object] = {
            "hung": not sample.sees_hangs or "hung-files" in missing,
            # It came with the tables, and is read from PSI.
            "memory.high": not tables or sample.machine.memory_stall_us is None,
            "swap": any((pod.memory.swap or 0) >= NOISE for pod in pods),
            "shortages": not tables or missing & {"bpf", "inotify", "conntrack"},
            "volumes": not tables or "storage" in missing,
            "faults": sample.faults is None,
        }
        self._at_times.update(name for name, it_is in unseen.items() if it_is)
        self._queued = any(hang.on == "cpu" for pod in pods for hang in pod.hangs)

    def finish(self) -> tuple[Blind, ...]:
        found = self._never | self._at_times | ({"cpu-queue"} if self._queued else set())
        return tuple(name for name in _ALL if name in found)
