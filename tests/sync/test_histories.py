"""Whatever the edits and wherever the cuts, the trees end up the same."""

import contextlib
import os
import random
import shutil

from hypothesis import given, settings
from hypothesis import strategies as st

from rvce.client.scan.outgoing import Outgoing
from rvce.core.errors import LinkError
from rvce.core.model.spec import PathRule
from rvce.core.sync.state import TreeState
from tests.support.pair import Pair

paths = st.lists(st.sampled_from("abc"), min_size=1, max_size=3).map("/".join)
edits = st.one_of(
    st.tuples(st.just("write"), paths, st.sampled_from([0, 1, 30, 9000, 600_000])),
    st.tuples(st.just("append"), paths, st.integers(1, 3)),
    st.tuples(st.just("remove"), paths, st.none()),
    st.tuples(st.just("folder"), paths, st.none()),
    st.tuples(st.just("link"), paths, st.sampled_from(["a", "../b", "/nowhere"])),
    st.tuples(st.just("chmod"), paths, st.sampled_from([0o700, 0o755])),
    st.tuples(st.just("move"), paths, paths),
)
cuts = st.tuples(st.sampled_from(["up", "down"]), st.integers(0, 400) | st.integers(0, 700_000))


def clear(path):
    shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)


def place(root, name):
    """The path, with real folders all the way to it."""
    for folder in reversed([p for p in (root / name).parents if root in p.parents]):
        if folder.is_symlink() or not folder.is_dir():
            clear(folder)
            folder.mkdir()
    return root / name


def apply(root, verb, name, value):
    path = place(root, name)
    plain = os.path.lexists(path) and not path.is_symlink()
    if verb == "append" and plain and path.is_file():
        path.write_bytes(path.read_bytes() + b"more" * value)
    elif verb == "chmod" and plain:
        path.chmod(value)
    elif verb == "move" and plain and not (value.startswith(name) or name.startswith(value)):
        clear(place(root, value))
        path.rename(root / value)
    elif verb in ("write", "remove", "folder", "link"):
        clear(path)
        if verb == "write":
            path.write_bytes(random.Random(value).randbytes(value))
        elif verb == "folder":
            path.mkdir()
        elif verb == "link":
            path.symlink_to(value)


def project(folder):
    pair = Pair(folder)
    pair.write("anchor/1", "so that the tree is never empty")
    pair.write("anchor/2", "")
    return pair


@settings(max_examples=60)
@given(st.lists(st.tuples(st.lists(edits, max_size=5), st.none() | cuts), min_size=1, max_size=5))
def test_any_history_of_edits_and_cuts_converges(tmp_path_factory, history):
    pair = project(tmp_path_factory.mktemp("pair"))
    for changes, cut in history:
        for change in changes:
            apply(pair.near, *change)
        with contextlib.suppress(LinkError):
            pair.sync(**dict([cut] if cut else []))
            pair.assert_same()
    pair.sync()
    pair.assert_same()
    assert not pair.displaced()


@settings(max_examples=60)
@given(st.lists(edits, max_size=6), st.lists(edits, max_size=3))
def test_a_refresh_of_the_changed_paths_agrees_with_a_scan(tmp_path_factory, before, after):
    pair = project(tmp_path_factory.mktemp("pair"))
    for change in before:
        apply(pair.near, *change)
    outgoing = Outgoing(TreeState(pair.near, 0), (PathRule("."),), ("c",), (), False)
    old = dict(outgoing.scan().rows)
    for change in after:
        apply(pair.near, *change)
    new = Outgoing(TreeState(pair.near, 0), (PathRule("."),), ("c",), (), False).scan().rows
    changed = {path for path in old.keys() | new.keys() if old.get(path) != new.get(path)}
    assert outgoing.refresh(changed).rows == new
