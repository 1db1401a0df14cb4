"""The node is reset while a pod grows, and the next agent tells of it from the history on disk."""

import sys
import time

from allocwatch.store.files import open_recording
from tests.testbed.shell import run, wait_for
from tests.testbed.workloads import hold

#: Each `dd` holds 10Mi more, up to 600Mi.
GROW = f"for n in $(seq 60); do sh -c '{hold(10)}' & sleep 1; done; sleep 3600"


def test_history_outlives_a_reset_and_the_event_names_the_pod_that_grew(cluster, agent, workloads):
    workloads.pod("import", GROW, namespace="shop")
    # From here on only the agent's own syncs count.
    cluster.vm.run("sync")
    synced = time.monotonic()

    def grown(report):
        used = [each["memory"]["used"] for each in report["consumers"] if each["name"] == "import"]
        return used and (used[0] or 0) > 200 * 2**20 and report

    before = agent.wait_for("the pod to grow", grown, timeout=120)
    assert not {"history", "history-space"} & before["problems"].keys()
    print(cluster.vm.run("ls -l /var/lib/allocwatch/*.zst"))
    time.sleep(max(0, synced + 20 - time.monotonic()))
    died = float(cluster.vm.run("date +%s.%N"))
    cluster.node.crash()

    def explained():
        selector = "--field-selector=reason=NodeRebooted"
        return cluster.api.get("events", "--all-namespaces", selector)["items"]

    (event,) = wait_for("the Event", explained, timeout=300, every=3)
    print(event["message"])
    assert (event["involvedObject"]["kind"], event["involvedObject"]["name"]) == ("Node", "node1")
    assert "without stopping its agent" in event["message"]
    assert "shop/import had grown by" in event["message"]
    (said,) = agent.logged("previous-end")
    print(f"{died - said['last_sample']:.1f} s are missing")
    assert said["how"] == "reset"
    assert died - said["last_sample"] <= 15
    assert not {"history", "history-space"} & agent.report()["problems"].keys()
    assert "EXT4-fs error" not in cluster.vm.run("dmesg")

    with open_recording(str(recording := agent.record(3600))) as reader:
        times = [sample.time for sample in reader]
    assert said["last_sample"] in times
    assert times[0] < before["time"] < died < times[-1]
    assert "has a gap of" in run(
        "sh", "-c", f"{sys.executable} -m allocwatch report {recording} 2>&1"
    )

    # The tests after this one take a restarted container for a crash.
    cluster.api.kubectl("delete", "pods", "--all", "--namespace=allocwatch", "--wait=false")
    agent.wait_ready()
    (said,) = wait_for("word of how the last agent ended", lambda: agent.logged("previous-end"))
    assert said["how"] == "stopped"
