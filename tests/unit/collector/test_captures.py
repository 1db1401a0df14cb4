"""The collector on captures of a real node, and on trees that are changed under it."""

import json
import re
import shutil
import tarfile
from pathlib import Path

import pytest

from allocwatch.collector.evictions import new_evictions
from allocwatch.collector.sampling import Collector
from allocwatch.inputs import documents
from allocwatch.kube.discovery import Discovery
from allocwatch.kube.options import NodeOptions
from allocwatch.model.budgets.node import Pod, Resources
from allocwatch.model.errors import UserError
from tests.one_interval import report
from tests.unit.samples import MI, named

CAPTURE = Path(__file__).parents[2] / "fixtures/nodes/v2-kube-slice"
POD = "kubepods-burstable-pod9a5e5145_79b4_4fdd_a3bd_03b455b1406a.slice"


@pytest.fixture
def root(tmp_path):
    with tarfile.open(CAPTURE / "root.tar.gz") as archive:
        archive.extractall(tmp_path)
    return tmp_path


def watch(root, change=lambda: None, source="auto", **options):
    described = NodeOptions(root=root, **options)
    with Collector(described, Discovery(described), source) as collector:
        first = collector.sample()
        change()
        return report(first, collector.sample())


def test_a_capture_has_its_slices_names_and_budgets(root):
    result = watch(root, pods=documents.read(CAPTURE / "pods.json", "pods"))
    assert result.source == "cgroupfs"
    assert "capture" in result.missing["bpf"]
    assert {c.title for c in result.consumers if c.kind == "pod"} == {
        "default/batch",
        "kube-system/proxy-node1",
        "shop/db",
        "shop/web",
    }
    assert {c.name for c in result.consumers if c.slice == "kube" and c.critical} == {
        "kubelet.service",
        "containerd.service",
    }
    assert (named(result, "web").cpu.request, named(result, "web").cpu.estimated) == (0.2, False)
    pods = result.slices["kubepods"]
    assert (pods.cpu.budget, pods.memory.budget) == (1.5, 1273180 * 1024)
    summary = json.loads((CAPTURE / "summary.json").read_text())["node"]["systemContainers"]
    (kubelets,) = [c["memory"]["workingSetBytes"] for c in summary if c["name"] == "pods"]
    assert pods.memory.used == pytest.approx(kubelets, rel=0.05)


def test_a_daemons_cache_is_not_its_use_and_the_kernel_is_not_negative(root):
    result = watch(root)
    ssh = named(result, "ssh.service").memory
    assert (round(ssh.working_set / MI), round(ssh.anon / MI)) == (121, 6)
    assert ssh.used < 10 * MI
    assert 10 * MI < named(result, "kernel").memory.used < 200 * MI


def test_without_specs_a_cpu_request_is_estimated_and_never_too_low(root):
    result = watch(root)
    for name, real in (("web", 0.2), ("db", 0.3), ("proxy-node1", 0.1)):
        found = named(result, name)
        assert real <= found.cpu.request < real + 0.027
        assert (found.cpu.estimated, found.memory.request) == (True, None)
    assert named(result, "batch").cpu.request == 0


def test_a_pod_under_the_runtimes_unit_is_not_the_runtimes_use(root):
    unit = root / "sys/fs/cgroup/kube.slice/containerd.service"
    alone = named(watch(root), "containerd.service").memory.anon
    stray = unit / f"{POD}:cri-containerd:{'d' * 64}"
    stray.mkdir()
    (stray / "memory.current").write_text(f"{8 * MI}\n")
    (stray / "memory.stat").write_text(f"anon {8 * MI}\nfile 0\n")
    result = watch(root)
    assert named(result, "containerd.service").memory.anon == alone - 8 * MI
    pod = named(result, "9a5e5145-79b4-4fdd-a3bd-03b455b1406a")
    assert (pod.slice, pod.memory.used) == ("kubepods", 8 * MI)


def test_files_that_vanish_or_are_cut_short_give_absent_figures(root):
    units = root / "sys/fs/cgroup/system.slice"

    def damage():
        shutil.rmtree(units / "dbus.service")
        for file in (units / "ssh.service").iterdir():
            file.write_text("")
        (root / "proc/meminfo").unlink()

    result = watch(root, damage)
    assert named(result, "dbus.service").gone
    assert [named(result, n).memory.used for n in ("dbus.service", "ssh.service", "kernel")] == [
        None
    ] * 3


def add_to(file, name, amount):
    file.write_text(
        re.sub(rf"(?m)^{name} (\d+)", lambda m: f"{name} {int(m[1]) + amount}", file.read_text())
    )


def test_an_ended_container_under_the_runtimes_unit_is_not_the_runtimes_cpu(root):
    unit = root / "sys/fs/cgroup/kube.slice/containerd.service"
    stray = unit / f"{POD}:cri-containerd:{'d' * 64}"
    stray.mkdir()
    (stray / "cpu.stat").write_text("usage_usec 0\n")

    def run_and_end():
        shutil.rmtree(stray)
        add_to(unit / "cpu.stat", "usage_usec", 500_000)

    result = watch(root, run_and_end)
    assert named(result, "containerd.service").cpu.used == 0
    assert result.slices["kubepods"].cpu.used * result.interval == pytest.approx(0.5)


def test_a_cgroup_that_one_walk_misses_is_not_charged_its_lifetime(root):
    unit, away = root / "sys/fs/cgroup/kube.slice/containerd.service", root / "away"
    options = NodeOptions(root=root)
    with Collector(options, Discovery(options)) as collector:
        for source, target in ((unit, away), (away, unit)):
            collector.sample()
            source.rename(target)
        assert collector.sample().consumers["daemon/containerd.service"].cpu_us == 0


def test_a_kill_that_no_cgroup_shows_is_counted_with_no_name(root):
    def kill():
        add_to(root / "proc/vmstat", "oom_kill", 3)
        for path in ("system.slice", "system.slice/ssh.service"):
            add_to(root / "sys/fs/cgroup" / path / "memory.events", "oom_kill", 1)

    found = {i.victims[0].name: len(i.victims) for i in watch(root, kill).incidents}
    assert found == {"ssh.service": 1, None: 2}


def test_a_capture_never_loads_bpf(root):
    with pytest.raises(UserError, match="capture"):
        watch(root, source="bpf")


def test_a_subtree_that_is_not_there_is_refused(root):
    with pytest.raises(UserError, match="no such cgroup"):
        watch(root, subtree="/absent")


def test_only_a_pod_that_was_seen_running_is_reported_as_evicted():
    def pods(eviction, *uids):
        return {
            u: Pod(uid=u, namespace="n", name=u, requests=Resources(), eviction=eviction)
            for u in uids
        }

    after = pods("The node was low on resource: memory.", "seen", "old")
    (incident,) = new_evictions(pods(None, "seen"), after, 1)
    assert (incident.kind, incident.victims[0].name) == ("eviction", "seen")
    assert new_evictions(after, dict(after), 2) == []
