"""Awkward files, and things that happen to files in the middle of a sync."""

import os
import random
import shutil
import socket
import subprocess
import tempfile
import threading
import time
import traceback
import unicodedata
from pathlib import Path

import pytest

from rvce.core.errors import ConflictError, DiskFullError, FileError, LimitError, LinkError
from rvce.core.sync import statcache
from rvce.core.sync.receive.tree import Tree
from rvce.core.text import printable
from tests.support import skip
from tests.support.pair import Pair, tree

noise = random.Random(1).randbytes


def test_new_content_is_sent_though_size_and_mtime_are_the_same(pair):
    path = pair.write("a", "one")
    before = path.stat()
    pair.sync()
    path.write_text("two")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    pair.sync()
    pair.assert_same()


def test_a_second_write_in_the_same_tick_is_sent(pair, monkeypatch):
    # A filesystem whose clock has not moved since the first write.
    path = pair.write("a", "one")
    frozen = path.stat()
    monkeypatch.setattr(statcache, "signature", lambda status: bytes(32))
    monkeypatch.setattr(statcache.StatCache, "clock", lambda self: frozen)
    monkeypatch.setattr(statcache.StatCache, "next_tick", lambda self: time.time_ns())
    pair.sync()
    path.write_text("two")
    pair.sync()
    pair.assert_same()


@pytest.mark.parametrize("hours", [-9, 9])
def test_the_senders_clock_does_not_matter(pair, hours):
    path = pair.write("a", noise(5000))
    os.utime(path, (time.time() + hours * 3600,) * 2)
    pair.sync()
    assert time.time() - 600 < (pair.far / "a").stat().st_mtime <= time.time()
    os.utime(path)
    assert pair.sync().files == 0
    assert pair.cost < 200


@pytest.mark.parametrize("size", [300_000, 30_000_000])
def test_a_file_rewritten_while_it_is_sent_arrives_as_one_version(pair, size):
    pair.write("a", noise(400_000))
    first, second = noise(size), noise(size)
    path = pair.write("b", first)
    fired = []

    def rewrite(written):
        if not fired and written > (0 if size < 1e6 else 1e6):
            fired.append(path.write_bytes(second))

    pair.sync(on_write=rewrite)
    assert fired
    assert (pair.far / "b").read_bytes() in (first, second)


def test_a_large_file_deleted_in_mid_transfer_stops_being_sent(pair):
    pair.write("keep", "x")
    path = pair.write("big", noise(60_000_000))
    pair.sync(on_write=lambda written: written > 1e6 and path.unlink(missing_ok=True))
    pair.assert_same()
    assert pair.cost < 20_000_000


def test_a_file_changed_between_a_cut_and_the_resume_is_never_spliced(pair):
    path = pair.write("a", noise(900_000))
    with pytest.raises(LinkError):
        pair.sync(up=400_000)
    assert not (pair.far / "a").exists()
    path.write_bytes(noise(900_000))
    pair.sync()
    pair.assert_same()


def test_a_receiver_whose_stage_is_taken_over_commits_nothing_and_can_be_retried(pair):
    pair.write("a", noise(20_000_000))

    def take_over(written):
        for stage in pair.far.glob(".rvce/sync/*/stage-????????") if written > 1e6 else ():
            stage.rename(stage.with_name("stage-rival"))

    with pytest.raises(LinkError):
        pair.sync(on_write=take_over)
    assert not (pair.far / "a").exists()
    pair.sync()
    pair.assert_same()


def test_a_staged_prefix_that_a_power_cut_spoiled_is_sent_again(pair):
    pair.write("a", noise(900_000))
    with pytest.raises(LinkError):
        pair.sync(up=400_000)
    staged = max(pair.far.glob(".rvce/sync/*/stage-*/*"), key=lambda path: path.stat().st_size)
    staged.write_bytes(bytes(staged.stat().st_size))
    pair.sync()
    pair.assert_same()


def test_a_file_becomes_a_folder_of_its_own_name_and_back(pair):
    pair.write("other", "x")
    pair.write("test", "content")
    pair.sync()
    (pair.near / "test").unlink()
    pair.write("test/test", "content")
    pair.sync()
    pair.assert_same()
    shutil.rmtree(pair.near / "test")
    pair.write("test", "content")
    pair.sync()
    pair.assert_same()
    assert not pair.displaced()


def test_a_folder_becomes_a_link_to_its_sibling_and_back(pair):
    pair.write("a/file", "in a")
    pair.write("b/file", "in b")
    pair.sync()
    shutil.rmtree(pair.near / "a")
    (pair.near / "a").symlink_to("b")
    pair.sync()
    pair.assert_same()
    (pair.near / "a").unlink()
    pair.write("a/file", "again")
    pair.sync()
    pair.assert_same()


def as_ordinary_user(scenario):
    with tempfile.TemporaryDirectory() as warm:  # every module is loaded while it can be read
        loaded = Pair(warm)
        loaded.write("a", "x" * 99)
        loaded.sync()
    root = tempfile.mkdtemp()
    if os.geteuid() == 0:
        os.chown(root, 54321, 54321)
    if (child := os.fork()) == 0:
        try:
            if os.geteuid() == 0:
                os.setgroups([])
                os.setgid(54321)
                os.setuid(54321)
            scenario(Pair(root))
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    status = os.waitpid(child, 0)[1]
    subprocess.run(["chmod", "-R", "u+rwx", root], check=True)
    shutil.rmtree(root)
    assert status == 0


@pytest.mark.filterwarnings("ignore:.*fork")
def test_read_only_folders_arrive_and_can_be_updated():
    def scenario(pair):
        def lock(mode):
            for name in ("locked/inner", "locked"):
                (pair.near / name).chmod(mode)

        pair.write("locked/inner/a", "1")
        pair.write("locked/inner/gone", "1").chmod(0o444)
        lock(0o555)
        pair.sync()
        pair.assert_same()
        lock(0o755)
        pair.write("locked/inner/a", "2")
        pair.write("locked/new", "2")
        (pair.near / "locked/inner/gone").unlink()
        lock(0o555)
        pair.sync()
        pair.assert_same()

    as_ordinary_user(scenario)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_an_unreadable_file_is_an_error_that_names_it():
    def scenario(pair):
        pair.write("secret", "x").chmod(0)
        with pytest.raises(FileError, match=r"secret.*Permission denied"):
            pair.sync()

    as_ordinary_user(scenario)


def test_odd_names_arrive_as_they_are_and_print_safely(pair):
    twins = [unicodedata.normalize(form, "café") for form in ("NFC", "NFD")]
    for name in (b"\xff", "new\nline", "-rf", "it's", "%j", "$(x)", "日本語", "\x1b[2J", *twins):
        pair.write(name, os.fsencode(name))
    pair.sync()
    pair.assert_same()
    assert printable(b"\xff\n\x1b[2J") == r"\xff\n\x1b[2J"


def test_bytes_that_are_not_text_print_where_names_are_decoded_as_on_windows(monkeypatch):
    monkeypatch.setattr(os, "fsdecode", lambda name: name.decode("utf-8", "surrogatepass"))
    assert printable(b"caf\xe9 " + "é".encode()) == r"caf\xe9 é"


def test_a_clash_on_a_case_blind_disk_is_reported(pair, monkeypatch):
    # A stand-in for such a disk: the receiver finds its own folder under the other spelling too.
    (pair.far / ".rvce").mkdir()
    (pair.far / ".RVCE").symlink_to(".rvce")
    assert Tree(os.fsencode(pair.far)).name_folding()
    pair.write("Readme", "1")
    pair.write("README", "2")
    with pytest.raises(ConflictError, match="one name on the disk"):
        pair.sync()


def test_fifos_and_sockets_are_skipped_with_a_note(pair, monkeypatch):
    pair.write("a", "x")
    os.mkfifo(pair.near / "pipe")
    monkeypatch.chdir(pair.near)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("socket")
        pair.sync()
    assert sorted(os.listdir(pair.far)) == [".rvce", "a"]
    assert sorted(note.split(":")[0] for note in pair.notes) == ["skipped pipe", "skipped socket"]


def test_a_huge_hole_costs_few_bytes_and_stays_sparse(pair):
    with (pair.near / "disk.img").open("wb") as file:
        file.seek(5 << 30)
        file.write(b"middle")
        file.truncate(10 << 30)
    pair.sync()
    arrived = pair.far / "disk.img"
    assert pair.cost < 2000
    assert arrived.stat().st_size == 10 << 30
    assert arrived.stat().st_blocks * 512 < 4 << 20
    with arrived.open("rb") as file:
        file.seek((5 << 30) - 1)
        assert file.read(8) == b"\0middle\0"


def test_two_hard_links_cross_once(pair):
    os.link(pair.write("a", noise(100_000)), pair.near / "b")
    pair.sync()
    pair.assert_same()
    assert pair.cost < 101_000


def test_an_emptied_folder_removes_nothing_without_force(pair):
    pair.write("src/a", "1")
    pair.write("src/d/b", "2")
    pair.sync("src")
    shutil.rmtree(pair.near / "src")
    (pair.near / "src").mkdir()
    with pytest.raises(ConflictError, match=r"src is now empty.*2 files.*--force"):
        pair.sync("src")
    assert (pair.far / "src/d/b").exists()
    pair.sync("src", force=True)
    pair.assert_same()


@pytest.mark.parametrize("lost", ["both", "near", "far"])
def test_a_tree_that_is_already_there_is_adopted(pair, lost):
    for number in range(20):
        pair.write(f"d/{number}", noise(20_000))
    pair.sync()
    for side in ("near", "far"):
        if lost in (side, "both"):
            shutil.rmtree(getattr(pair, side) / ".rvce")
    assert pair.sync().files == 0
    assert pair.cost < 1500
    (pair.near / "d/3").unlink()
    pair.sync()
    pair.assert_same()


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=3m", "none", disk]).returncode:
        skip("needs root, to mount a small filesystem")
    yield disk
    subprocess.run(["umount", "-l", disk], check=True)


def test_a_full_disk_stops_the_sync_keeps_the_old_files_and_resumes(tmp_path, small_disk):
    pair = Pair(tmp_path, far=small_disk)
    pair.write("data", "old")
    pair.sync()
    ballast = pair.write("ballast", noise(2_000_000), small_disk)
    pair.write("data", noise(2_000_000))
    with pytest.raises(DiskFullError, match=f"{small_disk}/data on {socket.gethostname()}"):
        pair.sync()
    assert (small_disk / "data").read_text() == "old"
    ballast.unlink()
    pair.sync()
    pair.assert_same()
    assert pair.cost < 1_200_000


def test_a_full_disk_can_still_send(tmp_path, small_disk):
    pair = Pair(small_disk, far=tmp_path / "far")
    pair.write("result", noise(1_000_000))
    with pytest.raises(OSError, match="No space"):
        pair.write("ballast", bytes(3 << 20), small_disk)
    pair.sync(mirror=False)
    pair.assert_same()


def test_a_full_disk_empties_the_cache_first(tmp_path, small_disk):
    pair = Pair(tmp_path, far=small_disk)
    cached = pair.write(".rvce/cache/pack-0", noise(2_000_000), small_disk)
    pair.write("data", noise(2_000_000))
    pair.sync()
    pair.assert_same()
    assert not cached.exists()


def test_the_workspace_may_be_a_link_to_another_filesystem(tmp_path, small_disk):
    (tmp_path / "far").symlink_to(small_disk)
    pair = Pair(tmp_path)
    pair.write("a/b", "x")
    pair.sync()
    assert tree(small_disk) == tree(pair.near)


def test_a_folder_in_the_workspace_may_be_a_mount_point(tmp_path, small_disk):
    pair = Pair(tempfile.mkdtemp(dir=tmp_path), far=tmp_path)
    pair.write("disk/file", "x")
    pair.sync()
    assert os.listdir(small_disk) == ["file"]


def test_a_path_always_holds_a_whole_version(pair):
    versions = [noise(200_000) for _ in range(8)]
    pair.write("file", versions[0])
    pair.sync()
    seen, stop = set(), threading.Event()

    def look():
        while not stop.is_set():
            try:
                seen.add(Path(pair.far, "file").read_bytes())
            except FileNotFoundError:
                seen.add(b"absent")

    reader = threading.Thread(target=look)
    reader.start()
    for version in versions:
        pair.write("file.tmp", version).rename(pair.near / "file")  # as an editor saves
        pair.sync()
    stop.set()
    reader.join()
    assert seen <= set(versions)
    assert len(seen) > 1


def test_a_path_that_is_too_deep_is_refused(pair):
    pair.write("d/" * 210 + "file", "x")
    with pytest.raises(LimitError, match="200 levels"):
        pair.sync()
