import pytest
from msgspec import structs

from allocwatch.model.budgets.node import Filesystem, NodeInfo, Resources
from allocwatch.model.samples.consumer_id import SLICES
from allocwatch.model.samples.naming import other
from allocwatch.model.samples.sample import Machine, Memory, OverrunBins, SliceReadings, Waits
from tests.one_interval import report
from tests.unit.samples import GI, MI, daemon, named, node, pod, report_of, samples, usage

SIXTEEN_CORES = node(cpu=16, memory=32 * GI, kube=(2, 2 * GI), system=(0.5, GI))


def parts(result, resource):
    return {c.name: c.of(resource).overrun for c in result.over(resource)}


def test_scenario_1_is_all_the_third_pods():
    result = report_of(pod("a", 0.990), pod("b", 0.970), pod("stress", 12.811), info=SIXTEEN_CORES)
    cpu = result.slices["kubepods"].cpu
    assert (cpu.used, cpu.budget, cpu.overrun) == pytest.approx((14.771, 13.5, 1.271))
    assert parts(result, "cpu") == pytest.approx({"stress": 1.271})
    assert cpu.verdict == "borrowing"


def test_scenario_1s_disk_is_the_whole_filesystem_and_not_the_pods():
    capacity, used = 31444004 * 1024, 27347832832
    info = node(allocatable=Resources(ephemeral_storage=24683826743))
    info = structs.replace(info, eviction=Resources(ephemeral_storage=capacity // 10))
    machine = Machine(filesystem=Filesystem(capacity, used, capacity - used))
    result = report_of(pod("a", storage=GI), daemon("kubelet.service"), info=info, machine=machine)
    storage = result.slices["kubepods"].storage
    assert (storage.used, storage.overrun, result.slices["kube"].storage.used) == (GI, 0, None)
    assert result.machine.filesystem_headroom / capacity == pytest.approx(0.051, abs=0.001)


def test_with_one_reservation_all_daemons_share_it():
    sizes = {"kubelet.service": 600, "crio.service": 600, "third": 1700, "b": 400, "c": 300}
    result = report_of(
        *(daemon(name, memory=size * MI) for name, size in sizes.items()),
        info=node(kube=(0, 0), system=(0, 3 * GI)),
    )
    assert parts(result, "memory") == {"third": 528 * MI}
    kube = result.slices["kube"].memory
    assert (kube.used, kube.budget, kube.overrun) == (1200 * MI, 0, 0)
    assert result.daemons("memory").overrun == 528 * MI


def test_requests_that_alone_exceed_allocatable_blame_no_pod():
    result = report_of(pod("a", 2, request=(2, 0)), pod("b", 1.9, request=(2, 0)))
    assert parts(result, "cpu") == pytest.approx({"overcommitted requests": 0.4})


def test_memory_that_no_pod_holds_is_not_blamed_on_a_pod():
    result = report_of(usage(other("kubepods"), memory=6 * GI), pod("small", memory=200 * MI))
    assert [c.kind for c in result.over("memory")] == ["other"]


def test_a_pod_counts_its_working_set_and_a_daemon_not_its_cache():
    memory = Memory(working_set=121 * MI, anon=6 * MI, cache=140 * MI, kernel=MI)
    result = report_of(pod("web", memory=memory), daemon("ssh.service", memory=memory))
    assert (named(result, "web").memory.used, named(result, "ssh.service").memory.used) == (
        121 * MI,
        7 * MI,
    )


def test_what_is_not_known_is_null_and_never_zero():
    result = report_of(pod("a", 9, memory=None), info=NodeInfo())
    pods = result.slices["kubepods"]
    assert (pods.cpu.used, pods.cpu.budget, pods.cpu.overrun, pods.cpu.verdict) == (
        9,
        None,
        None,
        "unknown",
    )
    assert (pods.memory.used, named(result, "a").cpu.overrun) == (None, None)


def test_without_waits_overrun_is_unknown_and_not_borrowing():
    result = report_of(pod("a", 4, waited=None), source="cgroupfs")
    assert result.slices["kubepods"].cpu.verdict == "unknown"


def test_a_counter_that_goes_back_gives_no_negative_rate():
    first, second = samples([pod("a", 1)])
    backwards = structs.replace(first, monotonic=second.monotonic + 1)
    assert named(report(second, backwards), "a").cpu.used == 0


@pytest.mark.parametrize(
    ("victim", "culprit"),
    [
        (daemon("kubelet.service", 0.05, behind={"pod/uid-hog": 0.18}), "hog"),
        (pod("web", 0.1, request=(1, 0), behind={"pod/uid-hog": 0.5}), "hog"),
        (daemon("kubelet.service", 0.05, behind={"pod/uid-fair": 0.2, "pod/uid-hog": 0.3}), "hog"),
        # Most of the delay is by a pod within its request.
        (daemon("kubelet.service", 0.05, behind={"pod/uid-fair": 0.45, "pod/uid-hog": 0.05}), None),
        (daemon("kubelet.service", 0.05, behind={"pod/uid-fair": 0.3}), None),
        (daemon("kubelet.service", 0.05, waited=0.9, behind={"pod/uid-hog": 0.01}), None),
        (daemon("kubelet.service", 0.01, behind={"pod/uid-hog": 0.09}), None),
        (daemon("kubelet.service", 0.5, behind={"pod/uid-hog": 0.2}), None),
        (daemon("kubelet.service", 0.6, behind={"daemon/kubelet.service": 2}), None),
        (daemon("cron.service", 0.01, behind={"pod/uid-hog": 0.5}), None),
        (pod("greedy", 0.2, request=(0.1, 0), behind={"pod/uid-hog": 0.5}), None),
    ],
)
def test_harm_needs_a_starved_victim_and_a_culprit_that_is_over(victim, culprit):
    result = report(
        *samples([victim, pod("hog", 1, request=(0.1, 0)), pod("fair", 1, request=(1, 0))])
    )
    found = named(result, victim.who.name).cpu.culprit
    assert (found and found.name) == culprit
    assert result.slices["kubepods"].cpu.verdict == ("harm" if culprit else "ok")


@pytest.mark.parametrize(
    ("hogs", "behind_others", "culprit"),
    [(100, 0.85, None), (100, 0, None), (1, 0.85, None)],
    ids=["a crowd of hogs", "an unknown holder", "one hog in a fair crowd"],
)
def test_holders_that_each_did_little_are_not_named(hogs, behind_others, culprit):
    crowd = [pod(f"p{n}", 0.03, request=(0 if n < hogs else 0.03, 0)) for n in range(100)]
    listed = {f"pod/uid-p{n}": 0.009 + n / 1e4 for n in range(5)}
    victim = daemon(
        "kubelet.service",
        0.01,
        waited=0.9,
        behind=listed,
        delayed_by_others_us=round(behind_others * 1e6),
    )
    found = named(report(*samples([victim, *crowd])), "kubelet.service").cpu.culprit
    assert (found and found.name) == culprit


def test_overrun_is_not_called_borrowing_while_the_kubelets_waits_are_unknown():
    result = report_of(pod("a", 4), daemon("kubelet.service", waited=None))
    assert (result.slices["kubepods"].cpu.verdict, result.slices["kube"].cpu.waited) == (
        "unknown",
        None,
    )


@pytest.mark.parametrize(("cgroup", "pressure"), [("/kubelet.service", 0.25), ("/other", None)])
def test_pressure_compares_only_one_cgroups_counter(cgroup, pressure):
    def stalled(sample, us, of):
        readings = SliceReadings(memory_stall_us=us, memory_stall_of=of)
        return structs.replace(sample, slices={"kube": readings})

    first, second = samples([pod("a")])
    result = report(stalled(first, 0, "/kubelet.service"), stalled(second, 250_000, cgroup))
    assert result.slices["kube"].memory.pressure == pressure


def test_each_burst_goes_to_the_pod_that_made_it():
    readings = SliceReadings(waits=Waits((0,) * 7, 0), bins_ms=(400, 100, 100, 380, 100))
    spells = (
        OverrunBins("pods", 0, 1, {"pod/uid-a": 300, "pod/uid-steady": 100}),
        OverrunBins("pods", 3, 1, {"pod/uid-b": 280, "pod/uid-steady": 100}),
    )
    pods = pod("a", 0.6), pod("b", 0.56), pod("steady", 1)
    result = report_of(
        *pods, seconds=0.5, spells=spells, slices=dict.fromkeys(SLICES[:1], readings)
    )
    cpu = result.slices["kubepods"].cpu
    assert (cpu.overrun, cpu.burst.peak, cpu.burst.seconds_over) == (0, 4, 0.2)
    assert {p.name: p.core_seconds for p in cpu.burst.consumers} == pytest.approx(
        {"a": 0.05, "b": 0.03}
    )


@pytest.mark.parametrize(
    ("threshold", "available", "first", "least"),
    [(100, 2000, "eviction", 144), (0, 2000, "kubepods_limit", 344), (100, 50, "machine", 50)],
)
def test_headroom_says_what_comes_first(threshold, available, first, least):
    pods = Memory(5900 * MI, 5800 * MI, 100 * MI, 0, limit=6144 * MI)
    headroom = report_of(
        pod("a"),
        info=node(eviction=threshold * MI),
        slices={"kubepods": SliceReadings(memory=pods)},
        machine=Machine(working_set=6500 * MI, memory_available=available * MI),
    ).machine.headroom
    assert (headroom.first, headroom.least, headroom.low) == (first, least * MI, True)
