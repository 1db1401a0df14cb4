"""Runs in a guest: pods that are healthy, and then hang or hoard, beside a disk that fails.

It prints, as JSON, when each step began and what the kernel itself counted.
"""

import json
import re
import resource
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path

HEALTHY_SECONDS, HUNG_SECONDS, HOARD_AFTER = 20, 60, 20
LOADS = str(Path(__file__).with_name("mishap_loads.py"))
KUBEPODS = Path("/sys/fs/cgroup/kubepods")
PREPARE = """
sysctl -qw kernel.sched_schedstats=1 kernel.hung_task_timeout_secs=25
sysctl -qw fs.inotify.max_user_instances=128 fs.inotify.max_user_watches=1000 fs.file-max=108000
modprobe -a fuse nfsd nfsv4 dm-mod nf_conntrack veth zram
mkdir -p /mnt/frozen /mnt/thawed /mnt/bucket /mnt/share /mnt/failing /srv/share /var/lib/nfs
mount /dev/vdb /mnt/frozen
mount /dev/vdc /mnt/thawed
dmsetup create failing --table "0 $(blockdev --getsz /dev/vdd) linear /dev/vdd 0"
mount -o errors=remount-ro /dev/mapper/failing /mnt/failing

mount -t tmpfs share /srv/share
mountpoint -q /proc/fs/nfsd || mount -t nfsd nfsd /proc/fs/nfsd
touch /var/lib/nfs/etab /var/lib/nfs/rmtab
/opt/nfs/exportfs -i -o rw,fsid=0,no_root_squash,no_subtree_check 127.0.0.1:/srv/share
systemd-run -q --unit=mountd /opt/nfs/rpc.mountd -F -N 3
echo -3 +4 > /proc/fs/nfsd/versions
echo 10 > /proc/fs/nfsd/nfsv4gracetime
echo tcp 2049 > /proc/fs/nfsd/portlist
echo 2 > /proc/fs/nfsd/threads
timeout 40 mount -t nfs4 -o vers=4.2,addr=127.0.0.1,clientaddr=127.0.0.1 127.0.0.1:/ /mnt/share
timeout 40 touch /mnt/share/ready

ip netns add pod
ip link add node type veth peer name eth0 netns pod
ip addr add 10.99.0.1/24 dev node
ip link set node up
ip -n pod addr add 10.99.0.2/24 dev eth0
ip -n pod link set eth0 up
iptables -t raw -A PREROUTING ! -i node -j NOTRACK
iptables -t raw -A OUTPUT ! -o node -j NOTRACK
iptables -A INPUT -i node -m conntrack --ctstate NEW -j ACCEPT
sysctl -qw net.netfilter.nf_conntrack_max=1024 net.netfilter.nf_conntrack_udp_timeout=600
systemctl start containerd

echo 512M > /sys/block/zram0/disksize
mkswap -q /dev/zram0
swapon /dev/zram0
"""
HANG = """
fsfreeze -f /mnt/frozen
echo 0 > /proc/fs/nfsd/threads
systemctl kill --kill-whom=main -s STOP bucket containerd
"""
RESUME = """
fsfreeze -u /mnt/frozen
systemctl kill --kill-whom=main -s CONT bucket containerd
echo tcp 2049 > /proc/fs/nfsd/portlist
echo 2 > /proc/fs/nfsd/threads
"""
FAIL = """
dmsetup load failing --table "0 $(blockdev --getsz /dev/vdd) error"
dmsetup resume failing
for try in 1 2; do dd if=/dev/zero of=/mnt/failing/$try count=1 conv=fsync || true; done
"""


def shell(script):
    subprocess.run(["sh", "-exc", script], check=True, stdout=sys.stderr)


def pod(name, load, argument, prefix=(), pids="max", memory="max"):
    uid = uuid.uuid4()
    Path(f"/var/log/pods/lab_{name}_{uid}").mkdir(parents=True)
    (cgroup := KUBEPODS / f"pod{uid}").mkdir()
    (cgroup / "pids.max").write_text(pids)
    (cgroup / "memory.max").write_text(memory)
    join = ["sh", "-c", f'echo $$ > {cgroup}/cgroup.procs && exec "$@"', "-", *prefix]
    command = [*join, sys.executable, "-IS", LOADS, load, str(argument)]
    with open(f"/run/{name}.out", "w") as output:
        return subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT)


def blocked_seconds(process):
    text = Path(f"/proc/{process.pid}/sched").read_text()
    return float(re.search(r"sum_block_runtime +: +(\S+)", text)[1]) / 1000


def number(path):
    return int(Path("/proc/sys", path).read_text().split()[0])


def main():
    shell(PREPARE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (110_000, 110_000))
    KUBEPODS.mkdir()
    (KUBEPODS / "cgroup.subtree_control").write_text("+memory +pids")
    shell(f"systemd-run -q --unit=bucket {sys.executable} -IS {LOADS} serve_fuse /mnt/bucket")
    shell("until grep -q /mnt/bucket /proc/mounts; do sleep 0.5; done")
    frozen = pod("frozen", "write", "/mnt/frozen")
    pod("thawed", "write", "/mnt/thawed")
    pod("nfs", "write", "/mnt/share")
    pod("fuse", "look", "/mnt/bucket")
    hoarders = [
        pod("instances", "instances", 108),
        pod("watches", "watches", 900),
        pod("files", "files", 100_000),
        pod("threads", "threads", 95, pids="100"),
        pod("flows", "flows", 1500, prefix=("nsenter", "--net=/run/netns/pod")),
        swapper := pod("swapper", "heap", 200, memory="64M"),
    ]
    for unit, load in (("kubelet", "churn 2"), ("leaker", "heap 200")):
        run = f"systemd-run -q --slice=kube --unit={unit}"
        shell(f"{run} {sys.executable} -IS {LOADS} {load}")
    shell("systemctl set-property --runtime kube.slice MemoryHigh=128M MemorySwapMax=0")
    shell("until ls /run/history/*.zst; do systemctl -q is-active agent; sleep 1; done")
    time.sleep(HEALTHY_SECONDS)

    facts, before = {"hang": time.time()}, blocked_seconds(frozen)
    shell(HANG)
    time.sleep(HOARD_AFTER)

    facts["hoard"] = time.time()
    for each in hoarders:
        each.send_signal(signal.SIGUSR1)
    shell("systemctl kill -s USR1 leaker")
    shell(FAIL)
    time.sleep(max(0, facts["hang"] + HUNG_SECONDS - time.time()))

    facts["resume"] = time.time()
    shell(RESUME)
    # The NFS client tries again ever more seldom, and then sits out the server's grace period.
    shell("timeout 45 sh -c 'until test -s /run/nfs.out; do sleep 1; done' || true")
    time.sleep(11)
    facts["frozen_seconds"] = blocked_seconds(frozen) - before
    facts["open_files"] = number("fs/file-nr")
    facts["connections"] = number("net/netfilter/nf_conntrack_count")
    pressure = Path("/sys/fs/cgroup/kube.slice/kubelet.service/memory.pressure").read_text()
    facts["kubelet_stalled_seconds"] = int(re.search(r"total=(\d+)", pressure)[1]) / 1e6
    status = Path(f"/proc/{swapper.pid}/status").read_text()
    facts["swapped"] = int(re.search(r"VmSwap:\s+(\d+)", status)[1]) * 1024
    facts["printed"] = {file.stem: file.read_text() for file in Path("/run").glob("*.out")}
    facts["log"] = subprocess.check_output(
        ["dmesg", "-t", "--level=emerg,alert,crit,err"], text=True
    )
    facts["end"] = time.time()
    print(json.dumps(facts))


if __name__ == "__main__":
    main()
