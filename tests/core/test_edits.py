"""Deltas as copies and fresh bytes: that they rebuild the new, and what a lying list can do."""

import gc
import random
import weakref
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rvce.core.wire import compression, find_edits

STRETCHES = [
    *(random.Random(n).randbytes(40 * n).hex("\n", 20).encode() for n in range(1, 30, 4)),
    *(b"\n" * 100, b"the same line, again and again\n" * 50, bytes(3000), b"x", b"\n"),
]
texts = st.lists(st.sampled_from(STRETCHES) | st.binary(max_size=20), max_size=20).map(b"".join)


def packed(old, new, split=0):
    found = find_edits.Edits(old, new)
    compress = compression.compressor("zstd", 3, len(new), found.context)
    first = found.head + compress(found.fresh(0, split), False)
    return first, compress(found.fresh(split), True)


@given(texts, texts, st.integers(0, 5000), st.integers(1, 500))
def test_any_edit_is_rebuilt_from_frames_of_any_size_as_far_as_it_has_come(old, new, split, step):
    pieces = []
    feed = compression.decompressor("edits", old, pieces.append)
    for data, known in zip(packed(old, new, split), (new[:split], new), strict=True):
        for start in range(0, len(data), step):
            feed(data[start : start + step])
        assert b"".join(pieces).startswith(known)
    assert b"".join(pieces) == new


def test_moved_and_edited_lines_leave_only_the_edits_fresh():
    lines = [b"%d squared is %d, as everyone knows\n" % (n, n * n) for n in range(5000)]
    new = b"".join(lines[3000:] + lines[:3000]).replace(b"1234 squared", b"1234 doubled")
    found = find_edits.Edits(b"".join(lines), new)
    assert found.fresh() == b"doubl"
    assert len(found.context) < 4000


@pytest.mark.parametrize(
    ("head", "why"),
    [
        (find_edits._write([(0, 90, 20)]), "outside"),
        (zlib.compress(bytes(50 << 20), wbits=-15), "too many"),
        (b"\xff" * 10, "invalid"),
    ],
    ids=["past the end", "endless", "damaged"],
)
def test_a_bad_list_is_refused(head, why):
    with pytest.raises(ValueError, match=why):
        compression.decompressor("edits", bytes(100), print)(head)


def test_a_sink_can_stop_a_bomb_of_copies():
    def sink(data):
        raise OverflowError(len(data))

    head = find_edits._write([(0, 0, 1 << 20)] * 100_000)
    with pytest.raises(OverflowError, match=str(1 << 20)):
        compression.decompressor("edits", bytes(1 << 20), sink)(head)


def test_the_old_bytes_are_freed_without_the_cycle_collector():
    def sink(data):  # which is held wherever they are
        pass

    old, gone = b"".join(STRETCHES), weakref.ref(sink)
    gc.disable()
    try:
        compression.decompressor("edits", old, sink)(b"".join(packed(old, old + b"more")))
        del sink
        assert gone() is None
    finally:
        gc.enable()
