"""From a pod's name to the fix, on a real kubelet: the pods are deleted, and the agent replaced."""

import json
import re
import time

import pytest

from tests.testbed.cluster import running_cluster
from tests.testbed.workloads import Workloads
from tests.unit.store.support import run
from tests.vm.troubles import ANSWERS, Troubles

pytestmark = pytest.mark.timeout(1800)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.agent.wait_ready()
        yield cluster


@pytest.fixture(scope="module")
def troubles(cluster):
    return Troubles(cluster, Workloads(cluster.vm, cluster.api))


@pytest.fixture(scope="module")
def history(cluster, troubles):
    """The pauses let each be seen healthy, and let the cache fill again after its kill."""
    troubles.start_disk_users()
    troubles.start_cache()
    troubles.start_api()
    troubles.start_render()
    troubles.start_daemon()
    troubles.wait_running()
    time.sleep(15)
    troubles.fill_disk()
    time.sleep(10)
    troubles.grow_until_kill("shipper")
    troubles.delete("shop/api")
    time.sleep(30)
    troubles.grow_until_kill("render")
    time.sleep(6)
    troubles.delete("batch/render", "shop/cache")
    time.sleep(12)
    troubles.leak_in_daemon()
    time.sleep(6)
    cluster.api.kubectl("delete", "pods", "--all", "--namespace=allocwatch", "--wait=false")
    cluster.agent.wait_ready()
    return cluster.agent.record(3600)


def fix_for(name, field, history):
    (found,) = json.loads(run("why", name, "--replay", history, "-o", "json").stdout)["nodes"]
    (change,) = (each for each in found["changes"] if each["field"] == field)
    return change["command"]


@pytest.mark.parametrize("name", ANSWERS)
def test_why_names_what_did_it(history, name):
    text = " ".join(run("why", name, "--replay", history).stdout.split())
    assert re.search(ANSWERS[name], text)


def test_after_the_printed_changes_each_leak_hurts_only_itself(cluster, troubles, history):
    before = len(troubles.kills())
    troubles.start_api(replicas=0)
    troubles.start_render(replicas=0)
    troubles.start_daemon()
    troubles.paste(fix_for("api", "limits.memory", history))
    troubles.paste(fix_for("render", "sizeLimit", history))
    troubles.paste(fix_for("indexer.service", "MemoryMax", history))
    troubles.scale_up("shop/api", "batch/render")
    troubles.wait_running()
    troubles.cue("render")
    troubles.grow_until_kill("shipper")
    time.sleep(5)
    troubles.grow_until_kill("compactor")

    (container, sidecar), (unit, child) = troubles.kills()[before:]
    assert ("/cri-containerd-" in container, sidecar) == (True, "shipper")
    assert (unit, child) == ("/system.slice/indexer.service", "compactor")
    assert "100%" in cluster.vm.run("df | grep empty-dir/frames")
