"""The bytes that a change takes, with and without cuts, and with each codec."""

import os
import shutil

import pytest

from rvce.core.errors import LinkError
from rvce.core.model.spec import PathRule
from rvce.core.wire import compression, libzstd


def prose(rng, size):
    words = [rng.randbytes(rng.randint(1, 4)).hex() for _ in range(500)]
    return " ".join(rng.choices(words, k=size // 6)).encode()


def test_an_edit_costs_about_the_edit(pair, rng):
    for number in range(200):
        pair.write(f"src/{number}.txt", prose(rng, 20_000))
    pair.sync()
    pair.sync()
    assert pair.cost < 150
    path = pair.near / "src/7.txt"
    path.write_bytes(path.read_bytes()[:9000] + b"one more line\n" + path.read_bytes()[9000:])
    pair.sync()
    pair.assert_same()
    assert pair.cost < 400


@pytest.mark.parametrize("lost", [False, True])
def test_a_new_file_made_from_its_neighbour_costs_about_the_difference(pair, rng, lost):
    for number in range(1, 40):
        pair.write(f"runs/{number}.cfg", rng.randbytes(1000 * number))
    pair.sync()
    pair.write("runs/next.cfg", (pair.near / "runs/20.cfg").read_bytes() + b"steps = 12\n")
    if lost:
        (pair.far / "runs/20.cfg").unlink()
    pair.sync()
    pair.assert_same()
    assert pair.cost < (41_500 if lost else 400)


def test_compress_no_is_honoured_for_each_entry(pair):
    pair.write("plain", b"a" * 100_000)
    pair.write("packed", b"b" * 100_000)
    pair.sync(PathRule("plain", compress=False), "packed")
    pair.assert_same()
    assert 100_000 < pair.cost < 101_500


def test_a_renamed_folder_costs_its_name_and_its_edits(pair, rng):
    for number in range(300):
        pair.write(f"top/old/{number % 7}/{number}.txt", prose(rng, 3000))
    pair.sync()
    (pair.near / "top/old").rename(pair.near / "top/new")
    with (pair.near / "top/new/0/0.txt").open("a") as file:
        file.write("edited as well")
    (pair.near / "top/new/1/1.txt").unlink()
    pair.sync()
    pair.assert_same()
    assert pair.cost < 450


def test_copies_and_swaps_are_made_at_the_receiver(pair, rng):
    one, two = rng.randbytes(700_000), rng.randbytes(50_000)
    pair.write("a", one)
    pair.write("b", two)
    pair.sync()
    for name, content in {"a": two, "b": one, "c": one}.items():
        pair.write(name, content)
    pair.sync()
    pair.assert_same()
    assert pair.cost < 400


def with_inserts(rng, content):
    content = bytearray(content)
    for _ in range(5):
        at = rng.randrange(len(content))
        content[at:at] = rng.randbytes(100)
    return bytes(content)


@pytest.mark.parametrize(("cache", "most"), [(1 << 30, 2000), (0, 250_000)])
def test_inserts_in_a_large_file_with_and_without_the_old_bytes(pair, rng, cache, most):
    pair.cache_limit = cache
    path = pair.write("mesh", rng.randbytes(8 << 20))
    pair.sync()
    path.write_bytes(with_inserts(rng, path.read_bytes()))
    pair.sync()
    pair.assert_same()
    assert pair.cost < most
    assert len(list(pair.near.glob(".rvce/cache/file-*"))) == bool(cache)


def test_rows_changed_and_added_all_through_a_table(pair, rng):
    rows = [f"{n},{rng.random():.6f},{rng.random():.6f}\n" for n in range(150_000)]
    pair.write("table.csv", "".join(rows))
    pair.sync()
    for number in range(0, len(rows), 100):
        rows[number] += "a new row that is long enough to shift the rest a good way " * 3 + "\n"
    pair.write("table.csv", "".join(rows))
    pair.sync()
    pair.assert_same()
    assert pair.cost < 30_000


@pytest.mark.parametrize("size", [20_000, 2_000_000])
def test_a_wrong_delta_base_costs_only_bytes(pair, rng, size):
    path = pair.write("a", prose(rng, size))
    pair.sync(mirror=False)
    pair.write("a", prose(rng, size), pair.far)
    path.write_bytes(with_inserts(rng, path.read_bytes()))
    pair.sync(mirror=False)
    pair.assert_same()


def test_the_cache_keeps_to_its_limit(pair, rng):
    pair.cache_limit = 2_000_000
    for number in range(5):
        pair.write(f"{number}", rng.randbytes(900_000))
        pair.sync()
    assert 0 < sum(path.stat().st_size for path in pair.near.glob(".rvce/cache/*")) <= 2_000_000


@pytest.mark.parametrize("codecs", [("lzma", "zlib"), ("zlib",), "libzstd"])
def test_each_codec_carries_files_and_deltas(pair, rng, codecs, monkeypatch):
    if codecs == "libzstd":
        monkeypatch.setattr(compression, "_zstd", lambda: libzstd)
    else:
        monkeypatch.setattr(compression, "available", lambda: codecs)
    monkeypatch.setattr("rvce.core.wire.channel.Channel.rate", lambda *_, **__: 1000)
    pair.write("small", prose(rng, 50_000))
    path = pair.write("large", prose(rng, 1_500_000))
    pair.sync()
    assert pair.cost < 600_000
    path.write_bytes(with_inserts(rng, path.read_bytes()))
    pair.sync()
    pair.assert_same()
    assert pair.cost < (2000 if codecs == "libzstd" else 100_000)


@pytest.mark.parametrize("shape", ["one file", "a compressed batch", "many names"])
def test_what_arrived_before_a_cut_is_not_sent_again(pair, rng, shape):
    if shape == "one file":
        pair.write("big", rng.randbytes(1_000_000))
    for number in range({"a compressed batch": 300, "many names": 3000}.get(shape, 0)):
        name = f"{number}-{rng.randbytes(30).hex()}"
        pair.write(name, rng.randbytes(6000 if shape == "a compressed batch" else 1).hex()[:6000])
    pair.sync()
    whole = pair.cost
    for folder in (pair.far, pair.near / ".rvce"):
        shutil.rmtree(folder)
    pair.far.mkdir()
    assert whole > 120_000
    assert pair.sync_through_cuts(50_000) < whole * 1.25
    pair.assert_same()


@pytest.fixture
def release(pair, rng, monkeypatch):
    """3 MB of text is agreed, and then edited all through. Gives the work of each strong level."""
    monkeypatch.setattr("rvce.core.wire.channel.Channel.rate", lambda *_, **__: 64_000)
    files = [[rng.randbytes(25).hex() + "\n" for _ in range(1000)] for _ in range(60)]
    for number, lines in enumerate(files):
        pair.write(f"{number}.txt", "".join(lines), pair.far)
        pair.write(f"{number}.txt", "".join(lines))
    pair.sync()
    for number, lines in enumerate(files):
        for at in range(0, 1000, 200):
            lines[at + rng.randrange(100)] = rng.randbytes(400).hex() + "\n"
        pair.write(f"{number}.txt", "".join(lines))
    work, compressor = [], compression.compressor

    def watched(codec, level, size, prefix=b""):
        if level > 12:
            work.append(size + len(prefix))
        return compressor(codec, level, size, prefix)

    monkeypatch.setattr(compression, "compressor", watched)
    return work


@pytest.mark.parametrize("library", ["package", "libzstd"])
def test_a_strong_level_sees_only_what_is_near_the_edits(pair, release, monkeypatch, library):
    if library == "libzstd":
        monkeypatch.setattr(compression, "_zstd", lambda: libzstd)
    pair.sync()
    pair.assert_same()
    assert 0 < sum(release) < 700_000  # of 6 MB, old and new
    assert pair.cost < 135_000  # of which 120,000 are random


def test_a_cut_loses_little_of_a_release(pair, release):
    assert pair.sync_through_cuts(40_000) < 135_000 * 1.3
    pair.assert_same()


def test_edits_to_a_wrong_base_cost_only_bytes(pair, release, rng):
    path = pair.far / "7.txt"
    path.write_bytes(rng.randbytes(path.stat().st_size))
    pair.sync(mirror=False)
    pair.assert_same()


def test_a_lost_acknowledgement_costs_nothing(pair, rng):
    pair.write("a", rng.randbytes(100_000))
    pair.sync()
    pair.write("b", rng.randbytes(100_000))
    pair.sync()
    pair.write("c", rng.randbytes(5000))  # too little to be acknowledged before the answer
    with pytest.raises(LinkError):
        pair.sync(down=0)
    assert os.path.exists(pair.far / "c")
    pair.write("d", "and then one more")
    pair.sync()
    pair.assert_same()
    assert pair.cost < 800
