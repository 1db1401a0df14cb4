import os
import time
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from msgspec.structs import replace

from allocwatch.auditing.auditor import Auditor, read_layout
from allocwatch.auditing.stage import PeriodicAudit
from allocwatch.collector.sampling import Collector
from allocwatch.kube.discovery import Discovery
from allocwatch.kube.options import NodeOptions
from allocwatch.model.findings import worded
from tests.unit.cli.test_audit import CPU_ONLY, FLAGS, Node
from tests.unit.kube.support import GI, Folder, run, uid


@pytest.fixture
def agent(tmp_path):
    node, options = Node(tmp_path, v2=True, systemd=True), NodeOptions(root=tmp_path)
    discovery = Discovery(options)
    with Collector(options, discovery, "cgroupfs") as collector:
        return node, Auditor(options, discovery), replace(collector.sample(), monotonic=0)


def test_an_audit_reads_each_pod_and_lists_none_of_their_folders(tmp_path, monkeypatch):
    node, pod = Folder(tmp_path), f"/kubepods/burstable/pod{uid(1)}"
    node.cgroup(pod, weight=40)
    node.cgroup(f"{pod}/{'a' * 64}")
    monkeypatch.setattr(os, "scandir", listing := Mock(wraps=os.scandir))
    assert read_layout(NodeOptions(root=tmp_path), None).cgroups[pod].weight == 40
    listed = {os.path.basename(call.args[0]) for call in listing.call_args_list}
    assert listed == {"cgroup", "kubepods", "burstable"}


def test_a_tier_weight_counts_only_after_the_kubelet_could_have_fixed_it(agent):
    node, auditor, sample = agent

    def drifts(seconds, weight):
        node.cgroup(node.tier("besteffort"), weight)
        found = auditor.run(None, replace(sample, monotonic=seconds))
        return "qos-weight-drift" in {finding.id for finding in found}

    weights = {0: 100, 60: 1, 120: 100, 180: 100, 240: 100, 300: 1}
    assert [second for second, weight in weights.items() if drifts(second, weight)] == [240]


@pytest.mark.parametrize(("seconds", "severity"), [(1, "info"), (60, "warning")])
def test_daemons_cpu_is_a_warning_only_when_it_lasts(agent, seconds, severity):
    _, auditor, before = agent
    key = "daemon/haproxy.service"
    busy = replace(before.consumers[key], cpu_us=2_000_000 * seconds)
    after = replace(before, monotonic=seconds, consumers=before.consumers | {key: busy})
    [found] = [each for each in auditor.run(before, after) if each.id == "reservation-exceeded"]
    assert (found.severity, found.figures["cpu"]) == (severity, 2)
    assert found.message == found.fix == "", "an agent stores no words"
    assert "haproxy.service" in worded(found).message


def test_a_fault_in_the_audit_is_a_problem_and_measuring_goes_on(agent):
    stage, sample = PeriodicAudit(lambda *_: 1 / 0), agent[2]
    *_, last = (stage.annotate(replace(sample, monotonic=second)) for second in range(3))
    assert last.findings is None
    assert "ZeroDivisionError" in last.problems["audit"]


@pytest.fixture
def restarted(tmp_path, monkeypatch):
    """A live node whose kubelet is 10 s old. Only `sleep` passes time, and calls `meanwhile`."""
    node = Node(tmp_path, v2=True, systemd=True)
    clock = SimpleNamespace(node=node, age=10, meanwhile=lambda: None)
    node.kubelet(*FLAGS[:-1], CPU_ONLY, cgroup="/kube.slice/kubelet.service", started=100)

    def sleep(seconds):
        clock.age += seconds
        clock.meanwhile()

    def since_boot(_):
        return 100 / os.sysconf("SC_CLK_TCK") + clock.age

    ours = SimpleNamespace(sleep=sleep, monotonic=lambda: clock.age, clock_gettime=since_boot)
    ours.CLOCK_BOOTTIME = time.CLOCK_BOOTTIME
    monkeypatch.setattr("allocwatch.cli.audit.time", ours)
    monkeypatch.setattr("allocwatch.auditing.auditor.time", ours)
    monkeypatch.setattr("allocwatch.cli.snapshot.SECONDS", 0.001)
    monkeypatch.setattr(NodeOptions, "live", True)
    return clock


@pytest.mark.parametrize(
    ("age", "set_at", "ended", "status"), [(10, 60, 60, 0), (10, 999, 90, 1), (500, 999, 500, 1)]
)
def test_an_audit_looks_again_while_a_new_kubelet_may_yet_set_a_weight(
    restarted, age, set_at, ended, status
):
    node, tier = restarted.node, restarted.node.tier("burstable")
    node.cgroup(tier, 1)
    restarted.age = age
    restarted.meanwhile = lambda: restarted.age >= set_at and node.cgroup(tier, 39)
    result = run("audit", "--root", node.root, "--no-api")
    assert (restarted.age, result.exit_code) == (ended, status), result.output
    assert ("has just started" in result.stderr) == (ended > age)


def test_an_agent_gives_a_new_kubelet_time_to_write_its_limits(restarted):
    node, options = restarted.node, NodeOptions(root=restarted.node.root, api=False)
    node.cgroup(node.kubepods, 10, 8 * GI, pid_limit=32768)
    discovery = Discovery(options)
    with Collector(options, discovery, "cgroupfs") as collector:
        auditor, sample = Auditor(options, discovery), collector.sample()
        assert {each.id for each in auditor.run(None, sample)} == {"cpu-not-capped"}
        restarted.age = 100
        assert "kubepods-drift" in {each.id for each in auditor.run(None, sample)}
