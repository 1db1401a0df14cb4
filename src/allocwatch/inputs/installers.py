"""Where each installer keeps the kubelet's settings, and what it sets by itself.

Settings are found in any file. An installer is listed for its defaults, and to tell a setting that
stands where the installer would not look for it.
"""

import re
from typing import Any, Literal, NamedTuple

from allocwatch.inputs.documents import dumped
from allocwatch.model.budgets.kubelet import K3S_EVICTION, Config

#: `config` is handed to the kubelet as it is. `fields` are the same settings in the installer's
#: own spelling, and `variables` are kubespray's.
Form = Literal["config", "fields", "flags", "variables"]
#: Stands for a figure that the installer works out from the node's size.
BY_SIZE = "${by size}"


class Installer(NamedTuple):
    name: str
    #: By the last keys of a path, so that an excerpt is found too.
    places: dict[str, Form] = {}  # noqa: RUF012
    #: Patterns that are all found in its files, and in nobody else's.
    marks: tuple[str, ...] = ()
    defaults: Config = {}  # noqa: RUF012
    #: The user's maps are merged into the defaults, and do not replace them.
    merges: bool = True
    #: The provider whose formula gives the BY_SIZE figures.
    formula: str | None = None


_SIZED = dict.fromkeys(("cpu", "memory", "ephemeral-storage"), BY_SIZE)
_NODEFS = {"memory.available": "100Mi", "nodefs.available": "10%", "nodefs.inodesFree": "5%"}
_MANAGED = {"kubeReserved": _SIZED, "evictionHard": _NODEFS}


def _amounts(cpu: str, memory: str, storage: str, pid: str = "0") -> dict[str, str]:
    return {"cpu": cpu, "memory": memory, "ephemeral-storage": storage, "pid": pid}


def _key(names: str) -> str:
    return rf"""(?<![\w./-])(?:{names})["']?\s?[:=]"""


KUBELET = Installer(
    "the kubelet",
    marks=(r"KUBELET_\w{0,30}(ARGS|FLAGS)\W{1,4}--|kubelet\W{1,40}extra_args|kubeletExtraArgs",),
    merges=False,
)
K3S = Installer(
    "k3s or RKE2",
    {"kubelet-arg": "flags", "kubelet-arg+": "flags"},
    (
        r"kubelet-arg\b|\b(k3s|rke2)( server| agent|_\w*kubelet)|get\.(k3s|rke2)\.io"
        r"|services\.(k3s|rke2)|"
        + _key("write-kubeconfig-mode|tls-san|cluster-init|node-label|node-taint|flannel-backend"),
    ),
    {"evictionHard": K3S_EVICTION},
)
EKS = Installer(
    "EKS",
    marks=(
        r"/etc/eks/bootstrap|/etc/kubernetes/kubelet/kubelet-config\.json"
        r"|terraform-aws-modules/eks|aws_eks_node_group|AWS::EKS::",
    ),
    defaults=_MANAGED,
    formula="eks",
)
_TALOS = Installer(
    "Talos",
    {
        "kubelet.extraConfig": "config",
        "kubelet.extraArgs": "flags",
        "KubeletConfig.config": "config",
        "KubeletConfig.extraArgs": "flags",
    },
    (
        r"\bmachine\W{1,40}(type|kubelet|install|network|token|ca|certSANs|features|sysctls)\b"
        r"|\A(?=(?s:.*?)\bmachine\W?:\s*[{\n])(?s:.*?)\bkubelet\W?:|\A\W*kubelet\W+extraConfig"
        r"|\A(?=(?s:.*?)apiVersion\W+v1alpha1\b)(?s:.*?)kind\W+KubeletConfig\b",
    ),
    {"systemReserved": _amounts("50m", "384Mi", "256Mi", "100")},
    merges=False,
)
_OPENSHIFT = Installer(
    "OpenShift",
    {"spec.kubeletConfig": "config"},
    (
        r"machineconfiguration\.openshift\.io/v|machineConfigPoolSelector|autoSizingReserved"
        r"|\A\W*(kind\W+KubeletConfig\b(?s:.*?))?spec\W+kubeletConfig\b",
    ),
    {"systemReserved": _amounts("500m", "1Gi", "1Gi")},
)
_AUTO_SIZED = _OPENSHIFT._replace(defaults={"systemReserved": _SIZED}, formula="openshift")
_KARPENTER: dict[str, Form] = {"spec.kubelet": "fields", "spec.kubeletConfiguration": "fields"}

#: The first whose marks are found is taken.
INSTALLERS = (
    K3S,
    Installer(
        "kind",
        marks=(r"kind\.(x-k8s|sigs\.k8s)\.io/v",),
        defaults={
            "evictionHard": dict.fromkeys(
                ("nodefs.available", "nodefs.inodesFree", "imagefs.available"), "0%"
            )
        },
    ),
    _TALOS._replace(
        marks=(*_TALOS.marks, r"\btype\W{1,5}(controlplane|init)\b"),
        defaults={"systemReserved": _amounts("50m", "512Mi", "256Mi", "100")},
    ),
    _TALOS,
    _AUTO_SIZED._replace(marks=(r"autoSizingReserved\W+true",)),
    _AUTO_SIZED._replace(
        name="OpenShift from 4.21 (a cluster installed earlier keeps 500m and 1Gi)",
        marks=(*_OPENSHIFT.marks, r"\A(?!(?s:.*?)(autoSizing|systemReserved\b|io/master))"),
    ),
    _OPENSHIFT,
    Installer("kubeadm", {"kubeletExtraArgs": "flags"}, (r"kubeadm\.k8s\.io/v|nodeRegistration",)),
    EKS._replace(
        name="eksctl",
        places={"kubeletExtraConfig": "config", "settings.kubernetes": "fields"},
        marks=(r"eksctl\.io/v|" + _key("kubeletExtraConfig"),),
    ),
    Installer(
        "GKE",
        _KARPENTER | {"kubeletConfig": "fields"},
        (
            r"karpenter\.k8s\.gcp/v|google_container_(node_pool|cluster)|reservedResourcesConfig|"
            + _key("linuxConfig|podIpv4CidrSize|autopilot")
            # Its node system configuration has none of the kubelet's own reservations.
            + r"|\A\W*kubeletConfig\b(?!(?s:.*?)(Reserved|evictionHard))",
        ),
        _MANAGED,
        formula="gke",
    ),
    Installer(
        "AKS",
        _KARPENTER | {"": "fields", "kubeletConfig": "fields"},
        (
            r"karpenter\.azure\.com/v|azurerm_kubernetes_cluster|kubeReserved\W+(cpuMilli|memoryMB)|"
            + _key("hardEvictionThreshold|agentPoolProfiles|podMaxPids|kubeletDiskType|osSku"),
        ),
        _MANAGED,
        formula="aks",
    ),
    EKS._replace(name="Karpenter", places=_KARPENTER, marks=(r"karpenter\.(sh|k8s\.aws)/v\d",)),
    EKS._replace(
        name="nodeadm",
        places={"kubelet.config": "config", "kubelet.flags": "flags"},
        marks=(r"node\.eks\.aws/v",),
    ),
    EKS._replace(
        name="EKS Auto Mode",
        places={"advancedCompute.kubelet": "fields"},
        marks=(r"\beks\.amazonaws\.com/v1\b",),
    ),
    Installer(
        "Bottlerocket",
        {"settings.kubernetes": "fields"},
        (r"\bsettings\W{1,40}kubernetes\b|apiclient set",),
        {"kubeReserved": _SIZED},
        formula="eks",
    ),
    EKS,
    Installer(
        "kOps",
        dict.fromkeys(("spec.kubelet", "spec.masterKubelet", "spec.controlPlaneKubelet"), "fields"),
        (r"\bkops(\.k8s\.io)?/v\d",),
        {"evictionHard": _NODEFS | {"imagefs.available": "10%", "imagefs.inodesFree": "5%"}},
        merges=False,
    ),
    Installer(
        "kubespray",
        {"": "variables", "kubelet_config_extra_args": "config", "kubelet_custom_flags": "flags"},
        (
            r"\b(kube|system)_reserved\W{1,4}(true|false)|"
            + _key(
                r"(kube|system)_(master_)?(cpu|memory|ephemeral_storage|pid)_reserved"
                "|kubelet_config_extra_args|kubelet_custom_flags|eviction_hard_control_plane"
                "|kube_network_plugin|kube_service_addresses|kubelet_enforce_node_allocatable"
            ),
        ),
        {
            "kubeReserved": _amounts("100m", "256Mi", "500Mi", "1000"),
            "systemReserved": _amounts("500m", "512Mi", "500Mi", "1000"),
        },
    ),
    KUBELET,
)


def marked(text: str) -> list[Installer]:
    return [each for each in INSTALLERS if all(re.search(mark, text) for mark in each.marks)]


def owners(found: dict[Any, Any]) -> tuple[Installer, ...]:
    """The installers whose own object this is, as its outermost keys tell."""
    top = {
        key: dict.fromkeys(value) if isinstance(value, dict) else str(value)[:40]
        for key, value in found.items()
    }
    return tuple(each for each in marked(dumped(top)) if each not in (EKS, KUBELET))
