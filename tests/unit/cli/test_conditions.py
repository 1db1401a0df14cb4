"""Hangs, shortages and faults, from samples to every view."""

import json

import pytest
from msgspec import structs

from allocwatch.agent.announcer import Announcer
from allocwatch.model.samples.conditions import Fault, Hang, Table
from allocwatch.model.samples.merging import merged
from allocwatch.model.samples.sample import (
    Blocked,
    CpuTimes,
    Disk,
    DiskLoad,
    Machine,
    Memory,
    Outage,
)
from allocwatch.model.thinning import Thinner
from allocwatch.model.timeline import Timeline
from allocwatch.store.files import Recorder
from allocwatch.views.nodes import what
from tests.mishap_checks import Checks, Staged
from tests.unit.kube.support import FIXTURES, answer, run
from tests.unit.model.summary.test_node_state import state_of
from tests.unit.samples import MI, START, daemon, pod, samples

MEASURED = {
    "sees_hangs": True,
    "tables": (),
    "faults": (),
    "machine": Machine(cpu_times=CpuTimes(0, 0, 0), memory_stall_us=0),
}
INSTANCES = Table(
    resource="inotify-instances", at="uid 0", used=128, limit=128, holders={"pod/uid-other": 108}
)
VOLUME = Table(
    resource="volume-inodes", at="shop/data", used=95, limit=100, holders={"pod/uid-other": 95}
)
BROKEN = Fault(kind="io-error", at="nvme1n1", time=START + 5)


def hangs(seconds):
    place = {"on": "frozen", "mount": "/data", "source": "/dev/sdb", "comm": "writer"}
    return (Hang(threads=1, seconds=seconds, lost_us=5_000_000, **place),)


def node(hung_for=0, cores=0.1, **fields):
    intervals = [
        [
            pod("shop/db", cores, blocked=Blocked(), hangs=hangs(t) if 0 < t <= hung_for else ()),
            pod("shop/other", 0.1, blocked=Blocked()),
            daemon("containerd.service"),
        ]
        for t in range(0, 90, 5)
    ]
    return [structs.replace(s, **MEASURED | fields) for s in samples(*intervals, seconds=5)]


def tainted(places=range(3, 6)):
    made = node()
    pressed = structs.replace(made[0].node, pressures=("DiskPressure",))
    return [structs.replace(s, node=pressed) if n in places else s for n, s in enumerate(made)]


@pytest.fixture
def record(tmp_path):
    def write(made, name="node.rec"):
        recorder = Recorder(str(tmp_path / name), overwrite=True)
        for sample in made:
            recorder.add(sample)
        recorder.close()
        return tmp_path / name

    return write


@pytest.fixture(scope="module")
def staged():
    return Staged(FIXTURES / "recordings/mishaps")


class TestOnTheRecordingOfAGuest(Checks):
    pass


def test_an_oom_on_one_memory_node_has_no_suspect_where_its_holders_were_not_read():
    told = says("report", FIXTURES / "recordings/mishaps/numa.rec")
    assert "OOM on NUMA node 1 alone, not the whole machine: killed confined.service." in told
    assert "No suspect can be named." in told


def says(*arguments):
    return " ".join(run(*arguments).output.split())


def why(file, name="shop/db"):
    return answer("why", name, "--replay", file)["nodes"][0]


def thinned(made):
    timeline, thinner = Timeline(), Thinner()
    kept = [each for s in made for each in thinner.push(s, timeline.push(s), timeline.ledger)]
    return kept + thinner.finish()


@pytest.mark.parametrize("cores", [0, 3], ids=["all of it", "one thread of a busy pod"])
@pytest.mark.parametrize("keep", [list, thinned])
def test_a_hang_is_a_harm_that_is_counted_once(record, cores, keep):
    found = why(record(keep(node(60, cores))))
    (harm,) = found["harms"]
    assert (harm["cause"], harm["at"], harm["culprit"]) == ("hung", "/data", None)
    assert found["lost"]["hung"]["seconds"] == pytest.approx(60)


def phases(*parts):
    """Each part is so many seconds in which shop/db is "crowded", "calm" or "hung"."""

    def db(how, seconds):
        behind = {"pod/uid-other": 0.8} if how == "crowded" else None
        stuck = hangs(seconds) if how == "hung" else ()
        return pod("shop/db", 0.1, request=(0.5, 0), behind=behind, blocked=Blocked(), hangs=stuck)

    intervals = [
        [db(how, t), pod("shop/other", 1, blocked=Blocked())]
        for seconds, how in parts
        for t in range(5, seconds + 1, 5)
    ]
    return [structs.replace(s, **MEASURED) for s in samples(*intervals, seconds=5)]


@pytest.mark.parametrize("keep", [list, thinned])
def test_why_begins_with_a_hang_that_goes_on_and_not_with_a_worse_past(record, keep):
    past = [(120, "crowded"), (60, "calm")] * 3
    told = says("why", "shop/db", "--replay", record(keep(phases(*past, (30, "hung")))))
    assert "UTC: it was hung on /data for 30 s." in told
    assert "and that had not ended." in told
    assert "waiting for a frozen filesystem" in told
    assert "30 s hung" in told
    assert "hung, at worst" not in told


def test_why_begins_with_the_costliest_once_all_is_over(record):
    made = phases((120, "crowded"), (60, "calm"), (30, "hung"), (60, "calm"))
    told = says("why", "shop/db", "--replay", record(made))
    assert "UTC: it ran 9.0 times slower for 2 min," in told
    assert "had not ended" not in told


def test_a_slowdown_just_before_a_hang_does_not_lengthen_it(record):
    found = why(record(phases((20, "crowded"), (40, "hung"), (20, "calm"))))
    assert found["verdict"].startswith("it was hung on /data for 40 s.")


def test_nobody_holds_more_than_is_in_use(record):
    emptier = structs.replace(INSTANCES, used=120, holders={"pod/uid-other": 128})
    assert "Held by shop/other (120)." in says("report", record(node(tables=(emptier,))))


def test_a_nodes_story_has_the_advice_for_a_daemon_that_is_hung_and_not_gone(record):
    hung = Outage(role="runtime", name="containerd", state="hung", since=START)
    told = says("why", "node/node1", "--replay", record(node(outages=(hung,))))
    assert "Do: read the runtime's log on the node, look for a hung mount, and then" in told


def test_a_freeze_for_a_snapshot_is_no_harm(record):
    assert why(record(node(5)))["harms"] == []


def test_merged_samples_have_all_the_time_and_only_the_threads_that_are_still_stuck():
    (hang,) = merged(node(15)[1:]).consumers["pod/uid-db"].hangs
    assert (hang.threads, hang.seconds, hang.lost_us) == (0, 15, 15_000_000)


@pytest.mark.parametrize(
    ("made", "words"),
    [
        (node(90), "on /data (/dev/sdb), waiting for a frozen filesystem."),
        (node(tables=(INSTANCES,)), "128 of the 128 inotify instances of uid 0"),
        (node(tables=(INSTANCES,)), "Held by shop/other (108)."),
        (node(faults=(BROKEN,)), "The kernel logged I/O errors on nvme1n1."),
        (
            node(outages=(Outage(role="runtime", name="containerd", state="hung", since=START),)),
            "hung for",
        ),
        (tainted(), "DiskPressure, so the node"),
    ],
    ids=["hang", "shortage", "holder", "fault", "outage", "pressure"],
)
@pytest.mark.parametrize("keep", [list, thinned])
def test_every_view_tells_of_it(record, tmp_path, made, words, keep):
    file = record(keep(made))
    run("report", file, "--html", tmp_path / "page.html")
    assert words in (tmp_path / "page.html").read_text()
    for command in (
        ("report", file),
        ("report", file, "--all"),
        ("top", "--replay", file),
        ("why", "shop/db", "--replay", file),
    ):
        assert words in says(*command), command
    assert "nothing" not in why(file)["outcome"]


@pytest.mark.parametrize(
    ("made", "verdict", "words"),
    [
        (node(90), "harm", "hung on /data"),
        (node(tables=(INSTANCES,)), "shortage", "of uid 0 100% used, most by shop/other"),
        (node(faults=(BROKEN,)), "fault", "the kernel logged io-error on nvme1n1"),
        (tainted(range(3, 19)), "shortage", "tainted for DiskPressure"),
    ],
    ids=["hang", "shortage", "fault", "pressure"],
)
def test_the_nodes_story_and_its_row_tell_of_it(record, made, verdict, words):
    assert words in says("why", "node/node1", "--replay", record(made))
    state = state_of([*Timeline().reports(made)][-1])
    assert (state.verdict, words in what(state)) == (verdict, True)


@pytest.mark.parametrize("keep", [list, thinned])
def test_each_time_under_pressure_keeps_its_start_and_end(record, keep):
    made = tainted({3, 4, 5, 12, 13})
    spans = [(each["start"], each["end"]) for each in why(record(keep(made)))["pressures"]]
    assert spans == [(made[3].time, made[5].time), (made[12].time, made[13].time)]


def test_a_shortage_and_a_fault_are_announced_once():
    lines, timeline = [], Timeline()
    announcer = Announcer(lines.append, None)
    for report in timeline.reports(node(tables=(INSTANCES,), faults=(BROKEN,))):
        announcer.announce(report, timeline.ledger)
    assert [json.loads(line)["event"] for line in lines] == ["fault", "shortage"]


def test_another_pods_volume_and_a_table_with_room_are_no_trouble_of_this_pod(record):
    file = record(node(tables=(VOLUME, structs.replace(INSTANCES, used=110))))
    assert why(file)["verdict"] == "nothing on this node held it up."
    assert [each["at"] for each in why(file, "shop/other")["shortages"]] == ["shop/data"]


@pytest.mark.parametrize(
    ("fields", "blind"),
    [
        ({"sees_hangs": False}, ["hung"]),
        ({"faults": None}, ["faults"]),
        ({"missing": {"conntrack": ""}}, ["shortages"]),
        ({"missing": {"storage": ""}}, ["volumes"]),
        ({"missing": {"slab": ""}}, ["slab"]),
        ({"sees_silence": False}, ["outages"]),
        ({"problems": {"api-nodes": ""}}, ["outages"]),
        ({"losses": {"stall_insert": 1}}, ["losses"]),
        ({"tables": None}, ["memory.high", "shortages", "volumes"]),
    ],
)
def test_nothing_is_not_said_if_any_interval_lacks_a_measurement(record, fields, blind):
    made = node()
    made[5] = structs.replace(made[5], **fields)
    found = why(record(made))
    assert (found["outcome"], found["unmeasured"]) == ("nothing-measured", blind)


def disk(requests, each_ms):
    load, us = DiskLoad(requests, requests * 4096, 0), requests * each_ms * 1000
    done = load if each_ms else DiskLoad()
    return Disk(
        busy_us=min(us, 5_000_000), queued_us=us, completed=done, loads={"pod/uid-db": load}
    )


@pytest.mark.parametrize(
    ("used", "fields", "blind"),
    [
        (disk(500, 80), {"blocked": Blocked()}, ["async-io"]),
        (disk(500, 1), {"blocked": Blocked()}, []),
        (disk(500, 80), {"blocked": Blocked(io_us=40_000_000)}, []),
        (disk(500, 0), {"blocked": Blocked(io_us=4_000_000)}, ["disk-latency"]),
        (disk(1, 1), {"blocked": Blocked(), "memory": Memory(0, 0, 0, 0, swap=50 * MI)}, ["swap"]),
    ],
    ids=["nobody waits", "a quick disk", "its threads wait", "no statistics", "uncounted swap"],
)
def test_a_wait_for_io_that_cannot_be_seen_is_named(record, used, fields, blind):
    machine = structs.replace(MEASURED["machine"], disks={"sda": used})
    made = samples(*[[pod("shop/db", 0.1, **fields)]] * 4, seconds=5)
    found = why(record([structs.replace(s, **MEASURED | {"machine": machine}) for s in made]))
    assert found["unmeasured"] == blind
