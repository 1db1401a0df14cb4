"""Following the API server and the kubelet in the background."""

import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from allocwatch.inputs.node_objects import ApiNode, to_node
from allocwatch.inputs.pod_specs import ApiPod, to_pod
from allocwatch.kube.api_state import ApiState
from allocwatch.kube.options import NodeOptions
from allocwatch.kube.processes import Daemon, Role
from allocwatch.model.budgets.node import NodeObject, Pod

if TYPE_CHECKING:
    from allocwatch.kube.api import Api

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
#: Three requests in a row have timed out by then.
SILENT_SECONDS = 35.0
#: What a kubelet puts in the Node's Ready condition when its runtime has stopped answering.
_RUNTIME_SILENT = ("pleg was last seen active", "container runtime is down")


def connect(
    options: NodeOptions, node: str, answers: ApiState, process: Callable[[], Daemon | None]
) -> "Remote | None":
    """Access is the pod's service account or $KUBECONFIG: ~/.kube/config may be any cluster's."""
    kubeconfig = os.environ.get("KUBECONFIG")
    in_pod = "KUBERNETES_SERVICE_HOST" in os.environ and (SERVICE_ACCOUNT / "token").exists()
    if not kubeconfig and not in_pod:
        return None
    from allocwatch.kube.api import Api

    return Remote(Api(kubeconfig, SERVICE_ACCOUNT), options, node, answers, process)


class Remote:
    """Keeps `answers` up to date from `start` to `close`."""

    def __init__(
        self,
        api: "Api",
        options: NodeOptions,
        node: str,
        answers: ApiState,
        process: Callable[[], Daemon | None],
    ) -> None:
        # The HTTP client takes 10Mi and a tenth of a second, so it is loaded only when used.
        from allocwatch.kube.kubelet_api import KubeletPoller
        from allocwatch.kube.watch import Watch

        self.api, self.node = api, node
        self._stop = threading.Event()
        self._runtime_silent: float | None = None
        self._poller = KubeletPoller(
            api, options.kubelet_ca, answers, process, self._stop, options.root
        )

        def nodes_changed(nodes: dict[str, NodeObject]) -> None:
            found = next(iter(nodes.values()), None)
            if found and found != answers.node:
                answers.node = found
                self._poller.wake()
            self._no_node = found is None
            said = " ".join(each.message for each in found.conditions) if found else ""
            silent = any(words in said for words in _RUNTIME_SILENT)
            self._runtime_silent = (self._runtime_silent or time.time()) if silent else None

        def pods_changed(pods: dict[str, Pod]) -> None:
            answers.pods = {pod.uid: pod for pod in pods.values()}

        self._no_node = False
        self._watches = (
            Watch(api, "nodes", f"metadata.name={node}", ApiNode, to_node, nodes_changed),
            Watch(api, "pods", f"spec.nodeName={node}", ApiPod, to_pod, pods_changed),
        )
        self._threads: list[threading.Thread] = []
        self._event_problem: tuple[str | None, float] = (None, 0.0)

    @property
    def problems(self) -> dict[str, str]:
        found = {f"api-{watch.resource}": watch.problem for watch in self._watches}
        if self._no_node and not found["api-nodes"]:
            found["api-nodes"] = f"The API has no Node {self.node}. Give its name with --node-name."
        event, until = self._event_problem
        found["api-events"] = event if time.monotonic() < until else None
        found["kubelet-api"] = self._poller.problem
        return {name: problem for name, problem in found.items() if problem}

    @property
    def silent(self) -> dict[Role, float]:
        """Since when the kubelet has not answered us, and the runtime not the kubelet."""
        found: dict[Role, float] = {}
        if (since := self._poller.silent) and time.time() - since >= SILENT_SECONDS:
            found["kubelet"] = since
        if (since := self._runtime_silent) and "api-nodes" not in self.problems:
            found["runtime"] = since
        return found

    def start(self, wait: float) -> None:
        if self._threads:
            return
        self._threads = [
            threading.Thread(target=watch.run, args=(self._stop,), name=watch.resource, daemon=True)
            for watch in self._watches
        ] + [threading.Thread(target=self._poller.run, name="kubelet", daemon=True)]
        for thread in self._threads:
            thread.start()
        deadline = time.monotonic() + wait
        for watch in self._watches:
            watch.answered.wait(max(0, deadline - time.monotonic()))
        if "api-nodes" not in self.problems:
            self._poller.answered.wait(max(0, deadline - time.monotonic()))

    def event_failed(self, problem: str | None) -> None:
        """It counts for five minutes: the next Event, which would clear it, may be days away."""
        self._event_problem = (problem, time.monotonic() + 300)

    def kubelet_restarted(self) -> None:
        self._poller.forget_settings()

    def close(self) -> None:
        """The threads end at their next answer; none holds anything that needs cleaning up."""
        self._stop.set()
        self._poller.wake()
