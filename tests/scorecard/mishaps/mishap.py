"""What a mishap is, and a round of those that run at once."""

from dataclasses import dataclass

from tests.testbed.shell import wait_for


class Mishap:
    """Its steps come in this order. Each may yield Evidence, Answers, Checks and Questions.

    What `healthy` yields is of the healthy twin, which lasts from `load` to then.
    """

    name: str
    roles = ()

    def prepare(self, scene):
        """Before its pods start."""

    def load(self, scene):
        """Start the loads at a healthy level."""

    def healthy(self, scene):
        raise NotImplementedError

    def begin(self, scene):
        """Let it happen."""

    def end(self, scene):
        """Read what holds only while it lasts, and end it."""

    def recovered(self, scene):
        """Wait until it is over, and read the totals."""

    def remove(self, scene):
        """Undo `prepare`, once its pods have gone."""


@dataclass(frozen=True)
class Round:
    name: str
    mishaps: tuple
    #: How long they last at least, and when in that time the questions are asked.
    seconds: int
    ask_after: int = 0
    #: What else an operator would run meanwhile. The answers are saved, and not scored.
    commands: tuple = ()
    #: Whether the agent must keep its pace.
    paced: bool = True

    @property
    def roles(self):
        return {role for mishap in self.mishaps for role in mishap.roles}

    @property
    def stages(self):
        """The names of its windows: the twin, each mishap, and all else that is said meanwhile."""
        rest = [f"{self.name}: all else"] if self.mishaps[1:] else []
        return [f"{self.name}: healthy twin", *(each.name for each in self.mishaps), *rest]


def shell(scene, script):
    """Returns the node's time at its end."""
    return float(scene.vm.run(f"set -e\n{script}\necho $EPOCHREALTIME").split()[-1])


def number(scene, script):
    return float(scene.vm.run(script).split()[0])


def worker(scene, role):
    """The folder in /proc of the process that carries out a role's order, which is its newest."""
    lists = f"find /sys/fs/cgroup/{scene.group(role)} -name cgroup.procs"
    return f"/proc/{number(scene, f'cat $({lists}) | sort -n | tail -1'):.0f}"


def until_agent_recovers(scene):
    """It says that it is starved for half a minute more."""
    said = 'id="starved"'
    wait_for("its recovery", lambda: said not in scene.cluster.agent.fetch("/metrics"), 60)


def title(scene, role):
    return scene.cast[role].title
