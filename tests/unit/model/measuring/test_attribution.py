import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from allocwatch.model.measuring.attribution import split, split_daemons
from tests.unit.samples import node

figures = st.one_of(st.integers(0, 50), st.floats(0, 1e3), st.integers(0, 2**40))
claimants = st.dictionaries(st.sampled_from("abcdefgh"), st.tuples(figures, figures))
seeded = settings(derandomize=True, max_examples=300, deadline=None)


def apply(budget, claims):
    used = {key: use for key, (use, _) in claims.items()}
    result = split(budget, used, {key: request for key, (_, request) in claims.items()})
    return result, 1e-12 * max(1, sum(used.values()))


@seeded
@given(figures, claimants)
def test_parts_sum_to_the_overrun(budget, claims):
    result, slack = apply(budget, claims)
    assert result.overrun == max(0, sum(use for use, _ in claims.values()) - budget)
    assert sum(result.parts.values()) + result.overcommitted == pytest.approx(
        result.overrun, abs=slack
    )


@seeded
@given(figures, claimants)
def test_nobody_within_their_request_is_blamed(budget, claims):
    result, _ = apply(budget, claims)
    for key, part in result.parts.items():
        assert 0 < part <= claims[key][0] - claims[key][1]


@seeded
@given(figures, claimants)
def test_all_who_are_blamed_are_cut_to_one_level_that_no_other_exceeds(budget, claims):
    result, slack = apply(budget, claims)
    kept = {key: use - request - result.parts.get(key, 0) for key, (use, request) in claims.items()}
    for key in result.parts:
        assert kept[key] == pytest.approx(max(kept.values()), abs=slack)


@seeded
@given(figures, claimants)
def test_only_use_within_requests_is_overcommitted(budget, claims):
    result, slack = apply(budget, claims)
    within = sum(min(claim) for claim in claims.values())
    assert result.overcommitted == pytest.approx(max(0, within - budget), abs=slack)


@seeded
@given(st.tuples(figures, figures), st.lists(figures, max_size=4), st.lists(figures, max_size=4))
def test_daemons_parts_sum_to_their_overrun_of_both_reservations(reserved, kube, system):
    info = node(kube=(reserved[0], 0), system=(reserved[1], 0))
    in_kube = {f"k{i}": use for i, use in enumerate(kube)}
    in_system = {f"s{i}": use for i, use in enumerate(system)}
    result = split_daemons(info, "cpu", in_kube, in_system)
    slack = 1e-12 * max(1, sum(kube + system))
    assert sum(result.parts.values()) == pytest.approx(
        max(0, sum(kube + system) - sum(reserved)), abs=slack
    )


def test_a_slice_within_its_own_reservation_is_not_blamed_for_the_other():
    info = node(kube=(2, 0), system=(1, 0))
    result = split_daemons(info, "cpu", {"kubelet": 1.9}, {"a": 0.8, "b": 0.8})
    assert result.parts == pytest.approx({"a": 0.25, "b": 0.25})
