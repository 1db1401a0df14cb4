"""The parts of the screen that need no terminal."""

import threading

import pytest

from allocwatch.model.budgets.node import RESOURCES, NodeInfo
from allocwatch.model.report import Share
from allocwatch.views.screen.frames import Frames
from allocwatch.views.screen.gauges import gauge, sparkline
from allocwatch.views.screen.layout import TABS, Layout
from allocwatch.views.screen.playhead import Playhead
from tests.unit.samples import GI, daemon, pod, samples


def playing(feed, recorded=True):
    frames = Frames(feed, recorded=recorded)
    frames.start()
    frames._thread.join()
    playhead = Playhead(frames)
    playhead.tick(0)
    return playhead


def screen(*usages, size=(80, 24), **options):
    return [line.plain for line in Layout(playing(samples(list(usages), **options))).draw(*size)]


@pytest.mark.parametrize(
    ("used", "budget", "drawn"),
    [
        (1, 2, "■■■···┃···"),
        (2, 2, "■■■■■■┃···"),
        (2.01, 2, "■■■■■■┃■··"),
        (9, 2, "■■■■■■┃■■»"),
        (3, 0, "┃■■■······"),
        (3, None, " ■■■······"),
        (None, 2, "not measur"),
    ],
)
def test_a_gauge_passes_its_mark_only_above_the_budget(used, budget, drawn):
    assert gauge(Share(used=used, budget=budget), 9, 10, "").plain == drawn


def test_a_sparkline_passes_half_its_height_only_above_the_budget():
    shares = [Share(used=used, budget=4) for used in (None, 0, 2, 4, 4.01, 40)]
    assert [row.plain for row in sparkline(shares, 7, False, "")] == ["  ▁▂▄▅█"]
    assert [row.plain for row in sparkline(shares, 7, True, "")] == ["_____▁█", "  ▁▄███"]


def test_a_slice_that_uses_the_others_reservation_is_not_called_over():
    rows = {row[:9].strip(): row[9:44].split() for row in screen(daemon("cron.service", 0.4))}
    assert rows["system"] == ["0.40", "0.25", "-", "covered"]
    assert rows["= both"] == ["0.40", "0.50", "-", "ok"]


def test_with_no_budget_nothing_is_called_ok():
    lines = screen(pod("a/b", 3), info=NodeInfo())
    assert lines[0].split()[:3] == ["?", "No", "budget"]
    assert not [line for line in lines if " ok " in line]


def test_replicas_with_long_names_stay_apart():
    lines = screen(*(pod(f"{'n' * 63}/{'w' * 50}-{end}", 0.1) for end in ("abcde", "vwxyz")))
    assert [line.split("…")[1][:5] for line in lines if "…" in line] == ["abcde", "vwxyz"]


@pytest.mark.parametrize("size", [(80, 24), (160, 50), (60, 16)])
def test_every_page_fits_and_keeps_its_status_line(size):
    hogs = [pod(f"{'界' * 40}/{'p' * 60}{n}", 2, 4 * GI) for n in range(60)]
    view = Layout(playing(samples([*hogs, daemon("d" * 200, 3, 4 * GI)])))
    for view.tab, view.resource in [(tab, r) for tab in TABS for r in RESOURCES[:2]]:
        lines = view.draw(*size)
        assert [line.cell_length for line in lines] == [size[0]] * size[1]
        assert "source bpf" in lines[-2].plain


def test_a_recording_plays_at_its_speed_and_not_while_paused():
    playhead = playing(samples(*[[pod("a/b")]] * 9))
    shown = []
    for now, act in [(0.5, None), (1, None), (60, playhead.toggle), (61, playhead.toggle)]:
        if act:
            act()
        playhead.tick(now)
        shown.append(playhead.frame.number)
    playhead.change_speed(2)
    playhead.tick(62)
    assert [*shown, playhead.frame.number] == [0, 1, 1, 2, 7]


def test_a_silent_feed_turns_stale():
    sent, release = threading.Event(), threading.Event()

    def feed():
        yield from samples([pod("a/b")])
        sent.set()
        release.wait()

    frames = Frames(feed(), recorded=False)
    frames.start()
    sent.wait()
    view, words = Layout(Playhead(frames)), []
    for later in (4, 6):
        view.playhead.tick(frames.arrived + later)
        words.append(view.draw(80, 24)[0].plain.split()[0])
    release.set()
    assert words == ["OK", "STALE"]


def test_a_long_live_feed_keeps_a_bounded_past():
    playhead = playing(samples(*[[pod("a/b")]] * 620), recorded=False)
    assert (playhead.frame.number, len(playhead.past()), len(playhead.frame.trend)) == (
        619,
        600,
        200,
    )
