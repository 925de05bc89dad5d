"""Records, journals, tables and claims."""

import contextlib
import dataclasses
import os
import subprocess
import sys
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rvce.core.errors import FormatError
from rvce.core.model.spec import JobSpec, PathRule, Resources, Tasks
from rvce.core.storage import durable, journal, records, segments
from rvce.core.storage.lock import Lock
from rvce.core.storage.process import Process
from rvce.core.storage.records import Record
from rvce.core.sync.table import Table


class Note(Record, kind="note"):
    at: float
    blob: bytes = b""


NOTES = [Note(1), Note(2, b"raw\n\0bytes"), Note(3)]
STORED = journal.HEADER + b"".join(map(journal.encode, NOTES))


def test_a_frozen_class_behaves_as_a_frozen_dataclass():
    class Point(records.Frozen):
        across: int
        down: int = 0
        names: tuple = dataclasses.field(default_factory=tuple)
        hidden: int = dataclasses.field(default=0, repr=False, compare=False)

    class Twin(Point):
        pass

    point = Point(1, hidden=5)
    assert vars(point) == {"across": 1, "down": 0, "names": (), "hidden": 5}
    assert repr(point) == "Point(across=1, down=0, names=())"
    assert len({point, Point(down=0, across=1), Point(1, 2), Twin(1)}) == 3
    assert dataclasses.replace(point, down=2) == Point(1, 2) != point
    with pytest.raises(dataclasses.FrozenInstanceError):
        point.down = 1
    for args, named in (((), {}), ((1,), {"across": 1}), ((1,), {"up": 1}), ((1,) * 5, {})):
        with pytest.raises(TypeError):
            Point(*args, **named)


def test_a_record_leaves_out_defaults_and_ignores_unknown_fields():
    spec = JobSpec(
        run="x\udcff",
        resources=Resources(cpus=2, time=1.5),
        tasks=Tasks(ranges=((1, 9, 2),), axes={"a": ("007",)}),
        fetch=(PathRule("out"),),
    )
    assert records.loads(JobSpec, records.dumps(spec)) == spec
    assert records.dumps(JobSpec(name="a")) == b'{"name":"a"}'
    assert records.loads(JobSpec, b'{"name":"a","from_a_later_release":[1]}') == JobSpec(name="a")


@pytest.mark.parametrize("text", [b"", b"[]", b'{"name":1}', b'{"hold":1}', b'{"fetch":[{}]}'])
def test_a_record_of_the_wrong_shape_is_refused(text):
    with pytest.raises(FormatError):
        records.loads(JobSpec, text)


@pytest.mark.parametrize("padding", [b"", bytes(4096)])
def test_a_journal_cut_anywhere_keeps_its_whole_records_and_can_grow(tmp_path, padding):
    path, kept = tmp_path / "journal", []
    for length in range(len(STORED) + 1):
        path.write_bytes(STORED[:length] + padding)
        journal.append(path, Note(9), flush=False)
        *before, added = journal.read(path, [Note])
        assert (before, added) == (NOTES[: len(before)], Note(9))
        kept.append(len(before))
    assert kept == sorted(kept)
    assert set(kept) == {0, 1, 2, 3}


def test_a_damaged_record_is_skipped():
    assert list(journal.decode(STORED.replace(b"raw", b"rot"), [Note])) == [Note(1), Note(3)]


def test_a_newer_format_is_refused():
    with pytest.raises(FormatError, match="newer rvce"):
        list(journal.decode(b"rvce-journal 2\n", [Note]))


@given(st.integers(0, len(STORED)), st.integers(0, len(STORED)), st.binary())
def test_the_reader_gives_only_true_records_from_any_bytes(start, end, junk):
    with contextlib.suppress(FormatError):
        assert set(journal.decode(STORED[:start] + junk + STORED[end:], [Note])) <= set(NOTES)


def test_segments_are_merged_by_time(tmp_path):
    journal.append(tmp_path / "events.another-writer", Note(2))
    events = segments.Journal(tmp_path, "events", [Note])
    events.append(Note(1), Note(3))
    assert [note.at for note in events.read()] == [1, 2, 3]


def test_a_table_lasts_stays_small_and_sees_other_writers(tmp_path):
    one, other = (Table(tmp_path / "table", flush=False) for _ in range(2))
    for turn in range(200):
        (one, other)[turn % 2].update({b"%d" % n: b"%d" % turn for n in range(50)}, [b"0"])
    assert one.refresh().rows == {b"%d" % n: b"199" for n in range(1, 50)}
    assert (tmp_path / "table").stat().st_size < 20_000


def test_a_damaged_table_falls_back_to_an_older_whole_state(tmp_path):
    path = tmp_path / "table"
    table = Table(path, flush=False)
    for before, after in ((b"", b"first"), (b"first", b"second"), (b"second", b"third")):
        table.update({after: b"row"}, (), before, after)
    path.write_bytes(path.read_bytes().replace(b"secondrow", b"sec\0\0\0row"))
    assert (table.refresh().tag, table.rows) == (b"first", {b"first": b"row"})


def test_only_one_rival_creates_a_file(tmp_path):
    assert [durable.create_file(tmp_path / "x", data) for data in (b"1", b"2")] == [True, False]
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"1"]


def test_a_claim_has_one_holder_at_a_time(tmp_path):
    inside, most = [], []

    def work():
        for _ in range(30):
            with Lock(tmp_path / "claim"):
                inside.append(1)
                os.listdir(tmp_path)  # lets the others run
                most.append(len(inside))
                inside.pop()

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert most == [1] * 120


def test_a_dead_holders_lock_is_broken(tmp_path):
    code = (
        "import pathlib, sys, rvce.core.storage.lock as c; c.Lock(pathlib.Path(sys.argv[1])).take()"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "claim"], check=True)
    assert (tmp_path / "claim").exists()
    assert Lock(tmp_path / "claim").take()


def test_another_hosts_claim_stands_until_it_stops_showing_life(tmp_path):
    stranger = dataclasses.replace(Process.current(), host="login2", pid=1 << 30)
    held = durable.private_folder(tmp_path / "claim") / "holder"
    held.write_bytes(records.dumps(stranger))
    assert not stranger.is_dead()
    assert not Lock(tmp_path / "claim").take()
    os.utime(held, (0, 0))
    assert Lock(tmp_path / "claim").take()


def test_a_reboot_or_a_reused_pid_is_not_taken_for_the_same_process():
    me = Process.current()
    assert not me.is_dead()
    assert dataclasses.replace(me, boot="another").is_dead()
    assert dataclasses.replace(me, started="1").is_dead()
