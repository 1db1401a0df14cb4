"""Runs the cases, and saves each one's recording and its client's timings."""

import fcntl
import gzip
import json
import subprocess
import tempfile
import time
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from itertools import groupby
from pathlib import Path

from tests.scorecard.services.cases import CASES
from tests.scorecard.services.lab import CLIENT_CPU, Lab, prepared
from tests.testbed.agent import ALLOCWATCH
from tests.testbed.prerequisites import require_programs
from tests.testbed.shell import stop
from tests.testbed.vm import LOCK

# allocwatch's default, which is not passed to it. Each phase lasts whole intervals.
INTERVAL = 5
BEFORE, DURING, AFTER = 5, 15, 5


def labs(names):
    """Each name, and what makes a Lab of a case. No guest runs meanwhile."""
    require_programs("nginx", "redis-server", "javac", "stress-ng", "taskset", "setpriv")
    with open(LOCK, "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for service, group in groupby(names, lambda name: CASES[name].service):
            with prepared(service) as (command, port):
                for name in group:
                    yield name, partial(Lab, command=command, port=port)


def phase(lab, end):
    """Wait until `end`. Returns the phase's times, and the cores that the service used."""
    start, used = time.time(), lab.cpu_seconds()
    time.sleep(max(0, end - start))
    return {"start": start, "end": end, "cores": (lab.cpu_seconds() - used) / (end - start)}


@contextmanager
def _recording(lab, path):
    """Entered as the first sample is taken."""
    with tempfile.TemporaryDirectory() as folder:
        count = f"--count={(BEFORE + DURING + AFTER) // INTERVAL}"
        command = [*CLIENT_CPU, *ALLOCWATCH, "record", path, count, "--source=bpf"]
        command += lab.node_options(Path(folder))
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as recorder:
            try:
                if not (said := recorder.stderr.readline()).startswith("Recording"):
                    raise RuntimeError(f"allocwatch did not record: {said}")
                yield
                if recorder.wait(30):
                    raise RuntimeError(f"allocwatch failed: {recorder.stderr.read()}")
            finally:
                stop(recorder)


def run_all(folder, names):
    for name, new_lab in labs(names):
        with new_lab(CASES[name]) as lab:
            with _recording(lab, folder / f"{name}.rec"):
                before = phase(lab, time.time() + BEFORE)
                with lab.troubled(CASES[name]):
                    during = phase(lab, before["end"] + DURING)
                after = phase(lab, during["end"] + AFTER)
            saved = {"before": before, "during": during, "after": after, "timings": lab.timings()}
        saved = json.dumps({"case": asdict(CASES[name]), **saved})
        (folder / f"{name}.json.gz").write_bytes(gzip.compress(saved.encode()))
        print(f"Recorded {name}", flush=True)
