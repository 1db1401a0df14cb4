"""Watches one consumer's processes and their delays. Nothing here runs until someone asks."""

import threading
import time
from collections.abc import Callable, Generator, Mapping, Sequence

from allocwatch.collector.census import cgroups_of, uptime
from allocwatch.kernel.taskstats import Taskstats, TaskstatsUnavailableError
from allocwatch.kube.options import NodeOptions
from allocwatch.model.budgets.node import Pod
from allocwatch.model.errors import UserError
from allocwatch.model.samples.consumer_id import ConsumerId
from allocwatch.model.samples.processes import Breakdown, Census, Counters, Reading, breakdown

_SWITCHED_OFF = (
    "The kernel has disk and reclaim delays switched off. `sysctl kernel.task_delayacct=1` "
    "switches them on for processes that start afterwards."
)
_NOT_KEPT = (
    "Delays marked ? cannot be told from 0: those processes may be older than "
    "kernel.task_delayacct=1. Restart them, or boot with `delayacct`."
)
_NOBODY = "No process is visible: there is none, or this is not the host's PID namespace."


class Inspector:
    def __init__(self, options: NodeOptions, pods: Callable[[], Mapping[str, Pod]]) -> None:
        self._options, self._pods = options, pods

    def watch(
        self, who: ConsumerId, interval: float, stop: threading.Event
    ) -> Generator[Breakdown]:
        """One breakdown every `interval` seconds until `stop` is set."""
        if not self._options.live:
            raise UserError("A capture holds no running processes; look on the node itself.")
        delays = _Delays()
        try:
            before = self._census(who, delays)
            while not stop.wait(max(0, before.began + interval - uptime())):
                after = self._census(who, delays)
                yield breakdown(who, before, after)
                before = after
        finally:
            delays.close()

    def _census(self, who: ConsumerId, delays: "_Delays") -> Census:
        cgroups = cgroups_of(who, self._options, self._pods())
        if cgroups is None:
            raise UserError(f"{who.title} is gone: it has no cgroup any more.")
        began, cpu_ns = uptime(), cgroups.cpu_ns()
        processes = tuple(cgroups.readings(delays.of))
        return Census(
            time=round(time.time(), 3),
            began=began,
            processes=processes,
            cpu_ns=cpu_ns,
            missing=delays.missing(processes) if processes else {"processes": _NOBODY},
        )


class _Delays:
    """Taskstats, for as long as the kernel gives them."""

    def __init__(self) -> None:
        self._taskstats: Taskstats | None = None
        self._why_not = ""
        try:
            self._taskstats = Taskstats()
        except TaskstatsUnavailableError as error:
            self._why_not = str(error)

    def close(self) -> None:
        if self._taskstats:
            self._taskstats.close()
        self._taskstats = None

    def of(self, pid: int) -> Counters | None:
        try:
            return self._taskstats.counters(pid) if self._taskstats else Counters()
        except TaskstatsUnavailableError as error:
            self._why_not = str(error)
            self.close()
            return Counters()

    def missing(self, processes: Sequence[Reading]) -> dict[str, str]:
        if not self._taskstats:
            return {"taskstats": f"No delay is measured: {self._why_not}."}
        if all(each.counters.cpu_delay is None for each in processes):
            return {"taskstats": "No delay is measured: this kernel has no delay accounting."}
        if not self._taskstats.delays_on:
            return {"delayacct": _SWITCHED_OFF}
        unknown = any(each.counters.disk_delay is None for each in processes)
        return {"delayacct": _NOT_KEPT} if unknown else {}
