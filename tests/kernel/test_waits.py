"""Who delayed whom, on real run queues."""

import os
import signal
import time
from statistics import fmean

import pytest
from msgspec import structs

from tests.kernel import rig
from tests.one_interval import report
from tests.unit import samples

HERE, THERE = rig.CPUS[-1], rig.CPUS[0]
KUBELET = "/system.slice/kubelet.service"


def busy_pod(node, shares, *cpus):
    """With these shares its request is estimated as as many millicores."""
    path, key = rig.new_pod()
    process = rig.until_stopped(node.spawn(path, rig.load("busy", *cpus)))
    node.set_shares(path, shares)
    return process, path, key


def measure(collector, *processes, seconds=3, **changes):
    before = collector.sample()
    with rig.running(*processes):
        collector.wait(seconds)
    return report(before, structs.replace(collector.sample(), spells=(), **changes))


def blame(victim):
    return {delay.key: delay.waited / victim.cpu.waited for delay in victim.cpu.delayed_by}


def test_the_wait_goes_to_the_hog_and_not_to_a_bystander(node, collector):
    (victim, _, key), (hog, _, hog_key) = (busy_pod(node, 1024, HERE) for _ in range(2))
    bystander, _, bystander_key = busy_pod(node, 1024, THERE)
    parts = blame(rig.consumer(measure(collector, victim, hog, bystander), key))
    print(f"hog {parts[hog_key]:.3f}, bystander {parts.get(bystander_key, 0):.3f}")
    assert parts[hog_key] >= 0.9
    assert parts.get(bystander_key, 0) < 0.02


def test_two_hogs_share_the_blame_as_they_share_the_cpu(node, collector):
    victim, heavy, light = (busy_pod(node, shares, HERE) for shares in (1024, 3072, 1024))
    result = measure(collector, victim[0], heavy[0], light[0])
    parts = blame(rig.consumer(result, victim[2]))
    print(f"heavy {parts[heavy[2]]:.3f}, light {parts[light[2]]:.3f}")
    assert parts[heavy[2]] == pytest.approx(0.75, abs=0.1)
    assert parts[light[2]] == pytest.approx(0.25, abs=0.1)


@pytest.mark.native_only
def test_in_a_long_queue_the_kubelets_holders_are_exact_and_a_pods_are_near(node, collector):
    """All wait whenever they do not run, so each waits behind the hog for as long as that runs."""
    kubelet = rig.until_stopped(node.spawn(KUBELET, rig.load("busy", HERE)))
    hog, hog_path, hog_key = busy_pod(node, 20 * 1024, HERE)
    pods = [busy_pod(node, 1024, HERE) for _ in range(20)]
    node.set_shares("/kubepods", 40 * 1024)
    collector.sample()
    before = rig.kernel_cpu_us(node, hog_path)
    with rig.running(kubelet, *(pod[0] for pod in pods)), rig.running(hog):
        collector.wait(8)
    ran, consumers = rig.kernel_cpu_us(node, hog_path) - before, collector.sample().consumers
    exact = consumers["daemon/kubelet.service"].delayed_by_us[hog_key] / ran
    sampled = [consumers[key].delayed_by_us[hog_key] / ran for _, _, key in pods]
    print(f"of the hog's time: kubelet {exact:.3f}, pods {min(sampled):.3f} to {max(sampled):.3f}")
    assert exact == pytest.approx(1, abs=0.05)
    assert fmean(sampled) == pytest.approx(1, abs=0.05)
    assert sampled == pytest.approx([1] * len(pods), abs=0.3)


def test_total_wait_is_within_5_percent_of_schedstat(node, collector):
    hog, _, _ = busy_pod(node, 1024, HERE)
    spinner, _, spinner_key = busy_pod(node, 1024, HERE)
    path, waker_key = rig.new_pod()
    waker = rig.until_stopped(node.spawn(path, rig.load("duty", 0.1, 0.005)))
    os.sched_setaffinity(waker.pid, [HERE])
    node.set_shares(path, 102)
    watched = {spinner_key: spinner, waker_key: waker}
    before = {key: rig.kernel_wait_us(process) for key, process in watched.items()}
    result = measure(collector, hog, spinner, waker)
    for key, process in watched.items():
        ours = rig.consumer(result, key).cpu.waited * result.interval * 1e6
        kernels = rig.kernel_wait_us(process) - before[key]
        print(f"wait: {ours / kernels:.4f} of schedstat's {kernels / 1e6:.2f} s")
        assert ours == pytest.approx(kernels, rel=0.05)


def test_a_wait_that_a_migration_ends_is_counted(node, collector):
    hogs = [busy_pod(node, 8192, cpu) for cpu in (HERE, THERE)]
    mover, _, key = busy_pod(node, 1024, HERE)
    before, waited = collector.sample(), rig.kernel_wait_us(mover)
    with rig.running(mover, *(hog[0] for hog in hogs)):
        for cpu in (THERE, HERE) * 25:
            time.sleep(0.05)
            os.sched_setaffinity(mover.pid, [cpu])
    result = report(before, collector.sample())
    moved = rig.consumer(result, key)
    kernels = rig.kernel_wait_us(mover) - waited
    print(f"migrated wait: {moved.cpu.waited * result.interval * 1e6 / kernels:.4f} of schedstat")
    assert moved.cpu.waited * result.interval * 1e6 == pytest.approx(kernels, rel=0.1)
    assert all(blame(moved)[hog[2]] > 0.2 for hog in hogs)


def test_sleep_is_never_counted_as_waiting(node, collector):
    hogs = [busy_pod(node, 1024)[0] for _ in range(3)]
    path, key = rig.new_pod()
    sleeper = rig.until_stopped(node.spawn(path, rig.load("sleeper", 40, 0.004, 0.06)))
    node.set_shares(path, 256)
    before = collector.sample()
    with rig.running(*hogs):
        began = time.monotonic()
        sleeper.send_signal(signal.SIGCONT)
        rig.until_stopped(sleeper)
        awake = time.monotonic() - began - 40 * 0.06
    result = report(before, collector.sample())
    assert 0 < rig.consumer(result, key).cpu.waited * result.interval <= awake


def test_throttling_blames_no_neighbour(node, collector):
    limited, path, key = busy_pod(node, 1024, HERE)
    spinner, _, spinner_key = busy_pod(node, 2, HERE)
    name, quota = (
        ("cpu.max", "20000 100000") if rig.HIERARCHIES.cpu.v2 else ("cpu.cfs_quota_us", "20000")
    )
    node.file("cpu", path, name).write_text(quota)
    waited = rig.kernel_wait_us(limited)
    result = measure(collector, limited, spinner)
    cpu = rig.consumer(result, key).cpu
    stall = cpu.waited + cpu.throttled
    blamed = sum(delay.waited for delay in cpu.delayed_by if delay.key == spinner_key)
    print(f"{blamed / stall:.3f} of a throttled pod's stall is blamed on its neighbour")
    assert stall * result.interval * 1e6 == pytest.approx(
        rig.kernel_wait_us(limited) - waited, rel=0.05
    )
    assert blamed < 0.1 * stall
    assert not cpu.starved


def test_pods_over_allocatable_beside_idle_daemons_are_borrowing(node, collector):
    rig.until_stopped(node.spawn(KUBELET, rig.load("busy", HERE)))
    hog, _, key = busy_pod(node, 102, HERE)
    result = measure(collector, hog, seconds=2)
    assert result.slices["kubepods"].cpu.verdict == "borrowing"
    assert [c.key for c in result.over("cpu")] == [key]


@pytest.mark.parametrize("source", ["bpf", "cgroupfs"])
def test_a_starved_kubelet_is_harm(node, collector, source):
    kubelet = rig.until_stopped(node.spawn(KUBELET, rig.load("busy", HERE)))
    hog, _, key = busy_pod(node, 102, HERE)
    node.set_shares("/kubepods", 16384)
    with rig.watching(node, "cgroupfs") as fallback:
        waited = rig.kernel_wait_us(kubelet)
        result = measure(collector if source == "bpf" else fallback, hog, kubelet, seconds=2)
    cpu = rig.consumer(result, "daemon/kubelet.service").cpu
    assert cpu.starved
    assert cpu.waited * result.interval * 1e6 == pytest.approx(
        rig.kernel_wait_us(kubelet) - waited, rel=0.05
    )
    verdict = result.slices["kubepods"].cpu.verdict
    assert (verdict, cpu.culprit and cpu.culprit.key) == (
        ("harm", key) if source == "bpf" else ("unknown", None)
    )


def test_a_daemon_can_starve_a_pod_that_is_within_its_request(node, collector):
    victim, _, key = busy_pod(node, 512, HERE)
    rogue = rig.until_stopped(node.spawn("/system.slice/rogue.service", rig.load("busy", HERE)))
    node.set_shares("/system.slice", 16384)
    result = measure(collector, victim, rogue, seconds=2)
    assert rig.consumer(result, key).cpu.culprit.name == "rogue.service"
    assert result.slices["system"].cpu.verdict == "harm"


def test_the_hog_is_the_culprit_and_not_a_kubelet_a_little_over(node, collector):
    """One full CPU, of which the kubelet takes a fifth with 150m reserved."""
    hog_path, hog_key = rig.new_pod("besteffort")
    hog = rig.until_stopped(node.spawn(hog_path, rig.load("busy", HERE)))
    node.set_shares("/kubepods/besteffort", 2048)
    victims = [busy_pod(node, 300, HERE) for _ in range(2)]
    node.set_shares("/kubepods/burstable", 1024)
    kubelet = rig.until_stopped(node.spawn(KUBELET, rig.load("busy", HERE)))
    node.set_shares("/kubepods", 4096)
    node.set_shares("/system.slice", 1024)
    info = samples.node(cpu=1, kube=(0.15, 0), system=(0, 0))
    result = measure(collector, hog, kubelet, *(victim[0] for victim in victims), node=info)
    assert rig.consumer(result, "daemon/kubelet.service").cpu.overrun > 0
    assert [rig.consumer(result, key).cpu.culprit.key for _, _, key in victims] == [hog_key] * 2
    assert (result.slices["kubepods"].cpu.verdict, result.slices["kube"].cpu.verdict) == (
        "harm",
        "borrowing",
    )
