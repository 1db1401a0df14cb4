"""What the on-call reads: a recording goes through the agent's model and metrics into the rules."""

import functools
import json
import re
import subprocess
import time
from typing import NamedTuple

import yaml
from prometheus_client.parser import text_string_to_metric_families

from allocwatch.cli.reading import read_through
from allocwatch.model.timeline import Timeline
from allocwatch.views.metrics.exposition import exposition
from allocwatch.views.metrics.scrape import Scrape
from tests.testbed import CHART
from tests.testbed.prerequisites import require_programs

RULES = CHART / "files/alerts.yaml"
_TARGET = {"job": "allocwatch", "instance": "node1"}
_PAIR = re.compile(r'(\w+)=("(?:[^"\\]|\\.)*")')


class Alert(NamedTuple):
    """From when it fires until it ends."""

    name: str
    labels: dict
    #: Its summary at each evaluation, by the time of day in UTC.
    texts: dict


def clock(moment):
    return time.strftime("%H:%M:%S", time.gmtime(moment))


def served(samples):
    """Each scrape that the agent would offer. A new run is a new agent."""
    agents = {}
    return [
        Scrape(sample, report, agents[sample.started].ledger, "default")
        for sample in samples
        if (report := agents.setdefault(sample.started, Timeline()).push(sample))
    ]


@functools.cache
def recorded(path):
    return served(read_through(str(path)))


def _input_series(scrapes, times, every):
    read = tuple(set(re.findall(r"\ballocwatch_\w+", RULES.read_text())))
    values = {}
    for place, now in enumerate(times):
        fresh = [s for s in scrapes if 0 <= now - s.sample.time - s.sample.lag < max(30, every)]
        found = [("up", {}, len(fresh[:1]))]
        for scrape in fresh[-1:]:
            lines = (row for row in exposition(scrape).decode().split("\n") if row.startswith(read))
            families = text_string_to_metric_families("\n".join(lines))
            found += [each[:3] for family in families for each in family.samples]
        for name, labels, value in found:
            pairs = ",".join(f"{k}={json.dumps(v)}" for k, v in (labels | _TARGET).items())
            values.setdefault(f"{name}{{{pairs}}}", ["stale"] * len(times))[place] = f"{value:f}"
    return [{"series": name, "values": " ".join(each)} for name, each in values.items()]


def alerts(scrapes, folder, every=30, phase=10):
    """All that fire, in order. promtool is told to expect none, and so prints each that it gets."""
    require_programs("promtool")
    times = range(int(scrapes[0].sample.time) + phase, int(scrapes[-1].sample.time), every)
    names = dict.fromkeys(re.findall(r"alert: (\w+)", RULES.read_text()))
    test = {
        "interval": f"{every}s",
        "input_series": _input_series(scrapes, times, every),
        "alert_rule_test": [
            {"alertname": name, "eval_time": f"{now - times[0]}s"}
            for now in times
            for name in names
        ],
    }
    suite = {"rule_files": [str(RULES)], "evaluation_interval": f"{every}s", "tests": [test]}
    (folder / "suite.yaml").write_text(yaml.dump(suite, Dumper=yaml.CSafeDumper))
    done = subprocess.run(
        ("promtool", "test", "rules", folder / "suite.yaml"), capture_output=True, text=True
    )
    _, *evaluations = re.split(r"alertname: \w+, time: ", done.stdout + done.stderr)
    assert evaluations or not done.returncode, done.stderr
    found = []
    for text in evaluations:
        parts = re.findall(r"(\d+)([hms])", text.partition(",")[0])
        now = times[0] + sum(int(n) * {"h": 3600, "m": 60, "s": 1}[unit] for n, unit in parts)
        for pair in re.findall(r"Labels:(.*)\n\s*Annotations:(.*)", text):
            labels, notes = ({k: json.loads(v) for k, v in _PAIR.findall(each)} for each in pair)
            open_ = [a for a in found if a.labels == labels and clock(now - every) in a.texts]
            if not open_:
                found.append(Alert(labels["alertname"].removeprefix("Allocwatch"), labels, {}))
            (open_ or found)[-1].texts[clock(now)] = notes["summary"]
    return found
