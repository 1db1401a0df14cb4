"""Keeps the digests and the index of the history on disk, on a thread of its own."""

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TypeVar

from allocwatch.agent.flight_recorder import FlightRecorder
from allocwatch.agent.journal import Journal
from allocwatch.model.errors import UserError
from allocwatch.model.summary.digest import LONGEST_SECONDS, Digest
from allocwatch.store import catch_up, digests, index, segments, side_files
from allocwatch.store.ranges import Span
from allocwatch.store.retention import on_disk

T = TypeVar("T")
ROUND_SECONDS = 60.0
#: After each sample it rests this many times as long as it worked, so that sampling comes first.
REST = 9
_HOURS_IN_A_ROUND = 12
_CLOSE_SECONDS = 3.0


class _ClosingError(Exception):
    pass


class Indexer:
    def __init__(self, recorder: FlightRecorder, journal: Journal, starved_after: float) -> None:
        self._recorder, self._journal, self._starved_after = recorder, journal, starved_after
        self._path = recorder.path
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="indexer", daemon=True)
        #: By name: the end of each digest as it was saved, and the open segment at that time.
        self._saved: dict[str, tuple[float, object]] = {}
        self._caught_up = False
        self._error: str | None = None

    @property
    def problems(self) -> dict[str, str]:
        said = f"The history is not indexed, so `review` may lack some of it: {self._error}."
        return {"history-index": said} if self._error else {}

    def start(self) -> None:
        """Once the recorder has the folder."""
        if self._recorder.kept and not self._thread.ident:
            self._thread.start()

    def close(self, stopped: bool = True) -> None:
        """Call it before the recorder gives up the folder."""
        self._journal.stopped = stopped
        self.start()
        self._closing.set()
        if self._thread.ident:
            self._thread.join(_CLOSE_SECONDS)

    def stored(self, span: Span) -> Iterator[Digest]:
        """For any thread, one at a time. A disk that has failed gives nothing."""
        with suppress(OSError):
            names = [] if self._recorder.hung else digests.names(self._path)
            for name in digests.near(names, span):
                with suppress(UserError):
                    yield from digests.read(self._path, [name])

    def _run(self) -> None:
        while True:
            last = self._closing.is_set()
            try:
                self._save_own(last)
                if not last:
                    self._catch_up()
                    self._index()
                self._error = None
            except _ClosingError:
                continue
            except Exception as error:
                self._error = getattr(error, "strerror", None) or str(error).rstrip(".")[:200]
            if last:
                return
            self._closing.wait(ROUND_SECONDS)

    def _save_own(self, last: bool) -> None:
        """The one under way with each new segment. What a crash loses is made from the files."""
        held, segment = self._journal.digests(), self._recorder.open
        before, self._saved = self._saved, {}
        for each in held:
            end, during = before.get(name := digests.name_of(each), (None, None))
            waits = each is held[-1] and during == segment and not last
            if end is None or last or (end != each.end and not waits):
                self._save(each)
                end, during = each.end, segment
            self._saved[name] = end, during

    def _save(self, digest: Digest) -> None:
        file = self._path / digests.FOLDER / digests.name_of(digest)
        side_files.save(file, digests.packed(digest))

    def _catch_up(self) -> None:
        if self._caught_up or not (own := self._journal.digests()):
            return
        covered = catch_up.Covered(self.stored(Span()))
        earlier = [each for each in segments.find(self._path) if each.kind != "open"]
        samples = catch_up.samples_of(catch_up.undigested(earlier, covered), str(self._path))
        others = (each for each in self._paced(samples) if each.started != own[0].run)
        for digest in catch_up.digests_of(others, self._starved_after, covered):
            self._save(digest)
        self._caught_up = True

    def _paced(self, work: Iterable[T]) -> Iterator[T]:
        spent = time.thread_time()
        for each in work:
            if self._closing.wait(REST * (time.thread_time() - spent)):
                raise _ClosingError
            spent = time.thread_time()
            yield each

    def _index(self) -> None:
        """The newest hour first."""
        found = segments.find(self._path)
        have, wanted, missing = index.stored(self._path), set[str](), []
        for hour in (each for each in index.hours(found) if each.is_complete):
            names = {hour.entry(self._path, kind).name for kind in ("thinned", "notable")}
            wanted |= names
            missing += [] if names & have else [hour]
        for name in have - wanted:
            (self._path / index.FOLDER / name).unlink(missing_ok=True)
        self._prune_digests(found[0].start if found else 0)
        for hour in missing[: -_HOURS_IN_A_ROUND - 1 : -1]:
            kind, content = hour.made(self._paced)
            side_files.save(hour.entry(self._path, kind).path, content)

    def _prune_digests(self, oldest: float) -> None:
        """They go with the files that they tell of, and sooner if they take much room."""
        folder, size = self._path / digests.FOLDER, 0
        for name, status in sorted(side_files.listed(folder).items(), reverse=True):
            if (start := digests.start_of(name)) is None:
                continue
            if start + LONGEST_SECONDS < oldest or size > self._recorder.limits.size // 16:
                (folder / name).unlink(missing_ok=True)
            else:
                size += on_disk(status.st_size)
        entries = side_files.listed(self._path / index.FOLDER).values()
        self._recorder.other_bytes = size + sum(on_disk(each.st_size) for each in entries)
