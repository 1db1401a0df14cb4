"""Recommended settings, ready to paste. None of them enforces a reservation."""

import json
import shlex
import textwrap
from collections.abc import Callable, Iterator
from typing import Any

import yaml

from allocwatch.model.advice.recommendation import Recommendation
from allocwatch.model.budgets.changes import quantities
from allocwatch.model.budgets.kubelet import DEFAULT_EVICTION
from allocwatch.model.budgets.node import Resources
from allocwatch.model.budgets.quantity import resources
from allocwatch.model.report import total
from allocwatch.views.recommend import managed
from allocwatch.views.text import plain

#: Each map's name as a flag and in Bottlerocket's settings, and what a flag has in its pairs.
_MAPS = {
    "kubeReserved": ("kube-reserved", "="),
    "systemReserved": ("system-reserved", "="),
    "evictionHard": ("eviction-hard", "<"),
}
#: The only ones that an EC2NodeClass or a NodeClass admits.
_NODE_CLASS_SIGNALS = {*DEFAULT_EVICTION, "pid.available"}


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {plain(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    return plain(value) if isinstance(value, str) else value


def _settings(advice: Recommendation) -> dict[str, Any]:
    settings: dict[str, Any] = _plain(advice.settings)
    return settings


def _arguments(advice: Recommendation) -> list[str]:
    def joined(values: dict[str, str], between: str = "=") -> str:
        return ",".join(f"{key}{between}{value}" for key, value in values.items())

    settings = _settings(advice)
    per_numa = settings.pop("reservedMemory", ())
    pods = [f"max-pods={settings.pop('maxPods')}"] if "maxPods" in settings else []
    found = [f"{_MAPS[name][0]}={joined(each, _MAPS[name][1])}" for name, each in settings.items()]
    found += (f"reserved-memory={e['numaNode']}:{joined(e['limits'])}" for e in per_numa)
    return found + pods


def comment(text: str) -> str:
    return "".join(f"# {line}\n" for line in textwrap.wrap(plain(text), 76))


def _yaml(document: dict[str, Any]) -> str:
    return yaml.safe_dump(document, sort_keys=False, width=1000)


def kubelet(advice: Recommendation) -> str:
    kind = {"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"}
    return _yaml({**kind, **_settings(advice)})


def flags(advice: Recommendation) -> str:
    return shlex.join(f"--{argument}" for argument in _arguments(advice)) + "\n"


def eks(advice: Recommendation) -> str:
    return comment("In the nodes' user data, as a part of type application/node.eks.aws.") + _yaml(
        {
            "apiVersion": "node.eks.aws/v1alpha1",
            "kind": "NodeConfig",
            "spec": {"kubelet": {"config": _settings(advice)}},
        }
    )


def _for_node_class(advice: Recommendation) -> dict[str, Any]:
    settings = _settings(advice)
    settings.pop("reservedMemory", None)
    hard = settings.pop("evictionHard", {})
    return settings | {"evictionHard": {k: hard[k] for k in hard if k in _NODE_CLASS_SIGNALS}}


def karpenter(advice: Recommendation) -> str:
    how = (
        "Merge into the pool's EC2NodeClass, not into its userData, which Karpenter overrides. It "
        "then replaces the nodes. A class gives every size of node the same figures, so give this "
        "size a class of its own, or take the highest figures of all its sizes."
    )
    if per_numa := _settings(advice).get("reservedMemory"):
        how += f" In userData, change reservedMemory to {json.dumps(per_numa)}."
    kind = {"apiVersion": "karpenter.k8s.aws/v1", "kind": "EC2NodeClass"}
    return comment(how) + _yaml(kind | {"spec": {"kubelet": _for_node_class(advice)}})


def eks_auto(advice: Recommendation) -> str:
    settings = _for_node_class(advice)
    taken = {"eviction": {"hard": settings["evictionHard"]}}
    if "maxPods" in settings:
        taken["maxPods"] = settings["maxPods"]
    kind = {"apiVersion": "eks.amazonaws.com/v1", "kind": "NodeClass"}
    return "".join(map(comment, managed.eks_auto(advice))) + _yaml(
        kind | {"spec": {"advancedCompute": {"kubelet": taken}}}
    )


def openshift(advice: Recommendation) -> str:
    settings = _settings(advice)
    kube, system = (resources(settings.pop(n, {}), n) for n in ("kubeReserved", "systemReserved"))
    both = Resources.each(lambda name: total(kube.of(name), system.of(name)))
    settings = {"systemReserved": quantities(both)} | settings
    pool = {"pools.operator.machineconfiguration.openshift.io/worker": ""}
    return comment(
        "OpenShift runs the kubelet and CRI-O in system.slice, so systemReserved holds both "
        "figures. It takes the place of autoSizingReserved. Check the pool's label."
    ) + _yaml(
        {
            "apiVersion": "machineconfiguration.openshift.io/v1",
            "kind": "KubeletConfig",
            "metadata": {"name": "measured-reservations"},
            "spec": {"machineConfigPoolSelector": {"matchLabels": pool}, "kubeletConfig": settings},
        }
    )


def k3s(advice: Recommendation) -> str:
    name = "rke2" if advice.distribution == "rke2" else "k3s"
    how = f"Save as /etc/rancher/{name}/config.yaml.d/reservations.yaml, and restart {name}."
    if "reservedMemory" in advice.settings:
        how += " Remove today's reserved-memory argument: the kubelet would add the two up."
    return comment(how) + _yaml({"kubelet-arg+": _arguments(advice)})


def bottlerocket(advice: Recommendation) -> str:
    def table(name: str, values: dict[str, object]) -> Iterator[str]:
        yield f"[settings.kubernetes.{name}]\n"
        yield from (f"{json.dumps(key)} = {json.dumps(each)}\n" for key, each in values.items())

    lines, settings = [comment("In the nodes' user data.")], _settings(advice)
    per_numa = settings.pop("reservedMemory", ())
    if pods := settings.pop("maxPods", None):
        lines.append(f"[settings.kubernetes]\nmax-pods = {pods}\n")
    for name, values in settings.items():
        lines += table(_MAPS[name][0], values)
    for each in per_numa:
        limits = {"enabled": True, **each["limits"]}
        lines += table(f"memory-manager-reserved-memory.{each['numaNode']}", limits)
    return "".join(lines)


def aks(advice: Recommendation) -> str:
    return "".join(map(comment, managed.aks(advice)))


def gke(advice: Recommendation) -> str:
    return "".join(map(comment, managed.gke(advice)))


FORMS: dict[str, Callable[[Recommendation], str]] = {
    form.__name__.replace("_", "-"): form
    for form in (kubelet, flags, eks, karpenter, eks_auto, openshift, k3s, bottlerocket, aks, gke)
}


def usual_form(advice: Recommendation) -> str:
    platform = (
        advice.provisioner or advice.distribution or (advice.provider or "").partition("-")[0]
    )
    return (FORMS | {"rke2": k3s}).get(platform, kubelet)(advice)
