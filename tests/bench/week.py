"""A week of one node, and of a fleet: `python -m tests.bench.week [HOURS [NODES]]`.

Times are CPU times. The history is simulated, with 110 pods on a node.
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from msgspec.structs import replace

from allocwatch.model.felt import Change
from allocwatch.model.summary.digest import Digest, Happening, Presence
from allocwatch.model.thinning import Thinner
from allocwatch.model.timeline import Timeline
from allocwatch.store import digests
from allocwatch.store.folder import Entry, Folder, Limits
from allocwatch.store.format import line
from allocwatch.store.ranges import Stamp
from tests.bench.figures import show
from tests.unit.store.busy_node import busy_samples

PODS = [each.who for each in next(busy_samples(1)).consumers.values() if each.who.uid]
SLOWED_IN_AN_HOUR = 5


def _command(folder, *arguments):
    """Its CPU seconds, and its largest resident MiB."""
    command = [sys.executable, "-m", "allocwatch", *map(str, arguments)]
    environment = os.environ | {"XDG_CACHE_HOME": str(folder / "cache")}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=environment, **quiet) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def _fill(path, hours, starved_after):
    """Thinned samples alone, each made of one of a minute whose step is cut into twelve."""
    timeline, thinner = Timeline(starved_after), Thinner()
    with closing(Folder(path, Limits())) as folder:
        folder.lock()
        for sample in busy_samples(hours * 60 + 1, seconds=60, over=0):
            (each,) = thinner.push(sample, timeline.push(sample), timeline.ledger)
            for step in getattr(each, "steps", ()):
                parts = (
                    replace(step, time=step.time - ago, seconds=5) for ago in range(55, -1, -5)
                )
                each = replace(each, steps=tuple(parts))
            folder.append(Entry(text := line(each), Stamp.of(each), (text,), settled=True))


def node(folder, hours, name, starved_after):
    _fill(history := folder / name, hours, starved_after)
    first, _ = _command(folder, "report", history)
    ours, _ = _command(folder, "report", history)
    show(f"report of {hours} h, {name}", ours, "s", first, "its first use, which makes the index")
    ours, _ = _command(folder, "why", PODS[0].title, "--replay", history)
    show("  why", ours, "s", first, "that first use")


def _day(rng, name, start):
    happenings = []
    for hour in range(24):
        when = {"start": start + hour * 3600, "end": start + hour * 3600 + 600, "seconds": 120}
        for who in rng.sample(PODS, SLOWED_IN_AN_HOUR):
            change = Change(target=who, container="app", field="limits.cpu", value=rng.random())
            figures = {"victim": who, "factor": 2, "changes": (change,), **when}
            happenings.append(Happening(kind="slowdown", cause="throttled", **figures))
        if hour % 6 == 0:
            culprit = rng.choice(PODS)
            happenings.append(replace(happenings[-1], kind="harm", cause="cpu", culprit=culprit))
    return Digest(
        node=name,
        start=start,
        end=start + 86400,
        seconds=86400,
        run=0,
        booted=0,
        stopped=False,
        happenings=tuple(happenings),
        pods=tuple(Presence(who, start, start + 86400) for who in PODS),
    )


def fleet(folder, nodes):
    rng, now = random.Random(1), time.time()
    for name in (f"node-{number}" for number in range(nodes)):
        (there := folder / "archive" / name / digests.FOLDER).mkdir(parents=True)
        for day in (_day(rng, name, now - ago * 86400) for ago in range(1, 8)):
            (there / digests.name_of(day)).write_bytes(digests.packed(day))
    began = time.process_time()
    for file in (folder / "archive").glob("*/*/*"):
        list(digests.frames(file.read_bytes()))
    plain = time.process_time() - began
    seconds, memory = _command(folder, "review", "--archive", folder / "archive")
    show(f"review of {nodes} nodes' week", seconds, "s", plain, "reading and unpacking its files")
    show("  its resident memory", memory, "MiB")


def run(hours=168, nodes=300):
    with tempfile.TemporaryDirectory() as folder:
        fleet(Path(folder), nodes)
        node(Path(folder), hours, "no harm", 1000)
        node(Path(folder), hours, "about 3 harms an hour", 0.1)


if __name__ == "__main__":
    run(*map(int, sys.argv[1:]))
