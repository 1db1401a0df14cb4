"""Every node's state, from the agents themselves or from Prometheus."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from email.utils import parsedate_to_datetime

import httpx2 as httpx
from prometheus_client.parser import text_string_to_metric_families

from allocwatch.clients.cluster import Agent, Cluster
from allocwatch.clients.kubectl import forbidden
from allocwatch.clients.prometheus import Prometheus, Series
from allocwatch.model.errors import UserError
from allocwatch.model.summary.node_state import CLOCK, METRICS, NodeState, Reading, node_state

_PREFIX = "allocwatch_"
_WANTED = tuple(f"{_PREFIX}{name}{{" for name in METRICS)
_AT_ONCE = 32
PATIENCE_SECONDS = 5
_LARGEST_ANSWER = 16 * 2**20
_PATHS = r"^/api/v1/namespaces/[^/]+/pods/[^/]+/proxy/metrics$"


def from_agents(
    cluster: Cluster, nodes: Sequence[str], step: Callable[[int], None]
) -> list[NodeState]:
    """Through the pods' proxy, since a port-forward for each would be a kubectl for each."""
    agents, states = cluster.agents, []
    with (
        cluster.kubectl.proxy(_PATHS) as socket,
        httpx.Client(
            transport=httpx.HTTPTransport(uds=socket),
            base_url="http://localhost",
            timeout=PATIENCE_SECONDS,
            trust_env=False,
        ) as client,
    ):
        pool = ThreadPoolExecutor(_AT_ONCE)
        try:
            asked = [pool.submit(_ask, client, node, agents.get(node)) for node in nodes]
            for each in as_completed(asked):
                states.append(each.result())
                step(1)
        finally:
            pool.shutdown(cancel_futures=True)
    return states


def _ask(client: httpx.Client, node: str, agent: Agent | None) -> NodeState:
    def silent(reason: str) -> NodeState:
        return NodeState(node=node, verdict="silent", reason=reason)

    if agent is None:
        return NodeState(node=node, verdict="no-agent", reason="no agent's pod is on it")
    if agent.state != "Running":
        return silent(f"its pod is {agent.state}")
    path = f"/api/v1/namespaces/{agent.namespace}/pods/{agent.pod}:{agent.port}/proxy/metrics"
    try:
        response, text = _get(client, path)
    except httpx.TimeoutException:
        return silent(f"no answer in {PATIENCE_SECONDS} s")
    except httpx.HTTPError:
        return silent("its answer broke off")
    if response.status_code == 403 and (refusal := forbidden("read the agents' metrics", text)):
        raise refusal
    if response.status_code != 200:
        return silent(_reason(response.status_code, text))
    try:
        return node_state(node, list(readings(text)), _date(response))
    except ValueError:
        return silent("its answer is not metrics")


def _get(client: httpx.Client, path: str) -> tuple[httpx.Response, str]:
    deadline, body = time.monotonic() + PATIENCE_SECONDS, bytearray()
    with client.stream("GET", path) as response:
        for chunk in response.iter_bytes():
            body += chunk
            if len(body) > _LARGEST_ANSWER:
                raise httpx.ReadError("too long")
            if time.monotonic() > deadline:
                raise httpx.ReadTimeout("too slow")
    return response, body.decode(errors="replace")


def _reason(status: int, text: str) -> str:
    if "error trying to reach service" in text:
        return "the API server cannot connect to it"
    return "it has measured nothing yet" if "no interval" in text else f"status {status}"


def readings(text: str) -> Iterator[Reading]:
    # Parsing is slow, and most series are not needed.
    wanted = "\n".join(line for line in text.split("\n") if line.startswith(_WANTED))
    for family in text_string_to_metric_families(wanted):
        for sample in family.samples:
            if math.isfinite(sample.value):
                yield Reading(sample.name.removeprefix(_PREFIX), sample.labels, sample.value)


def _date(response: httpx.Response) -> float:
    """The agent's own clock, so that a laptop's cannot make it look stale."""
    with suppress(ValueError):
        return parsedate_to_datetime(response.headers.get("Date", "")).timestamp()
    return time.time()


def from_prometheus(server: Prometheus, selector: str = "") -> list[NodeState]:
    """`selector` holds the user's own label matchers. No name from a node enters a query."""
    now, matchers = time.time(), selector.strip().removeprefix("{").removesuffix("}").strip(" ,")
    found: dict[tuple[str, str], list[Reading]] = defaultdict(list)
    for metric in METRICS:
        for series in server.at(_query(metric, matchers), now):
            if series.value and math.isfinite(value := float(series.value[1])):
                found[_place(series, "node")].append(Reading(metric, series.metric, value))
    # The chart's PodMonitor, and the scrape config in the docs, put the node into `instance`.
    up = f'max by (cluster, instance) (up{{job="allocwatch",{matchers}}}) == 0'
    down = {_place(series, "instance") for series in server.at(up, now)} - found.keys()
    if not (found or down):
        raise UserError(
            f"{server.url} has no allocwatch metrics now. Check that it scrapes the agents, and "
            "check --matchers."
        )
    several = len({cluster for cluster, _ in (*found, *down)}) > 1

    def name(place: tuple[str, str]) -> str:
        return "/".join(filter(None, place)) if several else place[1]

    reason = "Prometheus cannot scrape it"
    return [
        *(node_state(name(place), each, now) for place, each in found.items()),
        *(NodeState(node=name(place), verdict="silent", reason=reason) for place in down),
    ]


def _query(metric: str, matchers: str) -> str:
    """The series that every node has are reduced on the server."""
    series = f"{_PREFIX}{metric}{{{matchers}}}"
    if metric == "audit_finding":
        return f"max by (cluster, node, id, severity) ({series})"
    if metric == CLOCK:
        return f"max by (cluster, node) ({series})"
    return f"min by (cluster, node) ({series})" if metric.endswith("_headroom_bytes") else series


def _place(series: Series, label: str) -> tuple[str, str]:
    return series.metric.get("cluster", ""), series.metric.get(label, "")
