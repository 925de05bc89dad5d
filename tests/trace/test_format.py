import lzma
import struct
import sys
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rvce.client import replays
from rvce.core.errors import FormatError
from rvce.core.model import trace
from rvce.core.storage import journal
from rvce.replay.analysis import analyse
from rvce.replay.findings import findings
from tests.support.traces import job, ping_pong

NUMBER = st.integers(-(2**63), 2**63 - 1)


@given(st.lists(st.tuples(*[NUMBER] * 5), max_size=8).filter(lambda rows: any(map(any, rows))))
def test_planes_give_back_the_columns(rows):
    packed = trace.to_planes(b"".join(struct.pack("=5q", *row) for row in rows), trace.SAMPLE)
    assert list(zip(*trace.from_planes(*packed, trace.SAMPLE).values(), strict=True)) == rows


def test_planes_of_zeros_are_left_out():
    rows = struct.pack("=5q", 1, 0, 0, 0, 0x200) * 3
    assert trace.to_planes(rows, trace.SAMPLE) == (1 | 1 << 33, b"\1\1\1\2\2\2")


def test_a_far_end_without_lzma_still_writes_a_trace(monkeypatch):
    original = job(ping_pong(3), 30)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "lzma", None)
        packed = trace.encode(original)
    assert packed != trace.encode(original)
    assert list(trace.decode(packed).lanes) == original.lanes


@given(st.data())
def test_a_cut_or_altered_trace_is_refused(data):
    packed = bytearray(trace.encode(job(ping_pong(3), 30)))
    at = data.draw(st.integers(0, len(packed) - 1))
    if data.draw(st.booleans()):
        del packed[at:]
    else:
        packed[at] ^= 0x55
    with pytest.raises(FormatError, match="damaged"):
        trace.decode(bytes(packed))


def test_a_trace_from_a_newer_rvce_says_to_upgrade():
    data = lzma.decompress(trace.encode(job([], 1)))
    with pytest.raises(FormatError, match="upgrade rvce"):
        trace.decode(lzma.compress(data.replace(journal.HEADER, b"rvce-journal 2\n")))


def test_a_lane_that_names_a_call_it_lacks_is_refused():
    with pytest.raises(FormatError, match="rank 1 is damaged"):
        analyse(job(ping_pong(1, inside=9), 10))


def test_a_trace_of_the_first_release_still_replays():
    replay = replays.of_a_file(Path(__file__).with_name("samples") / "version-1.trace")
    assert [phase.name for phase in replay.phases] == ["build", "queue", "run"]
    assert Counter(message.size for message in replay.traffic.messages) == {24_000: 160}
    assert [lane.label for lane in replay.stragglers()] == ["rank 3"]
    assert any("used at most 242.5 MiB" in finding.text for finding in findings(replay))
    assert sum(process.record.name == "plate" for process in replay.processes) == 6
