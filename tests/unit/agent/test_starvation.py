import pytest

from allocwatch.agent.starvation import Starvation


@pytest.fixture
def said(tmp_path, monkeypatch):
    """Whether it is told at each sample, five seconds apart, after these waits for a CPU."""

    def after(*waits):
        starvation, found = Starvation(tmp_path / "schedstat"), []
        for count in range(1, len(waits) + 1):
            monkeypatch.setattr("time.monotonic", lambda count=count: 1000 + 5 * count)
            (tmp_path / "schedstat").write_text(f"1 {int(sum(waits[:count]) * 1e9)} 1\n")
            found.append("starved" in starvation.problems)
        return found

    return after


def test_neither_the_wait_while_it_started_nor_a_busy_node_is_starvation(said):
    assert said(100, 2, 2) == [False] * 3


def test_nor_is_one_crowded_interval(said):
    assert said(0, 4, 0, 0, 4, 0) == [False] * 6


def test_it_says_so_for_half_a_minute_after_waiting_for_most_of_ten_seconds(said):
    assert said(0, 0, 0, 4, 4, *[0] * 6) == [*[False] * 4, *[True] * 6, False]


def test_a_kernel_without_the_statistics_gives_no_problem(tmp_path):
    starvation = Starvation(tmp_path / "absent")
    assert starvation.problems == starvation.problems == {}
