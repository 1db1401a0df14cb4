"""Pods as the API has them, cut down to the fields that attribution uses."""

import functools
import re
import sys
from collections.abc import Iterable, Sequence

from msgspec import Struct, field

from allocwatch.inputs import documents
from allocwatch.model.budgets.node import Pod, Requested, Resource, Resources
from allocwatch.model.budgets.quantity import figure

Quantities = dict[str, str | int | float]
#: Older kubelets begin the message with "Pod " alone.
_REJECTED = re.compile(r"Pod was rejected|(Pod )?The node had condition|Pod The node was low on")


class _Owner(Struct):
    kind: str = ""
    name: str = ""
    controller: bool = False


class _Annotations(
    Struct, rename={"mirror": "kubernetes.io/config.mirror", "hash": "kubernetes.io/config.hash"}
):
    mirror: str | None = None
    hash: str | None = None


class _Labels(Struct, rename="kebab"):
    pod_template_hash: str | None = None


class _Metadata(Struct, rename="camel"):
    name: str
    uid: str
    namespace: str = "default"
    annotations: _Annotations | None = None
    labels: _Labels | None = None
    owner_references: list[_Owner] | None = None


class _Requirements(Struct):
    requests: Quantities | None = None
    limits: Quantities | None = None


class _Container(Struct, rename="camel"):
    """A container's spec or its status, which share the shape of these fields."""

    name: str = ""
    resources: _Requirements | None = None
    restart_policy: str | None = None
    allocated_resources: Quantities | None = None
    container_id: str | None = field(default=None, name="containerID")
    last_state: dict[str, "_Container"] | None = None


class _Spec(Struct, rename="camel"):
    node_name: str | None = None
    containers: list[_Container] = []
    init_containers: list[_Container] = []
    resources: _Requirements | None = None
    overhead: Quantities | None = None


class _Condition(Struct):
    type: str = ""
    reason: str | None = None


class _Status(Struct, rename="camel"):
    phase: str | None = None
    reason: str | None = None
    message: str | None = None
    qos_class: str | None = None
    resize: str | None = None
    conditions: list[_Condition] = []
    container_statuses: list[_Container] = []
    init_container_statuses: list[_Container] = []
    ephemeral_container_statuses: list[_Container] = []
    resources: _Requirements | None = None
    allocated_resources: Quantities | None = None


class ApiPod(Struct):
    """Decoding into this skips the rest, such as the environment, without building it."""

    metadata: _Metadata
    spec: _Spec
    status: _Status | None = None


def _asked(holder: _Container | _Spec | _Status) -> Quantities | None:
    return holder.resources.requests if holder.resources else None


def _request(pod: ApiPod, status: _Status, resource: Resource) -> float:
    """The effective request: what the scheduler and the kubelet's eviction count."""
    infeasible = status.resize == "Infeasible" or any(
        (each.type, each.reason) == ("PodResizePending", "Infeasible") for each in status.conditions
    )
    statuses = {s.name: s for s in (*status.container_statuses, *status.init_container_statuses)}

    def amount(values: Quantities | None) -> float:
        where = f"Pod {pod.metadata.name}: requests.{resource}"
        return figure(resource, values[resource], where) if values and resource in values else 0

    def resized(spec: Quantities | None, actual: _Container | _Status | None) -> float:
        # Until a resize is done the pod holds the larger figure; a refused one never counts.
        if actual is None or actual.resources is None or resource == "ephemeral-storage":
            return amount(spec)
        held = max(amount(_asked(actual)), amount(actual.allocated_resources))
        return held if infeasible else max(held, amount(spec))

    sidecars = peak = 0.0
    for container in pod.spec.init_containers:
        if container.restart_policy == "Always":
            sidecars += resized(_asked(container), statuses.get(container.name))
        else:
            peak = max(peak, sidecars + amount(_asked(container)))
    running = sum(resized(_asked(each), statuses.get(each.name)) for each in pod.spec.containers)
    request = max(peak, running + sidecars)
    if resource in ("cpu", "memory") and resource in (_asked(pod.spec) or ()):
        request = resized(_asked(pod.spec), status)
    return request + amount(pod.spec.overhead)


def _cpu_limits(pod: ApiPod) -> dict[str, float]:
    return {
        each.name: cores
        for each in (*pod.spec.init_containers, *pod.spec.containers)
        if each.resources and (limit := (each.resources.limits or {}).get("cpu"))
        if (cores := figure("cpu", limit, f"Pod {pod.metadata.name}: limits.cpu"))
    }


def _workload(metadata: _Metadata) -> str | None:
    """The owner's owner is read off its name, which saves the right to read either."""
    owner = next((each for each in metadata.owner_references or () if each.controller), None)
    if owner is None or owner.kind == "Node":
        return None
    template = metadata.labels.pod_template_hash if metadata.labels else None
    if owner.kind == "ReplicaSet" and template and owner.name.endswith(f"-{template}"):
        return f"Deployment/{owner.name.removesuffix(f'-{template}')}"
    # A CronJob names its Jobs by the minute since 1970, which begins with 2 or 3 until 2046.
    if owner.kind == "Job" and (match := re.fullmatch(r"(.+)-(?:2[6-9]|3\d)\d{6}", owner.name)):
        return f"CronJob/{match[1]}"
    return f"{owner.kind}/{owner.name}"


def _containers(status: _Status) -> dict[str, str]:
    """A container that was just OOM-killed is already its successor's last state."""
    return {
        run.container_id.rpartition("://")[2]: sys.intern(container.name)
        for container in (
            *status.container_statuses,
            *status.init_container_statuses,
            *status.ephemeral_container_statuses,
        )
        for run in (container, *(container.last_state or {}).values())
        if run.container_id
    }


def _eviction(status: _Status) -> str | None:
    """A pod that a node under pressure turns away has the same reason, but it never ran."""
    if status.reason != "Evicted" or _REJECTED.match(status.message or ""):
        return None
    return status.message or "Evicted"


def to_pod(pod: ApiPod) -> Pod:
    metadata, status = pod.metadata, pod.status or _Status()
    static = metadata.annotations or _Annotations()
    # A mirror pod never runs; the hash on any other pod is a copied annotation.
    mirrored = (static.hash or static.mirror) if static.mirror else None
    return Pod(
        uid=mirrored or metadata.uid,
        api_uid=metadata.uid,
        namespace=sys.intern(metadata.namespace),
        name=metadata.name,
        workload=_workload(metadata),
        requests=Resources.each(lambda resource: _request(pod, status, resource)),
        containers=_containers(status),
        cpu_limits=_cpu_limits(pod),
        finished=status.phase in ("Succeeded", "Failed"),
        eviction=_eviction(status),
        qos=sys.intern(status.qos_class.lower()) if status.qos_class else None,
        node=sys.intern(pod.spec.node_name) if pod.spec.node_name else None,
    )


@functools.lru_cache(maxsize=1)
def parse_pods(document: documents.Document) -> Sequence[Pod]:
    """Cached, because `explain` asks again for each node of a list."""
    how = "Give the output of `kubectl get pods -A -o json`."
    return list(map(to_pod, documents.decoded(document, "Pod", ApiPod, how)))


def requested(pods: Iterable[Pod]) -> Requested:
    held = [(pod.namespace, pod.requests) for pod in pods if pod.requests and not pod.finished]

    def total(parts: list[Resources]) -> Resources:
        return Resources.each(lambda resource: sum(part.of(resource) or 0 for part in parts))

    return Requested(
        total([requests for _, requests in held]),
        total([requests for namespace, requests in held if namespace == "kube-system"]),
        len(held),
    )
