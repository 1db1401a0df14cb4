"""The parts between the BPF maps and a sample, on made-up maps."""

import time
from unittest import mock

import pytest

from allocwatch.collector import bpf_meter
from allocwatch.collector.bpf_meter import BpfMeter
from allocwatch.collector.consumers import Consumers
from allocwatch.collector.delays import MIN_PERIOD, Sampled, next_period, tally_delays
from allocwatch.collector.kill_counters import KillCounters
from allocwatch.collector.kills import KillLog
from allocwatch.collector.overrun_bins import find_overrun_bins
from allocwatch.collector.tree import Tree, less_children
from allocwatch.kernel import abi
from allocwatch.kernel.probes import Gain, Kill, Task
from allocwatch.model.budgets.node import Pod
from allocwatch.model.samples.naming import Namer
from allocwatch.model.samples.sample import Blocked, DiskLoad, OverrunBins
from tests.unit import samples

MS = 1_000_000
ROOT, KUBEPODS, SYSTEM, KUBELET = 1, 2, 3, 4
PODS = range(10, 30)


def uid(id_):
    return f"{id_:032x}"


def key(id_):
    return f"pod/{uid(id_)}"


@pytest.fixture
def hierarchy():
    found = mock.Mock(whole=True, v2=True, v1_controller=None)
    found.is_above_high.return_value = False
    found.walk.return_value = [
        (ROOT, "/"),
        (KUBEPODS, "/kubepods"),
        (SYSTEM, "/system.slice"),
        (KUBELET, "/system.slice/kubelet.service"),
        *((id_, f"/kubepods/pod{uid(id_)}") for id_ in PODS),
    ]
    return found


@pytest.fixture
def tree(hierarchy):
    return Tree(hierarchy)


@pytest.fixture
def consumers(tree):
    """Pods from 20 on are one Deployment's."""
    pods = {
        uid(n): Pod(
            uid=uid(n), namespace="a", name=f"p{n}", workload="Deployment/d" * (n >= 20) or None
        )
        for n in PODS
    }
    found = Consumers(Namer(samples.node(cpu=1.5), pods, frozenset()))
    found.refresh(found.namer, tree, tree)
    return found


@pytest.fixture
def by_id(tree, consumers):
    return {id_: consumers.of(cgroup.place) for id_, cgroup in tree.cgroups.items()}


def test_a_figure_less_its_childrens_skips_cgroups_that_have_none():
    whole = {"/": 100, "/a": 50, "/a/b/c": 20, "/ab": 10, "/d/e": 5}
    own = less_children(whole, lambda a, b: a - b)
    assert own == {"/": 35, "/a": 30, "/a/b/c": 20, "/ab": 10, "/d/e": 5}


def test_holders_are_the_largest_the_waiter_and_a_pod_for_each_large_workload(by_id):
    pairs = [(10, holder, (40 - holder) * MS) for holder in PODS[1:]]
    pairs += [(10, 10, MS), (10, abi.FORGOTTEN, 7 * MS), (10, 999, 50 * MS)]
    waited = sum(ns for _, _, ns in pairs)
    by_waiter, by_slice = tally_delays(pairs, by_id, {by_id[10]: waited})
    holders = by_waiter[key(10)]
    assert list(holders.largest) == [key(n) for n in (11, 12, 13, 14, 15, 10, 20)]
    assert holders.replicas == {key(20): sum(range(11, 20)) * 1000}
    assert sum(holders.largest.values()) + holders.others == (waited - 50 * MS) // 1000
    assert by_slice["kubepods"] == {"kubepods": (waited - 57 * MS) // 1000, "unknown": 57_000}


def test_samples_are_scaled_to_the_wait_and_a_few_name_nobody(by_id):
    """Of 20 samples, 6 saw one pod, 4 another, 5 as many replicas, 1 itself and 4 an idle CPU."""
    seen = {11: 6, 12: 4, 10: 1, **dict.fromkeys(range(20, 25), 1)}
    pairs = [(10, holder, count * 50 * MS) for holder, count in seen.items()]
    waiter = by_id[10]
    drawn = {waiter: Sampled(20, 1000 * MS)}
    by_waiter, by_slice = tally_delays(pairs, by_id, {waiter: 800 * MS}, drawn)
    holders = by_waiter[key(10)]
    assert holders.largest == {key(11): 240_000, key(10): 40_000, key(20): 40_000}
    assert (holders.replicas, holders.others) == ({key(20): 160_000}, 320_000)
    assert by_slice["kubepods"] == {"kubepods": 640_000, "unknown": 160_000}


def test_a_wait_behind_forgotten_holders_alone_is_still_behind_others(by_id):
    by_waiter, _ = tally_delays([(10, abi.FORGOTTEN, 7 * MS)], by_id, {by_id[10]: 7 * MS})
    assert (by_waiter[key(10)].largest, by_waiter[key(10)].others) == ({}, 7000)


@pytest.mark.parametrize(("cpus", "seconds"), [(2, 5), (192, 1), (192, 5), (192, 60)])
def test_sampling_settles_where_the_pairs_fit_their_map_and_comes_back(cpus, seconds):
    """At worst every CPU is crowded, and every sample is a new pair."""
    period, pairs = MIN_PERIOD, []
    for _ in range(15):
        pairs.append(cpus * seconds * 10**9 // (period << abi.GRAIN_SHIFT))
        period = next_period(period, min(pairs[-1], abi.MAX_PAIRS), pairs[-1])
    assert max(pairs[1:]) < abi.MAX_PAIRS, "only the first interval loses holders"
    assert pairs[-2] == pairs[-1]
    assert period == MIN_PERIOD or pairs[-1] > 0.4 * abi.MAX_PAIRS, "no fewer samples than needed"
    for _ in range(15):
        period = next_period(period, 100, 100)
    assert period == MIN_PERIOD


def ring(first, *milliseconds):
    return sum(ms * MS << 64 * ((first + n) % abi.BINS) for n, ms in enumerate(milliseconds))


def test_runs_of_bins_over_budget_are_found_across_the_rings_end(by_id, consumers):
    first = abi.BINS - 2
    rings = {by_id[10]: ring(first, 50, 100, 100, 0, 90), by_id[11]: ring(first, 50, 20, 30, 0, 20)}
    by_slice, runs = find_overrun_bins(rings, range(first, first + 5), consumers.namer.node)
    assert by_slice["kubepods"] == (100, 120, 130, 0, 110)
    assert runs == (
        OverrunBins("pods", 1, 2, {key(10): 200, key(11): 50}),
        OverrunBins("pods", 4, 1, {key(10): 90, key(11): 20}),
    )


def kill(oom, victim, pid, seconds_ago=5.0, limit=KUBEPODS):
    when = time.monotonic_ns() - round(seconds_ago * 1e9)
    return Kill(when, oom, limit, 0, False, Task(11, 7, 7, "asker"), Task(victim, pid, pid, "app"))


def test_kills_of_one_oom_are_one_incident_with_each_process_once(tree, consumers):
    log = KillLog(tree, kprobe=True)
    log.add([kill(1, 10, 100), kill(1, 10, 100), kill(1, 10, 101), kill(2, 12, 200, limit=12)])
    log.add([kill(3, 13, 300, seconds_ago=-60)])
    found = log.incidents(consumers)
    assert [(i.scope, i.trigger.name, [v.pid for v in i.victims]) for i in found] == [
        ("kubepods", "p11", [100, 101]),
        ("pod", "p11", [200]),
    ]
    assert found[1].members == (key(12),)
    assert log.incidents(consumers) == []


def test_an_oom_daemon_that_signals_a_process_again_makes_no_second_incident(tree, consumers):
    def signal(pid, seconds_ago):
        sender = Task(SYSTEM, 7, 7, "earlyoom")
        return kill(0, 10, pid, seconds_ago)._replace(by_daemon=True, sender=sender)

    log = KillLog(tree, kprobe=True)
    log.add([signal(100, 200), signal(100, 190), signal(101, 180)])
    log.add([signal(100, 150), signal(100, 5)])
    assert [[v.pid for v in i.victims] for i in log.incidents(consumers)] == [[100], [101], [100]]


@pytest.mark.parametrize(
    ("counts", "kills"), [([3, None, 3, 4], [0, 0, 1]), ([None, 3, 3, 4], [0, 0, 1])]
)
def test_a_kill_counter_that_cannot_be_read_invents_no_kills(tree, consumers, counts, kills):
    now = counts[0]
    tree.hierarchy.oom_kills = lambda path: now if path.endswith(uid(10)) else None
    counters, found = KillCounters(tree, mock.Mock(oom_kills=lambda: None)), []
    for now in counts[1:]:  # noqa: B007
        found.append(sum(len(each.victims) for each in counters.incidents(consumers)))
    assert found == kills


@pytest.fixture
def probes():
    found = mock.Mock(kprobe=True, measures_waits=True)
    found.run_time_ns.return_value = 0
    found.sleepers.return_value = []
    found.events.return_value = ([], [])
    found.losses.return_value = dict.fromkeys(abi.LOSSES, 0)
    found.delays.return_value = found.stalls.return_value = found.disk_loads.return_value = []
    return found


@pytest.fixture
def clock(monkeypatch, probes):
    now = mock.Mock(ns=1000 * abi.BIN_NS)
    now.monotonic_ns = lambda: now.ns
    monkeypatch.setattr(bpf_meter, "time", now)

    def events(seconds):
        now.ns += round(seconds * 1e9)
        return [], []

    probes.events = events
    return now


def test_accounts_stalls_and_disk_loads_go_to_their_consumers(probes, hierarchy, consumers, clock):
    probes.gains.return_value = (
        {
            10: Gain(0, ring(0, 30), [5 * MS, MS, 0]),
            999: Gain(KUBEPODS | abi.OVERFLOW, ring(0, 7), None),
        },
        set(),
    )
    probes.stalls.return_value = [
        (10, abi.STALL_IO, 1 * MS),
        (10, abi.STALL_OTHER, 2 * MS),
        (10, abi.STALL_RECLAIM | 10, 3 * MS),
        (10, abi.STALL_RECLAIM | KUBEPODS, 4 * MS),
        (10, abi.STALL_RECLAIM, 5 * MS),
    ]
    probes.disk_loads.return_value = [(10, "8:0", DiskLoad(1)), (0, "8:0", DiskLoad(2))]
    meter = BpfMeter(probes, hierarchy, hierarchy)
    meter.capture()
    metered = meter.read(consumers)
    pod = consumers.members[key(10)]
    assert (pod.cpu_ns, pod.waited_ns, pod.throttled_ns) == (30 * MS, 5 * MS, MS)
    assert consumers.members["other/kubepods/other"].cpu_ns == 7 * MS
    assert metered.blocked[key(10)] == Blocked(
        io_us=1000, other_us=2000, own_reclaim_us=3000, reclaim_us=9000
    )
    assert metered.blocked[key(11)] == Blocked()
    probes.set_sampling.assert_called_with(MIN_PERIOD, [KUBELET])
    assert metered.asked == [(pod, "8:0", DiskLoad(1)), (None, "8:0", DiskLoad(2))]


def test_a_reading_that_is_held_up_ends_when_it_was_read(probes, hierarchy, consumers, clock):
    def gains(open_bin):
        clock.ns += 12_000 * MS if open_bin else 0
        return {10: Gain(0, ring(0, 1000 if open_bin else 11_000), None)}, set()

    probes.gains = gains
    meter = BpfMeter(probes, hierarchy, hierarchy)
    meter.capture()
    assert meter.read(consumers).monotonic == clock.ns / 1e9
    assert consumers.members[key(10)].cpu_ns == 12_000 * MS
