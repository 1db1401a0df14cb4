"""What merging and packing hold, since the agent's request has little to spare."""

import tracemalloc

import pytest

from allocwatch.model.samples.merging import Merger
from allocwatch.store.format import SAMPLES_PER_FRAME, Packer, line, zstd
from tests.unit.store.busy_node import busy_samples


def test_the_sums_of_many_samples_take_less_than_a_few_samples():
    tracemalloc.start()
    try:
        made = busy_samples(40, pods=30)
        held = [next(made)]
        before = tracemalloc.get_traced_memory()[0]
        held += [next(made) for _ in range(4)]
        four = tracemalloc.get_traced_memory()[0] - before
        merger = Merger(held[-1])
        for sample in made:
            merger.add(sample)
        assert tracemalloc.get_traced_memory()[0] - before - four < four
    finally:
        tracemalloc.stop()


def _window(frame):
    """RFC 8878, 3.1.1.1.2."""
    return 1 << 10 + (frame[5] >> 3)


@pytest.mark.parametrize("effort", ["least", "some", "most"])
def test_each_frame_has_the_window_that_its_samples_need(effort):
    packer = Packer(lasting=True, effort=effort)
    small = [line(each) for each in busy_samples(1, pods=110)] * SAMPLES_PER_FRAME
    (large,) = map(line, busy_samples(1, pods=1100))
    first, *rest = map(packer.pack, small)
    alone, again = packer.pack(large), packer.pack(large)
    assert _window(first) == 2**19
    assert _window(alone) == 2**21
    assert len(again) < len(alone) / 20, "it leans on the sample before"
    whole = b"".join((first, *rest, alone, again, packer.finish()))
    assert zstd.decompress(whole) == b"".join((*small, large, large))
