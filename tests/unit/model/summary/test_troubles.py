from msgspec.structs import replace

from allocwatch.model.report import Share
from allocwatch.model.summary.series import Series
from allocwatch.model.summary.troubles import Troubles
from tests.unit.samples import START, pod
from tests.unit.views.verdicts import CRASHING, KUBELET, LEAK, WEB, culprit, harm, judged, replica


def followed(*verdicts):
    """One report a second."""
    harms, outages = [], []
    troubles = Troubles(harms.append, outages.append, lambda _: None)
    for number, fields in enumerate(verdicts, 1):
        troubles.follow(judged(time=START + number, **fields))
    troubles.end_run()
    return harms, outages


def starved(*figures, **fields):
    return {"harms": (harm(KUBELET, "cpu", *figures, **fields),)}


def test_a_harm_keeps_its_worst_interval_and_ends_with_its_last_stall():
    (span,), _ = followed(starved(0.2), starved(0.6), starved(0.3), starved(0.3, lull=1), {})
    assert (span.start, span.length, span.ongoing) == (START, 3, False)
    assert (span.stalled, span.time) == (0.6, START + 2)


def test_each_culprit_answers_for_its_own_time():
    first, second = (starved(0.5, culprit=culprit(who)) for who in (LEAK, WEB))
    spans, _ = followed(starved(0.9), first, second, second, second)
    assert [(s.culprit.name, s.start - START, s.length, s.ongoing) for s in spans] == [
        ("leak", 0, 2, False),
        ("web", 2, 3, True),
    ]


def test_an_outage_keeps_its_gravest_state_and_ends_when_the_daemon_is_back():
    states = ("down", "restarting", "restarted", "restarted")
    _, (span,) = followed(*({"outages": (replace(CRASHING, state=s),)} for s in states))
    assert (span.state, span.end, span.ongoing) == ("restarting", START + 2, False)


def test_a_series_knows_who_made_up_the_use_however_long_it_is():
    series = Series()
    for second in range(1, 2001):
        users = [(replica(0).who, 2), (pod(f"job{second}").who, 0.01)]
        users += [(LEAK.who, 4)] * (1000 <= second < 1200)
        series.add(START + second, 1, Share(used=sum(used for _, used in users)), users)
    assert [(who.name, min(use), max(use)) for who, use in series.makeup()] == [
        ("leak", 0, 4),
        ("cruncher-0", 2, 2),
    ]
