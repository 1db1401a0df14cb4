"""The chart with no token and without `privileged`.

Names then come from /var/log/pods, and budgets from the kubelet's flags and files.
"""

import pytest

from tests.testbed.shell import wait_for
from tests.testbed.workloads import hold


@pytest.fixture(scope="module")
def budgets(cluster, agent):
    """The node as the agent saw it with the API, before it was installed without."""
    node = agent.report()["node"]
    # The kernel's own default. Debian's 3 keeps kprobes for CAP_SYS_ADMIN.
    cluster.vm.run("sysctl kernel.perf_event_paranoid=2")
    agent.install("api.enabled=false", "securityContext.privileged=false")
    agent.wait_ready()
    yield node
    agent.install()


def test_pods_are_named_and_budgets_are_found_with_no_token(agent, budgets):
    pod, report = agent.pod(), agent.report()
    assert not [volume for volume in pod["spec"]["volumes"] if "projected" in volume]

    (itself,) = (each for each in report["consumers"] if each["uid"] == pod["metadata"]["uid"])
    assert (itself["namespace"], itself["name"]) == ("allocwatch", pod["metadata"]["name"])
    assert itself["cpu"]["estimated"]

    node = report["node"]
    assert node["origins"]["allocatable"].startswith("computed from the kubelet's flags")
    assert (node["allocatable"], node["reserved"]) == (budgets["allocatable"], budgets["reserved"])


@pytest.mark.usefixtures("budgets")
def test_named_capabilities_are_enough_for_bpf(agent, workloads):
    assert agent.pod()["spec"]["containers"][0]["securityContext"]["privileged"] is False
    report = agent.report()
    print(report["missing"], report["problems"])
    assert report["source"] == "bpf"
    workloads.service("greedy", hold(64), "MemoryMax=32M")
    (incident,) = wait_for("the kill", lambda: agent.logged("incident"), every=2)
    print(incident)
    assert [victim["name"] for victim in incident["victims"]] == ["greedy.service"]
    assert incident["scope"] == "daemon"
