"""The agents' public routes, through the API server's proxy. That needs no kubelet."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from itertools import islice
from typing import TypeVar

import httpx2 as httpx

from allocwatch.clients.cluster import Agent, Cluster
from allocwatch.clients.kubectl import forbidden

T = TypeVar("T")
_AT_ONCE = 32
PATIENCE_SECONDS = 5
_LARGEST_ANSWER = 16 * 2**20


class SilentError(Exception):
    """Its text follows the node's name and a colon."""


class NoAgentError(SilentError):
    pass


class PodProxy:
    def __init__(self, agents: dict[str, Agent], client: httpx.Client, route: str) -> None:
        self._agents, self._client, self._route = agents, client, route

    def get(self, node: str, **query: float) -> tuple[httpx.Headers, bytes]:
        if not (agent := self._agents.get(node)):
            raise NoAgentError("no agent's pod is on it")
        if agent.state != "Running":
            raise SilentError(f"its pod is {agent.state}")
        pod = f"/api/v1/namespaces/{agent.namespace}/pods/{agent.pod}:{agent.port}"
        try:
            response, body = self._fetch(f"{pod}/proxy/{self._route}", query)
        except httpx.TimeoutException as error:
            raise SilentError(f"no answer in {PATIENCE_SECONDS} s") from error
        except httpx.HTTPError as error:
            raise SilentError("its answer broke off") from error
        if (status := response.status_code) == 200:
            return response.headers, body
        text = body.decode(errors="replace")
        if status == 403 and (refusal := forbidden(f"read the agents' {self._route}", text)):
            raise refusal
        raise SilentError(_reason(status, text))

    def _fetch(self, path: str, query: dict[str, float]) -> tuple[httpx.Response, bytes]:
        deadline, body = time.monotonic() + PATIENCE_SECONDS, bytearray()
        with self._client.stream("GET", path, params=query) as response:
            for chunk in response.iter_bytes():
                body += chunk
                if len(body) > _LARGEST_ANSWER:
                    raise httpx.ReadError("too long")
                if time.monotonic() > deadline:
                    raise httpx.ReadTimeout("too slow")
        return response, bytes(body)


@contextmanager
def pod_proxy(cluster: Cluster, route: str) -> Iterator[PodProxy]:
    """One kubectl for all nodes, where a port-forward would take one for each."""
    agents = cluster.agents
    with (
        cluster.kubectl.proxy(rf"^/api/v1/namespaces/[^/]+/pods/[^/]+/proxy/{route}$") as socket,
        httpx.Client(
            transport=httpx.HTTPTransport(uds=socket),
            base_url="http://localhost",
            timeout=PATIENCE_SECONDS,
            trust_env=False,
        ) as client,
    ):
        yield PodProxy(agents, client, route)


def for_each(nodes: Sequence[str], ask: Callable[[str], T]) -> Iterator[tuple[str, Future[T]]]:
    """Many at once, as they finish. No more are begun until those have been taken."""
    pool, waiting = ThreadPoolExecutor(_AT_ONCE), iter(nodes)
    asked: dict[Future[T], str] = {}
    try:
        while True:
            asked |= {pool.submit(ask, n): n for n in islice(waiting, _AT_ONCE - len(asked))}
            if not asked:
                return
            for each in wait(asked, return_when=FIRST_COMPLETED).done:
                yield asked.pop(each), each
    finally:
        pool.shutdown(cancel_futures=True)


def _reason(status: int, text: str) -> str:
    if "error trying to reach service" in text:
        return "the API server cannot connect to it"
    if status == 404 and "/metrics" in text:
        return "its agent is of an earlier release"
    return "it has measured nothing yet" if "no interval" in text else f"status {status}"
