import json

import pytest

from allocwatch.model.errors import UserError
from allocwatch.model.timeline import Timeline
from allocwatch.store import format
from allocwatch.store.reader import LONGEST_LINE, Reader
from allocwatch.views.json_lines import report_line
from tests.unit.samples import daemon, pod, samples
from tests.unit.store.busy_node import busy_samples
from tests.unit.store.support import DEMO_V1, NASTY, packed, refusal, unpacked

FEW = samples(*[[pod("shop/web", 1), daemon("kubelet.service", 0.1)]] * 3)


def test_a_replay_gives_exactly_the_live_reports():
    live = list(busy_samples(65, pods=3, over=0.3))
    shown = list(Timeline().reports(live))
    assert len(shown) == 64
    assert list(Timeline().reports(unpacked(packed(live)))) == shown


def test_the_first_format_version_still_opens():
    reports = list(Timeline().reports(unpacked(DEMO_V1.read_bytes())))
    assert {c.title for r in reports for c in r.over("cpu")} >= {"shop/batch", "backup.service"}
    assert all(json.loads(report_line(report))["demo"] for report in reports)


def test_it_is_json_lines_to_any_zstandard_reader():
    head, first, *_ = format.zstd.decompress(packed(FEW)).splitlines()
    assert json.loads(head) == {"format": "allocwatch", "version": 1, "crc": True}
    assert json.loads(first)["consumers"]["pod/uid-web"]["who"]["namespace"] == "shop"


def test_a_cut_at_any_byte_keeps_every_whole_sample():
    packer = format.Packer(lasting=True)
    blocks = [packer.pack(format.line(sample)) for sample in FEW]
    body = b"".join(blocks) + packer.finish()
    for size in range(1, len(body)):
        reader = Reader([format.header(), body[:size]], "it")
        whole = sum(len(b"".join(blocks[: n + 1])) <= size for n in range(len(blocks)))
        assert list(reader) == FEW[:whole]
        assert reader.cut_off


def test_pieces_of_any_size_and_joined_recordings_read_alike():
    data = packed(FEW) * 2
    reader = Reader((data[n : n + 1] for n in range(len(data))), "it")
    assert list(reader) == FEW
    assert not reader.cut_off


def test_names_come_back_unchanged():
    written = samples([daemon(NASTY)])
    assert unpacked(packed(written)) == written


def test_a_name_that_is_not_unicode_is_refused_before_a_recording_begins(tmp_path):
    said = refusal("record", tmp_path / "it", "--node-name", "a\udcffb")
    assert "--node-name is not UTF-8" in said


def test_a_field_from_a_later_release_is_ignored():
    extended = format.line(FEW[0]).replace(b'{"time"', b'{"new":[1],"time"')
    assert unpacked(format.header() + format.frame(extended)) == FEW[:1]


def test_a_newer_version_is_refused():
    with pytest.raises(UserError, match=r"format version 2.*Upgrade"):
        unpacked(format.frame(b'{"format":"allocwatch","version":2,"more":1}\n{}\n'))


@pytest.mark.parametrize(
    "data",
    [b"", b"hello\n", format.frame(b"{}\n"), format.frame(b'{"format":"x","version":1}\n')],
)
def test_other_files_are_refused(data):
    with pytest.raises(UserError, match="not an allocwatch recording"):
        unpacked(data)


def test_a_bomb_of_one_line_is_refused_before_it_is_unpacked():
    mebibytes = iter([format.header(), *[format.frame(b" " * 2**20)] * 10_000])
    with pytest.raises(UserError, match="larger than 8 MiB"):
        list(Reader(mebibytes, "it"))
    assert len(list(mebibytes)) >= 10_000 - (LONGEST_LINE >> 20) - 1


def test_a_bomb_of_valid_samples_is_refused():
    padded = format.line(FEW[0]).replace(b"{", b"{" + b" " * 2**22, 1)
    with pytest.raises(UserError, match="expands more than"):
        list(Reader([format.header(), *[format.frame(padded)] * 10_000], "it"))


@pytest.mark.parametrize(
    ("old", "new", "why"),
    [
        ('"cpu_us":1000000', '"cpu_us":NaN', "malformed"),
        ('"cpu_us":1000000', '"cpu_us":1' + "0" * 400, "cpu_us"),
        ('"cpu_us":1000000', '"cpu_us":-1', ">= 0"),
        ('"losses":{}', '"losses":{"a":1' + "0" * 400 + "}", "64 bits"),
        ('"requests":{"cpu":0.0', '"requests":{"cpu":-1', "negative"),
        ('"cpu_us":1000000', '"delayed_by_us":{"pod/x":1}', "not listed"),
        ('"spells":[]', '"spells":[{"pool":"pods","first_bin":0,"bins":0,"cpu_ms":{}}]', "length"),
        (
            '"spells":[]',
            '"spells":[{"pool":"pods","first_bin":0,"bins":1,"cpu_ms":{"x":1}}]',
            "not listed",
        ),
        ('"monotonic":101.0', '"monotonic":100.0000001', "no time has passed"),
        ('"time":1800000001.0', '"time":1e18', "out of range"),
        ('"pod/uid-web"', '"pod/other"', "another's key"),
        ('"counts":[0,', '"counts":[', "buckets"),
        ('"incidents":[]', '"incidents":[{"kind":"oom","time":1,"approximate":true}]', "victim"),
        ('"spells":[]', '"x":' + "[" * 100_000, "recursion"),
    ],
    ids=lambda text: text[:30],
)
def test_a_sample_that_cannot_have_been_measured_is_left_out(old, new, why):
    second = format.line(FEW[1]).replace(old.encode(), new.encode())
    lines = format.line(FEW[0]) + second + format.line(FEW[2])
    reader = Reader([format.header(), format.frame(lines)], "it")
    assert [sample.time for sample in reader] == [FEW[0].time, FEW[2].time]
    (gap,) = reader.gaps
    assert why in gap.damage
