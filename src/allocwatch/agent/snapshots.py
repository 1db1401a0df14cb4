"""When to take a snapshot, and the thread that takes it. The sampler only ever queues."""

import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from msgspec import structs

from allocwatch.model.evidence.named import CALM_SECONDS, named
from allocwatch.model.report import Report
from allocwatch.model.samples.consumer_id import ConsumerId
from allocwatch.model.samples.memory_kinds import Level
from allocwatch.model.samples.snapshot import MAX_LEVELS, Snapshot, Subject

#: The first snapshot of a leak can come before the leaking process stands out. So while trouble
#: lasts there are more, after a pause that doubles from the first of these to the second.
_PAUSE_SECONDS = (30.0, 3600.0)
#: Of each subject in CALM_SECONDS, however many are in trouble. This bounds the history's size.
_MOST = 8
_HUNG_SECONDS = 60.0


class _Trouble(NamedTuple):
    seen: float
    due: float
    pause: float


class Cooldown:
    def __init__(self) -> None:
        self._troubles: dict[tuple[str, Subject], _Trouble] = {}
        self._taken: dict[Subject, deque[float]] = {}

    def due(self, report: Report, now: float) -> Iterator[tuple[ConsumerId, Subject]]:
        troubles = {k: each for k, each in self._troubles.items() if now - each.seen < CALM_SECONDS}
        self._troubles = troubles
        for who, subject in named(report):
            _, due, pause = troubles.get((who.key, subject), (now, now, _PAUSE_SECONDS[0]))
            taken = self._taken.setdefault(subject, deque(maxlen=_MOST))
            if now >= due and (len(taken) < _MOST or now - taken[0] >= CALM_SECONDS):
                taken.append(now)
                due, pause = now + pause, min(2 * pause, _PAUSE_SECONDS[1])
                yield who.bare(), subject
            troubles[who.key, subject] = _Trouble(now, due, pause)


class Snapshots:
    """Its thread starts with the first trouble."""

    def __init__(self, take: Callable[[ConsumerId, Subject], Snapshot | None]) -> None:
        self._take = take
        self._cooldown = Cooldown()
        self._asked: queue.SimpleQueue[tuple[ConsumerId, Subject, list[Level]]] = (
            queue.SimpleQueue()
        )
        self._done: deque[Snapshot] = deque()
        self._thread: threading.Thread | None = None
        self._busy: tuple[float, ConsumerId] | None = None
        #: How many failed, or were not taken because an earlier one hung.
        self.lost = 0

    def notice(self, report: Report, monotonic: float) -> None:
        levels = {(each.who.key, each.subject): each.levels for each in report.evidence}
        for who, subject in self._cooldown.due(report, monotonic):
            self._ask(who, subject, levels.get((who.key, subject), ()))

    def _ask(self, who: ConsumerId, subject: Subject, levels: Iterable[Level]) -> None:
        if self.problems:
            self.lost += 1
            return
        largest = sorted(levels, key=lambda each: (bool(each.container), -each.now.held))
        self._asked.put((who, subject, largest[:MAX_LEVELS]))
        if self._thread is None:
            self._thread = threading.Thread(target=self._run, name="snapshots", daemon=True)
            self._thread.start()

    def finished(self) -> tuple[Snapshot, ...]:
        """Each one once."""
        return tuple(self._done.popleft() for _ in range(len(self._done)))

    @property
    def problems(self) -> dict[str, str]:
        busy = self._busy
        if busy is None or time.monotonic() - busy[0] < _HUNG_SECONDS:
            return {}
        return {
            "snapshots": f"No processes or files are recorded: the look at {busy[1].title} has "
            f"waited for the kernel for over {_HUNG_SECONDS:.0f} s."
        }

    def _run(self) -> None:
        while True:
            who, subject, levels = self._asked.get()
            self._busy = (time.monotonic(), who)
            try:
                if snapshot := self._take(who, subject):
                    self._done.append(structs.replace(snapshot, levels=tuple(levels)))
            # Whatever one consumer does to /proc, the next must still get its snapshot.
            except Exception:
                self.lost += 1
            self._busy = None
