"""The alert rules: under promtool, against their runbook, and in a running Prometheus."""

import re

import pytest
import yaml

from tests.integration.alert_cases import CASES, Case, Fired, agent, series, until
from tests.integration.promql import exported, labels_of
from tests.integration.troubled_node import BUILDS, ROGUE, watched
from tests.testbed import CHART, REPOSITORY
from tests.testbed.prerequisites import require_programs
from tests.testbed.shell import run

FILE = CHART / "files/alerts.yaml"
RULES = [rule for group in yaml.safe_load(FILE.read_text())["groups"] for rule in group["rules"]]
ALERTS = {rule["alert"]: rule for rule in reversed(RULES) if "alert" in rule}
RUNBOOK = (REPOSITORY / "docs/runbook.md").read_text()


def expectation(case, name, fired):
    rule = ALERTS[f"Allocwatch{name}"]
    alerts = [
        {
            "exp_labels": rule["labels"] | each.labels,
            "exp_annotations": rule["annotations"]
            | {"summary": each.summary}
            | ({"description": each.description} if each.description else {}),
        }
        for each in fired
    ]
    return {
        "alertname": rule["alert"],
        "eval_time": f"{case.minute * 60:.0f}s",
        "exp_alerts": alerts,
    }


def check(case, folder):
    require_programs("promtool")
    test = {
        "interval": "30s",
        "input_series": case.series,
        "alert_rule_test": [expectation(case, *each) for each in case.expected.items()],
    }
    suite = {"rule_files": [str(FILE)], "evaluation_interval": "30s", "tests": [test]}
    (folder / "case.yaml").write_text(yaml.safe_dump(suite))
    assert "SUCCESS" in run("promtool", "test", "rules", folder / "case.yaml")


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_promtool(case, tmp_path):
    check(case, tmp_path)


def in_cluster(name, inputs):
    """The same nodes in another cluster, whose pods are in a namespace of the cluster's name."""
    label = f'{{cluster="{name}",'
    return [
        each | {"series": each["series"].replace("shop", name).replace("{", label, 1)}
        for each in inputs
    ]


def fired_in(name, fired):
    def own(text):
        return text and text.replace("shop", name)

    labels = {key: own(value) for key, value in fired.labels.items()} | {"cluster": name}
    return Fired(own(fired.summary), labels, own(fired.description))


@pytest.mark.parametrize(
    "case",
    [c for c in CASES if any(c.expected.values()) and not c.expected.get("NoAgents")],
    ids=lambda case: case.name,
)
def test_clusters_with_the_same_node_names_do_not_mix(case, tmp_path):
    """Two have the same trouble with other pods, and a third is healthy."""
    troubled = ("east", "west")
    inputs = [each for name in troubled for each in in_cluster(name, case.series)]
    expected = {
        alert: [fired_in(name, each) for name in troubled for each in fired]
        for alert, fired in case.expected.items()
    }
    check(Case(case.name, inputs + in_cluster("calm", agent()), expected, case.minute), tmp_path)


@pytest.mark.parametrize("others", [[], in_cluster("west", agent())], ids=["alone", "one of two"])
def test_a_cluster_that_loses_every_agent_is_one_alert(others, tmp_path):
    gone = in_cluster("east", [series("up", until(2, 1))])
    text = "Prometheus has no target in the job allocwatch for east."
    fired = Fired(text, {"cluster": "east", "job": "allocwatch"})
    check(Case("", gone + others, {"NoAgents": [fired]}, 20), tmp_path)


def test_every_grouping_join_and_look_up_keeps_the_cluster():
    for rule in RULES:
        kept = re.findall(r"\b(?:by|on) \(([^)]*)\)", rule["expr"])
        # absent() has no cluster to keep.
        lacking = [each for each in kept if "cluster" not in each.split(", ")]
        assert lacking == ["job"] * ("absent(" in rule["expr"]), rule
        assert not re.search(r"\b(sum|avg|min|max|count|group|topk) ?\(", rule["expr"]), rule
        for text in rule.get("annotations", {}).values():
            for query, values in re.findall(r'printf "([^"]*allocwatch[^"]*)" ([^|]+)', text):
                assert "{cluster=%q" in query, query
                assert values.startswith('(or $labels.cluster "")'), query
                assert values.count("$labels.pool") == values.count('(or $labels.pool "")'), query


@pytest.mark.parametrize("name", ALERTS)
def test_an_alert_has_a_firing_and_a_quiet_case(name):
    short = name.removeprefix("Allocwatch")
    assert {bool(c.expected[short]) for c in CASES if short in c.expected} == {True, False}


@pytest.mark.parametrize("name", ALERTS)
def test_the_runbook_has_an_alerts_section_severity_and_duration(name):
    rule, anchor = ALERTS[name], f"#{name.lower()}"
    assert rule["annotations"]["runbook"] == f"docs/runbook.md{anchor}"
    kind = {"critical": "page", "warning": "ticket"}[rule["labels"]["severity"]]
    assert f"| [{name}]({anchor}) | {kind} | {rule['for']} |" in RUNBOOK
    section = RUNBOOK.partition(f"\n### {name}\n")[2].partition("\n#")[0]
    assert re.findall(r"^\*\*(\w+)", section, re.MULTILINE) == ["Means", "Run", "Change"]


def test_the_runbook_has_no_other_alert():
    assert set(re.findall(r"Allocwatch[A-Z]\w+", RUNBOOK)) == set(ALERTS)


def test_rules_use_only_exported_series_and_those_recorded_before_them():
    known = exported() | {"ALERTS": {"alertname", "alertstate", "severity", "node", "since"}}
    known = {name: labels | {"cluster"} for name, labels in known.items()}
    for rule in RULES:
        if name := rule.get("record"):
            known.setdefault(name, set())  # it may hold its own last value
        labels = labels_of(rule["expr"], known) | set(rule.get("labels", ()))
        if name:
            known[name] = labels
        for text in rule.get("annotations", {}).values():
            assert set(re.findall(r"\$labels\.(\w+)", text)) <= labels
            queries = re.findall(r'printf "([^"]*allocwatch[^"]*)"', text)
            looked_up = {label for query in queries for label in labels_of(query, known)}
            assert set(re.findall(r"\.Labels\.(\w+)", text)) <= looked_up


def test_a_text_looks_up_nothing_that_vmalert_has_later_than_the_alert_itself():
    """It reads a recorded series back from the store, so each rule in a chain comes later."""
    depths = {}

    def depth(text):
        return max((depths.get(name, 0) for name in re.findall(r"[\w:]+", text)), default=0)

    for rule in RULES:
        if name := rule.get("record"):
            depths[name] = depth(rule["expr"].replace(name, "")) + 1
        # One that has waited for minutes has outlasted that.
        elif rule["for"] in ("0s", "30s", "1m"):
            assert depth(" ".join(rule["annotations"].values())) <= depth(rule["expr"]), rule


@pytest.mark.parametrize(
    ("query", "complaint"),
    [
        ("allocwatch_infos", "no metric"),
        ('allocwatch_info{slice="kube"}', "has no label"),
        ("sum by (node, pod) (allocwatch_info)", "no label"),
        ('label_replace(allocwatch_info, "a", "$1", "zone", "(.*)")', "no label"),
    ],
)
def test_the_check_of_names_can_fail(query, complaint):
    with pytest.raises(AssertionError, match=complaint):
        labels_of(query, exported())


@pytest.mark.parametrize("build", BUILDS)
def test_a_running_prometheus_names_the_culprits_in_the_agents_own_metrics(build, tmp_path):
    with watched(build, tmp_path) as api:
        rules = [rule for group in api("rules")["groups"] for rule in group["rules"]]
    assert [rule.get("lastError", rule["health"]) for rule in rules] == ["ok"] * len(RULES)
    active = {r["name"].removeprefix("Allocwatch"): r["alerts"] for r in rules if r.get("alerts")}
    expected = {
        "NodeOOM": "Killed: shop/web. Suspect: shop/leak.",
        "DaemonKilled": "kubelet.service was OOM-killed at its own memory limit.",
        "KubeletDown": "The runtime (containerd.service) is down.",
        "Stalled": "times slower, waiting for disk vda. Culprit: shop/hog.",
        "PodsOverAllocatableMemory": "Largest part: shop/hog.",
        "KubeletStalled": "waiting for a CPU. Culprit: shop/hog.",
        "KubeletStarved": "waiting for a CPU. Culprit: shop/hog.",
        "PodsStarved": "shop/web on node1 runs ",
        "DaemonsOverReservation": f"of pool m6i.xlarge. Largest part: {ROGUE}.",
        "AuditFinding": "kubepods-drift on 1 node(s)",
        "PodsOverAllocatableStorage": "Largest part: shop/hog.",
        "FilesystemRunningOut": "shop/hog holds",
        "PIDsRunningOut": "shop/hog holds 90%",
        "AgentDegraded": "1 node(s): api-pods",
        "AgentLosingData": "delay_insert",
    }
    assert active.keys() == expected.keys()
    for name, words in expected.items():
        for alert in active[name]:
            assert words in alert["annotations"]["summary"]
            assert "error expanding" not in alert["annotations"]["description"]
            assert not {"pod", "namespace", "job", "instance"} & alert["labels"].keys()
    firing = {name for name, alerts in active.items() if alerts[0]["state"] == "firing"}
    assert firing == {"NodeOOM", "DaemonKilled"}


@pytest.mark.parametrize("build", BUILDS)
def test_before_any_kill_a_running_prometheus_gives_the_time_left(build, tmp_path):
    with watched(build, tmp_path, kills=False) as api:
        alerts = api("alerts")["alerts"]
    (alert,) = (a for a in alerts if a["labels"]["alertname"] == "AllocwatchMemoryRunningOut")
    told = r"node1 has .*B of memory left, enough for \d+ s; .* Suspect: shop/leak\."
    assert re.fullmatch(told, alert["annotations"]["summary"])
