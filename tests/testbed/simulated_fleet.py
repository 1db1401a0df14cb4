"""Nodes and agents' pods in a real API server, with no kubelet. Three servers stand for all agents.

Run as a program in the control plane's network namespace: FOLDER CALM HURT HUNG.
"""

import socket
import ssl
import sys
import threading
import time
from collections import defaultdict
from contextlib import contextmanager

import httpx2 as httpx
from msgspec.structs import replace

from allocwatch.agent.history import History
from allocwatch.agent.routes import routes
from allocwatch.agent.server import Answer, Route, Server
from allocwatch.agent.state import State
from allocwatch.model.timeline import Timeline
from allocwatch.views.metrics.exposition import exposition
from allocwatch.views.metrics.scrape import Scrape
from tests.testbed.agent import NAMESPACE
from tests.testbed.control_plane import ControlPlane
from tests.testbed.network import Network
from tests.testbed.shell import run, wait_for
from tests.unit.agent.support import ending_at
from tests.unit.samples import GI, daemon, node, pod, replica, samples

#: The API server's proxy refuses a pod whose address is a loopback one.
ADDRESS = "10.0.2.30"
PORTS = {"calm": 9001, "hurt": 9002, "hung": 9003}
CALM = [daemon("kubelet.service", 0.1), *(pod(f"shop/web-{n}", 0.01) for n in range(30))]
HURT = [
    daemon("kubelet.service", 0.1),
    pod("shop/checkout", 0.1, request=(1, GI), behind={"pod/uid-c-1": 0.4, "pod/uid-c-2": 0.4}),
    *(replica(f"batch/c-{n}", "Deployment/cruncher", cpu=1.9) for n in (1, 2)),
]


def metrics(usages, name="node1", age=0, **last):
    """What an agent exports after five seconds of this, which ended `age` seconds ago."""
    made, timeline = samples(*[usages] * 5, info=node(name=name), **last), Timeline()
    shift = time.time() - age - made[-1].time
    for sample in (replace(each, time=each.time + shift) for each in made):
        report = timeline.push(sample)
    return exposition(Scrape(sample, report, timeline.ledger, "default"))


def backfill(folder, scrapes):
    """Store one scrape of each (cluster, metrics) in FOLDER/tsdb, as of now."""
    series = defaultdict(list)
    for cluster, text in scrapes:
        for row in text.replace(b"{", b'{cluster="%s",' % cluster.encode()).split(b"\n"):
            if row and not row.startswith(b"#"):
                series[row.partition(b"{")[0]].append(row)
    end = b" %d\n" % time.time()
    text = b"".join(row + end for rows in series.values() for row in rows)
    (folder / "series").write_bytes(text + b"# EOF\n")
    run("promtool", "tsdb", "create-blocks-from", "openmetrics", "series", "tsdb", cwd=folder)


def agent_pod(name, node_name, port, namespace=NAMESPACE):
    ports = [{"name": "metrics", "containerPort": port}]
    labels = {"app.kubernetes.io/name": "allocwatch"}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace, "labels": labels},
        "spec": {
            "nodeName": node_name,
            "containers": [{"name": "allocwatch", "image": "none", "ports": ports}],
            "automountServiceAccountToken": False,
        },
    }


@contextmanager
def simulated_fleet(folder, calm, hurt, hung):
    """Gives the network and the API. A node is called calm-0, say, and labelled kind=calm."""
    with Network() as network, ControlPlane(network, folder) as api:
        api.kubectl("create", "namespace", NAMESPACE)
        wait_for("its account", lambda: api.get("sa", "default", f"-n={NAMESPACE}"), every=0.5)
        program = (sys.executable, "-um", __name__, folder, calm, hurt, hung)
        with network.daemon(folder / "fleet.log", *program) as fleet:
            wait_for("the fleet", lambda: fleet.check_alive() or "ready" in fleet.log.read_text())
            yield network, api


def _serve(kind, usages):
    rendered = [0.0, b""]

    def answer(_):
        if time.time() - rendered[0] > 30:
            rendered[:] = time.time(), metrics(usages)
        return Answer(rendered[1])

    history, timeline = History(), Timeline()
    for sample in ending_at(time.time(), samples(*[usages] * 12, seconds=5)):
        if report := timeline.push(sample):
            history.journal.add(sample, report)
    answers = routes(State(5, "default"), history) | {"/metrics": Route(answer, public=True)}
    server = Server(f"{ADDRESS}:{PORTS[kind]}", answers)
    threading.Thread(target=server.serve_forever, daemon=True).start()


def _register(folder, counts):
    tls = ssl.create_default_context(cafile=f"{folder}/ca.crt")
    tls.load_cert_chain(f"{folder}/admin.crt", f"{folder}/admin.key")
    client = httpx.Client(
        base_url="https://127.0.0.1/api/v1", verify=tls, trust_env=False, timeout=60
    )
    pods, merge = f"/namespaces/{NAMESPACE}/pods", {"Content-Type": "application/merge-patch+json"}
    running = {"status": {"phase": "Running", "podIP": ADDRESS, "podIPs": [{"ip": ADDRESS}]}}
    for kind, count in counts.items():
        for name in (f"{kind}-{number}" for number in range(count)):
            labelled = {"metadata": {"name": name, "labels": {"kind": kind}}}
            client.post("/nodes", json=labelled).raise_for_status()
            client.post(pods, json=agent_pod(name, name, PORTS[kind])).raise_for_status()
            client.patch(f"{pods}/{name}/status", json=running, headers=merge).raise_for_status()


if __name__ == "__main__":
    _serve("calm", CALM)
    _serve("hurt", HURT)
    with socket.create_server((ADDRESS, PORTS["hung"]), backlog=1024):
        _register(sys.argv[1], dict(zip(PORTS, map(int, sys.argv[2:]), strict=True)))
        print("ready")
        threading.Event().wait()
