import pytest
from msgspec.structs import replace

from allocwatch.model.advice.demand import Tally
from allocwatch.model.advice.recommendation import recommend
from allocwatch.model.budgets.node import NodeInfo, Resources
from allocwatch.model.judging.unmet import unmet_cores
from allocwatch.model.samples.sample import Memory, SliceReadings
from allocwatch.model.timeline import Timeline
from allocwatch.views.recommend.effect import offenders
from tests.testbed import REPOSITORY
from tests.unit.samples import GI, MI, daemon, node, pod, replica, samples
from tests.unit.store.support import unpacked

STAGED = REPOSITORY / "tests/fixtures/recordings/staged-node-v1.rec"
BARE = {"kube": (0, 0), "system": (0, 0)}
LOAD = [
    pod("shop/web", 1, GI, request=(2, 4 * GI)),
    daemon("kubelet.service", 0.2, 400 * MI),
    daemon("sshd.service", 0.06, Memory(900 * MI, 100 * MI, 800 * MI, 0)),
    daemon("kernel", 0.02, Memory(300 * MI, 0, 0, 300 * MI)),
]


def tallied(made):
    tally, timeline = Tally(), Timeline()
    for sample in made:
        if report := timeline.push(sample):
            tally.add(sample, report)
    return tally.demand()


def demand(*intervals, seconds=60, **options):
    return tallied(samples(*intervals, seconds=seconds, **{"info": node(**BARE)} | options))


def advice(*nodes, **options):
    (group,) = recommend(nodes, **{"min_duration": 0} | options)
    return group


def test_reservations_are_use_plus_the_margin_with_kernel_memory_and_without_cache():
    got = advice(demand(*[LOAD] * 4))
    assert got.recommended.kube_reserved == Resources(0.25, 500 * MI)
    assert got.recommended.system_reserved == Resources(0.1, 500 * MI)
    assert got.evidence["system"]["memory"].of_which == 300 * MI
    cpu, memory = got.allocatable.values()
    assert (cpu.allocatable, cpu.change, cpu.fits) == (3.65, -0.35, True)
    assert (memory.allocatable, memory.fits) == (8 * GI - 1100 * MI, True)


def test_cpu_ignores_a_rare_peak_and_memory_does_not():
    spike = [daemon("kubelet.service", 1, 800 * MI)]
    got = advice(demand(*[LOAD] * 20, spike, *[LOAD] * 19), margin=0)
    assert got.recommended.kube_reserved == Resources(0.22, 800 * MI)
    spread = got.evidence["kube"]["cpu"]
    assert (spread.p95, spread.peak) == pytest.approx((0.2, 1))


def test_cpu_is_judged_by_the_minute():
    flicker = [[daemon("kubelet.service", cores)] for cores in (0.6, 0, 0)] * 20
    assert advice(demand(*flicker, seconds=5), margin=0).recommended.kube_reserved.cpu == 0.2


def starving(waited):
    """For ten minutes, so that the interval before the harm begins is under the P95."""
    kubelet = daemon("kubelet.service", 0.2, behind={"pod/uid-hog": waited})
    return samples(*[[kubelet, pod("hog", 3.8)]] * 10, seconds=60, info=node())


@pytest.mark.parametrize(("waited", "wanted"), [(0.05, 0.2), (0.5, 0.7), (9, 1.2)])
def test_a_starved_daemon_wanted_more_than_it_got(waited, wanted):
    assert advice(tallied(starving(waited)), margin=0).recommended.kube_reserved.cpu == wanted


@pytest.mark.parametrize("waited", [0.02, 0.08, 0.12, 0.19, 0.3, 0.9])
def test_a_wait_counts_exactly_when_the_report_calls_it_harm(waited):
    for report in Timeline().reports(starving(waited)):
        assert unmet_cores(report, "kube") == pytest.approx(waited if report.harms else 0)


def test_a_wait_behind_daemons_is_no_demand_but_one_behind_pods_is():
    def wanted(**behind):
        holders = {"own": "daemon/kubelet.service", "other": "daemon/cron.service"}
        waits = {holders.get(name, "pod/uid-hog"): rate for name, rate in behind.items()}
        load = [
            daemon("kubelet.service", 0.2, behind=waits),
            daemon("cron.service"),
            pod("hog", 3.8),
        ]
        return advice(demand(*[load] * 10), margin=0).recommended.kube_reserved.cpu

    assert wanted(own=0.5, other=0.25) == 0.2
    assert wanted(own=0.5, hog=0.75) == 0.95
    assert wanted(own=0.5, other=0.5, hog=0.75) == 0.95


def test_a_wait_behind_nobody_is_no_demand():
    waking = [daemon("kubelet.service", 0.2, waited=0.9)]
    assert advice(demand(*[waking] * 10), margin=0).recommended.kube_reserved.cpu == 0.2


def test_what_was_not_measured_is_unknown():
    blind = [daemon("kubelet.service", 0.2, memory=None, waited=None)]
    got = advice(demand(blind, blind, source="cgroupfs"))
    assert got.recommended.kube_reserved == Resources(0.25, None)
    assert got.recommended.eviction is None
    assert got.evidence["kube"]["cpu"].of_which is None
    assert advice(demand([])).refusal == "unmeasured"


def test_too_little_data_gives_evidence_and_no_figure():
    got = advice(demand(LOAD, LOAD), min_duration=121)
    assert (got.confident, got.refusal, got.recommended) == (False, "too-short", None)
    assert got.evidence["kube"]["cpu"].p50 == pytest.approx(0.2)
    assert advice(demand(LOAD, LOAD), min_duration=120).confident


def test_neither_gaps_nor_nodes_side_by_side_add_to_the_time_observed():
    first = samples(LOAD, seconds=60)
    later = [replace(s, time=s.time + 3600, started=1) for s in first]
    assert advice(tallied(first + later), demand(LOAD), demand(LOAD)).observed == 120


def test_requests_that_no_longer_fit_are_named_and_guesses_are_not_judged():
    full = demand([*LOAD, pod("big", request=(1.9, 0))], info=node(name="full", **BARE))
    cpu, memory = advice(demand(LOAD), full).allocatable.values()
    assert (cpu.fits, cpu.overfull, cpu.requested, memory.fits) == (False, ("full",), 3.9, True)
    assert advice(demand([*LOAD, pod("x", estimated=True)])).allocatable["cpu"].fits is None


def test_a_reservation_that_the_kubelet_would_refuse_is_not_given():
    got = advice(demand([daemon("leak.service", 0.1, 7 * GI)]))
    assert (got.refusal, got.recommended) == ("too-large", None)
    assert got.largest_daemon == "leak.service"


@pytest.mark.parametrize(
    ("growth", "now", "threshold"),
    [(0, 0, 100), (960, 100, 200), (6000, 100, 409), (960, 750, 750)],
)
def test_the_threshold_covers_ten_seconds_of_growth_within_bounds(growth, now, threshold):
    grown = demand(
        [pod("a"), LOAD[1]], [pod("a", 0, growth * MI), LOAD[1]], info=node(eviction=now * MI)
    )
    assert advice(grown).recommended.eviction == threshold * MI


def test_a_hard_limit_on_daemons_is_never_lowered():
    limited = {"kube": SliceReadings(memory=Memory(0, 0, 0, 0, limit=GI))}
    got = advice(demand(LOAD, info=node(), slices=limited)).recommended
    assert (got.kube_reserved.memory, got.system_reserved.memory) == (GI, 500 * MI)


def test_with_only_the_node_known_allocatable_is_still_predicted():
    capacity, allocatable = Resources(4, 8 * GI), Resources(3.9, 7 * GI)
    info = NodeInfo(capacity=capacity, allocatable=allocatable, reserved=Resources(0.1, GI))
    got = advice(demand(LOAD, LOAD, info=info))
    assert got.allocatable["memory"].allocatable == 8 * GI - 1100 * MI
    assert got.eviction_hard["nodefs.available"] == "10%"


def test_one_leak_in_a_large_pool_is_an_outlier_and_in_a_small_one_sets_the_figure():
    leaky = demand([daemon("kubelet.service", 0.2, 2 * GI)], info=node(name="leaky"))
    large = advice(leaky, *[demand(LOAD)] * 19)
    assert large.recommended.kube_reserved.memory == 500 * MI
    assert large.evidence["kube"]["memory"].outliers == ("leaky",)
    assert advice(leaky, *[demand(LOAD)] * 18).evidence["kube"]["memory"].node == "leaky"


def test_groups_are_pools_or_instance_types():
    places = (("a", "big"), ("a", "small"), (None, "small"))
    nodes = [demand(LOAD, info=node(pool=pool, instance_type=type_)) for pool, type_ in places]
    assert [(g.group, len(g.nodes)) for g in recommend(nodes)] == [("a", 2), ("small", 1)]
    by_type = recommend(nodes, group_by="instance-type")
    assert [(g.group, len(g.nodes)) for g in by_type] == [("big", 1), ("small", 2)]


def test_each_size_in_a_pool_gets_its_own_figures():
    sizes = {"a": (4, 15.3), "b": (4, 15.7), "c": (4, 31), "d": (32, 31)}
    nodes = [
        demand(
            [daemon("kubelet.service", cores / 50, GI)],
            info=node(cores, int(gi * GI), name=name, pool="mixed"),
        )
        for name, (cores, gi) in sizes.items()
    ]
    groups = recommend(nodes, min_duration=0)
    assert [(g.group, g.nodes, g.recommended.kube_reserved.cpu) for g in groups] == [
        ("mixed", ("a", "b"), 0.1),
        ("mixed", ("c",), 0.1),
        ("mixed", ("d",), 0.8),
    ]


def test_a_pools_change_is_summed_and_the_pods_that_do_not_fit_are_named():
    full = demand([*LOAD, pod("big", request=(1.9, 0))], info=node(name="full", **BARE))
    cpu = advice(demand(LOAD), demand(LOAD), full).allocatable["cpu"]
    assert (cpu.nodes, cpu.total_change, cpu.displaced) == (3, -1.05, ("shop/web",))


def hogging(*busy, **fields):
    for number in range(60):
        on = number // 10 in busy
        victim = pod("web", 0.2, request=(1, 0), behind={"pod/uid-c": 0.8 * on})
        hog = replica("batch/c", "Deployment/c", cpu=2.0 * on, request=(0.1, 0), **fields)
        yield [victim, hog, daemon("kubelet.service", 0.1)]


def test_a_workload_that_is_a_culprit_again_gets_a_request_or_a_limit():
    def told(*nodes):
        return " ".join(offenders(advice(*(demand(*each, seconds=10) for each in nodes))))

    assert told(hogging(1, 4)) == (
        "Deployment batch/c starved others of CPU 2 times. A pod of it requests 100m and used up "
        "to 2000m. Request 2500m, so that the scheduler makes room for it, or limit it to 100m."
    )
    assert "2 times" in told(hogging(1), hogging(4))
    assert told(hogging(1, 2)) == "", "one long harm is not again and again"
    assert told(hogging(1, 4, estimated=True)) == ""


def test_a_workload_that_fills_the_memory_again_gets_a_limit():
    runs = [tallied(unpacked(STAGED.read_bytes())) for _ in range(2)]
    assert list(offenders(advice(runs[0]))) == [], "two kills in one story are one occasion"
    (told,) = offenders(advice(*runs))
    assert told.startswith("batch/leaker filled the memory 2 times.")
    assert "fix any leak. Set its request and limit to " in told
