import http.client
import tracemalloc
from contextlib import closing

import pytest

from allocwatch.store.format import zstd
from allocwatch.store.reader import Reader
from tests.unit.samples import pod, samples
from tests.unit.store.support import agent, holding, unpacked

SAMPLES = samples(*([pod("shop/web", n % 7 / 10, n * 4096)] for n in range(400)), seconds=5)


@pytest.mark.parametrize("held", [0, 1, 59, 60, 61, 120, 130])
@pytest.mark.parametrize("seconds", [0, 7, 50, 300, 345, float("inf")])
def test_history_covers_the_time_asked_for_and_is_a_whole_recording(held, seconds):
    data = b"".join(holding(SAMPLES[:held]).recent(seconds))
    wanted = [s for s in SAMPLES[:held] if s.time + 5 > SAMPLES[held - 1].time - seconds]
    assert unpacked(data) == wanted
    assert zstd.decompress(data).count(b"\n") == 1 + len(wanted)


def test_the_oldest_samples_give_way_to_the_cap():
    data = b"".join(holding(SAMPLES, most_bytes=10_000).recent(float("inf")))
    kept = unpacked(data)
    assert len(data) < 10_100
    assert 60 < len(kept) < len(SAMPLES)
    assert kept == SAMPLES[-len(kept) :]


def test_stalled_clients_hold_up_nothing_and_memory_stays_level():
    history = holding(SAMPLES[:200], most_bytes=10_000)
    stalled = [history.follow(lambda: False), history.recent(1000)]
    assert all(next(client) and next(client) for client in stalled)
    tracemalloc.start()
    try:
        for sample in SAMPLES * 10:
            history.add(sample)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 100_000


def test_a_follower_that_falls_behind_is_dropped_and_never_shown_a_gap():
    history = holding(SAMPLES[:2])
    feed = iter(Reader(history.follow(lambda: False), "it"))
    assert next(feed) == SAMPLES[0]
    for sample in SAMPLES[2:50]:
        history.add(sample)
    assert list(feed) == []


def test_the_stream_ends_when_sampling_has_stalled():
    assert list(Reader(holding(SAMPLES[:2]).follow(lambda: True), "it")) == []


@pytest.mark.parametrize(
    ("path", "host", "status"),
    [
        ("/history", "localhost", 200),
        ("/stream", "localhost", 200),
        ("/history", "node.example", 403),
        ("/stream", "node.example", 403),
        ("/history?seconds=nan", "localhost", 400),
        ("/history?seconds=-1", "localhost", 400),
        ("/history?seconds=soon", "localhost", 400),
        ("/history?since=1&until=inf", "localhost", 200),
        ("/history?since=2&until=1", "localhost", 400),
        ("/history?since=nan", "localhost", 400),
    ],
)
def test_samples_go_to_loopback_alone(path, host, status):
    with (
        agent(holding(SAMPLES[:2])) as address,
        closing(http.client.HTTPConnection(address)) as connection,
    ):
        connection.request("GET", path, headers={"Host": host})
        with connection.getresponse() as response:
            assert response.status == status


def test_a_crowded_node_still_has_twenty_minutes_in_memory(monkeypatch):
    monkeypatch.setattr("allocwatch.agent.history.MIN_BYTES", 100)
    kept = unpacked(b"".join(holding(SAMPLES).recent(float("inf"))))
    assert 1200 <= kept[-1].time - kept[0].time < 1500
