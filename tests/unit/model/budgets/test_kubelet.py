from fractions import Fraction

import pytest

from allocwatch.model.budgets.allocatable import allocatable
from allocwatch.model.budgets.kubelet import Settings, settings_from
from allocwatch.model.budgets.node import Resources
from allocwatch.model.budgets.precedence import KUBELET_DEFAULTS, Layer, combine
from allocwatch.model.budgets.quantity import quantity


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("500m", Fraction(1, 2)),
        (".5", Fraction(1, 2)),
        ("+2.", 2),
        ("5e-1", Fraction(1, 2)),
        ("12E3", 12000),
        ("1E", 10**18),
        ("1.5Gi", 3 << 29),
        ("1k", 1000),
        ("010", 10),
        ("250000u", Fraction(1, 4)),
        (1e9, 10**9),
    ],
)
def test_every_form_of_quantity(text, value):
    assert quantity(text, "field") == value


@pytest.mark.parametrize(
    ("named", "path"),
    [
        ("/runtime", "/runtime.slice"),
        ("system.slice/", "/system.slice"),
        ("/kube-reserved", "/kube.slice/kube-reserved.slice"),
        ("/system.slice/kubelet.service", "/kubelet.service.slice"),
    ],
)
def test_the_systemd_drivers_renaming(named, path):
    assert Settings(cgroup_driver="systemd").renamed(named) == path


@pytest.mark.parametrize(("cpu", "cores"), [("0.0014", 0.001), ("0.0015", 0.002)])
def test_reserved_cpu_rounds_half_up(cpu, cores):
    assert settings_from({"kubeReserved": {"cpu": cpu}}).kube_reserved.cpu == cores


@pytest.mark.parametrize(
    ("config", "withheld"),
    [
        ({}, 100),
        ({"evictionHard": {"nodefs.available": "5%"}}, 0),
        ({"evictionHard": {"nodefs.available": "5%"}, "mergeDefaultEvictionSettings": True}, 100),
        ({"evictionHard": {"memory.available": "100%"}}, 0),
        ({"--experimental-allocatable-ignore-eviction": "true"}, 0),
        ({"kubeReserved": {"memory": "2Gi"}}, 1024),
    ],
)
def test_what_comes_off_memory(config, withheld):
    settings = settings_from(combine([KUBELET_DEFAULTS, Layer("file", config)]).config)
    assert allocatable(Resources(memory=2**30), settings).memory == (1024 - withheld) << 20
