"""`nodes --prometheus` against a real Prometheus, backfilled with what the agent exports."""

import json
import time

import pytest

from allocwatch.model.budgets.node import Finding, NodeInfo
from allocwatch.model.samples.incident import Incident
from allocwatch.model.samples.naming import process_of
from allocwatch.model.samples.sample import Machine, Outage
from tests.integration.test_recommend_prometheus import prometheus
from tests.testbed.simulated_fleet import CALM, HURT, backfill, metrics
from tests.unit.samples import GI, MI, pod
from tests.unit.store.support import NASTY, is_plain, refusal, run

WARNING = Finding(id="cpu-weight-mismatch", severity="warning", message="", fix="")
SLOWED = [
    pod("shop/web", 0.2, request=(0.05, GI), behind={"pod/uid-hog": 0.8}),
    pod("batch/hog", 3.7),
]
HINT = Finding(id="cpu-not-capped", severity="info", message="", fix="")


def oom(scope):
    victims = (process_of(CALM[1].who, 7, "java"),)
    return {"incidents": (Incident(kind="oom", time=time.time(), scope=scope, victims=victims),)}


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prometheus")
    down = Outage(role="kubelet", name="kubelet.service", state="down", since=0)
    prod = [
        metrics(CALM, "calm", findings=(WARNING, HINT)),
        metrics(CALM, "own-limit", **oom("container")),
        metrics(CALM, "shared-limit", **oom("kubepods")),
        metrics(HURT, "hurt"),
        metrics(CALM, "down", outages=(down,)),
        metrics(CALM, "full", machine=Machine(memory_total=8 * GI, memory_available=90 * MI)),
        metrics([pod("a/b", 3.9)], "borrowing"),
        metrics(SLOWED, "unowed"),
        metrics(CALM, "stalled", age=600),
        metrics(CALM, "blind", node=NodeInfo(name="blind")),
        b'up{job="allocwatch",instance="unreachable"} 0\n',
    ]
    backfill(folder, [*(("prod", each) for each in prod), ("test", metrics(CALM, NASTY))])
    with prometheus(folder) as (url, ca):
        yield "nodes", "--prometheus", url, "--ca-file", ca


def test_each_kind_of_trouble_has_its_verdict_and_rank(options):
    done = run(*options, "--matchers", 'cluster="prod"')
    rows = [" ".join(row.split()) for row in done.stdout.splitlines()[1:]]
    assert rows.pop(4).startswith("stalled silent ? ? ? it last measured 6")
    assert rows == [
        "down outage ? 0 0 the kubelet is down",
        "hurt harm ? 0 0 shop/checkout runs 9.0 times slower, waiting for a CPU, culprit "
        "Deployment batch/cruncher",
        "shared-limit killed ? 1 0 shop/web-0 was OOM-killed",
        "full low-memory 90Mi 0 0 memory is low",
        "unreachable silent ? ? ? Prometheus cannot scrape it",
        "unowed slowed ? 0 0 shop/web runs at least 5.0 times slower, waiting for a CPU behind "
        "batch/hog",
        "borrowing over ? 0 0 pods are over by 0.40 cores",
        "blind unknown ? 0 0 no budget is known",
        "own-limit ok ? 1 0 shop/web-0 was OOM-killed at its own limit",
        "calm ok ? 0 1",
    ]
    assert done.stderr.startswith("11 nodes: 1 outage, 1 harm, 1 killed, 1 low-memory, 2 silent")


def test_several_clusters_are_told_apart_and_names_stay_text(options):
    names = [row["node"] for row in json.loads(run(*options, "-ojson").stdout)["nodes"]]
    assert (names[0], names[-1][:5], len(names)) == ("prod/down", "test/", 12)
    assert is_plain(run(*options).stdout)


def test_no_series_is_no_healthy_fleet(options):
    assert "has no allocwatch metrics now" in refusal(*options, "--matchers", 'cluster="none"')
