import json
import re
from unittest import mock

import pytest
from msgspec.structs import replace

from allocwatch.agent.announcer import Announcer
from allocwatch.model.report import Headroom, Holder, TableShortage, Trend
from allocwatch.model.samples.sample import Machine
from allocwatch.model.totals.ledger import Ledger, advance
from tests.unit.samples import GI, MI, START, pod, report_of
from tests.unit.views.verdicts import (
    CRASHING,
    KUBELET,
    LEAK,
    WEB,
    culprit,
    grew,
    harm,
    judged,
    kill,
    replica,
)


def announced(*reports):
    """They are made five seconds long, one after another."""
    lines, events, ledger = [], mock.Mock(), Ledger()
    announcer = Announcer(lines.append, events)
    for number, plain in enumerate(reports, 1):
        report = replace(plain, time=START + 5 * number, interval=5)
        announcer.announce(report, ledger := advance(ledger, report))
    return [json.loads(line) for line in lines], events


def test_an_incident_is_one_log_line_and_one_event():
    (line,), events = announced(judged(incidents=(kill(WEB, suspect=grew(LEAK)),)))
    assert (line["event"], line["scope"], line["victims"][0]["name"]) == (
        "incident",
        "kubepods",
        "web",
    )
    assert (line["suspect"]["name"], "Suspect: batch/leak" in line["summary"]) == ("leak", True)
    assert events.publish.call_count == 1


@pytest.mark.parametrize(("intervals", "times"), [(5, 0), (6, 1), (20, 1)])
def test_harm_is_announced_once_when_it_is_sustained_whichever_replica_is_largest(intervals, times):
    def starving(n):
        return judged(
            harms=tuple(
                harm(who, culprit=culprit(replica(n % 3), pods=3)) for who in (KUBELET, WEB)
            )
        )

    lines, events = announced(*map(starving, range(intervals)))
    assert [line["culprit"]["workload"] for line in lines] == ["Deployment/cruncher"] * times
    assert events.publish_harm.call_count == times


def test_a_memory_harm_is_announced_at_once_and_again_when_it_comes_back():
    thrashing = judged(harms=(harm(KUBELET, "memory", culprit=culprit(LEAK)),))
    lines, events = announced(thrashing, thrashing, judged(), thrashing)
    assert [line["time"] - START for line in lines] == [5, 20]
    assert events.publish_harm.call_args.args[0] == list(thrashing.harms)


@pytest.mark.parametrize(
    ("left", "suspect", "ending"),
    [
        (500, grew(LEAK), None),
        (60, grew(LEAK), "Suspect: batch/leak, which grew by 457Mi in 25 s."),
        (60, grew(LEAK, estimated=True), "/s."),
    ],
    ids=["a pod may be starting", "a leak", "an estimate"],
)
def test_the_node_gets_an_event_when_its_memory_is_about_to_run_out(left, suspect, ending):
    machine = {
        "headroom": Headroom(machine=GI, first="machine"),
        "memory_trend": Trend(bytes_per_second=MI, seconds_left=left),
        "memory_suspect": suspect,
    }
    _, events = announced(judged(LEAK, machine=machine))
    told = [(c.args[0], c.args[1].endswith(ending)) for c in events.on_node.call_args_list]
    assert told == [("MemoryRunningOut", True)] * bool(ending)


def test_an_outage_is_said_once_for_each_state_and_one_restart_is_no_event():
    states = ("down", "restarting", "down", "restarting", "restarted")
    lines, events = announced(*(judged(outages=(replace(CRASHING, state=s),)) for s in states))
    assert [line["state"] for line in lines] == ["down", "restarting", "restarted"]
    assert [call.args[0] for call in events.on_node.call_args_list] == ["KubeletDown"] * 2


@pytest.mark.parametrize(("search", "expected"), [(2, ["Held by"]), (8, ["No holder", "Held by"])])
def test_a_shortage_waits_half_a_minute_for_its_holders(search, expected):
    full = TableShortage(resource="conntrack", used=1024, limit=1024)
    held = replace(full, holders=(Holder(amount=1000, **LEAK.who.identity()),))
    reports = [replace(judged(), shortages=(each,)) for each in (*[full] * search, held, held)]
    _, events = announced(*reports)
    told = [call.args[1] for call in events.on_node.call_args_list]
    assert [re.search("Held by|No holder", each)[0] for each in told] == expected


@pytest.mark.parametrize(("lasts", "tense"), [(2, "were"), (8, "are")])
def test_a_shortage_with_no_holder_is_said_once_however_soon_it_ends(lasts, tense):
    full = TableShortage(resource="conntrack", used=1024, limit=1024)
    reports = [replace(judged(), shortages=(full,))] * lasts
    (line,), events = announced(*reports, judged(), *reports[:2], judged())
    assert f"of the node {tense} in use" in line["summary"]
    assert [call.args[1] for call in events.on_node.call_args_list] == [line["summary"]]


def test_low_headroom_logs_the_largest_consumers_at_once_also_just_after_a_trend():
    trend = {
        "headroom": Headroom(machine=GI, first="machine"),
        "memory_trend": Trend(bytes_per_second=MI, seconds_left=500),
    }
    consumers = [pod("small", memory=MI), pod("large", memory=900 * MI)]
    low = report_of(*consumers, machine=Machine(memory_available=50 * MI))
    (first, line), _ = announced(judged(machine=trend), judged(machine=trend), low, low)
    assert (first["event"], first["trend"]["seconds_left"]) == ("memory-trend", 500)
    assert (line["event"], line["headroom"]["first"]) == ("low-headroom", "machine")
    assert [c["name"] for c in line["consumers"]] == ["large", "small"]


def test_a_starved_agent_says_so_in_its_log_and_on_the_node():
    (line,), events = announced(replace(judged(), problems={"starved": "It is starved."}))
    assert line["summary"] == "It is starved."
    events.on_node.assert_called_once_with("AgentStarved", "It is starved.", START + 5)
