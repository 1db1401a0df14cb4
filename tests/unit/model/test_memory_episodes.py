import pytest
from msgspec.structs import replace

from allocwatch.model.report import Headroom, Trend
from allocwatch.model.totals.memory_episodes import MemoryEpisodes, follow_memory
from tests.unit.samples import GI, MI, START, pod
from tests.unit.views.verdicts import KUBELET, LEAK, WEB, culprit, grew, harm, judged, kill, replica

NEXT = pod("batch/next")
EVERYONE = (KUBELET, WEB, LEAK, NEXT)
CALM = judged(*EVERYONE)
WITHOUT_LEAK = judged(KUBELET, WEB, NEXT)


def falling(who=LEAK, left=60, among=EVERYONE):
    trend = Trend(bytes_per_second=MI, seconds_left=left)
    return judged(*among, machine={"memory_trend": trend, "memory_suspect": who and grew(who)})


def killing(who=LEAK, scope="kubepods", among=EVERYONE):
    return judged(*among, incidents=(kill(WEB, scope, suspect=who and grew(who)),))


def full(pressure, left=50 * MI, low=True):
    headroom = Headroom(machine=left, first="machine", low=low)
    return judged(machine={"headroom": headroom, "memory_pressure": pressure})


def follow(*stretches, interval=5):
    """Each is a report, and for how many seconds it holds."""
    episodes, now = MemoryEpisodes(), START
    for report, seconds in stretches:
        for _ in range(max(1, seconds // interval)):
            now += interval
            episodes = follow_memory(episodes, replace(report, time=now, interval=interval))
    return episodes.recent


def told(*stretches, **options):
    return [
        (each.state, each.suspect and each.suspect.name, len(each.kills))
        for each in follow(*stretches, **options)
    ]


@pytest.mark.parametrize("interval", [1, 5, 15])
@pytest.mark.parametrize(
    ("report", "seconds"),
    [
        (falling(left=500), 180),
        (full(0.3), 90),
        (full(None), 90),
        (judged(LEAK, harms=(harm(KUBELET, "memory", culprit=culprit(LEAK)),)), 90),
    ],
    ids=["slow leak", "pressure", "no PSI", "kubelet"],
)
def test_a_sign_that_is_not_urgent_must_last(report, seconds, interval):
    assert told((report, seconds - interval), interval=interval) == []
    assert told((report, seconds), interval=interval)[0][0] == "running-out"


@pytest.mark.parametrize(
    "report",
    [full(0.01), full(0.9, 3 * GI, low=False), full(None, GI), killing(None, "container")],
    ids=["no pressure", "room", "no PSI and level", "own limit"],
)
def test_what_is_no_episode(report):
    assert told((report, 1200)) == []


def test_thrashing_that_has_lasted_may_miss_a_report():
    assert told((full(0.3), 120), (full(0), 10))[0][0] == "running-out"
    assert told((full(0.3), 120), (full(0), 20))[0][0] == "easing"


def test_pressure_now_and_then_does_not_add_up():
    assert told(*[(full(0.3), 5), (full(0), 10)] * 100) == []


def test_an_episode_eases_and_ends_when_the_leak_stops():
    states = [told((falling(), 5), (CALM, seconds)) for seconds in (5, 115, 120)]
    assert [[state for state, _, _ in each] for each in states] == [
        ["easing"],
        ["easing"],
        [],
    ]


def test_it_is_over_when_the_suspect_has_gone_unless_memory_still_runs_out():
    assert told((falling(), 5), (WITHOUT_LEAK, 5)) == [("over", "leak", 0)]
    (episode,) = follow((falling(), 5), (falling(None, among=(WEB,)), 5))
    assert (episode.state, episode.suspect_gone) == ("running-out", True)


def test_a_crash_loop_is_one_episode():
    cycle = [(falling(), 30), (killing(), 5), (CALM, 280)]
    (episode,) = follow(*cycle * 4)
    assert (episode.since, len(episode.kills)) == (START + 5, 4)


def test_a_workload_stays_while_one_of_the_pods_that_it_was_named_for_does():
    suspect = grew(replica(0), pods=3)
    report = judged(replica(1), incidents=(kill(WEB, suspect=suspect),))
    assert not follow((report, 5))[0].suspect_gone


@pytest.mark.parametrize("between", [[], [(CALM, 50)]], ids=["at once", "later"])
@pytest.mark.parametrize("then", [falling(NEXT), killing(NEXT)], ids=["trend", "kill"])
def test_another_suspect_after_a_kill_is_another_episode(between, then):
    first, second = follow((killing(), 5), *between, (then, 5))
    assert (first.state, first.suspect.name, second.suspect.name) == ("over", "leak", "next")
    assert [k.suspect.name for k in first.kills + second.kills] == ["leak", "next"][
        : 1 + len(then.incidents)
    ]


def test_two_leaks_that_kill_in_one_report_have_different_labels():
    kills = killing().incidents + killing(NEXT).incidents
    first, second = follow((judged(*EVERYONE, incidents=kills), 5))
    assert int(first.since) != int(second.since)


def test_a_name_that_changes_while_nothing_lets_up_does_not_page_again():
    assert told((falling(), 30), (falling(NEXT), 5), (falling(None), 5)) == [
        ("running-out", "next", 0)
    ]


def test_a_kill_with_no_suspect_is_not_laid_on_an_earlier_leak():
    assert told((killing(), 5), (CALM, 90), (killing(None), 5)) == [
        ("over", "leak", 1),
        ("easing", None, 1),
    ]
    (episode,) = follow((killing(), 5), (killing(None), 5))
    assert [each.suspect for each in episode.kills] == [None]


def test_episodes_and_their_kills_are_bounded():
    pods = [pod(f"p{n}") for n in range(20)]
    recent = follow(*((killing(each, among=pods), 50) for each in pods), interval=1)
    assert [len(each.kills) for each in recent] == [5, 5, 5]
