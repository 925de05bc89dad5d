"""A receiver and a sender, each against a peer that lies."""

import contextlib
import stat
import zlib

import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from rvce.client.records.plan import RunPlan
from rvce.client.run.landing import Landing
from rvce.client.scan.outgoing import Outgoing
from rvce.core.errors import ProtocolError, RvceError
from rvce.core.messages.sync import Committed, Copy, End, Need, Offer, Pack, Span
from rvce.core.model.remote import RemoteSettings
from rvce.core.model.spec import JobSpec, PathRule
from rvce.core.sync import content, listing, manifest
from rvce.core.sync.manifest import Change
from rvce.core.sync.send.sender import Sender
from rvce.core.sync.state import TreeState
from tests.support.pair import Pair, joined, tree

FOLDER = manifest.entry(stat.S_IFDIR | 0o755)


def file(data):
    return manifest.entry(stat.S_IFREG | 0o644, len(data), content.small_digest(data))


def attack(pair, rows, *then, text=None, **policy):
    change = Change({}, rows, [])
    text = listing.write(change) if text is None else text
    with joined(pair.receiver(**policy)) as (channel, _):
        channel.send(Offer(b"", change.digest_after(b""), len(text)))
        for item in (text, *then, End()):
            channel.send_data(item) if isinstance(item, bytes) else channel.send(item)
        return channel.receive(Need, Committed)


def whole(data):
    return Pack("none", Span((0,), len(data))), data


@pytest.fixture
def outside(tmp_path):
    """Fails the test if anything in it changes."""
    folder = tmp_path / "outside"
    folder.mkdir()
    (folder / "secret").write_text("private")
    before = tree(folder)
    yield folder
    assert tree(folder) == before
    assert sorted(path.name for path in tmp_path.iterdir()) == ["far", "near", "outside"]


@pytest.mark.parametrize(
    "name",
    [b"../x", b"OUTSIDE/x", b"a/../../x", b"./x", b"a//b", b".rvce", b".RVCE", b"", b"x" * 5000],
)
def test_a_name_outside_the_tree_is_refused(pair, outside, name):
    name = name.replace(b"OUTSIDE", bytes(outside))
    with pytest.raises(ProtocolError, match="the other end named"):
        attack(pair, {name: file(b"x")}, *whole(b"x"))
    assert tree(pair.far) == {}


def test_a_path_through_a_link_in_the_same_transfer_is_refused(pair, outside):
    rows = {b"a": manifest.link_entry(bytes(outside)), b"a/x": file(b"x")}
    with pytest.raises(ProtocolError, match="not inside a folder"):
        attack(pair, rows)


def test_a_link_planted_earlier_is_never_written_through(pair, outside):
    attack(pair, {b"a": manifest.link_entry(bytes(outside))})
    attack(pair, {b"a": FOLDER, b"a/secret": file(b"x")}, Pack("none", Span((1,), 1)), b"x")
    assert not (pair.far / "a").is_symlink()


def test_a_link_is_never_a_delta_base(pair, outside):
    attack(pair, {b"a": manifest.link_entry(bytes(outside / "secret"))})
    assert isinstance(attack(pair, {b"a": file(b"private")}, Copy(0, 0, 7, 0)), Need)


@pytest.mark.parametrize(
    "message",
    [
        Copy(5, 0, 1, 0),
        Copy(-1, 0, 1, 0),
        Copy(0, 0, 1 << 40),
        Copy(0, 0, 1, -1),
        Pack("zstd", Span((0,), 1), Span((9,), 1)),
        Pack("zstd", Span((0,), 1), Span((0,), 1 << 30)),
        Pack("none", Span((0,), 2)),
        Pack("none", Span((), 1)),
    ],
)
def test_content_and_bases_outside_the_manifest_are_refused(pair, message):
    with pytest.raises(ProtocolError):
        attack(pair, {b"a": file(b"x")}, message)


@pytest.mark.parametrize("mode", [stat.S_IFREG | 0o4755, stat.S_IFCHR | 0o644, stat.S_IFIFO])
def test_setuid_bits_and_devices_are_refused(pair, mode):
    text = zlib.compress(b"0 0 0 1\0a\0%o 0" % mode, wbits=-15) + bytes(16)
    with pytest.raises(ProtocolError, match="damaged list"):
        attack(pair, {}, text=text)


@pytest.mark.parametrize("codec", ["zstd", "zlib"])
def test_a_decompression_bomb_is_refused(pair, codec):
    zeros = bytes(50 << 20)
    bomb = zstandard.compress(zeros) if codec == "zstd" else zlib.compress(zeros, wbits=-15)
    with pytest.raises(ProtocolError, match="past its stated size"):
        attack(pair, {b"a": file(b"x")}, Pack(codec, Span((0,), 1)), bomb)
    with pytest.raises(ProtocolError, match="damaged list"):
        attack(pair, {}, text=zlib.compress(zeros, wbits=-15))


def test_content_that_does_not_match_its_digest_is_not_committed(pair):
    assert isinstance(attack(pair, {b"a": file(b"right")}, *whole(b"wrong")), Need)
    assert tree(pair.far) == {}


@pytest.mark.parametrize(
    ("name", "asked"),
    [
        ("out", True),
        ("out/a/b", True),
        ("a.log", True),
        ("kept/mesh", True),
        ("results/12_3/out/a", True),
        ("out/big.tmp", False),
        ("out/.git/hooks/post-commit", False),
        ("job.desc", False),
        ("src/a.log", False),
        (".hidden.log", False),
        ("kept/other", False),
        ("mesh.bin", False),
        ("results/13/out/a", False),
        ("results/12/job.desc", False),
    ],
)
def test_a_fetch_accepts_only_what_it_asked_for(pair, name, asked):
    rules = (
        *(PathRule("out"), PathRule("*.log"), PathRule("mesh.bin", "kept/mesh")),
        PathRule("*.tmp", exclude=True),
    )
    plan = RunPlan(RemoteSettings(), JobSpec(fetch=rules))
    accepts = Landing(pair.far, plan, "12", print).policy.accepts
    path = name.encode()
    rows = dict.fromkeys(manifest.ancestors(path), FOLDER) | {path: file(b"")}
    with contextlib.nullcontext() if asked else pytest.raises(ProtocolError, match="not asked for"):
        attack(pair, rows, mirror=False, accepts=accepts)
    assert (pair.far / name).exists() == asked


@pytest.mark.parametrize(
    "need", [Need(((7, 1),)), Need(((-1, 1),)), Need(((0, 1 << 60),)), Need(((0, 1),), ((0, -5),))]
)
def test_a_sender_gives_only_files_of_its_manifest(pair, need):
    pair.write("a", "x")
    outgoing = Outgoing(TreeState(pair.near, 0), (PathRule("a"),), (), (), False)
    with joined(lambda far: far.send(need)) as (channel, _), pytest.raises(ProtocolError):
        Sender(channel, outgoing.state, "p").send(outgoing.scan(), outgoing.scan)


def test_state_folders_are_private(pair):
    pair.write("a", "x")
    pair.sync()
    for side in (pair.near, pair.far):
        assert stat.S_IMODE((side / ".rvce").stat().st_mode) == 0o700


numbers = st.integers(-2, 12) | st.integers()
spans = st.builds(Span, st.lists(numbers, max_size=3).map(tuple), numbers, numbers)
instructions = st.one_of(
    st.binary(max_size=40),
    st.builds(
        Pack, st.sampled_from(["zstd", "lzma", "zlib", "none", "?"]), spans, st.none() | spans
    ),
    st.builds(Copy, numbers, numbers, numbers, st.none() | numbers),
)


@settings(max_examples=150)
@given(st.lists(instructions, max_size=5))
def test_the_delta_decoder_raises_only_its_own_errors(tmp_path_factory, messages):
    pair = Pair(tmp_path_factory.mktemp("pair"))
    pair.write("a", "old content", pair.far)
    with contextlib.suppress(ProtocolError):
        attack(pair, {b"a": file(b"new content"), b"b": file(b"other")}, *messages)


@given(
    st.lists(st.sampled_from([b"1 0 0 1", b"0 1 1 0", b"0 0 0 1", b"a", b"40755 0", b"120777 0"]))
)
def test_the_listing_reader_raises_only_its_own_errors(fields):
    with contextlib.suppress(RvceError):
        listing.read(zlib.compress(b"\0".join(fields), wbits=-15), {b"a": FOLDER})
