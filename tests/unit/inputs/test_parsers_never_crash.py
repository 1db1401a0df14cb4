"""Whatever it is given, a parser ends in a result or a UserError."""

import json

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from allocwatch.inputs.documents import Document
from allocwatch.inputs.kubelet_settings import from_user
from allocwatch.inputs.node_objects import parse_nodes
from allocwatch.inputs.pod_specs import parse_pods
from allocwatch.model.budgets.allocatable import describe, parse_capacity
from allocwatch.model.errors import UserError
from tests.unit.inputs import test_clues as clues
from tests.unit.inputs.test_any_text import TEXTS
from tests.unit.inputs.test_installers import FILES
from tests.unit.kube.support import FIXTURES, HEADER, api_node, api_pod

seeded = settings(
    max_examples=40, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
CAPACITY = "cpu=4,memory=8Gi,ephemeral-storage=1e11,hugepages-2Mi=0,pods=110"
FLAGS = "kubelet --kube-reserved=cpu=1 --eviction-hard 'memory.available<5%' --reserved-cpus=0-1"
CONFIG = {
    "kind": "KubeletConfiguration",
    "kubeReserved": {"cpu": "1"},
    "evictionHard": {"memory.available": "5%"},
    "enforceNodeAllocatable": ["pods"],
    "kubeReservedCgroup": "/kube.slice",
    "maxPods": 30,
}
NODE = api_node({"cpu": "4", "memory": "8Gi", "pods": "110"}, {"cpu": "3", "memory": "7Gi"})
DESCRIBED = (FIXTURES / "nodes/v2-systemd/describe-node.txt").read_text()


def kubelet(kubelet_flags=None, kubelet_config=None):
    loaded = from_user(kubelet_flags, kubelet_config, FIXTURES)
    return describe(given=parse_capacity(CAPACITY), kubelet=loaded.kubelet)


PARSERS = {
    "capacity": lambda text: describe(given=parse_capacity(text)),
    "flags": lambda text: kubelet(kubelet_flags=text),
    "config": lambda text: kubelet(kubelet_config=Document("file", text)),
    "node": lambda text: [describe(node=node) for node in parse_nodes(Document("file", text))],
    "pods": lambda text: parse_pods(Document("file", text)),
}
PIECES = st.text("a1.Gi/ \u00e9\x85", max_size=4) | st.sampled_from(
    [
        *"\n\r\t\0\"'\\{}[]:,=<%&*!#- ?",
        "1e999",
        "9" * 50,
        "nan",
        "\u0663",
        "---\n",
        "<<: ",
        "\\ud800",
    ]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | PIECES,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(PIECES, inner, max_size=2),
    max_leaves=3,
)


def ends_well(parser, text):
    try:
        return PARSERS[parser](text) is not None
    except UserError as error:
        return bool(str(error))


@pytest.mark.parametrize(
    ("parser", "clean"),
    [
        ("capacity", CAPACITY),
        ("flags", FLAGS),
        ("config", HEADER + yaml.safe_dump(CONFIG)),
        ("config", json.dumps({"kubeletconfig": CONFIG})),
        ("node", yaml.safe_dump(NODE)),
        ("node", DESCRIBED),
        *(("config", text) for text, _ in FILES.values()),
        *(("config", text) for text in list(TEXTS.values())[::4]),
        ("node", clues.DESCRIBED + clues.TOP + clues.FREE.format(8, 2, 1, 5, 6) + clues.NODE),
        ("pods", yaml.safe_dump({"items": [api_pod(1, cpu="1")]})),
    ],
    ids=lambda value: value[:8],
)
@seeded
@given(data=st.data())
def test_damaged_text(parser, clean, data):
    text = clean
    for piece in data.draw(st.lists(PIECES, min_size=1, max_size=3)):
        start = data.draw(st.integers(0, len(text)))
        text = text[:start] + piece + text[start + data.draw(st.integers(0, 12)) :]
    assert ends_well(parser, text)


def damaged(data, value):
    if not isinstance(value, dict | list) or not value or data.draw(st.integers(0, 5)) == 5:
        return data.draw(VALUES)
    key = data.draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    copy = value.copy()
    copy[key] = damaged(data, value[key])
    return copy


@pytest.mark.parametrize(
    ("parser", "clean"),
    [
        ("config", CONFIG),
        ("config", {"kind": "ConfigMap", "data": {"kubelet": HEADER}}),
        *(
            ("config", yaml.safe_load(FILES[name][0]))
            for name in ("nodeadm", "kubeadm v1beta4", "Karpenter", "kubespray", "AKS", "kind")
        ),
        ("node", {"items": [NODE]}),
        ("pods", {"items": [api_pod(1, cpu="1")]}),
    ],
)
@seeded
@given(data=st.data())
def test_a_value_of_the_wrong_type(parser, clean, data):
    assert ends_well(parser, json.dumps(damaged(data, clean)))
