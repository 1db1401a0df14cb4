"""Recordings of real nodes, through the agent and the rules, read as the on-call would."""

import re

import pytest

from tests.integration.on_call import alerts, clock, recorded
from tests.testbed import REPOSITORY

RECORDINGS = REPOSITORY / "tests/fixtures/recordings"
#: For each leak: when it began, its first kill or else its end, when it had gone, and its victims.
LEAKS = {
    "staged-node-v1.rec": {
        "batch/leaker": ("08:38:48", "08:40:59", "08:41:50", {"shop/cache"}),
        "logshipper.service": (
            *("08:42:30", "08:44:50", "08:44:50"),
            {"batch/spool", "shop/checkout", "logshipper.service"},
        ),
    },
    "operator-day.rec": {
        "shop/api-9f94995b9-4p2lp": ("17:05:21", "17:07:47", "17:08:20", {"shop/cache"}),
        "batch/render": ("17:08:05", "17:10:50", "17:11:35", {"shop/cache", "batch/render"}),
        "logshipper.service": ("17:12:05", "17:14:43", "17:14:45", set()),
    },
}
#: It is evicted 40 s after its first sign, so whether it pages depends on the scrapes' phase.
EVICTED = "shop/api-9f94995b9-fsq94"


@pytest.mark.parametrize("phase", [10, 20, 30])
@pytest.mark.parametrize("recording", LEAKS)
def test_each_leak_is_one_page_that_names_it_in_time_and_ends_with_it(recording, phase, tmp_path):
    by_suspect = {}
    for alert in alerts(recorded(RECORDINGS / recording), tmp_path, phase=phase):
        if alert.name in ("MemoryRunningOut", "NodeOOM", "NodeSilentWhileFilling"):
            named = (re.findall(r"Suspect: (\S+)[.,]", text) for text in alert.texts.values())
            ((suspect,),) = set(map(tuple, named))
            by_suspect.setdefault(suspect, []).append(alert)
    assert by_suspect.keys() - {EVICTED} == LEAKS[recording].keys()
    for leak, (began, killed, gone, victims) in LEAKS[recording].items():
        page, *tickets = by_suspect[leak]
        assert (page.name, page.labels["severity"]) == ("MemoryRunningOut", "critical")
        assert began < min(page.texts) < killed
        assert not [at for at in page.texts if at > later(gone, 5)]
        assert [(t.name, t.labels["severity"]) for t in tickets] == [("NodeOOM", "warning")] * bool(
            victims
        )
        for ticket in tickets:
            last = ticket.texts[max(ticket.texts)]
            assert set(re.search(r"Killed: (.*?)\. ", last)[1].split(", ")) == victims
            assert max(ticket.texts) <= later(gone, 125)
            after = (text for at, text in ticket.texts.items() if at > later(gone, 5))
            assert {text.endswith(", which has gone.") for text in after} == {True}


@pytest.mark.parametrize("phase", range(0, 30, 5))
def test_a_pod_that_fills_its_cache_as_it_starts_does_not_page(phase, tmp_path):
    start = [s for s in recorded(RECORDINGS / "leaks.rec") if clock(s.report.time) < "19:12:00"]
    assert any(each.report.machine.running_out for each in start)
    assert alerts(start, tmp_path, phase=phase) == []


def later(time_of_day, seconds):
    hours, minutes, rest = map(int, time_of_day.split(":"))
    total = 3600 * hours + 60 * minutes + rest + seconds
    return f"{total // 3600:02}:{total // 60 % 60:02}:{total % 60:02}"
