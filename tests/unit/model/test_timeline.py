import pytest
from msgspec import structs

from allocwatch.model.samples.incident import Incident
from allocwatch.model.samples.labels import label_of
from allocwatch.model.samples.naming import process_of
from allocwatch.model.timeline import Timeline
from tests.unit.samples import MI, START, daemon, named, pod, reports, samples


def ledger_after(*intervals, **options):
    timeline = Timeline()
    for sample in samples(*intervals, **options):
        timeline.push(sample)
    return timeline.ledger


def test_an_overrun_stays_in_the_counters_after_it_ends():
    ledger = ledger_after([pod("a", 4)], [pod("a", 1)], seconds=5)
    assert ledger.slices["kubepods"].overrun == pytest.approx(2.5)
    assert ledger.accounts[label_of(pod("a").who)].totals.overrun == pytest.approx(2.5)


@pytest.mark.parametrize(("minutes", "kept"), [(10, True), (11, False)])
def test_a_dead_pod_is_remembered_for_ten_minutes(minutes, kept):
    ledger = ledger_after([pod("a", 4)], *[[pod("b")]] * minutes, seconds=60)
    assert (label_of(pod("a").who) in ledger.accounts) == kept


def test_a_pod_that_is_replaced_under_its_name_keeps_its_counters():
    old = pod("db-0", 1)
    new = structs.replace(old, who=structs.replace(old.who, uid="another"))
    ledger = ledger_after([old], [old, new], [new])
    assert [account.totals.cpu for account in ledger.accounts.values()] == [4]


@pytest.mark.parametrize(
    ("unit", "label"),
    [
        ("session-c12.scope", "session-*.scope"),
        (f"docker-{'ab' * 32}.scope", "docker-*.scope"),
        ("run-u73.service", "run-*.service"),
        ("sshd@3-10.0.0.1:22-10.0.0.2:5050.service", "sshd@*.service"),
        ("job@3fa85f64c2d1.service", "job@*.service"),
        ("job@f47ac10b-58cc-4372-a567-0e02b2c3d479.service", "job@*.service"),
        ("user-1042.slice", "user-*.slice"),
        ("user@1042.service", "user@*.service"),
        ("user-runtime-dir@1042.service", "user-runtime-dir@*.service"),
        ("ceph-osd@3.service", "ceph-osd@3.service"),
        ("getty@tty1.service", "getty@tty1.service"),
        ("rke2-agent.service", "rke2-agent.service"),
    ],
)
def test_labels_hold_no_serial_number(unit, label):
    assert label_of(daemon(unit).who).consumer == label


def test_growth_covers_five_and_sixty_minutes():
    result = reports(*[[pod("leak", memory=n * MI)] for n in range(1, 181)], seconds=30)[-1]
    memory = named(result, "leak").memory
    assert memory.growth_5m == 10 * MI
    assert 108 * MI <= memory.growth_60m <= 120 * MI


def test_a_sawtooth_is_not_the_grower_beside_a_slow_leak():
    intervals = [
        [pod("jvm", memory=(2000 + 300 * (n % 2 == 0)) * MI), pod("leak", memory=(50 + n) * MI)]
        for n in range(41)
    ]
    assert reports(*intervals, seconds=5)[-1].slices["kubepods"].memory.grower.name == "leak"


def test_scenario_6_lists_who_stood_out_before_the_kill_and_not_after():
    def pods(cache, importer):
        return [
            pod("cache", memory=cache * MI, request=(0, 64 * MI)),
            pod("import", memory=importer * MI, request=(0, 1000 * MI)),
            daemon("big.service", memory=900 * MI),
        ]

    incident = Incident(
        kind="oom",
        time=START + 2.8,
        scope="kubepods",
        members=("pod/uid-cache", "pod/uid-import"),
        victims=(process_of(pod("cache").who, 1070, "hog"),),
    )
    series = pods(700, 100), pods(700, 500), pods(0, 800), pods(0, 800)
    context = reports(*series, incidents=(incident,))[-1].incidents[0].context
    assert context.age == pytest.approx(0.8)
    assert [(s.name, s.bytes) for s in context.above_request] == [("cache", 636 * MI)]
    assert [(s.name, s.bytes) for s in context.growers] == [("import", 400 * MI)]


def test_a_sample_that_was_still_being_read_at_the_kill_is_not_its_context():
    incident = Incident(kind="oom", time=START + 10.3, scope="kubepods")
    full, killed = [pod("cache", memory=700 * MI)], [pod("import", memory=800 * MI)]
    series = samples(full, killed, killed, seconds=5, incidents=(incident,))
    series[2] = structs.replace(series[2], lag=0.6)
    *_, last = Timeline().reports(series)
    assert [s.name for s in last.incidents[0].context.above_request] == ["cache"]


def context_of(consumers, kind="oom", **fields):
    incident = Incident(
        kind=kind, time=START + 1.5, victims=(process_of(consumers[0].who),), **fields
    )
    return reports(consumers, consumers, incidents=(incident,))[-1].incidents[0].context


@pytest.mark.parametrize(
    ("daemons", "suspects"), [(1000, ["leak"]), (3000, ["big.service", "leak"])]
)
def test_a_daemon_is_a_suspect_only_for_what_is_over_the_reservations(daemons, suspects):
    consumers = [pod("leak", memory=900 * MI), daemon("big.service", memory=daemons * MI)]
    assert [s.name for s in context_of(consumers, scope="node").above_request] == suspects


@pytest.mark.parametrize(
    ("message", "held", "explained"),
    [
        ("The node was low on resource: memory. Threshold quantity: 100Mi.", 900, True),
        ("The node was low on resource: memory. Threshold quantity: 100Mi.", 0, False),
        ('Usage of EmptyDir volume "scratch" exceeds the limit "1Mi".', 900, False),
    ],
)
def test_an_eviction_has_suspects_only_if_for_memory_and_seen_before_it(message, held, explained):
    consumers = [pod("evicted", memory=held * MI), pod("bystander", memory=500 * MI)]
    assert (context_of(consumers, "eviction", message=message) is not None) == explained


def test_harm_lasts_although_an_idle_unit_shares_the_culprits_label():
    kubelet = daemon("kubelet.service", 0.05, behind={"daemon/session-2.scope": 0.5})
    interval = [
        daemon("session-1.scope"),
        daemon("session-2.scope", 2),
        daemon("session-3.scope"),
        kubelet,
    ]
    assert ledger_after(*[interval] * 6).accounts[label_of(interval[0].who)].harming == 4


def test_a_restarted_collector_gives_no_report_across_the_gap():
    first, second = samples([pod("a", 1)])
    timeline = Timeline()
    assert [timeline.push(s) for s in (first, structs.replace(second, started=START + 1))] == [
        None,
        None,
    ]


def test_an_episode_survives_a_short_lull_and_ends_after_a_long_one():
    busy, calm = [pod("a", 4)], [pod("a", 1)]
    (episode,) = ledger_after(busy, calm, [pod("a", 4.5)], *[calm] * 10).closed
    assert (episode.pool, episode.resource, episode.verdict) == ("pods", "cpu", "borrowing")
    assert (episode.start, episode.length, episode.peak) == (START, 3, 1)
    assert episode.parts["pod/uid-a"].amount == 1.5
