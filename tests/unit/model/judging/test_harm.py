"""The rule of harm, cause by cause."""

import pytest
from msgspec import structs

from allocwatch.model.samples.sample import Blocked, CpuTimes, Disk, DiskLoad, Machine, Memory
from allocwatch.model.timeline import Timeline
from tests.unit.samples import GI, MI, START, daemon, named, pod, replica, reports, samples

KUBELET, RUNTIME = "daemon/kubelet.service", "daemon/containerd.service"


def kubelet(**behind):
    return daemon("kubelet.service", 0.05, behind={f"pod/uid-{k}": v for k, v in behind.items()})


def told(report):
    return [(h.victim.name, h.cause, h.culprit and h.culprit.name) for h in report.harms]


def on_machine(intervals, machine, **options):
    """`machine` gives the Machine of each sample from its number."""
    series = samples(*intervals, **options)
    series = [structs.replace(each, machine=machine(n)) for n, each in enumerate(series)]
    return list(Timeline().reports(series))


@pytest.mark.parametrize(("seconds", "first"), [(0.5, 6), (1, 3), (5, 2), (60, 2)])
def test_a_harm_begins_after_three_seconds_and_two_samples(seconds, first):
    found = reports(*[[kubelet(hog=0.8), pod("hog", 1)]] * 7, seconds=seconds)
    assert [bool(each.harms) for each in found] == [n >= first for n in range(1, 8)]
    assert found[-1].harms[0].since == START


def test_a_harm_ends_after_ten_seconds_without_it():
    hurt, calm = [kubelet(hog=0.8), pod("hog", 1)], [kubelet(), pod("hog", 1)]
    found = reports(*[hurt] * 3, *[calm] * 10)[2:]
    assert [h.lull for each in found for h in each.harms] == list(range(10))
    assert [named(each, "kubelet.service").cpu.starved for each in found] == [True] * 10 + [False]


@pytest.mark.parametrize(
    ("wait", "calm", "harm"), [(0.8, 1, True), (0.8, 2, False), (0.12, 1, False)]
)
def test_stalls_that_come_and_go_count_by_their_mean(wait, calm, harm):
    turn = [[kubelet(hog=wait), pod("hog", 1)], *[[kubelet(), pod("hog", 1)]] * calm]
    assert any(each.harms for each in reports(*turn * 5, seconds=5)) == harm


def test_waiting_behind_oneself_or_ones_peer_is_shown_and_is_no_harm():
    behind = {KUBELET: 2, RUNTIME: 1, "pod/uid-small": 0.3}
    interval = [
        daemon("kubelet.service", 0.2, behind=behind),
        daemon("containerd.service", 3, behind={KUBELET: 4}),
        pod("small", 0.1),
    ]
    last = reports(*[interval] * 5)[-1]
    stalls = named(last, "kubelet.service").stalls
    assert (stalls.cpu, stalls.own_threads, stalls.peer) == pytest.approx((0.3, 2, 1))
    assert (stalls.memory, stalls.disk, last.harms) == (None, None, ())


def test_the_culprit_holds_still_among_equals_and_gives_way_to_a_clearly_larger_one():
    hogs = [pod(name, 1) for name in "abc"]
    turns = [[kubelet(**dict.fromkeys("abc", 0.25) | {name: 0.4}), *hogs] for name in "abc"]
    found = reports(*turns * 10, *[[kubelet(a=0.05, b=0.8, c=0.05), *hogs]] * 20)
    names = [each.harms[0].culprit.name for each in found[2:]]
    assert len(set(names[:28])) == 1
    assert names[-1] == "b"
    shares = [each.share for each in found[29].harms[0].contributors]
    assert shares == pytest.approx([1 / 3] * 3, abs=0.02)


def test_replicas_are_weighed_together_against_a_larger_single_pod():
    replicas = [replica(f"r{n}", "Deployment/batch", cpu=1) for n in range(3)]
    interval = [kubelet(r0=0.2, r1=0.25, r2=0.2, big=0.35), *replicas, pod("big", 1)]
    last = reports(*[interval] * 3)[-1]
    culprit = last.harms[0].culprit
    assert (culprit.name, culprit.workload, culprit.pods) == ("r1", "Deployment/batch", 3)
    assert culprit.share == pytest.approx(0.65)
    assert named(last, "kubelet.service").cpu.culprit.waited == pytest.approx(0.65)


def test_replicas_too_many_to_list_count_for_their_workload():
    replicas = [replica(f"r{n}", "Deployment/batch", cpu=0.1) for n in range(30)]
    victim = structs.replace(
        kubelet(r0=0.02, big=0.3),
        waited_us=900_000,
        delayed_by_others_us=580_000,
        delayed_by_replicas_us={"pod/uid-r0": 580_000},
    )
    culprit = reports(*[[victim, *replicas, pod("big", 1)]] * 3)[-1].harms[0].culprit
    assert (culprit.name, culprit.pods, culprit.share) == ("r0", 30, pytest.approx(2 / 3, abs=0.01))


def test_a_small_pod_on_the_crowded_cpu_is_not_named_in_place_of_the_hog():
    interval = [kubelet(small=0.5, hog=0.3), pod("small", 0.15, request=(0.05, 0)), pod("hog", 1)]
    culprit = reports(*[interval] * 3)[-1].harms[0].culprit
    assert (culprit.name, culprit.share) == ("hog", 0.375)


@pytest.mark.parametrize(("cores", "culprit"), [(0.55, None), (1, "cron.service")])
def test_a_sliver_of_an_overrun_does_not_accuse_a_daemon(cores, culprit):
    web = pod("web", 0.1, request=(1, 0), behind={"daemon/cron.service": 0.5})
    assert told(reports(*[[web, daemon("cron.service", cores)]] * 3)[-1]) == [
        ("web", "cpu", culprit)
    ]


def test_weak_evidence_gives_contributors_and_no_culprit():
    interval = [kubelet(fair=0.75, hog=0.15), pod("fair", 1, request=(1, 0)), pod("hog", 1)]
    (harm,) = reports(*[interval] * 3)[-1].harms
    assert (harm.culprit, [each.name for each in harm.contributors]) == (None, ["fair", "hog"])


@pytest.mark.parametrize(("seconds", "culprit"), [(100, None), (150, "containerd.service")])
def test_the_runtime_is_accused_only_of_what_lasts(seconds, culprit):
    web = pod("web", 0.1, request=(1, 0), behind={RUNTIME: 0.5})
    last = reports(*[[web, daemon("containerd.service", 2)]] * seconds)[-1]
    assert told(last) == [("web", "cpu", culprit)]


@pytest.mark.parametrize(
    ("others", "seconds", "culprit"), [(0, 10, None), (0, 50, "job"), (2.5, 10, "job")]
)
def test_a_mild_burst_that_fits_in_allocatable_is_accused_only_if_it_lasts(
    others, seconds, culprit
):
    victim = daemon("kubelet.service", 0.3, behind={"pod/uid-job": 0.1, "pod/uid-fair": 0.1})
    interval = [victim, pod("job", 0.5), pod("fair", 0.5 + others, request=(3, 0))]
    assert told(reports(*[interval] * seconds)[-1]) == [("kubelet.service", "cpu", culprit)]


@pytest.mark.parametrize(("others", "harms"), [(0, []), (1, [("kubelet.service", "cpu", None)])])
def test_without_bpf_a_wait_is_harm_only_if_others_ran(others, harms):
    interval = [daemon("kubelet.service", 0.1, waited=0.9), pod("hog", others, waited=None)]
    assert told(reports(*[interval] * 3, source="cgroupfs")[-1]) == harms


@pytest.mark.parametrize(
    ("times", "cause"),
    [((0.4, 0, 0.6), "steal"), ((0.4, 0.6, 0), "irq"), ((0.9, 0.05, 0.05), None)],
)
def test_the_hypervisor_and_interrupts_blame_nobody(times, cause):
    web = pod("web", 0.2, request=(1, 0), behind={"pod/uid-hog": 0.05 + 0.4 * bool(cause)})
    last = on_machine(
        [[web, pod("hog", 0.2)]] * 3,
        lambda n: Machine(cpu_times=CpuTimes(*(round(n * each * 1e6) for each in times))),
    )[-1]
    assert (last.machine.irq, last.machine.steal) == pytest.approx(times[1:])
    assert told(last) == ([("web", cause, None)] if cause else [])


def disk(operations=100, latency=0.05, busy=1.0, **loads):
    return Disk(
        busy_us=round(busy * 1e6),
        queued_us=round(operations * latency * 1e6),
        completed=DiskLoad(operations),
        loads={
            {"kubelet": KUBELET, "runtime": RUNTIME, "unknown": ""}.get(
                k, f"pod/uid-{k}"
            ): DiskLoad(n, n * 4096)
            for k, n in loads.items()
        },
    )


@pytest.mark.parametrize(
    ("device", "harms"),
    [
        (disk(web=10, hog=90), [("web", "disk", "hog")]),
        (disk(kubelet=5, hog=95), [("kubelet.service", "disk", "hog")]),
        (disk(web=10, a=20, unknown=70), [("web", "disk", None)]),
        (disk(web=50, hog=50), []),
        (disk(hog=100), []),
        (disk(kubelet=5, runtime=95), []),
        (disk(20_000, 0.0002, web=1000, hog=19_000), []),
        (
            disk(8, 0.5, kubelet=1, hog=7),
            [("kubelet.service", "disk", None), ("hog", "disk", None)],
        ),
        (disk(8, 0.5, web=1, hog=7), [("hog", "disk", None), ("web", "disk", None)]),
        (disk(40, 0.1, web=8, hog=14, a=9, b=9), []),
    ],
    ids=[
        "a neighbour",
        "the kubelet",
        "writeback with no owner",
        "a large part itself",
        "not on that disk",
        "behind the runtime",
        "busy but quick",
        "slow, with the kubelet",
        "slow, with a pod",
        "many equal users",
    ],
)
def test_a_disk_harm_needs_a_contended_disk_and_a_culprit_who_occupies_it(device, harms):
    stalled = {"blocked": Blocked(io_us=800_000)}
    interval = [
        *(pod(name, **stalled) for name in ("web", "hog")),
        *(pod(name) for name in "ab"),
        daemon("kubelet.service", **stalled),
        daemon("containerd.service"),
    ]
    last = on_machine([interval] * 3, lambda _: Machine(disks={"vda": device}))[-1]
    assert told(last) == harms
    assert {harm.at for harm in last.harms} <= {"vda"}


@pytest.mark.parametrize(
    ("device", "stalled"),
    [(disk(30, 0.01, 0.3, web=10), 0.3), (disk(1, 0.01, 0.01, web=1), 0.06), (disk(a=100), 0.05)],
    ids=["a journal", "a lock and one write", "a lock"],
)
def test_sleep_outside_iowait_counts_as_far_as_its_own_disk_explains_it(device, stalled):
    interval = [pod("web", blocked=Blocked(io_us=50_000, other_us=250_000)), pod("a")]
    (last,) = on_machine([interval], lambda _: Machine(disks={"vda": device}))
    assert named(last, "web").stalls.disk == pytest.approx(stalled)


@pytest.mark.parametrize(("requests", "harms"), [(2, [("web", "disk", "hog")]), (0, [])])
def test_a_sync_waits_for_the_journals_requests_too_but_a_lock_is_not_the_disks(requests, harms):
    interval = [pod("web", 0.01, blocked=Blocked(io_us=50_000, other_us=350_000)), pod("hog")]
    device = disk(100, 0.04, web=requests, hog=90)
    assert told(on_machine([interval] * 3, lambda _: Machine(disks={"vda": device}))[-1]) == harms


def reader(second, request=200 * MI, cache=50 * MI, cpu=0.5, **blocked):
    """All that it reads, it has read before."""
    memory = Memory(40 * MI, 10 * MI, cache, 0, refaulted=second * 90 * 4096)
    return pod("reader", cpu, memory, (0.1, request), blocked=Blocked(io_us=900_000, **blocked))


def paging(intervals, available):
    return on_machine(
        intervals,
        lambda n: Machine(
            memory_total=8 * GI,
            memory_available=available,
            reclaimed=n,
            disks={"vda": disk(reader=90, kubelet=5)},
        ),
    )[-1]


def test_on_a_thrashing_node_the_leaker_is_named_and_not_the_reader_or_the_largest():
    victim = structs.replace(kubelet(reader=0.6), blocked=Blocked(io_us=500_000))
    intervals = [
        [reader(n), victim, pod("steady", memory=4 * GI), pod("leak", memory=(1 + n) * 200 * MI)]
        for n in range(8)
    ]
    last = paging(intervals, 50 * MI)
    assert told(last) == [("kubelet.service", "memory", "leak"), ("reader", "memory", "leak")]
    stalls = named(last, "reader").stalls
    assert (stalls.memory, stalls.disk) == (pytest.approx(0.9), 0)


def test_a_scan_of_a_file_larger_than_the_cache_is_a_disk_harm():
    victim = daemon("kubelet.service", blocked=Blocked(io_us=500_000))
    intervals = [[reader(n, cache=3 * GI), victim, pod("steady", memory=4 * GI)] for n in range(5)]
    assert told(paging(intervals, 3 * GI)) == [("kubelet.service", "disk", "reader")]


def test_a_pod_that_thrashes_at_its_own_limit_is_no_victim_but_can_fill_a_disk():
    victim = daemon("kubelet.service", blocked=Blocked(io_us=500_000))
    last = paging([[reader(n, own_reclaim_us=50_000), victim] for n in range(5)], 3 * GI)
    assert told(last) == [("kubelet.service", "disk", "reader")]
    assert named(last, "reader").stalls.own_memory_limit == pytest.approx(0.95)


def test_nobody_is_accused_who_holds_less_than_the_room_that_is_left():
    intervals = [[reader(n), daemon("kubelet.service"), pod("a", memory=GI)] for n in range(5)]
    assert told(paging(intervals, 3 * GI)) == [("reader", "memory", None)]


def test_a_pod_above_its_request_is_not_owed_memory():
    intervals = [[reader(n, request=MI), daemon("kubelet.service")] for n in range(5)]
    assert paging(intervals, 50 * MI).harms == ()


@pytest.mark.parametrize(
    ("available", "seconds_left"),
    [
        (lambda n: (2620 - 19 * n) * MI, pytest.approx(88, abs=1)),
        (lambda n: (2620 - 1500 * (n > 40)) * MI, None),
        (lambda n: (2620 - n) * MI, None),
    ],
    ids=["a leak", "one pod's start", "too slow"],
)
def test_a_steady_fall_of_headroom_is_a_trend_with_a_suspect(available, seconds_left):
    intervals = [
        [pod("big", memory=3 * GI), pod("leak", memory=2700 * MI - available(n))] for n in range(50)
    ]
    machine = on_machine(
        intervals, lambda n: Machine(memory_total=8 * GI, memory_available=available(n))
    )[-1].machine
    assert (machine.memory_trend and machine.memory_trend.seconds_left) == seconds_left
    assert (machine.memory_suspect and machine.memory_suspect.name) == (
        None if seconds_left is None else "leak"
    )


@pytest.mark.parametrize(("request_", "suspect"), [(100 * MI, "leak"), (2 * GI, None)])
def test_a_trend_does_not_name_a_pod_that_touches_the_heap_that_it_requested(request_, suspect):
    intervals = [[pod("leak", memory=19 * n * MI, request=(0, request_))] for n in range(50)]
    machine = on_machine(
        intervals, lambda n: Machine(memory_total=8 * GI, memory_available=(2620 - 19 * n) * MI)
    )[-1].machine
    assert machine.memory_trend
    assert (machine.memory_suspect and machine.memory_suspect.name) == suspect


@pytest.mark.parametrize(("began", "suspect"), [(0, "late"), (33, None)])
def test_a_trend_does_not_name_one_who_grew_only_at_its_end(began, suspect):
    """Until `began` the fall is nobody's, as that of files which a job leaves behind."""
    intervals = [[pod("late", memory=2 * max(0, n - began) * MI)] for n in range(50)]
    machine = on_machine(
        intervals, lambda n: Machine(memory_total=8 * GI, memory_available=(900 - 2 * n) * MI)
    )[-1].machine
    assert machine.memory_trend
    assert (machine.memory_suspect and machine.memory_suspect.name) == suspect


def test_large_writes_that_a_disk_took_with_ease_do_not_excuse_a_hog_of_small_reads():
    easy = Disk(busy_us=100_000, queued_us=100_000, completed=DiskLoad(50, 0, 50 * MI))
    interval = [pod("web", blocked=Blocked(io_us=500_000)), pod("hog")]
    last = on_machine(
        [interval] * 8, lambda n: Machine(disks={"vda": easy if n < 5 else disk(web=10, hog=90)})
    )[-1]
    assert told(last) == [("web", "disk", "hog")]


def test_what_a_disk_did_at_its_cap_is_not_taken_for_a_load_that_it_carries_with_ease():
    devices = [*[disk(95, 0.009, 0.9, web=95)] * 6, disk(20, 0.009, 0.2, web=20)]
    devices += [disk(web=10, hog=90)] * 4
    interval = [pod("web", blocked=Blocked(io_us=500_000)), pod("hog")]
    last = on_machine([interval] * 10, lambda n: Machine(disks={"vda": devices[n]}))[-1]
    assert told(last) == [("web", "disk", "hog")]
