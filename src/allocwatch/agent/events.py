"""Kubernetes Events, so that an incident shows in `kubectl describe` of whom it struck."""

import queue
import threading
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any

from msgspec import structs

from allocwatch.kube.discovery import Discovery
from allocwatch.model.report import DiskReport, Harm
from allocwatch.model.samples.consumer_id import ConsumerId
from allocwatch.model.samples.incident import Incident, Process
from allocwatch.views import events
from allocwatch.views.causes import WORDS

#: A node writes this many Events at once, and then one for each REFILL_SECONDS.
BURST = 25
REFILL_SECONDS = 10.0
#: One object gets one Event of a reason in this time.
QUIET_SECONDS = {"OOMKilled": 60.0, "UserspaceOOMKilled": 60.0}
_USUAL_QUIET_SECONDS = 600.0
#: The pauses between tries, which outlast the restart of an API server.
RETRY_SECONDS = (2.0, 10.0, 30.0, 30.0, 60.0, 60.0, 120.0)
_LONGEST_MESSAGE = 1024
#: Gives an Event's message for a namespace, or with None the one that names everyone.
Wording = Callable[[str | None], str]


class EventWriter:
    """Never blocks. Does nothing without API access, and starts its thread at the first Event."""

    def __init__(self, discovery: Discovery, name_all: bool = False) -> None:
        """With `name_all`, a pod's Events also name the pods and processes of others."""
        self._name_all = name_all
        self._discovery, self._remote = discovery, discovery.remote
        self._queue: queue.SimpleQueue[dict[str, Any] | None] = queue.SimpleQueue()
        self._stop = threading.Event()
        self._thread: threading.Thread | None = None
        self._tokens, self._refilled = float(BURST), time.monotonic()
        self._quiet_until: dict[tuple[str, str], float] = {}

    def publish(self, incident: Incident) -> None:
        """One for each consumer that lost a process, and one on the suspect."""
        if incident.kind == "eviction":  # The kubelet reports those.
            return
        reason = "OOMKilled" if incident.kind == "oom" else "UserspaceOOMKilled"
        struck: dict[ConsumerId | None, list[Process]] = {}
        for victim in incident.victims:
            struck.setdefault(victim.who, []).append(victim)
        told = [
            (who, reason, structs.replace(incident, victims=tuple(victims)))
            for who, victims in struck.items()
        ]
        suspect = incident.suspect
        if suspect and not suspect.estimated and suspect.key not in {w.key for w in struck if w}:
            told.append((suspect, "OOMSuspect", incident))
        withheld = [
            self._tell(who, its_reason, partial(events.of_kill, part), incident.time)
            for who, its_reason, part in told
        ]
        if any(withheld):
            about = " ".join(sorted(who.key for who, _, _ in told if who))
            self.on_node(reason, events.of_kill(incident, None), incident.time, about)

    def publish_harm(self, harms: Sequence[Harm], disk: DiskReport | None, now: float) -> None:
        """On the culprit, or with nobody to blame on the gravest victim."""
        harm, wording = harms[0], partial(events.of_harm, harms, disk, now)
        who, reason = harm.victim, "Stalled"
        if harm.culprit and not harm.culprit.estimated:
            who, reason = harm.culprit, WORDS[harm.cause].event
        if self._tell(who, reason, wording, now):
            self.on_node(reason, wording(None), now, who.key)

    def on_node(self, reason: str, message: str, when: float, about: str = "") -> None:
        """Those that differ in `about` do not keep each other quiet."""
        if self._remote:
            # The kubelet gives a Node's name as its UID, and `kubectl describe` looks for that.
            target = {"kind": "Node", "name": self._remote.node, "uid": self._remote.node}
            self._submit(target, (f"node/{about}", reason), message, when)

    def _tell(self, who: ConsumerId | None, reason: str, wording: Wording, when: float) -> bool:
        """On that pod, or else on the Node. True if the message leaves a name out."""
        whole, about = wording(None), who.key if who else ""
        pod = self._discovery.pods().get(who.uid) if self._remote and who and who.uid else None
        if not pod:
            self.on_node(reason, whole, when, about)
            return False
        message = whole if self._name_all else wording(pod.namespace)
        if withheld := message != whole:
            message += " The Node's Events have all the names."
        uid = pod.api_uid or pod.uid
        target = {"kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": uid}
        self._submit(target, (about, reason), message, when)
        return withheld

    def close(self) -> None:
        """Give what is queued a moment to be written."""
        self._stop.set()
        if self._thread:
            self._queue.put(None)
            self._thread.join(2.0)

    def _admit(self, key: tuple[str, str]) -> bool:
        now = time.monotonic()
        self._quiet_until = {old: end for old, end in self._quiet_until.items() if end > now}
        self._tokens = min(BURST, self._tokens + (now - self._refilled) / REFILL_SECONDS)
        self._refilled = now
        if key in self._quiet_until or self._tokens < 1 or self._queue.qsize() >= BURST:
            return False
        self._tokens -= 1
        self._quiet_until[key] = now + QUIET_SECONDS.get(key[1], _USUAL_QUIET_SECONDS)
        return True

    def _submit(
        self, target: dict[str, str], key: tuple[str, str], message: str, when: float
    ) -> None:
        if not self._remote or self._stop.is_set() or not self._admit(key):
            return
        node, reason = self._remote.node, key[1]
        stamp = datetime.fromtimestamp(when, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        self._queue.put(
            {
                "apiVersion": "v1",
                "kind": "Event",
                "metadata": {
                    "name": f"{target['name'][:200].rstrip('.-')}.{time.time_ns():x}",
                    "namespace": target.get("namespace", "default"),
                },
                "involvedObject": {"apiVersion": "v1", **target},
                "type": "Warning",
                "reason": reason,
                "message": "".join(c if c.isprintable() else "?" for c in message)[
                    :_LONGEST_MESSAGE
                ],
                "source": {"component": "allocwatch", "host": node},
                "reportingComponent": "allocwatch",
                "reportingInstance": node,
                "firstTimestamp": stamp,
                "lastTimestamp": stamp,
                "count": 1,
            }
        )
        if self._thread is None:
            self._thread = threading.Thread(target=self._run, name="events", daemon=True)
            self._thread.start()

    def _run(self) -> None:
        while event := self._queue.get():
            asked = self._write(event)
            for pause in RETRY_SECONDS:
                if asked is None or self._stop.wait(max(pause, asked)):
                    break
                asked = self._write(event)

    def _write(self, event: dict[str, Any]) -> float | None:
        """The least pause before another try, or None if there should be none."""
        from allocwatch.kube.api import FAILURES, reason, retry_after

        assert self._remote
        status = None
        try:
            path = f"/api/v1/namespaces/{event['metadata']['namespace']}/events"
            response = self._remote.api.client.post(path, json=event)
            status = response.status_code
            # An earlier try did arrive, or the pod's namespace is being deleted with it.
            if status not in (404, 409) and b"NamespaceTerminating" not in response.content:
                response.raise_for_status()
        except FAILURES as error:
            self._remote.event_failed(f"An Event could not be written ({reason(error)}).")
            return retry_after(error) if status is None or status == 429 or status >= 500 else None
        self._remote.event_failed(None)
        return None
