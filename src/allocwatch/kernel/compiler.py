"""The short-lived child that compiles and attaches the BPF programs, so that LLVM exits with it.

It runs under whichever interpreter has bcc, so it imports nothing from PyPI. Its standard input
is a Unix socket: a JSON request comes in, and a JSON answer goes out with the descriptors.
"""

import contextlib
import json
import mmap
import os
import socket
from importlib import resources
from typing import Any

from allocwatch.kernel import abi
from allocwatch.kernel.btf import Btf
from allocwatch.kernel.libbpf import attach_btf_tracepoint, attach_iterator, library
from allocwatch.kernel.offsets import controller_bits, kernel_defines, traces_real_time

MESSAGE_BYTES = 1 << 16
NO_BCC = "bcc is not installed"
_MAPS = ("accounts", "losses", "cgroup_events", "kill_events", "oom_daemons")
#: The programs that run most often, and so load from the kernel's structs directly, with the
#: defines that each needs.
_TRACEPOINTS: dict[str, set[str]] = {
    "sched_stat_runtime": set(),
    "sched_switch": set(),
    "sched_migrate_task": {"TASK_LAST_QUEUED"},
    "block_bio_queue": {"BIO_ARGUMENT"},
}
#: Likewise, those that run over all tasks when their link is read.
_ITERATORS = {
    "each_sleeper": {"TASK_LAST_QUEUED", "MOUNT_ID"},
    "each_inotify_user": {"CRED_UCOUNTS"},
}
_KPROBE_PMU = "/sys/bus/event_source/devices/kprobe"


def main() -> None:
    channel = socket.socket(fileno=0)
    try:
        answer, descriptors = _attach(json.loads(channel.recv(MESSAGE_BYTES)))
    except ImportError:
        answer, descriptors = {"error": NO_BCC}, []
    except Exception as error:  # bcc raises nothing narrower
        answer, descriptors = {"error": str(error), "errno": getattr(error, "errno", None)}, []
    socket.send_fds(channel, [json.dumps(answer).encode()], descriptors)
    # bcc's exit handlers would detach what the parent now holds.
    os._exit(0)


def _attach(request: dict[str, Any]) -> tuple[dict[str, Any], list[int]]:
    btf = Btf()
    defines = kernel_defines(btf, request["controllers"])
    defines |= abi.defines(mmap.PAGESIZE, request["max_cgroups"])
    defines["CPUS"] = library().libbpf_num_possible_cpus()
    waits = "TASK_LAST_QUEUED" in defines

    folder = resources.files("allocwatch") / "bpf"
    os.environ["BCC_KERNEL_SOURCE"] = str(folder)
    from bcc import BPF, lib

    text = "".join(f'#line 1 "{n}.c"\n' + (folder / f"{n}.c").read_text() for n in abi.SOURCES)
    # bcc attaches the raw tracepoint programs by their names.
    module = BPF(text=text, cflags=[f"-D{name}={value:#x}" for name, value in defines.items()])
    links = list(module.raw_tracepoint_fds.values())
    programs: list[int] = []
    for name in (name for name, needs in _TRACEPOINTS.items() if defines.keys() >= needs):
        program = module.dump_func(f"on_{name}")
        links.append(attach_btf_tracepoint(name, program, btf.tracepoint(name) or 0, programs))

    kprobe = -1
    # Without the PMU bcc would go through tracefs, and leave a probe there after `kill -9`.
    if request["kprobe"] and "OOM_CONTROL_MEMCG" in defines and os.path.exists(_KPROBE_PMU):
        function = module.load_func("on_oom_kill_process", BPF.KPROBE)
        kprobe = lib.bpf_attach_kprobe(function.fd, 0, b"allocwatch", b"oom_kill_process", 0, 0)

    maps = [*_MAPS, *(["delays", "sampling", "stalls"] if waits else [])]
    maps += ["disk_loads"] if "BIO_ARGUMENT" in defines else []
    descriptors = [lib.bpf_table_fd(module.module, name.encode()) for name in maps]
    for name, needs in _ITERATORS.items():
        # A kernel that refuses one still has all the rest measured.
        with contextlib.suppress(OSError):
            if defines.keys() >= needs and (tasks := btf.iterator("task")):
                descriptors.append(attach_iterator(name, module.dump_func(name), tasks, programs))
                maps.append(name)
    programs += [function.fd for function in module.funcs.values()]
    answer = {
        "maps": maps,
        "programs": len(programs),
        "kprobe": kprobe >= 0,
        "controller_bits": controller_bits(btf),
        "sees_files": "REGS_SYSCALL" in defines,
        "real_time": traces_real_time(btf),
    }
    return answer, [*descriptors, *programs, *links, *([kprobe] if kprobe >= 0 else [])]
