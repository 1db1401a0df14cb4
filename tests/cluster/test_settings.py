"""Kubelets that are configured in different ways. test_recommend.py has two more."""

import json

import pytest

from tests.cluster.predictions import BEST_EFFORT, LIMITS, MI, check_predictions
from tests.testbed.kubelet import CONFIG_KIND, Kubelet
from tests.testbed.shell import wait_for
from tests.testbed.workloads import hold

FLAGS_ONLY = Kubelet(
    flags=(
        *("--kube-reserved", "cpu=0.15,memory=300M,pid=500"),
        "--system-reserved=cpu=75m,memory=100Mi,ephemeral-storage=1G",
    )
)
LAYERED = Kubelet(
    config={
        "kubeReserved": {"cpu": "900m", "memory": "900Mi"},
        "systemReserved": {"cpu": "100m", "memory": "1536Mi"},
        "evictionHard": {"memory.available": "7.5%"},
        "mergeDefaultEvictionSettings": True,
        "singleProcessOOMKill": True,
    },
    drop_ins={
        "10-enforce.conf": json.dumps(
            CONFIG_KIND
            | {
                "systemReserved": {"cpu": "200m", "pid": "2000"},
                "systemReservedCgroup": "/system.slice",
                "enforceNodeAllocatable": ["pods", "system-reserved"],
            }
        ),
        "20-later.conf": json.dumps(CONFIG_KIND | {"systemReserved": {"cpu": "1"}}),
    },
    flags=("--kube-reserved=cpu=50m",),
)

pytestmark = pytest.mark.usefixtures("agent")


def test_a_kubelet_with_flags_alone_has_no_default_thresholds(cluster):
    cluster.node.run_kubelet(FLAGS_ONLY)
    node = check_predictions(cluster, cpu=0.225, memory=300_000_000 + 100 * MI)
    assert node["eviction_hard"] == {}
    assert node["allocatable"]["memory"] == node["capacity"]["memory"] - node["reserved"]["memory"]


def test_drop_ins_merge_into_the_file_and_a_flag_replaces_a_whole_map(cluster):
    cluster.node.run_kubelet(LAYERED)
    enforced = [("/system.slice", file) for file in LIMITS]
    node = check_predictions(cluster, cpu=1.05, memory=1536 * MI, also=enforced)
    assert {"memory.available": "7.5%", "nodefs.available": "10%"}.items() <= node[
        "eviction_hard"
    ].items()


def test_the_kill_of_a_child_is_named_though_its_container_lives(cluster, agent, workloads):
    cluster.node.run_kubelet(LAYERED)
    script = f"({hold(100)}); echo child ended with $?; sleep 1000"
    workloads.pod("parent", script, limits={"memory": "64Mi"}, requests={"cpu": "200m"})
    wait_for("the kill", lambda: "ended with 137" in cluster.api.kubectl("logs", "parent"))

    (incident,) = wait_for(
        "the incident",
        lambda: [
            each for each in agent.logged("incident") if each["victims"][0]["name"] == "parent"
        ],
    )
    assert [(each["comm"], each["namespace"]) for each in incident["victims"]] == [
        ("dd", "default")
    ]
    (status,) = cluster.api.get("pod", "parent")["status"]["containerStatuses"]
    assert (list(status["state"]), status["restartCount"]) == (["running"], 0)


def test_an_overwritten_best_effort_weight_is_found(cluster, agent):
    weight = f"/sys/fs/cgroup{BEST_EFFORT}/cpu.weight"

    def drift():
        # The kubelet puts it right once a minute, which can be before the audit reads it.
        cluster.vm.run(f"echo 100 > {weight}")
        output = agent.run("audit", "--root=/host", "--output=json", accept=(0, 1))
        return [each for each in json.loads(output)["findings"] if each["id"] == "qos-weight-drift"]

    try:
        (finding,) = wait_for("the finding", drift, timeout=300)
    finally:
        cluster.vm.run(f"echo 1 > {weight}")
    assert finding["figures"]["besteffort_expected"] == 1
    assert finding["figures"]["besteffort_actual"] == 100
