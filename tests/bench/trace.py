"""A record of the steps that were begun, which survives a crash of the machine."""

import os
import time
from pathlib import Path

#: /tmp may be in memory.
TRACE = Path("/var/tmp/allocwatch-bench.trace")


def step(text):
    """Call it before the step. The last line of the file is then what was running."""
    with TRACE.open("a") as file:
        print(time.strftime("%F %T"), os.getpid(), text, file=file, flush=True)
        os.fsync(file.fileno())
