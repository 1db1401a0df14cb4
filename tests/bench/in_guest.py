"""One round of the hot path's benchmark in a guest, whose serial log would show a crash.

Emulation makes its figures meaningless.
"""

import shutil
import tempfile

from tests.bench.hot_path import RUNQLAT
from tests.bench.loads import handler
from tests.testbed.guest_image import WORKTREE
from tests.testbed.vm import VM
from tests.testbed.worktree import sync

#: Emulated, the loads would leave the benchmark itself too little CPU to stop them.
_AHEAD = "chrt --fifo --reset-on-fork 1"
_ONE_ROUND = "from tests.bench import hot_path; hot_path.run(rounds=1)"


def run():
    with VM("6.12-v2", arguments="loglevel=5") as vm, tempfile.TemporaryDirectory() as folder:
        sync(vm)
        shutil.copy(RUNQLAT, folder)
        vm.copy(folder, RUNQLAT.parent)
        vm.copy(handler().parent, handler().parent)
        status = vm.stream(f"cd {WORKTREE} && {_AHEAD} python3 -uc '{_ONE_ROUND}'")
        print(f"The serial log:\n{vm.console()}")
    if status:
        raise SystemExit(f"the benchmark ended with status {status} in the guest")
