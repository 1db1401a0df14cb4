"""Bursts that an average hides."""

import signal
import subprocess
from itertools import islice

import pytest

from allocwatch.model.timeline import Timeline
from tests.kernel import rig

pytestmark = pytest.mark.native_only


@pytest.mark.mostly_idle
def test_300_ms_bursts_every_5_s_are_found_and_given_to_their_pod(node, collector):
    (steady_pod, _), (bursty_pod, key) = rig.new_pod(), rig.new_pod()
    steady = rig.until_stopped(node.spawn(steady_pod, rig.load("duty", 0.15, 0.01)))
    # A little over 5 s, so that the bursts fall at every phase of the bins.
    command = rig.load("bursts", 20, 0.3, 5.013)
    bursty = rig.until_stopped(node.spawn(bursty_pod, command, stdout=subprocess.PIPE))
    for path in (steady_pod, bursty_pod):
        node.set_shares(path, 102)
    timeline, reports = Timeline(), []
    with rig.running(steady):
        bursty.send_signal(signal.SIGCONT)
        for sample in collector.samples(5):
            if report := timeline.push(sample):
                reports.append((sample.monotonic, report))
            if bursty.poll() is not None and sample.monotonic > reports[0][0] + 96:
                break

    def found(began):
        return any(
            end - r.interval < began + 0.3
            and began < end
            and burst.consumers
            and burst.consumers[0].key == key
            for end, r in reports
            if (burst := r.slices["kubepods"].cpu.burst)
        )

    hits = [found(float(line)) for line in bursty.stdout]
    pods = [report.slices["kubepods"].cpu for _, report in reports]
    print(f"{sum(hits)} of {len(hits)} bursts found")
    assert len(hits) == 20
    assert sum(hits) >= 19
    assert not any(cpu.overrun for cpu in pods)
    assert max(cpu.burst.peak for cpu in pods) == pytest.approx(1.15, abs=0.2)
    assert 20 * 0.2 <= sum(cpu.burst.seconds_over for cpu in pods) <= 20 * 0.4


def test_a_steady_load_a_fifth_under_budget_has_no_burst(node):
    load = rig.until_stopped(node.spawn(rig.new_pod()[0], rig.load("busy")))
    flags = "--kube-reserved=cpu=750m"
    with rig.watching(node, capacity="cpu=2", kubelet_flags=flags) as collector, rig.running(load):
        reports = list(islice(Timeline().reports(collector.samples(1)), 10))
    for report in reports:
        cpu = report.slices["kubepods"].cpu
        assert cpu.used == pytest.approx(0.8 * cpu.budget, rel=0.1)
        assert (cpu.burst.seconds_over, cpu.burst.core_seconds, cpu.burst.consumers) == (0, 0, ())
