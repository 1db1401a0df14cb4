"""`review` and `why node/NAME`, on what agents left behind."""

import json
import shutil
import time
from pathlib import Path

import pytest
from msgspec.structs import replace

from allocwatch.model.samples.incident import Incident, Process
from allocwatch.model.samples.sample import Outage
from allocwatch.model.summary.digest import Happening
from allocwatch.model.summary.node_story import gravest
from allocwatch.store import digests
from tests.kernel.commands import until
from tests.testbed.simulated_fleet import CALM, HURT
from tests.unit.agent.support import FedAgent, ending_at, leak
from tests.unit.samples import node, pod, samples
from tests.unit.store.support import (
    DEMO_V1,
    NASTY,
    is_plain,
    refusal,
    run,
    saved,
    serving,
    unpacked,
)

NOW = float(int(time.time()))
RECORDINGS = Path(DEMO_V1).parent


def scene(name, *intervals, **last):
    return samples(*intervals, seconds=5, info=node(name=name), **last)


def crowded(name):
    return scene(name, *[CALM[:3]] * 6, *[HURT] * 24, *[CALM[:3]] * 40)


def killed(name, victim):
    process = Process(pid=7, comm="secret-job", **victim.who.identity())
    made = scene(name, *[[victim]] * 4)
    kill = Incident(kind="oom", time=NOW - 10, scope="container", victims=(process,))
    return [*made[:-1], replace(made[-1], incidents=(kill,))]


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    root = tmp_path_factory.mktemp("archive")
    for name, some, ago, stopped in (
        ("lost", leak("lost", calm=70), 3600, False),
        ("hurt-1", crowded("hurt-1"), 5, False),
        ("hurt-2", crowded("hurt-2"), 7200, True),
        ("scaled-down", scene("scaled-down", *[CALM[:3]] * 5), 7200, False),
        ("small", killed("small", pod("shop/tight", 0.1)), 5, False),
        ("last-month", crowded("last-month"), 30 * 86400, False),
    ):
        FedAgent(root / name).feed(ending_at(NOW - ago, some)).close(stopped)
    return root


def test_review_ranks_the_fleets_week(archive):
    found = json.loads(run("review", "--archive", archive, "-o", "json").stdout)
    assert (found["nodes"], found["ended_calm"], found["unanswered"]) == (5, ["scaled-down"], {})
    assert [(each["node"], each["state"]) for each in found["lost"]] == [("lost", "silent")]
    leaker, hog = found["culprits"]
    assert (leaker["who"]["workload"], leaker["nodes_lost"]) == ("Deployment/import", 1)
    assert (hog["who"]["workload"], hog["nodes"]) == ("Deployment/cruncher", ["hurt-1", "hurt-2"])
    victims = {each["who"]["name"]: (each["kills"], each["seconds"]) for each in found["victims"]}
    assert victims == {"tight": (1, 0), "checkout": (0, 240)}
    assert hog["seconds"] == 240
    assert [each["who"]["name"][:6] for each in found["changes"]][:2] == ["import", "tight"]
    assert all(each["advice"] for each in found["changes"])


def test_a_period_leaves_out_what_lies_outside_it(archive):
    found = json.loads(run("review", "--archive", archive, "--since", "30m", "-o", "json").stdout)
    assert (found["nodes"], found["lost"]) == (2, [])
    assert [each["nodes"] for each in found["culprits"]] == [["hurt-1"]]


def test_a_node_that_cannot_be_read_is_listed_as_that(archive, tmp_path):
    copy = shutil.copytree(archive, tmp_path / "copy")
    for file in (copy / "hurt-1" / digests.FOLDER).iterdir():
        file.write_bytes(file.read_bytes()[:50])
    (copy / "empty").mkdir()
    text = run("review", "--archive", copy).stdout
    assert "Nothing is known of 2 nodes" in text
    assert "is damaged" in text.partition("did not answer:")[2]


def test_why_node_tells_how_it_ended_the_suspect_and_the_change(archive):
    text = run("why", "node/lost", "--archive", archive).stdout
    assert "lost fell silent after" in text
    assert "Suspect: shop/import-1, which grew by 2.10Gi" in text
    for each in (text, run("review", "--archive", archive).stdout):
        assert each.count("kubectl -n shop set resources deployment/import") == 1
        assert each.count("a memory request") == 1


@pytest.mark.parametrize(
    ("name", "state"), [("hurt-1", "recent"), ("hurt-2", "stopped"), ("scaled-down", "silent")]
)
def test_other_ends_blame_nobody_for_them(archive, name, state):
    found = json.loads(run("why", f"node/{name}", "--archive", archive, "-o", "json").stdout)
    assert [(each["state"], each["trouble"]) for each in found["ends"]] == [(state, None)]


def test_a_pod_is_found_in_the_archive_without_its_node(archive):
    def nodes(*arguments):
        found = json.loads(run("why", *arguments, "--archive", archive, "-o", "json").stdout)
        return sorted(each["node"] for each in found["nodes"])

    assert nodes("shop/import-1") == ["lost"]
    assert nodes("shop/checkout") == ["hurt-1"]
    assert nodes("shop/checkout", "--since", "1d") == ["hurt-1", "hurt-2"]
    assert "is on no node" in refusal("why", "shop/nothing", "--archive", archive)


def test_a_reset_is_told_with_the_minutes_that_its_digest_lacked(tmp_path):
    last = ending_at(NOW - 600, leak(calm=70))
    first = FedAgent(tmp_path).feed(last[:20])
    until(lambda: first.recorder.kept)
    first.indexer.close(stopped=False)
    first.feed(last[20:]).recorder.close(stopped=False)
    second = FedAgent(tmp_path)
    again = ending_at(NOW, scene("node1", *[CALM[:3]] * 5), booted=NOW - 100)
    second.feed(again[:2])
    until(lambda: second.recorder.kept)
    second.feed(again[2:])
    until(lambda: len(digests.names(tmp_path)) == 3)
    with serving(second.routes) as address:
        text = run("why", "node/node1", "--connect", address).stdout
        assert "and not on node2" in refusal("why", "node/node2", "--connect", address)
    second.close()
    assert "node1 was reset after" in text
    assert "Suspect: shop/import-1" in text
    assert "node1 is running" in text


def test_the_public_digest_names_no_process_and_no_pod_that_was_not_involved(tmp_path):
    made = killed("node1", pod("shop/tight", 0.1))
    other = pod("bank/bystander", 0.1)
    made = [replace(each, consumers=each.consumers | {other.who.key: other}) for each in made]
    agent = FedAgent(tmp_path).feed(made)
    sent = b"".join(digests.frames(b"".join(agent.routes["/digests"].answer({}).body)))
    agent.close()
    assert b"tight" in sent
    assert b"bystander" not in sent
    assert b"secret-job" not in sent


@pytest.mark.parametrize(
    ("recording", "private"),
    [
        ("leaks.rec", ("shipper", "compactor", "memcache", "orders.csv", ".raw")),
        ("mishaps/mishaps.rec", ("python3",)),
    ],
)
def test_no_public_route_names_a_real_nodes_processes_or_files(tmp_path, recording, private):
    some = unpacked((RECORDINGS / recording).read_bytes())
    agent, served = FedAgent(tmp_path), b""
    for sample in some:
        agent.feed([sample])
        for route in (each for each in agent.routes.values() if each.public):
            body = route.answer({}).body
            served += body if isinstance(body, bytes) else b"".join(digests.frames(b"".join(body)))
    agent.close()
    assert b'"happenings"' in served
    assert [name for name in private if name in str(some)] == list(private)
    assert [name for name in private if name.encode() in served] == []


def test_a_pod_does_not_answer_for_the_one_that_it_replaced():
    day = RECORDINGS / "operator-day.rec"
    found = json.loads(run("why", "node/node1", "--replay", day, "-o", "json").stdout)
    low = [each for each in found["happenings"] if each["cause"] == "low" and "culprit" in each]
    grew = {each["culprit"]["name"]: each["grew"] // 2**20 for each in low}
    assert grew["api-9f94995b9-4p2lp"] > 700 > grew["api-9f94995b9-fsq94"]


def test_a_hogs_limit_is_not_credited_with_the_hogs_own_slowdown():
    found = json.loads(run("review", RECORDINGS / "operator-day.rec", "-o", "json").stdout)
    (change,), (hog,), (slowed,) = (
        [row for row in found[name] if row["who"]["workload"] == "Deployment/cruncher"]
        for name in ("changes", "culprits", "victims")
    )
    assert [each["field"] for each in change["changes"]] == ["limits.cpu"]
    assert change["example"]["victim"]["workload"] != "Deployment/cruncher"
    assert hog["seconds"] <= change["seconds"] != slowed["seconds"]


def test_a_node_whose_kubelet_is_down_is_not_only_said_to_be_running(tmp_path):
    some = ending_at(time.time(), scene("node1", *[CALM[:3]] * 6))
    down = (Outage(role="kubelet", name="kubelet.service", state="down", since=some[2].time),)
    agent = FedAgent(tmp_path).feed([*some[:3], *(replace(s, outages=down) for s in some[3:5])])
    with serving(agent.routes) as address:
        during = run("why", "node/node1", "--connect", address).stdout
        agent.feed(some[5:])
        after = run("why", "node/node1", "--connect", address).stdout
    agent.close()
    assert during.startswith("node1 is running. Its kubelet is down.")
    assert after.startswith("node1 is running. The gravest in that time: the kubelet was down")


@pytest.mark.parametrize(
    ("state", "start", "end", "seconds", "expected"),
    [
        ("down", 0, 5, 5, "harm"),
        ("restarted", 5, 35, 0, "harm"),
        ("down", 0, 60, 60, "outage"),
        ("down", 125, 130, 5, "outage"),
    ],
)
def test_only_a_restart_that_is_over_is_less_grave_than_a_hang(
    state, start, end, seconds, expected
):
    out = Happening(kind="outage", cause=state, start=start, end=end, seconds=seconds)
    hung = Happening(kind="harm", cause="hung", start=90, end=130, seconds=40)
    assert gravest([out, hung]).kind == expected


def test_names_stay_text(tmp_path):
    file = saved(tmp_path, killed("node1", pod(f"shop/{NASTY}".replace("</", "<"), 0.1)))
    assert is_plain(run("review", file).stdout + run("why", "node/node1", "--replay", file).stdout)
    page = run("review", file, "--html", "-").stdout
    assert "&lt;script&gt;" in page
    assert "<script" not in page


def test_what_is_no_archive_is_refused(archive):
    assert "is no archive" in refusal("review", "--archive", archive / "lost")
    assert "No such file" in refusal("review", "--archive", archive / "nowhere")
    assert "not the name of a node" in refusal("report", "--archive", archive, "--on", "../x")
    assert "needs the cluster" in refusal("review", "--archive", archive, "-l", "a=b")
