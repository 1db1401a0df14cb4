"""The rule of harm, on real run queues."""

import pytest

from allocwatch.model.timeline import Timeline
from tests.kernel import rig
from tests.kernel.test_waits import HERE, KUBELET, busy_pod

pytestmark = pytest.mark.native_only


def follow(collector, *processes, samples):
    timeline = Timeline()
    with rig.running(*processes):
        timeline.push(collector.sample())
        for _ in range(samples):
            collector.wait(0.95)
            yield timeline.push(collector.sample())


def threads_of(node, unit, count):
    return [rig.until_stopped(node.spawn(unit, rig.load("busy", HERE))) for _ in range(count)]


def cpu_harms(report):
    return [harm for harm in report.harms if harm.cause == "cpu"]


@pytest.mark.parametrize("runtime_threads", [0, 4], ids=["alone", "beside containerd"])
def test_the_kubelets_threads_behind_their_own_side_are_no_harm(node, collector, runtime_threads):
    kubelet = threads_of(node, KUBELET, 4)
    runtime = threads_of(node, "/system.slice/containerd.service", runtime_threads)
    reports = list(follow(collector, *kubelet, *runtime, samples=5))
    stalls = rig.consumer(reports[-1], "daemon/kubelet.service").stalls
    assert stalls.own_threads > 1
    assert (stalls.peer > 1) == bool(runtime)
    assert [cpu_harms(report) for report in reports] == [[]] * 5


def test_three_equal_hogs_are_one_harm_with_a_culprit_that_holds_still(node, collector):
    hogs = [busy_pod(node, 102, HERE) for _ in range(3)]
    kubelet = threads_of(node, KUBELET, 1)
    node.set_shares("/kubepods", 8192)
    reports = list(follow(collector, *kubelet, *(hog[0] for hog in hogs), samples=12))
    assert cpu_harms(reports[0]) == []
    found = [cpu_harms(report) for report in reports[3:]]
    assert {len(harms) for harms in found} == {1}
    for (harm,) in found:
        assert harm.victim.name == "kubelet.service"
        assert {each.key: each.share for each in harm.contributors} == {
            key: pytest.approx(1 / 3, abs=0.1) for _, _, key in hogs
        }
    assert len({(harm.culprit.key, harm.since) for (harm,) in found}) == 1


@pytest.mark.parametrize("source", ["bpf", "cgroupfs"])
def test_a_kubelet_that_stops_is_down_and_then_restarting(node, source):
    def outages():
        return [(each.name, each.state, each.starts) for each in collector.sample().outages]

    node.create(KUBELET)
    with rig.watching(node, source) as collector:
        assert outages() == []
        node.remove(KUBELET)
        assert outages() == [("kubelet.service", "down", 0)]
        for _ in range(3):
            node.spawn(KUBELET, ["true"]).wait()
            if source == "cgroupfs":
                collector.sample()
            node.remove(KUBELET)
        assert outages() == [("kubelet.service", "restarting", 3)]
