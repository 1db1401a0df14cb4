import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.client import HTTPConnection
from unittest import mock
from urllib.request import urlopen

import pytest

from allocwatch.agent import server as module
from allocwatch.agent.history import History
from allocwatch.agent.routes import routes
from allocwatch.agent.server import Server
from allocwatch.agent.state import State
from allocwatch.model.errors import UserError
from allocwatch.model.timeline import Timeline
from tests.unit.samples import pod, samples
from tests.unit.store.support import serving


@pytest.fixture
def agent():
    state = State(5, "default")
    with Server("127.0.0.1:0", routes(state, History())) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()

        def status(path, **headers):
            connection = HTTPConnection(*server.server_address)
            connection.request("GET", path, headers=headers)
            with connection.getresponse() as response:
                return response.status

        yield state, status
        server.shutdown()


def publish(state):
    timeline = Timeline()
    for sample in samples([pod("a", 1)]):
        state.publish(sample, timeline.push(sample), timeline.ledger)


def test_probes_follow_the_sampling(agent):
    state, status = agent
    paths = ("/healthz", "/readyz", "/metrics")
    assert list(map(status, paths)) == [200, 503, 503]
    publish(state)
    assert list(map(status, paths)) == [200, 200, 200]
    later = mock.Mock(monotonic=lambda: 1e12)
    with mock.patch("allocwatch.agent.state.time", later):
        assert list(map(status, paths)) == [503, 503, 200]


def test_only_metrics_and_probes_answer_other_peers(agent):
    state, status = agent
    publish(state)
    with mock.patch.object(module, "is_loopback", lambda host: host == "localhost"):
        found = [
            status(p, Host="localhost")
            for p in ("/metrics", "/healthz", "/stream", "/history", "/x")
        ]
    assert found == [200, 200, 403, 403, 404]


def test_an_oversized_request_gets_no_answer(agent):
    with pytest.raises(ConnectionError):
        agent[1]("/healthz", Cookie="x" * 9000)
    assert agent[1]("/healthz", Cookie="x" * 4000) == 200


def test_a_connection_whose_thread_cannot_start_frees_its_place(agent):
    with mock.patch.object(threading.Thread, "start", side_effect=RuntimeError("no PID is left")):
        for _ in range(70):
            with pytest.raises(ConnectionError):
                agent[1]("/healthz")
    assert agent[1]("/healthz") == 200


@pytest.mark.parametrize("peers", [["127.0.0.1"], ["127.0.0.2", "127.0.0.3", "127.0.0.4"]])
def test_peers_that_hold_every_connection_do_not_shut_out_a_probe(peers):
    with serving(routes(State(5, "default"), History())) as address, ExitStack() as stack:
        host, port = address.split(":")
        for peer in peers * 70:
            stack.enter_context(socket.create_connection((host, port), source_address=(peer, 0)))
        with urlopen(f"http://{address}/healthz", timeout=5) as response:
            assert response.status == 200


def test_requests_for_history_take_turns():
    reading, most = [], []

    def older(*_):
        reading.append(1)
        time.sleep(0.02)
        most.append(len(reading))
        reading.pop()
        yield from ()

    def status(_):
        with urlopen(f"http://{address}/history") as response:
            return response.read() and response.status

    with serving(routes(State(5, "default"), History(older=older))) as address:
        assert set(ThreadPoolExecutor(30).map(status, range(30))) == {200}
    assert max(most) <= 3


def test_a_foreign_host_name_does_not_reach_the_stream(agent):
    assert agent[1]("/stream", Host="rebound.example") == 403


@pytest.mark.parametrize(
    ("host", "expected"),
    [
        *(("127.0.0.1", True), ("::1", True), ("::ffff:127.0.0.1", True)),
        *(("::ffff:192.0.2.1", False), ("127.0.0.6", False), ("::ffff:127.0.0.6", False)),
    ],
)
def test_loopback(host, expected):
    assert module.is_loopback(host) is expected


@pytest.mark.parametrize("listen", ["9753", "localhost:", "localhost:99999", "localhost:http"])
def test_a_bad_address_is_refused(listen):
    with pytest.raises(UserError, match="HOST:PORT"):
        Server(listen, {})
