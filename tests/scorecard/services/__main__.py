"""Time real services beside a neighbour, and score what `why` says: see docs/evidence.md."""

import argparse
import sys
import tempfile
from pathlib import Path

from tests.scorecard.services.card import saved_runs, score
from tests.scorecard.services.cases import CASES
from tests.scorecard.services.changes import try_all
from tests.scorecard.services.running import run_all


def main():
    parser = argparse.ArgumentParser("python -m tests.scorecard.services", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser("run", help="run, save and score; needs root and two CPUs")
    run.add_argument("folder", nargs="?", type=Path, help="a new folder; default: a temporary one")
    rescore = commands.add_parser("score", help="score saved runs with the present code")
    rescore.add_argument("folder", type=Path)
    change = commands.add_parser("change", help="try the figures printed for saved runs; as run")
    change.add_argument("folder", type=Path)
    for each in (run, change):
        each.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES), metavar="CASE")
    options = parser.parse_args()

    folder = options.folder or Path(tempfile.mkdtemp(prefix="services-"))
    if options.command == "run":
        if any(folder.glob("*")):
            parser.error(f"{folder} is not empty")
        folder.mkdir(parents=True, exist_ok=True)
        print(f"Saving to {folder}", flush=True)
        run_all(folder, options.cases)
    if not (saved := saved_runs(folder)):
        parser.error(f"no saved run in {folder}")
    if options.command == "change":
        return 0 if try_all(folder, [name for name in saved if name in options.cases]) else 1
    return 0 if score(folder) else 1


if __name__ == "__main__":
    sys.exit(main())
