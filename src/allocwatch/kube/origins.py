"""Choosing between what the user gave, what the API says and what the node's files hold."""

import functools

from msgspec.structs import replace

from allocwatch.inputs.documents import Document
from allocwatch.inputs.kubelet_settings import Loaded
from allocwatch.inputs.node_objects import parse_nodes
from allocwatch.inputs.pod_specs import parse_pods
from allocwatch.kube.api_state import ApiState
from allocwatch.kube.local import LocalNode
from allocwatch.model.budgets.allocatable import Capacity, Kubelet, allocatable
from allocwatch.model.budgets.kubelet import Settings
from allocwatch.model.budgets.node import NodeObject, Pod
from allocwatch.model.errors import UserError


@functools.lru_cache(maxsize=1)
def _nodes_by_name(document: Document) -> dict[str | None, NodeObject]:
    return {node.name: node for node in reversed(parse_nodes(document))}


@functools.lru_cache(maxsize=1)
def _pods_by_node(document: Document) -> dict[str | None, dict[str, Pod]]:
    found: dict[str | None, dict[str, Pod]] = {}
    for pod in parse_pods(document):
        found.setdefault(pod.node, {})[pod.uid] = pod
    return found


def choose_node(document: Document, name: str | None) -> NodeObject:
    nodes = parse_nodes(document)
    chosen = nodes[0] if len(nodes) == 1 else _nodes_by_name(document).get(name)
    if chosen is None:
        names = ", ".join(str(node.name) for node in nodes[:5])
        raise UserError(
            f"{document.name} has {len(nodes)} nodes, such as {names}. Choose one with --node-name."
        )
    return chosen


def choose_pods(document: Document, name: str | None, certain: bool) -> dict[str, Pod]:
    """`certain` is false where the node's name is only this machine's."""
    by_node = _pods_by_node(document)
    count = len(by_node) - (None in by_node)
    if name and count and (certain or name in by_node):
        return by_node.get(name, {})
    if count > 1:
        raise UserError("--pods has the pods of several nodes. Choose one with --node-name.")
    return by_node.get(next(filter(None, by_node), None), {})


def choose_kubelet(given: Loaded | None, answers: ApiState, local: LocalNode) -> Loaded:
    kubelet, notes, refusal = given or local.loaded
    if not given and (told := answers.settings):
        notes = answers.settings_notes
        if kubelet and local.capacity and _differ(local.capacity, kubelet.settings, told):
            notes += (
                f"The running kubelet has other settings than {kubelet.origin}: a change "
                "waits for its restart. The running ones are used.",
            )
        # The kubelet runs, but will read its files again when it restarts.
        faults = told.faults or (kubelet.settings.faults if kubelet else ())
        # The files tell where each figure came from, as long as they give the running ones.
        layers = kubelet.layers if kubelet and _told(kubelet.settings) == _told(told) else ()
        kubelet = Kubelet(answers.settings_origin, replace(told, faults=faults), layers=layers)
    if kubelet and local.driver:
        kubelet = kubelet._replace(settings=replace(kubelet.settings, cgroup_driver=local.driver))
    return Loaded(kubelet, notes, refusal)


def _told(each: Settings) -> object:
    budgets = (each.kube_reserved, each.system_reserved, each.eviction_hard, each.eviction_soft)
    cgroups = (each.kube_reserved_cgroup, each.system_reserved_cgroup)
    return budgets, cgroups, set(each.enforce), each.max_pods


def _differ(machine: Capacity, one: Settings, other: Settings) -> bool:
    def effect(settings: Settings) -> object:
        budgets = (settings.kube_reserved, settings.system_reserved)
        return (allocatable(machine.resources, settings), budgets, set(settings.enforce))

    return effect(one) != effect(other)
