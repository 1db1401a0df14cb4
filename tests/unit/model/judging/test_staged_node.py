"""Sixteen minutes of a real node with staged incidents, as the first release recorded them."""

import time

import pytest

from allocwatch.model.timeline import Timeline
from allocwatch.store.files import open_recording
from tests.testbed import REPOSITORY


@pytest.fixture(scope="module")
def reports():
    with open_recording(
        str(REPOSITORY / "tests/fixtures/recordings/staged-node-v1.rec")
    ) as samples:
        return list(Timeline().reports(samples))


def clock(when):
    return time.strftime("%H:%M:%S", time.gmtime(when))


def test_each_incident_has_its_right_suspect_or_none(reports):
    stories = {}
    for each in (each for report in reports for each in report.incidents):
        told = (each.victims[0].name, each.suspect and each.suspect.name)
        stories.setdefault(clock(each.story), []).append(told)
    assert stories == {
        "08:38:48": [("selflimit", None)],
        "08:41:01": [("cache", "leaker")] * 2,
        "08:44:57": [
            (v, "logshipper.service") for v in ("spool", "checkout", "logshipper.service")
        ],
        "08:49:41": [("spool", None)],
    }


def test_the_eviction_says_what_the_pod_held(reports):
    (eviction,) = [each for r in reports for each in r.incidents if each.kind == "eviction"]
    assert eviction.storage_held / 2**30 == pytest.approx(8.35, abs=0.005)


def test_the_only_culprit_is_the_daemon_that_leaked(reports):
    named = {(h.cause, h.culprit.name) for r in reports for h in r.harms if h.culprit}
    assert named == {("memory", "logshipper.service")}
    assert sum(any(c.cpu.starved for c in report.consumers) for report in reports) <= 30


def test_both_leaks_are_foreseen_a_minute_before_their_kills_and_nobody_else_is(reports):
    first = {}
    for report in reports:
        if report.machine.memory_trend and (who := report.machine.memory_suspect):
            first.setdefault(who.name, clock(report.time))
    assert first.keys() == {"leaker", "logshipper.service"}
    assert first["leaker"] < "08:40:01"
    assert first["logshipper.service"] < "08:43:25", "before it outgrew the reservations"


def test_use_is_never_above_capacity(reports):
    used = [sum(each.cpu.used for each in report.slices.values()) for report in reports]
    assert max(used) == pytest.approx(2, abs=0.01)
