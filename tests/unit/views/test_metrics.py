from pathlib import Path

import pytest
from msgspec import structs
from prometheus_client.parser import text_string_to_metric_families

from allocwatch.agent.state import State
from allocwatch.model.budgets.node import Filesystem, NodeInfo, Resources
from allocwatch.model.judging.causes import HARM_CAUSES
from allocwatch.model.samples.incident import Incident
from allocwatch.model.samples.naming import process_of
from allocwatch.model.samples.sample import Blocked, Machine, Waits
from allocwatch.model.timeline import Timeline
from allocwatch.model.totals.ledger import Ledger, advance
from allocwatch.views.metrics.exposition import exposition, reference
from allocwatch.views.metrics.scrape import MAX_PAIRS, Scrape
from tests.unit.samples import GI, MI, START, daemon, node, pod, samples
from tests.unit.views.verdicts import KUBELET, LEAK, culprit, grew, harm, judged, replica

OVERRUN = "consumer_cpu_overrun_core_seconds_total"


def scrape(*intervals, level="default", **options):
    timeline, series = Timeline(), samples(*intervals, **options)
    *_, report = timeline.reports(series)
    return parsed(exposition(Scrape(series[-1], report, timeline.ledger, level)))


def parsed(body):
    return [s for family in text_string_to_metric_families(body.decode()) for s in family.samples]


def scrape_of(report):
    return parsed(exposition(Scrape(samples([])[-1], report, advance(Ledger(), report), "default")))


def values(series, name, label):
    return {s.labels.get(label): s.value for s in series if s.name == f"allocwatch_{name}"}


def kill(victim, scope):
    return Incident(
        kind="oom", time=START + 1, scope=scope, victims=(process_of(victim.who, 7, "x"),)
    )


def test_oom_counters_exist_at_zero():
    assert values(scrape([pod("a")]), "oom_kills_total", "slice") == dict.fromkeys(
        ("kubepods", "kube", "system", "unknown"), 0
    )


def test_an_overrun_between_two_scrapes_is_kept_and_so_is_a_dead_pod():
    series = scrape([pod("brief", 4.5), pod("calm")], [pod("calm")], seconds=5)
    assert values(series, "slice_cpu_overrun_cores", "slice")["kubepods"] == 0
    assert values(series, "slice_cpu_overrun_core_seconds_total", "slice")["kubepods"] == 5
    assert values(series, "consumer_cpu_overrun_core_seconds_total", "consumer") == {"brief": 5}


def test_each_scraper_sees_a_pods_first_overrun_as_an_increase():
    state, timeline, seen = State(5, "default"), Timeline(), {"a": [], "b": []}
    for sample in samples([pod("hog")], [pod("hog", 4.5)], [pod("hog")], seconds=5):
        state.publish(sample, report := timeline.push(sample), timeline.ledger)
        for scraper in seen if report else ():
            series = parsed(state.metrics(scraper))
            seen[scraper].append(values(series, OVERRUN, "consumer").get("hog"))
    assert seen == {"a": [None, 0, 5], "b": [None, 0, 5]}
    assert values(parsed(state.metrics("stranger")), OVERRUN, "consumer") == {"hog": 5}


def test_a_pod_that_gets_its_series_back_does_not_count_its_past_again():
    state, timeline, seen = State(5, "default"), Timeline(), []
    over, calm = [pod("hog", 4.5)], [pod("hog")]
    for sample in samples(over, calm, calm, over, calm, seconds=400):
        state.publish(sample, report := timeline.push(sample), timeline.ledger)
        if report:
            seen.append(values(parsed(state.metrics()), OVERRUN, "consumer").get("hog"))
    assert seen == [400, 400, None, 400, 800]


def test_a_workload_that_is_gone_is_still_the_culprit_by_its_name():
    blamed = culprit(replica(0), pods=3)
    series = scrape_of(judged(harms=(harm(KUBELET, "disk", culprit=blamed, at="vda"),)))
    assert values(series, "consumer_harm_ratio", "culprit") == {"Deployment batch/cruncher": 0.9}
    assert values(series, "harm_seconds_total", "cause") == dict.fromkeys(HARM_CAUSES, 0) | {
        "disk": 1
    }


def test_a_crowd_of_one_cause_does_not_hide_another():
    crowd = [harm(pod(f"p{n}"), "memory") for n in range(50)]
    series = scrape_of(judged(harms=(*crowd, harm(pod("a"), "disk"))))
    assert set(values(series, "consumer_harm_ratio", "cause")) == {"memory", "disk"}


@pytest.mark.parametrize("estimated", [False, True])
def test_the_suspect_is_the_agents_and_never_an_estimate(estimated):
    suspect = grew(LEAK, estimated=estimated)
    incident = structs.replace(kill(pod("cache"), "kubepods"), suspect=suspect)
    series = scrape_of(judged(incidents=(incident,), machine={"memory_suspect": suspect}))
    for metric in ("consumer_last_suspect_timestamp_seconds", "node_memory_suspect_bytes"):
        assert list(values(series, metric, "suspect")) == ([] if estimated else ["batch/leak"])


def test_three_seconds_of_starvation_count_as_three():
    hog, calm = pod("hog", 3.9), daemon("kubelet.service", 0.05)
    starved = daemon("kubelet.service", 0.05, behind={"pod/uid-hog": 0.5})
    series = scrape(*[[starved, hog]] * 3, *[[calm, hog]] * 15)
    counted = values(series, "consumer_cpu_starved_seconds_total", "consumer")
    assert counted["kubelet.service"] == pytest.approx(3)


def test_inodes_are_given_for_each_filesystem_with_no_threshold():
    images = Filesystem(GI, 0, GI, inodes=100, inodes_free=3)
    nodefs = Filesystem(GI, 0, GI, inodes=100, inodes_free=50, images=images)
    series = scrape([pod("a")], machine=Machine(filesystem=nodefs))
    free = values(series, "node_filesystem_inodes_free_ratio", "filesystem")
    assert free == {"nodefs": 0.5, "imagefs": 0.03}


def test_level_pods_gives_every_pod_series():
    series = scrape([pod("a", 1), pod("b", 1)], level="pods")
    assert values(series, "consumer_cpu_usage_seconds_total", "consumer") == {"a": 1, "b": 1}


def test_an_unknown_budget_has_no_series():
    names = {s.name for s in scrape([pod("a", 9)], info=NodeInfo())}
    assert "allocwatch_slice_cpu_usage_seconds_total" in names
    assert not [name for name in names if "overrun" in name or "budget" in name]


@pytest.mark.parametrize(("estimated", "by"), [(False, "hog"), (True, None)])
def test_an_estimate_never_names_a_culprit(estimated, by):
    kubelet = daemon("kubelet.service", 0.05, behind={"pod/uid-hog": 0.5})
    series = scrape(*[[kubelet, pod("hog", 4, estimated=estimated)]] * 3)
    assert values(series, "consumer_cpu_starved_ratio", "by") == {by: 0.5}
    assert values(series, "consumer_harm_ratio", "culprit") == {by and "default/hog": 0.5}
    assert values(series, "consumer_request_estimated", "consumer") == (
        {"hog": 1} if estimated else {}
    )


@pytest.mark.parametrize(
    ("metric", "use"),
    [
        ("node_memory_grower_bytes", {"memory": GI}),
        ("consumer_storage_used_bytes", {"storage": GI}),
        ("consumer_tasks", {"pids": 900}),
    ],
)
def test_an_estimate_is_flagged_for_a_pod_that_stands_out_with_no_overrun(metric, use):
    series = scrape([pod("a", estimated=True)], [pod("a", estimated=True, **use)])
    assert list(values(series, metric, "consumer")) == ["a"]
    assert values(series, "consumer_request_estimated", "consumer") == {"a": 1}


def test_a_dead_pod_stays_marked_as_estimated_while_it_has_counters():
    series = scrape([pod("hog", 4, estimated=True)], [pod("calm")])
    assert values(series, "consumer_request_estimated", "consumer") == {"hog": 1}


def test_incidents_that_cannot_be_seen_have_no_series():
    series = scrape([pod("a", waited=None, estimated=True)], source="cgroupfs")
    counted = [s.labels for s in series if s.name == "allocwatch_incidents_total"]
    assert [(labels["kind"], labels["scope"]) for labels in counted] == [("oom", "unknown")]


def test_a_storm_of_small_kills_does_not_hide_the_one_that_pages():
    incidents = (
        kill(pod("cache"), "kubepods"),
        *(kill(pod(f"p{n}"), "container") for n in range(400)),
    )
    series = scrape([pod("a")], incidents=incidents)
    assert values(series, "consumer_last_kill_timestamp_seconds", "consumer")["cache"] == START + 1
    assert values(series, "oom_kills_total", "slice")["kubepods"] == 401


def test_a_hostile_name_stays_one_label_value():
    series = scrape([daemon('a"} 1\n\x1b[2J\\', 1)])
    assert values(series, "consumer_cpu_usage_seconds_total", "consumer") == {
        'a"} 1\\n\\x1b[2J\\': 1
    }


def worst_node(pods):
    """Everyone is over, starved or killed."""
    behind = {f"pod/uid-p{n}": 0.2 for n in range(5)}
    extra = {"pids": 50, "behind": behind, "blocked": Blocked(reclaim_us=10**5, io_us=10**5)}
    waits = Waits((1,) * 7, 1)
    everyone = [
        *(
            pod(f"p{n}", 0.1, 200 * MI, (0.2 * (n % 2), MI), storage=GI, **extra)
            for n in range(pods)
        ),
        *(daemon(f"d{n}.service", 0.1, 200 * MI, **extra) for n in range(60)),
        *(
            daemon(n, 0.1, GI, waits=waits, **extra)
            for n in ("kubelet.service", "containerd.service")
        ),
    ]
    info = node()
    info = structs.replace(info, allocatable=Resources(3.5, 6 * GI, GI, 100))
    return everyone, {"info": info, "incidents": tuple(kill(each, "node") for each in everyone)}


def test_series_are_bounded():
    everyone, options = worst_node(110)
    default, full = (
        scrape(*[everyone] * 3, **options),
        scrape(*[everyone] * 3, level="pods", **options),
    )
    for name in ("harm_ratio", "harm_factor", "slowdown_factor"):
        assert sum(s.name == f"allocwatch_consumer_{name}" for s in default) == MAX_PAIRS
    # A live node also has those of the machine, the audit and the losses.
    assert len(default) <= 600 - 75
    assert len(full) - len(default) <= 25 * 110
    assert not {"pod", "namespace", "pid", "uid"} & {label for s in full for label in s.labels}


def test_the_reference_in_the_docs_is_current():
    docs = Path(__file__).parents[3] / "docs/reference/metrics.md"
    assert docs.read_text().endswith(reference()), "run: make docs"
