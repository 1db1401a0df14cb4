import pytest
from msgspec.structs import replace

from allocwatch.model.budgets.allocatable import Capacity, Kubelet, describe
from allocwatch.model.budgets.kubelet import settings_from
from allocwatch.model.budgets.node import Filesystem, NodeObject, Resources
from allocwatch.model.budgets.precedence import KUBELET_DEFAULTS, Layer, combine
from allocwatch.model.measuring.headroom import (
    eviction_margins,
    filesystem_headroom,
    memory_headroom,
)
from allocwatch.model.samples.sample import Machine, Memory, SliceReadings
from tests.unit.samples import samples

MI, GI = 2**20, 2**30
CAPACITY = Capacity("test", Resources(4, 8 * GI, 100 * GI, 1000), hugepages=2 * GI)
DISK = Filesystem(100 * GI, 80 * GI, 20 * GI, inodes=1000, inodes_free=500)


def measured(config, version=None, pods=None, **machine):
    kubelet = Kubelet(
        "test", settings_from(combine([KUBELET_DEFAULTS, Layer("file", config)]).config)
    )
    node = describe(given=CAPACITY, node=NodeObject(kubelet_version=version), kubelet=kubelet)
    slices = {"kubepods": SliceReadings(memory=pods)}
    return replace(samples([])[0], node=node, machine=Machine(**machine), slices=slices)


def soft(signal, value):
    return {"evictionSoft": {signal: value}, "evictionSoftGracePeriod": {signal: "1m"}}


@pytest.mark.parametrize(
    ("config", "disk", "gibibytes"),
    [
        ({}, DISK, 5),
        ({"evictionHard": {"nodefs.available": "10%"}}, DISK, 10),
        ({"evictionHard": {"imagefs.available": "2Gi"}}, DISK, 18),
        ({"evictionHard": {"nodefs.available": "1Gi", "containerfs.available": "50%"}}, DISK, 19),
        ({}, replace(DISK, images=Filesystem(200 * GI, 0, 200 * GI)), 10),
        ({}, replace(DISK, images=Filesystem(20 * GI, 0, 4 * GI)), 1),
        (soft("nodefs.available", "18%"), DISK, 2),
        ({}, replace(DISK, inodes_free=49), 0),
        ({}, replace(DISK, inodes=None, inodes_free=None), 5),
        ({"evictionHard": {"memory.available": "1Gi"}}, DISK, None),
    ],
)
def test_disk_headroom_is_to_the_first_threshold(config, disk, gibibytes):
    left = filesystem_headroom(measured(config, filesystem=disk))
    assert (left and round(left / GI, 3)) == gibibytes


@pytest.mark.parametrize(
    ("config", "version", "mebibytes"),
    [
        ({}, "v1.36.2", 4096 - 100),
        ({}, "v1.37.0-eks-1", 2048 - 100),
        ({"featureGates": {"HugepageAwareEviction": False}}, "v1.37.0", 4096 - 100),
        (soft("memory.available", "1Gi"), None, 3072),
    ],
)
def test_memory_available_as_the_kubelet_counts_it(config, version, mebibytes):
    assert memory_headroom(measured(config, version, working_set=4 * GI)).eviction == mebibytes * MI


@pytest.mark.parametrize(
    ("config", "mebibytes"),
    [
        ({"evictionHard": {"memory.available": "12.5%"}}, 1024 - 512),
        ({"enforceNodeAllocatable": ["none"]}, 6144 - 100),
        (soft("memory.available", "2Gi"), 1024 - 100),
    ],
    ids=["a share of the limit", "only with pods enforced", "only the hard threshold"],
)
def test_the_threshold_on_kubepods(config, mebibytes):
    pods = Memory(2 * GI, 2 * GI, 0, 0, limit=4 * GI, hugetlb=GI)
    headroom = memory_headroom(measured(config, pods=pods, working_set=2 * GI))
    assert (headroom.eviction, headroom.kubepods_limit) == (mebibytes * MI, GI)


def test_pids_and_a_grace_period():
    config = {"evictionHard": {"pid.available": "100"}} | soft("pid.available", "25%")
    margins = eviction_margins(measured(config, tasks=800))
    assert [(each.kind, each.left, each.grace_period) for each in margins] == [
        ("hard", 100, None),
        ("soft", -50, "1m"),
    ]
