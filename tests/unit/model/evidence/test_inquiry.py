"""What is concluded from levels and snapshots, and the changes that follow from it."""

import pytest
from msgspec import structs

from allocwatch.model.evidence.inquiry import Inquiry
from allocwatch.model.report import Culprit, Harm
from allocwatch.model.samples.incident import MemorySuspect
from allocwatch.model.samples.memory_kinds import Level, MemoryByKind
from allocwatch.model.samples.sample import Memory
from allocwatch.model.samples.snapshot import File, Processes, Snapshot, Volume
from tests.unit.samples import GI, MI, START, daemon, pod, report_of, samples

API = pod("shop/api").who
LEAK = [*[20] * 30, *range(40, 1000, 40)]


def kinds(heap, tmpfs=0):
    return MemoryByKind(heap + tmpfs, heap, tmpfs, 0)


def memory(heap, tmpfs=0):
    return Memory((heap + tmpfs) * MI, (heap + tmpfs) * MI, 0, 0, tmpfs=tmpfs * MI)


def api(request=0, tmpfs=0, **heaps):
    """Any files in memory are the first container's."""
    containers = {
        name: kinds(heap, tmpfs * (n == 0)) for n, (name, heap) in enumerate(heaps.items())
    }
    whole = memory(sum(heaps.values()), tmpfs)
    return pod("shop/api", memory=whole, request=(0, request), containers=containers)


def snapshot(who=API, **found):
    return Snapshot(time=START, who=who, subject="memory", **found)


def process(name, mebibytes, container=None):
    return Processes(name=name, container=container, pid=1, memory=mebibytes * MI)


def concluded(usages, *snapshots, beside=(), seconds=10):
    """It is named in the last interval, in which the snapshots arrive too."""
    *earlier, last = samples(*([each, *beside] for each in usages), seconds=seconds)
    inquiry = Inquiry()
    for sample in earlier:
        inquiry.begin(sample)
    report = report_of(usages[-1])
    suspect = MemorySuspect(bytes=1, reason="grew", **usages[-1].who.identity())
    named = structs.replace(report, machine=structs.replace(report.machine, memory_suspect=suspect))
    (found,) = inquiry.follow(named, structs.replace(last, snapshots=snapshots)).evidence
    return found


def settings(found):
    return [(c.container or c.volume, c.field, c.value / MI) for c in found.changes]


def test_the_container_that_grew_is_named_and_not_the_largest():
    processes = (process("java", 3000, "server"), process("shipper", 900, "logship"))
    found = concluded([api(server=3000, logship=n) for n in LEAK], snapshot(processes=processes))
    assert (found.container, found.memory.kind, found.process.name) == (
        "logship",
        "heap",
        "shipper",
    )
    assert settings(found) == [("logship", "requests.memory", 48), ("logship", "limits.memory", 48)]


def test_the_figure_stays_while_its_pod_is_deleted():
    emptied = pod("shop/api", memory=memory(1))
    found = concluded([*(api(server=100, logship=n) for n in LEAK), emptied])
    assert settings(found)[-1] == ("logship", "limits.memory", 48)


def test_a_memory_harm_has_its_culprits_changes():
    *earlier, last = samples(*([api(main=n)] for n in LEAK), seconds=10)
    inquiry = Inquiry()
    for sample in earlier:
        inquiry.begin(sample)
    culprit = Culprit(share=1, **API.identity())
    harm = Harm(victim=pod("web").who, cause="memory", stalled=1, since=START, culprit=culprit)
    (found,) = inquiry.follow(structs.replace(report_of(api()), harms=(harm,)), last).harms
    assert settings(found) == [("main", "requests.memory", 48), ("main", "limits.memory", 48)]


def test_where_no_container_makes_up_half_none_is_named():
    assert concluded([api(a=n, b=n, c=n) for n in LEAK]).container is None


@pytest.mark.parametrize(("seconds", "floor"), [(10, True), (600, False)])
def test_a_level_that_was_seen_for_under_an_hour_is_a_floor(seconds, floor):
    found = concluded([api(main=n) for n in LEAK], seconds=seconds)
    assert [each.floor for each in found.changes] == [floor, floor]


def test_a_figure_that_the_other_requests_leave_no_room_for_says_so():
    def fits(request):
        beside = [pod("big", request=(0, request))]
        return concluded([api(main=n) for n in LEAK], beside=beside).changes[0].fits

    assert (fits(5 * GI), fits(6 * GI - 120 * MI)) == (True, False)


def test_a_lone_containers_request_is_never_lowered():
    assert concluded([api(256 * MI, main=n) for n in LEAK]).changes[-1].value == 256 * MI


def test_a_pod_that_was_never_healthy_gets_no_figure():
    found = concluded([api(main=n) for n in range(100, 1000, 10)])
    assert (found.container, found.changes) == ("main", ())


def test_the_agents_longer_memory_gives_the_level_that_a_short_range_lacks():
    past = {"now": kinds(900), "before": kinds(100), "rising": 9000, "healthy": 90_000}
    levels = (Level(**past), Level(container="main", **past))
    found = concluded([api(main=n) for n in range(900, 1000, 10)], snapshot(levels=levels))
    assert (settings(found)[-1], found.changes[-1].floor) == (("main", "limits.memory", 160), False)


def test_one_that_holds_still_above_its_request_gets_a_request_and_no_limit():
    assert settings(concluded([api(64 * MI, main=700)] * 100)) == [("main", "requests.memory", 704)]


def test_an_empty_dir_gets_a_size_limit_and_only_a_file_that_fills_it_is_named():
    def filled_by(size):
        volumes = (Volume(name="frames", bytes=900 * MI, capacity=6 * GI),)
        files = (File(path="a.raw", bytes=size * MI, volume="frames"),)
        usages = [api(main=5, tmpfs=n) for n in LEAK]
        return concluded(usages, snapshot(volumes=volumes, files=files))

    assert settings(filled_by(10)) == [("frames", "sizeLimit", 48)]
    assert (filled_by(10).file, filled_by(800).file.path) == (None, "a.raw")


def test_a_small_empty_dir_beside_leaking_shared_memory_is_not_named():
    volumes = (Volume(name="sockets", bytes=2 * MI, capacity=6 * GI),)
    found = concluded([api(main=5, tmpfs=n) for n in LEAK], snapshot(volumes=volumes))
    assert (found.volume, settings(found)[-1][1]) == (None, "limits.memory")


def test_of_a_daemons_processes_the_one_that_grew_is_named_or_else_none():
    usages = [daemon("indexer.service", memory=memory(2000 + n)) for n in LEAK]

    def seen(child):
        return snapshot(usages[0].who, processes=(process("main", 2000), process("child", child)))

    assert concluded(usages, seen(300), seen(900)).process.name == "child"
    assert concluded(usages, seen(300)).process is None


@pytest.mark.parametrize(
    ("name", "expected"), [("indexer.service", [(None, "MemoryMax", 48)]), ("kubelet.service", [])]
)
def test_a_daemon_gets_a_limit_unless_the_node_needs_it(name, expected):
    assert settings(concluded([daemon(name, memory=memory(n)) for n in LEAK])) == expected


def test_a_daemon_that_was_never_healthy_gets_the_room_in_its_reservation():
    usages = [daemon("indexer.service", memory=memory(n)) for n in range(10, 3000, 30)]
    (change,) = concluded(usages, beside=[daemon("ssh.service", memory=200 * MI)]).changes
    assert (change.value, change.ceiling) == (816 * MI, True)


@pytest.mark.parametrize("paths", [("/data/orders.csv",), ()])
def test_a_snapshot_that_came_after_the_writing_does_not_name_the_log(paths):
    def on_disk(moved, *paths):
        files = tuple(File(path=path, bytes=4096, use="written") for path in paths)
        return Snapshot(time=START, who=API, subject="disk", files=files, moved=moved)

    first, last = samples([pod("shop/api")])
    inquiry, taken = Inquiry(), (on_disk(40 * MI, *paths), on_disk(4096, "/tmp/export.log"))
    inquiry.begin(first)
    report = inquiry.follow(report_of(pod("shop/api")), structs.replace(last, snapshots=taken))
    assert [each.file.path for each in report.evidence if each.file] == list(paths)
