"""Samples from a running agent."""

import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from urllib.parse import urlencode, urlsplit

import httpx2 as httpx
from msgspec import structs

from allocwatch.clients.kubectl import UnreachableError
from allocwatch.model.errors import UserError
from allocwatch.model.samples.sample import Sample
from allocwatch.store.format import CONTENT_TYPE
from allocwatch.store.ranges import Span
from allocwatch.store.reader import Reader

_PORT = 9753
#: An agent sends something every second, but a starving node can hold it up.
PATIENCE_SECONDS = 30
_LARGEST_ANSWER = 16 * 2**20
_FORWARD = f"kubectl port-forward -n NAMESPACE POD {_PORT}"


@contextmanager
def follow(url: str, stop: threading.Event, past: bool = False) -> Iterator[Iterator[Sample]]:
    """The agent's last two samples, and then each new one until `stop` is set.

    With `past`, what the agent's own verdict rests on comes first.
    """

    def samples(chunks: Iterator[bytes]) -> Iterator[Sample]:
        live = iter(Reader(chunks, f"the stream from {url}"))
        for first in islice(live, 1 if past else 0):
            with history(url, 0, stop, Span(first.time, first.time), past=True) as earlier:
                yield from (each for each in earlier if each.time < first.time)
            yield structs.replace(first, past=True)
        yield from live
        if not stop.is_set():
            raise _gone(url, "it closed the connection")

    with _get(url, "/stream", stop) as chunks:
        yield samples(chunks)


@contextmanager
def history(
    url: str,
    seconds: float,
    stop: threading.Event,
    span: Span | None = None,
    ended: Callable[[Reader], None] | None = None,
    past: bool = False,
    quick: bool = False,
) -> Iterator[Iterator[Sample]]:
    """What the agent holds of `span`, or else of the `seconds` up to its latest sample.

    `ended` gets the reader after its last sample, to see what was missing. With `past`, what a
    verdict on that time rests on comes first. If `quick`, a long span comes from the index.
    """
    if past and not span:
        # The agent's clock may differ from ours.
        with history(url, 0, stop) as latest:
            span = next((Span(each.time - seconds) for each in reversed(list(latest))), None)

    def samples(chunks: Iterator[bytes]) -> Iterator[Sample]:
        reader = Reader(chunks, f"the history from {url}")
        reader.since = asked.since if past and asked else reader.since
        yield from reader
        if reader.cut_off and not stop.is_set():
            raise _gone(url, "it closed the connection")
        if ended:
            ended(reader)

    asked, span = span, span.with_past() if past and span else span
    query = f"since={span.since:f}&until={span.until:f}" if span else f"seconds={seconds:f}"
    with _get(url, f"/history?{query}{'&index=1' * quick}", stop) as chunks:
        yield samples(chunks)


def fetch(url: str, path: str, query: dict[str, float]) -> bytes:
    body = bytearray()
    with _get(url, f"{path}?{urlencode(query)}", threading.Event()) as chunks:
        for chunk in chunks:
            body += chunk
            if len(body) > _LARGEST_ANSWER:
                raise UserError(f"The agent at {url} sends too large an answer.")
    return bytes(body)


def _gone(url: str, why: object) -> UserError:
    return UserError(
        f"The agent at {url} went away: {why}. Check its pod and the port-forward, "
        "and connect again."
    )


def _address(url: str) -> httpx.URL:
    text = url.strip()
    text = f":{text}" if text.isdecimal() else text
    with suppress(ValueError, httpx.InvalidURL):
        parts = urlsplit(text if "://" in text else f"http://{text}")
        if text and parts.scheme == "http" and not parts.username and " " not in parts.netloc:
            return httpx.URL(
                scheme="http", host=parts.hostname or "localhost", port=parts.port or _PORT
            )
    raise UserError(f"--connect {url}: give HOST:PORT or an http:// URL, such as localhost:{_PORT}")


@contextmanager
def _get(url: str, path: str, stop: threading.Event) -> Iterator[Iterator[bytes]]:
    # No proxy is ever used: an agent gives its samples to loopback alone.
    with httpx.Client(base_url=_address(url), timeout=PATIENCE_SECONDS, trust_env=False) as client:
        try:
            response = client.send(client.build_request("GET", path), stream=True)
        except (httpx.HTTPError, UnicodeError) as error:
            raise UnreachableError(
                f"No agent answers at {url}: {str(error).rstrip('.')[:100]}. "
                f"Start `allocwatch serve`, or run `{_FORWARD}`."
            ) from error
        try:
            _check(url, response)
            yield _chunks(url, response, stop)
        finally:
            # Closing alone would not wake another thread that is still reading.
            with suppress(OSError):
                channel = response.extensions["network_stream"].get_extra_info("socket")
                channel.shutdown(socket.SHUT_RDWR)


def _check(url: str, response: httpx.Response) -> None:
    status = response.status_code
    if status == httpx.codes.FORBIDDEN:
        raise UserError(
            f"{url} refuses: an agent gives samples to loopback only. "
            f"Run `{_FORWARD}`, and connect to localhost:{_PORT}."
        )
    ours = response.headers.get("Server") == "allocwatch"
    if ours and status == httpx.codes.NOT_FOUND and "/digests" in response.url.path:
        raise UserError(f"The agent at {url} is of an earlier release. Upgrade it.")
    if ours and status == httpx.codes.SERVICE_UNAVAILABLE:
        raise UserError(f"The agent at {url} is busy with other requests for history. Try again.")
    if status != httpx.codes.OK or response.headers.get("Content-Type") != CONTENT_TYPE:
        raise UserError(
            f"{url} is not an allocwatch agent: it answers with status {status} and "
            f"no samples. Check the port; an agent's is {_PORT} by default."
        )


def _chunks(url: str, response: httpx.Response, stop: threading.Event) -> Iterator[bytes]:
    try:
        for chunk in response.iter_bytes():
            yield chunk
            if stop.is_set():
                return
    except httpx.TimeoutException as error:
        raise _gone(url, f"it has sent nothing for {PATIENCE_SECONDS} s") from error
    except httpx.HTTPError as error:
        if not stop.is_set():
            raise _gone(url, "the answer broke off") from error
