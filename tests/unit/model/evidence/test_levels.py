import math
import random

import pytest
from msgspec import structs

from allocwatch.model.evidence.levels import Levels
from allocwatch.model.samples.incident import Incident
from allocwatch.model.samples.naming import process_of
from tests.unit.samples import MI, START, pod, samples

SIZES = pytest.mark.parametrize("scale", [1, 30, 1000])
PACES = pytest.mark.parametrize("seconds", [5, 15, 600])


def level(mebibytes, seconds=5, scale=1, killed_at=None):
    levels = Levels()
    intervals = ([pod("shop/api", memory=round(each * scale * MI))] for each in mebibytes)
    kill = Incident(kind="oom", time=START, victims=(process_of(pod("shop/api").who),))
    for place, sample in enumerate(samples(*intervals, seconds=seconds)[1:]):
        levels.add(structs.replace(sample, incidents=(kill,)) if place == killed_at else sample)
    (whole,) = levels.of("pod/uid-api")
    return whole


def rise(low, high, count):
    return [low + (high - low) * (n + 1) / count for n in range(count)]


@SIZES
@PACES
@pytest.mark.parametrize("samples_of_leak", [2, 20, 300])
def test_a_leak_gets_the_level_that_it_left(scale, seconds, samples_of_leak):
    dice = random.Random(1)
    still = [dice.uniform(98, 102) for _ in range(40)]
    found = level([1, 30, *still, *rise(100, 900, samples_of_leak)], seconds, scale)
    assert found.healthy
    assert 100 <= found.before.held / MI / scale <= 112
    assert found.rising == pytest.approx(samples_of_leak * seconds, rel=0.1, abs=2 * seconds)


@SIZES
@PACES
@pytest.mark.parametrize("start", [0, 500, 700])
def test_a_leak_that_is_seen_from_its_middle_or_never_held_still_has_none(scale, seconds, start):
    found = level(rise(start, 900, 400), seconds, scale)
    assert not found.healthy
    assert found.grown / MI / scale == pytest.approx(900 - start, abs=3)


def test_a_daily_peak_is_part_of_the_healthy_level():
    days = [400 - 200 * math.cos(2 * math.pi * n / 144) for n in range(3 * 144)]
    found = level([*days, *rise(200, 3000, 10)], seconds=600)
    assert found.healthy
    assert found.before.held == 600 * MI


def test_a_leak_in_steps_gets_its_first_level():
    assert level([n for n in range(100, 1000, 100) for _ in range(60)]).before.held == 100 * MI


def test_the_peak_at_which_it_was_killed_is_not_healthy():
    life = [*[100] * 20, *rise(100, 900, 10)]
    assert level([*life, *life], killed_at=len(life)).before.held == 100 * MI


def test_one_that_holds_still_has_not_grown():
    found = level([1, 200, *[500] * 100])
    assert (found.before.held, found.grown, found.rising) == (500 * MI, 0, 0)
    assert found.healthy
