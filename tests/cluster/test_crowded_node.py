"""One node whose pods overrun its CPU, disk and memory, and whose daemons overrun theirs."""

import re
import time

import pytest

from tests.cluster.predictions import BURSTABLE, MI, check_predictions
from tests.testbed import dashboard
from tests.testbed.kubelet import TIGHT
from tests.testbed.shell import wait_for
from tests.testbed.snapshot import snapshot
from tests.testbed.workloads import SPIN, hold

SMALL = {"cpu": "100m"}
# The dashboard's panels for what this node does not go through, or only by chance.
MAY_BE_EMPTY = {
    *("Agents in trouble", "Broken or not measured", "Lost data", "Pods with estimated requests"),
    *("Memory overrun by node", "Parts of the memory overrun", "Throttled by their own limit"),
    *("Hurt now", "Harms", "Starved, and by whom", "Kubelet and runtime outages"),
    *("Time until memory runs out", "Slowed now", "Times slower"),
}


def title(who):
    return "/".join(filter(None, (who["namespace"], who["name"])))


def consumer(report, name):
    return next((each for each in report["consumers"] if title(each) == name), None)


def blamed(report, resource, kind):
    """Each one's part of the overrun, the largest first."""
    parts = {title(c): c[resource]["overrun"] for c in report["consumers"] if c["kind"] == kind}
    return dict(sorted(((k, v) for k, v in parts.items() if v), key=lambda part: -part[1]))


def audit(cluster):
    with snapshot(cluster) as files:
        return files.allocwatch("audit")


def scratch(**options):
    return [{"name": "scratch", "emptyDir": options}]


@pytest.fixture(scope="module", autouse=True)
def crowd(cluster, agent, workloads):
    """Returns the static pod's mirror."""
    cluster.node.run_kubelet(TIGHT)
    fill = "fallocate -l {} /scratch/data; exec sleep 10000"
    small = {"requests": SMALL, "wait": False}
    workloads.static_pod("filler", fill.format("1G"), volumes=scratch(), **small)
    workloads.pod("spill", fill.format("8M"), volumes=scratch(sizeLimit="1Mi"), **small)
    for name in ("batch", "index"):
        workloads.pod(name, SPIN, namespace="shop", wait=False)
    for name in ("batch", "index"):
        workloads.started(name, "shop")
    return workloads.started("filler-node1")


@pytest.fixture(scope="module")
def rogue(workloads):
    workloads.service("rogue", f"({SPIN}) & {SPIN}")


@pytest.fixture(scope="module")
def ooms(cluster, agent, workloads):
    """`leak` hits its own limit. Then `import` fills kubepods, and the kernel kills `cache`."""

    def pod(name, script, memory, **options):
        requests = SMALL | {"memory": memory}
        workloads.pod(name, script, namespace="shop", requests=requests, wait=False, **options)

    def cache_is_full(report):
        cache = consumer(report, "shop/cache")
        return cache and (cache["memory"]["used"] or 0) >= 550 * MI

    def logged():
        found = [each for each in agent.logged("incident") if each["kind"] == "oom"]
        return len(found) >= 2 and found

    pod("leak", f"sleep 1000 & {hold(100)}", "64Mi", limits={"memory": "64Mi"})
    # Huge pages go back all at once, at the end of a victim's exit. By then the kernel may have
    # killed a second process.
    cluster.vm.run("echo never > /sys/kernel/mm/transparent_hugepage/enabled")
    pod("cache", hold(550), "64Mi")
    agent.wait_for("cache to fill", cache_is_full, timeout=300)
    cluster.vm.run("echo always > /sys/kernel/mm/transparent_hugepage/enabled")
    pod("import", hold(850), "500Mi")
    return wait_for("two OOMs in the agent's log", logged, timeout=300, every=4)


def test_the_settings_give_the_nodes_allocatable_and_cgroups(cluster):
    check_predictions(cluster, cpu=1, memory=1924 * MI)


def test_the_burstable_tier_weighs_what_its_pods_request(cluster):
    def matching():
        return [c for c in audit(cluster)["cgroups"] if c["cgroup"] == BURSTABLE and c["matches"]]

    (tier,) = wait_for("the predicted weight", matching, timeout=180)
    assert tier["actual"] > 1


def test_busy_pods_are_named_as_over_allocatable(cluster, agent):
    def over(report):
        return set(blamed(report, "cpu", "pod")) == {"shop/batch", "shop/index"} and report

    report = agent.wait_for("the busy pods, and no other, to be blamed", over)
    pods = report["slices"]["kubepods"]["cpu"]
    print(pods["used"], blamed(report, "cpu", "pod"))
    assert pods["budget"] == 1
    assert sum(blamed(report, "cpu", "pod").values()) == pytest.approx(pods["used"] - 1, abs=0.01)
    labels = 'consumer_namespace="shop",consumer=~"batch|index"'
    overrun = f"allocwatch_consumer_cpu_overrun_core_seconds_total{{{labels}}}"
    cluster.prometheus.wait_for(f"count({overrun} > 0) == 2")


def test_a_static_pod_has_its_name_and_request(agent, crowd):
    pod = consumer(agent.report(), "default/filler-node1")
    assert pod["uid"] == crowd["metadata"]["annotations"]["kubernetes.io/config.hash"]
    assert (pod["cpu"]["request"], pod["cpu"]["estimated"]) == (0.1, False)


@pytest.mark.usefixtures("rogue")
def test_a_rogue_service_is_named_as_over_the_reservation(agent):
    def worst(report):
        parts = blamed(report, "cpu", "daemon")
        return list(parts)[:1] == ["rogue.service"] and report

    report = agent.wait_for("the service to be blamed most", worst)
    print(blamed(report, "cpu", "daemon"))
    assert consumer(report, "rogue.service")["slice"] == "system"
    assert report["slices"]["system"]["cpu"]["budget"] == 0.5


@pytest.mark.usefixtures("rogue")
def test_one_cpu_is_split_as_the_audit_predicts(cluster, workloads):
    (finding,) = (each for each in audit(cluster)["findings"] if each["id"] == "cpu-not-capped")
    both = "kubepods.slice/{0} system.slice/{0}".format
    counters = cluster.vm.run(
        f"cd /sys/fs/cgroup; echo 0 | tee {both('cpuset.cpus')}; cat {both('cpu.stat')}; sleep 6; "
        f"cat {both('cpu.stat')}; echo 0-1 | tee {both('cpuset.cpus')}"
    )
    workloads.stop_service("rogue")
    pods_then, daemons_then, pods, daemons = map(int, re.findall(r"usage_usec (\d+)", counters))
    measured = (pods - pods_then) / (pods - pods_then + daemons - daemons_then)
    print(f"predicted {finding['figures']['pods_share']}, measured {measured:.4f}")
    assert measured == pytest.approx(finding["figures"]["pods_share"], abs=0.1)


def test_each_oom_is_one_log_line_with_its_limit_and_victims(cluster, ooms):
    own, shared = sorted(ooms, key=lambda each: each["scope"] == "kubepods")
    assert own["scope"] in ("pod", "container")
    assert sorted((title(v), v["comm"]) for v in own["victims"]) == [
        ("shop/leak", "dd"),
        ("shop/leak", "sleep"),
    ]
    assert shared["scope"] == "kubepods"
    assert [(title(v), v["container"]) for v in shared["victims"]] == [("shop/cache", "main")]
    assert title(shared["context"]["above_request"][0]) == "shop/cache"

    kernel = cluster.vm.run("dmesg")
    killed = {int(pid) for pid in re.findall(r"Killed process (\d+)", kernel)}
    assert {victim["pid"] for each in ooms for victim in each["victims"]} == killed
    askers = re.findall(r"\] (.+) invoked oom-killer", kernel)
    assert [each["trigger"]["comm"] for each in ooms] == askers


@pytest.mark.usefixtures("ooms")
def test_each_victim_gets_an_event(cluster):
    def events():
        selector = "--field-selector=source=allocwatch,reason=OOMKilled,involvedObject.kind=Pod"
        found = cluster.api.get("events", "--all-namespaces", selector)["items"]
        return len(found) >= 2 and found

    found = wait_for("two Events", events)
    assert sorted(event["involvedObject"]["name"] for event in found) == ["cache", "leak"]
    named = {each for event in found for each in re.findall(r"([\w-]+)/\w", event["message"])}
    assert named == {"shop"}
    described = cluster.api.kubectl("describe", "pod", "cache", "--namespace=shop")
    assert re.search(r"OOM at the kubepods limit: killed dd \(pid \d+\) in shop/cache", described)


def test_one_page_tells_of_the_kubepods_oom_as_the_log_does(cluster, ooms):
    cluster.prometheus.wait_for('ALERTS{alertname="AllocwatchNodeOOM",alertstate="firing"}')
    memory = ("AllocwatchNodeOOM", "AllocwatchMemoryRunningOut")
    firing = [
        alert
        for alert in cluster.prometheus.alerts()
        if alert["labels"]["alertname"] in memory and alert["state"] == "firing"
    ]
    assert [alert["labels"]["severity"] for alert in firing].count("critical") == 1
    (oom,) = (alert for alert in firing if alert["labels"]["alertname"] == memory[0])
    (suspect,) = (each["suspect"] for each in ooms if each["scope"] == "kubepods")
    blame = f"Suspect: {title(suspect)}." if suspect else "No suspect can be named."
    # The victim's cgroup is removed at about the time of the page.
    summary = oom["annotations"]["summary"].replace("shop/cache, which has gone", "shop/cache")
    assert summary.endswith(f"Killed: shop/cache. {blame}")
    counted = "sum by (scope) (allocwatch_incidents_total{kind='oom'})"
    assert sum(value for _, value in cluster.prometheus.query(counted)) == 2
    assert cluster.prometheus.query("sum(allocwatch_oom_kills_total)") == [({}, 3)]


def test_the_agent_keeps_answering_while_pods_fill_cpu_and_memory(cluster, agent, ooms):
    pods = '{slice="kubepods"}'
    used, limit = (f"allocwatch_slice_memory_{name}_bytes{pods}" for name in ("used", "limit"))
    cluster.prometheus.wait_for(
        f"min_over_time({used}[20s]) > 0.8 * {limit} "
        f"and min_over_time(allocwatch_slice_cpu_overrun_cores{pods}[20s]) > 0 "
        "and on () min_over_time(up[20s]) == 1",
        timeout=240,
    )
    since = f"[{time.time() - min(each['time'] for each in ooms) + 10:.0f}s]"
    ((_, answered),) = cluster.prometheus.query(f"avg_over_time(up{since})")
    ((_, slowest),) = cluster.prometheus.query(f"max_over_time(scrape_duration_seconds{since})")
    print(f"{answered:.0%} of the scrapes since the first OOM; the slowest took {slowest:.1f} s")
    # An emulated guest can miss a scrape while the kernel takes back the agent's own code pages.
    assert answered > 0.5
    assert agent.pod()["status"]["containerStatuses"][0]["restartCount"] == 0


def test_a_pod_that_fills_an_empty_dir_is_named(agent):
    def over(report):
        return blamed(report, "ephemeral-storage", "pod") and report

    report = agent.wait_for("a storage overrun", over)
    assert list(blamed(report, "ephemeral-storage", "pod")) == ["default/filler-node1"]
    used = consumer(report, "default/filler-node1")["ephemeral-storage"]["used"]
    assert used == pytest.approx(1024 * MI, abs=MI)


def test_an_eviction_is_an_incident(agent):
    (eviction,) = wait_for(
        "the eviction",
        lambda: [each for each in agent.logged("incident") if each["kind"] == "eviction"],
    )
    assert [title(victim) for victim in eviction["victims"]] == ["default/spill"]
    assert 'EmptyDir volume "scratch" exceeds the limit' in eviction["message"]


@pytest.mark.usefixtures("rogue", "ooms")
def test_prometheus_answers_the_dashboards_queries(cluster):
    queries = dashboard.queries(node=cluster.node.name)
    answered = {panel for panel, query in queries if cluster.prometheus.query_range(query, 600)}
    empty = {panel for panel, _ in queries} - answered
    assert answered
    assert empty <= MAY_BE_EMPTY
