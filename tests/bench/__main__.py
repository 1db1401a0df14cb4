"""`make bench`: each figure beside its baseline, from the same run. It needs a quiet machine."""

import platform
import sys

from tests.bench import (
    agent,
    fleet,
    history,
    hot_path,
    in_guest,
    large,
    sampling,
    snapshots,
    start_up,
    week,
)
from tests.bench.trace import step

PARTS = {
    "hot-path": hot_path.run,
    "sampling": sampling.run,
    "snapshots": snapshots.run,
    "large": large.run,
    "crowded": agent.crowded,
    "full-node": agent.full_node,
    "agent": agent.run,
    "agent-memory": agent.peak_memory,
    "start-up": start_up.run,
    "history": history.run,
    "week": week.run,
    "fleet": fleet.run,
}
#: These run only by name. They are for finding out why a machine went down.
CHECKS = {"in-guest": in_guest.run, "loads-alone": hot_path.loads_alone}

print(f"Linux {platform.release()}, Python {platform.python_version()}")
for name in sys.argv[1:] or PARTS:
    step(f"begin {name}")
    (PARTS | CHECKS)[name]()
    step(f"finished {name}")
