"""What the BPF programs cost beside libbpf-tools' runqlat: their time, and lost throughput."""

import os
import signal
import subprocess
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import fmean, median

from allocwatch.kernel.libbpf import library
from tests.bench.figures import bpf_ns, bpf_statistics, map_mebibytes, show
from tests.bench.loads import CROWDED, LIGHT, MEDIUM, TIED, Loads, requests_done
from tests.bench.trace import step
from tests.kernel import commands, rig

ROUNDS, THROUGHPUT_ROUNDS, SECONDS = 5, 3, 0.5
RUNQLAT = Path("/usr/sbin/runqlat")


def _switches():
    with open("/proc/stat") as file:
        return int(file.read().partition("ctxt ")[2].split()[0])


def _rates(counts, per):
    before, start = counts(), per()
    time.sleep(SECONDS)
    after, passed = counts(), per() - start
    return {tool: (after[tool] - before[tool]) / passed for tool in after}


@contextmanager
def _nothing(_):
    yield set(), lambda: None


@contextmanager
def _allocwatch(node):
    with rig.watching(node) as collector:
        yield commands.programs_of(os.getpid()), collector.sample


@contextmanager
def _runqlat(_):
    with subprocess.Popen([*TIED, RUNQLAT], stdout=subprocess.DEVNULL) as runqlat:
        try:
            commands.until(lambda: len(commands.programs_of(runqlat.pid)) >= 3)
            yield commands.programs_of(runqlat.pid), lambda: None
        finally:
            runqlat.send_signal(signal.SIGINT)


def _throughput(processes, programs):
    return _rates(lambda: dict.fromkeys(programs, requests_done(processes)), time.monotonic)


def _bpf_time(_, programs):
    return _rates(lambda: {tool: bpf_ns(ids) for tool, ids in programs.items()}, _switches)


def _rounds(node, loads, turns, measure):
    """By load and tool, a figure for each of its turns. A turn's tools are attached in order."""
    figures = defaultdict(list)
    for tools in turns:
        names = " and ".join(tool.__name__ for tool in tools)
        step(f"attach {names}")
        with ExitStack() as stack:
            attached = {tool: stack.enter_context(tool(node)) for tool in tools}
            programs = {tool: ids for tool, (ids, _) in attached.items()}
            for name, processes in loads.items():
                step(f"{measure.__name__} with {names}: {name}")
                for _, read in attached.values():
                    read()
                with rig.running(*processes):
                    time.sleep(SECONDS / 5)
                    for tool, figure in measure(processes, programs).items():
                        figures[name, tool].append(figure)
            step(f"detach {names}")
    return figures


def _middle_round(ours, theirs):
    """Both figures of the round with the median ratio, and the worst ratio. It is two turns."""
    rounds = [(fmean(ours[n : n + 2]), fmean(theirs[n : n + 2])) for n in range(0, len(ours), 2)]
    rounds.sort(key=lambda pair: pair[0] / pair[1])
    return *rounds[len(rounds) // 2], rounds[-1][0] / rounds[-1][1]


def _loads(loads):
    crowd = loads.handlers(200, *CROWDED)
    return {
        "ping-pong within one cgroup": loads.ping_pong(1),
        "ping-pong between two": loads.ping_pong(2),
        "light, 110 pods": loads.handlers(110, *LIGHT),
        "medium, 110 pods": loads.handlers(110, *MEDIUM),
        "crowded, 20 pods": crowd[:20],
        "crowded, 110 pods": crowd[:110],
        "crowded, 200 pods": crowd,
        "disk-heavy, 20 pods": loads.readers(20),
    }


@contextmanager
def _staged():
    step("start the loads")
    # /tmp may be in memory, where there is no direct I/O.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder, rig.scratch() as node:
        yield node, _loads(Loads(node, folder))
        step("end the loads")


def loads_alone():
    """With no BPF program: if this takes a machine down, the programs are not the cause."""
    with _staged() as (node, loads):
        done = _rounds(node, loads, [[_nothing]] * THROUGHPUT_ROUNDS, _throughput)
    for name in loads:
        show(f"throughput, {name}", median(done[name, _nothing]), "/s")


def run(rounds=ROUNDS):
    tools = (_allocwatch, _runqlat)
    apart = [[tool] for tool in (_nothing, *tools)]
    # Together, since a shared host's speed changes within seconds. In both orders, since the
    # first program of a switch fills the caches for the second.
    together = [tools, tools[::-1]]
    with _staged() as (node, loads):
        done = _rounds(node, loads, apart * min(rounds, THROUGHPUT_ROUNDS), _throughput)
        # They slow the loads, so they come last. Each switch of them rewrites the kernel's code.
        step("switch the BPF statistics on")
        with bpf_statistics():
            spent = _rounds(node, loads, together * rounds, _bpf_time)
            step("switch the BPF statistics off")
    for name in loads:
        ours, theirs, worst = _middle_round(*(spent[name, tool] for tool in tools))
        show(f"BPF time a switch, {name}", ours, "ns", theirs, "runqlat")
        show("  its worst round", worst, "x")
        alone = median(done[name, _nothing])
        for tool, label in zip(tools, ("allocwatch", "runqlat"), strict=True):
            show(f"  throughput with {label}", median(done[name, tool]), "/s", alone, "neither")
        spread = max(done[name, _nothing]) - min(done[name, _nothing])
        show("  its spread with neither", 100 * spread / alone, "%")
    few, many = (median(spent[f"crowded, {pods} pods", _allocwatch]) for pods in (20, 200))
    show("BPF time a switch, crowded, 200 pods", many, "ns", few, "20 pods")

    step("measure the maps")
    others = commands.loaded_ids("map")
    with rig.scratch() as node, rig.watching(node):
        locked = map_mebibytes(commands.loaded_ids("map") - others)
    cpus = library().libbpf_num_possible_cpus()
    show(f"BPF map memory, {cpus} possible CPUs", locked, "MiB")
