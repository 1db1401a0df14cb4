import json
import re
import tomllib

import msgspec
import pytest
import yaml

from allocwatch.cli.recommend import recommend
from allocwatch.inputs.node_objects import ApiNode, to_node
from allocwatch.model.budgets.allocatable import describe
from allocwatch.model.budgets.node import Resources
from allocwatch.views.recommend.forms import FORMS
from tests.unit.model.advice.test_recommendation import starving
from tests.unit.samples import GI, MI, daemon, node, pod, samples
from tests.unit.store.support import DEMO_V1, NASTY, agent, holding, is_plain, refusal, run, saved

LOAD = [pod("a", 1, GI), daemon("kubelet.service", 0.2, 400 * MI), daemon("b", 0.08, 160 * MI)]
SIGNALS = {"nodefs.available": "5%", "imagefs.available": "5%"}
SETTINGS = {
    "kubeReserved": {"cpu": "250m", "memory": "500Mi", "ephemeral-storage": "1Gi"},
    "systemReserved": {"cpu": "100m", "memory": "200Mi"},
    "evictionHard": SIGNALS | {"memory.available": "100Mi"},
}


def two_hours(**fields):
    fields = {"kube_reserved": Resources(0, 0, GI, 0), "eviction_hard": SIGNALS} | fields
    info = node(kube=(0, 0), system=(0, 0), eviction=0, **fields)
    return samples(LOAD, LOAD, seconds=3600, info=info)


@pytest.fixture
def file(tmp_path):
    return saved(tmp_path, two_hours())


def form(file, name):
    return yaml.safe_load(run("recommend", file, "-o", name).stdout)


def test_the_snippet_keeps_what_it_does_not_size_and_enforces_nothing(file):
    kind = {"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"}
    assert form(file, "kubelet") == kind | SETTINGS


def explained(snippet, name="kubelet"):
    option = "--kubelet-flags" if name == "flags" else "--kubelet-config"
    explain = ("explain", "--capacity", "cpu=4,memory=8Gi,ephemeral-storage=100Gi", option, "-")
    return json.loads(run(*explain, "-o", "json", input=snippet).stdout)["resources"]


@pytest.mark.parametrize("options", [(), ("--max-pods", "40")])
@pytest.mark.parametrize("name", sorted(FORMS.keys() - {"aks", "gke", "eks-auto"}))
def test_explain_reads_each_form_back_to_the_same_figures(file, name, options):
    (advice,) = json.loads(run("recommend", file, *options, "-o", "json").stdout)["groups"]
    snippet = run("recommend", file, *options, "-o", name).stdout
    resources = explained(snippet, name)
    assert {r: fit["allocatable"] for r, fit in advice["allocatable"].items()} == {
        r: resources[r]["allocatable"] for r in ("cpu", "memory")
    }
    assert bool(re.search(r"max-?[pP]ods\W+40\b", snippet)) == bool(options)


def test_explain_reads_auto_modes_threshold_back(tmp_path):
    file = saved(
        tmp_path, two_hours(eviction_hard=SIGNALS | {"allocatableMemory.available": "1Gi"})
    )
    snippet = run("recommend", file, "--max-pods=40", "-o", "eks-auto").stdout
    assert "allocatableMemory" not in snippet, "a NodeClass does not admit that signal"
    held_back = 100 * MI + (255 + 11 * 40) * MI
    assert explained(snippet)["memory"]["allocatable"] == 8 * GI - held_back


def test_the_jsons_snippet_is_the_kubelets_form(file):
    (advice,) = json.loads(run("recommend", file, "-o", "json").stdout)["groups"]
    assert yaml.safe_load(advice["snippet"]) == form(file, "kubelet")


def test_every_form_can_be_asked_for():
    (output,) = (each for each in recommend.params if each.name == "output")
    assert set(output.type.choices) == {"text", "json", *FORMS}


@pytest.mark.parametrize(
    ("labels", "provisioner"),
    [
        ({"karpenter.k8s.aws/ec2nodeclass": "default"}, "karpenter"),
        ({"eks.amazonaws.com/compute-type": "auto"}, "eks-auto"),
        ({"karpenter.azure.com/sku-name": "D4"}, None),
    ],
)
def test_a_nodes_labels_tell_whose_node_class_it_has(labels, provisioner):
    labelled = {"metadata": {"labels": labels | {"karpenter.sh/nodepool": "general"}}}
    assert describe(node=to_node(msgspec.convert(labelled, ApiNode))).provisioner == provisioner


def test_starved_after_decides_which_waits_are_demand(tmp_path):
    def wanted(*options):
        arguments = ("recommend", file, "--min-duration=1m", "--margin=0", *options, "-o", "json")
        (advice,) = json.loads(run(*arguments).stdout)["groups"]
        return advice["recommended"]["kube_reserved"]["cpu"]

    file = saved(tmp_path, starving(0.5))
    assert (wanted(), wanted("--starved-after=0.6")) == (0.7, 0.2)


NUMA = {"0": {"memory": "3Gi"}, "1": {"memory": "1Gi"}}


@pytest.mark.parametrize("name", ["kubelet", "flags", "eks", "openshift", "k3s"])
def test_reserved_memory_adds_up_to_the_new_figures(tmp_path, name):
    def faults(snippet, code):
        static = "--memory-manager-policy=Static"
        given = ("--kubelet-flags", f"{static} {snippet}")
        if name != "flags":
            given = ("--kubelet-flags", static, "--kubelet-config", "-")
        found = run(
            "audit", "--capacity=cpu=4,memory=8Gi", *given, "-o", "json", input=snippet, code=code
        )
        return [
            each["id"]
            for each in json.loads(found.stdout)["findings"]
            if each["severity"] != "info"
        ]

    snippet = run("recommend", saved(tmp_path, two_hours(reserved_memory=NUMA)), "-o", name).stdout
    if name == "k3s":
        name, snippet = (
            "flags",
            " ".join(f"'--{x}'" for x in yaml.safe_load(snippet)["kubelet-arg+"]),
        )
    assert faults(snippet, 0) == []
    assert faults(snippet.replace("600Mi", "601Mi"), 1) == ["config-not-loadable"]


def test_bottlerocket_gets_toml(tmp_path):
    file = saved(
        tmp_path, two_hours(provider="eks", distribution="bottlerocket", reserved_memory=NUMA)
    )
    toml = run("recommend", file, "-o", "bottlerocket").stdout
    assert tomllib.loads(toml)["settings"]["kubernetes"] == {
        "kube-reserved": SETTINGS["kubeReserved"],
        "system-reserved": SETTINGS["systemReserved"],
        "eviction-hard": SETTINGS["evictionHard"],
        "memory-manager-reserved-memory": {
            "0": {"enabled": True, "memory": "600Mi"},
            "1": {"enabled": True, "memory": "200Mi"},
        },
    }
    assert toml.partition("\n")[2] in run("recommend", file).stdout


@pytest.mark.parametrize(
    ("fields", "said", "unsaid"),
    [
        ({"provider": "gke"}, "lacks 350m of CPU and 700Mi of memory", "kubeReserved:"),
        ({"provider": "aks", "max_pods": 30}, "--max-pods 170 ", "kubeReserved:"),
        ({"provider": "aks", "kube_reserved": Resources(1, GI)}, "covers that", "That takes"),
        ({"provisioner": "karpenter", "distribution": "bottlerocket"}, "EC2NodeClass", "[settings"),
        ({"provisioner": "eks-auto", "distribution": "bottlerocket"}, "lacks 350m", "Reserved:"),
        ({"distribution": "rke2"}, "/etc/rancher/rke2/", "kind:"),
    ],
)
def test_a_platform_gets_only_what_it_takes(tmp_path, fields, said, unsaid):
    text = run("recommend", saved(tmp_path, two_hours(**fields))).stdout
    assert said in " ".join(text.replace("#", " ").split())
    assert unsaid not in text


def test_aks_is_not_asked_for_more_than_250_pods(tmp_path):
    large = samples([daemon("b", 0.1, 5 * GI)], seconds=3600, info=node(memory=64 * GI))
    text = run("recommend", saved(tmp_path, large), "-o", "aks").stdout.replace("\n#", "")
    assert "ends at 250" in text
    assert "That takes" not in text


@pytest.mark.parametrize(
    ("now", "max_pods", "distribution", "default"),
    [
        (574, 110, None, 574),
        (1024, 110, None, None),
        (1024, 29, None, 574),
        (574, 110, "bottlerocket", 1465),
    ],
)
def test_the_eks_default_goes_by_addresses(tmp_path, now, max_pods, distribution, default):
    fields = {"max_pods": max_pods, "distribution": distribution}
    made = two_hours(provider="eks", kube_reserved=Resources(0.07, now * MI), **fields)
    (advice,) = json.loads(run("recommend", saved(tmp_path, made), "-o", "json").stdout)["groups"]
    assert advice["provider_default"]["kube_reserved"]["memory"] == (default and default * MI)


def test_each_platforms_form(file):
    assert form(file, "eks")["spec"] == {"kubelet": {"config": SETTINGS}}
    assert form(file, "karpenter")["spec"] == {"kubelet": SETTINGS}
    assert form(file, "eks-auto")["spec"] == {
        "advancedCompute": {"kubelet": {"eviction": {"hard": SETTINGS["evictionHard"]}}}
    }
    assert form(file, "openshift")["spec"]["kubeletConfig"] == {
        "systemReserved": {"cpu": "350m", "memory": "700Mi", "ephemeral-storage": "1Gi"},
        "evictionHard": SETTINGS["evictionHard"],
    }
    assert form(file, "k3s")["kubelet-arg+"] == [
        "kube-reserved=cpu=250m,memory=500Mi,ephemeral-storage=1Gi",
        "system-reserved=cpu=100m,memory=200Mi",
        "eviction-hard=nodefs.available<5%,imagefs.available<5%,memory.available<100Mi",
    ]
    assert "--max-pods 33 " in run("recommend", file, "-o", "aks").stdout


def test_a_known_provider_gets_its_default_and_its_form(tmp_path):
    text = run("recommend", saved(tmp_path, two_hours(provider="eks", max_pods=58))).stdout
    rows = [" ".join(row.split()) for row in text.splitlines()]
    assert "kube-reserved memory 0 1.25Gi 893Mi" in rows
    assert "kind: NodeConfig" in rows


def test_too_little_data_gives_nothing_to_paste(file):
    assert "Too little data" in refusal("recommend", file, "--min-duration", "1d", "-o", "flags")
    text = run("recommend", file, "--min-duration", "1d").stdout
    assert "Too little data" in text
    assert "kubeReserved" not in text
    result = run("recommend", file, "--min-duration", "1d", "-o", "json")
    (advice,) = json.loads(result.stdout)["groups"]
    assert advice["recommended"] is advice["snippet"] is None


def test_unmeasured_memory_is_called_unknown_and_left_as_it_is(tmp_path):
    blind = [daemon("kubelet.service", 0.2, memory=None, waited=None)]
    file = saved(tmp_path, samples(blind, seconds=3600, source="cgroupfs"))
    text = " ".join(run("recommend", file).stdout.split())
    assert "kube-reserved memory 1.00Gi unknown" in text
    assert "waited unknown" in text
    assert form(file, "kubelet")["kubeReserved"] == {"cpu": "250m", "memory": "1Gi"}


def test_a_node_without_a_kubelet_is_pointed_out(tmp_path, file):
    lone = saved(tmp_path, samples([daemon("b", 0.1, GI)], seconds=3600), "lone")
    assert "No kubelet" in run("recommend", lone).stdout
    assert "No kubelet" not in run("recommend", file).stdout


def test_an_agents_history_gives_what_its_recording_gives(file):
    with agent(holding(two_hours())) as address:
        assert run("recommend", "--connect", address).stdout == run("recommend", file).stdout


@pytest.mark.parametrize("output", ["text", "json", *FORMS])
def test_names_stay_text(tmp_path, file, output):
    nasty = saved(tmp_path, two_hours(name=NASTY, pool=NASTY + "\nmaxPods: 1"), "nasty")
    text = run("recommend", file, nasty, "-o", output, color=True).stdout
    assert is_plain(text)
    assert "alert(1)" in text
    assert "\nmaxPods" not in text


@pytest.mark.parametrize(
    ("arguments", "why"),
    [
        ([], "one source"),
        ([DEMO_V1, "--connect", "x"], "one source"),
        ([DEMO_V1, "--since", "1h"], "used whole"),
        ([DEMO_V1, "--selector", "a"], "for --prometheus"),
        (["--prometheus", "http://127.0.0.1:1", "--starved-after", "1"], "has judged"),
        ([DEMO_V1, "--margin", "-1"], "--margin"),
    ],
)
def test_bad_arguments_are_refused(arguments, why):
    assert why in refusal("recommend", *arguments)
