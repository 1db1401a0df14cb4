import json

import pytest
from msgspec.structs import replace

from allocwatch.model.samples.sample import Machine, Memory, SliceReadings
from tests.unit.model.advice.test_recommendation import STAGED
from tests.unit.model.test_thinning import thin
from tests.unit.samples import GI, MI, START, daemon, node, pod, samples
from tests.unit.store.support import NASTY, is_plain, refusal, run, saved, unpacked

#: Pods hold this many Gi, for 10 s each, under a limit of 6Gi.
HELD = (1, 1, 5, 5, 5, 1, 1, 1, 5, 1, 1, 1, 1)


def made(name="big"):
    def sample_of(sample, held):
        pods = SliceReadings(memory=Memory(held * GI, held * GI, 0, 0, limit=6 * GI))
        machine = Machine(working_set=(held + 1) * GI)
        return replace(sample, slices=sample.slices | {"kubepods": pods}, machine=machine)

    loads = [[pod(name, 3, n * GI, request=(2.5, GI)), daemon("b", 0.4, GI)] for n in HELD]
    return list(map(sample_of, samples(*loads, seconds=10, info=node()), (1, *HELD)))


def crossed(file, flags, side="what_if"):
    result = json.loads(run("report", file, "--what-if", flags, "-o", "json").stdout)
    return {(each["kind"], each["what"]): each for each in result[side]["crossed"]}


@pytest.fixture
def file(tmp_path):
    return saved(tmp_path, made())


def test_a_larger_reservation_brings_overruns_evictions_and_the_limit(file):
    flags = "--system-reserved=cpu=1750m,memory=3Gi"
    assert crossed(file, flags, "recorded") == {}
    found = crossed(file, flags)
    assert {key: (each["times"], each["seconds"], each["peak"]) for key, each in found.items()} == {
        ("pods", "cpu"): (1, 130, 1),
        ("requests", "cpu"): (1, 130, 0.5),
        ("pods", "memory"): (2, 40, GI + 100 * MI),
        ("hard", "allocatableMemory.available"): (2, 40, 100 * MI),
        ("limit", "memory"): (2, 40, GI),
    }
    limit = found["limit", "memory"]
    assert (limit["first"], [each["name"] for each in limit["consumers"]]) == (START + 30, ["big"])


def test_a_flag_replaces_its_whole_map_and_that_is_said(file):
    flags = "--system-reserved=memory=1Gi"
    assert crossed(file, flags)["daemons", "cpu"]["peak"] == pytest.approx(0.15)
    assert "no longer set: system-reserved cpu" in run("report", file, "--what-if", flags).stdout


@pytest.mark.parametrize(("grace", "times"), [("5s", 2), ("25s", 1), ("1m", 0)])
def test_a_soft_threshold_counts_after_its_grace_period(file, grace, times):
    flags = "--eviction-soft=memory.available<3Gi"
    flags += f" --eviction-soft-grace-period=memory.available={grace}"
    assert crossed(file, flags).get(("soft", "memory.available"), {"times": 0})["times"] == times


def test_thinned_overruns_are_judged_against_the_new_budget(tmp_path, file):
    thinned, flags = saved(tmp_path, thin(made()), "thin"), "--kube-reserved=memory=3Gi"
    assert crossed(thinned, flags)["pods", "memory"]["seconds"] == 40
    assert "one sample a minute" in run("report", thinned, "--what-if", flags).stdout


def test_the_staged_nodes_own_settings_find_its_real_eviction_and_ooms():
    same = "--system-reserved=cpu=500m,memory=900Mi"
    found = crossed(STAGED, same)
    assert found == crossed(STAGED, same, "recorded")
    incidents = json.loads(run("report", STAGED, "-o", "json").stdout)["incidents"]
    (evicted,) = (each for each in incidents if each["kind"] == "eviction")
    disk = found["hard", "nodefs.available"]
    assert 0 < evicted["time"] - disk["first"] < 15
    assert [each["name"] for each in disk["consumers"]] == [evicted["victims"][0]["name"]]
    assert ("limit", "memory") in found
    assert ("limit", "memory") not in crossed(STAGED, "--system-reserved=memory=200Mi")


def test_it_says_what_it_does_not_predict_and_names_stay_text(tmp_path):
    text = run(
        "report", saved(tmp_path, made(NASTY)), "--what-if=--kube-reserved=cpu=2", color=True
    )
    assert "does not predict scheduling" in " ".join(text.stdout.split())
    assert is_plain(text.stdout)
    assert "alert(1)" in text.stdout


@pytest.mark.parametrize(
    ("flags", "why"),
    [
        ("", "changes no reservation"),
        ("--max-pods=3", "changes no reservation"),
        ("cpu=1", "part of no kubelet flag"),
        ("--kube-reserved=cpu=$CPU", "not expanded"),
        ("--kube-reserved=memory=2GB", "Did you mean 2Gi"),
        ("--kube-reserved=cpu=9", "more cpu than the node has"),
        ("--eviction-soft=memory.available<1Gi", "would not start"),
    ],
)
def test_flags_that_cannot_be_meant_are_refused(file, flags, why):
    assert why in refusal("report", file, f"--what-if={flags}")


@pytest.mark.parametrize(
    "flags",
    [
        "--system-reserved=cpu=500m,memory=1200Mi --eviction-hard=memory.available<200Mi",
        "--kube-reserved=cpu=1,memory=1400Mi "
        "--eviction-hard=memory.available<15%,nodefs.available<9%",
    ],
)
def test_thinning_changes_no_figure(tmp_path, flags):
    thinned = saved(tmp_path, thin(unpacked(STAGED.read_bytes())))
    for side in ("recorded", "what_if"):
        before, after = (
            {key: each | {"consumers": None} for key, each in crossed(file, flags, side).items()}
            for file in (STAGED, thinned)
        )
        assert after == before
    assert ("hard", "memory.available") in before
