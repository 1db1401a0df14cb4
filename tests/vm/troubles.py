"""Four troubles on a real node, each inside a pod or daemon that has more than one part."""

import re
import time
from pathlib import Path

from tests.testbed.tools import tool
from tests.testbed.vm import SLOW_DISK
from tests.testbed.workloads import pod_manifest

CUES = "/srv/cues"
#: It takes a name, holds `healthy` MiB, and once it has read its cue takes `step` more a second.
GROWER = """\
BEGIN {
    printf "%s", name > "/proc/self/comm"; close("/proc/self/comm")
    mebibyte = "x"; while (length(mebibyte) < 1048576) mebibyte = mebibyte mebibyte
    for (n = 0; n < healthy; n++) kept[n] = mebibyte n
    getline line < cue
    while (step) { for (i = 0; i < step; i++) { n++; kept[n] = mebibyte n }; system("sleep 1") }
}
"""
_SIDECAR = r"container logship, [^.]*grew from \w+ to \w+, mostly heap. [^.]* process shipper "
_VOLUME = "mostly files in the memory-backed emptyDir frames"
_FILE = "process dd in container main wrote /data/orders.csv"
#: What `why` must say of each, the culprits and their victims.
ANSWERS = {
    "api": _SIDECAR,
    "render": _VOLUME,
    "cache": f"{_SIDECAR}.*{_VOLUME}",
    "export": _FILE,
    "db": _FILE,
    "indexer.service": "Most of that was process compactor ",
}
_CUES = {"name": "cues", "hostPath": {"path": CUES}}
_DATA = {"name": "data", "hostPath": {"path": "/slow"}}
_KILLS = "awk '/^oom_kill /{print $2}' /proc/vmstat"


def grower(name, healthy, step=0, cues="/cues"):
    cue = f"{cues}/{name if step else 'never'}"
    settings = f"-v name={name} -v healthy={healthy} -v step={step} -v cue={cue}"
    return f"awk {settings} -f {cues}/grower.awk"


def _container(name, script, memory):
    requests = {"cpu": "50m", "memory": memory}
    (main,) = pod_manifest(name, script, requests=requests, volumes=[_CUES])["spec"]["containers"]
    return main | {"name": name}


class Troubles:
    def __init__(self, cluster, workloads):
        self._vm, self._api, self._workloads = cluster.vm, cluster.api, workloads
        self._vm.throttle(0)
        self._vm.run(
            f"mkdir -p {CUES} /slow && mount -o noatime {SLOW_DISK} /slow && cd {CUES} && "
            "mkfifo never shipper render export compactor && "
            "dd if=/dev/zero of=/slow/orders.csv bs=1M count=48 oflag=direct && "
            # Huge pages go back late in a victim's exit, and by then a second one may be killed.
            "echo never > /sys/kernel/mm/transparent_hugepage/enabled"
        )
        self._vm.write(f"{CUES}/grower.awk", GROWER)

    def start_cache(self):
        script, requests = f"exec {grower('memcache', 450)}", {"cpu": "50m", "memory": "64Mi"}
        self._deploy("shop/cache", script, requests=requests, volumes=[_CUES])

    def start_api(self, replicas=1):
        containers = [
            _container("server", f"exec {grower('server', 110)}", "128Mi"),
            _container("logship", f"{grower('shipper', 20, step=5)}; exit 1", "16Mi"),
        ]
        self._deploy("shop/api", "", replicas, containers=containers, volumes=[_CUES])

    def start_render(self, replicas=1):
        frame = "dd if=/dev/zero of=/frames/{}.raw bs=1M count={} 2>/dev/null".format
        script = (
            f"{frame('title', 16)}; read _ < /cues/render; "
            f"while {frame('$((n += 1))', 7)}; do sleep 1; done; exec sleep 10000"
        )
        volumes = [_CUES, {"name": "frames", "emptyDir": {"medium": "Memory"}}]
        requests = {"cpu": "50m", "memory": "32Mi"}
        self._deploy("batch/render", script, replicas, requests=requests, volumes=volumes)

    def start_disk_users(self):
        write = "dd if=/dev/zero oflag=direct conv=notrunc of=/data/{} 2>/dev/null".format
        commit = f"while :; do {write('wal bs=8k count=2')}; sleep 0.5; done"
        self._deploy("shop/db", commit, requests={"cpu": "400m"}, volumes=[_DATA])
        part = write("orders.csv bs=16k count=256 seek=$((n * 256))")
        export = (
            "exec 3>>/tmp/export.log; read _ < /cues/export; "
            f"for n in $(seq 0 11); do (while :; do {part}; done) & done; "
            "while sleep 1; do echo still at it >&3; done"
        )
        self._deploy("batch/export", export, requests={"cpu": "50m"}, volumes=[_CUES, _DATA])

    def start_daemon(self):
        parts = (grower("supervisor", 40, cues=CUES), grower("compactor", 12, step=20, cues=CUES))
        self._workloads.service("indexer", " & ".join(parts) + " & wait")

    def wait_running(self):
        every = ("deployments", "--all-namespaces", "--selector=test=workload")
        self._api.kubectl(
            "wait", *every, "--for=jsonpath={.status.readyReplicas}=1", "--timeout=4m"
        )

    def fill_disk(self, seconds=35):
        self._vm.throttle()
        self.cue("export")
        time.sleep(seconds)
        self._vm.throttle(0)
        self.delete("batch/export", "shop/db")

    def grow_until_kill(self, cue):
        before = self._vm.run(_KILLS).strip()
        self.cue(cue)
        patience = "((SECONDS < 150)) || exit"
        self._vm.run(f"while (($({_KILLS}) == {before})); do {patience}; sleep 1; done")

    def leak_in_daemon(self, seconds=65):
        """It is stopped before the machine runs out."""
        self.cue("compactor")
        time.sleep(seconds)
        self._workloads.stop_service("indexer")

    def paste(self, command):
        """Runs a printed command through a shell: kubectl's here, and systemctl's on the node."""
        if command.startswith("systemctl "):
            self._vm.run(command)
        else:
            settings = (
                f"PATH={Path(tool('kubectl')).parent}",
                f"KUBECONFIG={self._api.kubeconfig}",
            )
            self._vm.network.run("env", *settings, "/bin/sh", "-c", command)

    def scale_up(self, *titles):
        for title in titles:
            namespace, name = title.split("/")
            self._api.kubectl("scale", "deployment", name, "--replicas=1", f"-n{namespace}")

    def kills(self):
        """From the kernel's log: the cgroup whose limit was hit, and the process killed."""
        return re.findall(r"oom-kill:.*oom_memcg=([^,]+),.*task=([^,]+),", self._vm.run("dmesg"))

    def cue(self, name):
        self._vm.run(f"timeout 60 sh -c 'echo go > {CUES}/{name}'")

    def delete(self, *titles):
        for title in titles:
            namespace, name = title.split("/")
            self._api.kubectl("delete", "deployment", name, f"--namespace={namespace}")

    def _deploy(self, title, script, replicas=1, **options):
        namespace, name = title.split("/")
        self._workloads.deployment(name, script, replicas, namespace=namespace, **options)
