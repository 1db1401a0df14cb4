"""Readings of other processes, and the printing of results."""

import os
import time
from contextlib import contextmanager
from pathlib import Path

from allocwatch.kernel.libbpf import library

_BPF_STATS_RUN_TIME = 0


def cpu_seconds(pid):
    """Of all its threads, dead ones too: the clock that clock_getcpuclockid(3) gives."""
    return time.clock_gettime((~pid << 3) | 2)


def resident_mebibytes(pid, peak=False):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:" if peak else "VmRSS:")[2].split()[0]) / 1024


def map_mebibytes(maps):
    return sum(bpf_figure("map", id_, "memlock") for id_ in maps) / 2**20


def bpf_figure(kind, id_, name):
    descriptor = getattr(library(), f"bpf_{kind}_get_fd_by_id")(id_)
    info = Path(f"/proc/self/fdinfo/{descriptor}").read_text()
    os.close(descriptor)
    return int(info.partition(f"{name}:")[2].split()[0])


def bpf_ns(programs):
    return sum(bpf_figure("prog", id_, "run_time_ns") for id_ in programs)


@contextmanager
def bpf_statistics():
    """The kernel times BPF programs for as long as this descriptor is open."""
    descriptor = library().bpf_enable_stats(_BPF_STATS_RUN_TIME)
    try:
        yield
    finally:
        os.close(descriptor)


def show(what, figure, unit, baseline=None, of=""):
    beside = f"  {figure / baseline:.2f}x of {of} ({baseline:.4g} {unit})" if baseline else ""
    print(f"{what:<58}{figure:>8.4g} {unit:<6}{beside}", flush=True)
