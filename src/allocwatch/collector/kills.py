"""Groups the kills that BPF saw into incidents, and finds whose limit each was."""

import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

from allocwatch.collector.consumers import Consumers
from allocwatch.collector.tree import Tree, as_text
from allocwatch.kernel.kmsg import Kmsg, OomLine
from allocwatch.kernel.probes import Kill, Task
from allocwatch.model.samples.cgroup_role import within
from allocwatch.model.samples.incident import Incident, Process

#: An incident is held back until no kill has joined it for this long.
_QUIET_NS = 400_000_000
_MAX_LINES = 64
#: An OOM daemon repeats its signal, or follows SIGTERM with SIGKILL, until the victim is gone.
_REPEAT_NS = 60_000_000_000


@dataclass
class _Group:
    kills: list[Kill]
    line: OomLine | None


class KillLog:
    def __init__(self, tree: Tree, kprobe: bool) -> None:
        self._tree = tree
        self._whole = tree.hierarchy.whole
        self._groups: list[_Group] = []
        self._lines: deque[OomLine] = deque(maxlen=_MAX_LINES)
        self._signalled_ns: dict[int, int] = {}
        self._kmsg: Kmsg | None = None
        self._kmsg_error: str | None = None
        try:
            self._kmsg = Kmsg()
        except OSError as error:
            self._kmsg_error = None if kprobe else error.strerror

    def missing(self) -> dict[str, str]:
        if self._kmsg_error is None:
            return {}
        why = f"there is no kprobe, and /dev/kmsg cannot be read ({self._kmsg_error})"
        return {"oom-scope": f"Whose limit an OOM hit is not known: {why}."}

    def add(self, kills: list[Kill]) -> None:
        if kills and self._kmsg:
            # The kernel writes the line before it kills.
            self._lines.extend(self._kmsg.oom_lines())
        for kill in kills:
            if kill.by_daemon and self._is_repeat(kill):
                continue
            line = None if kill.by_daemon else self._take_line(kill.victim)
            # A line names the first victim, and so begins an incident where no kprobe counts them.
            group = (
                None
                if line and not kill.oom
                else next((g for g in reversed(self._groups) if _joins(g.kills[-1], kill)), None)
            )
            if group:
                group.kills.append(kill)
            else:
                self._groups.append(_Group([kill], line))

    def incidents(self, consumers: Consumers) -> list[Incident]:
        quiet_since = time.monotonic_ns() - _QUIET_NS
        done = [group for group in self._groups if group.kills[-1].time_ns <= quiet_since]
        self._groups = [group for group in self._groups if group.kills[-1].time_ns > quiet_since]
        return [incident for group in done if (incident := self._incident(group, consumers))]

    def close(self) -> None:
        if self._kmsg:
            self._kmsg.close()

    def _is_repeat(self, kill: Kill) -> bool:
        since = kill.time_ns - _REPEAT_NS
        recent = {pid: ns for pid, ns in self._signalled_ns.items() if ns > since}
        self._signalled_ns = recent | {kill.victim.pid: kill.time_ns}
        return kill.victim.pid in recent

    def _take_line(self, victim: Task) -> OomLine | None:
        line = next((x for x in self._lines if x.pid in (victim.pid, victim.tid)), None)
        if line:
            self._lines.remove(line)
        return line

    def _incident(self, group: _Group, consumers: Consumers) -> Incident | None:
        def process(task: Task) -> Process:
            return consumers.namer.process(self._tree.place(task.cgroup), task.pid, task.comm)

        first = group.kills[0]
        trigger = process(first.sender)
        victims = tuple(map(process, {k.victim.pid: k.victim for k in group.kills}.values()))
        if not self._whole and not any(p.slice for p in (trigger, *victims)):
            return None
        when = round(time.time() - (time.monotonic_ns() - first.time_ns) / 1e9, 3)
        if first.by_daemon:
            # Any process can take an OOM daemon's name, and a real one also ends its own helpers.
            if trigger.kind == "pod" or all(
                k.victim.cgroup == k.sender.cgroup for k in group.kills
            ):
                return None
            return Incident(kind="userspace-oom", time=when, trigger=trigger, victims=victims)
        limit = self._limit(group)
        return Incident(
            kind="oom",
            time=when,
            scope=None if limit is None else self._tree.scope(limit),
            cgroup=limit and as_text(limit),
            members=None
            if limit in (None, "/")
            else tuple(sorted(set(self._under(limit or "", consumers)))),
            memory_nodes=group.line.nodes if group.line else None,
            trigger=trigger,
            victims=victims,
        )

    def _limit(self, group: _Group) -> str | None:
        """The path of the cgroup that was at its limit: "/" for the node, None if not known."""
        first = group.kills[0]
        if first.oom:
            cgroup = self._tree.cgroups.get(first.limit)
            return cgroup.path if cgroup else (None if first.limit else "/")
        if group.line is None:
            return None
        if group.line.limit is None:
            return "/"
        # The log's paths start at the hierarchy's root, and ours may start lower. The victim's
        # path, known both ways, gives the difference.
        victim = self._tree.cgroups.get(first.victim.cgroup)
        if victim is None or not group.line.victim.endswith(tail := victim.path.rstrip("/")):
            return None
        top = group.line.victim.removesuffix(tail)
        return group.line.limit.removeprefix(top) or "/" if within(group.line.limit, top) else None

    def _under(self, limit: str, consumers: Consumers) -> Iterable[str]:
        cgroups = self._tree.cgroups.values()
        return (consumers.of(c.place).key for c in cgroups if within(c.path, limit))


def _joins(last: Kill, kill: Kill) -> bool:
    if last.by_daemon != kill.by_daemon or last.sender.tid != kill.sender.tid:
        return False
    if kill.oom:
        return kill.oom == last.oom
    together = kill.by_daemon or (kill.group != 0 and kill.group == last.group)
    return together and kill.time_ns - last.time_ns < _QUIET_NS
