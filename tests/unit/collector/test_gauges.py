"""Memory by consumer and by container, on a capture of a real node that is changed under it."""

import mmap
import re
import tarfile
from pathlib import Path

import pytest

from allocwatch.collector import containers
from allocwatch.collector.sampling import Collector
from allocwatch.inputs import documents
from allocwatch.kube.discovery import Discovery
from allocwatch.kube.options import NodeOptions
from tests.unit.samples import MI

CAPTURE = Path(__file__).parents[2] / "fixtures/nodes/v2-kube-slice"


@pytest.fixture
def cgroups(tmp_path):
    with tarfile.open(CAPTURE / "root.tar.gz") as archive:
        archive.extractall(tmp_path)
    return tmp_path / "sys/fs/cgroup"


@pytest.fixture
def read(cgroups, tmp_path):
    options = NodeOptions(root=tmp_path, pods=documents.read(CAPTURE / "pods.json", "pods"))
    with Collector(options, Discovery(options)) as collector:
        yield lambda name: next(
            each for each in collector.sample().consumers.values() if each.who.name == name
        )


@pytest.fixture
def web(cgroups, read):
    """The cgroups of its one container, and of the pod."""
    uid = read("web").who.uid
    pods = documents.read(CAPTURE / "pods.json", "pods").text
    (pod,) = cgroups.glob(f"**/*pod{uid.replace('-', '_')}.slice")
    (main,) = (each for each in pod.glob("*.scope") if each.stem.rpartition("-")[2] in pods)
    return main, pod


def grow(cgroup, name, mebibytes):
    file = cgroup / "memory.stat"

    def more(match):
        return f"{name} {int(match[1]) + mebibytes * MI}"

    file.write_text(re.sub(rf"(?m)^{name} (\d+)", more, file.read_text()))


def test_a_consumer_of_several_cgroups_keeps_every_figure(cgroups, read):
    for parent in ("system.slice", "kube.slice"):
        (unit := cgroups / parent / "twice.service").mkdir()
        (unit / "memory.current").write_text(f"{9 * MI}\n")
        stat = {"anon": MI, "shmem": 3 * MI, "hugetlb": 2 * MI, "workingset_refault_file": 256}
        (unit / "memory.stat").write_text("".join(f"{k} {v}\n" for k, v in stat.items()))
    memory = read("twice.service").memory
    assert (memory.anon, memory.tmpfs, memory.hugetlb) == (8 * MI, 6 * MI, 4 * MI)
    assert memory.refaulted == 512 * mmap.PAGESIZE


def test_a_container_has_its_name_kinds_and_limit_and_the_sandbox_is_left_out(read, web):
    ((name, before),) = read("web").containers.items()
    (web[0] / "memory.max").write_text(f"{512 * MI}\n")
    for cgroup in web:
        grow(cgroup, "anon", 40)
        grow(cgroup, "shmem", 25)
    after = read("web").containers[name]
    assert not re.fullmatch("[0-9a-f]{12}", name)
    assert (after.heap_mib - before.heap_mib, after.tmpfs_mib - before.tmpfs_mib) == (40, 25)
    assert after.limit_mib == 512


def test_a_pod_has_its_qos_class(read):
    classes = [read(name).qos for name in ("web", "db", "batch", "ssh.service")]
    assert classes == ["burstable", "guaranteed", "besteffort", None]


def test_growth_that_the_pods_total_hides_is_seen_within_a_minute(read, web, monkeypatch):
    (before,) = read("web").containers.values()
    grow(web[0], "anon", 40)
    assert list(read("web").containers.values()) == [before]
    monkeypatch.setattr(containers, "_STALE_SECONDS", 0)
    (after,) = read("web").containers.values()
    assert after.heap_mib == before.heap_mib + 40
