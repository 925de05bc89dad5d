"""What a sync promises: content, removal, conflicts, symlinks and what a walk leaves out."""

import os
import shutil

import pytest

from rvce.core.errors import ConflictError, DescriptionError, UsageError
from rvce.core.model.spec import PathRule
from tests.support.pair import tree


def test_content_modes_links_and_empty_folders_arrive(pair):
    pair.write("a/b/c.txt", "text").chmod(0o640)
    pair.write("run.sh", "#!/bin/sh\n").chmod(0o755)
    pair.write("empty", "")
    pair.write("also empty", "")
    (pair.near / "hollow").mkdir(0o750)
    (pair.near / "link").symlink_to("a/b")
    (pair.near / "dangling").symlink_to("/no/such/place")
    assert pair.sync().files == 6
    pair.assert_same()
    (pair.near / "run.sh").chmod(0o700)
    pair.sync()
    pair.assert_same()


def test_setuid_bits_do_not_travel(pair):
    pair.write("tool", "x").chmod(0o6755)
    pair.sync()
    assert tree(pair.far)["tool"][1] == 0o755


def test_a_changed_file_is_newer_than_anything_built_before_it(pair):
    source = pair.write("main.c", "one")
    pair.write("other.c", "same")
    pair.sync()
    untouched = (pair.far / "other.c").stat().st_mtime_ns
    built = pair.write("main.o", "built", pair.far)
    source.write_text("two")
    os.utime(source, (0, 0))
    pair.sync()
    assert (pair.far / "main.c").stat().st_mtime_ns > built.stat().st_mtime_ns
    assert (pair.far / "other.c").stat().st_mtime_ns == untouched


def test_only_its_own_unchanged_files_are_removed(pair):
    for name in ("keep", "d/gone", "d/edited", "e/gone"):
        pair.write(name, name)
    pair.write("keep too", "x")
    pair.sync()
    pair.write("d/edited", "by hand", pair.far)
    pair.write("d/made", "by a job", pair.far)
    shutil.rmtree(pair.near / "d")
    shutil.rmtree(pair.near / "e")
    result = pair.sync()
    assert sorted(tree(pair.far)) == ["d", "d/edited", "d/made", "keep", "keep too"]
    assert result.removed == 2
    assert "d/edited" in result.warnings[0]


def test_a_fetch_removes_nothing_and_keeps_what_it_replaces(pair):
    pair.write("a", "1")
    pair.write("b", "1")
    pair.sync(mirror=False)
    (pair.near / "a").unlink()
    pair.write("b", "edited after the fetch", pair.far)
    pair.write("b", "2")
    assert "displaced" in pair.sync(mirror=False).warnings[0]
    assert (pair.far / "a").exists()
    assert (pair.far / "b").read_text() == "2"
    assert pair.displaced()["b"][2] == b"edited after the fetch"


def test_a_result_that_skips_a_run_is_still_known_as_rvces_own(pair):
    pair.write("a", "1")
    pair.write("b", "1")
    pair.sync(mirror=False)
    (pair.near / "a").unlink()
    pair.sync(mirror=False)
    pair.write("a", "2")
    assert pair.sync(mirror=False).warnings == ()


def test_a_file_changed_at_the_far_end_stops_the_sync_until_forced(pair):
    pair.write("a", "sent")
    pair.write("b", "1")
    pair.sync()
    pair.write("a", "by hand", pair.far)
    pair.write("b", "2")
    with pytest.raises(ConflictError, match=r"a changed.*\[fetch\].*\[ignore\].*--force"):
        pair.sync()
    assert (pair.far / "b").read_text() == "1"
    pair.sync(force=True)
    pair.assert_same()
    assert pair.displaced()["a"][2] == b"by hand"


def test_ignoring_or_fetching_a_changed_file_are_the_other_ways_on(pair):
    pair.write("a", "sent")
    pair.write("b", "1")
    pair.sync()
    pair.write("a", "by a job", pair.far)
    pair.sync(comes_back=lambda path: path == b"a")
    assert (pair.far / "a").read_text() == "by a job"
    pair.sync(ignore=("a",))
    assert (pair.far / "a").read_text() == "by a job"


def test_a_file_gone_at_the_far_end_is_sent_again(pair):
    pair.write("d/a", "1")
    pair.write("b", "2")
    pair.sync()
    shutil.rmtree(pair.far / "d")
    assert pair.sync().files == 1
    pair.assert_same()


def test_foreign_content_is_kept_aside(pair):
    pair.write("file", "ours")
    pair.write("folder/x", "ours")
    pair.write("was a folder", "ours")
    pair.write("file", "theirs", pair.far)
    pair.write("folder", "theirs", pair.far)
    pair.write("was a folder/inner", "theirs", pair.far)
    assert ".rvce/displaced" in pair.sync().warnings[0]
    pair.assert_same()
    assert sorted(pair.displaced()) == ["file", "folder", "was a folder/inner"]


def test_two_descriptions_never_remove_each_others_files(pair):
    for name in ("shared", "one", "two"):
        pair.write(name, "1")
    pair.sync("shared", "one", pair="a")
    pair.sync("shared", "two", pair="b")
    pair.write("shared", "2")
    pair.sync("shared", "two", pair="b")
    pair.write("shared", "3")
    assert pair.sync("shared", "one", pair="a").warnings == ()
    pair.sync("one", pair="a")
    pair.assert_same()


@pytest.fixture
def linked(pair):
    pair.write("dir3/file", "x")
    (pair.near / "dir1").mkdir()
    (pair.near / "dir1/link2").symlink_to("../dir3")
    return pair


def test_a_link_inside_a_folder_travels_alone(linked):
    linked.sync("dir1")
    assert sorted(tree(linked.far)) == ["dir1", "dir1/link2"]
    assert os.readlink(linked.far / "dir1/link2") == "../dir3"


@pytest.mark.parametrize("entry", ["dir1/link2", "dir1/link2/file"])
def test_an_entry_through_a_link_brings_the_link_and_its_target(linked, entry):
    linked.sync(entry)
    linked.assert_same()


def test_an_absolute_link_within_the_folder_still_works_there(pair):
    pair.write("real/file", "x")
    (pair.near / "name").symlink_to(pair.near / "real")
    pair.sync("name")
    assert (pair.far / "name/file").resolve() == pair.far / "real/file"


@pytest.mark.parametrize("entries", [["data"], [".", "data"], ["data/set", "."]])
def test_a_target_outside_the_folder_arrives_under_the_entrys_name(pair, tmp_path, entries):
    pair.write("outside/set", "x", tmp_path)
    (pair.near / "data").symlink_to(tmp_path / "outside")
    pair.sync(*entries)
    assert not (pair.far / "data").is_symlink()
    assert (pair.far / "data/set").read_text() == "x"


def test_a_walk_leaves_out_tools_folders_and_what_is_ignored(pair):
    skipped = [
        ".git/HEAD",
        "s/__pycache__/a.pyc",
        ".venv/x",
        "s/.a.c.swp",
        "s/a.c~",
        "s/#a#",
        "a.o",
    ]
    for name in (*skipped, "s/a.c", ".gitignore", "keep.o", "build/x"):
        pair.write(name, "a.c\n")
    pair.sync(ignore=("*.o", "!keep.o", "build/"))
    assert sorted(tree(pair.far)) == [".gitignore", "keep.o", "s", "s/a.c"]


def test_an_entry_that_names_a_left_out_path_is_sent(pair):
    for name in (".git/HEAD", "build/x", "build/y.o", "a.o"):
        pair.write(name, "x")
    pair.sync(".git", "build", "a.o", ignore=("*.o", "build/"))
    assert sorted(tree(pair.far)) == [".git", ".git/HEAD", "a.o", "build", "build/x"]


def test_globs_and_renames(pair, tmp_path):
    for name in ("a.py", "p/q/b.py", "p/.hidden.py", "p/c.txt", "x[1].csv", "d/mesh v2.bin"):
        pair.write(name, name)
    pair.write("outside.txt", "out", tmp_path)
    pair.sync(
        "**/*.py",
        "x[1].csv",
        PathRule("d/mesh v2.bin", "input/mesh.bin"),
        PathRule("p/*.txt", "texts"),
        PathRule("../outside.txt", "input/"),
        PathRule("absent*", optional=True),
    )
    assert sorted(name for name, what in tree(pair.far).items() if what[0] == "file") == [
        *("a.py", "input/mesh.bin", "input/outside.txt", "p/q/b.py", "texts/c.txt", "x[1].csv")
    ]


def test_entries_that_cannot_be_met_are_refused(pair):
    pair.write("a", "1")
    pair.write("b", "2")
    with pytest.raises(DescriptionError, match="absent matches nothing"):
        pair.sync("absent")
    with pytest.raises(UsageError, match="a and b would both arrive as c"):
        pair.sync(PathRule("a", "c"), PathRule("b", "c"))
    with pytest.raises(UsageError, match="a file and a folder"):
        pair.sync("a", PathRule("b", "a/b"))
