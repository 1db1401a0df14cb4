"""containerd and the kubelet, as systemd services in the guest."""

import ipaddress
import json
import shlex
import time

from tests.testbed.images import BUSYBOX
from tests.testbed.kubelet import CONFIG_FILE, DROP_INS, STATIC_PODS
from tests.testbed.network import GUEST, HOST
from tests.testbed.shell import wait_for

NAME = "node1"
# Pods take addresses inside QEMU's own subnet and the guest answers ARP for them, so that QEMU
# can forward a port to a pod.
PODS = ipaddress.ip_network("10.0.2.128/26")

CONTAINERD_CONFIG = f"""\
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{BUSYBOX}"
cni.bin_dir = "/usr/lib/cni"
"""
HANDLER = """\
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.{name}]
runtime_type = "io.containerd.runc.v2"
options.BinaryName = "{name}"
options.SystemdCgroup = true
"""
CNI_CONFIG = {
    "cniVersion": "1.0.0",
    "name": "pods",
    "type": "ptp",
    "ipam": {"type": "host-local", "subnet": str(PODS), "routes": [{"dst": "0.0.0.0/0"}]},
}


class Node:
    name = NAME

    def __init__(self, vm, control_plane):
        self._vm = vm
        self._api = control_plane
        self._kubelet = None

    def start_runtime(self, runtimes=("runc",)):
        """Start containerd on the disk that fill_node_disk made, with a handler for each."""
        handlers = "".join(HANDLER.format(name=name) for name in runtimes)
        self._vm.write("/etc/containerd/config.toml", CONTAINERD_CONFIG + handlers)
        self._vm.write("/etc/cni/net.d/10-pods.conf", json.dumps(CNI_CONFIG))
        self._vm.run(
            "mkdir -p /var/lib/containerd && mount -o noatime /dev/vdb /var/lib/containerd && "
            "ln -sf /var/lib/containerd/kubelet /usr/local/bin/ && "
            "sysctl net.ipv4.conf.eth0.proxy_arp=1 && systemctl start containerd"
        )

    def crash(self):
        """Reset the machine with no warning, then start containerd and the same kubelet again.

        What nobody synced is lost, so `sync` once the pods that must come back have started.
        """
        kubelet, self._kubelet = self._kubelet, None
        self._vm.reset()
        self.start_runtime()
        self.run_kubelet(kubelet)

    def install_credentials(self):
        authority = self._api.authority
        certificate, key = authority.issue(NAME, f"/O=system:nodes/CN=system:node:{NAME}", GUEST)
        for name, text in {
            "ca.crt": authority.certificate.read_text(),
            "kubelet.crt": certificate.read_text(),
            "kubelet.key": key.read_text(),
            "kubeconfig": authority.kubeconfig(f"https://{HOST}", certificate, key),
        }.items():
            self._vm.write(f"/etc/kubernetes/{name}", text)

    def run_kubelet(self, kubelet):
        """Unless this Kubelet is the one running, restart as it and wait until it reports Ready."""
        if kubelet == self._kubelet:
            return
        self._kubelet = None
        self._vm.run(f"systemctl stop kubelet; rm -rf {DROP_INS}; mkdir -p {STATIC_PODS}")
        self._vm.write(CONFIG_FILE, json.dumps(kubelet.settings()))
        for name, text in kubelet.drop_ins.items():
            self._vm.write(f"{DROP_INS}/{name}", text)

        before = self._ready_condition().get("lastHeartbeatTime")
        service = ("systemd-run", "--unit=kubelet", "--collect", f"--slice={kubelet.slice}")
        self._vm.run(shlex.join([*service, "/usr/local/bin/kubelet", *kubelet.arguments()]))

        def reported():
            ready = self._ready_condition()
            return ready.get("status") == "True" and ready["lastHeartbeatTime"] != before

        try:
            wait_for("the kubelet to report Ready", reported, timeout=240)
        except TimeoutError as error:
            error.add_note(self._vm.run("journalctl --unit kubelet --lines 30 --output cat"))
            raise
        self._kubelet = kubelet

    def restart_kubelet(self, down=0):
        """Stop the kubelet, and after `down` seconds start the same one again."""
        kubelet, self._kubelet = self._kubelet, None
        self._vm.run("systemctl stop kubelet")
        time.sleep(down)
        self.run_kubelet(kubelet)

    def _ready_condition(self):
        nodes = self._api.get("nodes")["items"]
        conditions = [each for node in nodes for each in node["status"].get("conditions", ())]
        return next((each for each in conditions if each["type"] == "Ready"), {})
