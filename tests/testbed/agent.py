"""The chart, installed in the test cluster."""

import json
import sys

from tests.testbed import CHART
from tests.testbed.images import AGENT
from tests.testbed.shell import CommandError, wait_for

NAMESPACE = "allocwatch"
PORT = 9753
FORWARDED = f"127.0.0.1:{PORT}"
ALLOCWATCH = (sys.executable, "-m", "allocwatch")


class Agent:
    def __init__(self, network, control_plane, folder):
        self._network = network
        self._api = control_plane
        self._folder = folder
        self._forward = None

    def close(self):
        if self._forward:
            self._forward.stop()
            self._forward = None

    def install(self, *settings):
        """Install or upgrade the chart with only these values changed: "api.enabled=false"."""
        repository, tag = AGENT.split(":")
        image = (f"image.repository={repository}", f"image.tag={tag}", "image.pullPolicy=Never")
        self._api.helm(
            *("upgrade", "--install", "--reset-values", "allocwatch", CHART),
            *(f"--namespace={NAMESPACE}", "--create-namespace"),
            *(f"--set={setting}" for setting in (*image, *settings)),
        )

    def pod(self):
        """The pod of the DaemonSet's present template, once it exists."""
        return wait_for("the DaemonSet's pod", self._current_pod)

    def wait_ready(self, timeout=600):
        """Return the pod once it is Ready. Give up at once if the agent has crashed."""

        def ready():
            pod = self._current_pod()
            for status in pod["status"].get("containerStatuses", ()) if pod else ():
                if status["restartCount"] or "terminated" in status["state"]:
                    raise RuntimeError(f"the agent exited: {status}\n{self.logs()[-3000:]}")
                if status["ready"]:
                    return pod
            return None

        return wait_for("the agent to be Ready", ready, timeout, every=3)

    def run(self, *arguments, **options):
        """Run `allocwatch ARGUMENTS` in the agent's container, and return its output."""
        return self._kubectl("exec", self._name(), "--", "allocwatch", *arguments, **options)

    def report(self):
        """The agent's latest report, as `top -o json` prints it."""
        return json.loads(self._connected("top", "--count=1", "--output=json"))

    def wait_for(self, what, probe, timeout=180):
        """Wait until `probe` finds something in the latest report, and return that."""
        report = None

        def found():
            nonlocal report
            return probe(report := self.report())

        try:
            return wait_for(what, found, timeout, every=3)
        except TimeoutError as error:
            error.add_note(f"The last report: {json.dumps(report)}")
            raise

    def record(self, seconds):
        """The path of a recording of the agent's last seconds."""
        path = self._folder / "history.jsonl.zst"
        self._connected("record", path, f"--since={seconds:.0f}s", "--force")
        return path

    def history(self, seconds):
        """The reports of the agent's last seconds."""
        replay = ("top", "--replay", self.record(seconds), "--output=json")
        return [json.loads(line) for line in self._network.run(*ALLOCWATCH, *replay).splitlines()]

    def fetch(self, path):
        """GET from the pod's address, as a peer on the network would."""
        return self._network.fetch(f"http://{self.pod()['status']['podIP']}:{PORT}{path}")

    def logs(self):
        return self._kubectl("logs", self._name())

    def logged(self, event):
        """The lines of one kind in the agent's log."""
        lines = (json.loads(line) for line in self.logs().splitlines() if line.startswith("{"))
        return [line for line in lines if line["event"] == event]

    def _connected(self, *arguments):
        """Run allocwatch natively through `kubectl port-forward`, which any restart breaks."""

        def attempt():
            if not (self._forward and self._forward.alive()):
                target = (f"--namespace={NAMESPACE}", self._name(), PORT)
                self._forward = self._api.kubectl_daemon("port-forward", *target).start()
            try:
                listening = ("ss", "--no-header", "--listening", "--tcp", "src", FORWARDED)
                wait_for("the tunnel", lambda: self._network.run(*listening), 20, every=0.2)
                return [self._network.run(*ALLOCWATCH, *arguments, f"--connect={FORWARDED}")]
            except (CommandError, TimeoutError):
                self.close()
                raise

        return wait_for("the agent to answer", attempt)[0]

    def _name(self):
        return self.pod()["metadata"]["name"]

    def _kubectl(self, *arguments, **options):
        return self._api.kubectl(f"--namespace={NAMESPACE}", *arguments, **options)

    def _current_pod(self):
        daemon_set, *pods = self._api.get("daemonsets,pods", f"--namespace={NAMESPACE}")["items"]
        generation = str(daemon_set["metadata"]["generation"])
        for pod in pods:
            metadata = pod["metadata"]
            current = metadata["labels"].get("pod-template-generation") == generation
            if current and "deletionTimestamp" not in metadata:
                return pod
        return None
