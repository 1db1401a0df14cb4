import json
import socket
import threading

import httpx2 as httpx
import pytest

from allocwatch.kube import pod_names, watch
from allocwatch.kube.api import retry_after
from allocwatch.kube.discovery import Discovery
from allocwatch.kube.options import NodeOptions
from allocwatch.model.budgets.node import Filesystem
from allocwatch.model.errors import UserError
from tests.unit.kube.fake_api import FakeApi
from tests.unit.kube.support import FIXTURES, GI, LiveOptions, api_pod, uid

PODS = "/api/v1/pods"
CONFIGZ = {
    "kubeletconfig": {"syncFrequency": "1m0s", "kubeReserved": {"cpu": "500m", "memory": "1Gi"}}
}


def test_lists_only_this_nodes_pods_in_pages(cluster, until):
    cluster.api.objects["pods"] = [api_pod(n, cpu="100m") for n in range(250)]
    found = cluster.start()
    until(lambda: len(found.pods()) == 250)
    assert found.pods()[uid(249)].requests.cpu == 0.1
    queries = cluster.api.asked(PODS)
    assert [query.get("continue") for query in queries] == [None, "100", "200"]
    assert {query["fieldSelector"] for query in queries} == {"spec.nodeName=node1"}


def test_the_node_alone_gives_a_joint_budget_and_says_so(cluster, until):
    found = cluster.start()
    until(lambda: found.node().allocatable.cpu == 3.5)
    node = found.node()
    assert (node.reserved.cpu, node.reserved.memory, node.kube_reserved.cpu) == (0.5, GI, None)
    assert "split" in node.notes[0]
    assert found.problems() == {}
    cluster.api.send("nodes", "MODIFIED", cluster.node(cpu="3"))
    until(lambda: found.node().allocatable.cpu == 3)


def test_a_deleted_pod_keeps_its_name_for_a_while(cluster, until, monkeypatch):
    found = cluster.start()
    pod = api_pod(1)
    pod["metadata"]["annotations"] = {"note": "not a line\u0085break"}
    cluster.api.send("pods", "ADDED", pod)
    until(lambda: uid(1) in found.pods())
    cluster.api.send("pods", "DELETED", pod)
    until(lambda: found.pods()[uid(1)].finished)
    assert found.specs() == {}

    later = pod_names.time.monotonic() + 61
    monkeypatch.setattr(pod_names, "time", type("Clock", (), {"monotonic": lambda: later}))
    assert found.pods() == {}


def test_a_change_to_unused_fields_leaves_the_same_object(cluster, until):
    cluster.api.objects["pods"] = [pod := api_pod(1)]
    found = cluster.start()
    until(found.pods)
    before = found.pods()
    cluster.api.send("pods", "MODIFIED", pod | {"status": pod["status"] | {"podIP": "10.0.0.9"}})
    cluster.api.send("pods", "BOOKMARK", {}, version="42")
    cluster.api.streams["pods"].put(None)
    until(lambda: len(cluster.api.asked(PODS, watch=True)) == 2)
    assert found.pods() is before
    assert [query["resourceVersion"] for query in cluster.api.asked(PODS, True)] == ["5", "42"]
    assert len(cluster.api.asked(PODS)) == 1


def test_an_expired_watch_lists_again_and_notices_deletions(cluster, until):
    cluster.api.objects["pods"] = [api_pod(1)]
    found = cluster.start()
    until(found.pods)
    cluster.api.objects["pods"] = [api_pod(2)]
    cluster.api.send("pods", "ERROR", {"kind": "Status", "code": 410})
    cluster.api.streams["pods"].put(None)
    until(lambda: uid(2) in found.pods())
    assert found.pods()[uid(1)].finished


@pytest.mark.parametrize("status", [403, 429, 503])
def test_names_outlast_an_outage_and_recover(cluster, until, status):
    cluster.api.objects["pods"] = [api_pod(1)]
    found = cluster.start()
    until(lambda: cluster.api.asked(PODS, watch=True) and found.pods())
    cluster.api.failures[PODS] = (status,)
    cluster.api.streams["pods"].put(None)
    until(lambda: "api-pods" in found.problems())
    assert str(status) in found.problems()["api-pods"]
    assert found.pods()[uid(1)].name == "pod1"
    assert found.specs() is None

    cluster.api.failures.clear()
    cluster.api.send("pods", "ADDED", api_pod(2))
    until(lambda: uid(2) in found.pods())
    assert "api-pods" not in found.problems()


def test_one_absurd_pod_does_not_hide_the_others(cluster, until):
    cluster.api.objects["pods"] = [api_pod(1, memory="1e99"), api_pod(2)]
    found = cluster.start()
    until(found.pods)
    assert (list(found.pods()), found.problems()) == ([uid(2)], {})


def test_a_busy_servers_pause_is_taken():
    response = httpx.Response(429, headers={"Retry-After": "7"})
    assert retry_after(httpx.HTTPStatusError("", request=None, response=response)) == 7


def test_with_the_server_down_names_come_from_log_folders(cluster, folder, until):
    cluster.api.stop()
    folder.write(f"var/log/pods/shop_web_{uid(1)}/main/0.log", "")
    found = cluster.start()
    until(lambda: found.problems().keys() == {"api-nodes", "api-pods"})
    pod = found.pods()[uid(1)]
    assert (pod.namespace, pod.name, pod.requests) == ("shop", "web", None)


def test_a_rotated_token_is_picked_up(cluster, until):
    found = cluster.start()
    until(lambda: cluster.api.asked(PODS, watch=True))
    cluster.api.token = "second"
    (cluster.account / "token").write_text("second")
    cluster.api.streams["pods"].put(None)
    cluster.api.send("pods", "ADDED", api_pod(1))
    until(found.pods)
    assert found.pods()[uid(1)].name == "pod1"


def test_a_wrong_node_name_is_a_problem(cluster, until):
    cluster.api.objects["nodes"] = []
    found = cluster.start()
    until(found.problems)
    assert "no Node node1" in found.problems()["api-nodes"]


def test_the_running_settings_beat_a_file_that_changed(cluster, folder, until):
    folder.kubelet(config="kubeReserved: {cpu: 2}")
    cluster.api.pages["/configz"] = CONFIGZ
    found = cluster.start()
    until(lambda: found.node().kube_reserved.cpu == 0.5)
    assert "/configz" in found.node().origins["kube_reserved"]
    assert ["waits for its restart" in note for note in found.node().notes] == [True]

    cluster.api.failures["/configz"] = (403,)
    folder.kubelet(config="kubeReserved: {cpu: 2}", started=200)
    until(lambda: found.node().kube_reserved.cpu == 2)
    assert found.node().allocatable.cpu == 3.5
    assert "The Node reports 3500m of cpu" in found.node().notes[0]


def test_k3s_gets_its_settings_from_configz(cluster, folder, until):
    folder.process(10, ["k3s-server", "server"], "/system.slice/k3s.service")
    cluster.api.pages["/configz"] = CONFIGZ
    found = cluster.start()
    until(lambda: found.node().kube_reserved.memory == GI)
    assert (found.node().notes, found.node().eviction.memory) == ((), 0)


def test_storage_comes_from_the_summary(cluster, until):
    summary = json.loads((FIXTURES / "nodes/v2-kube-slice/summary.json").read_text())
    cluster.api.pages["/stats/summary"] = summary
    found = cluster.start()
    until(lambda: found.storage().pods)
    assert found.storage().pods["05b46723-4980-4e80-8945-b170e8d474f7"] == 24576
    assert found.storage().filesystem == Filesystem(
        6249086976, 978784256, 4931403776, 393216, 377020
    )


@pytest.fixture
def self_signed_kubelet(cluster, certificates):
    kubelet = FakeApi(certificates.self_signed)
    kubelet.pages = {"/configz": CONFIGZ, "/stats/summary": {"node": {}}}
    cluster.cleanups.append(kubelet.stop)
    cluster.api.objects["nodes"] = [cluster.node(port=kubelet.port)]
    return kubelet


def test_an_unverified_kubelet_gets_no_request(cluster, self_signed_kubelet, until):
    found = cluster.start()
    until(lambda: "--kubelet-ca" in found.storage().note)
    assert (self_signed_kubelet.requests, found.problems()) == ([], {})


@pytest.mark.usefixtures("self_signed_kubelet")
def test_a_certificate_for_the_nodes_name_is_verified_by_its_ca(cluster, certificates, until):
    found = cluster.start(kubelet_ca=certificates.self_signed[0])
    until(lambda: found.storage().pods == {})
    assert found.node().kube_reserved.cpu == 0.5


def test_the_constructor_starts_no_thread(cluster, folder):
    before = set(threading.enumerate())
    assert Discovery(LiveOptions(root=folder.root, node_name="node1")).remote
    assert set(threading.enumerate()) <= before


def test_no_api_for_a_capture_or_when_switched_off(cluster, folder):
    assert Discovery(NodeOptions(root=folder.root, node_name="node1")).remote is None
    assert cluster.start(api=False).remote is None


def kubeconfig(folder, path, **cluster):
    return folder.write(
        path,
        {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": cluster}],
            "users": [{"name": "u", "user": {"token": "first"}}],
        },
    )


def test_a_kubeconfig_is_used_only_when_named(cluster, folder, certificates, monkeypatch, until):
    (cluster.account / "token").unlink()
    trust = {"certificate-authority": str(certificates.cluster[0])}
    server = f"https://127.0.0.1:{cluster.api.port}"
    file = kubeconfig(folder, "home/.kube/config", server=server, **trust)
    monkeypatch.setenv("HOME", str(folder.root / "home"))
    assert cluster.start().remote is None
    monkeypatch.setenv("KUBECONFIG", str(file))
    found = cluster.start()
    until(lambda: found.node().allocatable.cpu == 3.5)


@pytest.mark.parametrize(("scheme", "skip"), [("http", False), ("https", True)])
def test_a_kubeconfig_that_verifies_nothing_is_refused(cluster, folder, monkeypatch, scheme, skip):
    server = {
        "server": f"{scheme}://127.0.0.1:{cluster.api.port}",
        "insecure-skip-tls-verify": skip,
    }
    monkeypatch.setenv("KUBECONFIG", str(kubeconfig(folder, "config", **server)))
    with pytest.raises(UserError, match="verified"):
        cluster.start()
    assert cluster.api.requests == []


def test_a_new_token_is_used_before_the_old_one_is_refused(cluster):
    client = cluster.start().remote.api.client
    (cluster.account / "token").write_text("second")
    assert client.get("/api/v1/pods").request.headers["Authorization"] == "Bearer second"


def test_an_unexpected_error_is_a_problem_and_the_watch_goes_on(cluster, until, monkeypatch):
    cluster.api.objects["pods"] = [api_pod(1)]
    with monkeypatch.context() as patch:
        patch.setattr(watch.Watch, "_decode", lambda *_: 1 / 0)
        found = cluster.start()
        until(lambda: "unexpected ZeroDivisionError" in found.problems().get("api-pods", ""))
    until(lambda: found.pods() and not found.problems())


def test_a_signal_of_a_newer_kubelet_costs_no_other_setting(cluster, until):
    hard = {"memory.available": "1Gi", "swap.available": "5%"}
    cluster.api.pages["/configz"] = {"kubeletconfig": {"evictionHard": hard}}
    found = cluster.start()
    until(lambda: found.node().eviction.memory == GI)
    assert "swap.available is not known" in found.node().notes[0]


@pytest.mark.parametrize(
    ("flags", "path"), [((), "var/lib/kubelet/pki"), (("--cert-dir=/etc/pki",), "etc/pki")]
)
def test_a_self_signed_kubelet_is_verified_by_its_own_file(
    cluster, folder, certificates, self_signed_kubelet, until, flags, path
):
    folder.kubelet(*flags)
    folder.write(f"{path}/kubelet.crt", certificates.self_signed[0].read_text())
    found = cluster.start()
    until(lambda: found.storage().pods == {})


def test_another_certificate_than_the_kubelets_own_gets_no_request(
    cluster, folder, certificates, self_signed_kubelet, until
):
    folder.kubelet()
    folder.write("var/lib/kubelet/pki/kubelet.crt", certificates.cluster[0].read_text())
    found = cluster.start()
    until(lambda: "cannot be verified" in found.storage().note)
    assert self_signed_kubelet.requests == []


def test_a_kubelet_that_takes_connections_and_says_nothing_is_silent(cluster, until, monkeypatch):
    monkeypatch.setattr("allocwatch.kube.api.TIMEOUT_SECONDS", 0.2)
    monkeypatch.setattr("allocwatch.kube.remote.SILENT_SECONDS", 0)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        cluster.api.objects["nodes"] = [cluster.node(port=listener.getsockname()[1])]
        found = cluster.start()
        until(lambda: "kubelet" in found.silent())
    # One that refuses the connection is down, which its process shows.
    until(lambda: not found.silent())


@pytest.mark.parametrize(
    ("message", "silent"),
    [
        ("PLEG is not healthy: pleg was last seen active 3m5s ago; threshold is 3m0s", True),
        ("container runtime is down", True),
        ("PLEG is not healthy: pleg has yet to be successful", False),
    ],
)
def test_the_kubelet_tells_of_a_runtime_that_does_not_answer(cluster, until, message, silent):
    (node,) = cluster.api.objects["nodes"]
    node["status"]["conditions"] = [{"type": "Ready", "status": "False", "message": message}]
    found = cluster.start()
    until(found.node_object)
    until(lambda: ("runtime" in found.silent()) == silent)
