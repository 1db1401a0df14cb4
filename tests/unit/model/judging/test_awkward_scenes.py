"""Scenes in which it is easy to say something untrue."""

import pytest
from msgspec.structs import replace

from allocwatch.model.samples.sample import Blocked
from allocwatch.model.samples.target import parse_target
from allocwatch.model.summary.lost_time_tally import LostTimeTally
from allocwatch.model.summary.summarizer import Summarizer
from allocwatch.model.timeline import Timeline
from allocwatch.store.checks import flaw
from allocwatch.views.why import render
from tests.unit.model.judging import scenes
from tests.unit.model.judging.scenes import BEGINS, ENDS, Size, recording
from tests.unit.model.test_thinning import thin
from tests.unit.samples import GI, START, daemon


def why(name, samples):
    tally = LostTimeTally(parse_target(name, None), 0.1)
    for sample in samples:
        tally.push(sample)
    return tally.finish()


@pytest.mark.parametrize("jump", [-3600, -30, 3600])
@pytest.mark.parametrize("thinned", [False, True])
@pytest.mark.parametrize("scene", [scenes.a_hog, scenes.above_its_request])
def test_a_clock_that_is_set_changes_no_length(scene, jump, thinned):
    samples = [
        replace(each, time=each.time + jump * (each.time > START + BEGINS + 45))
        for each in recording(scene, Size())
    ]
    samples = thin(samples) if thinned else samples
    assert not any(flaw(each, None) for each in samples)
    found = why("web", samples)
    assert sorted(each.length for each in found.slowdowns) == [45, 75]
    assert sorted(each.length for each in found.harms) == [45, 75] * (scene is scenes.a_hog)


@pytest.mark.parametrize("begins", [20, 300])
@pytest.mark.parametrize("thinned", [False, True])
def test_a_brief_hog_does_not_answer_for_a_long_harm_that_is_nobodys(begins, thinned):
    def scene(s):
        s.on, hogs = True, begins < s.now <= begins + 10
        behind = {f"pod/uid-p{n}": 0.05 for n in range(5)} | {"pod/uid-hog": 0.8 * hogs}
        s.pod("web", 0.1, 0.15, behind)
        s.pod("hog", 0.6 * hogs, 0.001)
        for n in range(5):
            s.pod(f"p{n}", 0.05 if hogs else 0.163, 0.16)

    samples = recording(scene, Size())
    found = why("hog", thin(samples) if thinned else samples)
    (hurt,) = found.hurt
    assert 10 <= hurt.seconds <= 60
    assert "ran up to 12 times slower" in render(found)


def test_a_stall_at_a_pods_own_limit_is_no_shortage_on_a_well_filled_node():
    def scene(s):
        s.pod("web", 0.15, 0.3, {"daemon/containerd.service": 0.2})
        s.usages.append(daemon("containerd.service", 8 * s.on))
        s.pod("steady", held=0.92, wants=0.5)
        s.pod("cramped", blocked=Blocked(own_reclaim_us=10**6))

    samples = [
        replace(s, machine=replace(s.machine, memory_available=5 * GI, memory_stall_us=n * 10**6))
        for n, s in enumerate(recording(scene, Size()))
    ]
    assert [each.cause for each in why("web", samples).harms] == ["cpu"]
    assert not why("steady", samples).hurt


def test_with_too_little_past_a_steady_pod_is_not_named_in_place_of_a_small_leak():
    samples = recording(scenes.a_small_leak_beside_a_large_pod, Size())
    late = [each for each in samples if each.time >= START + ENDS - 15]
    (kill,) = (each for report in Timeline().reports(late) for each in report.incidents)
    assert kill.suspect is None


def test_a_neighbour_that_comes_after_many_others_is_listed():
    def scene(s):
        s.on, late = True, s.now > 250
        s.pod("web", 0.15, 0.3, {"pod/uid-hog": 0.03} if late else {f"pod/uid-p{s.now % 24}": 0.04})
        s.pod("hog", 0.5 * late, 0.01)
        for n in range(24):
            s.pod(f"p{n}")

    first = why("web", recording(scene, Size())).behind[0]
    assert (first.name, first.seconds) == ("hog", pytest.approx(0.03 * 16 * 260))


def test_a_pod_within_its_request_is_not_told_that_it_is_not_owed():
    def scene(s):
        s.pod("web", 0.05, 0.1, {"pod/uid-hog": 0.04})
        s.pod("hog", 0.8 * s.on, 0.05)

    told = render(why("web", recording(scene, Size())))
    assert "It stayed within its request" in told
    assert "not owed" not in told


def test_a_limit_that_is_not_known_gets_no_figure_that_could_lower_it():
    def scene(s):
        s.usages.append(replace(daemon("agent.service", 0.1), throttled_us=300_000))

    found = why("agent.service", recording(scene, Size()))
    assert not found.changes
    assert "Do: raise or remove its CPU limit." in render(found)


def test_a_harm_that_began_before_the_pods_names_were_known_is_told_by_name():
    def nameless(usage):
        who = usage.who
        return replace(usage, who=replace(who, name=who.uid or who.name, namespace=None))

    summarizer = Summarizer(0.1)
    for sample in recording(scenes.a_hog, Size()):
        early = {key: nameless(each) for key, each in sample.consumers.items()}
        known = sample.time > START + BEGINS + 40
        summarizer.push(sample if known else replace(sample, consumers=early))
    (harm,) = summarizer.finish().harms
    assert (harm.victim.title, harm.culprit.title) == ("default/web", "default/hog")
    assert harm.length == ENDS - BEGINS
