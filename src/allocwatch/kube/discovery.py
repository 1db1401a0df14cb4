"""All that Kubernetes says about this node, from wherever it can be had.

`local` looks at the node, `remote` follows the API, and `origins` chooses between them.
"""

import threading
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from msgspec.structs import replace

from allocwatch.inputs.pod_specs import requested
from allocwatch.kube import kubelet_config, origins
from allocwatch.kube.api_state import ApiState, captured
from allocwatch.kube.disks import fresh_or_told
from allocwatch.kube.local import LocalNode
from allocwatch.kube.options import NodeOptions
from allocwatch.kube.pod_names import PodNames
from allocwatch.kube.problems import kubelet_problems
from allocwatch.kube.processes import Daemon, Role
from allocwatch.model.budgets.allocatable import Kubelet, describe, parse_capacity
from allocwatch.model.budgets.assumptions import settle
from allocwatch.model.budgets.kubelet import Settings
from allocwatch.model.budgets.node import NodeInfo, NodeObject, Pod, Requested, Storage
from allocwatch.model.samples.cgroup_role import classify

if TYPE_CHECKING:
    from allocwatch.kube.remote import Remote

_NO_SUMMARY = "The pods' use of storage comes from the kubelet's summary, which needs API access."
_STOPPED = "The pods' use of storage comes from the kubelet, which is not running."
_NO_PODS: dict[str, Pod] = {}
T = TypeVar("T")


def _same(old: T, new: T) -> T:
    return old if old == new else new


class Discovery:
    """No method but `start` waits for the network. Each returns the same object until a change."""

    def __init__(self, options: NodeOptions) -> None:
        self._live = options.live
        self._lock = threading.RLock()
        self._capacity = parse_capacity(options.capacity) if options.capacity else None
        described = options.kubelet_flags is not None or options.kubelet_config is not None
        self._given = kubelet_config.from_options(options) if described else None
        self._answers = ApiState() if self._live or options.detached else captured(options.root)
        self._local = local = LocalNode(options, self._answers.capacity)
        self._inputs: object = None
        self._kubelet: Kubelet | None = None
        self._refusal: str | None = None
        self._names, self._info, self._storage = PodNames(), NodeInfo(), Storage()
        self._critical: frozenset[str] = frozenset()
        self._problems: dict[str, str] = {}
        #: The API server and the kubelet, where there is access to them.
        self.remote: Remote | None = None

        local.refresh(self._settings(), self._runtime())
        name = options.node_name or local.hostname(self._settings())
        self._node = origins.choose_node(options.node, name) if options.node else None
        stated = (self._node and self._node.name) or options.node_name
        self._name = name = stated or name
        self._pods = origins.choose_pods(options.pods, name, bool(stated)) if options.pods else None
        # A laptop may have a KUBECONFIG, but it is no node of that cluster.
        if options.api and self._live and name and (options.node_name or local.kubelet_process):
            from allocwatch.kube.remote import connect

            self.remote = connect(options, name, self._answers, lambda: local.kubelet_process)
        self._refresh()

    def start(self) -> None:
        """Begin to follow the API and the kubelet, and wait up to 2 s for their first answers."""
        if self.remote:
            self.remote.start(wait=2.0)

    def close(self) -> None:
        if self.remote:
            self.remote.close()

    def node(self) -> NodeInfo:
        self._refresh()
        return self._info

    def pods(self) -> Mapping[str, Pod]:
        """By cgroup UID. A deleted pod stays for a minute, marked as finished."""
        with self._lock:
            folder = self._local.log_folder(self._settings())
            return self._names.update(self._specs() or _NO_PODS, folder)

    def storage(self) -> Storage:
        self._refresh()
        told = self._answers.storage or Storage(note=_NO_SUMMARY)
        if self._local.kubelet_stopped:
            told = Storage(note=told.note or _STOPPED)
        filesystem = fresh_or_told(self._local.filesystem, told.filesystem)
        self._storage = _same(self._storage, replace(told, filesystem=filesystem))
        return self._storage

    def critical_cgroups(self) -> frozenset[str]:
        """Where the kubelet and the container runtime run."""
        paths = frozenset(each.cgroup for each in self.daemons() if each.cgroup != "/")
        self._critical = _same(self._critical, paths)
        return self._critical

    def problems(self) -> dict[str, str]:
        """What is broken now, by a stable id."""
        self._refresh()
        remote = self.remote.problems if self.remote else {}
        local = kubelet_problems(self._local, settings_known=self._kubelet is not None)
        self._problems = _same(self._problems, remote | local)
        return self._problems

    def is_node(self) -> bool:
        """Whether a kubelet runs here, or has left its cgroups here."""
        self._refresh()
        return self._local.kubelet_process is not None or self._local.driver is not None

    def daemons(self) -> tuple[Daemon, ...]:
        """The kubelet and the runtime that it uses."""
        self._refresh()
        return self._local.daemons

    def silent(self) -> Mapping[Role, float]:
        """Since when each of them is known to have left requests unanswered."""
        return self.remote.silent if self.remote else {}

    def unused_runtimes(self) -> tuple[Daemon, ...]:
        self._refresh()
        return self._local.unused

    def kubelet(self) -> Kubelet | None:
        self._refresh()
        return self._kubelet

    def refusal(self) -> str | None:
        """What in the kubelet's own files it would refuse, and so could not be read."""
        self._refresh()
        return self._refusal

    def node_object(self) -> NodeObject | None:
        return self._node or self._answers.node

    def specs(self) -> Mapping[str, Pod] | None:
        """Every pod that the node has now, or None where that is not known for sure."""
        stale = self._pods is None and self.remote and "api-pods" in self.remote.problems
        return None if stale else self._specs()

    def requested(self) -> Requested | None:
        specs, node = self.specs(), self.node_object()
        if specs is None:
            return node.requested if node else None
        return requested(specs.values())

    def _specs(self) -> Mapping[str, Pod] | None:
        return self._answers.pods if self._pods is None else self._pods

    def _settings(self) -> Settings | None:
        kubelet = self._kubelet or (self._given.kubelet if self._given else None)
        return kubelet.settings if kubelet else self._answers.settings

    def _runtime(self) -> str | None:
        return self._answers.node.runtime_version if self._answers.node else None

    def _refresh(self) -> None:
        with self._lock:
            local = self._local
            if local.refresh(self._settings(), self._runtime()) and self.remote:
                self.remote.kubelet_restarted()
            node = self.node_object()
            told = self._answers.settings
            inputs = (node, told, local.loaded, local.capacity, local.driver, local.unused)
            if inputs == self._inputs:
                return
            self._inputs = inputs
            kubelet, notes, self._refusal = origins.choose_kubelet(
                self._given, self._answers, local
            )
            # A Node from a file, with no kubelet here, is some other machine.
            machine = (
                local.capacity if not node or local.kubelet_process or not self._live else None
            )
            described = partial(
                describe, name=self._name, given=self._capacity, node=node, machine=machine
            )
            if kubelet and kubelet.given:
                size = described()
                kubelet, remarks = settle(kubelet, size.capacity, size.max_pods, node)
                notes += remarks
            self._kubelet, info = kubelet, described(kubelet=kubelet, notes=notes)
            unused = tuple(sorted({classify(each.cgroup).daemon_name for each in local.unused}))
            self._info = _same(self._info, replace(info, unused_runtimes=unused))
