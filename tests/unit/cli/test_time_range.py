import json
import re
import time
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from allocwatch.cli.moments import parse
from allocwatch.model.errors import UserError
from tests.unit.samples import START, pod, samples
from tests.unit.store.support import agent, holding, refusal, run, saved, unpacked

#: 2027-01-15 08:00:00 UTC, a Friday, and an hour from there.
SAMPLES = samples(*[[pod("shop/web", 1)]] * 120, seconds=30)
END = SAMPLES[-1].time
WANTED = datetime(2027, 1, 15, 8, 12, tzinfo=UTC).timestamp()


def without_past(recording):
    """From the last sample of the past, which begins the first interval."""
    found = unpacked(recording)
    first = max(0, sum(each.past for each in found) - 1)
    return [replace(each, past=False) for each in found[first:]]


@pytest.fixture(autouse=True)
def in_berlin(monkeypatch):
    monkeypatch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


@pytest.mark.parametrize(
    "text",
    [
        "2027-01-15T08:12:00Z",
        "2027-01-15T08:12:00.000Z",
        "2027-01-15t08:12:00z",
        "2027-01-15T09:12:00+01:00",
        "2027-01-15T03:12:00-0500",
        "2027-01-15 13:42 +05:30",
        "2027-01-15 09:12:00+01",
        "2027-01-15 09:12:00,000",
        "2027-01-15 08:12:00.000000001 +0000 UTC",
        "2027-01-15 11:12:00 +0300 +03 m=+12.5",
        "2027-01-15 09:12:00",
        " 2027/01/15\u00a0 9:12 ",
        "2027-01-15 08:12 utc",
        "2027-01-15 10:12 UTC+2",
        "2027-01-15 03:12 America/New_York",
        "Fri Jan 15 08:12:00 UTC 2027",
        "Fri Jan 15 09:12:00 AM CET 2027",
        "Fri Jan 15 11:12:00 +03 2027",
        "Fri 15 Jan 2027 12:12:00 AM PST",
        "Fri, 15 Jan 2027 09:12:00 +0100",
        "Fri 2027-01-15 09:12:00 CET",
        "January 15, 2027 at 5:12\u202fPM JST",
        "Jan 15 09:12:00",
        "20270115T081200Z",
        "20270115T091200+0100",
        "Fri Jan 15 2027 09:12:00 GMT+0100 (CET)",
        "2027-01-15_09:12",
        "09:12",
        "08:12:00 UTC",
        "1800000720",
        "@1800000720",
        "1800000720.000",
        "1800000720000",
        "48m",
        "-48m",
        "48 minutes",
    ],
)
def test_spellings(text):
    assert parse(text).resolve(END) == WANTED


def test_what_lacks_a_date_or_a_year_is_the_latest_such_time():
    assert parse("23:00").resolve(END) == WANTED - 10 * 3600 - 720
    assert (
        parse("Dec 31 23:00 UTC").resolve(END) == datetime(2026, 12, 31, 23, tzinfo=UTC).timestamp()
    )
    assert parse("2027-01-15").resolve(0) == START - 9 * 3600


def test_a_time_of_day_in_the_hour_that_came_twice_is_not_taken_for_the_day_before():
    second_half_past_two = datetime(2026, 10, 25, 1, 30, tzinfo=UTC).timestamp()
    with pytest.raises(UserError, match="2026-10-25 02:59 came twice"):
        parse("02:59").resolve(second_half_past_two)


@pytest.mark.parametrize(("text", "ago"), [("now", 0), ("now-6h", 21600), ("2 hours ago", 7200)])
def test_now_is_the_present_and_not_the_recordings_end(text, ago, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: START + 10**6)
    assert parse(text).resolve(END) == START + 10**6 - ago


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("01/02/2027 09:12", "either way round"),
        ("09:12 01-02-2027", "either way round"),
        ("2027-01-15 09:12 IST", "ambiguous"),
        ("2026-10-25 02:30", "came twice"),
        ("2026-03-29 02:30", "was skipped"),
        ("2027-02-30", "out of range"),
        ("25:00", "hour must be"),
        ("13:00 PM", "no whole date or time"),
        ("20270115", "neither"),
        ("09:12 Mars/Olympus", "time zone"),
        ("09:12 +99", "offset"),
        ("Jan 2027", "no whole date"),
        ("now-1d/d", "duration"),
        ("", "no whole date"),
    ],
)
def test_what_is_ambiguous_or_impossible_is_refused(tmp_path, text, why):
    assert why in refusal("report", saved(tmp_path, SAMPLES), "--at", text)


@pytest.mark.parametrize(
    ("arguments", "start", "end"),
    [
        (["--at", "09:30"], 1200, 2100),
        (["--at", "10:02"], 3120, 3600),
        (["--since", "09:10", "--until", "09:20"], 600, 1200),
        (["--since", "09:10:10", "--until", "09:19:50"], 600, 1200),
        (["--since", "09:50", "--until", "10:30"], 3000, 3600),
        (["--since", "09:10:10", "--until", "09:10:20"], 600, 630),
        (["--since", "10m"], 3000, 3600),
        (["--since", "20m", "--until", "10m"], 2400, 3000),
        (["--until", "08:05 UTC"], 0, 300),
    ],
)
def test_a_range_gives_the_intervals_that_touch_it(tmp_path, arguments, start, end):
    file = saved(tmp_path, SAMPLES)
    report = json.loads(run("report", file, *arguments, "-o", "json").stdout)
    assert (report["start"], report["end"]) == (START + start, START + end)
    copied = without_past(run("record", "-", "--replay", file, *arguments).stdout_bytes)
    assert copied == SAMPLES[start // 30 : end // 30 + 1]
    replayed = run("top", "--replay", file, *arguments, "-o", "json").stdout.splitlines()
    assert len(replayed) == len(copied) - 1


def test_the_output_says_how_the_time_was_read(tmp_path):
    said = run("report", saved(tmp_path, SAMPLES), "--since", "09:10").stderr
    assert "reading from 2027-01-15 09:10:00 CET (08:10:00 UTC)" in said


def test_a_time_that_is_copied_from_a_report_is_read_as_it_was_printed(tmp_path):
    file = saved(tmp_path, SAMPLES)
    text = run("report", file, "--since", "10m").stdout
    assert "UTC" not in text + run("report", file, "--html", "-").stdout
    for copied in (printed := re.search(r"\S+ \S+(?= to \S+ CET)", text)[0], f"{printed} CET"):
        again = json.loads(run("report", file, "--since", copied, "-o", "json").stdout)
        assert again["start"] == END - 600


def test_an_agent_gives_a_range():
    with agent(holding(SAMPLES)) as address:
        fetched = run("record", "-", "--connect", address, "--at", "2027-01-15 09:30")
        assert without_past(fetched.stdout_bytes) == SAMPLES[40:71]
        said = refusal("record", "-", "--connect", address, "--at", "2020-01-01")
        assert "no sample from that time" in said


def test_ranges_that_hold_nothing_are_refused(tmp_path):
    file = saved(tmp_path, SAMPLES)
    assert "It ends at 2027-01-15 10:00:00 CET" in refusal("report", file, "--at", "2026-01-01")
    assert "not before" in refusal("report", file, "--since", "10m", "--until", "20m")
    assert "range of its own" in refusal("report", file, "--at", "09:10", "--since", "1h")
    assert "is being read" in refusal("record", file, "--force", "--replay", file)
    assert unpacked(file.read_bytes()) == SAMPLES


def test_a_gap_in_an_agents_history_is_named():
    restarted = [replace(each, started=START + 3000) for each in SAMPLES[100:]]
    with agent(holding(SAMPLES[:90] + restarted)) as address:
        said = run("report", "--connect", address, "--since", "1h").stderr
    assert "a gap of 5 min 30 s, from 2027-01-15 09:44:30 to 09:50:00 CET" in said
