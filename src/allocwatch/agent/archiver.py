"""Copies history to object storage. The sampling thread only leaves word, and never waits."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from allocwatch.agent.flight_recorder import FlightRecorder
from allocwatch.agent.history import History
from allocwatch.model.report import Report
from allocwatch.model.samples.sample import Sample
from allocwatch.model.summary.node_story import LEAD_UP_SECONDS
from allocwatch.store import digests, index, segments, side_files
from allocwatch.store.bucket import Bucket, BucketError
from allocwatch.store.segments import Segment

#: Under 10, so that samples 5 s apart go up every second time whatever their jitter.
LIVE_SECONDS = 9.5
ROUND_SECONDS = 5.0
_LONGEST_PAUSE_SECONDS = 30.0
_CLOSE_SECONDS = 10.0
_FIRST_SECONDS = 300
_SENT_FILE = "archived.json"


class _Sent(msgspec.Struct):
    """What is in the archive already, since the agent may not look there."""

    url: str = ""
    files: set[str] = set()


class Archiver:
    """Finished files go up from the disk, where they wait for as long as the store is down.

    The open one goes up from memory on a thread of its own, so that neither a hung disk nor a
    backlog delays a node's last minutes.
    """

    def __init__(self, bucket: Bucket, recorder: FlightRecorder, history: History) -> None:
        self._bucket, self._recorder, self._history = bucket, recorder, history
        self._node: str | None = None
        self._now = self._sent_until = self._wanted_until = -math.inf
        self._troubled_until = -math.inf
        self._open: Segment | None = None
        self._sent: _Sent | None = None
        self._wake, self._closing = threading.Event(), threading.Event()
        self._threads: list[threading.Thread] = []
        self._errors: dict[str, str] = {}

    @property
    def problems(self) -> dict[str, str]:
        error = next(iter(dict(self._errors).values()), None)
        if self._threads and not self._node:
            error = "The node's name is not known. Give --node-name."
        return {"archive": f"History is not archived. {error}"} if error else {}

    def add(self, sample: Sample, report: Report | None) -> None:
        self._node, self._now = sample.node.name or self._node, sample.time
        if report and _is_troubled(report):
            # Until one has gone up that shows it calm, or its silence would be taken for its loss.
            self._troubled_until = sample.monotonic + LEAD_UP_SECONDS + 3 * LIVE_SECONDS
            self._troubled_until += report.interval
        due = abs(sample.time - self._wanted_until) >= LIVE_SECONDS
        # The first one shows at once whether the store takes it.
        if not self._threads or (due and sample.monotonic <= self._troubled_until):
            self._wanted_until = sample.time
            self._wake.set()
        if not self._threads:
            for name, send in (("live", self._send_open), ("files", self._send_finished)):
                thread = threading.Thread(
                    target=self._run, args=(name, send), name=f"archive-{name}", daemon=True
                )
                self._threads.append(thread)
                thread.start()

    def close(self) -> None:
        """Call it after the recorder has finished its last file."""
        self._closing.set()
        self._wake.set()
        deadline = time.monotonic() + _CLOSE_SECONDS
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))

    def _run(self, name: str, send: Callable[[Bucket], bool]) -> None:
        pause = ROUND_SECONDS
        while True:
            last = self._closing.is_set()
            try:
                more = bool(self._node) and send(self._bucket / (self._node or ""))
                self._errors.pop(name, None)
                pause = ROUND_SECONDS
            except Exception as error:
                said = str(error) if isinstance(error, BucketError) else f"{type(error).__name__}."
                self._errors[name], more = said, False
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
            if last and not more:
                return
            if name == "live" and not last:
                self._wake.wait(pause)
                self._wake.clear()
            elif not more:
                self._closing.wait(pause)

    def _send_open(self, folder: Bucket) -> bool:
        wanted, now = self._wanted_until, self._now
        if wanted == self._sent_until:
            return False
        segment = self._open_segment(now)
        # With the sample before its first, should the file that has it not have gone up yet.
        seconds = now - segment.start + ROUND_SECONDS + LIVE_SECONDS
        folder.write(segment.name, b"".join(self._history.in_memory(seconds)))
        for digest in self._history.journal.digests()[-1:]:
            (folder / digests.FOLDER).write(
                digests.name_of(digest, live=True), digests.packed(digest)
            )
        self._sent_until = wanted
        return False

    def _open_segment(self, now: float) -> Segment:
        """The recorder's, or while the disk takes nothing, one that only the archive will have."""
        for segment in (self._recorder.open, self._open):
            if segment and 0 <= now - segment.start < segments.LONGEST_SECONDS:
                return segment
        number = self._recorder.open.number if self._recorder.open else 0
        start = now - _FIRST_SECONDS
        self._open = Segment.named(self._recorder.path, number, start, start, "open")
        return self._open

    def _send_finished(self, folder: Bucket) -> bool:
        """The newest that is still to go. True if there was one."""
        path = self._recorder.path
        if self._recorder.kept is None:  # Another agent has the folder, or the disk is failing.
            return False
        if self._sent is None or self._sent.url != str(folder):
            self._sent = _already_sent(path / _SENT_FILE, str(folder))
        finished = dict(_finished(path))
        self._sent.files &= finished.keys()
        if not (waiting := finished.keys() - self._sent.files):
            return False
        file = finished[key := max(waiting)]
        try:
            folder.write(str(file.relative_to(path)), file)
        except BucketError:
            if file.exists():
                raise
            return True
        self._sent.files.add(key)
        # Without it, the next agent only sends the same files again.
        with suppress(OSError):
            (path / _SENT_FILE).touch(0o600)
            (path / _SENT_FILE).write_bytes(msgspec.json.encode(self._sent))
        return True


def _is_troubled(report: Report) -> bool:
    machine = report.machine
    short = machine.headroom.low or machine.memory_trend or machine.running_out
    return bool(short or report.incidents or report.harms or report.outages or report.faults)


def _finished(path: Path) -> Iterator[tuple[str, Path]]:
    """Each with a key, of which the greatest goes first."""
    for each in segments.listing(path):
        # A whole file keeps its key when it becomes notable.
        if (kind := each.kind.replace("notable", "whole")) != "open":
            yield f"{each.number:018d}-{each.start:.0f}-{kind}", each.path
    for name in side_files.listed(path / index.FOLDER):
        yield f"-index-{name}", path / index.FOLDER / name
    for name, status in side_files.listed(path / digests.FOLDER).items():
        yield f"digest-{name}-{status.st_mtime_ns}", path / digests.FOLDER / name


def _already_sent(file: Path, url: str) -> _Sent:
    with suppress(OSError, ValueError):
        if (sent := msgspec.json.decode(file.read_bytes(), type=_Sent)).url == url:
            return sent
    return _Sent(url)
