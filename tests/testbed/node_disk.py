"""The node's second disk: containerd's store with the images already imported, and the kubelet.

The guest's own containerd does the import, but natively: under emulation it takes two minutes.
"""

import shutil
import tempfile
from pathlib import Path

from tests.testbed.images import agent_archive, busybox_archive
from tests.testbed.shell import run
from tests.testbed.tools import tool

# Only the image store is wanted: nothing that runs containers, or probes this machine.
IMPORT_CONFIG = """\
version = 2
root = "/mnt/store"
disabled_plugins = [
    "io.containerd.grpc.v1.cri",
    "io.containerd.internal.v1.opt",
    "io.containerd.snapshotter.v1.aufs",
]
"""
IMPORT_SCRIPT = """\
mount -t proc proc /proc
mount -t tmpfs tmpfs /run
mount -t tmpfs tmpfs /tmp
containerd --config /mnt/config.toml &
until [ -S /run/containerd/containerd.sock ]; do kill -0 $!; sleep 0.1; done
for archive in /mnt/*.tar; do ctr --namespace k8s.io images import "$archive"; done
kill $!
wait
"""


def fill_node_disk(disk, guest_root, agent=True):
    with tempfile.TemporaryDirectory(dir=disk.parent) as scratch:
        folder = Path(scratch)
        if agent:
            agent_archive(folder / "agent.tar")
        shutil.copy(busybox_archive(guest_root), folder)
        (folder / "config.toml").write_text(IMPORT_CONFIG)
        enter = 'mount --bind "$1" "$2/mnt" && exec chroot "$2" sh -ec "$3"'
        run(
            *("unshare", "--mount", "--net", "--pid", "--kill-child"),
            *("sh", "-c", enter, "-", folder, guest_root, IMPORT_SCRIPT),
        )
        shutil.copy(tool("kubelet"), folder / "store")
        run("mke2fs", "-qF", "-t", "ext4", "-d", folder / "store", disk)
