"""The alert rules and `recommend` on a real VictoriaMetrics, held against Prometheus."""

import json
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager, suppress

import pytest

from tests.integration import troubled_node
from tests.integration.test_recommend_prometheus import figures, groups, history, load, openmetrics
from tests.testbed import CHART
from tests.testbed.prerequisites import require_programs
from tests.testbed.shell import stop, wait_for
from tests.unit.store.support import saved

OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))
STORE = ("victoria-metrics", "-storageDataPath=data", "-search.latencyOffset=1ms")


def call(url, data=None):
    with OPENER.open(url, data, timeout=30) as answer:
        return answer.read()


@contextmanager
def serving(folder, program, *options):
    require_programs(program)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    with (folder / f"{program}.log").open("w") as log:
        command = (program, f"-httpListenAddr={address}", *options)
        process = subprocess.Popen(command, cwd=folder, stderr=log)
    try:
        wait_for(program, lambda: call(f"http://{address}/health"), 60, every=0.2)
        yield f"http://{address}"
    finally:
        stop(process)


@pytest.mark.parametrize(("count", "seconds"), [(120, 5), (180, 60)])
def test_recommend_agrees_with_the_recording(tmp_path, count, seconds):
    made = history("node1", "web", load(count, 1), seconds, int(time.time()) - 60)
    rows = (row.rsplit(" ", 1) for row in openmetrics([("one", made, 1)]).splitlines()[:-1])
    in_milliseconds = "".join(f"{row} {float(at) * 1000:.0f}\n" for row, at in rows)
    with serving(tmp_path, *STORE) as url:
        call(f"{url}/api/v1/import/prometheus", in_milliseconds.encode())
        call(f"{url}/internal/force_flush")
        (got,) = groups("--prometheus", url).values()
    (expected,) = groups(saved(tmp_path, made)).values()
    assert figures(got) == pytest.approx(figures(expected), rel=0.1)
    assert got["observed"] == pytest.approx(expected["observed"], rel=0.1)
    assert got["current"] == expected["current"]


def names(alerts):
    return {alert["labels"]["alertname"] for alert in alerts}


def pages(alerts):
    """The texts of those that fire."""
    return {each["annotations"]["summary"] for each in alerts if each["state"] == "firing"}


def test_vmalert_raises_the_alerts_that_prometheus_does_and_pages_in_its_words(tmp_path):
    with troubled_node.watched(troubled_node.BUILDS[0], tmp_path) as api:
        expected = api("alerts")["alerts"]
    sent = set()
    with troubled_node._agent(kills=True) as agent:
        config = troubled_node._config(agent)
        scraping = {
            "global": {"scrape_interval": config["global"]["scrape_interval"]},
            "scrape_configs": config["scrape_configs"],
        }
        (tmp_path / "scrape.yml").write_text(json.dumps(scraping))
        with (
            serving(tmp_path, *STORE, "-promscrape.config=scrape.yml") as store,
            serving(
                *(tmp_path, "vmalert", f"-rule={CHART}/files/alerts.yaml"),
                *(f"-datasource.url={store}", f"-remoteWrite.url={store}"),
                *("-remoteWrite.flushInterval=200ms", "-evaluationInterval=1s"),
                # It will not start without one. The store turns the notifications away.
                f"-notifier.url={store}",
            ) as url,
        ):

            def active():
                found = json.loads(call(f"{url}/api/v1/alerts"))["data"]["alerts"] or []
                sent.update(pages(found))
                return found

            # A new series is found only after up to 10 s, once for each recording rule in a chain.
            with suppress(TimeoutError):
                wait_for("the alerts", lambda: names(active()) == names(expected), 90, every=1)
            alerts = active()
            rules = json.loads(call(f"{url}/api/v1/rules"))["data"]["groups"]
    assert [
        rule["lastError"] for group in rules for rule in group["rules"] if rule["lastError"]
    ] == []
    assert names(alerts) == names(expected) != set()
    # Also from the first evaluation on, which is the one that pages.
    assert sent == pages(expected) != set()
