"""Asking the kubelet itself for its settings and its pods' use of storage.

This goes to its own port, because the API server's route needs `nodes/proxy`, which allows exec.
"""

import contextlib
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import httpx2 as httpx
import msgspec
from msgspec import Struct

from allocwatch.inputs.documents import Document
from allocwatch.kube.api import Api, reason
from allocwatch.kube.api_state import ApiState
from allocwatch.kube.kubelet_config import files_of, from_configz
from allocwatch.kube.processes import Daemon, option
from allocwatch.model.budgets.node import Filesystem, NodeObject, Storage, Volume
from allocwatch.model.errors import UserError

#: The kubelet itself measures volumes once a minute.
POLL_SECONDS = 45.0
RETRY_SECONDS = 2.0
#: The kubelet logs every handshake that we break off.
UNVERIFIED_SECONDS = 600.0
_CERTIFICATES = "/var/lib/kubelet/pki"
_UNVERIFIED = (
    "The kubelet's certificate cannot be verified, so it is not asked for the pods' use of "
    "storage. Give its CA with --kubelet-ca, or set serverTLSBootstrap on the kubelet."
)


class _Space(Struct, rename="camel"):
    capacity_bytes: int | None = None
    used_bytes: int | None = None
    available_bytes: int | None = None
    inodes: int | None = None
    inodes_free: int | None = None


class _Reference(Struct):
    uid: str = ""
    namespace: str = ""
    name: str = ""


class _VolumeStats(_Space, rename="camel"):
    name: str = ""
    pvc_ref: _Reference | None = None


class _PodStats(Struct, rename={"pod": "podRef", "storage": "ephemeral-storage"}):
    pod: _Reference
    storage: _Space | None = None
    volume: list[_VolumeStats] | None = None


class _RuntimeStats(Struct, rename="camel"):
    image_fs: _Space | None = None


class _NodeStats(Struct):
    fs: _Space | None = None
    runtime: _RuntimeStats | None = None


class _Summary(Struct):
    node: _NodeStats
    pods: list[_PodStats] | None = None


def _filesystem(space: _Space | None) -> Filesystem | None:
    if not space or space.capacity_bytes is None or space.available_bytes is None:
        return None
    size, free = space.capacity_bytes, space.available_bytes
    inodes = (space.inodes, space.inodes_free) if space.inodes else (None, None)
    return Filesystem(size, space.used_bytes or max(0, size - free), free, *inodes)


def parse_summary(content: bytes) -> Storage:
    summary = msgspec.json.decode(content, type=_Summary)
    nodefs = _filesystem(summary.node.fs)
    images = _filesystem(summary.node.runtime.image_fs if summary.node.runtime else None)
    # The summary names no device. One filesystem, read twice in a moment, differs by little.
    if (
        nodefs
        and images
        and (
            images.capacity != nodefs.capacity
            or abs(images.available - nodefs.available) > nodefs.capacity / 100
        )
    ):
        nodefs = nodefs.with_images(images)
    return Storage(
        filesystem=nodefs,
        pods={
            each.pod.uid: each.storage.used_bytes
            for each in summary.pods or ()
            if each.storage and each.storage.used_bytes is not None
        },
        volumes=tuple(found for each in summary.pods or () for found in _volumes(each, nodefs)),
    )


def _volumes(stats: _PodStats, nodefs: Filesystem | None) -> Iterator[Volume]:
    """One that is a folder on the node's disk has that disk's figures, and is left out."""
    for each in stats.volume or ():
        space, claim, pod = _filesystem(each), each.pvc_ref, stats.pod
        if space and not (nodefs and space.capacity == nodefs.capacity):
            name = claim.name if claim else f"{pod.name}/{each.name}"
            yield Volume(pod.uid, f"{pod.namespace}/{name}", space)


def _is_silence(error: Exception) -> bool:
    """Its port took the connection, which rules out a firewall, and it did not even begin TLS.

    A later timeout says nothing of the kubelet, which asks the API server who we are.
    """
    return isinstance(error, httpx.ConnectTimeout) and "handshake" in str(error)


def _unverified(error: BaseException | None) -> bool:
    while error and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None


class KubeletPoller:
    def __init__(
        self,
        api: Api,
        ca: Path | None,
        answers: ApiState,
        process: Callable[[], Daemon | None],
        stop: threading.Event,
        root: Path,
    ) -> None:
        self._root = root
        self._tls = tls = api.tls()
        if ca:
            try:
                tls.load_verify_locations(ca)
            except OSError as error:
                raise UserError(f"--kubelet-ca {ca} is not a PEM certificate: {error}.") from error
        self.problem: str | None = None
        #: Since when, as wall time, it has left every request for its settings unanswered.
        self.silent: float | None = None
        self.answered = threading.Event()
        self._client, self._ca_given = api.connect(tls), ca is not None
        self._answers, self._process, self._stop = answers, process, stop
        self._woken = threading.Event()
        self._summary_due = 0.0
        self._reached = False

    def wake(self) -> None:
        self._woken.set()

    def forget_settings(self) -> None:
        self._answers.settings = None
        self.wake()

    def run(self) -> None:
        retry = RETRY_SECONDS
        while not self._stop.is_set():
            self._woken.clear()
            if node := self._answers.node:
                self._poll(node)
                self.answered.set()
            if self.problem:
                pause, retry = retry, min(retry * 2, POLL_SECONDS)
            else:
                pause, retry = POLL_SECONDS if self._reached else UNVERIFIED_SECONDS, RETRY_SECONDS
            self._woken.wait(pause)

    def _poll(self, node: NodeObject) -> None:
        try:
            process = self._process()
            self._trust_own_certificate(process)
            configz = self._get_settings(node)
            # It is absent without the debugging handlers, and needs nodes/proxy before 1.33.
            if configz.status_code not in (403, 404, 405):
                document = Document("/configz", configz.raise_for_status().text)
                if process == self._process():
                    notes: list[str] = []
                    settings = from_configz(document, process, notes).settings
                    self._answers.settings_notes, self._answers.settings = tuple(notes), settings
            self._reached = True
            if time.monotonic() >= self._summary_due:
                summary = self._get(node, "/stats/summary").raise_for_status()
                self._answers.storage = parse_summary(summary.content)
                self._summary_due = time.monotonic() + POLL_SECONDS * 0.9
            self.problem = None
        except Exception as error:
            # An answer that is not understood is not quoted: /configz can hold credentials.
            why = "its answer is not understood" if isinstance(error, UserError) else reason(error)
            note = _UNVERIFIED if _unverified(error) else f"The kubelet does not answer ({why})."
            self._answers.storage, self._summary_due = Storage(note=note), 0.0
            # A self-signed certificate is the kubelet's default, not a fault.
            usual = _unverified(error) and not self._ca_given and not self._reached
            self.problem = None if usual else note

    def _trust_own_certificate(self, process: Daemon | None) -> None:
        """By default a kubelet makes its own, and writes it with its issuer's to this file."""
        if process:
            path = f"{option(process.args, '--cert-dir') or _CERTIFICATES}/kubelet.crt"
            with contextlib.suppress(OSError, ValueError):
                self._tls.load_verify_locations(files_of(self._root, process).find(path))

    def _get_settings(self, node: NodeObject) -> httpx.Response:
        asked = time.time()
        try:
            answer = self._get(node, "/configz")
        except Exception as error:
            self.silent = (self.silent or asked) if _is_silence(error) else None
            raise
        self.silent = None
        return answer

    def _get(self, node: NodeObject, path: str) -> httpx.Response:
        """The certificate may be for the address or, if it is self-signed, only for the name."""
        address = node.addresses.get("InternalIP") or next(iter(node.addresses.values()), None)
        if address is None:
            raise ValueError("the Node has no address")
        url = httpx.URL(scheme="https", host=address, port=node.port or 10250, path=path)
        try:
            return self._client.get(url)
        except httpx.ConnectError as error:
            if not _unverified(error):
                raise
        name = node.addresses.get("Hostname") or node.name
        return self._client.get(url, extensions={"sni_hostname": name})
