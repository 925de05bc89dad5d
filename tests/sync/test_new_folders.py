"""A new folder is laid out in the stage and moved in whole, which must change no promise."""

import itertools
import os
import threading

import pytest

from rvce.core.errors import LinkError
from rvce.core.sync.receive import commit, mover
from rvce.core.sync.state import TreeState
from tests.support.pair import Pair


def fill(pair, rng, count=6, size=50):
    for number in range(count):
        pair.write(f"new/{number % 2}/{number}", rng.randbytes(size)).chmod(0o640 + number % 2)


@pytest.fixture
def pair(pair):
    pair.write("old", "x")
    pair.sync()
    return pair


def test_a_new_folder_takes_one_rename_and_its_files_get_one_new_time(pair, rng, monkeypatch):
    fill(pair, rng)
    monkeypatch.setattr(mover.Mover, "_move_in", lambda *_: pytest.fail("moved a single file"))
    pair.sync()
    pair.assert_same()
    (time,) = {path.stat().st_mtime_ns for path in pair.far.glob("new/*/*")}
    assert time > (pair.far / "old").stat().st_mtime_ns


def test_what_arrived_before_a_cut_is_kept_under_whatever_name_it_has_by_then(pair, rng):
    fill(pair, rng, count=40, size=10_000)
    with pytest.raises(LinkError):
        pair.sync(up=350_000)
    (pair.near / "new/0").rename(pair.near / "new/zero")
    (pair.near / "new/1/1").unlink()
    pair.sync()
    pair.assert_same()
    assert pair.cost < 100_000


def test_a_folder_that_appears_meanwhile_keeps_what_is_in_it(pair, rng, monkeypatch):
    fill(pair, rng)
    run = mover.Mover.run

    def late(self, steps):
        pair.write("new/0/theirs", "kept", pair.far)
        pair.write("new/0/0", "set aside", pair.far)
        return run(self, steps)

    monkeypatch.setattr(mover.Mover, "run", late)
    pair.sync()
    pair.write("new/0/theirs", "kept")
    pair.assert_same()
    assert pair.displaced()["new/0/0"][2] == b"set aside"


def test_a_new_folder_inherits_the_setgid_bit_of_the_one_that_it_joins(pair, rng):
    (pair.near / "new").mkdir()
    pair.sync()
    (pair.far / "new").chmod(0o2755)
    fill(pair, rng)
    pair.sync()
    assert (pair.far / "new/0").stat().st_mode & 0o2000


class CrashError(Exception):
    pass


def crash_at(patch, step):
    calls, near = itertools.count(), threading.current_thread()

    def counted(real):
        def call(*args, **options):
            if threading.current_thread() is not near and next(calls) == step:
                raise CrashError
            return real(*args, **options)

        return call

    for name in ("rename", "replace", "utime", "mkdir", "chmod", "fchmod"):
        patch.setattr(os, name, counted(getattr(os, name)))


def test_a_crash_at_any_step_leaves_all_of_the_folder_or_none(tmp_path, rng, monkeypatch):
    outcomes = set()
    for step in itertools.count():
        (tmp_path / str(step)).mkdir()
        pair = Pair(tmp_path / str(step))
        fill(pair, rng)
        pair.write("new/0/twin", (pair.near / "new/0/0").read_bytes())
        try:
            with monkeypatch.context() as patch:
                crash_at(patch, step)
                pair.sync()
            break
        except CrashError:
            with commit.locked(TreeState(pair.far, 0)):
                outcomes.add(arrived := (pair.far / "new").exists())
        if not arrived:
            pair.sync()
        pair.assert_same()
    assert outcomes == {False, True}
