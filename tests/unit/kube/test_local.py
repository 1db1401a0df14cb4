"""The runtime in use, the live kubepods, and the disks."""

import json
import os
import shutil

import pytest

from allocwatch.auditing.auditor import read_layout
from allocwatch.collector.sampling import Collector
from allocwatch.inputs.kubelet_settings import Files
from allocwatch.kube import runtimes
from allocwatch.kube.discovery import Discovery
from allocwatch.kube.disks import fresh_or_told
from allocwatch.kube.kubelet_api import parse_summary
from allocwatch.kube.options import NodeOptions
from allocwatch.kube.processes import Daemon
from allocwatch.model.budgets.node import Filesystem, Space
from tests.unit.kube.support import FIXTURES, GI, MI, LiveOptions, uid

UNITS = {
    "containerd": "containerd",
    "dockerd": "docker",
    "crio": "crio",
    "cri-dockerd": "cri-docker",
}


def sampled(folder):
    options = NodeOptions(root=folder.root)
    with Collector(options, Discovery(options), source="cgroupfs") as collector:
        return collector.sample()


def critical(folder):
    names = (each.who.name for each in sampled(folder).consumers.values() if each.critical)
    return {name.removesuffix(".service") for name in names}


@pytest.mark.parametrize(
    ("flag", "running", "used"),
    [
        ("", "containerd dockerd", "containerd"),
        ("=unix:///run/docker/containerd/containerd.sock", "containerd dockerd", "containerd"),
        ("=unix:///var/run/crio/crio.sock", "crio containerd dockerd", "crio"),
        ("=unix:///run/containerd/containerd.sock", "containerd dockerd cri-dockerd", "containerd"),
        (
            "=/run/cri-dockerd.sock",
            "containerd dockerd cri-dockerd",
            "containerd docker cri-docker",
        ),
        ("--network-plugin=cni", "containerd dockerd", "containerd docker"),
    ],
)
def test_only_the_runtime_in_use_is_critical(folder, flag, running, used):
    folder.kubelet(f"--container-runtime-endpoint{flag}" if flag.startswith("=") else flag)
    for pid, comm in enumerate(running.split(), 20):
        folder.process(pid, [comm], f"/system.slice/{UNITS[comm]}.service")
        folder.cgroup(f"/system.slice/{UNITS[comm]}.service")
    assert critical(folder) - {"kubelet"} == set(used.split())


def test_the_hosts_containerd_beside_that_of_k3s_is_not_critical(folder):
    for pid, comm in enumerate(("k3s-server", "containerd"), 20):
        folder.process(pid, [comm], "/system.slice/k3s.service")
    folder.process(30, ["containerd"], "/system.slice/containerd.service")
    assert critical(folder) == {"k3s"}


@pytest.mark.parametrize(
    ("live", "stale", "driver"),
    [("/kubepods", "/kubepods.slice", "cgroupfs"), ("/kubepods.slice", "/kubepods", "systemd")],
)
def test_every_stage_takes_the_same_kubepods_for_the_live_one(folder, live, stale, driver):
    folder.kubelet(config="cgroupDriver: " + ({"cgroupfs", "systemd"} - {driver}).pop())
    folder.cgroup(live, limit=4 * GI, anon=MI, tasks=3)
    folder.cgroup(stale, limit=5 * GI, anon=GI, tasks=0)
    folder.cgroup(f"/docker/{'a' * 64}/kubepods", limit=6 * GI, anon=2 * GI, tasks=99)
    options = NodeOptions(root=folder.root)
    assert Discovery(options).kubelet().settings.cgroup_driver == driver
    assert read_layout(options, None).kubepods == live
    assert sampled(folder).slices["kubepods"].memory.limit == 4 * GI


def test_huge_pages_do_not_count_against_a_pods_memory(folder):
    for path in ("/kubepods", f"/kubepods/pod{uid(1)}"):
        folder.cgroup(path, anon=GI + MI)
        folder.write(f"sys/fs/cgroup{path}/memory.stat", f"anon {MI}\nhugetlb {GI}\n")
    sample = sampled(folder)
    assert sample.consumers[f"pod/{uid(1)}"].memory.working_set == MI
    assert sample.slices["kubepods"].memory.hugetlb == GI


@pytest.mark.parametrize("reachable", [True, False])
def test_the_disk_is_fresh_or_absent_while_the_kubelet_is_down(folder, monkeypatch, reachable):
    folder.kubelet()
    for pid in (10, 1) if reachable else (10,):
        folder.write(f"proc/{pid}/root/var/lib/kubelet/file", "")
    (folder.root / "proc/10/cwd").symlink_to("/")
    found = Discovery(LiveOptions(root=folder.root))
    capacity = found.storage().filesystem.capacity
    shutil.rmtree(folder.root / "proc/10")
    monkeypatch.setattr(os, "statvfs", lambda _: os.statvfs_result((1, 1, 9, 2, 2, 8, 3, 3, 0, 0)))
    assert found.storage().filesystem == (Filesystem(9, 7, 2, 8, 3) if reachable else None)
    assert found.node().capacity.ephemeral_storage == capacity


def test_images_on_another_disk_are_read_there(folder):
    folder.kubelet()
    folder.write("var/lib/kubelet/file", "")
    folder.process(11, ["containerd", "--root", "/dev/shm"], "/system.slice/containerd.service")
    (folder.root / "proc/11/root").symlink_to("/")
    (folder.root / "proc/11/cwd").symlink_to("/")
    images, other = (
        Discovery(LiveOptions(root=folder.root)).storage().filesystem.images,
        os.statvfs("/dev/shm"),
    )
    assert images.capacity == other.f_blocks * other.f_frsize


@pytest.mark.parametrize(
    ("args", "file", "text", "path"),
    [
        (["containerd"], "etc/containerd/config.toml", 'root = "/data"', "/data"),
        (["containerd", "-c", "/c.toml"], "c.toml", 'root = "/data"', "/data"),
        (["containerd"], "etc/containerd/config.toml", "version = 2", "/var/lib/containerd"),
        (["dockerd"], "etc/docker/daemon.json", '{"data-root": "/data"}', "/data"),
        (["crio"], "etc/containers/storage.conf", '[storage]\ngraphroot = "/data"', "/data"),
    ],
)
def test_where_a_runtime_keeps_its_images(folder, args, file, text, path):
    folder.write(file, text)
    runtime = Daemon("runtime", 1, args[0], 1, "/", tuple(args))
    assert runtimes.image_folder(runtime, Files(folder.root), embedded=False) == path


def test_the_summary_tells_of_an_image_disk_that_was_not_found():
    summary = json.loads((FIXTURES / "nodes/v2-systemd/summary.json").read_text())
    nodefs = summary["node"]["fs"]
    summary["node"]["runtime"]["imageFs"] = nodefs
    one = parse_summary(json.dumps(summary)).filesystem
    assert (one.images, one.inodes_free) == (None, nodefs["inodesFree"])
    summary["node"]["runtime"]["imageFs"] = {"capacityBytes": 9, "availableBytes": 1}
    two = parse_summary(json.dumps(summary)).filesystem
    assert fresh_or_told(Filesystem(5, 3, 2), two) == Filesystem(5, 3, 2, images=Space(9, 8, 1))


@pytest.mark.parametrize(
    ("own", "kubelets", "endpoint"),
    [
        ("--address /system/run/containerd/containerd.sock --root /system/lib", "", ""),
        ("--config /etc/host.toml", "", "unix:///var/run/containerd/containerd.sock"),
        ("", "-a /run/k8s/containerd.sock", "unix:///run/k8s/containerd.sock"),
    ],
    ids=["Talos", "Bottlerocket", "another endpoint"],
)
def test_of_two_containerds_the_one_at_the_endpoint_is_in_use(folder, own, kubelets, endpoint):
    folder.kubelet(f"--container-runtime-endpoint={endpoint}")
    folder.write("etc/host.toml", '[grpc]\naddress = "/run/host-containerd/containerd.sock"')
    for pid, name, flags in ((20, "host-containerd", own), (21, "containerd", kubelets)):
        folder.process(pid, ["containerd", *flags.split()], f"/system.slice/{name}.service")
        folder.cgroup(f"/system.slice/{name}.service")
    assert critical(folder) - {"kubelet"} == {"containerd"}
    assert runtimes.image_keeper(Discovery(NodeOptions(root=folder.root)).daemons()).pid == 21


def test_a_volume_with_a_filesystem_of_its_own_is_read_from_the_summary():
    def space(size, **more):
        return {"capacityBytes": size, "availableBytes": 10, "usedBytes": size - 10, **more}

    volumes = [
        space(100, name="data", pvcRef={"name": "data-db-0"}, inodes=50, inodesFree=0),
        space(200, name="shm"),
        space(900, name="scratch"),
    ]
    pod = {"podRef": {"uid": "u", "namespace": "shop", "name": "db-0"}, "volume": volumes}
    found = parse_summary(json.dumps({"node": {"fs": space(900)}, "pods": [pod]})).volumes
    assert [(each.pod, each.name, each.space.inodes_free) for each in found] == [
        ("u", "shop/data-db-0", 0),
        ("u", "shop/db-0/shm", None),
    ]
