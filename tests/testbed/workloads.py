"""Pods and daemons that run a shell script on the node, until `clear`."""

import json
import shlex

from tests.testbed.images import BUSYBOX
from tests.testbed.kubelet import STATIC_PODS
from tests.testbed.node import NAME
from tests.testbed.shell import wait_for

SPIN = "while :; do :; done"
LABELS = {"test": "workload"}


def hold(mebibytes):
    """A script that ends as one process, `dd`, which holds this much memory and sleeps."""
    return f"mkfifo /dev/shm/$$; exec dd if=/dev/zero bs={mebibytes}M count=1 1<>/dev/shm/$$"


def pod_manifest(name, script, *, namespace="default", requests=None, limits=None, **spec):
    """A busybox pod. Other keywords are fields of its spec; each volume is mounted at /NAME."""
    container = {
        "name": "main",
        "image": BUSYBOX,
        "imagePullPolicy": "Never",
        # The kubelet halves each `$$`, as systemd does.
        "command": ["sh", "-c", script.replace("$", "$$")],
        "resources": {"requests": requests or {}, "limits": limits or {}},
        "volumeMounts": [
            {"name": each["name"], "mountPath": f"/{each['name']}"}
            for each in spec.get("volumes", ())
        ],
    }
    defaults = {
        "containers": [container],
        "restartPolicy": "Never",
        # Setting up a pod network takes the emulated guest several seconds.
        "hostNetwork": True,
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": 1,
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace, "labels": LABELS},
        "spec": defaults | spec,
    }


class Workloads:
    def __init__(self, vm, control_plane):
        self._vm = vm
        self._api = control_plane
        self._units = []

    def pod(self, name, script, *, namespace="default", wait=True, **options):
        """Schedule a pod_manifest; with `wait`, return the Pod once it has started."""
        self._namespace(namespace)
        self._api.apply(pod_manifest(name, script, namespace=namespace, **options))
        return self.started(name, namespace) if wait else None

    def deployment(self, name, script, replicas, *, namespace="default", **options):
        """Replicas of a pod_manifest. This does not wait for them."""
        self._namespace(namespace)
        pod = pod_manifest(name, script, namespace=namespace, **options)
        labels = LABELS | {"app": name}
        template = {
            "metadata": {"labels": labels},
            "spec": pod["spec"] | {"restartPolicy": "Always"},
        }
        spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
        self._api.apply(pod | {"apiVersion": "apps/v1", "kind": "Deployment", "spec": spec})

    def claim(self, name, folder, *, namespace="default"):
        """A PersistentVolumeClaim, bound to a local volume at this folder of the node."""
        self._namespace(namespace)
        metadata, size = {"name": name, "labels": LABELS}, {"storage": "1Mi"}
        both = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
        here = {"key": "kubernetes.io/hostname", "operator": "In", "values": [NAME]}
        volume = {
            "capacity": size,
            "local": {"path": folder},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
        }
        claim = {"volumeName": name, "resources": {"requests": size}}
        for kind, where, spec in (
            ("PersistentVolume", {}, volume),
            ("PersistentVolumeClaim", {"namespace": namespace}, claim),
        ):
            self._api.apply(
                {
                    "apiVersion": "v1",
                    "kind": kind,
                    "metadata": metadata | where,
                    "spec": both | spec,
                }
            )

    def static_pod(self, name, script, *, namespace="default", wait=True, **options):
        """The same from a file on the node. Its mirror pod is called NAME-node1."""
        manifest = pod_manifest(name, script, namespace=namespace, **options)
        self._vm.write(f"{STATIC_PODS}/{name}.json", json.dumps(manifest))
        return self.started(f"{name}-{NAME}", namespace) if wait else None

    def service(self, name, script, *properties):
        """Start NAME.service in system.slice, with properties such as "MemoryMax=64M"."""
        options = [f"--unit={name}", "--collect", *(f"--property={each}" for each in properties)]
        # systemd would expand the script's variables itself.
        self._vm.run(shlex.join(["systemd-run", *options, "sh", "-c", script.replace("$", "$$")]))
        self._units.append(name)

    def stop_service(self, name):
        self._vm.run(f"systemctl stop {name}")
        self._units.remove(name)

    def started(self, name, namespace="default"):
        """Return a Pod once it is running, or has already ended."""

        def past_pending():
            pod = self._api.get("pod", name, f"--namespace={namespace}")
            return pod["status"]["phase"] != "Pending" and pod

        return wait_for(f"pod {namespace}/{name} to start", past_pending, timeout=240, every=3)

    def clear(self):
        """Remove everything, and wait until the kubelet has stopped the pods."""
        stops = "".join(f"systemctl stop {unit}; " for unit in self._units)
        self._vm.run(f"{stops}rm -f {STATIC_PODS}/*")
        self._units.clear()
        ours = ("deployments,pods,pvc,pv", "--all-namespaces", "--selector=test=workload")
        self._api.kubectl("delete", *ours, "--wait=false")

        def left():
            return len(self._api.get(*ours)["items"])

        # An emulated kubelet takes seconds for each, so the deadline is for the next one.
        while count := left():
            wait_for("a pod to go", lambda count=count: left() < count, every=3)

    def _namespace(self, name):
        self._api.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        account = ("serviceaccount", "default", f"--namespace={name}")
        wait_for(f"namespace {name}", lambda: self._api.get(*account), every=1)
