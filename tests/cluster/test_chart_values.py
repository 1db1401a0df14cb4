"""The values that a platform review asks for. These need helm, but no VM."""

import json
import re
import shutil

import pytest
import yaml

from tests.cluster.test_chart import container, pod_spec, render
from tests.testbed import CHART, REPOSITORY
from tests.testbed.shell import CommandError, run
from tests.testbed.tools import tool

RELEASED = sorted(REPOSITORY.glob("tests/fixtures/releases/*/chart.tgz"))
RULES = "prometheusRule.enabled=true"


def objects(*arguments, chart=CHART):
    text = run(tool("helm"), "template", "aw", chart, "--namespace=ops", *arguments)
    return [each for each in yaml.safe_load_all(text) if each]


def alerts(*settings):
    groups = render(RULES, *settings)["PrometheusRule"]["spec"]["groups"]
    return [rule for group in groups for rule in group["rules"] if "alert" in rule]


@pytest.mark.parametrize("released", RELEASED, ids=lambda chart: chart.parent.name)
def test_a_releases_values_install_alone_as_with_reuse_values(released, tmp_path):
    values = tmp_path / "values.yaml"
    values.write_text(run(tool("helm"), "show", "values", released))
    everything = f"--set=podMonitor.enabled=true,{RULES},dashboard.enabled=true"
    kinds = {each["kind"] for each in objects(f"--values={values}", everything)}
    assert {"DaemonSet", "PodMonitor", "PrometheusRule"} <= kinds
    chart = shutil.copytree(CHART, tmp_path / "chart")
    shutil.copy(values, chart / "values.yaml")
    assert {each["kind"] for each in objects(everything, chart=chart)} == kinds


@pytest.mark.parametrize(
    ("setting", "named"),
    [
        ("metricLevel=pods", "metricLevel"),
        ("podMonitor.enable=true", "enable"),
        ("image.digest=abc", "digest"),
        ("history.size=null", "size"),
        ("prometheusRule.clusterLabel=a.b", "clusterLabel"),
        ("viewer.subjects[0].name=oncall", "kind"),
        ("prometheusRule.alerts.AllocwatchStalled.for=soon", "for"),
        ("prometheusRule.alerts.Stalled.enabled=false", "Stalled: there is no such alert"),
        ("prometheusRule.alertLabels.severity=info", "one leak is one page"),
    ],
)
def test_a_mistyped_value_is_refused_by_name(setting, named):
    with pytest.raises(CommandError) as refusal:
        render(RULES, setting)
    assert named in str(refusal.value).partition("\n")[2]


def test_the_security_page_lists_every_kind_that_the_chart_creates():
    templates = "".join(each.read_text() for each in (CHART / "templates").glob("*.yaml"))
    viewer = objects('--set-json=viewer.subjects=[{"kind": "Group", "name": "oncall"}]')
    kinds = {*re.findall(r"(?m)^kind: (\w+)$", templates), *(each["kind"] for each in viewer)}
    page = (REPOSITORY / "docs/security.md").read_text()
    section = page.partition("\n## What the chart creates\n")[2].partition("\n#")[0]
    assert set(re.findall(r"`([A-Z][a-z]\w+)`", section)) == kinds


def test_a_digest_takes_the_place_of_the_tag():
    digest = "sha256:" + "a" * 64
    assert container(render(f"image.digest={digest}"))["image"] == f"allocwatch@{digest}"


def test_a_security_context_replaces_only_its_own_keys():
    given = ("securityContext.readOnlyRootFilesystem=false", "podSecurityContext.runAsGroup=5")
    made = render(*given)
    assert container(made)["securityContext"] == {
        "privileged": True,
        "runAsUser": 0,
        "readOnlyRootFilesystem": False,
    }
    assert pod_spec(made)["securityContext"] == {"runAsGroup": 5}


def test_without_privileged_it_has_the_documented_capabilities_and_the_scc_allows_only_those():
    made = render("securityContext.privileged=false", "openshift.scc=true")
    context, constraints = container(made)["securityContext"], made["SecurityContextConstraints"]
    assert context["privileged"] is constraints["allowPrivilegedContainer"] is False
    assert context["allowPrivilegeEscalation"] is constraints["allowPrivilegeEscalation"] is False
    page = (REPOSITORY / "docs/security.md").read_text()
    section = page.partition("\n## Without `privileged`\n")[2].partition("\n#")[0]
    documented = re.findall(r"^\| `CAP_(\w+)`", section, re.MULTILINE)
    assert context["capabilities"] == {"drop": ["ALL"], "add": documented}
    assert constraints["allowedCapabilities"] == documented


@pytest.mark.parametrize(("version", "known"), [("1.29.4", False), ("1.30.0", True)])
def test_the_apparmor_field_is_given_only_to_clusters_that_know_it(version, known):
    made = render("securityContext.privileged=false", version=version)
    assert ("appArmorProfile" in container(made)["securityContext"]) is known


def test_another_label_can_tell_clusters_apart():
    text = json.dumps(render(RULES, "prometheusRule.clusterLabel=k8s_site")["PrometheusRule"])
    assert "cluster" not in text
    assert text.replace("k8s_site", "cluster") == json.dumps(render(RULES)["PrometheusRule"])


def test_relabelings_follow_the_one_that_the_alerts_need():
    given = ("relabelings[0].targetLabel=cluster", "metricRelabelings[0].action=drop")
    made = render(*(f"podMonitor.{each}" for each in ("enabled=true", *given)))
    (endpoint,) = made["PodMonitor"]["spec"]["podMetricsEndpoints"]
    assert [each["targetLabel"] for each in endpoint["relabelings"]] == ["instance", "cluster"]
    assert endpoint["metricRelabelings"] == [{"action": "drop"}]


def test_every_alert_links_to_its_section_and_takes_common_labels():
    url = "https://wiki.example/alerts.md"
    made = alerts(f"prometheusRule.runbookUrl={url}", "prometheusRule.alertLabels.team=infra")
    assert len(made) == len(alerts())
    for rule in made:
        assert rule["annotations"]["runbook_url"] == f"{url}#{rule['alert'].lower()}"
        assert rule["labels"]["team"] == "infra"
        assert rule["labels"]["severity"]


def test_one_alert_can_be_switched_off_and_another_tuned():
    given = ("NodeOOM.enabled=false", "Stalled.for=1h", "Stalled.labels.severity=info")
    made = alerts(*(f"prometheusRule.alerts.Allocwatch{each}" for each in given))
    expected = [rule for rule in alerts() if rule["alert"] != "AllocwatchNodeOOM"]
    (stalled,) = [rule for rule in expected if rule["alert"] == "AllocwatchStalled"]
    stalled |= {"for": "1h", "labels": {"severity": "info"}}
    assert made == expected


def test_the_viewer_reaches_pods_only_in_the_agents_namespace():
    subjects = [{"kind": "Group", "name": "oncall"}]
    made = objects(f"--set-json=viewer.subjects={json.dumps(subjects)}")
    viewer = {each["kind"]: each for each in made if each["metadata"]["name"].endswith("-viewer")}

    def grants(kind):
        return {name: rule["verbs"] for rule in viewer[kind]["rules"] for name in rule["resources"]}

    assert grants("ClusterRole") == {"nodes": ["list"], "pods": ["list"], "events": ["list"]}
    assert grants("Role") == {
        "pods": ["get"],
        "pods/proxy": ["get"],
        "pods/portforward": ["get", "create"],
    }
    assert viewer["Role"]["metadata"]["namespace"] == "ops"
    assert viewer["RoleBinding"]["subjects"] == viewer["ClusterRoleBinding"]["subjects"] == subjects


def test_the_archive_is_off_until_it_has_a_url_and_takes_credentials_both_ways():
    assert "archive" not in json.dumps(pod_spec(render()))
    found = render(
        "archive.url=s3://history/prod",
        "archive.secret=bucket-keys",
        "archive.env.AWS_REGION=eu-west-1",
        "serviceAccount.annotations.role=writer",
    )
    agent = container(found)
    assert "--archive=s3://history/prod" in agent["args"]
    assert {"name": "AWS_REGION", "value": "eu-west-1"} in agent["env"]
    assert agent["envFrom"][0]["secretRef"]["name"] == "bucket-keys"
    assert found["ServiceAccount"]["metadata"]["annotations"] == {"role": "writer"}
    with pytest.raises(CommandError, match=r"needs history\.enabled"):
        render("archive.url=s3://history", "history.enabled=false")
