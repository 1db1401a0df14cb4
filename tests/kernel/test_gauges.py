"""Memory and tasks of real processes."""

import signal

import pytest

from allocwatch.model.timeline import Timeline
from allocwatch.views.verdict import verdict
from tests.kernel import rig

pytestmark = pytest.mark.vm_only
MI = 2**20


@pytest.fixture
def node():
    with rig.scratch(("cpuacct", "cpu", "memory", "pids")) as scratch:
        yield scratch


def one_report(collector, timeline=None):
    timeline = timeline or Timeline()
    timeline.push(collector.sample())
    return timeline.push(collector.sample())


def test_a_daemons_cache_is_shown_but_not_held_against_it(node):
    path = "/system.slice/reader.service"
    rig.until_stopped(node.spawn(path, rig.load("hold", 40)))
    write = "dd if=/dev/zero of=/var/tmp/cached bs=1M count=60 conv=fsync 2>/dev/null"
    node.spawn(path, ["sh", "-c", write]).wait()
    with rig.watching(node, "cgroupfs") as collector:
        memory = rig.consumer(one_report(collector), "daemon/reader.service").memory
    name = "memory.current" if rig.HIERARCHIES.memory.v2 else "memory.usage_in_bytes"
    kernels = int(node.file("memory", path, name).read_text())
    node.spawn(path, ["rm", "/var/tmp/cached"]).wait()
    assert 40 * MI <= memory.used < 50 * MI
    assert memory.cache >= 60 * MI
    assert memory.used + memory.cache == pytest.approx(kernels, rel=0.03)


def test_a_small_leaker_that_tips_a_full_node_is_named_as_the_grower(node):
    """Allocatable memory is 412Mi. The large pod fills it while the collector is watching."""
    (large, large_key), (small, small_key) = rig.new_pod(), rig.new_pod()
    timeline = Timeline()
    with rig.watching(node, "cgroupfs") as collector:
        one_report(collector, timeline)
        rig.until_stopped(node.spawn(large, rig.load("hold", 380)))
        leaker = node.spawn(small, rig.load("leak", 2, 1))
        for report in timeline.reports(collector.samples(1)):
            if report.slices["kubepods"].memory.overrun:
                break
        leaker.send_signal(signal.SIGKILL)
    assert [c.key for c in report.over("memory")] == [large_key]
    assert report.slices["kubepods"].memory.grower.key == small_key
    assert f"Growing fastest: {small_key.removeprefix('pod/')}" in verdict(report)


def test_a_thread_leak_is_named(node):
    (leaky, key), (quiet, _) = rig.new_pod(), rig.new_pod()
    rig.until_stopped(node.spawn(leaky, rig.load("threads", 150)))
    rig.until_stopped(node.spawn(quiet, rig.load("threads", 5)))
    with rig.watching(node, "cgroupfs", capacity="cpu=1,memory=1Gi,pid=100") as collector:
        report = one_report(collector)
    kernels = int(node.file("pids", "/kubepods", "pids.current").read_text())
    assert report.slices["kubepods"].pid.used == kernels == 157
    assert [(c.key, c.pid.overrun) for c in report.over("pid")] == [(key, 57)]
