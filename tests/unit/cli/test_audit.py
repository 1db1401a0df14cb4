import json
import re
import shlex

import msgspec
import pytest

from allocwatch.model.audit import RULES
from allocwatch.model.budgets.node import Finding
from allocwatch.model.findings import WORDINGS, worded
from tests.unit.kube.support import (
    FIXTURES,
    GI,
    MI,
    Folder,
    answer,
    api_node,
    api_pod,
    refusal,
    run,
    uid,
)

RULE_IDS = {rule.__name__.replace("_", "-") for rule in RULES}
FLAGS = (
    "--kube-reserved=cpu=400m,memory=512Mi",
    "--system-reserved=cpu=600m,memory=512Mi",
    "--eviction-hard=memory.available<200Mi,nodefs.available<10%",
    "--kube-reserved-cgroup=/kube.slice",
    "--system-reserved-cgroup=/system.slice",
    "--enforce-node-allocatable=pods,kube-reserved,system-reserved",
)
CPU_ONLY = "--enforce-node-allocatable=pods,kube-reserved-compressible,system-reserved-compressible"


class Node(Folder):
    """Four cores and 8Gi, with nothing wrong but that both reservations are fully enforced."""

    def __init__(self, root, v2, systemd):
        super().__init__(root, v2)
        self.systemd, self.pods = systemd, [api_pod(1, cpu="1", memory="1Gi")]
        self.kubepods = "/kubepods.slice" if systemd else "/kubepods"
        self.flags()
        self.process(11, ["containerd"], "/kube.slice/containerd.service")
        self.cgroup("/kube.slice", self.either(409, 16), 512 * MI, anon=200 * MI)
        self.cgroup("/kube.slice/kubelet.service", anon=100 * MI)
        self.cgroup("/kube.slice/containerd.service", anon=100 * MI)
        self.system(100 * MI)
        self.cgroup(self.kubepods, self.either(3072, 118), 7 * GI, pid_limit=32768)
        self.cgroup(self.tier("burstable"), self.either(1024, 39))
        self.cgroup(self.tier("besteffort"), self.either(2, 1))
        self.cgroup(self.pod(1), self.either(1024, 39))

    def either(self, shares, weight):
        return weight if self.v2 else shares

    def flags(self, *more, without="none"):
        kept = (flag for flag in FLAGS if not flag.startswith(without))
        self.kubelet(*kept, *more, cgroup="/kube.slice/kubelet.service")

    def system(self, anon, limit=512 * MI, weight=None):
        self.cgroup("/system.slice", weight or self.either(614, 24), limit, anon=anon)
        self.cgroup("/system.slice/haproxy.service", anon=anon)

    def tier(self, qos):
        return f"/kubepods.slice/kubepods-{qos}.slice" if self.systemd else f"/kubepods/{qos}"

    def pod(self, number):
        name = f"kubepods-burstable-pod{uid(number).replace('-', '_')}.slice"
        return f"{self.tier('burstable')}/{name if self.systemd else f'pod{uid(number)}'}"

    def audit(self, pods=True):
        given = ("--pods", "-") if pods else ()
        return answer("audit", "--root", self.root, *given, stdin=json.dumps({"items": self.pods}))


@pytest.fixture(params=[(True, True), (False, False)], ids=["v2-systemd", "v1-cgroupfs"])
def node(request, tmp_path):
    return Node(tmp_path, *request.param)


def findings(result):
    return {finding["id"]: finding for finding in result["findings"]}


def leak(node):
    for number in range(2, 12):
        node.cgroup(node.pod(number), tasks=0)


STRAY = f"/kube.slice/containerd.service/kubepods-pod{uid(1)}.slice:cri-containerd:{'a' * 64}"
#: For each rule that the sound node passes: how to break it, and words of its finding.
FAULTS = {
    "config-not-loadable": (
        lambda node: node.flags("--eviction-soft=memory.available<1Gi"),
        "evictionSoft.memory.available has no evictionSoftGracePeriod",
    ),
    "reservations-exceed-capacity": (
        lambda node: node.flags("--kube-reserved=memory=7481Mi"),
        "8193Mi of memory, out of 8192Mi",
    ),
    "no-disk-eviction": (
        lambda node: node.flags("--eviction-hard=nodefs.available<0%"),
        "no eviction threshold for disk",
    ),
    "no-reservation": (lambda node: node.kubelet(), "No CPU or memory is reserved"),
    "no-memory-eviction": (lambda node: node.flags(without="--eviction"), "OOM killer"),
    "cpu-weight-mismatch": (lambda node: node.system(MI, weight=2), "does not hold"),
    "reserved-cgroups-same": (
        lambda node: node.flags("--kube-reserved-cgroup=/system.slice"),
        "held to cpu=400m,memory=512Mi, although cpu=1,memory=1Gi",
    ),
    "reserved-cgroups-nested": (
        lambda node: node.flags("--kube-reserved-cgroup=/system.slice/system-kube.slice"),
        "inside the system-reserved one",
    ),
    "reserved-cgroup-not-sibling": (
        lambda node: node.flags("--kube-reserved-cgroup=/a.slice/a-b.slice"),
        "/a.slice/a-b.slice is enforced",
    ),
    "reserved-cgroup-missing": (lambda node: node.flags("--kube-reserved-cgroup=/rt"), "not exist"),
    "reserved-not-enforced": (lambda node: node.flags(without="--enforce"), "safe default"),
    "daemon-memory-limited": (
        lambda node: node.flags(),
        "holds /kube.slice to 512Mi and /system.slice to 512Mi",
    ),
    "daemon-outside-reserved-cgroup": (
        lambda node: node.process(11, ["containerd"], "/system.slice/containerd.service"),
        "runs in /system.slice/containerd.service, but kubeReservedCgroup is /kube.slice",
    ),
    "daemon-limit-near": (
        lambda node: node.system(502 * MI),
        "98% full: 502Mi that cannot be reclaimed, under a limit of 512Mi that the kubelet set",
    ),
    "kubepods-drift": (
        lambda node: node.cgroup(node.kubepods, node.either(3072, 118), pid_limit=32768),
        "max, not 7516192768",
    ),
    "qos-weight-drift": (lambda node: node.cgroup(node.tier("besteffort")), "besteffort"),
    "pods-outside-kubepods": (lambda node: node.cgroup(STRAY), "default/pod1"),
    "reservation-exceeded": (
        lambda node: node.system(GI, limit=None),
        "200Mi over their reservation (haproxy.service)",
    ),
    "reservation-oversized": (lambda node: node.flags("--kube-reserved=memory=3Gi"), "300Mi of"),
    "system-pods-crowd-node": (
        lambda node: node.pods.append(api_pod(2, namespace="kube-system", memory="3Gi")),
        "3072Mi, 44.1% of Allocatable memory",
    ),
    "leaked-cgroups": (leak, "no running pod: 10"),
}


@pytest.mark.parametrize(("v2", "systemd"), [(a, b) for a in (True, False) for b in (True, False)])
def test_a_sound_node_passes_every_rule_but_the_one_that_is_by_design(tmp_path, v2, systemd):
    node = Node(tmp_path, v2, systemd)
    assert [each["matches"] for each in node.audit()["cgroups"]] == [True] * 9
    node.flags(CPU_ONLY, without="--enforce")
    result = node.audit()
    assert set(result["passed"]) == FAULTS.keys() == RULE_IDS - {"cpu-not-capped"}
    assert findings(result)["cpu-not-capped"]["figures"]["pods_cores"] == pytest.approx(3, abs=0.02)
    assert run("audit", "--root", tmp_path).exit_code == 0


@pytest.mark.parametrize("rule", FAULTS)
def test_each_rule_finds_its_fault(node, rule):
    breakage, words = FAULTS[rule]
    breakage(node)
    found = findings(node.audit())[rule]
    assert words in found["message"]
    # The figures are enough, also as a recording gives them back.
    stored = msgspec.convert(found | {"message": "withdrawn", "fix": "withdrawn"}, Finding)
    assert msgspec.to_builtins(worded(stored)) == found


def test_an_old_recording_gets_todays_fix():
    staged = FIXTURES / "recordings/staged-node-v1.rec"
    found = findings(answer("report", staged))["cpu-weight-mismatch"]
    assert found["message"].endswith("39 against /system.slice 100. Busy daemons crowd out pods.")
    assert found["fix"].startswith("Run `allocwatch audit` on the node")


def test_a_finding_that_cannot_be_worded_keeps_what_it_has():
    odd = {"cgroup": "/a", "used": "many", "limit": 0}
    old = Finding(id="daemon-limit-near", severity="info", message="m", fix="f", figures=odd)
    assert worded(old) == old
    assert "no words" in worded(Finding(id="newer", severity="info", message="", fix="")).message


def test_a_units_name_is_quoted_in_a_command():
    name = "a b;$(c)'.slice"
    figures = {"daemons_cores": 1, "daemons_cores_after": 2, "restart": 0, "cgroup_version": 2}
    figures[f"new_weight:/{name}"] = 7.0
    stored = Finding(id="cpu-weight-mismatch", severity="info", message="", fix="", figures=figures)
    command = worded(stored).fix.split("`")[1]
    assert shlex.split(command) == ["systemctl", "set-property", name, "CPUWeight=7"]


def test_every_rule_has_words():
    assert WORDINGS.keys() == RULE_IDS


@pytest.mark.parametrize(
    ("flags", "limits"),
    [
        ("--system-reserved=cpu=1", None),
        ("--system-reserved=memory=1Gi", "/system.slice to 1024Mi."),
        ("--system-reserved=memory=${MEMORY}", "/system.slice to its reservation."),
    ],
)
def test_enforcing_limits_memory_only_where_memory_is_reserved(flags, limits):
    flags += " --system-reserved-cgroup=/system.slice --enforce-node-allocatable=system-reserved"
    found = findings(answer("audit", "--capacity=cpu=4,memory=8Gi", "--kubelet-flags", flags))
    if limits:
        assert limits in found["daemon-memory-limited"]["message"]
    else:
        assert "daemon-memory-limited" not in found


def test_strict_cpu_reservation_keeps_pods_off_the_reserved_cpus(tmp_path):
    folder = Folder(tmp_path, cores=16)
    folder.cgroup("/kubepods.slice", 469)
    folder.cgroup("/system.slice")
    both, flags = {"cpu-not-capped", "cpu-weight-mismatch"}, ["--reserved-cpus=0-3"]
    folder.kubelet(*flags, "--cpu-manager-policy=static")
    assert both <= findings(answer("audit", "--root", tmp_path)).keys()
    flags.append("--cpu-manager-policy-options=full-pcpus-only=true,strict-cpu-reservation=true")
    folder.kubelet(*flags, "--cpu-manager-policy=static")
    assert both <= set(answer("audit", "--root", tmp_path)["passed"])


def test_a_quota_on_kubepods_is_a_cap(node):
    if node.v2:
        node.write(f"sys/fs/cgroup{node.kubepods}/cpu.max", "300000 100000\n")
    else:
        node.write(f"sys/fs/cgroup/cpu,cpuacct{node.kubepods}/cpu.cfs_quota_us", "300000\n")
        node.write(f"sys/fs/cgroup/cpu,cpuacct{node.kubepods}/cpu.cfs_period_us", "100000\n")
    assert "cpu-not-capped" in node.audit()["passed"]


@pytest.mark.parametrize("name", ["v2-systemd", "v2-kube-slice"])
@pytest.mark.parametrize("with_api", [False, True])
def test_real_captures_have_no_drift_and_nothing_astray(name, with_api):
    files = FIXTURES / "nodes" / name
    api = ("--node", files / "node.json", "--pods", files / "pods.json") if with_api else ()
    result = answer("audit", "--root", files / "root.tar.gz", *api)
    words = ("drift", "missing", "outside", "leaked")
    assert {rule for rule in RULE_IDS if any(word in rule for word in words)} <= set(
        result["passed"]
    )


def test_two_reservations_on_one_cgroup_do_not_add_up():
    flags = (
        "--kube-reserved=cpu=2,memory=2Gi --system-reserved=cpu=500m,memory=1Gi "
        "--kube-reserved-cgroup=/system.slice --system-reserved-cgroup=/system.slice "
        "--enforce-node-allocatable=pods,kube-reserved,system-reserved"
    )
    arguments = ("audit", "--capacity", "cpu=16,memory=32780296Ki", "--kubelet-flags", flags)
    result = answer(*arguments)
    figures = findings(result)["reserved-cgroups-same"]["figures"]
    assert (figures["cpu"], figures["memory"], figures["reserved_memory"]) == (2, 2 * GI, 3 * GI)
    assert findings(result)["cpu-not-capped"]["severity"] == "info"
    assert {"reserved-cgroup-missing", "kubepods-drift"} < {x["id"] for x in result["not_checked"]}
    assert run(*arguments).exit_code == 1


@pytest.mark.parametrize(
    ("v2", "reserved", "weight", "pods_cores", "fires"),
    [(False, 2.5, 13824, 14.9, True), (True, 2.5, 528, 13.45, False), (True, 8, 313, 12.13, True)],
)
def test_the_split_of_sixteen_cores(tmp_path, v2, reserved, weight, pods_cores, fires):
    folder = Folder(tmp_path, v2, cores=16)
    folder.kubelet(f"--kube-reserved=cpu={reserved}")
    folder.cgroup("/kubepods.slice", weight)
    for idle_or_busy in ("/system.slice", "/user.slice"):
        folder.cgroup(idle_or_busy)
    found = findings(answer("audit", "--root", tmp_path))
    assert found["cpu-not-capped"]["figures"]["pods_cores"] == pytest.approx(pods_cores, abs=0.01)
    assert ("cpu-weight-mismatch" in found) == fires


def test_the_weight_fix_can_be_pasted_and_ends_its_finding(tmp_path):
    folder = Folder(tmp_path, cores=2)
    folder.kubelet("--kube-reserved=cpu=500m", cgroup="/runtime.slice/kubelet.service")
    folder.cgroup("/kubepods.slice", 59, 8 * GI, pid_limit=32768)
    for daemons in ("/system.slice", "/runtime.slice"):
        folder.cgroup(daemons)
    text = run("audit", "--root", tmp_path).stdout
    commands = re.findall(r"`systemctl set-property (\S+) CPUWeight=(\d+)`", text)
    assert len(commands) == 2
    for unit, weight in commands:
        folder.cgroup(f"/{unit}", int(weight))
    assert "cpu-weight-mismatch" in answer("audit", "--root", tmp_path)["passed"]


def test_a_runtime_that_an_installer_failed_to_move(node):
    node.flags("--runtime-cgroups=/kube.slice/containerd.service", without="--enforce")
    node.process(11, ["containerd"], "/system.slice/containerd.service")
    result = node.audit()
    assert "--runtime-cgroups is" in findings(result)["daemon-outside-reserved-cgroup"]["message"]
    kube = result["reservations"][0]
    assert (kube["cgroup"], kube["exists"], kube["enforced"]) == ("/kube.slice", True, None)
    assert (kube["daemons"], kube["memory_used"]) == (["kubelet"], 200 * MI)


@pytest.mark.parametrize("pods", [True, False])
def test_equal_tiers_give_besteffort_half(node, pods):
    node.cgroup(node.tier("besteffort"), node.either(1024, 39))
    figures = findings(node.audit(pods))["qos-weight-drift"]["figures"]
    assert (figures["besteffort_share"], figures["besteffort_expected"]) == (0.5, node.either(2, 1))
    assert figures["expected_share"] == node.either(0.0019, 0.025)


@pytest.mark.parametrize("pods", [True, False])
def test_the_burstable_weight_follows_its_pods(node, pods):
    node.cgroup(node.tier("burstable"), node.either(2, 1))
    expected = findings(node.audit(pods))["qos-weight-drift"]["figures"]["burstable_expected"]
    assert expected == node.either(1024, 39)


def test_a_static_pod_without_a_mirror_is_neither_drift_nor_leak(node):
    node.cgroup(node.pod(2), node.either(1024, 39))
    node.cgroup(node.tier("burstable"), node.either(2048, 79))
    node.write(f"var/log/pods/kube-system_etcd_{uid(2)}/0.log", "")
    assert {"qos-weight-drift", "leaked-cgroups"} < set(node.audit()["passed"])


def test_many_dying_cgroups(node):
    node.write("sys/fs/cgroup/cgroup.stat", "nr_dying_descendants 5000\n")
    node.write("proc/cgroups", "memory\t4\t5010\t1\n")
    assert findings(node.audit())["leaked-cgroups"]["figures"] == {"leaked": 0, "dying": 5000}


def test_an_enforced_cgroup_that_is_not_named_needs_no_node():
    flags = "--enforce-node-allocatable=kube-reserved"
    result = answer("audit", "--capacity", "cpu=1", "--kubelet-flags", flags)
    assert findings(result)["reserved-cgroup-missing"]["severity"] == "critical"


def test_a_node_object_alone_checks_only_what_it_can():
    bare = api_node({"cpu": 2, "memory": "4Gi"}, {"cpu": 2, "memory": "4Gi"})
    result = answer("audit", "--node", "-", stdin=json.dumps(bare))
    assert findings(result).keys() == {"no-reservation", "no-memory-eviction"}
    assert (result["passed"], len(result["not_checked"])) == (["cpu-not-capped"], len(RULES) - 3)


def test_with_nothing_to_check_it_does_not_pass():
    assert "no kubelet" in refusal("audit", "--capacity", "cpu=1")


def test_a_nested_node_is_audited_inside_its_subtree(tmp_path):
    folder = Folder(tmp_path)
    folder.kubelet("--kube-reserved=cpu=1", "--kube-reserved-cgroup=/kube", cgroup="/kind/kube/k")
    folder.process(11, ["containerd"], "/kind/kube/c")
    folder.cgroup("/kind/kube", 39)
    folder.cgroup("/kind/kubepods", 118, 8 * GI, pid_limit=32768)
    passed = answer("audit", "--root", tmp_path, "--subtree", "kind")["passed"]
    assert {"cpu-weight-mismatch", "kubepods-drift", "daemon-outside-reserved-cgroup"} < set(passed)


def test_values_lists_expected_against_actual(node):
    node.cgroup(node.tier("besteffort"), 77)
    lines = run("audit", "--root", node.root, "--values").stdout.splitlines()
    [row] = [line.split() for line in lines if line.endswith("differs")]
    assert row[2:4] == [str(node.either(2, 1)), "77"]
