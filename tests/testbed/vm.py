"""One QEMU guest on a throwaway disk, driven over ssh."""

import fcntl
import json
import os
import shlex
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from tests.testbed.emulator import emulator
from tests.testbed.guest_image import (
    ARM64,
    DEBIAN_12,
    DEBIAN_13,
    MACHINES,
    RUNTIMES,
    System,
    guest_image,
)
from tests.testbed.network import GUEST, HOST, SUBNET, Network
from tests.testbed.shell import run, wait_for
from tests.testbed.unpacked_kernel import unpacked_kernel

LOCK = "/tmp/allocwatch-vm.lock"
# A spare disk with an empty, journalled ext4, unmounted. The monitor knows it as `slow`.
SLOW_DISK = "/dev/disk/by-id/virtio-slow"
SLOW_IOPS = 100


@dataclass(frozen=True)
class Kernel:
    #: None for whichever its package has today.
    version: str | None
    cgroup: int
    system: System = DEBIAN_12
    #: The package and its suite, unless the kernel is on the system's disk.
    source: tuple[str, str] | None = None

    def boot_files(self):
        if self.source:
            return unpacked_kernel(*self.source, self.system.architecture)
        return guest_image(self.system).boot_files(self.version)


KERNELS = {"6.1-v2": Kernel("6.1", 2), "6.1-v1": Kernel("6.1", 1), "6.12-v2": Kernel("6.12", 2)}
#: Only `make test-all` builds and boots these.
PLATFORMS = {
    "arm64": Kernel("6.1", 2, ARM64, ("linux-image-cloud-arm64", "bookworm")),
    "5.10": Kernel("5.10", 2, source=("linux-image-cloud-amd64", "bullseye")),
    "real-time": Kernel("6.1", 2, source=("linux-image-rt-amd64", "bookworm")),
    "newest": Kernel(None, 2, DEBIAN_13, ("linux-image-cloud-amd64", "sid")),
    "runtimes": Kernel("6.12", 2, RUNTIMES),
}
GUESTS = KERNELS | PLATFORMS


class VM:
    """`with VM("6.1-v2") as vm: vm.run("uname -r")`

    `ports` are (address, port) pairs in the guest that programs in `vm.network` can reach.
    `disks` are raw files, seen as /dev/vdb and on. SLOW_DISK comes after them.
    `arguments` are added to the kernel's command line, and `hardware` to QEMU's.
    """

    def __init__(self, name, *, memory="3G", ports=(), disks=(), arguments="", hardware=()):
        self.kernel = GUESTS[name]
        self.image = guest_image(self.kernel.system)
        self._boot_files = self.kernel.boot_files()
        self._memory = memory
        self._ports = [(GUEST, 22), *ports]
        self._disks = disks
        self._arguments = arguments
        self._hardware = hardware

    def __enter__(self):
        with ExitStack() as stack:
            _take_turn(stack.enter_context(open(LOCK, "a")))
            self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="vm-")))
            self.network = stack.enter_context(Network())
            eager = ("-E", "lazy_itable_init=0,lazy_journal_init=0")
            run("mke2fs", "-q", "-t", "ext4", *eager, self._folder / "slow.raw", "1G")
            qemu = self.network.daemon(self._folder / "console", *self._qemu())
            self._machine = stack.enter_context(qemu)
            self._connection = stack.enter_context(ExitStack())
            self._connect()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def run(self, script, **options):
        """Run a shell script as root and return its output; raise if it fails."""
        # After a panic this gives the console, and ends every wait for the guest.
        self._machine.check_alive()
        return self.network.run(*self._ssh(), script, **options)

    def monitor(self, command):
        """Give QEMU's monitor a command, such as "info block", and return what it printed."""
        return self._qmp("human-monitor-command", {"command-line": command})

    def throttle(self, iops=SLOW_IOPS):
        """Set the operations a second of SLOW_DISK; 0 is no limit."""
        if refusal := self.monitor(f"block_set_io_throttle slow 0 0 0 {iops} 0 0"):
            raise RuntimeError(refusal)

    def reset(self):
        """Crash the guest as a power cut would, and wait until it is back. Its disks survive."""
        self._connection.close()
        # At any other time a reboot means a panic, and must end QEMU. The BIOS resets once more.
        self._qmp("set-action", {"reboot": "reset"})
        self._qmp("system_reset", {})
        self._connect()
        self._qmp("set-action", {"reboot": "shutdown"})

    def power_off(self):
        """For good, and with no warning: QEMU ends, and the guest is told nothing."""
        self._machine.stop()

    def is_on(self):
        return self._machine.alive()

    def console(self):
        """All that the guest has written to its serial port."""
        return self._machine.log.read_text(errors="replace")

    def emulator_failed(self):
        """Whether the guest died of a stale breakpoint: see CONTRIBUTING.md."""
        return "int3: " in self.console()

    def stream(self, script):
        """Run a shell script with its output on ours, and return its exit status."""
        command = self.network.command(*self._ssh(), script)
        return subprocess.run(command, stdin=subprocess.DEVNULL).returncode

    def write(self, path, text):
        path = shlex.quote(str(path))
        self.run(f'mkdir -p "$(dirname {path})" && cat > {path}', input=text)

    def copy(self, folder, destination):
        """Copy the contents of a local folder into a folder of the guest."""
        destination = shlex.quote(str(destination))
        unpack = f"mkdir -p {destination} && tar -xC {destination}"
        with subprocess.Popen(["tar", "-cC", folder, "."], stdout=subprocess.PIPE) as tar:
            subprocess.run(self.network.command(*self._ssh(), unpack), stdin=tar.stdout, check=True)
        if tar.returncode:
            raise RuntimeError(f"could not pack {folder}")

    def _connect(self):
        try:
            wait_for("the guest to boot", lambda: self.run("echo up"), timeout=300, every=1)
        except TimeoutError as error:
            error.add_note(self.console()[-3000:])
            raise
        # One shared connection saves a key exchange, about a second, for each command.
        master = self._ssh("-N", "-o", "ControlMaster=yes")
        self._connection.enter_context(self.network.daemon(self._folder / "ssh.log", *master))

    def _qmp(self, command, arguments):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(60)
            connection.connect(str(self._folder / "qmp"))
            with connection.makefile() as lines:
                # The greeting and events come between the answers.
                answers = (each for each in map(json.loads, lines) if {"return", "error"} & {*each})
                for name, values in (("qmp_capabilities", {}), (command, arguments)):
                    connection.sendall(json.dumps({"execute": name, "arguments": values}).encode())
                    answer = next(answers)
        if "error" in answer:
            raise RuntimeError(f"QEMU refused {command}: {answer['error']['desc']}")
        return answer["return"]

    def _ssh(self, *options):
        return [
            *("ssh", "-F", "none", "-i", self.image.key, "-S", self._folder / "ssh", *options),
            *("-oBatchMode=yes", "-oConnectTimeout=10", "-oLogLevel=error"),
            *("-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null"),
            *("-oKexAlgorithms=curve25519-sha256", f"root@{GUEST}"),
        ]

    def _qemu(self):
        kernel, initrd = self._boot_files
        machine = MACHINES[self.kernel.system.architecture]
        console = "ttyAMA0" if machine == "aarch64" else "ttyS0"
        # The emulated serial port is slow, and an OOM report printed to it stalls the guest.
        arguments = (
            f"root=/dev/vda rw console={console} quiet loglevel=1 panic=-1 net.ifnames=0 "
            "tsc=reliable clocksource=tsc mitigations=off apparmor=0 audit=0 cryptomgr.notests "
            f"systemd.unified_cgroup_hierarchy={int(self.kernel.cgroup == 2)} {self._arguments}"
        )
        if machine == "aarch64":
            processor = ("-machine", "virt", "-accel", "tcg,thread=multi", "-cpu", "cortex-a72")
        elif os.environ.get("ALLOCWATCH_KVM") == "1":
            processor = ("-accel", "kvm", "-cpu", "host")
        else:
            processor = ("-accel", "tcg,thread=multi", "-cpu", "Nehalem")
        forwards = "".join(f",hostfwd=tcp:{ip}:{port}-{ip}:{port}" for ip, port in self._ports)
        files = (self.image.disk, *self._disks)
        drives = {f"disk{number}": f"file={file}" for number, file in enumerate(files)}
        drives["slow"] = f"file={self._folder}/slow.raw,throttling.iops-total={SLOW_IOPS}"
        disks = []
        for name, drive in drives.items():
            disks += ["-drive", f"{drive},id={name},snapshot=on,format=raw,if=none"]
            disks += ["-device", f"virtio-blk-pci,drive={name},serial={name}"]
        return [
            *(*emulator(machine), *processor, "-smp", "2", "-m", self._memory, *self._hardware),
            *("-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot"),
            *("-kernel", kernel, "-initrd", initrd, "-append", arguments),
            *("-qmp", f"unix:{self._folder}/qmp,server=on,wait=off", *disks),
            *("-netdev", f"user,id=net,ipv6=off,net={SUBNET},host={HOST}{forwards}"),
            *("-device", "virtio-net-pci,netdev=net,romfile=", "-device", "virtio-rng-pci"),
        ]


def _take_turn(lock):
    """Two emulated guests on a small machine would both miss their deadlines."""
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        print(f"Waiting for the VM that holds {LOCK}", file=sys.stderr, flush=True)
        fcntl.flock(lock, fcntl.LOCK_EX)
