"""Records an OOM on one full memory node of a guest: `python -m tests.vm.memory_nodes FILE`."""

import base64
import sys
from pathlib import Path

from tests.testbed.shell import wait_for
from tests.testbed.vm import VM
from tests.testbed.worktree import sync

HARDWARE = [
    "-object",
    "memory-backend-ram,id=large,size=1792M",
    "-numa",
    "node,memdev=large,cpus=0",
    "-object",
    "memory-backend-ram,id=small,size=256M",
    "-numa",
    "node,memdev=small,cpus=1",
]
RECORD = (
    "systemd-run --unit=agent -p AllowedMemoryNodes=0 python3 -m allocwatch record /run/node.rec "
    "--interval=1 --no-api --source=bpf --kubelet-flags=--system-reserved=memory=1Gi"
)
#: The same load runs twice: free to use both nodes, and then confined to the small one.
TAKE = (
    "systemd-run --wait --unit={unit} -p AllowedMemoryNodes={nodes} -p OOMScoreAdjust=1000 "
    "python3 -ISc 'bytes(1) * (400 << 20)' || true"
)


def stage(file):
    """Returns the kernel's lines."""
    with VM("6.12-v2", memory="2G", hardware=HARDWARE) as vm:
        sync(vm)
        vm.run(RECORD)
        wait_for("the recording", lambda: vm.run("test -s /run/node.rec && echo yes"), timeout=240)
        vm.run("sleep 3")
        vm.run(TAKE.format(unit="free", nodes="0-1"))
        vm.run(TAKE.format(unit="confined", nodes="1"))
        vm.run("sleep 3; systemctl stop agent")
        file.write_bytes(base64.b64decode(vm.run("base64 /run/node.rec")))
        return vm.run("dmesg -t | grep oom-kill:").splitlines()


if __name__ == "__main__":
    print(*stage(Path(sys.argv[1])), sep="\n")
