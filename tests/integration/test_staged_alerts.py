"""A real node's recording, through the agent's model and metrics, into the alert rules."""

import functools
import json

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from allocwatch.cli.reading import read_through
from allocwatch.model.timeline import Timeline
from allocwatch.views.metrics.exposition import exposition
from allocwatch.views.metrics.scrape import Scrape
from tests.testbed import CHART, REPOSITORY
from tests.testbed.prerequisites import require_programs
from tests.testbed.shell import run

RECORDING = REPOSITORY / "tests/fixtures/recordings/staged-node-v1.rec"
EVERY = 30
#: Seconds into the recording: a stretch that holds one leak alone, and that leak's first kill.
LEAKS = {"batch/leaker": (0, 500, 429), "logshipper.service": (480, 980, 665)}
PAGES = 'ALERTS{severity="critical", alertstate="firing"}'


@functools.cache
def scrapes(start, end):
    """An agent that ran for that stretch: each scrape, by the second from which it is served."""
    samples, timeline = list(read_through(str(RECORDING))), Timeline()
    return [
        (second + sample.lag, Scrape(sample, report, timeline.ledger, "default"))
        for sample in samples
        if start <= (second := sample.time - samples[0].time) <= end
        if (report := timeline.push(sample))
    ]


def input_series(served, times):
    values = {}
    for place, time in enumerate(times):
        scrape = [scrape for since, scrape in served if since <= time][-1]
        for family in text_string_to_metric_families(exposition(scrape).decode()):
            for each in family.samples:
                labels = ",".join(f"{k}={json.dumps(v)}" for k, v in each.labels.items())
                series = values.setdefault(f"{each.name}{{{labels}}}", ["stale"] * len(times))
                series[place] = f"{each.value:f}"
    return [{"series": name, "values": " ".join(each)} for name, each in values.items()]


@pytest.mark.parametrize("phase", [10, 20, 30])
@pytest.mark.parametrize("leak", LEAKS)
def test_a_leak_is_one_page_that_names_it_before_the_kill(leak, phase, tmp_path):
    require_programs("promtool")
    start, end, kill = LEAKS[leak]
    times = range(start + phase, end, EVERY)
    before = max(time for time in times if time < kill) - times[0]
    last = times[-1] - times[0]
    held = f"count_over_time({PAGES}[{last - before + 1}s]) > {(last - before) // EVERY}"

    def gives(query, second, labels):
        expected = [{"labels": labels, "value": 1}]
        return {"expr": query, "eval_time": f"{second}s", "exp_samples": expected}

    page = '{alertname="AllocwatchMemoryRunningOut"}'
    checks = [
        gives(f"count by (alertname) ({PAGES})", before, page),
        gives(
            "count by (suspect) (node:allocwatch_memory_suspect:bool)",
            before,
            f'{{suspect="{leak}"}}',
        ),
        gives(f"count by (alertname) (count_over_time({PAGES}[1h]))", last, page),
        # It was held from then on, and so was not sent twice.
        gives(f"count({held})", last, "{}"),
    ]
    test = {
        "interval": f"{EVERY}s",
        "input_series": input_series(scrapes(start, end), times),
        "promql_expr_test": checks,
    }
    rules = [str(CHART / "files/alerts.yaml")]
    suite = {"rule_files": rules, "evaluation_interval": f"{EVERY}s", "tests": [test]}
    (tmp_path / "case.yaml").write_text(yaml.safe_dump(suite))
    assert "SUCCESS" in run("promtool", "test", "rules", tmp_path / "case.yaml")
