"""An OOM's one suspect, and its story."""

import pytest
from msgspec import structs

from allocwatch.model.samples.incident import Incident
from allocwatch.model.samples.naming import process_of
from allocwatch.model.samples.sample import Memory, SliceReadings
from allocwatch.model.timeline import Timeline
from tests.unit.samples import MI, START, pod, replica, samples

LIMIT = 1000


def incidents(*series, requests=None, workloads=None, scope="kubepods", ago=2):
    """Each item is Mi by pod for 5 s, or (victim, trigger) for a kill within the next."""
    intervals, kills = [], {}
    for item in series:
        if isinstance(item, tuple):
            kills[len(intervals) + 1] = item
            continue
        intervals.append(
            [
                replica(
                    name, (workloads or {}).get(name), memory=held * MI, request=(0, request * MI)
                )
                for name, held in item.items()
                for request in [(requests or {}).get(name, 0)]
            ]
        )
    made = []
    for number, sample in enumerate(samples(*intervals, seconds=5)):
        held = sum(usage.memory.anon for usage in sample.consumers.values())
        readings = SliceReadings(memory=Memory(held, held, 0, 0, LIMIT * MI))
        found = ()
        if number in kills:
            victim, trigger = (process_of(pod(name).who) for name in kills[number])
            fields = {"scope": scope, "victims": (victim,), "trigger": trigger}
            found = (Incident(kind="oom", time=sample.time - ago, **fields),)
        made.append(structs.replace(sample, slices={"kubepods": readings}, incidents=found))
    return [each for report in Timeline().reports(made) for each in report.incidents]


def suspects(*series, **options):
    return [each.suspect and each.suspect.name for each in incidents(*series, **options)]


def leak(first, last, step, **others):
    return [{"leak": held, **others} for held in range(first, last + 1, step)]


def test_a_leak_beside_a_larger_pod_that_started_just_before_it():
    (incident,) = incidents(
        {"cache": 0}, *leak(0, 300, 20, cache=690), ("cache", "cache"), {"leak": 320, "cache": 0}
    )
    suspect = incident.suspect
    assert (suspect.name, suspect.reason, suspect.bytes) == ("leak", "grew", 310 * MI)
    assert suspect.seconds == pytest.approx(75, abs=10)


def test_a_victim_that_grows_back_is_not_the_next_suspect():
    found = incidents(
        *leak(400, 490, 10, cache=500),
        ("cache", "leak"),
        *leak(500, 580, 10, cache=0),
        {"leak": 590, "cache": 300},
        ("cache", "cache"),
        {"leak": 600, "cache": 0},
    )
    assert [each.suspect.name for each in found] == ["leak", "leak"]
    assert found[0].story != found[1].story


def test_a_leaker_that_was_killed_and_leaks_again_is_the_suspect_again():
    round_ = (*leak(0, 390, 30, cache=600), ("leak", "cache"))
    assert suspects(*round_, *round_, {"leak": 0, "cache": 600}) == ["leak", "leak"]


def test_a_small_newcomer_does_not_hide_a_long_leak():
    series = (*leak(400, 930, 5), {"leak": 935, "new": 60}, ("new", "new"), {"leak": 940})
    assert suspects(*series) == ["leak"]


@pytest.mark.parametrize(
    ("kill", "after", "suspect"),
    [
        (("cache", "cache"), {"cache": 0, "burst": 500}, "burst"),
        (("burst", "burst"), {"cache": 600, "burst": 0}, "burst"),
        (("burst", "cache"), {"cache": 600, "burst": 0}, None),
    ],
    ids=["it lives", "it asked and died", "it left no trace"],
)
def test_a_burst_between_two_samples_is_not_blamed_on_the_largest(kill, after, suspect):
    assert suspects(*[{"cache": 600}] * 3, kill, after) == [suspect]


def test_a_burst_that_only_the_sample_at_the_kill_shows():
    series = (*[{"cache": 600}] * 3, {"cache": 0, "burst": 450}, ("cache", "burst"), {"cache": 0})
    assert suspects(*series, ago=5.1) == ["burst"]


def test_growth_within_a_request_leaves_whoever_is_furthest_above():
    (incident,) = incidents(
        *leak(0, 290, 29, cache=700), ("cache", "leak"), {"leak": 400}, requests={"leak": 1000}
    )
    assert (incident.suspect.name, incident.suspect.reason) == ("cache", "above_request")


@pytest.mark.parametrize(("minutes", "suspect"), [(1, None), (6, "cache")])
def test_size_alone_decides_between_large_pods_only_when_growth_would_have_shown(minutes, suspect):
    level = {"cache": 560, "import": 430}
    assert suspects(*[level] * 12 * minutes, ("cache", "import"), {"import": 430}) == [suspect]


def test_replicas_that_leak_are_one_suspect():
    series = [{"a": 10 * n, "b": 11 * n, "single": 15 * n} for n in range(28)]
    workloads = dict.fromkeys("ab", "Deployment/web")
    (incident,) = incidents(*series, ("single", "a"), series[-1], workloads=workloads)
    assert (incident.suspect.name, incident.suspect.pods) == ("b", 2)


def test_kills_in_quick_succession_are_one_story_with_one_suspect():
    found = incidents(
        *leak(0, 390, 30, cache=600), ("leak", "leak"), {"cache": 600}, ("cache", "cache"), {}
    )
    assert {(each.story, each.suspect.name) for each in found} == {(found[0].time, "leak")}


def test_a_kill_at_ones_own_limit_has_no_suspect():
    assert suspects(*leak(0, 90, 30), ("leak", "leak"), {}, scope="pod") == [None]


def test_an_incident_in_the_first_sample_is_reported():
    first, second = samples([pod("a")])
    first = structs.replace(first, incidents=(Incident(kind="oom", time=START - 1),))
    (report,) = Timeline().reports([first, second])
    assert [each.time for each in report.incidents] == [START - 1]
