"""Nodes as the API has them, and as `kubectl describe node` prints them."""

import functools
import re
from collections.abc import Sequence

from msgspec import Struct, field
from msgspec.structs import replace

from allocwatch.inputs import documents
from allocwatch.inputs.clues import read_clues
from allocwatch.inputs.node_pastes import Pasted, read_paste
from allocwatch.inputs.pod_specs import Quantities
from allocwatch.inputs.strangers import what_it_is
from allocwatch.model.budgets.messages import find
from allocwatch.model.budgets.node import Clues, Condition, NodeObject, Resources, TopRow
from allocwatch.model.budgets.quantity import figure, hugepages, resources
from allocwatch.model.budgets.symptoms import is_unhealthy, symptoms
from allocwatch.model.errors import UserError

#: The labels that name a node's pool, and the provider that each gives away.
_POOL_LABELS = {
    "cloud.google.com/gke-nodepool": "gke",
    "eks.amazonaws.com/nodegroup": "eks",
    "alpha.eksctl.io/nodegroup-name": "eks",
    "kubernetes.azure.com/agentpool": "aks",
    "karpenter.sh/nodepool": None,
    "kops.k8s.io/instancegroup": None,
    "worker.gardener.cloud/pool": None,
    "doks.digitalocean.com/node-pool": None,
}
_PROVIDER_LABELS = _POOL_LABELS | {"node.openshift.io/os_id": "openshift"}
_TYPE_LABELS = ("node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type")
_HOW = "Give the output of `kubectl get node NAME -o json` or `kubectl describe node NAME`."


class _Metadata(Struct):
    name: str | None = None
    labels: dict[str, str | bool | None] | None = None


class _Address(Struct):
    type: str
    address: str


class _Endpoint(Struct):
    port: int | None = field(default=None, name="Port")


class _System(Struct, rename="camel"):
    kubelet_version: str | None = None
    container_runtime_version: str | None = None
    os_image: str | None = None


class _Status(Struct, rename="camel"):
    capacity: Quantities = {}
    allocatable: Quantities = {}
    addresses: list[_Address] = []
    daemon_endpoints: dict[str, _Endpoint] = {}
    node_info: _System = field(default_factory=_System)
    conditions: list[Condition] = []


class ApiNode(Struct):
    metadata: _Metadata = field(default_factory=_Metadata)
    status: _Status = field(default_factory=_Status)


def _distribution(system: _System) -> str | None:
    marks = f"{system.os_image} {system.kubelet_version}".lower()
    found = re.search(r"^bottlerocket|(?<=\+)(k3s|rke2)", marks)
    return found[0] if found else None


def _provisioner(labels: dict[str, str]) -> str | None:
    """Karpenter's providers for other clouds have node classes of other kinds."""
    if labels.get("eks.amazonaws.com/compute-type") == "auto":
        return "eks-auto"
    return "karpenter" if any(name.startswith("karpenter.k8s.aws/") for name in labels) else None


def to_node(node: ApiNode) -> NodeObject:
    labels = {name: str(value) for name, value in (node.metadata.labels or {}).items()}
    status = node.status
    pods = (status.allocatable | status.capacity).get("pods")
    return NodeObject(
        name=node.metadata.name,
        capacity=resources(status.capacity, "capacity"),
        allocatable=resources(status.allocatable, "allocatable"),
        hugepages=hugepages(status.allocatable | status.capacity, "capacity"),
        max_pods=None if pods is None else int(figure("pods", pods, "capacity.pods")),
        pool=next((labels[name] for name in _POOL_LABELS if name in labels), None),
        instance_type=next((labels[name] for name in _TYPE_LABELS if name in labels), None),
        provider=next((by for name, by in _PROVIDER_LABELS.items() if by and name in labels), None),
        distribution=_distribution(status.node_info),
        provisioner=_provisioner(labels),
        addresses={each.type: each.address for each in reversed(status.addresses)},
        port=status.daemon_endpoints.get("kubeletEndpoint", _Endpoint()).port,
        conditions=tuple(filter(is_unhealthy, status.conditions)),
        kubelet_version=status.node_info.kubelet_version,
        runtime_version=status.node_info.container_runtime_version,
    )


@functools.lru_cache(maxsize=1)
def parse_nodes(document: documents.Document) -> Sequence[NodeObject]:
    """Cached, because `explain` asks again for each node of a list."""
    text, failure, nodes = document.text, None, []
    if not text or text.isspace():
        raise UserError(f"{document.name} is empty. Did the command that wrote it fail?")
    # A whole object goes to the parser. Only what is no such thing is read line by line.
    whole = re.match(r'\s*[{[]|(?s:.*?)^"?(kind|items)"?:', text, re.MULTILINE)
    if whole:
        try:
            nodes = list(map(to_node, documents.decoded(document, "Node", ApiNode, _HOW)))
        except UserError as error:
            failure = error
    if not any(map(_says_something, nodes)) and len(text) <= documents.MAX_BYTES:
        try:
            nodes = _pasted(document)
        except UserError as error:
            raise failure or error from None
        # A list that was cut off would silently lose its last nodes.
        cut_off = re.search(r'(?m)^[ \t"{]*+items"?:', text)
        figures = any(map(_has_figures, nodes))
        if failure and (
            cut_off if figures else not any(x.events or x.clues.messages for x in nodes)
        ):
            raise failure
    nodes = list(filter(_says_something, nodes))
    if not nodes:
        known = what_it_is(text[: 2**20], "--node") if "kind" not in text else None
        raise failure or UserError(
            f"{document.name} holds no Node with a capacity. {known or _HOW}"
        )
    if len(nodes) > 1:
        return [replace(each, name=each.name or f"#{n}") for n, each in enumerate(nodes, 1)]
    return nodes


def _pasted(document: documents.Document) -> list[NodeObject]:
    parts = read_paste(document.text, document.name)
    nodes, clues = list(map(_from_paste, parts)), read_clues(document.text)
    sized = list(filter(_has_figures, nodes))
    if len(sized) <= 1 and sum(bool(each.conditions) for each in nodes) <= 1:
        # The other parts, such as a pod's description, are about this node.
        node = next(iter(sized or [each for each in nodes if each.conditions]), nodes[0])
        events = tuple(event for each in nodes for event in each.events)
        conditions = tuple(condition for each in nodes for condition in each.conditions)
        name = node.name or _row_of(node, clues.top)
        return [replace(node, name=name, events=events, conditions=conditions, clues=clues)]
    names = {each.name for each in nodes}
    found: list[NodeObject] = []
    for node, part in zip(nodes, parts, strict=True):
        # What names no node goes with the first.
        rows = (x for x in clues.top if x.name == node.name or not (found or x.name in names))
        own = replace(Clues() if found else clues, top=tuple(rows), messages=find(part.text))
        found.append(replace(node, clues=own))
    return found


def _row_of(node: NodeObject, rows: Sequence[TopRow]) -> str | None:
    """The one node in `kubectl top` whose percentage is of this Allocatable."""
    whole = node.allocatable.memory
    fit = [x for x in rows if whole and x.memory and 100 * x.memory // whole == x.memory_percent]
    return next((each[0].name for each in (fit, rows) if len(each) == 1), None)


def _has_figures(node: NodeObject) -> bool:
    return node.capacity != Resources() or node.allocatable != Resources()


def _says_something(node: NodeObject) -> bool:
    return _has_figures(node) or any(symptoms(node))


def _from_paste(pasted: Pasted) -> NodeObject:
    status = _Status(
        capacity=dict(pasted.capacity),
        allocatable=dict(pasted.allocatable),
        node_info=_System(pasted.kubelet_version, pasted.runtime_version, pasted.os_image),
        conditions=pasted.conditions,
    )
    node = to_node(ApiNode(_Metadata(pasted.name, dict(pasted.labels)), status))
    return replace(node, requested=pasted.requested, events=tuple(pasted.events))
