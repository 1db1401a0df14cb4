"""Symptoms as people paste them, and the answer that each gets."""

import json
import textwrap

import pytest
import yaml

from tests.unit.kube.support import answer, api_pod, refusal, uid

NODE = "Name: a\nCapacity:\n  cpu: 2\n  memory: 8Gi\nAllocatable:\n  cpu: 1\n  memory: 4Gi\n"
LOW = "The node was low on resource: memory. Threshold quantity: 100Mi, available: 50Mi. "
USING = "Container web was using {}, request is {}, has larger consumption of memory. "
EVICTED = LOW + USING.format("6Gi", "1Gi")
POD = {
    "kind": "Pod",
    "metadata": {"name": "web", "namespace": "shop"},
    "status": {
        "conditions": [{"type": "Ready", "status": "False", "message": "PodFailed"}],
        "message": EVICTED,
        "phase": "Failed",
        "reason": "Evicted",
    },
}
DESCRIBED = (
    f"Name:  web\nNamespace:  shop\nStatus:  Failed\nReason:  Evicted\nMessage:  {EVICTED}\n"
)
TOP = "NAME  CPU(cores)  CPU(%)  MEMORY(bytes)  MEMORY(%)\na  500m  50%  6144Mi  150%\n"
FREE = "  total  used  free  shared  buff/cache  available\nMem:  {}  {}  {}  0  {}  {}\n"
OOM = "  Warning  SystemOOM  1m  kubelet  System OOM encountered, victim process: a, pid: 7\n"


def told(text, *more):
    found = answer("explain", "--node", "-", *more, stdin=text)
    saved = ("\ufeff" + textwrap.indent(text, "  ").replace("\n", " \r\n")).encode("utf-16-le")
    assert answer("explain", "--node", "-", *more, stdin=saved) == found
    return " ".join(found["notes"])


@pytest.mark.parametrize(
    "text",
    [
        EVICTED,
        textwrap.fill(EVICTED, 30),
        yaml.safe_dump(POD),
        yaml.safe_dump(POD["status"], default_style='"', width=40),
        json.dumps({"items": [POD, POD]}, indent=2),
        DESCRIBED,
        DESCRIBED + NODE,
        NODE + DESCRIBED,
        f"shop  3m  Warning  Evicted  pod/web  {EVICTED}",
    ],
    ids=range(9),
)
def test_an_eviction_message_wherever_it_stands(text):
    found = told(text)
    assert "50Mi was left, under its threshold of 100Mi" in found
    assert found.count("6144Mi, 5120Mi above its request of 1024Mi. So this pod is the likely") == 1
    assert "NotReady" not in found


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (LOW + USING.format("20Mi", "0"), "too little to be the cause"),
        (LOW + USING.format("2Gi", "1Gi"), "the cause may lie elsewhere"),
        (NODE.replace("8Gi", "512Gi") + EVICTED, "the cause may lie elsewhere"),
        (LOW, "names no container"),
        ("The node was low on resource: [DiskPressure].", "low on DiskPressure"),
        ("Pod The node had condition: [DiskPressure].", "That pod is not the cause"),
        ('Usage of EmptyDir volume "tmp" exceeds the limit "1Gi".', "tmp passed its sizeLimit"),
        ("0/3 nodes are available: 3 Insufficient cpu.", "never looks at real use"),
        (
            "MemoryPressure  True  now  Low  low\nAllocated resources:\n  memory  1Gi (9%)  0 (0%)",
            "Allocated resources are not use",
        ),
        ("Last State:  Terminated\n  Reason:  OOMKilled\n", "no eviction"),
    ],
)
def test_a_pod_is_not_blamed_without_grounds(text, words):
    assert words in told(text)
    assert "likely cause" not in told(text)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            TOP + NODE,
            "6144Mi of 4096Mi shows as 150%. It is 75% of the capacity, and 2048Mi is left",
        ),
        (NODE.replace("Name: a", "") + TOP + "b 1m 0% 9Mi 1%\n", "It is 75% of the capacity"),
        (TOP, "6144Mi of about 4096Mi shows as 150%"),
        (TOP + "b  <unknown>  <unknown>  <unknown>  <unknown>\n", "b has no metrics"),
        (NODE + TOP.replace("150%", "75%"), "over its capacity"),
        (NODE + TOP.replace("150%", "20%"), "same node and time?"),
        (NODE + TOP + "x  web  5m  1000Mi\nx  db  5m  24Mi\n", "other 5120Mi is daemons"),
        ("$ free -m\n" + FREE.format(8192, 2048, 1024, 5120, 6000), "2048Mi used, 5120Mi of cache"),
        (FREE.format("8.0Gi", "2,0Gi", "512Mi", "5.5Gi", "5.8Gi"), "as low as about 512Mi"),
        (FREE.format(8192, 2048, 1024, 5120, 6000), "25% used"),
        (NODE + TOP + FREE.format(8192, 2048, 1024, 5120, 6000), "4096Mi more for a"),
        (NODE + FREE.format("16G", "2G", "1G", "13G", "13G"), "But the capacity is 8192Mi"),
        (
            TOP + "b 1m 0% 3000Mi 3%\n$ free -m\n" + FREE.format(8192, 2048, 1024, 5120, 6000),
            "4096Mi more for a, which is part of that cache. Its 6144Mi is 75% of the total",
        ),
        (
            TOP + "MemTotal: 8388608 kB\nMemFree: 1048576 kB\nCached: 5242880 kB\n",
            "4096Mi more for a",
        ),
        (
            "# free -m\n total used free shared buffers cached\nMem: 8192 7168 1024 0 120 5000\n",
            "2048Mi used, 5120Mi of cache",
        ),
    ],
    ids=range(15),
)
def test_top_and_free_are_set_against_the_kubelets_figures(text, words):
    assert words in told(text)


def test_an_evicted_pod_among_the_pods():
    pod = api_pod(1) | {"status": POD["status"]}
    found = answer("explain", "--capacity", "memory=8Gi", "--pods", "-", stdin=json.dumps(pod))
    assert "5120Mi above its request" in found["notes"][-1]


def test_each_node_gets_its_own_row_of_top():
    text = TOP + "b  1m  0%  2048Mi  50%\n" + NODE + NODE.replace("Name: a", "Name: b")
    first, second = answer("explain", "--node", "-", stdin=text)["nodes"]
    assert ("as 150%" in first["notes"][-1], "as 50%" in second["notes"][-1]) == (True, True)


@pytest.mark.parametrize(
    ("text", "more", "words"),
    [
        (OOM, (), "/nodes/NODE/proxy/configz"),
        (NODE + OOM, (), "/nodes/a/proxy/configz"),
        (NODE.replace("4Gi", "8Gi") + OOM, (), "has no hard memory.available threshold"),
        (OOM, ("--kubelet-flags", "k3s server"), "has no hard memory.available threshold"),
        (OOM, ("--kubelet-flags", ""), "although there is a memory.available threshold"),
        (OOM + "Warning  EvictionThresholdMet  2m  kubelet  Attempting", (), "not evict in time"),
        ("1h  1h  2  a.1  Node  Warning  SystemOOM  kubelet, a  System OOM", (), "may have no"),
        ("kind: Event\nmessage: System OOM encountered\nreason: SystemOOM\n", (), "may have no"),
    ],
    ids=range(8),
)
def test_why_nothing_was_evicted(text, more, words):
    assert words in told(text, *more)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("$ df -h /\nFilesystem  Size  Used Avail Use% Mounted on\n", "not read: `df -h /`."),
        ("NAME   READY   STATUS\nweb    1/1     Running\n", "not read: `NAME READY STATUS`"),
        ("kubelet --kube-reserved=cpu=1\n", "as --kubelet-config too"),
        ("Events:\n  Warning  ContainerGCFailed  1m  kubelet  rpc error\n", "ContainerGCFailed"),
        (
            f"oom-kill:oom_memcg=/kubepods,task_memcg=/kubepods/pod{uid(1)},task=a,pid=7,uid=0\n",
            f"reached the kubepods limit, so another pod may be the cause; it ran in pod {uid(1)}",
        ),
    ],
    ids=range(5),
)
def test_no_section_is_dropped_in_silence(text, words):
    assert words in told(NODE + text)
    assert words in told(text + NODE)


def test_one_paste_for_both_options_is_not_asked_for_again(tmp_path):
    (file := tmp_path / "paste").write_text(f"I set this:\nkubeReserved:\n  cpu: 1\n\n{NODE}")
    notes = answer("explain", "--node", file, "--kubelet-config", file)["notes"]
    assert not [note for note in notes if "--node" in note or "Give it" in note]


def test_a_paste_in_the_wrong_place_is_sent_to_the_right_one():
    assert "explain --node" in refusal("whois", EVICTED)
    assert "--kubelet-config" in refusal("explain", "--node", "-", stdin="kubeReserved: {cpu: 1}")
