"""The guests' disks: Debian with bcc, and no kernel headers."""

import shutil
import sys
import tomllib
from dataclasses import dataclass, replace
from pathlib import Path

from tests.testbed import REPOSITORY
from tests.testbed.cache import cached
from tests.testbed.debian import SUITE, root_filesystem, unpack
from tests.testbed.network import GUEST, HOST
from tests.testbed.shell import run

BASE = (
    *("systemd", "systemd-sysv", "udev", "dbus", "openssh-server", "iproute2", "procps"),
    *("python3-bpfcc", "libbpf1"),
)
PACKAGES = (
    *("linux-image-cloud-amd64", "linux-image-6.12-cloud-amd64", "zstd"),
    *(*BASE, "bpftool", "busybox-static"),
    *("containerd", "runc", "containernetworking-plugins", "iptables"),
)
# No package depends on these, so they are not unpacked unless they are named.
ESSENTIAL = ("base-files", "bash", "coreutils", "dash", "grep", "sed", "tar", "util-linux")
MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}
WORKTREE = "/opt/allocwatch"


@dataclass(frozen=True)
class System:
    """What is on a disk. The `stopped` units are left for a test to start."""

    name: str
    packages: tuple
    stopped: tuple = ()
    suite: str = SUITE
    python: str = "3.11"
    architecture: str = "amd64"


DEBIAN_12 = System("guest", PACKAGES, stopped=("containerd.service",))
DEBIAN_13 = System("guest-13", (*BASE, "kmod"), suite="trixie", python="3.13")
ARM64 = System("guest-arm64", (*ESSENTIAL, *BASE, "kmod"), architecture="arm64")
RUNTIMES = replace(
    DEBIAN_12,
    name="guest-runtimes",
    packages=(*PACKAGES[1:], "crun", "runsc", "docker.io", "earlyoom", "systemd-oomd"),
    stopped=(*DEBIAN_12.stopped, "docker.service", "docker.socket", "earlyoom", "systemd-oomd"),
)

FILES = {
    "etc/hostname": "node1\n",
    "etc/hosts": "127.0.0.1 localhost node1\n",
    "etc/resolv.conf": "",
    "etc/fstab": "/dev/vda / ext4 noatime,nobarrier 0 0\n",
    "etc/systemd/network/eth0.network": (
        f"[Match]\nName=eth0\n[Network]\nAddress={GUEST}/24\nGateway={HOST}\n"
        "LinkLocalAddressing=no\nIPv6AcceptRA=no\n"
    ),
    # Without PAM there is no login session, so commands run in ssh.service and start sooner.
    "etc/ssh/sshd_config.d/test.conf": "UsePAM no\nMaxSessions 64\n",
}
# Timers would wake up in the middle of a measurement.
MASKED = ("timers.target", "getty.target", "e2scrub_reap.service", "systemd-logind.service")


@dataclass(frozen=True)
class GuestImage:
    #: The guest's files, or for another architecture those of the same release for this one.
    root: Path
    disk: Path
    key: Path

    def boot_files(self, version):
        """The kernel and initrd of a version such as "6.1"."""
        (kernel,) = self.root.glob(f"boot/vmlinuz-{version}.*")
        return kernel, kernel.with_name(kernel.name.replace("vmlinuz", "initrd.img"))

    def run_on(self, folder, *command):
        """Run a program of the guest's at this machine's speed, with `folder` as its /mnt."""
        script = 'mount --bind "$1" "$2/mnt" && shift && exec chroot "$@"'
        run("unshare", "--mount", "sh", "-c", script, "-", folder, self.root, *command)

    def byte_compile(self, folder, guest_path):
        compileall = ("/usr/bin/python3", "-B", "-m", "compileall", "-q", "-j0")
        self.run_on(folder, *compileall, "-s", "/mnt", "-p", guest_path, "/mnt")


def guest_image(system=DEBIAN_12):
    """Build the image, or find it in the cache."""
    native = system if system.architecture == "amd64" else DEBIAN_12
    root = root_filesystem(f"{native.name}-root", native.packages, native.suite)
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    requirements = [*project["dependencies"], "pytest", "pytest-timeout"]

    def image(folder):
        return GuestImage(root, folder / "disk.raw", folder / "key")

    def build(folder):
        _build(image(folder), system, requirements)

    recipe = (root, requirements, FILES, MASKED, Path(__file__).read_text())
    return image(cached(system.name, recipe, build))


def _build(image, system, requirements):
    tree = image.disk.with_name("tree")
    if system.architecture == "amd64":
        run("cp", "-a", image.root, tree)
    else:
        _unpack_foreign(image, system, tree)
    site = f"usr/local/lib/python{system.python}/dist-packages"
    for name, text in (FILES | {f"{site}/allocwatch.pth": f"{WORKTREE}/src\n"}).items():
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).unlink(missing_ok=True)
        (tree / name).write_text(text)
    image.run_on(tree, "systemctl", "--root=/mnt", "enable", "systemd-networkd.service")
    for unit in system.stopped:
        image.run_on(tree, "systemctl", "--root=/mnt", "disable", unit)
    image.run_on(tree, "systemctl", "--root=/mnt", "mask", *MASKED)

    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", image.key)
    (tree / "root/.ssh").mkdir(mode=0o700, exist_ok=True)
    shutil.copy(image.key.with_suffix(".pub"), tree / "root/.ssh/authorized_keys")

    machine = MACHINES[system.architecture]
    run(
        *(sys.executable, "-m", "pip", "install", "--no-compile", "--target", tree / site),
        *(f"--python-version={system.python}", "--only-binary=:all:"),
        # pip takes only the very tags that it is given. These go up to Debian 12's glibc.
        *(f"--platform=manylinux_2_{glibc}_{machine}" for glibc in range(17, 37)),
        *requirements,
    )
    image.byte_compile(tree / site, f"/{site}")
    # It needs its journal: no fsck runs after a reset, and synced inodes would be given out again.
    run("mke2fs", "-q", "-t", "ext4", "-d", tree, image.disk, "10G")
    shutil.rmtree(tree)


def _unpack_foreign(image, system, tree):
    """Its install scripts cannot run here. What they make is the same on every architecture."""
    unpack(tree, system.packages, system.suite, system.architecture)
    run("cp", "-a", "--remove-destination", image.root / "etc", tree)
    (tree / "etc/ld.so.cache").unlink()
    for library in (f"usr/lib/python{system.python}", "usr/lib/python3"):
        image.byte_compile(tree / library, f"/{library}")
