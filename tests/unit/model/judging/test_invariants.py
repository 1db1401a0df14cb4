"""The verdict does not change with the node's size, what else goes on, or how it is asked for."""

import json
from typing import NamedTuple

import msgspec
import pytest

from allocwatch.model.summary.summarizer import Summarizer
from allocwatch.model.timeline import Timeline
from tests.unit.model.judging import scenes
from tests.unit.model.judging.scenes import BEGINS, ENDS, Size, any_size, recording
from tests.unit.model.test_thinning import thin
from tests.unit.samples import START
from tests.unit.store.support import run, saved


class Verdict(NamedTuple):
    slowed: frozenset = frozenset()
    #: Victims, with the cause.
    harmed: frozenset = frozenset()
    accused: frozenset = frozenset()


def right(slowed=None, cause=None, accused=None):
    return Verdict(
        *(
            frozenset([each] if each else [])
            for each in (slowed, cause and (slowed, cause), accused)
        )
    )


RIGHT = {
    scenes.a_hog: right("web", "cpu", "hog"),
    scenes.replicas_hog: right("web", "cpu", "Deployment/hog"),
    scenes.a_hog_beside_a_large_pod_a_little_over: right("web", "cpu", "hog"),
    scenes.a_hog_in_bursts: right("web", "cpu", "hog"),
    scenes.a_daemon_hogs: right("web", "cpu", "backup.service"),
    scenes.above_its_request: right("web"),
    scenes.a_full_node_and_no_hog: right("web", "cpu"),
    scenes.a_harmless_hog: right(),
    scenes.a_full_disk: right("db", "disk", "export"),
    scenes.a_busy_disk_that_is_no_slower: right(),
    scenes.its_own_volume_beside_a_full_disk: right(),
    scenes.a_leak: right(accused="leak"),
    scenes.a_small_leak_beside_a_large_pod: right(accused="leak"),
}
KEYS = ("slowdowns", "harms", "incidents", "machine")
every_scene = pytest.mark.parametrize("scene", RIGHT, ids=lambda scene: scene.__name__)


def verdict(answers):
    """Of the JSON of `top`, `report` or `why`."""
    harms = [harm for each in answers for harm in each["harms"]]
    named = [harm["culprit"] for harm in harms]
    named += [incident["suspect"] for each in answers for incident in each["incidents"]]
    named += [each["machine"]["memory_suspect"] for each in answers if "machine" in each]
    return Verdict(
        frozenset(spell["who"]["name"] for each in answers for spell in each["slowdowns"]),
        frozenset((harm["victim"]["name"], harm["cause"]) for harm in harms),
        frozenset(who["workload"] or who["name"] for who in named if who),
    )


def asked(*arguments):
    return [json.loads(line) for line in run(*arguments, "-o", "json").stdout.splitlines()]


@every_scene
@pytest.mark.parametrize("seed", range(12))
def test_at_any_size_and_interval_and_beside_anything_unrelated(scene, seed):
    size = any_size(f"{scene.__name__} {seed}")
    found = [
        {key: msgspec.to_builtins(getattr(each, key)) for key in KEYS}
        for each in Timeline().reports(recording(scene, size))
    ]
    assert verdict(found) == RIGHT[scene], size


@every_scene
def test_however_it_is_asked_for(tmp_path, scene):
    whole = recording(scene, Size())
    file = saved(tmp_path, whole)
    late = ("--since", START + ENDS - 20)
    run("record", cut := tmp_path / "cut", "--replay", file, *late)
    for question in (
        ("report", file),
        ("report", file, *late),
        ("report", file, "--at", START + BEGINS),
        ("report", cut),
        ("report", saved(tmp_path, thin(whole))),
        ("top", "--replay", file, *late),
    ):
        assert verdict(asked(*question)) == RIGHT[scene], question
    victim = next(iter(RIGHT[scene].slowed), None) or list(whole[1].consumers.values())[1].who.name
    assert verdict(asked("why", victim, "--replay", file, *late)[0]["nodes"]) == RIGHT[scene]


@pytest.mark.parametrize("interval", [1, 2, 5, 15])
@pytest.mark.parametrize("thinned", [False, True])
def test_a_slowdowns_figures_are_the_same_at_any_interval_thinned_or_whole(interval, thinned):
    whole, summarizer = recording(scenes.a_hog, Size(interval=interval)), Summarizer(0.1)
    for sample in thin(whole) if thinned else whole:
        summarizer.push(sample)
    summary = summarizer.finish()
    (spell,), (starved,) = summary.slowdowns, summary.starved
    assert (spell.start, spell.length, spell.slowdown.factor) == (START + BEGINS, ENDS - BEGINS, 2)
    assert spell.felt.all_lost == pytest.approx(0.15 * 16 * (ENDS - BEGINS))
    assert starved.seconds == ENDS - BEGINS


def test_a_disk_that_slows_under_its_usual_load_is_nobodys_fault():
    def burst_credits_run_out(s):
        stall = s.disk("sda", 10 if s.on else 1, db=0.04, export=0.36)
        s.pod("db", io=0.04 * stall)
        s.pod("export", io=0.36 * stall)

    reports = Timeline().reports(recording(burst_credits_run_out, Size()))
    assert {(h.victim.name, h.culprit) for r in reports for h in r.harms} == {("db", None)}


def test_rare_blips_do_not_keep_a_harm_going():
    def blips_after_a_hog(s):
        busy = s.now < BEGINS + 20 or s.now % 9 == 0
        s.pod("web", 0.15, 0.3, {"pod/uid-hog": 0.15 * busy})
        s.pod("hog", 0.8 * s.on, 0.05)

    reports = Timeline().reports(recording(blips_after_a_hog, Size(interval=1)))
    assert max(r.time for r in reports if r.harms) < START + BEGINS + 60


def test_a_slowdown_within_one_long_interval_is_not_nothing(tmp_path):
    def one_interval(s):
        s.pod("web", 0.15, 0.3, {"pod/uid-hog": 0.75 * (s.now == BEGINS + 15)})
        s.pod("hog", 0.8 * s.on, 0.05)

    file = saved(tmp_path, recording(one_interval, Size(interval=15)))
    assert "it ran 6.0 times slower for 15 s" in run("why", "web", "--replay", file).stdout
