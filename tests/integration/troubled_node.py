"""A real Prometheus, with the rules loaded, that scrapes a made-up node where all goes wrong.

The text that it scrapes comes from the agent's own model and exposition.
"""

import itertools
import json
import socket
import subprocess
import threading
import urllib.request
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlencode

from msgspec.structs import replace

from allocwatch.model.budgets.node import Filesystem, Finding, Resources
from allocwatch.model.samples.consumer_id import SLICES
from allocwatch.model.samples.incident import Incident
from allocwatch.model.samples.naming import process_of
from allocwatch.model.samples.sample import (
    Blocked,
    CpuTimes,
    Disk,
    DiskLoad,
    Machine,
    Memory,
    Outage,
    OverrunBins,
    SliceReadings,
    Waits,
)
from allocwatch.model.timeline import Timeline
from allocwatch.views.metrics.exposition import CONTENT_TYPE, exposition
from allocwatch.views.metrics.scrape import Scrape
from tests.testbed import CHART
from tests.testbed.prerequisites import require_programs
from tests.testbed.shell import stop, wait_for
from tests.testbed.tools import tool
from tests.unit.samples import GI, MI, daemon, node, pod, samples

ROGUE = "system-serial\\x2dgetty.slice"
_SCRAPES = 120
_SCRAPE_SECONDS = 0.5
_FULL_DISK = Disk(
    busy_us=5 * 10**6,
    queued_us=10**8,
    completed=DiskLoad(1000),
    loads={"pod/uid-hog": DiskLoad(990), "pod/uid-db": DiskLoad(10)},
)


def _usages(n):
    behind, waits = {"pod/uid-hog": 0.9}, Waits((n,) * 7, 1000 * n)
    return [
        pod("shop/hog", 3.6, 5 * GI, storage=70 * GI, pids=900, blocked=Blocked()),
        pod("shop/leak", 0.01, GI + 40 * n * MI, storage=GI, pids=5),
        replace(pod("shop/web", 0.1, MI, (1, GI), behind=behind, pids=5), throttled_us=10**5),
        pod("shop/db", 0.01, MI, (0, GI), blocked=Blocked(io_us=4 * 10**6)),
        pod("shop/guess", 0.01, MI, estimated=True, storage=MI),
        # The counters are served 20 times faster than life, and rate() sees them so.
        daemon("kubelet.service", 0.001, 100 * MI, behind=behind, waits=waits),
        daemon(ROGUE, 1, 3 * GI),
    ]


def _troubled(n, sample, kills):
    def killed(key, scope):
        victim = process_of(sample.consumers[key].who, 7, "x")
        return Incident(kind="oom", time=sample.time, scope=scope, victims=(victim,))

    readings = SliceReadings(
        memory=Memory(6 * GI, 6 * GI, 0, 0, 7 * GI),
        memory_stall_us=n * 10**6,
        waits=Waits((n,) * 7, 1000 * n),
        delayed_by_us={"kubepods": 10**6},
        bins_ms=(390,) * 50,
    )
    return replace(
        sample,
        slices=dict.fromkeys(SLICES, readings),
        spells=(OverrunBins("pods", 0, 5, {"pod/uid-hog": 2000}),),
        machine=Machine(
            memory_total=8 * GI,
            memory_available=round(512 * MI * 0.9**n),
            memory_stall_us=n * 10**6,
            tasks=1000,
            filesystem=Filesystem(100 * GI, 89 * GI, 11 * GI),
            cpu_times=CpuTimes(n * 19 * 10**6, n * 10**5, n * 10**5),
            disks={"vda": _FULL_DISK},
        ),
        incidents=(killed("pod/uid-web", "node"), killed("daemon/kubelet.service", "daemon"))
        * kills,
        outages=(Outage(role="runtime", name="containerd.service", state="down", since=0),),
        findings=(Finding(id="kubepods-drift", severity="warning", message="", fix=""),),
        losses={"delay_insert": n},
        problems={"api-pods": "The API server does not answer."},
    )


def _expositions(kills):
    info = replace(
        node(instance_type="m6i.xlarge"),
        capacity=Resources(4, 8 * GI, 100 * GI, 1100),
        allocatable=Resources(3.5, 6 * GI, 60 * GI, 1000),
        eviction=Resources(memory=100 * MI, ephemeral_storage=10 * GI),
    )
    timeline = Timeline()
    for n, plain in enumerate(samples(*map(_usages, range(_SCRAPES)), info=info, seconds=5)):
        sample = _troubled(n, plain, kills)
        if (report := timeline.push(sample)) and n > 10:
            yield exposition(Scrape(sample, report, timeline.ledger, "default"))


@contextmanager
def _agent(kills):
    texts = list(_expositions(kills))
    bodies = itertools.chain(texts, itertools.repeat(texts[-1]))

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", CONTENT_TYPE)
            self.end_headers()
            self.wfile.write(next(bodies))

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def _config(agent):
    # Two pods for one node, as during a restart.
    labels = [{"instance": "node1", "namespace": "ops", "pod": name} for name in ("old", "new")]
    targets = [{"targets": [agent], "labels": each} for each in labels]
    every = f"{_SCRAPE_SECONDS * 1000:.0f}ms"
    return {
        "global": {"scrape_interval": every, "evaluation_interval": "1s"},
        "rule_files": [str(CHART / "files/alerts.yaml")],
        "scrape_configs": [{"job_name": "allocwatch", "static_configs": targets}],
    }


#: Where they differ, these are two versions of Prometheus.
BUILDS = ("on PATH", "the cluster test's")


@contextmanager
def watched(build, folder, kills=True):
    """Gives a function that calls Prometheus's API."""
    require_programs("prometheus")
    program = "prometheus" if build == BUILDS[0] else tool("prometheus")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def api(endpoint, **parameters):
        url = f"http://{address}/api/v1/{endpoint}?{urlencode(parameters)}"
        with opener.open(url, timeout=30) as answer:
            return json.load(answer)["data"]

    def scraped():
        return api("query", query="count(count_over_time(allocwatch_info[1m]) > 8) == 2")["result"]

    with _agent(kills) as agent, (folder / "prometheus.log").open("w") as log:
        (folder / "prometheus.yml").write_text(json.dumps(_config(agent)))
        options = ("--config.file=prometheus.yml", "--storage.tsdb.path=tsdb")
        command = (program, *options, f"--web.listen-address={address}")
        process = subprocess.Popen(command, cwd=folder, stderr=log)
        try:
            wait_for("some scrapes", scraped, 60, every=0.5)
            yield api
        finally:
            stop(process)
