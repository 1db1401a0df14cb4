"""Reservations hold for a node that is full of pods, and leave it room for them."""

import json
import re

import pytest
from msgspec.structs import replace

from allocwatch.model.advice.demand import Level
from allocwatch.model.budgets.node import Resources
from allocwatch.model.timeline import Timeline
from allocwatch.views.recommend import text
from tests.unit.model.advice.test_recommendation import BARE, STAGED, advice, demand, tallied
from tests.unit.samples import GI, MI, daemon, node, pod
from tests.unit.store.support import run, unpacked

FILLING = STAGED.with_name("five-to-fifty-pods.rec")


def with_pods(count, cpu=0.05):
    """A pod costs the runtime 6Mi and 1m, and the kernel 1Mi."""
    return [
        daemon("containerd.service", cpu + count / 1000, (100 + 6 * count) * MI),
        daemon("kernel", 0.02, (80 + count) * MI),
        *(pod(f"idle-{number}") for number in range(count)),
    ]


def holding(*counts, **fields):
    info = node(**BARE | {"max_pods": 110} | fields)
    return demand(*(with_pods(count) for count in counts for _ in range(4)), info=info)


def test_on_a_real_node_the_advice_from_5_pods_covers_the_daemons_with_50():
    recorded = unpacked(FILLING.read_bytes())
    reports = list(Timeline().reports(recorded))
    scaled = next(each.time for each in reports if each.pod_count() > 5)
    early = advice(tallied([each for each in recorded if each.time < scaled]))
    assert (early.pods_seen, early.max_pods) == (5, 50)
    for which in ("kube", "system"):
        peak = max(r.slices[which].memory.used for r in reports if r.pod_count() == 50)
        assert early.evidence[which]["memory"].peak * 1.25 < peak, "the margin alone is too little"
        assert peak < early.recommended.reserved(which).memory < 2 * peak


@pytest.mark.parametrize("nodes", [[(5, 15, 30)], [(5,), (30,)]], ids=["over-time", "across-nodes"])
def test_a_pods_cost_is_measured_where_their_number_varies(nodes):
    got = advice(*(holding(*counts) for counts in nodes), margin=0)
    assert got.recommended.kube_reserved.memory == 760 * MI
    assert 0.16 <= got.recommended.kube_reserved.cpu < 0.18
    assert got.recommended.system_reserved.memory == 190 * MI
    assert "at 6Mi each (measured)" in text.render(got)


@pytest.mark.parametrize("counts", [(5,), (3, 5, 7), (80, 90)])
def test_where_it_hardly_varies_the_assumed_cost_errs_high(counts):
    got = advice(holding(*counts), margin=0)
    assert 760 * MI < got.recommended.kube_reserved.memory < 2 * 760 * MI
    assert "each (assumed)" in text.render(got)


def test_a_full_node_gets_nothing_added():
    assert advice(holding(30, max_pods=30), margin=0).recommended.kube_reserved.memory == 280 * MI


@pytest.mark.parametrize(("now", "then"), [(0, 0.1), (0.2, 0.2), (2, 0.22)])
def test_cpu_is_lowered_only_as_far_as_is_safe_at_any_cost_of_a_pod(now, then):
    got = advice(holding(50, kube=(now, 0)), margin=0)
    assert got.recommended.kube_reserved.cpu == then
    assert got.not_lowered == (("cpu",) if now else ())


def test_without_the_number_of_pods_nothing_is_lowered():
    scraped = holding(5, kube=(0.5, GI))
    scraped.pod_count = Level()
    got = advice(scraped)
    assert got.recommended.kube_reserved == Resources(0.5, GI)
    assert "can need more: CPU and memory" in text.render(got)


def test_a_node_that_is_too_small_for_its_max_pods_is_told_how_many_fit():
    small = holding(5, memory=2 * GI)
    told = text.refusal(advice(small))
    most = int(re.search(r"--max-pods (\d+)", told)[1])
    got = advice(small, max_pods=most)
    assert got.settings["maxPods"] == most
    assert got.allocatable["memory"].allocatable >= GI / 2
    assert not advice(small, max_pods=most + 2).confident


def test_a_refusal_for_cpu_blames_no_daemons_memory():
    got = advice(demand(*[with_pods(1, cpu=1.3)] * 3, info=node(cpu=2, **BARE)))
    assert (got.refusal, got.settings) == ("too-large", {})
    assert "left 348m of the node's 2000m of CPU" in text.refusal(got)
    assert "memory" not in text.refusal(got)


def test_a_refusal_does_not_name_a_leak_that_was_left_out():
    recorded = unpacked(STAGED.read_bytes())
    unsized = [replace(each, node=replace(each.node, max_pods=None)) for each in recorded]
    got = advice(tallied(unsized), margin=9)
    assert "memory" in [each.resource for each in got.no_room]
    assert [each.name for each in got.exclusions] == ["logshipper.service"]
    assert "held the most memory" in text.refusal(got)
    assert "logshipper" not in text.refusal(got)


def test_a_node_that_has_even_less_room_today_still_gets_advice():
    got = advice(demand(*[with_pods(1, cpu=1.3)] * 3, info=node(cpu=2, kube=(1.65, GI))))
    assert got.allocatable["cpu"].change > 0


def test_the_staged_node_keeps_room_for_its_110_pods():
    output = run("recommend", STAGED, "--min-duration=1m", "-o", "json").stdout
    (group,) = json.loads(output)["groups"]
    assert group["recommended"]["kube_reserved"]["memory"] > 110 * 7 * MI
    assert "Sized for 110 pods (--max-pods); up to 6 were seen." in group["notes"]
