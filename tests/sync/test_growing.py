"""Files that are still being written: their digests, when they are due, and adding to them."""

import os
import random
import signal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rvce.client.records.plan import RunPlan
from rvce.client.records.store import tree_state
from rvce.client.run import forecast
from rvce.client.run.extending import Extender, Tail
from rvce.client.run.landing import Landing
from rvce.core.errors import ProtocolError
from rvce.core.messages.results import Extend
from rvce.core.model.remote import RemoteSettings
from rvce.core.model.spec import JobSpec, PathRule
from rvce.core.sync import content, manifest
from rvce.core.sync.content import BLOCK
from rvce.core.sync.live.growth import Growth
from rvce.core.sync.manifest import Change
from rvce.core.sync.plan import Step
from rvce.core.sync.receive import commit
from rvce.core.sync.receive.stage import Stage
from rvce.core.sync.statcache import StatCache
from rvce_server.workspace.live.settling import Look, Settling, pause_after_look

NOISE = random.Random(1).randbytes(3 * BLOCK + 2)
lengths = st.builds(lambda n, off: max(0, n * BLOCK + off), st.integers(0, 3), st.integers(-2, 2))


def row_of(data):
    blocks = (data[at : at + BLOCK] for at in range(0, len(data), BLOCK))
    return manifest.entry(0o100644, len(data), content.digest(blocks, len(data)))


@settings(max_examples=30, deadline=None)
@given(st.lists(lengths, min_size=1, max_size=3))
def test_a_growing_files_digest_is_the_usual_one(tmp_path_factory, sizes):
    (path := tmp_path_factory.getbasetemp() / "growing").write_bytes(NOISE)
    growth = Growth()
    with path.open("rb") as file:
        for size in sorted(sizes):
            again = Growth.of(file.fileno(), growth.size, growth.hashes)
            growth = again.plus(NOISE[growth.size : size])
            assert (growth.size, growth.digest) == (size, manifest.tail_of(row_of(NOISE[:size])))


@pytest.mark.parametrize(
    ("look_at", "due_at"),
    [
        (lambda now: Look(5, 1, (0, 0)), 1),
        (lambda now: Look(5, 1, (now, now)), 3),
        (lambda now: Look(5 + now, 1, (now, now)), 3),
        (lambda now: Look(BLOCK + now, now, (now, now)), 3),
        (lambda now: Look(BLOCK + now, 1, (now, now)), 30),
    ],
    ids=["settled", "rewritten", "a log", "replaced", "a large file being written"],
)
def test_when_a_file_is_due(look_at, due_at):
    settling = Settling()
    for now in range(due_at + 1):
        assert not settling.due()
        settling.see({b"file": look_at(now)}, now, set())
    assert settling.due() == {b"file": look_at(due_at)}


def test_looking_is_bounded():
    assert pause_after_look(100_000, 0.5, 0) == 200
    assert pause_after_look(10, 3, 0) == 30
    assert pause_after_look(10, 0, 86400) == 5


def extend(folder, path, start, whole, data, placed=True):
    state, out = tree_state(folder), folder / "out"
    with state.stats as stats:
        if placed:
            stats.placed(b"out", out.stat(), content.small_digest(out.read_bytes()))
    tail = Tail(Extend(path, start, row_of(whole)), state)
    tail.write("", start, data)
    plan = RunPlan(RemoteSettings(), JobSpec(fetch=(PathRule("out"),)))
    Extender(state).extend(tail, Landing(folder, plan, None, lambda *_: None))


@pytest.mark.parametrize(
    ("here", "data", "after"),
    [
        (b"one", b"two", b"onetwo"),
        (b"onet", b"two", b"onetwo"),
        (b"onetwo!", b"two", b"onetwo!"),
        (b"ONE", b"two", b"ONE"),
        (b"one?", b"two", b"one?"),
        (b"on", b"two", b"on"),
        (b"one", b"twx", b"one"),
        (b"one", b"tw", b"one"),
    ],
)
def test_only_what_gives_the_digest_is_added(tmp_path, here, data, after):
    (tmp_path / "out").write_bytes(here)
    extend(tmp_path, b"out", 3, b"onetwo", data)
    assert (tmp_path / "out").read_bytes() == after


def test_the_users_own_file_is_not_added_to(tmp_path):
    (tmp_path / "out").write_bytes(b"one")
    extend(tmp_path, b"out", 3, b"onetwo", b"two", placed=False)
    assert (tmp_path / "out").read_bytes() == b"one"


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_nothing_is_added_through_a_link_or_outside_what_was_asked_for(tmp_path, link):
    (own := tmp_path / "own").write_bytes(b"one")
    link(own, tmp_path / "out")
    extend(tmp_path, b"out", 3, b"onetwo", b"two")
    for path in (b"own", b"out/../own"):
        with pytest.raises(ProtocolError):
            extend(tmp_path, path, 3, b"onetwo", b"two")
    assert own.read_bytes() == b"one"


def test_a_fetch_on_an_unmeasured_link_is_timed_without_its_holes(monkeypatch):
    clock, warnings, shown = iter([0, 4, 5]), [], []
    monkeypatch.setattr(forecast, "time", type("Clock", (), {"monotonic": clock.__next__}))
    it = forecast.Forecast(
        lambda *both: shown.append(both),
        lambda: None,
        lambda *both: warnings.append(both),
        {b"sparse": 9 * 10**8},
    )
    it.expect({b"sparse": 10**9}, 10**9)
    it.note_zeros(10**8)
    for done in (0, 10**5, 10**6):
        it.progress(10**8 + done, 10**9)
    assert warnings == [({b"sparse": 10**8}, 3996)] and shown[-1] == (10**6, 10**8)


@pytest.mark.parametrize("edited", [False, True])
def test_a_file_that_was_placed_just_before_an_interrupt_is_still_ours(
    tmp_path, monkeypatch, edited
):
    state, row = tree_state(tmp_path), row_of(b"one")
    stage = Stage(state.sync / "in-pair")
    stage.write_file(row, 0, b"one")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(StatCache, "__exit__", lambda *_: signal.raise_signal(signal.SIGINT))
        commit.commit(state, stage, [Step(b"out", row)], Change({}, {}, []), b"")
    if edited:
        (tmp_path / "out").write_bytes(b"won")
    with commit.locked(state := tree_state(tmp_path)), state.stats as stats:
        assert stats.was_placed(b"out", manifest.tail_of(row)) != edited
