"""Recordings with known answers, asked about as a user would. tests/fixtures/README.md has them."""

import json

import pytest

from allocwatch.cli.reading import read_through
from tests.testbed import REPOSITORY
from tests.unit.store.support import agent, holding, run, saved

FOLDER = REPOSITORY / "tests/fixtures/recordings"
STAGED = FOLDER / "staged-node-v1.rec"
SCENES = json.loads((FOLDER / "scenes/answers.json").read_text())
SERVICES = json.loads((FOLDER / "services/answers.json").read_text())


def asked(*arguments):
    return [json.loads(line) for line in run(*arguments, "-o", "json").stdout.splitlines()]


def accused(reports):
    """Every name that any of these reports or summaries accuses."""
    named = [harm["culprit"] for each in reports for harm in each["harms"]]
    named += [incident["suspect"] for each in reports for incident in each["incidents"]]
    named += [each["machine"]["memory_suspect"] for each in reports if "machine" in each]
    return {who["name"] for who in named if who}


@pytest.mark.parametrize("name", SCENES)
def test_a_scene_of_64_cores(name):
    right, file = SCENES[name], FOLDER / f"scenes/{name}.rec"
    (summary,) = asked("report", file)
    wanted = {right[key] for key in ("culprit", "suspect") if key in right}
    assert accused([summary]) == accused(asked("top", "--replay", file)) == wanted
    harms = {(harm["victim"]["name"], harm["cause"]) for harm in summary["harms"]}
    if "victim" in right:
        assert harms == {(right["victim"], right["cause"])}
    if right.get("quiet"):
        assert (harms, summary["slowdowns"]) == (set(), [])


@pytest.mark.parametrize("name", SERVICES)
def test_a_real_service(name):
    measured, right = SERVICES[name]["measured"], SERVICES[name]["right"]
    times = ("--since", measured["start"], "--until", measured["end"])
    file = FOLDER / f"services/{name}.rec"
    (found,) = asked("why", "lab/service", "--replay", file, *times)[0]["nodes"]
    least, most = right["slowdown"]
    assert least <= found["slowdown"]["factor"] <= (most or 1000)
    assert found["slowdown"]["saturated"] == (most is None)
    assert ("slower" in found["verdict"]) == (least >= 1.5)
    if "cause" in right:
        assert found["slowdown"]["cause"] == right["cause"]
    if "behind" in right:
        assert found["behind"][0]["name"] == right["behind"]
    assert accused([found]) == {right["culprit"]} if "culprit" in right else not found["harms"]
    if "needs" in right:
        (change,) = found["changes"]
        assert (change["field"], change["target"]["name"]) == (right["needs"], "service")
        assert change["value"] > measured["used"]
    elif least >= 1.5:
        added = measured["beside_ms_mean_p99"][0] - measured["alone_ms_mean_p99"][0]
        assert 1000 * found["lost_seconds"] / measured["requests"] == pytest.approx(added, rel=0.3)


def test_an_overrun_that_slowed_a_pod_is_not_only_borrowed():
    file = FOLDER / "services/above-request.rec"
    (summary,) = asked("report", file)
    assert "lab/service ran at least 8.1 times slower for 35 s" in summary["verdict"]
    assert (summary["tone"], "borrowed" in summary["verdict"]) == ("slowed", False)
    last = asked("top", "--replay", file)[-1]["verdict"]
    assert last.startswith("lab/service has run 8.0 times slower for 35 s")
    assert "borrowed" not in last


def test_on_the_thrashing_node_only_the_leak_is_named():
    reports = asked("top", "--replay", FOLDER / "thrashing.rec")
    assert accused(reports) == {"leak"}
    of_search = {h["cause"] for r in reports for h in r["harms"] if h["victim"]["name"] == "search"}
    assert ("memory" in of_search, "disk" in of_search) == (True, False)


@pytest.mark.parametrize("since", ["08:39:30", "08:40:50", "08:41:00", "08:41:05", "08:41:10"])
def test_any_range_and_any_cut_name_the_leaker(tmp_path, since):
    times = ("--since", f"{since}Z", "--until", "08:42Z")
    run("record", cut := tmp_path / "cut", "--replay", STAGED, *times)
    for question in (("report",), ("top", "--replay")):
        assert accused(asked(*question, STAGED, *times)) == {"leaker"}
        assert asked(*question, cut) == asked(*question, STAGED, *times)


@pytest.mark.parametrize("first", range(60, 76))
def test_a_cut_without_its_past_names_the_leaker_or_nobody(tmp_path, first):
    file = saved(tmp_path, list(read_through(str(STAGED)))[first:90])
    assert accused(asked("top", "--replay", file)) <= {"leaker"}


def test_one_report_from_an_agent_is_the_agents_present_verdict():
    samples = list(read_through(str(STAGED)))[:68]
    with agent(holding(samples, most_bytes=2**26)) as address:
        (now,) = asked("top", "--connect", address, "--count", 1)
    whole = asked("top", "--replay", STAGED)[66]
    assert (now["time"], now["verdict"]) == (whole["time"], whole["verdict"])
    assert "Suspect: batch/leaker" in now["verdict"]


def test_an_eviction_that_is_reported_after_its_pod_has_gone_has_its_suspect():
    (summary,) = asked("report", FOLDER / "operator-day.rec")
    (eviction,) = [each for each in summary["incidents"] if each["kind"] == "eviction"]
    assert eviction["suspect"]["workload"] == "Deployment/api"


def test_a_loop_of_kills_is_counted_and_does_not_hide_the_kubelets():
    verdict = asked("report", FOLDER / "oom-loop.rec")[0]["verdict"]
    assert verdict.index("killed kubelet.service") < verdict.index("1,000 times")
