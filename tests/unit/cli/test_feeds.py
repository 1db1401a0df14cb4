import json
import subprocess
import sys

import pytest

from allocwatch.model.timeline import Timeline
from allocwatch.views.json_lines import report_line
from tests.unit.samples import pod, samples
from tests.unit.store.support import DEMO_V1, agent, holding, refusal, run, saved, unpacked

SAMPLES = unpacked(DEMO_V1.read_bytes())
ON_A_LAPTOP = """
import sys
linux = "bcc pyroute2 allocwatch.kernel allocwatch.collector allocwatch.demo"
sys.modules.update(dict.fromkeys(linux.split()))
from allocwatch.cli.main import main
for arguments in sys.argv[1:]:
    main(arguments.split("|"), standalone_mode=False)
"""


def test_top_replays_what_it_showed_live():
    shown = [report_line(report) for report in Timeline().reports(SAMPLES)]
    assert run("top", "--replay", DEMO_V1, "-o", "json").stdout.splitlines() == shown


def test_remote_and_recorded_samples_need_neither_bcc_nor_linux(tmp_path):
    with agent(holding(SAMPLES)) as address:
        commands = (
            f"top|--connect|{address}|--count|1|-o|json",
            f"top|--replay|{DEMO_V1}|--count|1|-o|json",
            f"record|{tmp_path}/it|--connect|{address}|--since|1h",
            f"report|{tmp_path}/it|-o|json",
            f"recommend|--connect|{address}|-o|json",
        )
        done = subprocess.run(
            [sys.executable, "-c", ON_A_LAPTOP, *commands], capture_output=True, text=True
        )
    assert done.returncode == 0, done.stderr
    connected, replayed, report, advice = map(json.loads, done.stdout.splitlines())
    assert (replayed["time"], connected["time"]) == (SAMPLES[1].time, SAMPLES[-1].time)
    assert report["intervals"] == len(SAMPLES) - 1
    assert advice["groups"][0]["nodes"] == ["demo"]


@pytest.mark.parametrize(
    ("arguments", "why"),
    [
        (["--demo"], "Choose one"),
        (["--connect", "x"], "Choose one"),
        (["--source", "bpf"], "Leave out --source"),
        (["--capacity", "cpu=1"], "describe a node"),
    ],
)
def test_contradictions_are_refused(arguments, why):
    assert why in refusal("top", "--replay", DEMO_V1, *arguments)


def test_the_node_name_of_the_agents_pod_is_no_contradiction():
    result = run("top", "--replay", DEMO_V1, "--count", 1, env={"NODE_NAME": "node1"})
    assert "DEMO" in result.stdout


def test_a_recording_of_one_sample_says_why_it_shows_nothing(tmp_path):
    file = saved(tmp_path, samples([pod("a")])[:1])
    assert "Record longer" in refusal("top", "--replay", file)
