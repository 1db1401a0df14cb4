import threading
import time
from types import SimpleNamespace

import pytest

from allocwatch.agent import events
from allocwatch.kube import discovery, kubelet_api, local, processes, remote, watch
from tests.unit.kube.fake_api import FakeApi, certificate
from tests.unit.kube.support import Folder, LiveOptions, api_node


@pytest.fixture(autouse=True)
def _no_pauses_and_no_real_cluster(monkeypatch, tmp_path):
    monkeypatch.setattr(local, "RECHECK_SECONDS", 0)
    monkeypatch.setattr(processes, "RESCAN_SECONDS", (0, 0))
    monkeypatch.setattr(watch, "BACKOFF_SECONDS", (0.005, 0.02))
    monkeypatch.setattr(kubelet_api, "RETRY_SECONDS", 0.02)
    monkeypatch.setattr(events, "RETRY_SECONDS", (0.01,) * 1000)
    monkeypatch.setattr(remote, "SERVICE_ACCOUNT", tmp_path / "account")
    monkeypatch.delenv("KUBECONFIG", raising=False)


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path / "root")


@pytest.fixture
def until():
    """Waits for a background thread's work. The bound only keeps a failure from hanging."""

    def wait(condition):
        deadline = time.monotonic() + 30
        while not condition():
            assert time.monotonic() < deadline, "it never happened"
            threading.Event().wait(0.003)

    return wait


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    keys = tmp_path_factory.mktemp("keys")
    return SimpleNamespace(
        cluster=certificate(keys, "cluster", "IP:127.0.0.1"),
        self_signed=certificate(keys, "kubelet", "DNS:node1"),
    )


@pytest.fixture
def cluster(monkeypatch, folder, certificates):
    """An API server, a pod's service account for it, and `start` for a Discovery in that pod."""
    api, cleanups = FakeApi(certificates.cluster), []
    account = remote.SERVICE_ACCOUNT
    account.mkdir()
    (account / "ca.crt").write_bytes(certificates.cluster[0].read_bytes())
    (account / "namespace").write_text("allocwatch")
    (account / "token").write_text(api.token)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(api.port))

    def node(cpu="3500m", port=api.port):
        return api_node(
            {"cpu": "4", "memory": "8Gi"},
            {"cpu": cpu, "memory": "7Gi"},
            addresses=[{"type": "InternalIP", "address": "127.0.0.1"}],
            daemonEndpoints={"kubeletEndpoint": {"Port": port}},
        )

    def start(**options):
        found = discovery.Discovery(LiveOptions(root=folder.root, node_name="node1", **options))
        cleanups.append(found.close)
        found.start()
        return found

    api.objects["nodes"] = [node()]
    api.pages["/stats/summary"] = {"node": {}}
    yield SimpleNamespace(api=api, account=account, node=node, start=start, cleanups=cleanups)
    for cleanup in (*cleanups, api.stop):
        cleanup()
