"""An agent's history in a real S3 server, which the agent may only write to."""

import json
import threading
import time

import pytest
from msgspec.structs import replace

from allocwatch.agent import archiver as archivers
from allocwatch.store import bucket, places
from allocwatch.store.bucket import Bucket
from allocwatch.store.folder import Folder
from tests.kernel.commands import until
from tests.testbed.object_store import BUCKET, down, object_store
from tests.unit.agent.support import FedAgent, ending_at, leak
from tests.unit.store.support import refusal, run, unpacked

LEAK = ending_at(int(time.time()) - 300, leak())


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with object_store(tmp_path_factory.mktemp("s3")) as found:
        yield found


@pytest.fixture
def url(request):
    return f"s3://{BUCKET}/{request.node.originalname}"


@pytest.fixture
def become(store, monkeypatch):
    def become(who, port=None):
        for name, value in store.environment(who, port).items():
            monkeypatch.setenv(name, value)

    become("reader")
    monkeypatch.setattr(archivers, "ROUND_SECONDS", 0.05)
    monkeypatch.setattr(archivers, "_LONGEST_PAUSE_SECONDS", 0.2)
    return become


@pytest.fixture
def agent(become, url, tmp_path):
    """It is closed only after the test, as if its node had lost power."""
    made = []

    def start(who="writer", port=None):
        become(who, port)
        made.append(FedAgent(tmp_path / "state", Bucket(url, retries=0)))
        become("reader")
        return made[-1]

    yield start
    for each in made:
        each.close()


def archived(url):
    result = run("record", "-", "--archive", url, "--on", "node1", code=None)
    return unpacked(result.stdout_bytes) if result.stdout_bytes else []


def all_but_the_last_ten_seconds(url, of=LEAK):
    return (found := archived(url)) == of[: len(found)] and len(found) >= len(of) - 2


def test_a_node_that_loses_power_leaves_its_last_seconds(agent, url):
    node = agent()
    node.feed(LEAK)
    until(lambda: all_but_the_last_ten_seconds(url))
    assert not node.archiver.problems
    there = ("--archive", url, "--on", "node1")
    assert json.loads(run("report", *there, "-o", "json").stdout)["end"] >= LEAK[-3].time
    assert "shop/import-1" in run("top", "--replay", f"{url}/node1", "--since", "10s").stdout
    assert "node1" in run("recommend", *there, "--min-duration", 0, "-o", "json").stdout
    until(lambda: "fell silent" in run("why", "node/node1", "--archive", url, code=None).stdout)
    assert "Suspect: shop/import-1" in run("why", "node/node1", "--archive", url).stdout
    assert "1 node was lost" in run("review", "--archive", url).stdout
    assert "import-1 on node1" in run("why", "shop/import-1", "--archive", url).stdout
    assert "holds no history" in refusal("report", "--archive", url, "--on", "node2")


def test_a_node_that_recovers_and_so_sends_less_is_not_taken_for_lost(agent, url):
    some = leak(calm=20)
    calm = [
        replace(some[0], time=some[-1].time + 5 * n, monotonic=some[-1].monotonic + 5 * n)
        for n in range(1, 50)
    ]
    calm = [replace(each, consumers={}) for each in calm]
    agent().feed(ending_at(int(time.time()) - 30, some + calm))

    def state():
        said = run("why", "node/node1", "--archive", url, "-o", "json", code=None).stdout
        return said and json.loads(said)["end"] > time.time() - 200 and json.loads(said)["ends"]

    assert [(each["state"], each["trouble"]) for each in until(state)] == [("recent", None)]


def test_a_hung_disk_does_not_keep_the_last_minutes_from_the_archive(agent, url, monkeypatch):
    answer = threading.Event()
    monkeypatch.setattr(Folder, "sync", lambda _: answer.wait())
    try:
        agent().feed(LEAK)
        until(lambda: [each for each in archived(url) if each.time >= LEAK[-3].time])
        assert LEAK[-40] in archived(url)
    finally:
        answer.set()


def test_a_disk_that_catches_up_does_not_hide_what_went_up_meanwhile(agent, url, monkeypatch):
    """The last minutes go up under the name of a file that then ends before them."""
    answer, append = threading.Event(), Folder.append

    def late(folder, entry):
        if entry.stamp.time >= LEAK[300].time:
            answer.wait()
        append(folder, entry)

    monkeypatch.setattr(Folder, "append", late)
    node = agent()
    try:
        node.feed(LEAK)
        until(lambda: [each for each in archived(url) if each.time >= LEAK[-3].time])
    finally:
        answer.set()
    until(lambda: sum("-whole." in name for name in places.files(Bucket(url) / "node1")) == 3)
    assert all_but_the_last_ten_seconds(url)
    assert "shop/import-1" in run("top", "--replay", f"{url}/node1", "--since", "10s").stdout


def test_a_finished_file_goes_up_once(agent, url, monkeypatch):
    written, write = [], Bucket.write
    monkeypatch.setattr(Bucket, "write", lambda *a: write(*a) or written.append(a[1]))
    for some in (LEAK[:200], LEAK[200:300]):
        node = agent()
        node.feed(some)
        node.close()
    finished = [name for name in written if name[0] == "0" and "open" not in name]
    assert len(finished) == len(set(finished)) >= 6
    assert archived(url) == LEAK[:300]


def test_a_store_that_was_down_for_half_an_hour_of_samples_is_caught_up_with(agent, store, url):
    with down(store) as (port, come_back):
        node = agent(port=port)
        node.feed(LEAK)
        assert "cannot be reached" in until(lambda: node.archiver.problems)["archive"]
        come_back()
        until(lambda: all_but_the_last_ten_seconds(url) and not node.archiver.problems)
        assert node.recorder.dropped == 0


def test_a_store_that_does_not_answer_holds_nobody_up(agent, store, url, monkeypatch):
    monkeypatch.setattr(bucket, "SILENT_SECONDS", 2)
    with store.frozen():
        node = agent()
        node.feed(LEAK)
        assert "does not answer in time" in until(lambda: node.archiver.problems)["archive"]
        assert "does not answer in time" in refusal("report", f"{url}/node1")
    monkeypatch.setattr(bucket, "SILENT_SECONDS", 10)
    until(lambda: all_but_the_last_ten_seconds(url) and not node.archiver.problems)


@pytest.mark.parametrize("who", ["reader", "stranger"])
def test_a_refusal_is_a_problem_that_names_no_credential(agent, become, url, who):
    node = agent(who)
    node.feed(LEAK[:5])
    said = until(lambda: node.archiver.problems)["archive"]
    become("stranger")
    for text in (said, refusal("report", f"{url}/node1")):
        assert "refuses the credentials" in text
        assert not any(word in text for word in ("READER", "STRANGER", "SECRET"))


@pytest.mark.parametrize(
    "bad", ["s3://key:SECRET@bucket/x", "s3://bucket/x?token=SECRET", "ftp://SECRET", "s3://a/../b"]
)
def test_a_bad_url_is_refused_and_not_repeated(become, bad, tmp_path):
    for command in (("report", bad), ("serve", "--state-dir", tmp_path, "--archive", bad)):
        said = refusal(*command)
        assert "s3://BUCKET/PREFIX" in said
        assert "SECRET" not in said
