"""The kernel's shared tables: how full each is, and what a process holds of it.

The totals are cheap. The rest reads every descriptor or connection, but opens none of them.
"""

import os
import re
from collections import Counter
from contextlib import suppress
from itertools import islice
from pathlib import Path

from allocwatch.kernel import files
from allocwatch.kernel.probes import InotifyUse

_ENDS = re.compile(rb" src=(\S+) dst=\S+ .*? src=(\S+)")
_LOCAL = re.compile(r"-- (\S+)\n +/32 host LOCAL")
#: They come in the order of their hashes, so the first are a fair sample.
_MAX_CONNECTIONS = 20_000


class Tables:
    def __init__(self, proc: str) -> None:
        self._proc = proc

    def setting(self, name: str) -> int | None:
        return files.number(f"{self._proc}/sys/{name}")

    def max_tasks(self) -> int | None:
        limits = (self.setting("kernel/pid_max"), self.setting("kernel/threads-max"))
        return min(filter(None, limits), default=None)

    def open_files(self) -> int | None:
        return files.as_number((files.read(f"{self._proc}/sys/fs/file-nr") or b"").split(b"\t")[0])

    def connections(self) -> int | None:
        """In the node's own network, whichever this process is in."""
        rows = (files.read(f"{self._proc}/1/net/stat/nf_conntrack") or b"").split(b"\n")
        if len(rows) > 2:
            return int(rows[1].split()[0], 16)
        with suppress(OSError):
            if self.network(1) == os.readlink("/proc/self/ns/net"):
                return self.setting("net/netfilter/nf_conntrack_count")
        return None

    def network(self, pid: int) -> str:
        return os.readlink(f"{self._proc}/{pid}/ns/net")

    def addresses(self, pid: int) -> set[str]:
        """Those of its network namespace, written as the table of connections has them."""
        found = set(_LOCAL.findall(Path(f"{self._proc}/{pid}/net/fib_trie").read_text()))
        for line in (files.read(f"{self._proc}/{pid}/net/if_inet6") or b"").decode().splitlines():
            found.add(":".join(re.findall("....", line[:32])))
        return {each for each in found if not each.startswith(("127.", "0000:"))}

    def connection_ends(self) -> Counter[tuple[str, str]]:
        """A sample of the connections, by the address that began each and the one that answers."""
        with open(f"{self._proc}/1/net/nf_conntrack", "rb") as lines:
            matches = filter(None, map(_ENDS.search, islice(lines, _MAX_CONNECTIONS)))
            return Counter((match[1].decode(), match[2].decode()) for match in matches)

    def user(self, pid: int) -> int | None:
        """Its effective one."""
        words = (files.read(f"{self._proc}/{pid}/status") or b"").partition(b"\nUid:")[2].split()
        return files.as_number(words[1]) if len(words) > 1 else None

    def descriptors(self, pid: int) -> int:
        """Since Linux 6.2 the folder's size is their number."""
        folder = f"{self._proc}/{pid}/fd"
        return os.stat(folder).st_size or len(os.listdir(folder))

    def inotify_use(self, pid: int) -> InotifyUse:
        instances = watches = 0
        for descriptor in os.listdir(f"{self._proc}/{pid}/fd"):
            with suppress(OSError):
                if os.readlink(f"{self._proc}/{pid}/fd/{descriptor}") == "anon_inode:inotify":
                    instances += 1
                    with open(f"{self._proc}/{pid}/fdinfo/{descriptor}", "rb") as lines:
                        watches += sum(line.startswith(b"inotify ") for line in lines)
        return InotifyUse(instances, watches)
