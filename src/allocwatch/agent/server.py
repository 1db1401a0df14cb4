"""The agent's HTTP server: a bounded number of threads, none of which waits long for a client.

waitress and cheroot limit connections only in all, so one peer could shut out the probes.
"""

import io
import re
import socket
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

from allocwatch.kernel.files import allow_descriptors
from allocwatch.model.errors import UserError

#: At either limit an old connection makes way, so that nobody can shut out the kubelet's probes.
_MAX_CONNECTIONS_PER_PEER = 64
_MAX_CONNECTIONS = 192
#: Those that were told to make way, and whose threads have yet to notice.
_MAX_LEAVING = 16
#: Every connection, and what measuring needs beside them.
_MIN_OPEN_FILES = _MAX_CONNECTIONS + 64
_ACCEPT_PAUSE_SECONDS = 0.1
_CLIENT_TIMEOUT_SECONDS = 10
_TURN_SECONDS = 20
_MAX_REQUEST_BYTES = 8192
PEER = ":peer"
_END_OF_HEAD = re.compile(rb"\n\r?\n")


class Answer(NamedTuple):
    #: Chunks that are not bytes yet are sent as they come.
    body: bytes | Iterable[bytes]
    content_type: str = "text/plain; charset=utf-8"
    status: HTTPStatus = HTTPStatus.OK


class Route(NamedTuple):
    #: Takes the query's parameters, and the client's address as PEER.
    #: A UserError becomes status 400.
    answer: Callable[[Mapping[str, str]], Answer]
    #: Whether peers other than loopback may ask.
    public: bool = False
    #: For answers that take much memory: a request waits for its turn, and holds it to the end.
    turns: threading.Semaphore | None = None


def parse_address(listen: str) -> tuple[str, int]:
    host, colon, port = listen.rpartition(":")
    if not (colon and port.isascii() and port.isdecimal() and len(port) <= 5 and int(port) < 2**16):
        raise UserError(
            f"--listen {listen}: give HOST:PORT, such as 127.0.0.1:9753, or :9753 for all"
        )
    return host.strip("[]"), int(port)


def is_loopback(host: str) -> bool:
    """Not all of 127.0.0.0/8: Istio's sidecar passes on anyone's requests from 127.0.0.6."""
    return host in ("localhost", "127.0.0.1", "::1", "::ffff:127.0.0.1")


class Server(ThreadingTCPServer):
    """Listens from the start, and answers once `serve_forever` runs."""

    daemon_threads = True
    block_on_close = False
    allow_reuse_address = True
    request_queue_size = 128

    def __init__(self, listen: str, routes: Mapping[str, Route]) -> None:
        host, port = parse_address(listen)
        if (limit := allow_descriptors(_MIN_OPEN_FILES)) < _MIN_OPEN_FILES:
            raise UserError(
                f"The agent needs {_MIN_OPEN_FILES} open files, but its limit is {limit}. "
                "Raise it with ulimit -n, or LimitNOFILE= in its unit."
            )
        self.routes = routes
        #: The oldest first, each with its peer.
        self._connections: dict[socket.socket, str] = {}
        self._leaving: set[socket.socket] = set()
        #: Those that get samples, which only loopback can ask for. They never make way.
        self.private: set[socket.socket] = set()
        self._counting = threading.Condition()
        if ":" in host or (not host and socket.has_dualstack_ipv6()):
            self.address_family = socket.AF_INET6
        try:
            super().__init__((host, port), _Handler)
        except (OSError, UnicodeError, TypeError) as error:
            reason = getattr(error, "strerror", None) or error
            raise UserError(
                f"cannot listen on {listen}: {reason}; choose another --listen"
            ) from error

    def server_bind(self) -> None:
        if self.address_family == socket.AF_INET6:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        super().server_bind()

    def get_request(self) -> tuple[socket.socket, Any]:
        try:
            return super().get_request()
        except OSError:
            # With no descriptor free the client stays queued, and the loop would spin on it.
            time.sleep(_ACCEPT_PAUSE_SECONDS)
            raise

    def verify_request(self, request: Any, client_address: Any) -> bool:
        peer = client_address[0]
        with self._counting:
            peers = Counter(self._connections.values())
            own = peers[peer] >= _MAX_CONNECTIONS_PER_PEER
            if own or peers.total() >= _MAX_CONNECTIONS:
                crowding = [peer] if own else [each for each, _ in peers.most_common()]
                if not any(map(self._make_way, crowding)):
                    return False
            self._connections[request] = peer
            return True

    def _make_way(self, peer: str) -> bool:
        own = (each for each, its in self._connections.items() if its == peer)
        oldest = next((each for each in own if each not in self.private), None)
        if oldest is None or not self._counting.wait_for(
            lambda: len(self._leaving) < _MAX_LEAVING, _ACCEPT_PAUSE_SECONDS
        ):
            return False
        if self._connections.pop(oldest, None):
            self._leaving.add(oldest)
            with suppress(OSError):
                oldest.shutdown(socket.SHUT_RDWR)
        return True

    def close_request(self, request: Any) -> None:
        """Called for every connection, also one whose thread could not start."""
        with self._counting:
            self._connections.pop(request, None)
            self._leaving.discard(request)
            self.private.discard(request)
            self._counting.notify()
        super().close_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # A client that went away is no news.
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = _CLIENT_TIMEOUT_SECONDS

    def setup(self) -> None:
        """Take the whole request first, so that a client can neither trickle nor heap it up."""
        super().setup()
        head, deadline = b"", time.monotonic() + _CLIENT_TIMEOUT_SECONDS
        while not _END_OF_HEAD.search(head):
            more = self.connection.recv(_MAX_REQUEST_BYTES - len(head))
            if not more or time.monotonic() > deadline:
                head = b""
                break
            head += more
        self.rfile.close()
        self.rfile = io.BytesIO(head)

    def version_string(self) -> str:
        return "allocwatch"

    def log_message(self, format: str, *args: Any) -> None:
        """Standard error is for what an operator must read."""

    def do_GET(self) -> None:
        with ExitStack() as held:
            body, content_type, status = self._answer(held)
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            if isinstance(body, bytes):
                self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            for chunk in [body] if isinstance(body, bytes) else body:
                self.wfile.write(chunk)

    def _answer(self, held: ExitStack) -> Answer:
        try:
            url = urlsplit(self.path)
            route = self.server.routes.get(url.path)
            if route is None:
                known = " ".join(self.server.routes)
                return Answer(f"Not found. Try: {known}\n".encode(), status=HTTPStatus.NOT_FOUND)
            # The Host header keeps out a web page whose name was pointed at 127.0.0.1.
            named = urlsplit("//" + self.headers.get("Host", "localhost")).hostname or ""
            if not (route.public or (is_loopback(self.client_address[0]) and is_loopback(named))):
                text = b"This answers on loopback only. Use kubectl port-forward or exec.\n"
                return Answer(text, status=HTTPStatus.FORBIDDEN)
            if not route.public:
                self.server.private.add(self.connection)
            if route.turns:
                if not route.turns.acquire(timeout=_TURN_SECONDS):
                    text = b"It is busy with other requests for its history. Try again.\n"
                    return Answer(text, status=HTTPStatus.SERVICE_UNAVAILABLE)
                held.callback(route.turns.release)
            return route.answer(dict(parse_qsl(url.query)) | {PEER: self.client_address[0]})
        except (UserError, ValueError) as error:
            return Answer(f"{error}\n".encode(), status=HTTPStatus.BAD_REQUEST)
