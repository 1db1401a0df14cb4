"""From a node with no reservation to one that fits. The API server is away while it is observed."""

import json
import math
import shlex
import sys
import time
from statistics import fmean

import pytest
import yaml

from allocwatch.model.budgets.kubelet import DEFAULT_EVICTION
from allocwatch.model.budgets.quantity import figure
from tests.cluster.predictions import MI, check_predictions
from tests.cluster.shares import MISMATCH, daemons_cores, warnings
from tests.testbed.agent import ALLOCWATCH
from tests.testbed.kubelet import Kubelet
from tests.testbed.prometheus import ADDRESS
from tests.testbed.shell import wait_for
from tests.unit.store.support import saved, unpacked

UNRESERVED = Kubelet(config={})
CORES, MEBIBYTES = 0.3, 200
# The daemons of the default 110 pods would leave this small node too little memory.
MAX_PODS = 30
# It paces itself, because a first CPU quota can crash an emulated guest: see CONTRIBUTING.md.
STEADY = f"""
import time
held = b"x" * {MEBIBYTES * MI}
start, used = time.monotonic(), time.process_time()
while True:
    if time.process_time() - used > {CORES} * (time.monotonic() - start):
        time.sleep(0.2)
"""
OUTAGE_SECONDS = 60
# So much data is judged by 30 s means, which are a whole number of scrapes.
OBSERVED_SECONDS, MEAN_SECONDS = 130, 30
# The static pod has started by then.
CALM_AFTER_SECONDS = 35
CLOCK = "allocwatch_last_sample_timestamp_seconds"
RESERVATIONS = ("kube_reserved", "system_reserved")


def daemons(report, resource):
    return sum(report["slices"][name][resource]["used"] for name in ("kube", "system"))


def pod_called(report, name):
    return next((each for each in report["consumers"] if each["name"] == name), None)


@pytest.fixture(scope="module")
def unreserved(cluster, agent, workloads):
    """The agent's account of a node with no reservation and a known daemon load."""
    workloads.service("steady", f"exec python3 -c {shlex.quote(STEADY)}")
    cluster.node.run_kubelet(UNRESERVED)
    return check_predictions(cluster, cpu=0, memory=0)


@pytest.fixture(scope="module")
def outage(cluster, workloads, unreserved):
    """Its start and end. A static pod starts meanwhile."""
    cluster.api.stop_api_server()
    began = time.time()
    try:
        workloads.static_pod("early", "exec sleep 10000", requests={"memory": "24Mi"}, wait=False)
        time.sleep(OUTAGE_SECONDS)
        ended = time.time()
    finally:
        cluster.api.start_api_server()
    return began, ended


def recommend(cluster, *source, now=None):
    """With `now`, the command runs as if it were that time."""
    script = f"import time, allocwatch.cli.main as cli; time.time = lambda: {now}; cli.main()"
    program = (sys.executable, "-c", script) if now else ALLOCWATCH
    options = ("--min-duration=90s", f"--max-pods={MAX_PODS}", "--output=json")
    (group,) = json.loads(cluster.vm.network.run(*program, "recommend", *source, *options))[
        "groups"
    ]
    assert group["confident"], group["notes"]
    return group


@pytest.fixture(scope="module")
def last_scrape(cluster, outage):
    """It ends a stretch that is calm at both ends, with the API server's return in its middle.

    Of so few means the 95th percentile is the second highest. A burst at either end is in only one
    or two of them, and would count or not by where the scrapes fell.
    """
    time.sleep(max(0, outage[0] + CALM_AFTER_SECONDS + OBSERVED_SECONDS - time.time()))
    ((_, found),) = cluster.prometheus.query(f"timestamp({CLOCK})")
    return math.ceil(found)


@pytest.fixture(scope="module")
def advice(cluster, agent, last_scrape):
    """From a recording that leaves out the kubelet's start."""
    return recommend(cluster, agent.record(OBSERVED_SECONDS))


def test_a_kubelet_with_a_config_file_has_the_default_thresholds(unreserved):
    assert unreserved["eviction_hard"] == DEFAULT_EVICTION
    assert unreserved["allocatable"]["memory"] == unreserved["capacity"]["memory"] - 100 * MI


def test_scrapes_and_measuring_go_on_without_the_api_server(cluster, agent, outage):
    began, ended = outage
    during = f"[{OUTAGE_SECONDS}s] @ {ended:.3f}"
    for query in (
        f"min_over_time(up{during}) == 1",
        f"changes(allocwatch_last_sample_timestamp_seconds{during}) >= 4",
        f'max_over_time(allocwatch_problem{{id="api-pods"}}{during})',
    ):
        assert cluster.prometheus.query(query), query

    last = [each for each in agent.history(time.time() - began) if each["time"] < ended][-1]
    assert pod_called(last, agent.pod()["metadata"]["name"])["memory"]["request"] == 96 * MI
    assert pod_called(last, "early-node1")["memory"]["estimated"], "named by its log folder"


@pytest.mark.usefixtures("outage")
def test_specs_come_back_with_the_api_server(agent):
    def recovered(report):
        early = pod_called(report, "early-node1")
        watching = not {"api-pods", "api-nodes"} & report["problems"].keys()
        return watching and early["memory"]["request"] == 24 * MI

    agent.wait_for("the new pod's request", recovered)
    assert agent.pod()["status"]["containerStatuses"][0]["restartCount"] == 0


def test_the_recommendation_covers_the_known_load(advice):
    system = advice["recommended"]["system_reserved"]
    print(advice["snippet"])
    # With nothing reserved the steady daemon can be a culprit, but its usual use is still demand.
    assert "steady.service" not in {e["name"] for e in advice["exclusions"] if not e["counted"]}
    assert system["cpu"] > CORES
    assert system["memory"] > MEBIBYTES * MI


def test_prometheus_gives_the_same_recommendation(cluster, agent, last_scrape, tmp_path):
    def value(query):
        ((_, found),) = cluster.prometheus.query(query)
        return found

    def totals(*source, **options):
        # A harm can fall between two scrapes, and would then be left out of the recording alone.
        values = recommend(cluster, *source, "--keep-incidents", **options)["recommended"]
        return [sum(values[each][name] for each in RESERVATIONS) for name in ("cpu", "memory")]

    first, last = (value(f"{CLOCK} @ {last_scrape - ago}") for ago in (OBSERVED_SECONDS, 0))
    history = unpacked(agent.record(2 * OBSERVED_SECONDS).read_bytes())
    recorded = totals(saved(tmp_path, [s for s in history if first - 1 < s.time < last + 1]))
    # The first mean that Prometheus gives reaches back before --since.
    since = f"--since={OBSERVED_SECONDS - MEAN_SECONDS}s"
    scraped = totals(f"--prometheus=http://{ADDRESS}", since, now=last_scrape)
    print(f"recorded {recorded}, scraped {scraped}")
    assert scraped == pytest.approx(recorded, rel=0.1)


@pytest.mark.usefixtures("own_weights")
def test_the_kubelet_takes_the_advice_and_the_load_then_fits(cluster, agent, workloads, advice):
    snippet = advice["snippet"]
    settings = yaml.safe_load(snippet)
    reserved = {
        name: sum(
            figure(name, settings[key][name], key) for key in ("kubeReserved", "systemReserved")
        )
        for name in ("cpu", "memory")
    }
    before = warnings(cluster)
    assert {"no-reservation", MISMATCH} <= before.keys()
    cluster.node.run_kubelet(Kubelet(config={}, drop_ins={"50-reserve.conf": snippet}))
    for command in advice["check"]["commands"]:
        cluster.vm.run(command)
    assert warnings(cluster).keys() <= before.keys() - {"no-reservation", MISMATCH}
    node = check_predictions(cluster, cpu=round(reserved["cpu"], 3), memory=reserved["memory"])

    assert cluster.api.get("node", cluster.node.name)["status"]["capacity"]["pods"] == str(MAX_PODS)

    def fits():
        reports = agent.history(20)
        if any(each["node"]["reserved"] != node["reserved"] for each in reports):
            return None
        used = {name: fmean(daemons(each, name) for each in reports) for name in reserved}
        print(used, reserved)
        # The kubelet is busier for a while after it starts.
        return all(used[name] <= reserved[name] for name in reserved) and used

    used = wait_for("20 s within the reservations", fits, every=5)
    assert used["cpu"] > 0.9 * CORES, "the load is still running"

    cores = daemons_cores(cluster, workloads)
    print(f"after {advice['check']['commands']} the daemons got {cores:.3f} of {reserved['cpu']}")
    assert cores == pytest.approx(reserved["cpu"], rel=0.1)
