"""How the agent before this one ended, and what it last saw."""

import time
from collections import deque
from contextlib import suppress
from pathlib import Path

from allocwatch.model.errors import UserError
from allocwatch.model.report import Report
from allocwatch.model.summary.ending import Ending, How
from allocwatch.model.timeline import Timeline
from allocwatch.store import segments
from allocwatch.store.folder import Run
from allocwatch.store.ranges import Span, stamp_of, within
from allocwatch.store.reader import Reader, checked

#: Growth is judged over five minutes.
_LOOK_BACK_SECONDS = 330


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def how_it_ended(run: Run, folder: Path, starved_after: float) -> Ending:
    rebooted = run.boot_id != boot_id()
    how: How = "stopped" if run.stopped else "killed"
    if rebooted:
        how = "reboot" if run.stopped else "reset"
    report = None
    with suppress(OSError, UserError):
        report = None if how == "stopped" else _last_report(run, folder, starved_after)
    now = time.time()
    booted = now - time.clock_gettime(time.CLOCK_BOOTTIME) if rebooted else None
    return Ending(how, now, booted, report)


def _last_report(run: Run, folder: Path, starved_after: float) -> Report | None:
    # This agent may have begun a segment by now.
    found = segments.find(folder)[-20:]
    while found:
        stamps = filter(None, map(stamp_of, segments.read(found[-1:])))
        if times := [stamp.time for stamp in stamps if stamp.started == run.started]:
            break
        found.pop()
    else:
        return None
    span = Span(since=times[-1] - _LOOK_BACK_SECONDS)
    reader = Reader((), str(folder), one_node=False)
    reader.lines = within(checked(segments.read(segments.touching(found, span)), str(folder)), span)
    samples = (sample for sample in reader if sample.started == run.started)
    return next(iter(deque(Timeline(starved_after).reports(samples), maxlen=1)), None)
