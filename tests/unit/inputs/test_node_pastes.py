import io
import json
import re

import pytest
import yaml

from allocwatch.inputs import documents
from tests.unit.kube.support import FIXTURES, answer, api_node, refusal, run

DESCRIBED = (FIXTURES / "nodes/v2-kube-slice/describe-node.txt").read_text()
STATUS = {"capacity": {"cpu": "4", "memory": "8Gi"}, "allocatable": {"cpu": "3", "memory": "7Gi"}}
PLAIN = "Capacity:\n  cpu:  4\n  memory:  8Gi\nAllocatable:\n  cpu:  3\n  memory:  7Gi\n"
PRESSED = """\
Conditions:
  Type             Status  LastHeartbeatTime                 LastTransitionTime                Reason   Message
  MemoryPressure   False   Thu, 05 Mar 2020 20:32:46 -0800   Thu, 05 Mar 2020 20:26:07 -0800   Fine     enough
  DiskPressure     True    Thu, 05 Mar 2020 20:32:46 -0800   Thu, 05 Mar 2020 20:26:07 -0800   Pressed  full
  Ready            False   Thu, 05 Mar 2020 20:32:46 -0800   Thu, 05 Mar 2020 20:26:07 -0800   Down     PLEG is not healthy
Events:
  Warning  SystemOOM  36m (x4 over 36m)  kubelet, node1  System OOM encountered, victim process: java, pid: 7
  Warning  InvalidDiskCapacity  40m  kubelet  invalid capacity 0 on image filesystem
"""  # noqa: E501


def explained(text):
    return answer("explain", "--node", "-", stdin=text)


def flat(text):
    return re.sub(r"(?m)^ +", "", text)


@pytest.mark.parametrize(
    "text",
    [
        flat(PLAIN),
        PLAIN + "while my pod asks for\n  ephemeral-storage: 1Gi\n",
        PLAIN.replace("Allocatable", "\x1b[01;31m\x1b[KAllocatable\x1b[m\x1b[K"),
        " ".join(PLAIN.split()),
        "".join(f"> {line}\n" for line in PLAIN.splitlines()),
        PLAIN.replace("8Gi", "8Gi  <-- too little?").replace("3\n", "3 (was 4)\n"),
        PLAIN.replace("Allocatable:", "--\nAllocatable:  # look").replace("  ", "\t"),
        PLAIN + "Allocated resources:\n  Resource  Requests\n",
        yaml.safe_dump({"status": STATUS}),
        flat(yaml.safe_dump({"kind": "Node", "status": STATUS})),
        "...\n" + yaml.safe_dump(STATUS) + "  ...\n",
        json.dumps(STATUS),
        json.dumps(STATUS, indent=2)[1:-1],
    ],
    ids=range(13),
)
def test_a_part_of_a_node_as_it_is_pasted(text):
    assert explained(text) == explained(PLAIN)
    assert explained(PLAIN)["resources"]["cpu"]["held_back"] == 1


def test_a_whole_description_without_its_indentation():
    assert explained(flat(DESCRIBED)) == explained(DESCRIBED)


def test_nodes_without_names_are_each_explained():
    found = explained(PLAIN + PLAIN.replace("3", "2"))["nodes"]
    assert [each["resources"]["cpu"]["allocatable"] for each in found] == [3, 2]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (PLAIN.replace("Allocatable:\n", ""), "cpu twice"),
        (PLAIN.replace("8Gi", "8 Gi"), "Did you mean 8Gi"),
        ("Allocatable:\n-  cpu: 4\n+  cpu: 3\n", "cpu twice"),
        ("Name: web\nConditions:\n  Ready  False\n", "no Node"),
        ("kind: Pod\nstatus:\n  conditions:\n  - type: Ready\n    status: 'False'\n", "a Pod"),
        (PLAIN.partition("Alloc")[0], "no Allocatable"),
        (json.dumps({"items": [{"status": STATUS}] * 2}, indent=1)[:-90], "neither JSON nor YAML"),
    ],
)
def test_a_paste_that_could_be_misread_is_refused(text, words):
    assert words in refusal("explain", "--node", "-", stdin=text)


@pytest.mark.parametrize("text", [PRESSED, flat(PRESSED), PLAIN + PRESSED])
def test_conditions_and_events_are_told(text):
    notes = explained(text)["notes"][-3:]
    words = ("reports DiskPressure", "NotReady: PLEG is not healthy", "victim process: java")
    assert [word in note for word, note in zip(words, notes, strict=True)] == [True] * 3
    assert "DiskPressure" in run("explain", "--node", "-", stdin=text).stdout


@pytest.mark.parametrize("whole", [True, False])
def test_conditions_in_yaml_reach_the_audit(whole):
    node = api_node(**STATUS, conditions=[{"type": "MemoryPressure", "status": "True"}])
    stdin = yaml.safe_dump(node if whole else node["status"])
    assert "reports MemoryPressure" in answer("audit", "--node", "-", stdin=stdin)["notes"][-1]


def test_kubectls_json_may_be_larger_than_other_files(monkeypatch):
    monkeypatch.setattr(documents, "MAX_BYTES", 1000)
    nodes = {"kind": "List", "items": [api_node(**STATUS, name=f"n{n}") for n in range(50)]}
    assert len(explained(json.dumps(nodes))["nodes"]) == 50
    assert "-o json" in refusal("explain", "--node", "-", stdin=yaml.safe_dump(nodes))
    monkeypatch.setattr(documents, "MAX_LIST_BYTES", 2000)
    assert "over the limit" in refusal("explain", "--node", "-", stdin=json.dumps(nodes) + " ")


def test_an_endless_pipe_is_refused_at_the_lower_limit(monkeypatch):
    monkeypatch.setattr(documents, "MAX_BYTES", 2**20)
    pipe = io.BytesIO(b"y\n" * 2**22)
    assert "over the limit of 1Mi" in refusal("explain", "--node", "-", stdin=pipe)
    assert pipe.tell() == 2**20 + 1
