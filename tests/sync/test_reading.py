"""A scan reads new files in batches, and in a second process if there are many."""

import os
import sys
from pathlib import Path

import pytest

from rvce.client.records.store import store_of, tree_state
from rvce.client.scan import reading, scanner
from rvce.client.scan.outgoing import Outgoing
from rvce.core.model.spec import PathRule
from rvce.core.sync import content, manifest

FILES = {b"src/%d/%d" % (n % 7, n): b"file %d" % n * (n % 50) for n in range(200)}


@pytest.fixture
def helpers(monkeypatch):
    """The second processes, of which one now starts after 30 files."""
    started, start = [], reading._start
    monkeypatch.setattr(reading, "_MANY", 30)
    monkeypatch.setattr(scanner, "_BATCH_FILES", 10)
    monkeypatch.setattr(reading, "_start", lambda: started.append(start()) or started[-1])
    return started


@pytest.fixture
def project(tmp_path, monkeypatch, helpers):
    monkeypatch.chdir(tmp_path)
    for name, data in FILES.items():
        os.makedirs(os.path.dirname(name), exist_ok=True)
        Path(os.fsdecode(name)).write_bytes(data)
    return tmp_path


def outgoing(folder, room=1 << 20):
    return Outgoing(tree_state(folder), (PathRule("src"),), (), (), False, room=room)


def digests(source):
    return {p: manifest.tail_of(row) for p, row in source.rows.items() if manifest.is_file(row)}


def expected(files=FILES):
    return {name: content.small_digest(data) for name, data in files.items()}


def before_each_batch(monkeypatch, action):
    begin = reading.Reader.begin

    def hooked(self, files, contents):
        action([place for place, _ in files])
        begin(self, files, contents)

    monkeypatch.setattr(reading.Reader, "begin", hooked)


def test_a_second_process_reads_most_files_and_then_ends(project, helpers, monkeypatch):
    here, read_at = [], content.read_at
    monkeypatch.setattr(content, "read_at", lambda *it: here.append(it) or read_at(*it))
    assert digests(outgoing(project).source) == expected()
    assert len(here) == 30
    assert [helper.returncode is not None for helper in helpers] == [True]


@pytest.mark.parametrize("python", ["/no/such/python", "/bin/false", "/bin/echo"])
def test_a_second_process_that_does_not_work_costs_nothing(project, monkeypatch, python):
    monkeypatch.setattr(sys, "executable", python)
    assert digests(outgoing(project).source) == expected()


def test_nor_does_one_that_is_killed(project, helpers, monkeypatch):
    before_each_batch(monkeypatch, lambda _: [helper.kill() for helper in helpers])
    assert digests(outgoing(project).source) == expected()
    assert len(helpers) == 1


def test_a_file_that_changes_after_the_walk_met_it_is_taken_as_it_is_now(project, monkeypatch):
    files = dict(FILES)

    def meddle(places):
        grown, removed = (os.path.relpath(place) for place in places[:2])
        files[grown] += b" and more"
        Path(os.fsdecode(grown)).write_bytes(files[grown])
        os.unlink(removed)
        del files[removed]

    before_each_batch(monkeypatch, meddle)
    source = outgoing(project).source
    assert digests(source) == expected(files)
    assert all(manifest.size_of(source.rows[name]) == len(data) for name, data in files.items())


@pytest.mark.parametrize("room", [0, 20_000, 1 << 20])
def test_the_store_reads_only_what_the_scan_had_no_room_to_hold(project, monkeypatch, room):
    scan, again, read_small = outgoing(project, room), [], content.read_small
    source, held = scan.source, scan.take_contents()
    assert sum(map(len, held.values())) <= room
    assert scan.take_contents() == {}
    monkeypatch.setattr(content, "read_small", lambda *it: again.append(it) or read_small(*it))
    store = store_of(scan.state)
    store.keep_for_a_job(source, large=False, at_hand=held)
    assert bool(again) == (room < 1 << 20)
    assert all(store.small(source.rows[name]) == data for name, data in FILES.items() if data)
