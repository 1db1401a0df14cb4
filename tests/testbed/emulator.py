"""Debian 13's QEMU, run from the cache with its own libraries. CONTRIBUTING.md says why."""

from tests.testbed.cache import cached
from tests.testbed.debian import unpack

SUITE = "trixie"
PACKAGES = {"x86_64": "qemu-system-x86", "aarch64": "qemu-system-arm"}


def emulator(machine="x86_64"):
    """The start of a command line that emulates this machine."""
    packages = (PACKAGES[machine],)

    def build(folder):
        unpack(folder / "root", packages, SUITE, "amd64")

    usr = cached(f"qemu-{machine}", (packages, SUITE), build) / "root/usr"
    libraries = usr / "lib/x86_64-linux-gnu"
    return [
        *(libraries / "ld-linux-x86-64.so.2", "--library-path", libraries),
        usr / f"bin/qemu-system-{machine}",
        *("-L", usr / "share/qemu", "-L", usr / "share/seabios"),
    ]
