"""Which setting won, and whether it reached the Node, as `explain` tells it."""

import json

import pytest

from tests.unit.kube.support import GI, HEADER, MI, Folder, answer, api_node, run

ON = ("explain", "--capacity", "cpu=4,memory=16Gi")
FILE = HEADER + "kubeReserved: {cpu: 500m, memory: 1Gi}\nevictionHard: {memory.available: 1Gi}"


def sources(found):
    return {
        f"{each['setting']}.{each['key']}": (
            each["value"],
            each["origin"],
            [lost["value"] for lost in each["overrode"]],
        )
        for each in found["settings"]
    }


def test_a_flag_replaces_the_files_whole_map():
    found = answer(
        *ON, "--kubelet-config", "-", "--kubelet-flags=--kube-reserved=cpu=1", stdin=FILE
    )
    told = sources(found)
    assert told["kubeReserved.cpu"] == ("1", "the flag --kube-reserved", ["500m"])
    assert told["kubeReserved.memory"] == (None, "the flag --kube-reserved", ["1Gi"])
    assert told["evictionHard.memory.available"] == ("1Gi", "--kubelet-config", ["100Mi"])
    assert told["evictionHard.nodefs.available"] == (None, "--kubelet-config", ["10%"])
    (note,) = found["notes"]
    assert "replaces the whole kubeReserved" in note
    assert "Not in effect: cpu=500m, memory=1Gi" in note


def test_the_same_amount_overrides_nothing():
    flags = "--kubelet-flags=--kube-reserved=cpu=0.5,memory=1024Mi"
    assert answer(*ON, "--kubelet-config", "-", flags, stdin=FILE)["notes"] == []


def test_the_text_says_which_defaults_went():
    text = " ".join(run(*ON, "--kubelet-config", "-", stdin=FILE).stdout.split())
    assert "replaces the kubelet's defaults, which leaves no nodefs.available," in text
    merging = FILE + "\nmergeDefaultEvictionSettings: true"
    told = sources(answer(*ON, "--kubelet-config", "-", stdin=merging))
    assert told["evictionHard.nodefs.available"] == ("10%", "the kubelet's defaults", [])


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--max-pods=30 --max-pods=60", "more than once, and the last wins. Not in effect: 30."),
        ("--reserved-cpus=0 --kube-reserved=cpu=2", "reservedSystemCPUs overrides the cpu"),
    ],
)
def test_flags_that_override_each_other(flags, words):
    assert words in answer(*ON, f"--kubelet-flags={flags}")["notes"][0]


def test_a_running_kubelets_files_are_named(tmp_path):
    node = Folder(tmp_path)
    node.kubelet("--config-dir=/etc/k.d", config="kubeReserved: {cpu: 500m, memory: 1Gi}")
    node.write("etc/k.d/10-more.conf", HEADER + "kubeReserved: {memory: 2Gi}")
    node.write("etc/k.d/20-most.yaml", HEADER + "kubeReserved: {memory: 3Gi}")
    found = answer("explain", "--root", tmp_path)
    assert sources(found)["kubeReserved.cpu"] == ("500m", "/etc/kubelet.yaml", [])
    assert sources(found)["kubeReserved.memory"] == ("2Gi", "/etc/k.d/10-more.conf", ["1Gi"])
    assert "ignores /etc/k.d/20-most.yaml" in found["notes"][0]


def notes(tmp_path, text, cpu=None, mebibytes=None, *more):
    """With a Node that holds back that much, if it is given."""
    if cpu is None:
        return " ".join(answer(*ON, "--kubelet-config", "-", stdin=text)["notes"])
    allocatable = {"cpu": 4 - cpu, "memory": 16 * GI - mebibytes * MI}
    node = api_node({"cpu": 4, "memory": "16Gi", "pods": 58}, allocatable)
    (file := tmp_path / "node.json").write_text(json.dumps(node))
    found = answer("explain", "--node", file, "--kubelet-config", "-", *more, stdin=text)
    return " ".join(found["notes"])


START = "#!/bin/bash\n/etc/eks/bootstrap.sh demo"
ARGS = '  --kubelet-extra-args "--system-reserved=memory=500Mi"\n'


@pytest.mark.parametrize(
    ("between", "words"),
    [
        (" \\ \n", "a space follows its backslash"),
        (" \\\n  # for the OS\n", "followed by a comment"),
        ("\n", "backslash at its end is missing"),
    ],
)
def test_a_broken_continuation(tmp_path, between, words):
    script = START + between + ARGS
    assert words in notes(tmp_path, script)
    told = notes(tmp_path, script, 0.08, 993)
    assert "exactly the defaults of EKS (cpu 80m, memory 993Mi)" in told
    assert words in told
    # It ran otherwise than it was pasted.
    assert "backslash" not in notes(tmp_path, script, 0.08, 1493)


@pytest.mark.parametrize(
    "script",
    [
        START + " \\\n" + ARGS,
        START + ' --kubelet-extra-args "--v=2\n  --system-reserved=memory=500Mi"',
        "#!/bin/bash\nA=(\n  --v=2\n  --system-reserved=memory=500Mi\n)",
        "#!/bin/sh\ncat <<E >/var/snap/args/kubelet\n--v=2\n--system-reserved=memory=500Mi\nE",
        START + " \\\n[...]\n" + ARGS,
        "--v=2\n--eviction-hard=memory.available<1Gi\n",
    ],
)
def test_a_sound_script_is_not_accused(tmp_path, script):
    assert "backslash" not in notes(tmp_path, script)
    assert "redirection" not in notes(tmp_path, script)


@pytest.mark.parametrize(
    ("text", "cpu", "mebibytes", "words"),
    [
        (FILE, 0, 100, "exactly the defaults of the kubelet"),
        (FILE, 0.08, 993, "exactly the defaults of EKS"),
        (FILE, 0.5, 1124, "without their evictionHard"),
        (FILE, 0.5, 2048, None),
        (FILE, 0.3, 700, None),
        (START + " \\\n" + ARGS, 0.08, 1493, None),
        ("#!/bin/sh\nkubelet --eviction-hard=memory.available<1Gi", 0, 100, "redirection"),
    ],
)
def test_whether_the_settings_arrived(tmp_path, text, cpu, mebibytes, words):
    told = notes(tmp_path, text, cpu, mebibytes)
    assert ("never arrived" in told) == bool(words)
    assert (words or "") in told


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"k3s server --kubelet-arg=config=/k.yaml\n\n{FILE}", "an --eviction-hard of their own"),
        ("kubelet --eviction-hard='imagefs.available<5%,nodefs.available<5%'", "of their own"),
        ("""jq '.kubeReserved.cpu="1"' kubelet-config.json""", "over any earlier edit"),
    ],
)
def test_what_an_installer_overwrites(tmp_path, text, words):
    assert words in notes(tmp_path, text)


def test_a_kubelet_that_reads_no_file(tmp_path):
    flags = "--kubelet-flags=kubelet --kubeconfig=/etc/kubeconfig"
    assert "has no --config" in notes(tmp_path, FILE, 0, 100, flags)
