"""One kubelet, written in many languages."""

import base64
import json
import re

import pytest

from tests.unit.inputs.test_installers import EKS_MEMORY, ON, explained, held
from tests.unit.kube.support import HEADER, answer, refusal

KUBE, SYSTEM = "cpu=500m,memory=1Gi", "memory=512Mi"
FLAGS = f"--kube-reserved={KUBE} --system-reserved={SYSTEM} --eviction-hard=memory.available<300Mi"
FIELDS = {
    "kubeReserved": {"cpu": "500m", "memory": "1Gi"},
    "systemReserved": {"memory": "512Mi"},
    "evictionHard": {"memory.available": "300Mi"},
}
YAML = """\
kubeReserved:
  cpu: 500m
  memory: 1Gi
systemReserved:
  memory: 512Mi
evictionHard:
  memory.available: 300Mi
"""


def under(lead, text=YAML, by=2):
    return lead + "\n" + re.sub(r"(?m)^(?=.)", " " * by, text)


TEXTS = {
    "Terraform, blocks": """\
resource "x_node_pool" "this" {
  max_pods_per_node = 64
  kubelet {
    kube_reserved = {
      cpu    = "500m" # was "2"
      memory = "1Gi"
    }
    system_reserved { memory = "512Mi" }
    eviction_hard = { "memory.available" = "300Mi" }
    eviction_minimum_reclaim = { "memory.available" = "9Gi" }
    // kube_reserved = { cpu = "3" }
  }
  memory = "64Gi"
}""",
    "Terraform, a list of flags": "kubelet_args = "
    + json.dumps(FLAGS.split(), indent=2).replace("]", ",]"),
    "Terraform, a map of flags": f"""\
extra_args = {{
  "kube-reserved" = "{KUBE}"
  system-reserved = "{SYSTEM}"
  eviction-hard   = "memory.available<300Mi"
}}""",
    "Terraform, locals": """\
locals {
  kube_reserved_cpu = 500
  spare             = "512Mi"
  args = join(" ", [
    "--kube-reserved=cpu=${local.kube_reserved_cpu}m,memory=1Gi",
    "--system-reserved=memory=${local.spare}",
    "--eviction-hard=memory.available<300Mi",
  ])
}""",
    "Terraform, variables": f"""\
variable "kube_reserved" {{
  description = "Such as --kube-reserved=cpu=2"
  type        = map(string)
  default = {{
    cpu    = "500m"
    memory = "1Gi"
  }}
}}
variable "system_reserved" {{
  type    = string
  default = "{SYSTEM}"
}}
variable "eviction_hard" {{
  default = "memory.available<300Mi"
}}""",
    "Terraform, a plan": """\
  ~ kubelet_config {
      ~ kube_reserved   = {
          ~ "cpu"    = "100m" -> "500m"
          + "memory" = "1Gi"
        }
      + system_reserved = {
          + "memory" = "512Mi"
        }
      + eviction_hard   = "memory.available<300Mi"
    }""",
    "Terraform, an escaped string": f"user_data = {json.dumps(HEADER + YAML)}",
    "Terraform, a nested command": f'''args = "--x --kubelet-extra-args \\"{FLAGS}\\""''',
    "Ansible, nested variables": under("all:\n  vars:\n    my_kubelet:", by=6),
    "Ansible, a variable in a variable": "size: 1Gi\n"
    + under("kubelet_config:", YAML.replace("1Gi", '"{{ size }}"')),
    "Ansible, one string each": f"kubelet_kube_reserved: {KUBE}\n"
    f"kubelet_system_reserved: {SYSTEM}\n"
    "kubelet_eviction_hard: memory.available<300Mi",
    "Ansible, a task": under(
        "- name: Reserve\n  copy:\n    dest: /etc/kubelet.yaml\n    content: |", HEADER + YAML, 6
    ),
    "Ansible, with a vault": "token: !vault |\n  3313\n" + under("kubelet_settings:"),
    "Jinja": "{% if reserve %}\n" + YAML + "{% endif %}\nclusterDomain: {{ domain }}",
    "CloudFormation": under("UserData:\n  Fn::Base64: !Sub |", f"start.sh ${{Name}} '{FLAGS}'", 4),
    "JSON, cut out": json.dumps(FIELDS, indent=2)[1:-1].rstrip() + ",",
    "JSON, cut off": json.dumps({"a": {"b": FIELDS}}, indent=2)[:-12],
    "JSON, in a string": json.dumps({"a": json.dumps(FIELDS)}),
    "JSON, escaped by Go": json.dumps({"args": FLAGS}).replace("<", "\\u003c"),
    "a list of names and values": json.dumps(
        {
            "a": [
                dict(zip(("name", "value"), x[2:].split("=", 1), strict=True))
                for x in FLAGS.split()
            ]
        }
    ),
    "a container's arguments": under(
        "args:", "".join(f"- {x}\n" for x in FLAGS.replace("d=", "d ").split())
    ),
    "TypeScript": """\
new Pool(this, 'p', { kubelet: {
  kubeReserved: { cpu: '500m', memory: '1Gi' },
  systemReserved: { memory: `512Mi`, },
  evictionHard: { 'memory.available': '300Mi' },
}});""",
    "Python": f"pool = Pool(kubelet={FIELDS!r})",
    "Go": """\
KubeReserved: map[string]string{
\t"cpu":    "500m",
\t"memory": resource.MustParse("1Gi"),
},
SystemReserved: map[string]string{"memory": "512Mi"},
EvictionHard:   map[string]string{"memory.available": "300Mi"},""",
    "Go, printed": "{KubeReserved:map[cpu:500m memory:1Gi] SystemReserved:map[memory:512Mi] "
    "EvictionHard:map[memory.available:300Mi] PodPidsLimit:-1}",
    "the kubelet's log, as text": 'FLAG: --eviction-hard="memory.available<100Mi"\n'
    "Node Config: {CgroupDriver:systemd NodeAllocatableConfig:{KubeReservedCgroupName: "
    "ReservedSystemCPUs: EnforceNodeAllocatable:map[pods:{}] KubeReserved:map[cpu:{i:{value:500 "
    "scale:-3} d:{Dec:<nil>} s: Format:DecimalSI} memory:{i:{value:1073741824 scale:0} "
    "d:{Dec:<nil>} s:1Gi Format:BinarySI}] SystemReserved:map[memory:{i:{value:536870912 scale:0} "
    "d:{Dec:<nil>} s: Format:BinarySI}] HardEvictionThresholds:[{Signal:nodefs.available "
    "Operator:LessThan Value:{Quantity:<nil> Percentage:0.1} GracePeriod:0s MinReclaim:<nil>} "
    "{Signal:memory.available Operator:LessThan Value:{Quantity:300Mi Percentage:0} "
    "GracePeriod:0s MinReclaim:<nil>}]} QOSReserved:map[] PodPidsLimit:-1}",
    "the kubelet's log, as JSON": 'I0101 a.go:1] "Creating" nodeConfig={"ReservedSystemCPUs":{},'
    '"EnforceNodeAllocatable":{"pods":{}},"KubeReserved":{"cpu":"500m","memory":"1Gi"},'
    '"SystemReserved":{"memory":"512Mi"},"HardEvictionThresholds":[{"Signal":"nodefs.available",'
    '"Operator":"LessThan","Value":{"Quantity":null,"Percentage":0.1},"GracePeriod":0},'
    '{"Signal":"memory.available","Operator":"LessThan","Value":{"Quantity":"300Mi",'
    '"Percentage":0},"GracePeriod":0,"MinReclaim":null}],"QOSReserved":{}}',
    "Nix, dotted": """\
{
  cfg.kubeReserved.cpu = "500m";
  cfg.kubeReserved.memory = lib.mkDefault "1Gi";
  cfg.systemReserved = { memory = "512Mi"; };
  cfg.evictionHard."memory.available" = "300Mi";
}""",
    "jq": """#!/bin/sh
jq '.kubeReserved.cpu="500m" | .kubeReserved.memory="1Gi"' $F > a
jq '.systemReserved += {"memory": "512Mi"} | .evictionHard["memory.available"] = "300Mi"' a >$F""",
    "an environment file": "KUBE_RESERVED_CPU=500m\nKUBE_RESERVED_MEMORY=1Gi\nMEMORY=9Gi\n"
    f'SYSTEM_RESERVED="{SYSTEM}"\nEVICTION_HARD="memory.available<300Mi"',
    "Helm's --set": "helm install a b --set kubelet.kubeReserved.cpu=500m,kubelet.kubeReserved."
    "memory=1Gi \\\n --set systemReserved.memory=512Mi --set 'evictionHard.memoryAvailable=300Mi'",
    "kubectl describe": "Spec:\n  Kube Reserved:\n    Cpu:  500m\n    Ephemeral - Storage:  1Gi\n"
    "    Memory:  1Gi\n  System Reserved:\n    Memory:  512Mi\n  Eviction Hard:\n"
    "    memory.available:  300Mi\nStatus:\n  Memory:  9Gi",
    "a diff": "@@ -1,3 +1,3 @@\n"
    + under("", by=1).replace("   cpu: 500m", "-  cpu: 100m\n+  cpu: 500m"),
    "a diff with no head": "-kubeReserved:\n-  cpu: 2\n" + re.sub("(?m)^(?=.)", "+", YAML),
    "jq, updating": under(
        "- |",
        'jq ".kubeReserved.cpu |= \\"500m\\" | .kubeReserved.memory |= '
        '\\"1Gi\\""\nkubelet ' + FLAGS.partition(" ")[2],
    ),
    "a bug report": f"My kubeReserved is ignored, and --max-pods too:\n\n{YAML}\nWhy is that?",
    "lost indentation": re.sub(r"(?m)^ +", "", YAML),
    "ps": f"root  812  3.1 ?  Ssl  10:01  1:02 /usr/bin/kubelet --v=2 {FLAGS} --node-ip=::1",
}
SAVED = (
    lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode("utf-16-le"),
    lambda text: "```\n\n" + re.sub(r"(?m)(?<!\\)$", "  ", text) + "\n\n```",
    lambda text: under("", text.replace(": ", ":\u00a0"), 4),
)


@pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)
def test_the_same_kubelet_in_any_language(text):
    found = explained(text)
    assert held(found) == (0.5, 1024, 512, 300)
    assert not [note for note in found["notes"] if re.search("not counted|are assumed", note)]
    for saved in SAVED:
        assert answer("explain", *ON, "--kubelet-config", "-", stdin=saved(text)) == found


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("kubelet_version: 1.30\neviction_hard: {memory.available: 1Gi}", (0, 0, 0, 1024)),
        ("kubeletConfig: {systemReserved: {cpu: 1}}", (1, 0, 0, 100)),
        ("machine: large\nkubelet: {kubeReserved: {cpu: 1}}", (1, 0, 0, 100)),
        ("tags: {karpenter.sh/discovery: a}\nkubelet: {kubeReserved: {cpu: 1}}", (1, 0, 0, 100)),
        ("# not k3s server\nkubelet = { kubeReserved = { cpu = 1 } }", (1, 0, 0, 100)),
        ("all: {vars: {kube_cpu_reserved: 1}}", (1.5, 256, 512, 100)),
        ("a = node.eks.aws/v1alpha1\nb = { kubeReserved.cpu = 1 }", (1, EKS_MEMORY, 0, 100)),
    ],
)
def test_an_installers_defaults_need_a_sure_sign(text, expected):
    assert held(explained(text)) == expected


@pytest.mark.parametrize(
    "text",
    [
        'a = "--enforce-node-allocatable=pods,kube-reserved --kube-reserved-cgroup /kube"',
        'enforce-node-allocatable = "pods,kube-reserved"\nkube-reserved-cgroup = "/kube"',
        'enforce_node_allocatable = ["pods", "kube-reserved"]\nkube_reserved_cgroup = "/kube"',
        "x y\nenforceNodeAllocatable:\n- pods\n- kube-reserved\nkubeReservedCgroup: /kube",
        "a b EnforceNodeAllocatable:map[kube-reserved:{} pods:{}] KubeReservedCgroupName:/kube",
        'FLAG: --enforce-node-allocatable="[pods,kube-reserved]" --kube-reserved-cgroup="/kube"',
        "a: [enforce-node-allocatable=pods,kube-reserved, kube-reserved-cgroup=/kube]\n}",
    ],
)
def test_what_is_enforced_is_read_whole(text):
    memory = explained(f"{text}\nkubeReserved.memory = 1Gi")["resources"]["memory"]
    assert memory["enforced_by"]["kube_reserved"] == ["hard limit"]
    assert memory["enforced_by"]["allocatable"] == ["eviction", "hard limit"]


def test_a_flags_name_in_a_file_is_told():
    found = explained("eviction-hard:\n  memory.available<1Gi\n  nodefs.available<50%")
    assert "write evictionHard" in found["notes"][0]
    assert "nodefs.available<50% is not counted" in found["notes"][1]


@pytest.mark.parametrize(
    "value", ["var.cpu", '"${var.cpu}m"', "{{ .Values.cpu }}", "$(nproc)", "100 * cores"]
)
def test_an_expression_is_unknown(value):
    found = explained(f"x = {{\n  kube_reserved = {{\n    cpu = {value}\n    memory = 1Gi\n}}}}")
    assert found["resources"]["cpu"]["allocatable"] is None
    assert found["resources"]["memory"]["kube_reserved"] == 2**30
    assert "kubeReserved.cpu is unknown" in " ".join(found["notes"])


GROUPED = {
    "a map of groups": """\
eks_managed_node_groups = {
  small = {
    args = "--system-reserved=memory=1Gi"
  }
  large = {
    args = "--kube-reserved=cpu=2"
  }
}""",
    "a list, named late": """\
pools = [
  {
    kube_reserved = { cpu = "1" }
    name = "small"
  },
  {
    kube_reserved = { cpu = "2" }
    name = "large"
  },
]""",
    "YAML": "sizes:\n- name: small\n  a: --kube-reserved=cpu=1\n- name: large\n"
    "  a: --kube-reserved=cpu=2",
    "here-documents": "".join(
        f'module "{name}" {{\n  data = <<-EOT\n    kind: KubeletConfiguration\n    kubeReserved:\n'
        f'      cpu: "{cpu}"\n  EOT\n}}\n'
        for name, cpu in (("small", 1), ("large", 2))
    ),
    "templated documents": "---\n".join(
        f"kind: Pool\nmetadata:\n  name: {name}\n  team: {{{{ team }}}}\nspec:\n  kubeReserved:\n"
        f"    cpu: {cpu}\n"
        for name, cpu in (("small", 1), ("large", 2))
    ),
}


@pytest.mark.parametrize("text", GROUPED.values(), ids=GROUPED)
def test_groups_are_never_mixed(text):
    assert "small, large" in refusal("explain", *ON, "--kubelet-config", "-", stdin=text)
    assert held(explained(text, "--node-group", "large")) == (2, 0, 0, 100)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('module "eks" {\n  name = "a"\n}', "It is Terraform"),
        ('data = templatefile("a.sh", {})', "takes in other files"),
        (base64.b64encode(FLAGS.encode()).decode(), "base64 -d"),
        ("Capacity:\n  cpu: 4\nAllocatable:\n  cpu: 3", "explain --node"),
        ("[1.0] Out of memory: Killed process 1 (a)", "whois"),
        (f"x = 1\n# {FLAGS}", "commented out"),
        (YAML.encode("utf-16-le"), "byte-order mark"),
        ("kind: Deployment", "It is a Deployment"),
        ('x {\n  kube_reserved = {\n    memroy = "1Gi"\n  }\n}', "Did you mean memory?"),
        ("x {\n  kube_reserved = {\n    memory = 1 Gi\n  }\n}", "Did you mean 1Gi"),
        ('a = "--eviction-hard=memory.available=1Gi"', "has no '<'"),
        ("a b\n" * 2**20 + "!", "up to 4Mi"),
    ],
    ids=range(12),
)
def test_what_cannot_be_read_is_called_by_its_name(text, words):
    assert words in refusal("explain", *ON, "--kubelet-config", "-", stdin=text)


def test_a_kubelets_own_file_with_a_slip_is_read_and_told():
    found = explained(HEADER + YAML.replace("  cpu", "\tcpu"))
    assert held(found) == (0.5, 1024, 512, 300)
    assert "tabs, not spaces. A kubelet would not load it" in found["notes"][0]


def test_an_installers_spelling_is_no_fault_of_a_kubelet():
    text = "kubeReserved: {ephemeralStorage: 1Gi, pid: 1000}"
    findings = answer("audit", *ON, "--kubelet-config", "-", stdin=text)["findings"]
    assert "config-not-loadable" not in [each["id"] for each in findings]
    assert "Did you mean" in refusal("explain", *ON, "--kubelet-config", "-", stdin=HEADER + text)
