import json

import pytest
from msgspec.structs import replace

from allocwatch.model.advice.blame import Blame
from allocwatch.model.samples.sample import Machine
from tests.unit.model.advice.test_recommendation import STAGED, advice, demand, tallied
from tests.unit.model.test_thinning import thin
from tests.unit.samples import GI, MI, START, daemon, node, pod, samples
from tests.unit.store.support import refusal, run, unpacked


def hog_for(busy, count, harmful=None):
    """backup.service takes 3 cores in the `busy` intervals, and starves a pod in `harmful` ones."""
    for number in range(count):
        behind = {"daemon/backup.service": 0.8} if number in (harmful or busy) else {}
        yield [
            pod("shop/web", 0.2, GI, request=(1, 2 * GI), behind=behind),
            daemon("kubelet.service", 0.1, 200 * MI),
            daemon("cron.service", 0.04, 80 * MI),
            daemon("backup.service", 3 if number in busy else 0.04, 80 * MI),
        ]


def holding(mebibytes):
    """A node with 4Gi that runs out as the daemon grows."""
    loads = [[daemon("cron.service", 0, 100 * MI), daemon("ship", 0, m * MI)] for m in mebibytes]
    made = samples(*loads, seconds=5, info=node(memory=4 * GI, kube=(0, 0), system=(0, 0)))
    machines = (
        Machine(memory_total=4 * GI, memory_available=(3000 - each) * MI)
        for each in (mebibytes[0], *mebibytes)
    )
    return tallied([replace(s, machine=m) for s, m in zip(made, machines, strict=True)])


def told(group):
    return [(each.kind, each.name, each.counted) for each in group.exclusions]


def staged(*options):
    output = run("recommend", STAGED, "--min-duration=1m", "-o", "json", *options).stdout
    (group,) = json.loads(output)["groups"]
    return group


def test_the_staged_leak_is_named_and_left_out():
    group = staged()
    (leak,) = group["exclusions"]
    assert (leak["kind"], leak["name"], leak["ongoing"]) == ("leak", "logshipper.service", False)
    assert "from 2026-12-26 08:42:30 to 08:44:50 UTC. Fix logshipper.service" in group["notes"][0]
    assert group["usable"] == pytest.approx(group["observed"] - 140, abs=1)
    assert group["evidence"]["system"]["memory"]["peak"] < 200 * MI
    assert group["evidence"]["kube"]["cpu"]["of_which"] < 0.1, "the rest is behind themselves"


def flickering():
    """The kubelet is starved in bursts, which a minute's mean would smooth."""
    loads = (
        [daemon("kubelet.service", 0.2, GI, behind={"pod/uid-hog": waited}), pod("hog", 3.8)]
        for waited in [0.3, 0.3, 0.3, 0.9, 0.9, 0.3, 0, 0.3] * 6 + [0] * 24
    )
    return samples(*loads, seconds=5)


@pytest.mark.parametrize("recording", [lambda: unpacked(STAGED.read_bytes()), flickering])
def test_a_thinned_history_gives_the_same_advice(recording):
    whole, thinned = (advice(tallied(each)) for each in (recording(), thin(recording())))
    assert whole.confident
    assert (thinned.settings, told(thinned)) == (whole.settings, told(whole))


def test_with_its_leak_the_staged_node_is_refused_by_name():
    group = staged("--keep-incidents")
    assert group["refusal"] == "too-large"
    assert "logshipper.service held the most memory" in group["notes"][0]


def test_the_evidence_that_is_left_must_be_long_enough():
    why = refusal("recommend", STAGED, "--min-duration=15m", "-o", "flags")
    assert "14 min 8 s is left" in why
    assert "logshipper.service" in why


RAMP = list(range(200, 2200, 100))


def test_a_leak_that_was_stopped_in_time_is_left_out_from_its_start():
    got = advice(holding([100] * 30 + RAMP + [100] * 30), margin=0)
    assert told(got) == [("leak", "ship", False)]
    assert got.recommended.system_reserved.memory == 200 * MI


def test_a_leak_that_is_still_growing_is_left_out():
    got = advice(holding([100] * 30 + RAMP), margin=0)
    assert (got.exclusions[0].ongoing, got.recommended.system_reserved.memory) == (True, 200 * MI)


def test_growth_that_levels_off_and_hurts_nobody_is_demand():
    got = advice(holding([100] * 30 + RAMP + [2100] * 30), margin=0)
    assert told(got) == [("leak", "ship", True)]
    assert got.recommended.system_reserved.memory == 2200 * MI


def test_a_slow_leak_is_followed_back_past_its_suspects_hour():
    held = [100] * 180 + list(range(100, 3100, 10)) + [100] * 60
    seen = demand(*([daemon("ship", 0, each * MI)] for each in held))
    seen.blames.append(
        Blame("grew", START + 480 * 60, START + 480 * 60, name="ship", bytes=600 * MI)
    )
    got = advice(seen, margin=0)
    assert got.recommended.system_reserved.memory == 100 * MI
    assert got.usable >= 3 * 3600


@pytest.mark.parametrize("harmful", [range(100, 130), range(112, 116)])
def test_a_hogs_whole_run_is_left_out(harmful):
    got = advice(demand(*hog_for(range(100, 130), 240, harmful), seconds=5, info=node()), margin=0)
    assert told(got) == [("hog", "backup.service", False)]
    assert got.recommended.system_reserved.cpu == 0.08


def test_a_culprit_that_always_uses_that_much_is_demand():
    got = advice(demand(*hog_for(range(240), 240), seconds=5, info=node()), margin=0)
    assert told(got) == [("hog", "backup.service", True)]
    assert (round(got.evidence["system"]["cpu"].basis, 3), got.usable) == (3.04, got.observed)


def test_a_busy_daemon_that_hurts_nobody_is_demand():
    got = advice(demand(*hog_for(range(100, 130), 240, [-1]), seconds=5, info=node()), margin=0)
    assert (told(got), round(got.evidence["system"]["cpu"].basis, 3)) == ([], 3.04)


@pytest.mark.parametrize("name", ["logshipper", " logshipper.service "])
def test_a_daemon_is_excluded_by_name(name):
    group = staged("--keep-incidents", "--exclude", name)
    assert group["excluded_daemons"] == ["logshipper.service"]
    assert group["evidence"]["system"]["memory"]["peak"] < 200 * MI


@pytest.mark.parametrize(
    "times",
    [
        "08:42..08:46 UTC",
        "2026-12-26 09:42 +01:00 .. 09:46",
        "2026-12-26T08:42:00Z..2026-12-26T08:46:00Z",
        "from 2026-12-26 08:42:00 to 08:46:00 UTC",
    ],
)
def test_a_time_is_excluded(times):
    group = staged("--keep-incidents", "--exclude", times)
    assert [each["kind"] for each in group["exclusions"]] == ["range"]
    assert group["usable"] == pytest.approx(group["observed"] - 240, abs=0.2)
    assert group["evidence"]["system"]["memory"]["peak"] < 200 * MI


@pytest.mark.parametrize(
    ("value", "why"),
    [
        ("logshiper.service", "Did you mean logshipper.service?"),
        ("08:42", "FROM..TO"),
        ("08:42-08:46", "FROM..TO"),
        ("", "FROM..TO"),
        ("08:42..soon", "FROM..TO"),
        ("2026-12-26 08:46Z..2026-12-26 08:42Z", "does not end after"),
        ("03:00..04:00 UTC", "has no data"),
        ("08:00..09:00 UTC", "0 s is left"),
    ],
)
def test_an_exclusion_that_cannot_be_meant_is_refused(value, why):
    assert why in run("recommend", STAGED, "-o", "flags", "--exclude", value, code=2).stderr
