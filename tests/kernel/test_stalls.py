"""Stalls on memory and on a disk, against the kernel's own accounts of one thread."""

import json
import signal
import subprocess
import time
import uuid
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import replace

from allocwatch.inputs.documents import Document
from allocwatch.kernel.taskstats import Taskstats
from allocwatch.model.timeline import Timeline
from tests.kernel import rig
from tests.one_interval import report

pytestmark = pytest.mark.vm_only
MI = 2**20
V2 = rig.HIERARCHIES.memory.v2
#: 100 operations a second, with an ext4 journal.
SLOW_DISK = Path("/dev/disk/by-id/virtio-slow")
UIDS = {name: str(uuid.uuid4()) for name in ("victim", "hog", "steady")}
REQUESTS = {"victim": "100Mi", "hog": "16Mi", "steady": "16Mi"}
PODS = [
    {
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "shop", "uid": uid},
        "spec": {"containers": [{"resources": {"requests": {"memory": REQUESTS[name]}}}]},
    }
    for name, uid in UIDS.items()
]
DESCRIBED = {"pods": Document("pods", json.dumps({"kind": "List", "items": PODS}))}


@pytest.fixture(scope="module")
def shared():
    switch = Path("/proc/sys/kernel/task_delayacct")
    before = switch.read_text()
    switch.write_text("1")
    with rig.scratch(("cpuacct", "cpu", "memory")) as node, rig.watching(node, **DESCRIBED) as it:
        yield node, it
    switch.write_text(before)


@pytest.fixture
def slow_folder(tmp_path, node):
    subprocess.run(["mount", SLOW_DISK, tmp_path], check=True)
    yield tmp_path
    node.clear()
    subprocess.run(["umount", tmp_path], check=True)


def path_of(name):
    return f"/kubepods/burstable/pod{UIDS[name]}"


def start(node, name, *load, on=None):
    process = node.spawn(path_of(name), rig.load(*load), stdin=subprocess.PIPE)
    process.stdin.write(f"{on}\n".encode())
    process.stdin.close()
    return rig.until_stopped(process)


def limit_memory(node, path, mebibytes):
    node.create(path)
    name = "memory.max" if V2 else "memory.limit_in_bytes"
    node.file("memory", path, name).write_text(str(mebibytes * MI))


def run_once(collector, process):
    """The victim's stalls in seconds, its delays as the kernel has them, and the wall time."""
    with closing(Taskstats()) as taskstats:
        before, old, began = collector.sample(), taskstats.counters(process.pid), time.monotonic()
        process.send_signal(signal.SIGCONT)
        rig.until_stopped(process)
        wall, new = time.monotonic() - began, taskstats.counters(process.pid)
    after = collector.sample()
    result = report(before, after)
    stalls = rig.consumer(result, f"pod/{UIDS['victim']}").stalls
    ours = {
        name: getattr(stalls, name) * result.interval
        for name in ("memory", "own_memory_limit", "disk")
    }
    kernels = {
        name: (getattr(new, name) - getattr(old, name)) / 1e9
        for name in ("cpu", "cpu_delay", "disk_delay", "reclaim_delay")
    }
    return ours, kernels | {"wall": wall}, after


def test_a_readers_stall_is_within_10_percent_of_the_kernels(node, collector):
    reader = start(node, "victim", "read_directly", 250, 0, on=SLOW_DISK)
    ours, kernels, sample = run_once(collector, reader)
    print(
        f"read stall: {ours['disk'] / kernels['disk_delay']:.4f} of {kernels['disk_delay']:.2f} s"
    )
    assert kernels["disk_delay"] > 1
    assert ours == {
        "disk": pytest.approx(kernels["disk_delay"], rel=0.1),
        "memory": 0,
        "own_memory_limit": 0,
    }
    disk = sample.machine.disks[SLOW_DISK.resolve().name]
    load = disk.loads[f"pod/{UIDS['victim']}"]
    assert (load.operations, load.read, load.written) == (250, 250 * 4096, 0)
    assert disk.completed.read == sum(each.read for each in disk.loads.values())


def test_an_fsyncs_wait_for_the_journal_is_counted(node, collector, slow_folder):
    writer = start(node, "victim", "write_and_sync", 100, on=slow_folder / "log")
    ours, kernels, _ = run_once(collector, writer)
    asleep = kernels["wall"] - kernels["cpu"] - kernels["cpu_delay"]
    print(f"sync stall: {ours['disk'] / asleep:.4f} of {asleep:.2f} s asleep")
    assert kernels["disk_delay"] < 0.8 * asleep, "the load must sleep outside iowait too"
    assert ours["disk"] == pytest.approx(asleep, rel=0.1)


@pytest.mark.parametrize(
    ("limited", "kind", "other"),
    [
        (path_of("victim"), "own_memory_limit", "memory"),
        ("/kubepods", "memory", "own_memory_limit"),
    ],
    ids=["own", "shared"],
)
def test_reclaim_is_within_10_percent_of_the_kernels(
    node, collector, tmp_path, limited, kind, other
):
    limit_memory(node, limited, 32)
    # A hole fills the cache as data does, but is not read from a disk.
    with open(tmp_path / "hole", "wb") as file:
        file.truncate(200 * MI)
    reader = start(node, "victim", "read_through", 1, on=tmp_path / "hole")
    ours, kernels, _ = run_once(collector, reader)
    delay = kernels["reclaim_delay"]
    print(f"reclaim stall: {ours[kind] / delay:.4f} of {delay:.2f} s")
    assert ours[kind] == pytest.approx(delay, rel=0.1)
    assert ours[other] == 0


def harms_after(collector, timeline, samples, started=None):
    """With `started`, the tests' shared collector counts as one that began then."""
    for _ in range(samples):
        collector.wait(0.95)
        sample = collector.sample()
        last = timeline.push(replace(sample, started=started, since=None) if started else sample)
    return [(h.victim.name, h.cause, h.culprit and h.culprit.name) for h in last.harms]


@pytest.mark.parametrize("source", ["bpf", "cgroupfs"] if V2 else ["bpf"])
def test_a_neighbour_that_fills_the_disk_is_the_culprit(node, collector, source):
    readers = [start(node, "hog", "read_directly", 1e6, 0, on=SLOW_DISK) for _ in range(4)]
    victim = start(node, "victim", "read_directly", 1e6, 0.05, on=SLOW_DISK)
    if source == "cgroupfs":
        for path in ("/..", "", "/kubepods", "/kubepods/burstable"):
            node.file("memory", path, "cgroup.subtree_control").write_text("+io")
    with rig.running(victim):
        # The shared collector sees the disk unloaded first, and the fallback never does.
        assert harms_after(collector, Timeline(), 4) == []
        with rig.watching(node, "cgroupfs", **DESCRIBED) as fallback, rig.running(*readers):
            found = harms_after(collector if source == "bpf" else fallback, Timeline(), 6)
    assert found == [("victim", "disk", "hog")]


def test_thrashing_is_blamed_on_who_grew_and_not_on_the_largest(node, collector, slow_folder):
    (slow_folder / "data").write_bytes(bytes(48 * MI))
    subprocess.run("sync; echo 1 > /proc/sys/vm/drop_caches", shell=True, check=True)
    limit_memory(node, "/kubepods", 300)
    start(node, "steady", "hold", 170)
    reader = start(node, "victim", "read_through", 1e6, on=slow_folder / "data")
    timeline, now = Timeline(), time.time()
    with rig.running(reader):
        assert harms_after(collector, timeline, 4, now) == []
        start(node, "hog", "hold", 85)
        assert harms_after(collector, timeline, 7, now) == [("victim", "memory", "hog")]
