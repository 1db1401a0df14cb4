"""The commands that `--on` leads to an agent, here given its address."""

import json
import subprocess
import sys

import pytest

from allocwatch.model.budgets.node import Finding
from tests.unit.samples import GI, pod, samples
from tests.unit.store.support import agent, holding, refusal, run, saved

WEB = [[pod("shop/web", 1, request=(2, GI))]] * 3
FINDING = Finding(id="no-reservation", severity="warning", message="None is set.", fix="Set one.")


def test_report_of_an_agent_is_that_of_its_recording(tmp_path):
    with agent(holding(samples(*WEB))) as address:
        told = run("report", "--connect", address).stdout
    assert told == run("report", saved(tmp_path, samples(*WEB))).stdout


def test_audit_gives_the_agents_findings_and_claims_no_passes():
    with agent(holding(samples(*WEB, findings=(FINDING,)))) as address:
        told = run("audit", "--connect", address, code=1).stdout
    assert "WARNING no-reservation" in told
    assert told.endswith("0 critical, 1 warning, 0 info\n")


def test_an_agent_without_an_audit_is_no_clean_one():
    with agent(holding(samples(*WEB))) as address:
        assert "has no audit" in refusal("audit", "--connect", address)


def test_explain_takes_requests_and_use_from_the_samples():
    with agent(holding(samples(*WEB))) as address:
        cpu = json.loads(run("explain", "--connect", address, "-ojson").stdout)["resources"]["cpu"]
    assert (cpu["requests"], cpu["largest_pod"], cpu["used"]["allocatable"]) == (2, 1.5, 1)
    assert (cpu["kube_reserved"] + cpu["system_reserved"], cpu["held_back"]) == (0.5, None)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("top --on a --demo", "--on and --demo are different sources"),
        ("report file --on a", "--on and a file are different sources"),
        ("report", "Give one source"),
        ("--context prod top", "--context has no effect without --on NODE"),
        ("--context prod capture x", "--context has no effect"),
        ("audit --connect :1 --values", "--values reads the node itself"),
        ("nodes --token-file -", "are for --prometheus"),
        ("top --on a", "needs kubectl, which is not on PATH"),
    ],
)
def test_refusals(line, said, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert said in refusal(*line.split())


def test_a_laptop_loads_nothing_that_measures(tmp_path):
    """Those modules need Linux."""
    script = """if True:
        import sys
        from allocwatch.cli.main import main
        import allocwatch.clients.survey, allocwatch.views.nodes, allocwatch.views.screen.app
        for line in ("why web", "report", "audit", "explain", "top --count=1", "recommend"):
            main([*line.split(), "--connect", sys.argv[1]], standalone_mode=False)
        linux = ("pyroute2", "bcc", "allocwatch.kernel", "allocwatch.collector")
        sys.exit(" ".join(name for name in sys.modules if name.startswith(linux)) or None)
    """
    with agent(holding(samples(*WEB, findings=()))) as address:
        done = subprocess.run([sys.executable, "-c", script, address], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


def test_top_says_that_audit_warnings_stand():
    with agent(holding(samples(*WEB, findings=(FINDING,)))) as address:
        assert (
            "audit warns of no-reservation" in run("top", "--connect", address, "--count=1").stdout
        )
