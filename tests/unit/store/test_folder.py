"""An agent's folder: what it keeps, what gives way, and how it reads."""

import json
import shutil
from contextlib import closing, contextmanager
from itertools import pairwise

import pytest
from msgspec.structs import replace

from allocwatch.store import folder as folders
from allocwatch.store import retention, segments
from allocwatch.store.files import open_recording
from allocwatch.store.folder import Entry, Folder, Limits
from allocwatch.store.format import line
from allocwatch.store.ranges import Span, Stamp
from allocwatch.store.segments import Segment
from tests.unit.samples import MI, START
from tests.unit.store.busy_node import busy_samples
from tests.unit.store.support import refusal, run

HOUR, DAY = 3600, 86400
SAMPLES = list(busy_samples(241, pods=1, daemons=2, seconds=30))


@contextmanager
def opened(path, **limits):
    with closing(Folder(path, Limits(**limits))) as folder:
        folder.lock()
        folder.take_over()
        yield folder


def write(folder, samples, **flags):
    """Each sample is its own thinned twin."""
    for sample in samples:
        folder.append(Entry(line(sample), Stamp.of(sample), (line(sample),), True, **flags))


def read(path, span=None):
    with open_recording(str(path), span=span and (lambda _: span)) as reader:
        return list(reader)


def used(path):
    return sum(each.stat().st_blocks * 512 for each in path.iterdir())


def test_a_folder_copied_off_a_dead_node_opens_as_a_recording(tmp_path):
    with opened(tmp_path / "node") as folder:
        write(folder, SAMPLES[:50])
    shutil.copytree(tmp_path / "node", tmp_path / "copy", copy_function=shutil.copyfile)
    assert [each.kind for each in segments.find(tmp_path / "copy")] == ["whole", "whole", "open"]
    assert read(tmp_path / "copy") == SAMPLES[:50]
    result = run("report", tmp_path / "copy", "-o", "json")
    assert (json.loads(result.stdout)["intervals"], result.stderr) == (49, "")
    assert len(run("top", "--replay", tmp_path / "copy", "-o", "json").stdout.splitlines()) == 49
    assert "node1" in run("recommend", tmp_path / "copy", "--min-duration", 0, "-o", "json").stdout
    assert "holds no history" in refusal("report", tmp_path)


def test_a_range_reads_only_the_segments_near_it(tmp_path, monkeypatch):
    with opened(tmp_path) as folder:
        write(folder, SAMPLES)
    touched, chunks = [], segments._chunks
    monkeypatch.setattr(segments, "_chunks", lambda s: touched.append(s.number) or chunks(s))
    found = read(tmp_path, Span(SAMPLES[180].time - 1, SAMPLES[199].time + 1))
    assert [each for each in found if not each.past] == SAMPLES[180:201]
    # The last one tells when the recording ends, and the rule looks back for 65 minutes.
    assert list(dict.fromkeys(touched)) == [13, *range(2, 12)]


def test_a_ruined_segment_costs_only_itself(tmp_path):
    with opened(tmp_path) as folder:
        write(folder, SAMPLES[:60])
    for file in tmp_path.glob("00000002-*"):
        file.write_bytes(b"noise" * 100)
    assert read(tmp_path) == SAMPLES[:20] + SAMPLES[40:60]
    assert "Missing: 10 min 30 s, from 2027-01-15 08:09:30" in run("report", tmp_path).stderr


@pytest.mark.parametrize("harm", [lambda b: b"", lambda b: b[:-900], lambda b: b[:900] + b[950:]])
def test_a_damaged_segment_is_read_from_its_twin(tmp_path, harm):
    with opened(tmp_path) as folder:
        write(folder, SAMPLES[:60])
    whole = segments.find(tmp_path)[1].path
    whole.write_bytes(harm(whole.read_bytes()))
    assert read(tmp_path) == SAMPLES[:60]


@pytest.mark.parametrize(("number", "when"), [(1, "before"), (3, "after")])
def test_an_empty_first_or_last_segment_is_noted(tmp_path, number, when):
    with opened(tmp_path) as folder:
        write(folder, SAMPLES[:60])
    for file in tmp_path.glob(f"{number:08d}-*"):
        file.write_bytes(b"")
    assert f"is empty). Missing: whatever came {when}" in run("report", tmp_path).stderr


@pytest.mark.parametrize("first", [40, 60, 100])
def test_two_runs_that_both_count_from_one_are_both_read(tmp_path, first):
    for name, samples in (("a", SAMPLES[:first]), ("b", SAMPLES[100:160])):
        with opened(tmp_path / name) as folder:
            write(folder, samples)
        shutil.copytree(tmp_path / name, tmp_path / "both", dirs_exist_ok=True)
    assert read(tmp_path / "both") == SAMPLES[:first] + SAMPLES[100:160]


def test_an_archives_copy_gives_what_never_reached_the_disk(tmp_path):
    for name, count in (("disk", 5), ("copy", 15)):
        with opened(tmp_path / name) as folder:
            write(folder, SAMPLES[:count])
    with opened(tmp_path / "disk"):
        shutil.copytree(tmp_path / "copy", tmp_path / "disk", dirs_exist_ok=True)
    assert read(tmp_path / "disk") == SAMPLES[:15]


def test_a_segment_that_is_thinned_while_it_is_read_is_read_thinned(tmp_path):
    with opened(tmp_path) as folder:
        write(folder, SAMPLES[:20])
    (whole,) = segments.find(tmp_path)
    whole.path.unlink()
    assert list(segments.read([whole]))[1:] == [line(each)[:-1] for each in SAMPLES[:20]]


def test_the_size_holds_at_every_moment_and_other_files_are_left_alone(tmp_path):
    (tmp_path / "notes.jsonl.zst").touch()
    samples = list(busy_samples(300, pods=5, daemons=2, seconds=30))
    with opened(tmp_path, size=200_000) as folder:
        for sample in samples:
            write(folder, [sample])
            assert used(tmp_path) <= 200_000
        kept = read(tmp_path)
        assert 20 < len(kept) < 300
        assert kept == samples[-len(kept) :]
        assert folder.kept.seconds == pytest.approx(kept[-1].time - kept[0].time, abs=60)
    assert (tmp_path / "notes.jsonl.zst").exists()


def test_on_a_full_disk_it_stops_growing_and_does_not_shrink(tmp_path, monkeypatch):
    monkeypatch.setattr(folders, "MIN_BYTES", 50_000)
    with opened(tmp_path) as folder:
        write(folder, SAMPLES[:160])
        before = used(tmp_path)
        for sample in SAMPLES[160:]:
            folder.leave_room(-(10**12))
            write(folder, [sample])
            assert 0.7 * before < used(tmp_path) <= before + 4096
    assert read(tmp_path)[-120:] == SAMPLES[-120:]


@pytest.mark.parametrize("jump", [-10 * 365 * DAY, -HOUR, 30, HOUR, 10 * 365 * DAY])
def test_a_clock_that_jumps_erases_and_reorders_nothing(tmp_path, jump):
    written = SAMPLES[:130] + [replace(each, time=each.time + jump) for each in SAMPLES[130:]]
    with opened(tmp_path) as folder:
        write(folder, written)
        assert folder.kept.seconds == pytest.approx(2 * HOUR, abs=90)
    assert read(tmp_path) == written
    for sample in (written[125], written[135]):
        assert sample in read(tmp_path, Span(sample.time - 1, sample.time + 1))


def test_only_one_writes_and_it_goes_on_after_the_last(tmp_path):
    with opened(tmp_path) as first:
        write(first, SAMPLES[:30])
        with pytest.raises(BlockingIOError), opened(tmp_path):
            pass
    with opened(tmp_path) as second:
        write(second, SAMPLES[30:35])
    assert read(tmp_path) == SAMPLES[:35]
    assert [each.kind for each in segments.find(tmp_path)] == ["whole", "notable", "open"]


def test_an_incident_early_in_a_segment_marks_the_one_before_it_too(tmp_path):
    with opened(tmp_path) as folder:
        write(folder, SAMPLES[:42])
        write(folder, SAMPLES[42:43], notable=True, onset=True)
        write(folder, SAMPLES[43:80])
    kinds = [each.kind for each in segments.find(tmp_path)]
    assert kinds == ["whole", "notable", "notable", "whole"]


def nine_days(tmp_path, whole, thinned, notable=()):
    """Sizes by file, for segments of ten minutes."""
    files = {}
    for number in range(9 * 144):
        times = (START + number * 600, START + number * 600 + 595)
        kind = "notable" if number in notable else "whole"
        files[Segment.named(tmp_path, number, *times, kind)] = whole
        files[Segment.named(tmp_path, number, *times, "thinned")] = thinned
    return files


def left_of(files, size):
    going = set(retention.surplus(files, size, 7 * DAY))
    return {each: bytes_ for each, bytes_ in files.items() if each not in going}


def test_with_room_a_day_stays_whole_and_a_week_thinned(tmp_path):
    left = left_of(nine_days(tmp_path, MI, MI // 8, notable=[10, 500]), 512 * MI)
    _, seconds, whole = retention.kept(left)
    assert (seconds, whole) == pytest.approx((7 * DAY, DAY + 600), abs=601)
    assert [each.number for each in left if each.kind == "notable"] == [500]


def test_a_week_of_harms_keeps_its_oldest_verdicts_before_its_whole_samples(tmp_path):
    """The sizes are those of the benchmark's node."""
    files = nine_days(tmp_path, 1700 * 1024, 360 * 1024, notable=range(9 * 144))
    _, seconds, whole = retention.kept(left_of(files, 512 * MI))
    assert seconds == pytest.approx(7 * DAY, abs=601)
    assert whole > DAY / 2


def test_without_room_trouble_is_thinned_last_and_the_time_kept_is_unbroken(tmp_path):
    left = left_of(nine_days(tmp_path, 8 * MI, MI, notable=[1100, 1200]), 512 * MI)
    assert 500 * MI < sum(left.values()) <= 512 * MI
    whole = sorted(each.number for each in left if each.kind != "thinned")
    assert whole == [1100, 1200, *range(1282, 1296)]
    assert all(b == a + 1 for a, b in pairwise(sorted({each.number for each in left})))


@pytest.mark.parametrize("uploads", [[2000], [-300, 2000]])
def test_an_upload_from_before_an_agents_first_file_goes_by_its_time(tmp_path, uploads):
    """An archive can begin with it, on a node that has had history for long."""
    files = [(1, 0, "whole"), (2, 600, "whole"), *((0, start, "open") for start in uploads)]
    for number, start, kind in files:
        segments.Segment.named(
            tmp_path, number, 10**9 + start, 10**9 + start + 599, kind
        ).path.touch()
    starts = [each.start - 10**9 for each in segments.find(tmp_path)]
    assert starts == sorted([0, 600, *uploads])
