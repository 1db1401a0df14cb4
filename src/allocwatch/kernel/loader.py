"""Loads the BPF programs through a child process, and holds their descriptors.

Nothing is pinned: the programs go when this process does, however it ends.
"""

import contextlib
import errno
import importlib.util
import json
import os
import re
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import allocwatch
from allocwatch.kernel import abi
from allocwatch.kernel.btf import VMLINUX
from allocwatch.kernel.capabilities import can_trace
from allocwatch.kernel.compiler import MESSAGE_BYTES, NO_BCC
from allocwatch.kernel.libbpf import library
from allocwatch.model.errors import UserError

SYSTEM_PYTHON = "/usr/bin/python3"
LOCKDOWN = Path("/sys/kernel/security/lockdown")
_MAX_DESCRIPTORS = 64
#: A compile takes a second, but the node may be starving.
_TIMEOUT_SECONDS = 300
_CHILD = (
    "import sys; sys.path.append(sys.argv[1]); import allocwatch.kernel.compiler as c; c.main()"
)
_INSTALL = "run: sudo apt-get install python3-bpfcc libbpf1"
_AS_ROOT = "run it with sudo, or in a privileged container"


class BpfUnavailableError(UserError):
    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(f"BPF is unavailable, because {cause}; {fix}")


@dataclass(frozen=True)
class Loaded:
    #: The descriptors of the maps and of the iterators' links, by name.
    maps: dict[str, int]
    descriptors: list[int]
    kprobe: bool
    real_time: bool
    controller_bits: dict[str, int]
    #: Those of the descriptors that are programs.
    programs: Sequence[int] = ()
    #: Whether the file on which a thread sleeps can be told.
    sees_files: bool = False

    def close(self) -> None:
        while self.descriptors:
            os.close(self.descriptors.pop())


def load(
    controllers: Mapping[str, str | None], kprobe: bool = True, max_cgroups: int = abi.MAX_CGROUPS
) -> Loaded:
    """`controllers` is as for `offsets.kernel_defines`."""
    if not os.path.exists(VMLINUX):
        raise BpfUnavailableError(
            f"this kernel has no BTF ({VMLINUX})",
            "boot Linux 5.10 or later built with CONFIG_DEBUG_INFO_BTF, or use --source cgroupfs",
        )
    if not can_trace():
        raise BpfUnavailableError("this process lacks the privilege", _AS_ROOT)
    try:
        library()
    except OSError as error:
        raise BpfUnavailableError("libbpf 1.x is not installed", _INSTALL) from error

    request = {"controllers": dict(controllers), "kprobe": kprobe, "max_cgroups": max_cgroups}
    message, descriptors, log = _ask_child(json.dumps(request).encode())
    answer: dict[str, Any] = json.loads(message) if message else {"error": "the compiler died"}
    if "error" in answer:
        raise _diagnose(answer["error"], answer.get("errno"), log)
    maps = dict(zip(answer["maps"], descriptors, strict=False))
    programs = descriptors[len(maps) :][: answer["programs"]]
    return Loaded(
        maps,
        descriptors,
        answer["kprobe"],
        answer["real_time"],
        answer["controller_bits"],
        programs,
        answer["sees_files"],
    )


def _interpreter() -> str:
    """The distribution's bcc is seen by its own Python, but not from most virtual environments."""
    spec = importlib.util.find_spec("bcc")
    # PyPI's unrelated `bcc` has no libbcc.py.
    if spec and spec.origin and Path(spec.origin).with_name("libbcc.py").exists():
        return sys.executable
    return SYSTEM_PYTHON


def _ask_child(request: bytes) -> tuple[bytes, list[int], str]:
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    # -P keeps the working directory, which anyone might have written to, out of root's imports.
    command = [_interpreter(), "-P", "-c", _CHILD, str(Path(allocwatch.__file__).parent.parent)]
    with ours:
        with theirs:
            ours.send(request)
            try:
                child = subprocess.run(
                    command, stdin=theirs.fileno(), capture_output=True, timeout=_TIMEOUT_SECONDS
                )
            except FileNotFoundError as error:
                raise BpfUnavailableError(NO_BCC, _INSTALL) from error
            except subprocess.TimeoutExpired as error:
                raise BpfUnavailableError("the compiler timed out", "try again") from error
        try:
            message, descriptors, _, _ = socket.recv_fds(ours, MESSAGE_BYTES, _MAX_DESCRIPTORS)
        except ConnectionResetError:  # The child died before it read the request.
            message, descriptors = b"", []
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    return message, descriptors, child.stderr.decode(errors="replace")


def _locked_down(log: str) -> bool:
    """A pod has no securityfs. There the sign is a helper that the verifier does not know."""
    with contextlib.suppress(OSError):
        return "[confidentiality]" in LOCKDOWN.read_text()
    return bool(re.search(r"(unknown func|cannot use helper) bpf_probe_read", log))


def _diagnose(error: str, code: int | None, log: str) -> BpfUnavailableError:
    if error == NO_BCC:
        return BpfUnavailableError(NO_BCC, _INSTALL)
    if _locked_down(log):
        return BpfUnavailableError(
            "the kernel is in lockdown=confidentiality, which forbids reading its memory",
            "boot with lockdown=integrity, which Secure Boot allows, or use --source cgroupfs",
        )
    if code == errno.EPERM or os.strerror(errno.EPERM) in log:
        return BpfUnavailableError("the kernel did not permit it", _AS_ROOT)
    lines = [line.strip() for line in log.splitlines() if line.strip()]
    detail = next((line for line in lines if "error" in line), lines[-1] if lines else "")
    return BpfUnavailableError(
        f"loading failed ({error}{': ' + detail if detail else ''})",
        "it needs Linux 5.10 or later and 200 MiB of memory; otherwise use --source cgroupfs",
    )
