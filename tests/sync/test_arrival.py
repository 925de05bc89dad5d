"""How files arrive: their group and ACL, their names, and beside one that will not hold still."""

import os
import random
import subprocess

import pytest

from rvce.client.scan.order import Written, groups
from rvce.core.model.spec import PathRule
from tests.support import need, skip


def facts(top):
    """What `getfacl` says of everything: group, setgid bit, and both kinds of ACL."""
    listed = subprocess.check_output([need("getfacl"), "-Rn", "s"], cwd=top, text=True)
    return sorted(listed.split("\n\n"))


@pytest.mark.parametrize("shared", [".", "s"])
@pytest.mark.parametrize("may_chown", [True, False])
def test_groups_and_acls_are_those_that_rsync_gives(pair, tmp_path, monkeypatch, shared, may_chown):
    if os.getuid():
        skip("needs root, to use other groups")
    if not may_chown:  # stands in for a user who is not in the folder's group
        monkeypatch.setattr(os, "lchown", lambda *_: os.close(-1))
    for name in ("s/top", "s/new/a", "s/new/deep/b", "s/empty"):
        pair.write(name, name * (name != "s/empty"))
    (pair.near / "s/link").symlink_to("top")
    twin = tmp_path / "twin"
    for top in (pair.far, twin):
        (top / shared).mkdir(parents=True, exist_ok=True)
        os.chown(top / shared, -1, 4242)
        (top / shared).chmod(0o2755)
        subprocess.run([need("setfacl"), "-d", "-m", "g:4243:rwx", top / shared], check=True)
    pair.sync("s")
    subprocess.run([need("rsync"), "-rl", "s", twin], cwd=pair.near, check=True)
    assert facts(pair.far) == facts(twin)
    assert "group:4243:rwx" in "".join(it for it in facts(pair.far) if "s/top" in it)
    assert (pair.far / "s/link").lstat().st_gid == 4242


@pytest.mark.parametrize("mirror", [True, False])
def test_a_link_that_dangles_where_it_arrives_is_named(pair, mirror):
    pair.write("s/file", "f")
    pair.write("tables/t", "t")
    pair.write("only-there", "x", pair.far)
    for name, text in {
        "a": "../tables",
        "b": "file",
        "c": "../only-there",
        "d": "/no/such",
    }.items():
        (pair.near / "s" / name).symlink_to(text)
    (warning,) = pair.sync("s", mirror=mirror).warnings
    assert warning.endswith("s/a -> ../tables, s/d -> /no/such")


def test_two_files_for_one_name_are_named_unless_they_are_alike(pair):
    for folder in "ab":
        pair.write(f"{folder}/in", folder)
        pair.write(f"{folder}/same", "same")
    pair.sync(PathRule("a", "s"), PathRule("b", "s"))
    assert pair.notes == ["two files arrive under one name: s/in is b/in and not a/in"]
    assert (pair.far / "s/in").read_text() == "b"


def test_files_that_keep_changing_hold_no_other_back(pair):
    rng = random.Random(1)
    large = [pair.write(f"a-large-{n}", rng.randbytes(3_000_000)) for n in range(3)]
    small = [pair.write(f"progress-{n}", "0") for n in range(9)]
    pair.write("quiet", rng.randbytes(2_000_000))

    def change(_):
        for path in large + small:
            with path.open("r+b") as file:
                file.write(rng.randbytes(8))

    committed = pair.sync(on_write=change)
    assert sorted(committed.unsteady) == [path.name.encode() for path in large]
    assert (pair.far / "quiet").read_bytes() == (pair.near / "quiet").read_bytes()
    assert all((pair.far / path.name).exists() for path in small)


def written(*files):
    """Each is a time in milliseconds, and whether the file changed."""
    return [Written(ms * 10**6, place, changed) for place, (ms, changed) in enumerate(files)]


def places(found):
    return [[it.place for it in group] for group in found]


def test_an_order_is_kept_wherever_changed_and_unchanged_files_alternate():
    files = written((3, True), (1, True), (2, False), (4, False), (5, False))
    assert places(groups(files, 9)) == [[1], [2], [0], [3, 4]]


def test_a_whole_tree_that_was_written_in_one_go_has_no_order():
    assert groups(written(*((n, n % 3 == 0) for n in range(100))), 100) == []
    assert groups(written((1, False), (9000, False)), 2) == []


def test_in_a_burst_only_a_pause_counts():
    files = written((0, True), *((5000 + n, n % 2 == 0) for n in range(99)))
    assert places(groups(files, 200)) == [[0], list(range(1, 100))]
