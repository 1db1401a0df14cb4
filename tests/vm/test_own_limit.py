"""`why` for a pod at its own CPU limit, on a real node. The shared cluster sets no CPU quota."""

import time

import pytest

from tests.testbed.cluster import running_cluster
from tests.testbed.viewer import viewer
from tests.testbed.workloads import SPIN, Workloads

LIMIT = 0.2

pytestmark = pytest.mark.timeout(1800)


def test_why_names_the_pods_own_limit_and_no_neighbour(tmp_path):
    with (
        running_cluster(tmp_path, quotas=True) as cluster,
        viewer(cluster.vm.network, cluster.api, tmp_path) as user,
    ):
        cluster.agent.wait_ready()
        Workloads(cluster.vm, cluster.api).pod("capped", SPIN, limits={"cpu": str(LIMIT)})
        time.sleep(30)
        text = user.ask("why", "capped", "--since=20s")
        (found,) = user.json("why", "capped", "--since=20s")["nodes"]

    assert "default/capped a CPU limit of" in " ".join(text.split())
    assert "throttled at its own CPU limit" in found["verdict"]
    assert found["harms"] == []
