import json

from allocwatch.model.budgets.node import NodeInfo
from allocwatch.model.samples.incident import Incident
from allocwatch.model.samples.naming import process_of
from allocwatch.views.json_lines import report_line
from allocwatch.views.stream import Notes, render
from allocwatch.views.verdict import verdict
from tests.unit.samples import MI, START, daemon, node, pod, report_of, reports

HOSTILE = "\x1b[2J\x9b\x7f\u202e\n[red]\"'<b>"


def oom(victim, trigger, **fields):
    return Incident(
        kind="oom",
        time=START + 0.5,
        victims=(process_of(victim.who, 7, victim.who.name),),
        trigger=process_of(trigger.who, 8, "hog"),
        **fields,
    )


def lasting(*usages):
    return reports(*[usages] * 3)[-1]


def test_the_verdict_names_who_is_over_and_whom_it_hurt():
    kubelet = daemon("kubelet.service", 0.05, behind={"pod/uid-batch": 0.18})
    assert verdict(lasting(pod("shop/batch", 4.77), kubelet)) == (
        "kubelet.service runs 4.6 times slower: it waits 180 ms/s for a CPU behind shop/batch. "
        "Pods are 1.27 cores over Allocatable: shop/batch."
    )


def test_the_verdict_claims_no_more_than_is_known():
    assert "No budget is known" in verdict(report_of(pod("a", 9), info=NodeInfo()))
    assert "borrowed" not in verdict(report_of(pod("a", 9, waited=None), source="cgroupfs"))
    waiting = pod("web", 0.1, request=(1, 0), behind={"pod/uid-a": 0.5})
    assert "borrowed" not in verdict(lasting(pod("a", 9), waiting))
    assert "(request estimated)" in verdict(report_of(pod("a", 9, estimated=True)))
    assert "none reserved" in verdict(
        report_of(daemon("a", 1), info=node(kube=(0, 0), system=(0, 0)))
    )


def test_incidents_come_first_then_slices_then_who_is_over():
    cache, importer = pod("shop/cache", 0.1), pod("shop/import", 4)
    text = render(report_of(cache, importer, incidents=(oom(cache, importer, scope="kubepods"),)))
    expected = [
        "OOM at the kubepods limit: killed cache (pid 7) in shop/cache",
        "memory asked for by hog (pid 8) in shop/import",
        "kubepods     4.10     3.50     0.60  borrowing",
        "cpu          4.00     0.00     0.60  shop/import (kubepods)",
    ]
    assert sorted(expected, key=text.index) == expected
    assert max(map(len, text.splitlines())) <= 80


def test_a_hostile_name_stays_text():
    rogue = daemon(HOSTILE, 3)
    result = report_of(rogue, incidents=(oom(rogue, rogue, scope="slice", cgroup=HOSTILE),))
    assert all(line.isprintable() for line in render(result).split("\n"))
    line = report_line(result)
    assert line.isprintable()
    assert json.loads(line)["consumers"][0]["name"] == HOSTILE


def test_json_has_the_fields_of_the_contract():
    kubelet = daemon("kubelet.service", 0.1)
    found = json.loads(
        report_line(report_of(pod("stress", 4, behind={kubelet.who.key: 0.1}), kubelet))
    )
    assert (found["time"], found["interval"], found["source"], found["incidents"]) == (
        START + 1,
        1,
        "bpf",
        [],
    )
    assert list(found["slices"]["kube"]) == ["cpu", "memory", "ephemeral-storage", "pid"]
    stress = found["consumers"][0]
    identity = {"slice": "kubepods", "kind": "pod", "namespace": "default", "uid": "uid-stress"}
    assert identity.items() <= stress.items()
    cpu = {"used": 4, "request": 0, "overrun": 0.5, "waited": 0.1, "throttled": 0}
    assert cpu.items() <= stress["cpu"].items()
    delay = {
        "slice": "kube",
        "name": "kubelet.service",
        "namespace": None,
        "uid": None,
        "waited": 0.1,
    }
    assert delay.items() <= stress["cpu"]["delayed_by"][0].items()


def test_losses_are_shown_once_and_again_when_they_grow():
    notes = Notes()
    said = [notes.new(report_of(pod("a"), losses={"kill_event": n})) for n in (0, 2, 2, 3)]
    assert [len(each) for each in said] == [0, 1, 0, 1]
    assert "2 kill_event" in said[1][0]


def test_a_small_pod_that_tips_an_overrun_is_told_beside_the_large_one():
    intervals = [[pod("large", memory=6000 * MI), pod("small", memory=n * MI)] for n in (10, 70)]
    assert verdict(reports(*intervals)[-1]) == (
        "Pods are 26Mi of memory over Allocatable: default/large. "
        "Growing fastest: default/small, +60Mi."
    )
