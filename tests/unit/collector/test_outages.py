"""Each step is 10 s, and gives the unit's cgroup id and its process id, or None."""

from unittest import mock

import pytest

from allocwatch.collector.consumers import Consumers
from allocwatch.collector.outages import Outages
from allocwatch.collector.tree import Tree
from allocwatch.kube.processes import Daemon
from allocwatch.model.budgets.node import NodeInfo
from allocwatch.model.samples.naming import Namer

UP = (2, 100)


def follow(
    steps,
    path="/system.slice/kubelet.service",
    role="kubelet",
    discovered=True,
    stopped=(),
    silent=None,
):
    hierarchy = mock.Mock()
    hierarchy.walk.return_value = []
    tree, consumers = Tree(hierarchy), Consumers(Namer(NodeInfo(), {}, frozenset([path])))
    hierarchy.is_frozen.return_value = False
    procfs = mock.Mock(comm=lambda pid: "shim" if pid == 7 else role)
    outages = Outages(tree, procfs)
    for number, (cgroup, pid) in enumerate(steps):
        hierarchy.walk.return_value = [(1, "/"), *([(cgroup, path)] if cgroup else [])]
        hierarchy.processes.return_value = [7, *([pid] if pid else [])]
        procfs.is_stopped.return_value = number in stopped
        tree.rescan()
        seen = pid and (discovered or not number)
        daemons = [Daemon(role, pid, role, 1, path, ())] if seen else []
        yield next(iter(outages.read(consumers, daemons, 1000 + 10 * number, silent)), None)


def states(steps, **options):
    return [each and each.state for each in follow(steps, **options)]


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([UP, UP], [None, None]),
        ([UP, (None, None), (None, None)], [None, "down", "down"]),
        ([UP, *[(3, 101)] * 5], [None, *["restarted"] * 4, None]),
        ([UP, (3, None), (3, 101)], [None, "down", "restarted"]),
        ([UP, (3, 100), (3, 101)], [None, "restarted", "restarted"]),
        ([UP, (3, None), (4, None), (None, None)], [None, "down", "restarting", "restarting"]),
    ],
    ids=["up", "stopped", "restarted", "slow to start", "found late", "exits as it starts"],
)
def test_the_kubelets_state(steps, expected):
    assert states(steps) == expected


def test_a_crash_loop_is_counted_from_its_beginning():
    *_, last = follow([UP, *((3 + n, None) for n in range(176))])
    assert (last.state, last.starts, last.since) == ("restarting", 176, 1010)


def test_a_runtime_is_down_although_its_shims_keep_its_cgroup_and_is_seen_back_at_once():
    options = {"path": "/system.slice/containerd.service", "role": "runtime", "discovered": False}
    assert states([UP, (2, None), (2, 101)], **options) == [None, "down", "restarted"]


@pytest.mark.parametrize("role", ["kubelet", "runtime"])
def test_the_roles_on_talos(role):
    *_, last = follow([UP, (None, None)], path=f"/podruntime/{role}", role=role)
    assert last.role == role


def test_a_stopped_process_is_hung_unless_it_is_for_a_moment():
    assert states([UP] * 4, stopped={1}) == [None] * 4
    *_, hung, back = follow([UP] * 5, stopped={1, 2, 3})
    assert (hung.state, hung.sign, hung.since, back) == ("hung", "stopped", 1010, None)


def test_only_one_that_runs_and_was_the_one_asked_is_hung_by_its_silence():
    steps = [UP, (None, None), *[(3, 101)] * 9]
    found = states(steps, silent={"kubelet": 990})
    assert found == ["hung", "down", *["restarted"] * 4, *[None] * 5]
