"""What `serve` costs, with history on disk, on a node whose pods are together over Allocatable.

The pods are listed and watched on a real API server. Their memory and PID cgroups are empty.
"""

import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import pairwise
from operator import add
from pathlib import Path
from statistics import median

import yaml

from allocwatch.agent import history
from allocwatch.kernel.scratch import Scratch
from allocwatch.store import index
from tests.bench.busy_history import fill
from tests.bench.figures import (
    bpf_ns,
    bpf_statistics,
    cpu_seconds,
    map_mebibytes,
    resident_mebibytes,
    show,
)
from tests.bench.loads import CROWDED, Loads
from tests.kernel import commands, rig
from tests.testbed import REPOSITORY
from tests.testbed.control_plane import ControlPlane
from tests.testbed.network import Network
from tests.testbed.shell import wait_for
from tests.testbed.workloads import pod_manifest

#: A round has all that the agent does once a minute.
ROUNDS, SECONDS, SCRAPE_EVERY, INTERVAL = 5, 60, 15, 5
HOURS_TO_INDEX = 2
CORES = 0.6
CHART_VALUES = yaml.safe_load((REPOSITORY / "deploy/chart/values.yaml").read_text())
REQUESTS = CHART_VALUES["resources"]["requests"]
DAEMONS = ["kubelet", "containerd", *(f"unit-{n}" for n in range(18))]
URL = "http://127.0.0.1:9753"
PLAIN_LOOP = """
import sys, time
files = sys.stdin.read().split()
while True:
    for name in files:
        with open(name) as file:
            file.read()
    time.sleep(1)
"""
WITH_BCC = """
import bcc, signal
bcc.BPF(text="int nothing(void *ctx) { return 0; }")
print(flush=True)
signal.pause()
"""


def _list_pods(control, count):
    status = {
        "capacity": {"cpu": "1", "memory": "8Gi"},
        "allocatable": {"cpu": "500m", "memory": "6Gi"},
    }
    control.apply(
        {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "bench"}, "status": status}
    )
    wait_for("the service account", lambda: control.get("serviceaccount", "default"))
    requests = {"cpu": f"{max(1, 400 // count)}m", "memory": "4Mi"}
    pods = [pod_manifest(f"pod-{n}", "true", requests=requests) for n in range(count)]
    for pod in pods:
        pod["spec"]["nodeName"] = "bench"
    control.apply({"apiVersion": "v1", "kind": "List", "items": pods})
    return [
        f"/kubepods/burstable/pod{pod['metadata']['uid']}" for pod in control.get("pods")["items"]
    ]


@contextmanager
def cgroups(pods):
    """Yields the node, its empty memory and PID cgroups, and the daemons' paths."""
    with ExitStack() as stack:
        node = empty = stack.enter_context(rig.scratch())
        if not rig.HIERARCHIES.memory.v2:
            empty = stack.enter_context(Scratch(node.subtree[1:], ("memory", "pids")))
        daemons = [f"/system.slice/{name}.service" for name in DAEMONS]
        for path in (*daemons, *map(rig.container_in, pods)):
            node.create(path)
            empty.create(path)
        yield node, empty, daemons


@contextmanager
def busy_node(pods, cores=CORES):
    """Yields the subtree, and the files that the plain loop reads."""
    with cgroups(pods) as (node, empty, daemons):
        node.set_shares("", 262144)
        busy = [*map(rig.container_in, pods), *daemons[:2]]
        for path in busy:
            node.create(path)
            empty.create(path)
        command = [sys.executable, "-IS", str(Path(__file__).with_name("crowd.py")), str(cores)]
        crowd = node.spawn("/init.scope", command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        with crowd.stdin as pipe:
            for path in busy:
                joins = (node.file(name, path, "cgroup.procs") for name in ("cpu", "cpuacct"))
                pipe.write(f"{' '.join(map(str, joins))}\n".encode())
        crowd.stdout.readline()
        v2 = rig.HIERARCHIES.memory.v2
        usage = ("cpu.stat", "memory.current") if v2 else ("cpuacct.usage", "memory.usage_in_bytes")
        yield (
            node.subtree,
            [
                file
                for path in (*pods, *daemons)
                for file in (
                    node.file("cpuacct", path, usage[0]),
                    empty.file("memory", path, usage[1]),
                    empty.file("memory", path, "memory.stat"),
                )
            ],
        )


@contextmanager
def _process(command, **popen):
    with subprocess.Popen(command, text=True, **popen) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def _serving(network, control, subtree, *more, state=None):
    flags = "--kube-reserved=cpu=250m,memory=1Gi --system-reserved=cpu=250m,memory=924Mi"
    arguments = [
        "serve",
        "--subtree",
        subtree,
        "--kubelet-flags",
        flags,
        "--node-name=bench",
        *more,
    ]
    command = network.command(
        "env", f"KUBECONFIG={control.kubeconfig}", *rig.ALLOCWATCH, *arguments
    )
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with (
        tempfile.TemporaryDirectory() as empty,
        _process([*command, f"--state-dir={state or empty}"], **quiet) as agent,
    ):
        wait_for("pods by name", lambda: 'consumer="pod-' in network.fetch(f"{URL}/metrics"))
        yield agent


def _scrape(network):
    """The number of series, and the milliseconds that they took."""
    options = ("-sSf", "--noproxy", "*", "--write-out", "%{time_total}")
    *lines, seconds = network.run("curl", *options, f"{URL}/metrics").splitlines()
    return sum(not line.startswith("#") for line in lines), float(seconds) * 1000


@contextmanager
def _api(count):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        network = stack.enter_context(Network())
        control = stack.enter_context(ControlPlane(network, folder))
        yield network, control, _list_pods(control, count)


@contextmanager
def _bed(count):
    with _api(count) as (network, control, pods), busy_node(pods) as (subtree, files):
        yield network, control, subtree, files


def _percent_of_a_core(network, *clocks):
    """For each clock its rounds, while the agent is scraped; and then the scrapes."""
    time.sleep(SCRAPE_EVERY)
    began, scrapes, readings = time.monotonic(), [], [[clock() for clock in clocks]]
    for due in range(SCRAPE_EVERY, ROUNDS * SECONDS + 1, SCRAPE_EVERY):
        time.sleep(max(0, began + due - time.monotonic()))
        if not due % SECONDS:
            readings.append([clock() for clock in clocks])
        scrapes.append(_scrape(network))
    columns = zip(*readings, strict=True)
    return *([100 * (b - a) / SECONDS for a, b in pairwise(each)] for each in columns), scrapes


@contextmanager
def _crowded_bed():
    """110 pods that want about six cores, and the agent."""
    with ExitStack() as stack:
        network, control, pods = stack.enter_context(_api(110))
        node, _, _ = stack.enter_context(cgroups(pods))
        loads = Loads(node, stack.enter_context(tempfile.TemporaryDirectory()))
        processes = loads.handlers_in(map(rig.container_in, pods), *CROWDED)
        stack.enter_context(rig.running(*processes))
        yield network, node, pods, stack.enter_context(_serving(network, control, node.subtree))


def crowded():
    with _crowded_bed() as (network, _, _, agent):
        programs = commands.programs_of(agent.pid)
        with bpf_statistics():
            process, bpf, _ = _percent_of_a_core(
                network, partial(cpu_seconds, agent.pid), lambda: bpf_ns(programs) / 1e9
            )
        memory = resident_mebibytes(agent.pid)
    show("serve and BPF together, crowded", median(map(add, process, bpf)), "% core")
    show("  of which BPF", median(bpf), "% core")
    show("  resident memory", memory, "MiB")


def full_node():
    """The agent is a pod with the chart's request, and 110 crowded pods request all the rest."""
    request = int(REQUESTS["cpu"].removesuffix("m"))
    with _crowded_bed() as (network, node, pods, agent):
        for pod in pods:
            node.set_shares(pod, (1000 * len(rig.CPUS) - request) * 1024 // 1000 // len(pods))
        node.create(own := rig.new_pod()[0])
        node.set_shares(own, request * 1024 // 1000)
        node.file("cpu", own, "cgroup.procs").write_text(str(agent.pid))
        intervals, starved = [], 0
        for _ in range(12):
            time.sleep(INTERVAL)
            text = network.fetch(f"{URL}/metrics")
            intervals += re.findall(r"^allocwatch_sample_interval_seconds\S* (\S+)", text, re.M)
            starved += 'id="starved"' in text
    longest = max(map(float, intervals))
    show(f"longest interval on a full node, with {request}m", longest, "s", INTERVAL, "that set")
    show("  scrapes that say it is starved, of 12", starved, "")


def _measure(count):
    with _bed(count) as (network, control, subtree, files), ExitStack() as stack:
        loop = stack.enter_context(
            _process([sys.executable, "-c", PLAIN_LOOP], stdin=subprocess.PIPE)
        )
        with loop.stdin as pipe:
            pipe.write("\n".join(map(str, files)))
        with _serving(network, control, subtree) as agent:
            clocks = (partial(cpu_seconds, each.pid) for each in (agent, loop))
            ours, plain, scrapes = _percent_of_a_core(network, *clocks)
            memory = resident_mebibytes(agent.pid)
        series = max(number for number, _ in scrapes)
        show(f"serve CPU, {count} pods", median(ours), "% core", median(plain), "a plain loop")
        show("  its worst round", max(ours), "% core")
        show(f"a scrape, {count} pods", median(ms for _, ms in scrapes), "ms")
        show(f"series, {count} pods", series, "")
        with _serving(network, control, subtree, "--metrics-level=pods"):
            show("more series a pod at level pods", (_scrape(network)[0] - series) / count, "")
        return median(ours), memory


def run():
    headers = {"BCC_KERNEL_SOURCE": str(Path(__file__).parents[2] / "bpf")}
    with _process(["/usr/bin/python3", "-c", WITH_BCC], stdout=subprocess.PIPE, env=headers) as bcc:
        bcc.stdout.readline()
        with_bcc = resident_mebibytes(bcc.pid)
    cpu, memory = _measure(110)
    show("serve resident memory, 110 pods", memory, "MiB", with_bcc, "Python with bcc")
    many_cpu, many_memory = _measure(1100)
    show("serve CPU, 1100 pods", many_cpu, "% core", cpu, "110 pods")
    show("serve resident memory, 1100 pods", many_memory, "MiB", memory, "110 pods")


def peak_memory():
    """It takes over two hours of the simulated busy node, and must digest and index them."""
    others = commands.loaded_ids("map")
    with tempfile.TemporaryDirectory() as folder, _bed(110) as (network, control, subtree, _):
        fill(state := Path(folder), 110, HOURS_TO_INDEX)
        shutil.rmtree(state / index.FOLDER)

        def is_indexed():
            _scrape(network)
            return len(index.stored(state)) == HOURS_TO_INDEX

        with _serving(network, control, subtree, state=state) as agent:
            wait_for("the index", is_indexed, timeout=600, every=SCRAPE_EVERY)
            peak = resident_mebibytes(agent.pid, peak=True)
            maps = map_mebibytes(commands.loaded_ids("map") - others)
    show("serve's peak resident memory while it indexes, 110 pods", peak, "MiB")
    # The history in memory takes over an hour to fill.
    charged = peak + maps + history.MIN_BYTES / 2**20
    request = int(REQUESTS["memory"].removesuffix("Mi"))
    show("  with its maps and a full history", charged, "MiB", request, "the chart's request")
