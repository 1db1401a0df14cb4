"""`make bench`: each figure beside its baseline, from the same run. It needs a quiet machine."""

import platform
import sys

from tests.bench import agent, fleet, history, hot_path, large, sampling, snapshots, start_up, week

PARTS = {
    "hot-path": hot_path.run,
    "sampling": sampling.run,
    "snapshots": snapshots.run,
    "large": large.run,
    "crowded": agent.crowded,
    "agent": agent.run,
    "start-up": start_up.run,
    "history": history.run,
    "week": week.run,
    "fleet": fleet.run,
}

print(f"Linux {platform.release()}, Python {platform.python_version()}")
for name in sys.argv[1:] or PARTS:
    PARTS[name]()
