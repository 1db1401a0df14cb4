"""`top`, `nodes`, the alert and the Event say the same of the same moment."""

import re
from types import SimpleNamespace
from unittest import mock

from allocwatch.agent.announcer import Announcer
from allocwatch.agent.events import EventWriter
from allocwatch.clients.survey import readings
from allocwatch.model.summary.node_state import node_state
from allocwatch.views.metrics.exposition import exposition
from allocwatch.views.nodes import what
from allocwatch.views.verdict import verdict
from tests.integration.on_call import alerts, clock, recorded, served
from tests.integration.test_staged_alerts import RECORDINGS
from tests.testbed.simulated_fleet import HURT
from tests.unit.samples import samples


def events(scrapes):
    """The Node's, by the time of day. Their limits go by the real clock, so they are left out."""
    discovery = SimpleNamespace(remote=SimpleNamespace(node="node1"), pods=dict)
    found, writer = {}, EventWriter(discovery)
    announcer = Announcer(lambda _: None, writer)
    with mock.patch.object(writer, "_submit") as submit:
        for scrape in scrapes:
            announcer.announce(scrape.report, scrape.ledger)
    for _, (_, reason), message, when in (call.args for call in submit.call_args_list):
        found.setdefault(reason, {})[clock(when)] = message
    return found


def latest(by_time, moment):
    return by_time[max(each for each in by_time if each <= moment)]


def top_and_nodes(scrapes, moment):
    scrape = latest({clock(s.sample.time + s.sample.lag + 1): s for s in scrapes}, moment)
    state = node_state("node1", readings(exposition(scrape).decode()), scrape.report.time)
    return verdict(scrape.report), what(state)


def test_a_harm_has_one_victim_factor_and_culprit(tmp_path):
    scrapes = served(samples(*[HURT] * 200, seconds=5))
    (alert,) = (each for each in alerts(scrapes, tmp_path) if each.name == "PodsStarved")
    moment, text = max(alert.texts.items())
    (event,) = events(scrapes)["CPUStarvation"].values()
    for told in (text, event, *top_and_nodes(scrapes, moment)):
        assert re.match(r"shop/checkout (on node1 )?runs 9\.0 times slower", told), told
        assert re.search(r"(behind|[Cc]ulprit:?) Deployment batch/cruncher", told), told


def test_each_leak_of_a_real_node_has_one_suspect(tmp_path):
    scrapes = recorded(RECORDINGS / "operator-day.rec")
    written, suspects = events(scrapes)["MemoryRunningOut"], []
    for alert in alerts(scrapes, tmp_path):
        if alert.name == "MemoryRunningOut":
            moment, text = min(alert.texts.items())
            told = (text, latest(written, moment), *top_and_nodes(scrapes, moment))
            (named,) = {re.search(r"[Ss]uspect:? ([\w/.-]*\w)", each)[1] for each in told}
            suspects.append(named[:8])
    assert suspects == ["shop/api", "batch/re", "logshipp", "shop/api"]
