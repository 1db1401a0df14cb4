"""What a process has mounted, and which of it are a pod's volumes."""

import os
import re
from pathlib import Path
from typing import NamedTuple

_VOLUME = re.compile(r"/pods/(?P<uid>[^/]+)/volumes/(?P<plugin>[^/]+)/(?P<name>[^/]+)")
_EMPTY_DIR = "kubernetes.io~empty-dir"
_ESCAPE = re.compile(rb"\\([0-3][0-7][0-7])")


class Mount(NamedTuple):
    device: str
    #: The folder of the filesystem that is mounted, and where.
    root: str
    point: str
    type: str
    source: str

    @property
    def in_memory(self) -> bool:
        return self.type == "tmpfs"

    @property
    def on_disk(self) -> bool:
        """And local: asking NFS or FUSE about a file can hang for as long as its server does."""
        local = self.source.startswith("/dev/") and not self.type.startswith("fuse")
        return local or self.type in ("overlay", "zfs")


def mounts_of(pid: int) -> dict[int, Mount]:
    """By mount id."""
    try:
        lines = Path(f"/proc/{pid}/mountinfo").read_bytes().split(b"\n")
    except OSError:
        return {}
    found = {}
    for line in filter(None, lines):
        before, _, after = line.partition(b" - ")
        id_, _, *fields = before.split(b" ")
        found[int(id_)] = Mount(*map(_unescaped, (*fields[:3], *after.split(b" ")[:2])))
    return found


def _unescaped(field: bytes) -> str:
    return os.fsdecode(_ESCAPE.sub(lambda code: bytes([int(code[1], 8)]), field))


class PodVolumes:
    """As the kubelet sees them, so they are there also while no container runs."""

    def __init__(self, kubelet: int, uid: str | None) -> None:
        self._uid = uid
        self._names: dict[tuple[str, str], str] = {}
        #: By name, the way from here to each emptyDir in memory. Secrets are in memory too.
        self.in_memory: dict[str, str] = {}
        for mount in mounts_of(kubelet).values() if uid else ():
            if (match := _VOLUME.search(mount.point)) and match["uid"] == uid:
                self._names[mount.device, mount.root] = match["name"]
                if match["plugin"] == _EMPTY_DIR and mount.in_memory:
                    self.in_memory[match["name"]] = f"/proc/{kubelet}/root{mount.point}"

    def name(self, mount: Mount) -> str | None:
        """Of the volume that a container has at this mount. A hostPath shows no name."""
        match = _VOLUME.search(mount.root)
        if match and match["uid"] == self._uid:
            return match["name"]
        return self._names.get((mount.device, mount.root))
