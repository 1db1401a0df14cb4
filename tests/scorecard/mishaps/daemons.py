"""The kubelet, the runtime and the agent itself: stopped, starved, or only busy."""

import time
from functools import partial

from tests.scorecard.counters import KUBEPODS, Change
from tests.scorecard.mishaps.mishap import Mishap, number, shell, title, until_agent_recovers
from tests.scorecard.scoring import Answer, Check, Evidence, Question
from tests.testbed.node import NAME
from tests.testbed.shell import wait_for


class Stopped(Mishap):
    """By SIGSTOP."""

    def __init__(self, role, unit):
        self.name, self._role, self._unit = f"stopped-{role}", role, unit

    def healthy(self, scene):
        yield Evidence("stopped processes", self._stopped(scene), most=0)

    def begin(self, scene):
        self._began = self._signal(scene, "STOP")
        yield Answer(self._unit, "outage")
        yield Check("seconds until it shows", self._unit, 0, 15, since=self._began)
        for command in ("nodes", f"top --on {NAME} --count 1", f"why kubelet.service --on {NAME}"):
            yield Question(command, f"(?i)the {self._role} .*hung")

    def end(self, scene):
        yield Evidence("stopped processes", self._stopped(scene), 1)
        lasted = self._signal(scene, "CONT") - self._began
        yield Check.near("seconds out", f"{self._unit}.service", lasted, margin=10)

    def recovered(self, scene):
        scene.cluster.api.kubectl("wait", f"node/{NAME}", "--for=condition=Ready", "--timeout=60s")

    def _signal(self, scene, name):
        return shell(scene, f"systemctl kill --kill-whom=main -s {name} {self._unit}")

    def _stopped(self, scene):
        status = f"/proc/$(systemctl show --value -p MainPID {self._unit})/status"
        return number(scene, f"grep -c '(stopped)' {status} || true")


class StarvedAgent(Mishap):
    """In the twin a pod requests all that is left and spins, and the agent must keep its pace.

    Then a daemon spins too, in a slice that outweighs the pods eight times.
    """

    name, roles = "starved-agent", ("hog", "busy")

    def load(self, scene):
        uid = scene.cluster.agent.pod()["metadata"]["uid"].replace("-", "_")
        self._agent = f"{KUBEPODS}/kubepods-burstable.slice/kubepods-burstable-pod{uid}.slice"
        self._spin(scene, "hog")

    def healthy(self, scene):
        yield from self._busy(scene)
        yield Answer(title(scene, "hog"), "cpu", needed=False)

    def begin(self, scene):
        shell(scene, "systemctl set-property --runtime system.slice CPUWeight=300")
        self._spin(scene, "busy")
        yield from (Answer(title(scene, role), "cpu", needed=False) for role in self.roles)
        yield Answer("the agent", "starved")
        yield Question("nodes", "^(?!.*firewall).*its agent is starved of CPU")

    def end(self, scene):
        yield from self._busy(scene, least_wait=0.5)

    def recovered(self, scene):
        scene.calm()
        shell(scene, "systemctl set-property --runtime system.slice CPUWeight=100")
        until_agent_recovers(scene)

    def _spin(self, scene, role):
        scene.order({role: "8 spin 0 0"})
        time.sleep(1)
        self._before = scene.read(groups=[self._agent])

    def _busy(self, scene, least_wait=None):
        change = Change(self._before, scene.read(groups=[self._agent]))
        yield Evidence("idle cores", change.rate(lambda now: now.idle()), most=0.1)
        yield Evidence("agent's cores", change.cores(self._agent))
        yield Evidence("agent's wait, s/s", change.tasks(self._agent, "waited"), least_wait)


class FiftyPods(Mishap):
    """Nothing is wrong. Its twin is the idle node."""

    _INSTANCES = "fs.inotify.max_user_instances"

    def __init__(self, name, at_once):
        self.name, self._at_once = name, at_once

    def load(self, scene):
        # containerd takes an instance for each container, so the kernel's 128 would truly run out.
        shell(scene, f"sysctl -qw {self._INSTANCES}=1024")
        self._before = scene.read()

    def healthy(self, scene):
        idle = Change(self._before, scene.read()).rate(lambda now: now.idle())
        yield Evidence("idle cores", idle, 1)

    def begin(self, scene):
        self._earlier = self._populated(scene)
        requests = {"cpu": "10m", "memory": "4Mi"}
        for count in range(self._at_once, 51, self._at_once):
            scene.workloads.deployment("crowd", "exec sleep 1000000", count, requests=requests)
            wait_for("the pods", partial(self._are_ready, scene, count), 600)

    def _are_ready(self, scene, count):
        return scene.cluster.api.get("deployment", "crowd")["status"].get("readyReplicas") == count

    def end(self, scene):
        yield Evidence("more pods with processes", self._populated(scene) - self._earlier, 50)

    def _populated(self, scene):
        files = f"/sys/fs/cgroup/{KUBEPODS}/*/*-pod*.slice/cgroup.events"
        return number(scene, f"grep -l 'populated 1' {files} | wc -l")

    def remove(self, scene):
        shell(scene, f"sysctl -qw {self._INSTANCES}=128")
