"""Installers' files, through `explain` and `audit`. tests/fixtures/reports has more."""

import json
import textwrap

import pytest

from tests.unit.kube.support import GI, HEADER, MI, answer, api_node, refusal, run

ON = ("--capacity", "cpu=4,memory=16Gi,ephemeral-storage=100Gi,pods=58")
#: What EKS reserves for 58 pods.
EKS_MEMORY = 893


def explained(text, *more):
    return answer("explain", *ON, "--kubelet-config", "-", *more, stdin=textwrap.dedent(text))


def held(found):
    """Cores reserved, and then Mi for kube, system and eviction."""
    cpu, memory = found["resources"]["cpu"], found["resources"]["memory"]
    parts = (memory[name] for name in ("kube_reserved", "system_reserved", "eviction"))
    return round(4 - cpu["allocatable"], 3), *(part // MI for part in parts)


NODEADM = """\
apiVersion: node.eks.aws/v1alpha1
kind: NodeConfig
spec:
  kubelet:
    config: {kubeReserved: {cpu: 300m}, evictionHard: {nodefs.available: 5%}}
    flags: ["--system-reserved=memory=1Gi"]
"""
FILES = {
    "k3s, one string": ("kubelet-arg: --kube-reserved=cpu=1,memory=1Gi", (1, 1024, 0, 0)),
    "k3s, nothing set": ("tls-san: [a]\nwrite-kubeconfig-mode: 644", (0, 0, 0, 0)),
    "RKE2 by Rancher": (
        "kind: Cluster\nspec: {rkeConfig: {machineSelectorConfig: [{config: "
        "{kubelet-arg: [eviction-hard=memory.available<1Gi]}}]}}",
        (0, 0, 0, 1024),
    ),
    "kubeadm v1beta4": (
        "kind: JoinConfiguration\nnodeRegistration:\n"
        "  kubeletExtraArgs: [{name: kube-reserved, value: 'cpu=1,memory=1Gi'}]",
        (1, 1024, 0, 100),
    ),
    "kubeadm-flags.env": ('KUBELET_KUBEADM_ARGS="--v=2 --kube-reserved=cpu=1"', (1, 0, 0, 100)),
    "kind": (
        "kind: Cluster\napiVersion: kind.x-k8s.io/v1alpha4\nkubeadmConfigPatches:\n"
        "- |\n  kind: KubeletConfiguration\n  systemReserved: {memory: 2Gi}",
        (0, 0, 2048, 0),
    ),
    "Talos, a worker": (
        "machine: {kubelet: {extraConfig: {kubeReserved: {memory: 1Gi}}}}",
        (0.05, 1024, 384, 100),
    ),
    "Talos, a control plane": ("machine: {type: controlplane}", (0.05, 0, 512, 100)),
    "Talos, replaced whole": (
        "machine: {kubelet: {extraConfig: {systemReserved: {memory: 1Gi}}}}",
        (0, 0, 1024, 100),
    ),
    "Talos, a JSON patch": (
        "- {op: add, path: /machine/kubelet/extraArgs, value: {kube-reserved: cpu=1}}",
        (1.05, 0, 384, 100),
    ),
    "OpenShift, auto-sized": (
        "kind: KubeletConfig\nspec: {autoSizingReserved: true}",
        (0.5, 0, 1024, 100),
    ),
    "nodeadm": (NODEADM, (0.3, EKS_MEMORY, 1024, 100)),
    "nodeadm, in user data": (
        'MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary="B"\n\n--B\n'
        f"Content-Type: application/node.eks.aws\n\n---\n{NODEADM}\n--B\n"
        "Content-Type: text/x-shellscript\n\n#!/bin/sh\necho it's up\n--B--\n",
        (0.3, EKS_MEMORY, 1024, 100),
    ),
    "Karpenter": (
        "apiVersion: karpenter.k8s.aws/v1\nkind: EC2NodeClass\n"
        "spec: {kubelet: {systemReserved: {cpu: 1}, evictionHard: {memory.available: 1Gi}}}",
        (1.08, EKS_MEMORY, 0, 1024),
    ),
    "Bottlerocket": (
        '# user data\n[settings.kubernetes]\nmax-pods = 58\nkube-reserved.memory = "2Gi"\n'
        '[settings.kubernetes.eviction-hard]\nmemory.available = "300Mi"',
        (0.08, 2048, 0, 300),
    ),
    "Bottlerocket, by eksctl": (
        "apiVersion: eksctl.io/v1alpha5\nkind: ClusterConfig\nnodeGroups:\n- name: a\n"
        "  bottlerocket: {settings: {kubernetes: {system-reserved: {memory: 1Gi}}}}",
        (0.08, EKS_MEMORY, 1024, 100),
    ),
    "kOps, with an instance group": (
        "apiVersion: kops.k8s.io/v1alpha2\nkind: Cluster\nspec:\n"
        "  kubelet: {evictionHard: 'memory.available<1Gi,nodefs.available<5%'}\n"
        "  masterKubelet: {kubeReserved: {cpu: 2}}\n---\n"
        "apiVersion: kops.k8s.io/v1alpha2\nkind: InstanceGroup\nmetadata: {name: nodes}\n"
        "spec: {kubelet: {kubeReserved: {cpu: 1}}}",
        (1, 0, 0, 1024),
    ),
    "kubespray": (
        "kube_reserved: true\nsystem_memory_reserved: 1Gi\neviction_hard: {memory.available: 1Gi}",
        (0.6, 256, 1024, 1024),
    ),
    "k3s, written by a script": (
        "#!/bin/sh\ncat <<EOF >config.yaml\nkubelet-arg: [kube-reserved=cpu=1]\nEOF",
        (1, 0, 0, 0),
    ),
    "k3s, with the prompt": ("$ cat config.yaml\nkubelet-arg: [kube-reserved=cpu=1]", (1, 0, 0, 0)),
    "OpenShift's node-sizing.env": (
        "SYSTEM_RESERVED_MEMORY=3Gi\nSYSTEM_RESERVED_CPU=0.5\nSYSTEM_RESERVED_ES=1Gi",
        (0.5, 0, 3072, 100),
    ),
    "Bottlerocket, as a template": (
        '${more}\n[settings.kubernetes.system-reserved]\ncpu = "1"',
        (1.08, EKS_MEMORY, 0, 100),
    ),
    "EKS, a script with no first line": (
        "Content-Type: text/x-shellscript\n\n"
        """sed -i '/^ARGS=/a ARGS+=" --system-reserved cpu=1"' /etc/eks/bootstrap.sh""",
        (1.08, EKS_MEMORY, 0, 100),
    ),
    "GKE": ("kubeletConfig: {cpuManagerPolicy: static}", (0.08, 2662, 0, 100)),
    "GKE, with its own reservations": (
        "kubeletConfig:\n  reservedResourcesConfig: "
        "{cpuReservedMillicore: 300, memoryReservedMib: 900}",
        (0.3, 900, 0, 100),
    ),
    "GKE, in Terraform": (
        'resource "google_container_node_pool" "a" {\n  reserved_resources_config {\n'
        "    cpu_reserved_millicore = 300\n  }\n}",
        (0.3, 2662, 0, 100),
    ),
    "Talos 1.14": (
        "machine: {type: controlplane}\n---\napiVersion: v1alpha1\nkind: KubeletConfig\n"
        "config: {kubeReserved: {memory: 1Gi}}\nextraArgs: {eviction-hard: memory.available<1Gi}",
        (0.05, 1024, 512, 1024),
    ),
    "EKS Auto Mode": (
        "apiVersion: eks.amazonaws.com/v1\nkind: NodeClass\nspec:\n  advancedCompute:\n"
        "    kubelet: {maxPods: 58, eviction: {hard: {memory.available: 1Gi}}}",
        (0.08, EKS_MEMORY, 0, 1024),
    ),
    "EKS, with reserved CPUs": (
        "/etc/eks/bootstrap.sh a --kubelet-extra-args --reserved-cpus=0-1",
        (2, EKS_MEMORY, 0, 100),
    ),
    "flags that reserve nothing": ('KUBELET_EXTRA_ARGS="--node-ip=::1"', (0, 0, 0, 100)),
    "JSON with no thresholds, in a script": (
        'cat <<E >a\n{"kind": "KubeletConfiguration", "evictionHard": {}}\nE',
        (0, 0, 0, 0),
    ),
    "kOps, an excerpt": (
        "spec: {kubelet: {kubeReserved: {cpu: 1}}, masterKubelet: {systemReserved: {cpu: 2}}}",
        (1, 0, 0, 100),
    ),
    "OpenShift, an excerpt": (
        "spec: {kubeletConfig: {systemReserved: {memory: 2Gi}}}",
        (0.5, 0, 2048, 100),
    ),
    "Talos, with other keys first": (
        "machine: {time: {}, kubelet: {extraArgs: {kube-reserved: cpu=1}}}",
        (1.05, 0, 384, 100),
    ),
    "GKE's kube-env": ("KUBELET_ARGS: --v=2 --kube-reserved=cpu=1,memory=1Gi", (1, 1024, 0, 100)),
    "AKS": (
        '{"kubeReserved": {"cpuMillicores": 200, "memoryMB": 1024},'
        ' "hardEvictionThreshold": {"memoryAvailable": "500Mi"}}',
        (0.2, 1024, 0, 500),
    ),
}


@pytest.mark.parametrize(("text", "expected"), FILES.values(), ids=FILES)
def test_an_installers_file(text, expected):
    found = explained(text)
    assert held(found) == expected
    assert not [note for note in found["notes"] if "not counted" in note]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("k3s agent --kubelet-arg kube-reserved=cpu=1 --config /etc/k3s.yaml", (1, 0, 0, 0)),
        ("curl get.k3s.io | INSTALL_K3S_EXEC='--kubelet-arg=kube-reserved=cpu=1' sh", (1, 0, 0, 0)),
        ("minikube start --extra-config=kubelet.system-reserved=memory=1Gi", (0, 0, 1024, 100)),
        ('level=info msg="Running kubelet --v=2 --kube-reserved=cpu=1"', (1, 0, 0, 100)),
        ('Environment="A=--kube-reserved=cpu=${C}" C=1\nExecStart=kubelet $A', (1, 0, 0, 100)),
        ("--kube-reserved=cpu=1  # it's no longer --kube-reserved=cpu=2", (1, 0, 0, 100)),
    ],
)
def test_flags_inside_other_commands(flags, expected):
    found = answer("explain", *ON, "--kubelet-flags", flags)
    assert held(found) == expected
    assert not [note for note in found["notes"] if "defaults" not in note]


@pytest.mark.parametrize(
    ("option", "text", "words"),
    [
        ("config", HEADER + "logging:\n  kubeReserved: {cpu: 1}", "logging > kubeReserved"),
        ("config", HEADER + "kubeReserved:\ncpu: 1", "cpu is not counted"),
        ("config", HEADER + "evictionHard: {}\nnodefs.available: 5%", "nodefs.available is not"),
        ("config", "machine: {kubelet: {kubeReserved: {cpu: 1}}}", "machine.kubelet.kubeReserved"),
        ("config", "kubelet-arg: [max-pods=9]\nkube-reserved: cpu=1", "kube-reserved is not"),
        ("config", "kube_reserved = [1, 2]", "`kube_reserved = [1, 2]` is not counted"),
        ("flags", "kubelet-arg:\n- kube-reserved=cpu=1", "a file goes to --kubelet-config"),
        ("flags", "--kube-reserved cpu=1 memory=1Gi", "memory=1Gi is not counted"),
        ("flags", "--v=2 -kube-reserved=cpu=1", "-kube-reserved=cpu=1 is not counted"),
        ("flags", "k3s server --kube-reserved=cpu=1", "kube-reserved=cpu=1 is not counted"),
        ("flags", "--kube-reserved=cpu={{ kube_cpu }}", "kubeReserved.cpu is unknown"),
        ("flags", "--kube-reserved=$RESERVED", "kubeReserved.memory is unknown"),
    ],
)
def test_a_reservation_that_is_not_understood_is_named(option, text, words):
    result = run("explain", *ON, f"--kubelet-{option}", "-", stdin=text)
    assert words in " ".join(result.output.split())


@pytest.mark.parametrize(
    ("spec", "gibibytes"),
    [
        ("kubeletConfig: {maxPods: 250}", 4),
        ("kubeletConfig: {maxPods: 250}, autoSizingReserved: false", 1),
        ("kubeletConfig: {systemReserved: {cpu: '1'}}", 1),
        (
            "machineConfigPoolSelector: {pools.machineconfiguration.openshift.io/master: ''}",
            1,
        ),
    ],
)
def test_openshift_sizes_its_workers_by_itself(spec, gibibytes):
    text = (
        f"apiVersion: machineconfiguration.openshift.io/v1\nkind: KubeletConfig\nspec: {{{spec}}}"
    )
    found = answer("explain", "--capacity", "memory=64Gi", "--kubelet-config", "-", stdin=text)
    assert found["resources"]["memory"]["system_reserved"] == gibibytes * GI


def test_groups_that_differ_must_be_chosen_between():
    groups = [
        {"name": name, "kubeletExtraConfig": {"systemReserved": {"cpu": cpu}}}
        for name, cpu in (("small", "1"), ("large", "2"))
    ]
    text = json.dumps({"apiVersion": "eksctl.io/v1alpha5", "nodeGroups": groups})
    assert "small, large" in refusal("explain", *ON, "--kubelet-config", "-", stdin=text)
    assert held(explained(text, "--node-group", "large"))[0] == 2.08


@pytest.mark.parametrize(
    ("flags", "cpu", "memory", "expected"),
    [
        ("--kube-reserved=cpu=1,memory=1Gi", 3, 15 * GI - 750 * MI, (1, 1024, 0, 750)),
        ("--system-reserved=cpu=$CPU,memory=$MEMORY", 3.5, 15 * GI - 100 * MI, (0.5, 0, 1024, 100)),
        ("--kube-reserved=cpu=2,memory=1Gi", 3, 14 * GI, (2, 1024, 0, 100)),
        ("--eviction-hard=memory.available<1Gi", 4, 14 * GI, (0, 0, 0, 1024)),
    ],
    ids=["a default", "variables", "another node's settings", "a threshold that was given"],
)
def test_the_node_beats_what_was_assumed_and_nothing_else(flags, cpu, memory, expected):
    node = api_node({"cpu": 4, "memory": "16Gi"}, {"cpu": cpu, "memory": memory})
    found = answer("explain", "--node", "-", "--kubelet-flags", flags, stdin=json.dumps(node))
    assert held(found) == expected


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (HEADER + "systemReserved: {pid: 1000}", 'write "1000"'),
        ('{"kubeReserved": {"cpu": 0.5}}', 'write "0.5"'),
        (HEADER + "kubeReserved: {memory: 2GB}", "Did you mean 2Gi"),
        (HEADER + "evictionHard: {memory.free: 1Gi}", "is not known"),
        (HEADER.replace("v1beta1", "v1"), "apiVersion"),
        (HEADER + "reservedSystemCPUs: '0'\nkubeReservedCgroup: /a", "excludes"),
        ("kubelet-arg: [eviction-soft=memory.available<1Gi]", "GracePeriod"),
        (HEADER + "kubeReserved: {cpu: '1'}\nmaxPods: 30", None),
        ("kubelet-arg: [kube-reserved=cpu=1]", None),
        ("kube_pid_reserved: 1000", None),
    ],
)
def test_what_a_kubelet_would_not_load(text, words):
    result = answer("audit", *ON, "--kubelet-config", "-", stdin=text)
    found = [each["message"] for each in result["findings"] if each["id"] == "config-not-loadable"]
    assert [words in message for message in found] == ([True] if words else [])
