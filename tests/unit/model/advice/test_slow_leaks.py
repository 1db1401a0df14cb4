import math
import random

import pytest

from allocwatch.model.advice.recommendation import recommend
from allocwatch.views.recommend import text
from tests.unit.model.advice.test_recommendation import BARE, advice, demand
from tests.unit.samples import GI, MI, daemon, node, pod

STEPS_AN_HOUR = 12


def observed(hours, held, pods=lambda _: 1, seed=0):
    """`held` gives ship.service's mebibytes by the hour. Up to 10Mi of garbage come and go."""
    rng = random.Random(seed)
    loads = [
        [
            daemon("kubelet.service", 0.1, 200 * MI),
            daemon("cron.service", 0, 100 * MI),
            daemon("ship.service", 0, int((held(hour) + rng.random() * 10) * MI)),
            *(pod(f"p{number}") for number in range(pods(hour))),
        ]
        for hour in (step / STEPS_AN_HOUR for step in range(hours * STEPS_AN_HOUR + 1))
    ]
    return demand(*loads, seconds=3600 / STEPS_AN_HOUR, info=node(memory=16 * GI, **BARE))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("hours", "held"),
    [
        (1, lambda hour: 100 + 400 * hour),
        (6, lambda hour: 100 + 150 * hour),
        (72, lambda hour: 100 + 10 * hour),
        (24, lambda hour: 100 + 80 * max(0, hour - 14)),
        (72, lambda hour: 100 + 40 * (hour % 20)),
    ],
    ids=["an-hour", "six-hours", "three-days", "begins-late", "restarted"],
)
def test_a_slow_leak_is_named_and_its_growth_is_left_out(hours, held, seed):
    seen = observed(hours, held, seed=seed)
    (got,) = recommend([seen], margin=0)
    assert {(each.name, each.slow) for each in got.exclusions} == {("ship.service", True)}
    assert 200 * MI <= got.recommended.system_reserved.memory <= 300 * MI
    assert "Left out: ship.service grew steadily by" in text.render(got)
    kept = advice(seen, margin=0, keep_incidents=True)
    assert kept.recommended.system_reserved.memory >= 600 * MI


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("hours", "held", "pods"),
    [
        (24, lambda hour: 100, lambda _: 1),
        (6, lambda hour: 900 - 800 * math.exp(-hour), lambda _: 1),
        (24, lambda hour: min(900, 100 + 60 * hour), lambda _: 1),
        (6, lambda hour: 100 + hour + 800 * (hour > 3), lambda _: 1),
        (80, lambda hour: 500 - 400 * math.cos(hour * math.pi / 12), lambda _: 1),
        (24, lambda hour: 100 + 300 * (hour - 3) * (3 < hour < 6), lambda _: 1),
        (6, lambda hour: 100 + 100 * hour, lambda hour: 5 + int(4 * hour)),
    ],
    ids=["flat", "warms-up", "levels-off", "one-step", "daily", "nightly-job", "more-pods"],
)
def test_other_growth_is_demand(hours, held, pods, seed):
    seen = observed(hours, held, pods, seed)
    got = advice(seen, margin=0)
    assert got.exclusions == ()
    assert got.recommended.system_reserved.memory >= max(seen.series["system", "memory"])
