"""Hangs, shortages, a failing disk and hidden memory, staged in one guest by mishaps.py."""

import base64
import json

import pytest

from tests.mishap_checks import Checks, Staged
from tests.testbed.cache import cached
from tests.testbed.guest_image import WORKTREE
from tests.testbed.prerequisites import require_vm
from tests.testbed.shell import run
from tests.testbed.vm import VM
from tests.testbed.worktree import sync

#: Unlike `record`, `serve` drops its privileges.
SERVE = (
    "mkdir -p /var/log/pods && systemd-run --unit=agent python3 -m allocwatch serve --no-api "
    "--source=bpf --state-dir=/run/history --kubelet-flags='--system-reserved=memory=1Gi,cpu=500m "
    "--kube-reserved=memory=100Mi,cpu=500m --kube-reserved-cgroup=/kube.slice'"
)
SAVE = "systemctl stop agent; cd /run/history; rm -f *thinned*; cat *.zst | base64"


def nfs_server():
    """The guest has the kernel's server and the libraries, but not the two programs."""

    def build(folder):
        run("sh", "-c", 'cd "$0" && apt-get download nfs-kernel-server && dpkg -x *.deb .', folder)

    return cached("nfs-server", "nfs-kernel-server", build) / "usr/sbin"


@pytest.fixture(scope="module")
def staged(tmp_path_factory):
    require_vm()
    folder = tmp_path_factory.mktemp("mishaps")
    disks, programs = [folder / f"{number}.raw" for number in range(3)], nfs_server()
    for disk in disks:
        run("mke2fs", "-q", "-t", "ext4", "-E", "lazy_itable_init=0", disk, "32M")
    with VM("6.12-v2", disks=disks) as vm:
        sync(vm)
        vm.copy(programs, "/opt/nfs")
        vm.run(SERVE)
        try:
            facts = json.loads(vm.run(f"python3 {WORKTREE}/tests/vm/mishaps.py"))
            (folder / "mishaps.json").write_text(json.dumps(facts, indent=1))
        finally:
            (folder / "mishaps.rec").write_bytes(base64.b64decode(vm.run(SAVE)))
    return Staged(folder)


@pytest.mark.timeout(1200)
class TestInAGuest(Checks):
    pass
