"""What ended cgroups leave, on a tree of files that is changed as the kernel would change it."""

import itertools
import shutil
from collections import Counter

import pytest

from allocwatch.collector.leftovers import _shared_out
from allocwatch.collector.sampling import Collector
from allocwatch.kernel.cgroupfs import Hierarchy
from allocwatch.kernel.procfs import Procfs
from allocwatch.kernel.slabs import largest_slabs
from allocwatch.kube.discovery import Discovery
from allocwatch.kube.options import NodeOptions
from tests.unit.samples import MI

UID = "0a1b2c3d-0000-4000-8000-000000000001"
JOB, OTHER, SLICE = "system.slice/job.service", "system.slice/other.service", "system.slice"


class Node:
    """A cgroup's files in tmpfs count in all above it, also when it has been removed."""

    def __init__(self, root):
        self.root, self.cgroups, self._mebibytes = root, root / "sys/fs/cgroup", Counter()
        self.cgroups.mkdir(parents=True)
        (self.cgroups / "cgroup.controllers").write_text("memory\n")
        self._trash = (root / f"removed-{number}" for number in itertools.count())
        self.write("system.slice/ssh.service", 0)

    def write(self, path, mebibytes):
        (self.cgroups / path).mkdir(parents=True, exist_ok=True)
        for depth in range(path.count("/") + 1):
            above = path.rsplit("/", depth)[0]
            self._mebibytes[above] += mebibytes
            (self.cgroups / above / "memory.current").write_text(f"{self._mebibytes[above] * MI}")
            (self.cgroups / above / "memory.stat").write_text(
                f"shmem {self._mebibytes[above] * MI}"
            )

    def end(self, *paths):
        """It is moved away, so that its inode number, which is its id, is not used again."""
        for path in paths:
            shutil.move(self.cgroups / path, next(self._trash))
            del self._mebibytes[path]

    def held(self, samples=1):
        """MiB by name, and of that what is left behind."""
        for _ in range(samples):
            self.sample = self.collector.sample()
        return {
            each.who.name: (each.memory.tmpfs // MI, sum(h.bytes for h in each.hidden) // MI)
            for each in self.sample.consumers.values()
            if each.memory and each.memory.tmpfs
        }


@pytest.fixture
def node(tmp_path, monkeypatch):
    monkeypatch.setattr("allocwatch.collector.tree._LINGER_SECONDS", 0)
    made, options = Node(tmp_path), NodeOptions(root=tmp_path)
    with Collector(options, Discovery(options)) as made.collector:
        made.held()
        yield made


@pytest.fixture
def with_bpf(node):
    """Its tree has every cgroup, however brief."""
    node.collector._hidden._leftovers._sees_all = True


def leave(node, path, mebibytes):
    node.write(path, mebibytes)
    node.held()
    node.end(path)
    return node.held()


def test_a_job_holds_its_files_until_they_are_deleted(node):
    assert leave(node, JOB, 1536) == node.held(10) == {"job.service": (1536, 1536)}
    assert node.sample.consumers["daemon/job.service"].gone
    node.write(SLICE, -1000)
    assert node.held(2) == {"job.service": (536, 536)}
    node.write(SLICE, -536)
    assert node.held(2) == {}
    assert "daemon/job.service" not in node.sample.consumers


def test_one_that_cleans_up_as_it_ends_leaves_nothing(node):
    node.write(JOB, 500)
    node.held()
    node.write(JOB, -500)
    node.end(JOB)
    assert node.held() == {}


def test_each_run_of_a_unit_adds_to_what_it_holds(node):
    leave(node, JOB, 100)
    leave(node, JOB, 100)
    node.write(JOB, 30)
    assert node.held() == {"job.service": (230, 200)}


def test_an_ended_pod_has_no_request(node):
    node.write("kubepods", 0)
    leave(node, f"kubepods/pod{UID}", 300)
    assert node.held(5) == {UID: (300, 300)}
    usage = node.sample.consumers[f"pod/{UID}"]
    assert (usage.requests.memory, usage.estimated) == (0, False)


def test_it_stays_the_jobs_when_its_slice_goes_too(node):
    leave(node, "system.slice/system-a.slice/a@1.service", 200)
    node.held(5)
    node.end("system.slice/system-a.slice")
    assert node.held() == {"a@1.service": (200, 200)}


@pytest.mark.parametrize(
    ("deleted", "expected"),
    [
        (300, {"job.service": (1000, 1000)}),
        (1000, {"other.service": (300, 300)}),
        (100, {"job.service": (900, 900), "other.service": (200, 200), SLICE: (100, 100)}),
    ],
)
def test_of_two_each_is_given_only_what_it_is_sure_to_hold(node, deleted, expected):
    leave(node, JOB, 1000)
    leave(node, OTHER, 300)
    node.write(SLICE, -deleted)
    assert node.held(3) == expected


@pytest.mark.parametrize("mebibytes", [50, -50])
def test_a_parent_and_a_child_that_are_read_apart_leave_no_mark(node, mebibytes):
    leave(node, JOB, 1000)
    node.write(SLICE, mebibytes)
    node.held()
    node.write(SLICE, -mebibytes)
    assert node.held(2) == {"job.service": (1000, 1000)}


def test_without_bpf_a_bystander_does_not_get_what_an_unseen_job_left(node):
    node.write(OTHER, 0)
    node.held()
    node.write(SLICE, 800)
    node.end(OTHER)
    assert node.held() == {SLICE: (800, 800)}


@pytest.mark.usefixtures("with_bpf")
@pytest.mark.parametrize(
    ("seen", "ended", "named"),
    [(0, [JOB], "job.service"), (600, [JOB, OTHER], "job.service"), (0, [JOB, OTHER], SLICE)],
)
def test_what_was_written_since_the_last_sample_needs_one_candidate(node, seen, ended, named):
    node.write(JOB, seen)
    node.write(OTHER, 0)
    node.held()
    node.write(JOB, 800 - seen)
    node.end(*ended)
    assert node.held() == {named: (800, 800)}


@pytest.mark.usefixtures("with_bpf")
@pytest.mark.parametrize(("seen", "named"), [(600, "job.service"), (0, SLICE)])
def test_one_that_goes_before_it_is_first_read_has_ended_too(node, monkeypatch, seen, named):
    node.write(JOB, seen)
    node.held()
    node.write(JOB, 800 - seen)
    node.end(JOB)
    node.write(OTHER, 0)
    read = Hierarchy.memory

    def read_too_late(hierarchy, path, *more):
        if path == f"/{OTHER}":
            node.end(OTHER)
        return read(hierarchy, path, *more)

    monkeypatch.setattr(Hierarchy, "memory", read_too_late)
    assert node.held() == {named: (800, 800)}


@pytest.mark.usefixtures("with_bpf")
def test_a_slice_with_processes_of_its_own_may_have_written_it_itself(node):
    (node.cgroups / SLICE / "cgroup.procs").write_text("7\n")
    node.write(OTHER, 0)
    node.held()
    node.write(SLICE, 800)
    node.end(OTHER)
    assert node.held() == {SLICE: (800, 0)}


@pytest.mark.parametrize(("seen", "expected"), [(134 * MI, {"job": 296 * MI}), (0, {})])
def test_kernel_memory_goes_to_the_one_that_ended_if_it_was_seen_to_hold_any(seen, expected):
    assert _shared_out(296 * MI, {"job": seen}, True, "kernel") == expected


def test_slab_caches_are_sized_by_their_pages(tmp_path):
    row = "{} 10 20 192 21 {} : tunables    0    0    0 : slabdata 3 {} 0\n".format
    rows = row("small", 1, 5), row("wide", 8, 9), row("many", 1, 70), "torn 1 2"
    (tmp_path / "slabinfo").write_text("slabinfo - version: 2.1\n" + "".join(rows))
    wide, many = largest_slabs(str(tmp_path), 2)
    assert (wide.name, many.name, wide.bytes * 70) == ("wide", "many", many.bytes * 72)
    assert largest_slabs(str(tmp_path / "none"), 2) is None


@pytest.mark.parametrize(("own", "expected"), [(0, 30), (29, 29)], ids=["before 6.2", "since"])
def test_a_multipath_disk_with_no_counts_has_those_of_its_paths(tmp_path, own, expected):
    reads = {"nvme0c0n1": 10, "nvme0c1n1": 20, "nvme0c0n2": 500, "nvme0n1": own}
    (tmp_path / "proc").mkdir()
    (tmp_path / "proc/diskstats").write_text(
        "".join(f"0 0 {name} {count} {'0 ' * 12}\n" for name, count in reads.items())
    )
    (disk,) = Procfs(tmp_path).disks().values()
    assert (disk.name, disk.operations) == ("nvme0n1", expected)
