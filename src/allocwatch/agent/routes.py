"""What the agent answers."""

import threading
from collections.abc import Mapping
from http import HTTPStatus
from itertools import chain

from allocwatch.agent.history import History
from allocwatch.agent.indexer import Indexer
from allocwatch.agent.server import PEER, Answer, Route
from allocwatch.agent.state import State
from allocwatch.model.errors import UserError
from allocwatch.store import digests, format
from allocwatch.store.ranges import Span
from allocwatch.views.metrics.exposition import CONTENT_TYPE

#: Reading history takes about 16 MiB for each request, at 110 pods.
_READERS = 3


def _unavailable(why: str) -> Answer:
    return Answer(f"{why}\n".encode(), status=HTTPStatus.SERVICE_UNAVAILABLE)


def _span(query: Mapping[str, str]) -> Span:
    return Span(float(query.get("since", "-inf")), float(query.get("until", "inf")))


def routes(state: State, history: History, indexer: Indexer | None = None) -> dict[str, Route]:
    def metrics(query: Mapping[str, str]) -> Answer:
        body = state.metrics(query.get(PEER, ""))
        return Answer(body, CONTENT_TYPE) if body else _unavailable("no interval is measured yet")

    def healthz(_: object) -> Answer:
        return _unavailable("sampling has stalled") if state.stalled else Answer(b"ok\n")

    def readyz(_: object) -> Answer:
        return Answer(b"ok\n") if state.ready else _unavailable("no recent interval is measured")

    def stream(_: object) -> Answer:
        return Answer(history.follow(lambda: state.stalled), format.CONTENT_TYPE)

    def recent(query: Mapping[str, str]) -> Answer:
        if query.keys() & {"since", "until"}:
            span = _span(query)
            if "seconds" in query or not span.since <= span.until:
                raise UserError("give seconds, or else since and until in order, as Unix times")
            return Answer(history.between(span, "index" in query), format.CONTENT_TYPE)
        seconds = float(query.get("seconds", "inf"))
        if not seconds >= 0:
            raise UserError("seconds must be 0 or more")
        return Answer(history.recent(seconds), format.CONTENT_TYPE)

    def digested(query: Mapping[str, str]) -> Answer:
        """Without the list of pods, so that it names no more than the metrics do."""
        span, held = _span(query), history.journal.digests()
        in_memory = held and held[0].start <= span.since
        stored = () if in_memory or not indexer else indexer.stored(span)
        return Answer(map(digests.without_pods, chain(stored, held)), format.CONTENT_TYPE)

    return {
        "/metrics": Route(metrics, public=True),
        "/healthz": Route(healthz, public=True),
        "/readyz": Route(readyz, public=True),
        "/digests": Route(digested, public=True, turns=threading.Semaphore(_READERS)),
        "/stream": Route(stream),
        "/history": Route(recent, turns=threading.Semaphore(_READERS)),
    }
