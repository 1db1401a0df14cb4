import json
import textwrap

import pytest
import yaml

from allocwatch.inputs import documents
from allocwatch.model.budgets.quantity import figure
from tests.unit.kube.support import (
    FIXTURES,
    GI,
    HEADER,
    MI,
    Folder,
    answer,
    api_node,
    api_pod,
    refusal,
    run,
)

CASES = {case["id"]: case for case in json.loads((FIXTURES / "allocatable.json").read_text())}
NODE = FIXTURES / "nodes/v2-kube-slice"
SMALL = ("explain", "--capacity", "cpu=4,memory=8Gi")
CONFIG = HEADER + "kubeReserved:\n  cpu: 500m\n  memory: 1Gi\n"
AS_JSON = json.dumps(yaml.safe_load(CONFIG), indent="\t")


def options_of(case):
    capacity = ",".join(f"{name}={value}" for name, value in case["capacity"].items())
    if "kubelet_config" in case:
        return "--capacity", capacity, "--kubelet-config", "-"
    return "--capacity", capacity, "--kubelet-flags", " ".join(case["kubelet_flags"])


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_allocatable_is_what_real_nodes_reported(case):
    stdin = json.dumps(case.get("kubelet_config"))
    resources = answer("explain", *options_of(case), stdin=stdin)["resources"]
    reported = {k: v for k, v in case["reported_allocatable"].items() if "hugepages" not in k}
    assert {name: resources[name]["allocatable"] for name in reported} == {
        name: figure(name, value, name) for name, value in reported.items()
    }


def test_sixteen_cores_with_a_weight_and_a_disk_that_nothing_enforces(tmp_path):
    """The disk held more than Allocatable, but 15.1% was free and eviction starts at 10%."""
    disk = {"capacity": 32198660096, "used": 27347832832, "available": 4850827264}
    Folder(tmp_path).write("allocwatch/kubernetes.json", {"storage": {"filesystem": disk}})
    arguments = ("explain", "--root", tmp_path, *options_of(CASES["sixteen-cores"]))
    resources = answer(*arguments)["resources"]
    assert resources["cpu"]["enforced_by"]["allocatable"] == ["weight"]
    assert resources["memory"]["enforced_by"]["allocatable"] == ["eviction", "hard limit"]
    assert resources["memory"]["enforced_by"]["kube_reserved"] == ["nothing"]
    assert resources["ephemeral-storage"]["enforced_by"]["allocatable"] == ["nothing"]
    text = " ".join(run(*arguments).stdout.split())
    assert "holds 25.47Gi; 15.1% is free. Eviction starts at 10% free, 1.52Gi from now." in text


def test_where_four_gigabytes_went():
    sizes = (250, 300, 50, 60, 60, 5)
    pods = [api_pod(n, namespace="kube-system", memory=f"{m}Mi") for n, m in enumerate(sizes)]
    done = api_pod(9, memory="1Gi") | {"status": {"phase": "Succeeded"}}
    stdin = json.dumps({"kind": "List", "items": [*pods, done]})
    arguments = (*options_of(CASES["aks-4gb"]), "--pods", "-")
    memory = answer("explain", *arguments, stdin=stdin)["resources"]["memory"]
    assert (memory["kube_reserved"], memory["eviction"]) == (1024 * MI, 750 * MI)
    assert (memory["kube_system_requests"], memory["largest_pod"] // MI) == (725 * MI, 1432)
    assert "largest pod that fits 1432Mi" in " ".join(
        run("explain", *arguments, stdin=stdin).stdout.split()
    )
    assert "725Mi, 33.6% of Allocatable memory" in run("audit", *arguments, stdin=stdin).stdout


def test_a_capture_shows_real_use_but_no_cpu():
    resources = answer("explain", "--root", NODE / "root.tar.gz")["resources"]
    assert resources["memory"]["used"]["kube_reserved"] // MI == 79
    assert 0 < resources["memory"]["used"]["kube_system_requests"] < 3 * MI
    assert resources["cpu"]["used"] == {}


@pytest.mark.parametrize(
    "paste",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "$ kubectl describe node node1\n" + text,
        lambda text: "```\n" + textwrap.indent(text, "    ") + "```\n",
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r"),
    ],
)
def test_describe_node_alone_equals_the_node_and_its_pods(paste):
    described = answer(
        "explain", "--node", "-", stdin=paste((NODE / "describe-node.txt").read_text())
    )
    listed = answer("explain", "--node", NODE / "node.json", "--pods", NODE / "pods.json")
    events = described["notes"][1:]
    assert described == listed | {"notes": listed["notes"] + events}
    assert ["Event" in note for note in events] == [True] * len(events) != []
    assert described["resources"]["cpu"]["largest_pod"] == 0.9
    assert described["resources"]["pid"]["capacity"] is None


def test_a_list_of_nodes_each_with_its_own_pods(tmp_path):
    nodes = [api_node({"cpu": 4, "pods": 2}, {"cpu": 3}, name) for name in "abc"]
    pods = [api_pod(n, node=node, cpu="1") for n, node in enumerate("abb")]
    (tmp_path / "pods").write_text(json.dumps({"items": pods}))
    arguments = ("explain", "--node", "-", "--pods", tmp_path / "pods")
    stdin = yaml.safe_dump({"kind": "List", "items": nodes})
    found = answer(*arguments, stdin=stdin)["nodes"]
    assert [each["resources"]["cpu"]["largest_pod"] for each in found] == [2, 0, 3]
    assert answer(*arguments, "--node-name", "b", stdin=stdin)["pods"] == 2
    assert "--node-name" in refusal("audit", "--node", "-", stdin=stdin)


def test_a_pod_whose_kind_is_misspelt_is_not_left_out_of_the_sum():
    stdin = json.dumps([api_pod(1), {"kind": "Service"}, api_pod(2) | {"kind": "pod"}])
    assert "Did you mean Pod?" in refusal(*SMALL, "--pods", "-", stdin=stdin)


def test_several_described_nodes():
    one = (NODE / "describe-node.txt").read_text()
    found = answer("explain", "--node", "-", stdin=f"{one}\n\n{one.replace('node1', 'node2')}")
    assert [each["name"] for each in found["nodes"]] == ["node1", "node2"]


def test_given_settings_win_over_the_node_and_the_difference_is_said():
    found = answer(
        "explain", "--node", NODE / "node.json", "--kubelet-flags", "--kube-reserved=cpu=1"
    )
    assert found["resources"]["cpu"]["allocatable"] == 1
    assert "reports 1500m of cpu" in found["notes"][0]


def test_configz_gives_the_nodes_own_allocatable():
    found = answer(
        "explain", "--node", NODE / "node.json", "--kubelet-config", NODE / "configz.json"
    )
    assert found["notes"] == []
    assert found["resources"]["ephemeral-storage"]["allocatable"] == 4550436446


def test_a_provider_on_a_given_capacity():
    found = answer("explain", "--capacity", "cpu=2,memory=8Gi,pods=29", "--provider", "eks")
    assert found["resources"]["memory"]["allocatable"] == 8 * GI - 674 * MI


def test_a_name_cannot_drive_the_terminal():
    node = api_node({"cpu": 4}, {"cpu": 3}, "a\x1b]0;x\x07")
    assert "Node a\\x1b]0;x\\x07" in run("explain", "--node", "-", stdin=json.dumps(node)).stdout


@pytest.mark.parametrize(
    "flags",
    [
        "root 812 1 2 Dec24 ? 00:31:07 /usr/bin/kubelet --v 2 --kube-reserved cpu=500m,memory=1Gi",
        "ExecStart=/usr/bin/kubelet \\\r\n  --kube-reserved='cpu=0.5,memory=1Gi' \\\r\n  --v=2\r\n",
        '[Service]\n# don\'t\nEnvironment="ARGS=--v=2 --kube-reserved=cpu=.5,memory=1Gi"',
        'KUBELET_EXTRA_ARGS="--kube-reserved=cpu=500m --kube-reserved=memory=1024Mi"',
        "--kube-reserved=cpu=500m, memory=1Gi --cgroups-per-qos --max-pods 110",
        "\u2014kube-reserved=\u201ccpu=500m,memory=1Gi\u201d",
    ],
)
def test_flags_as_they_are_pasted(flags):
    clean = answer(*SMALL, "--kubelet-flags", "--kube-reserved=cpu=500m,memory=1Gi")
    assert answer(*SMALL, "--kubelet-flags", flags) == clean
    assert answer(*SMALL, "--kubelet-flags", "-", stdin=flags) == clean
    assert clean["resources"]["cpu"]["allocatable"] == 3.5


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff# tuned\r\n" + CONFIG.replace("\n", "\r\n"),
        CONFIG.replace("500m", "0.5").replace("1Gi", "1073741824"),
        CONFIG.removeprefix(HEADER),
        f"kind: ClusterConfiguration\n---\n{CONFIG}---\nkind: KubeProxyConfiguration\n---\n",
        yaml.safe_dump({"kind": "ConfigMap", "data": {"kubelet": CONFIG}}),
        json.dumps({"kind": "List", "items": [{"kind": "ConfigMap", "data": {"kubelet": CONFIG}}]}),
        AS_JSON.encode("utf-16"),
        ("\ufeff" + CONFIG.replace("\n", "\r\n")).encode("utf-16-be"),
        ("# r\u00e9serv\u00e9\n" + CONFIG).encode("cp1252"),
        "```yaml\n" + CONFIG.replace(": ", ":\u00a0") + "```\n",
        f'{{"kubeletconfig": {AS_JSON}}}',
        AS_JSON.replace('"500m"', "0.5").replace('"kubeR', '// tuned\n"kubeR'),
        AS_JSON.replace('"1Gi"', '"1Gi",'),
    ],
    ids=range(13),
)
def test_config_as_it_is_saved(text):
    clean = answer(*SMALL, "--kubelet-config", "-", stdin=CONFIG)
    assert answer(*SMALL, "--kubelet-config", "-", stdin=text) == clean
    assert clean["resources"]["memory"]["allocatable"] == 7 * GI - 100 * MI


def test_what_would_be_silently_missed_is_noted(tmp_path):
    Folder(tmp_path)
    flags = ("--root", tmp_path, "--kubelet-flags", "kubelet --config=/gone.yaml $EXTRA")
    assert [note.split()[0] for note in answer(*SMALL, *flags)["notes"]] == ["$EXTRA", "--config"]
    misspelt = CONFIG.replace("kubeReserved", "kube-reserved")
    assert "kubeReserved?" in answer(*SMALL, "--kubelet-config", "-", stdin=misspelt)["notes"][0]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--kube-reserved=memory=2GB", "kubeReserved.memory: '2GB' is not a Kubernetes quantity"),
        ("--kube-reserved=memory=2gb", "Did you mean 2Gi"),
        ("--system-reserved=mem=1Gi", "Did you mean memory?"),
        ("--kube-reserved=cpu=-1", "negative"),
        ("--kube-reserved=cpu=0,5", "has no '='"),
        ("--kube-reserved=memory=10%", "Only eviction thresholds"),
        ("--eviction-hard=memory.available=1Gi", "memory.available<500Mi"),
        ("--eviction-hard=memory.availble<1Gi", "Did you mean memory.available?"),
        ("--eviction-hard=memory.available<0", "Write 0%"),
        ("--eviction-hard=memory.available<101%", "not a percentage"),
        ("--enforce-node-allocatable=none,pods", "alone"),
        ("--reserved-cpus=3-1", "list of CPUs"),
        ("--kube-reserved", "has no value"),
        ("--kube-reserved='cpu=1", "pasted whole"),
        ("config.yaml", "--kubelet-config"),
    ],
)
def test_flags_that_the_kubelet_would_refuse(flags, words):
    assert words in refusal(*SMALL, "--kubelet-flags", flags)


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(50))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (BOMB, "aliases"),
        ("a: &a [*a]", "aliases"),
        ("[" * 100_000, "nested"),
        ('{"a":' * 70 + "1" + "}" * 70, "nested"),
        ("a: " + "[" * 100_000, "nest"),
        ("a: !!python/name:os.system", "no KubeletConfiguration"),
        (" " * 2**20 + "a", "over the limit"),
        ("", "empty"),
        ("x = y\n" * 3000, "no reservation or threshold"),
        ("kind: Pod", "no KubeletConfiguration"),
        (f"{CONFIG}---\n{CONFIG}", "2 KubeletConfigurations"),
        (HEADER + "kubeReserved: cpu=1", "kubeReserved"),
    ],
    ids=range(12),
)
def test_files_that_are_refused(text, words, monkeypatch):
    monkeypatch.setattr(documents, "MAX_BYTES", 2**20)
    assert words in refusal(*SMALL, "--kubelet-config", "-", stdin=text)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (SMALL[1:], "--kubelet-flags"),
        (("--kubelet-flags", "-"), "read nothing"),
        (("--node", "-", "--pods", "-"), "share standard input"),
        (("--node", NODE / "pods.json"), "no Node"),
        (("--node", NODE / "node.json", "--pods", NODE / "node.json"), "a Node and no Pod"),
        (("--node", NODE), "Is a directory"),
        (("--root", NODE), "no sys, proc"),
        (("--capacity", "cores=4"), "Did you mean cpu?"),
    ],
)
def test_options_that_are_refused(arguments, words):
    assert words in refusal("explain", *arguments)
