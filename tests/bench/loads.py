"""The loads that the BPF programs are timed under. Each is a list of stopped processes."""

import os
import signal
import subprocess
from pathlib import Path

from tests.kernel import commands, rig
from tests.testbed.cache import cached

#: Microseconds of work for a request, and between requests.
LIGHT, MEDIUM, CROWDED = (100, 50_000), (300, 30_000), (300, 5000)
#: Before a command: the kernel kills it when the benchmark ends, however that happens.
TIED = ("setpriv", "--pdeathsig=KILL")


def handler():
    source = Path(__file__).with_name("handler.c")

    def build(folder):
        subprocess.run(["gcc", "-O1", "-o", folder / "handler", source], check=True)

    return cached("handler", source.read_text(), build) / "handler"


class Loads:
    def __init__(self, node, folder):
        self._node, self._folder = node, Path(folder)

    def handlers(self, pods, *arguments):
        """One process in each of so many new pods."""
        return self.handlers_in(
            [rig.container_in(rig.new_pod()[0]) for _ in range(pods)], *arguments
        )

    def handlers_in(self, cgroups, *arguments):
        command = [*TIED, handler(), *map(str, arguments)]
        return [rig.until_stopped(self._node.spawn(path, command)) for path in cgroups]

    def readers(self, pods):
        data = self._folder / "data"
        with data.open("wb") as file:
            file.write(os.urandom(64 * 2**20))
            os.fsync(file.fileno())
        return self.handlers(pods, 20, 0, data)

    def ping_pong(self, cgroups):
        """Two processes on one CPU that pass a byte back and forth. Stopping one stops both."""
        pinned = [*TIED, "taskset", "-c", str(rig.CPUS[-1]), *rig.load("ping_pong", 3600)]
        parent = self._node.spawn(rig.new_pod()[0], pinned)
        child = commands.until(Path(f"/proc/{parent.pid}/task/{parent.pid}/children").read_text)
        if cgroups == 2:
            self._node.create(other := rig.new_pod()[0])
            for controller in ("cpu", "cpuacct"):
                self._node.file(controller, other, "cgroup.procs").write_text(child)
        parent.send_signal(signal.SIGSTOP)
        return [rig.until_stopped(parent)]


def requests_done(processes):
    """Each request ends in one sleep."""
    texts = (Path(f"/proc/{each.pid}/status").read_text() for each in processes)
    return sum(int(text.partition("\nvoluntary_ctxt_switches:")[2].split()[0]) for text in texts)
