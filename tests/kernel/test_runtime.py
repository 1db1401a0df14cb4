"""BPF runtime against the kernel's own counters."""

import os
import re
import signal
import subprocess
import time
from functools import partial

import pytest

from allocwatch.kernel import loader
from tests.bench.figures import bpf_figure
from tests.kernel import commands, rig
from tests.one_interval import report

LINUX = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))


def charged_us(node, collector, path, key):
    time.sleep(0.2)  # A process is charged for its exit after it can be waited for.
    return collector.sample().consumers[key].cpu_us, rig.kernel_cpu_us(node, path)


@pytest.mark.parametrize("kind", ["spin", "ping_pong", "forks", "real_time"])
def test_runtime_is_within_a_thousandth_of_the_kernels(node, collector, kind):
    pod, key = rig.new_pod()
    path = rig.container_in(pod)
    node.create(path)
    # A new cgroup of the v1 `cpu` hierarchy may have no real-time budget, so stay out of that.
    procs = node.file("cpuacct", path, "cgroup.procs")
    subprocess.run(rig.load(kind, 1.1), preexec_fn=lambda: procs.write_text("0"), check=True)
    ours, kernels = charged_us(node, collector, pod, key)
    print(f"{kind}: {ours / kernels:.6f} of the kernel's counter")
    assert ("real-time" in collector.sample().missing) == (LINUX < (5, 16))
    assert kernels > 1e6
    assert ours == pytest.approx(kernels, rel=0.001)


def test_the_verifier_needs_under_half_of_its_limit(collector):
    """So a kernel between the tested ones accepts the programs too. Linux 5.16 began to tell."""
    programs = commands.programs_of(os.getpid()) if LINUX >= (5, 16) else ()
    steps = [bpf_figure("prog", each, "verified_insns") for each in programs]
    print(f"verifier's steps: {sorted(steps)[-4:]}")
    assert bool(steps) == (LINUX >= (5, 16))
    assert max(steps, default=0) < 500_000


def test_200_cgroups_that_live_between_two_samples_are_all_named(node, collector):
    paths = dict(rig.new_pod() for _ in range(100))
    paths |= {f"/system.slice/job-{n}.service": f"daemon/job-{n}.service" for n in range(100)}
    node.create("/kubepods/burstable")
    node.create("/system.slice")
    folders = "\n".join(str(node.file("cpuacct", path, "")) for path in paths)
    before = collector.sample()
    counters = subprocess.check_output(rig.load("visit"), input=folders, text=True).split()
    kernels = dict(zip(paths.values(), map(int, counters), strict=True))
    after = collector.sample()

    shown = {c.key: c for c in report(before, after).consumers if c.gone and c.cpu.used}
    assert kernels.keys() <= shown.keys()
    assert all(after.consumers[key].cpu_us >= us - 1 > 0 for key, us in kernels.items())
    assert {shown[key].slice for key in kernels} == {"kubepods", "system"}
    assert after.losses == before.losses


def test_a_cgroup_in_the_memory_of_a_removed_one_is_counted_as_itself(node, collector):
    """The kernel frees a removed cgroup within a second, and the next ones are given its place."""
    node.create("/system.slice")
    kernels, ours = {}, {}
    for batch in range(4):
        units = [f"job-{batch}-{n}.service" for n in range(20)]
        folders = "\n".join(str(node.file("cpuacct", f"/system.slice/{u}", "")) for u in units)
        counters = subprocess.check_output(rig.load("visit"), input=folders, text=True).split()
        kernels |= dict(zip(units, map(int, counters), strict=True))
        time.sleep(1)
        used = collector.sample().consumers
        ours |= {unit: used[f"daemon/{unit}"].cpu_us for unit in units}
    assert [unit for unit, us in kernels.items() if not ours[unit] >= us - 1 > 0] == []


def test_a_pods_use_is_split_by_container(node, collector):
    pod, key = rig.new_pod()
    paths = [rig.container_in(pod) for _ in range(2)]
    before = collector.sample()
    for path, seconds in zip(paths, (0.2, 0.4), strict=True):
        node.spawn(path, rig.load("spin", seconds)).wait()
    after = collector.sample()
    result = report(before, after)
    ours = {
        n: c * result.interval * 1e6 for n, c in rig.consumer(result, key).cpu.containers.items()
    }
    assert ours == pytest.approx(
        {p[-64:][:12]: rig.kernel_cpu_us(node, p) for p in paths}, rel=0.02
    )
    assert not any(
        c > 0.02
        for c in rig.consumer(report(after, collector.sample()), key).cpu.containers.values()
    )


def test_a_task_that_moves_is_charged_where_it_ran(node, collector):
    (first, first_key), (second, second_key) = rig.new_pod(), rig.new_pod()
    node.create(second)
    process = rig.until_stopped(node.spawn(first, rig.load("busy")))
    with rig.running(process):
        for path in [first, second] * 5:
            node.file("cpuacct", path, "cgroup.procs").write_text(str(process.pid))
            time.sleep(0.2)
    for path, key in ((first, first_key), (second, second_key)):
        ours, kernels = charged_us(node, collector, path, key)
        assert ours == pytest.approx(kernels, rel=0.001)


@pytest.mark.parametrize("source", ["bpf", "cgroupfs"])
def test_a_reused_path_never_sets_a_counter_back(node, collector, source):
    path, key = "/system.slice/restarts.service", "daemon/restarts.service"
    with rig.watching(node, "cgroupfs") as fallback:
        watcher = collector if source == "bpf" else fallback
        watcher.sample()
        total = 0
        for seconds in (0.4, 0.1, 0.6):
            node.spawn(path, rig.load("spin", seconds)).wait()
            ours, kernels = charged_us(node, watcher, path, key)
            total += kernels
            assert ours == pytest.approx(total, rel=0.001)
            node.remove(path)


def test_a_name_that_is_not_text_is_still_counted(node, collector):
    path = os.fsdecode(b"/system.slice/\x1b[31m\xff.service")
    node.spawn(path, rig.load("spin", 0.1)).wait()
    ours, kernels = charged_us(node, collector, path, "daemon/\x1b[31m\\xff.service")
    assert ours == pytest.approx(kernels, rel=0.01)


@pytest.mark.native_only
def test_beyond_the_maps_size_use_folds_into_its_slice(monkeypatch):
    monkeypatch.setattr(loader, "load", partial(loader.load, max_cgroups=64))
    with rig.scratch() as node:
        node.create("/kubepods/burstable")
        node.create("/system.slice")
        with rig.watching(node) as collector:
            for number in range(50):
                node.spawn(rig.new_pod()[0], ["true"]).wait()
                node.spawn(f"/system.slice/job-{number}.service", ["true"]).wait()
            node.spawn(rig.new_pod()[0], rig.load("spin", 0.5)).wait()
            node.spawn("/system.slice/late.service", rig.load("spin", 0.5)).wait()
            time.sleep(0.2)
            sample = collector.sample()
            assert sample.losses["account_insert"] > 0
            for name, path in (("kubepods", "/kubepods"), ("system", "/system.slice")):
                ours = sum(u.cpu_us for u in sample.consumers.values() if u.who.slice == name)
                assert ours == pytest.approx(rig.kernel_cpu_us(node, path), rel=0.001)
                assert sample.consumers[f"other/{name}/other"].cpu_us > 0.5e6


@pytest.mark.native_only
def test_use_whose_name_was_lost_stays_in_its_slice(node, collector):
    node.create("/kubepods/burstable")
    before = collector.sample()
    # More events than the ring buffer holds, with nobody reading it.
    for _ in range(4000):
        node.create(pod := rig.new_pod()[0])
        node.remove(pod)
    node.spawn(pod, rig.load("spin", 0.3)).wait()
    node.remove(pod)
    ours, kernels = charged_us(node, collector, "/kubepods", "other/kubepods/other")
    assert collector.sample().losses["cgroup_event"] > before.losses["cgroup_event"]
    assert ours - before.consumers["other/kubepods/other"].cpu_us == pytest.approx(
        kernels, rel=0.001
    )


@pytest.mark.vm_only
def test_a_cpu_going_offline_loses_nothing(node, collector):
    pod, key = rig.new_pod()
    processes = [rig.until_stopped(node.spawn(pod, rig.load("busy"))) for _ in range(2)]
    with rig.running(*processes):
        for state in "0101":
            time.sleep(0.3)
            with open("/sys/devices/system/cpu/cpu1/online", "w") as online:
                online.write(state)
    ours, kernels = charged_us(node, collector, pod, key)
    assert ours == pytest.approx(kernels, rel=0.001)


@pytest.mark.vm_only
def test_a_clock_step_leaves_rates_right(node, collector):
    pod, key = rig.new_pod()
    process = rig.until_stopped(node.spawn(pod, rig.load("busy")))
    before, kernels = collector.sample(), rig.kernel_cpu_us(node, pod)
    with rig.running(process):
        time.clock_settime(time.CLOCK_REALTIME, time.time() - 3600)
        collector.wait(1)
    after = collector.sample()
    time.clock_settime(time.CLOCK_REALTIME, time.time() + 3600)
    process.send_signal(signal.SIGKILL)
    result = report(before, after)
    assert after.time < before.time
    used = rig.consumer(result, key).cpu.used
    assert used * result.interval * 1e6 == pytest.approx(
        rig.kernel_cpu_us(node, pod) - kernels, rel=0.05
    )
    assert 0.5 < used <= 1
