"""What recordings and history cost: `python -m tests.bench.history [PART...]`.

Times are CPU times, so other load on the machine changes them little.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from statistics import median

from msgspec.structs import replace

from allocwatch.agent.history import History
from allocwatch.model.thinning import Thinner
from allocwatch.model.timeline import Timeline
from allocwatch.store.files import Recorder
from allocwatch.store.folder import Entry, Folder, Limits
from allocwatch.store.format import line
from allocwatch.store.ranges import Stamp
from tests.bench.figures import cpu_seconds, resident_mebibytes, show
from tests.testbed import REPOSITORY
from tests.unit.samples import START
from tests.unit.store.busy_node import busy_samples
from tests.unit.store.support import unpacked

AN_HOUR, TEN_MINUTES, MIB = 720, 120, 2**20
_BYTE_CODE = tempfile.TemporaryDirectory()


def _timed(call, *arguments):
    start = time.process_time()
    call(*arguments)
    return time.process_time() - start


def _command(*arguments):
    """Its CPU seconds."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "allocwatch", *map(str, arguments)]
    # It runs from byte code, as it does once installed.
    cached = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": _BYTE_CODE.name}
    environment = os.environ | cached | {"PYTHONPATH": REPOSITORY / "src"}
    subprocess.run(command, env=environment, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def recordings(folder):
    for pods, count in ((110, AN_HOUR), (500, AN_HOUR // 2)):
        history, recording = History(), 0
        with closing(Recorder(str(folder / f"{pods}.rec"), overwrite=True)) as recorder:
            for sample in busy_samples(count, pods):
                history.add(sample)
                recording += _timed(recorder.add, sample)
        held = b"".join(history.recent(float("inf")))
        show(f"an hour's recording, {pods} pods", recorder.size / 1e6 * AN_HOUR / count, "MB")
        show("  record, a sample", recording / count * 1000, "ms")
        show(f"  history in memory, in {len(held) / MIB:.0f} MiB", len(unpacked(held)) / 12, "min")


def _medians(*commands):
    """They take turns. The first round only compiles."""
    rounds = [[command() for command in commands] for _ in range(6)]
    return map(median, zip(*rounds[1:], strict=True))


def _fill(path, pods, hours):
    """Ten minutes are judged and thinned once, and then written again and again at later times."""
    # Its random waits slow dozens of pods at a time. None is to be a harm, which splits a minute.
    timeline, thinner, pattern = Timeline(starved_after=1000), Thinner(), []
    for sample in busy_samples(2 * TEN_MINUTES + 1, pods):
        judged = timeline.push(sample)
        pattern.append((sample, thinner.push(sample, judged, timeline.ledger), thinner.settled))

    def later(sample, seconds):
        fields = ("time", "monotonic", "since")
        return replace(sample, **{name: getattr(sample, name) + seconds for name in fields})

    largest = 0
    with closing(Folder(path, Limits())) as folder:
        folder.lock()
        for shift in range(0, hours * 3600, 600):
            for sample, thinned, settled in pattern[-TEN_MINUTES:]:
                sample = later(sample, shift)
                twins = tuple(line(later(each, shift)) for each in thinned)
                folder.append(Entry(line(sample), Stamp.of(sample), twins, settled))
            largest = max(largest, sum(each.stat().st_blocks * 512 for each in path.iterdir()))
        return folder.kept, largest


def week(folder):
    for pods, hours in ((110, 7 * 24 + 2), (500, 36)):
        kept, largest = _fill(folder / str(pods), pods, hours)
        show(
            f"the folder at its largest in {hours} h, {pods} pods",
            largest / MIB,
            "MiB",
            512,
            "limit",
        )
        show("  it covers", kept.seconds / 3600, "h")
        show("  of which whole", kept.whole_seconds / 3600, "h")
    _fill(folder / "hour", 110, 1)

    def ten_minutes(name, hours):
        end = START + 600 + hours * 3600 - 1500
        return _command("report", folder / name, f"--since={end - 600:.0f}", f"--until={end:.0f}")

    of_week, of_hour = _medians(
        partial(ten_minutes, "110", 7 * 24 + 2), partial(ten_minutes, "hour", 1)
    )
    show("report, ten minutes of a week", of_week, "s", of_hour, "the same of an hour")


def serve(folder):
    """Two agents watch the same busy node at once. The time spans the end of a segment."""
    from tests.bench.agent import SCRAPE_EVERY, busy_node
    from tests.kernel import commands, rig

    seconds = 600
    with ExitStack() as stack:
        subtree, _ = stack.enter_context(busy_node([rig.new_pod()[0] for _ in range(110)], 0.15))
        budgets = ("--capacity=cpu=1,memory=8Gi", "--kubelet-flags=--system-reserved=cpu=900m")
        quiet = ("serve", "--listen=127.0.0.1:0", "--no-api", f"--subtree={subtree}", *budgets)
        agents = [
            commands.Agent(
                stack.enter_context(commands.started(*quiet, *more, stdout=subprocess.DEVNULL))
            )
            for more in ([f"--state-dir={folder}/state"], [])
        ]
        time.sleep(SCRAPE_EVERY)
        before = [cpu_seconds(agent.process.pid) for agent in agents]
        for _ in range(seconds // SCRAPE_EVERY):
            time.sleep(SCRAPE_EVERY)
            for agent in agents:
                agent.get("/metrics")
        ours, without = (
            100 * (cpu_seconds(agent.process.pid) - start) / seconds
            for agent, start in zip(agents, before, strict=True)
        )
        memory = [resident_mebibytes(agent.process.pid) for agent in agents]
    show("serve --state-dir CPU, 110 pods", ours, "% core", without, "serve")
    show("  its resident memory", memory[0], "MiB", memory[1], "serve")


PARTS = {part.__name__: part for part in (recordings, week, serve)}


def run(names=PARTS):
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            PARTS[name](Path(folder))


if __name__ == "__main__":
    run(sys.argv[1:] or PARTS)
