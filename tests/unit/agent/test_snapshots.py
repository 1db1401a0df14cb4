import threading
from collections import Counter

import pytest
from msgspec import structs

from allocwatch.agent import snapshots
from allocwatch.agent.loop import with_snapshots
from allocwatch.agent.snapshots import Cooldown, Snapshots
from allocwatch.model.evidence.named import named
from allocwatch.model.report import Culprit, Harm
from allocwatch.model.samples.incident import Incident, MemorySuspect
from allocwatch.model.samples.merging import merged
from allocwatch.model.samples.snapshot import Snapshot
from tests.testbed.shell import wait_for
from tests.unit.samples import START, pod, report_of, samples

CALM = report_of(pod("shop/web"))
SAMPLE = samples([pod("shop/web")])[-1]


def suspect(name):
    return MemorySuspect(bytes=1, reason="grew", **pod(name).who.identity())


def leaking(name):
    machine = structs.replace(CALM.machine, memory_suspect=suspect(name))
    return structs.replace(CALM, machine=machine)


def harming(name, cause):
    culprit = name and Culprit(share=1, **pod(name).who.identity())
    harm = Harm(victim=pod("shop/web").who, cause=cause, stalled=1, since=START, culprit=culprit)
    return structs.replace(CALM, harms=(harm,))


def killing(name):
    kill = Incident(kind="oom", time=START, suspect=name and suspect(name))
    return structs.replace(CALM, incidents=(kill,))


@pytest.mark.parametrize(
    ("report", "expected"),
    [
        (CALM, []),
        (leaking("api"), [("api", "memory")]),
        (killing("api"), [("api", "memory")]),
        (killing(None), []),
        *((harming("hog", cause), [("hog", cause)]) for cause in ("cpu", "disk", "memory")),
        (harming(None, "disk"), []),
    ],
)
def test_only_whoever_is_named_is_looked_into(report, expected):
    assert [(who.name, subject) for who, subject in named(report)] == expected


def test_lasting_trouble_gets_ever_fewer_snapshots_and_new_trouble_gets_one_at_once():
    cooldown = Cooldown()
    taken = [now for now in range(0, 12_000, 5) if list(cooldown.due(leaking("api"), now))]
    assert taken == [0, 30, 90, 210, 450, 930, 1890, 3810, 7410, 11010]
    assert not list(cooldown.due(leaking("api"), 12_200))
    assert list(cooldown.due(leaking("api"), 12_500))


def test_a_stream_of_culprits_is_bounded_and_does_not_crowd_out_a_leak():
    cooldown, taken = Cooldown(), Counter()
    for now in range(0, 3600, 5):
        taken.update(subject for _, subject in cooldown.due(harming(f"job-{now}", "cpu"), now))
    assert taken == {"cpu": 8 * 12}
    assert list(cooldown.due(leaking("api"), 3600))


def test_a_snapshot_goes_into_one_sample_and_outlives_thinning():
    taker = Snapshots(lambda who, subject: Snapshot(time=START, who=who, subject=subject))
    taker.notice(leaking("api"), 0)

    def carrying():
        return (sample := with_snapshots(SAMPLE, taker)).snapshots and sample

    first, second = wait_for("the snapshot", carrying, 20, 0.01), with_snapshots(SAMPLE, taker)
    assert second.snapshots == ()
    assert [each.who.name for each in merged([first, second]).snapshots] == ["api"]


def test_one_that_hangs_holds_up_no_sample_and_is_reported(monkeypatch):
    monkeypatch.setattr(snapshots, "_HUNG_SECONDS", 0)
    entered, released = threading.Event(), threading.Event()
    taker = Snapshots(lambda *_: entered.set() or (released.wait() and None))
    taker.notice(leaking("shop/api"), 0)
    assert entered.wait(20)
    taker.notice(leaking("shop/next"), 0)
    sample = with_snapshots(SAMPLE, taker)
    released.set()
    assert "shop/api" in sample.problems["snapshots"]
    assert sample.losses == {"snapshot": 1}


def test_one_that_fails_is_counted_and_the_next_is_taken():
    def take(who, subject):
        if who.name == "odd":
            raise IndexError
        return Snapshot(time=START, who=who, subject=subject)

    taker = Snapshots(take)
    taker.notice(leaking("odd"), 0)
    taker.notice(leaking("api"), 0)
    assert [each.who.name for each in wait_for("a snapshot", taker.finished, 20, 0.01)] == ["api"]
    assert taker.lost == 1
