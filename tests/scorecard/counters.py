"""The guest kernel's own counters, which alone decide whether a stage happened."""

from collections import defaultdict
from dataclasses import dataclass

KUBEPODS = "kubepods.slice"
TICKS = 100
_FILES = "cpu.stat,io.stat,memory.stat,memory.events.local,memory.current,memory.peak,memory.max"
_DUMP = """\
cd /sys/fs/cgroup; shopt -s nullglob; echo "time:$EPOCHREALTIME"
files=(/proc/vmstat /proc/stat /sys/block/vd*/stat)
for group in {groups}; do
    files+=($group/{{{files}}} $group/*.scope/cpu.stat)
    for list in $group/cgroup.procs $group/*.scope/cgroup.procs; do
        while read pid; do
            echo "$group/pids:$pid"; files+=(/proc/$pid/{{sched,schedstat}})
        done < $list
    done
done
grep -sH '' "${{files[@]}}"; true"""


class Counters:
    """One reading. A cgroup is given by its path under /sys/fs/cgroup."""

    def __init__(self, text):
        self._files = defaultdict(list)
        for line in text.splitlines():
            path, _, content = line.partition(":")
            self._files[path].append(content.split())
        self.time = float(self._files["time"][0][0])

    @classmethod
    def read(cls, vm, groups=()):
        return cls(vm.run(_DUMP.format(groups=" ".join(groups), files=_FILES)))

    def value(self, path, key=None):
        """A file's one number, or that of a "key number" line. None if it is not there."""
        lines = (words for words in self._files[path] if key in (None, words[0]))
        return next((int(words[-1]) for words in lines), None)

    def under(self, group):
        """A pod's cgroup and those of its containers."""
        paths = (path for path in self._files if path.endswith("/cpu.stat"))
        return [path.removesuffix("/cpu.stat") for path in paths if path.startswith(f"{group}/")]

    def pids(self, group):
        return {words[0] for words in self._files[f"{group}/pids"]}

    def task(self, pid):
        """Seconds waiting for a CPU, and in uninterruptible sleep, as for a disk or a journal."""
        schedstat, sched = (self._files[f"/proc/{pid}/{name}"] for name in ("schedstat", "sched"))
        if not (schedstat and sched):
            return {}
        (blocked,) = (words[-1] for words in sched if words[0] == "sum_block_runtime")
        return {"waited": int(schedstat[0][1]) / 1e9, "disk": float(blocked) / 1000}

    def disk(self, name):
        fields = [int(word) for word in self._files[f"/sys/block/{name}/stat"][0]]
        return {
            "operations": fields[0] + fields[4],
            "written": fields[6] * 512,
            "latency": (fields[3] + fields[7]) / 1000,
            "busy": fields[9] / 1000,
        }

    def operations(self, group, device, fields=("rios", "wios")):
        """A cgroup's reads and writes on a device such as "254:32"."""
        lines = (words[1:] for words in self._files[f"{group}/io.stat"] if words[0] == device)
        pairs = (word.partition("=") for words in lines for word in words)
        return sum(int(value) for name, _, value in pairs if name in fields)

    def idle(self):
        (total,) = (words for words in self._files["/proc/stat"] if words[0] == "cpu")
        return (int(total[4]) + int(total[5])) / TICKS


@dataclass(frozen=True)
class Change:
    """What happened between two readings."""

    before: Counters
    after: Counters

    @property
    def seconds(self):
        return self.after.time - self.before.time

    def of(self, read):
        """The rise of `read(counters)`. What appeared began at 0; what vanished is None."""
        last = read(self.after)
        return None if last is None else last - (read(self.before) or 0)

    def count(self, path, key=None):
        return self.of(lambda counters: counters.value(path, key))

    def rate(self, read):
        rise = self.of(read)
        return None if rise is None else rise / self.seconds

    def cores(self, group):
        rate = self.rate(lambda counters: counters.value(f"{group}/cpu.stat", "usage_usec"))
        return None if rate is None else rate / 1e6

    def tasks(self, group, figure):
        """Seconds a second of one figure of `Counters.task`, over a cgroup's processes."""
        return sum(
            self.rate(lambda counters, pid=pid: counters.task(pid).get(figure)) or 0
            for pid in self.after.pids(group)
        )

    def operations(self, group, device):
        return self.of(lambda counters: counters.operations(group, device))

    def disk(self, name, figure):
        return self.of(lambda counters: counters.disk(name)[figure])
