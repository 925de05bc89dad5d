"""Frames, flow control and the channel."""

import contextlib
import random
import threading
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rvce.core.errors import LimitError, LinkError, ProtocolError, WorkspaceBusyError
from rvce.core.messages.sync import Chunks, Copy, End, Pack
from rvce.core.wire import compression, frames, libzstd, zstd_package
from rvce.core.wire.channel import Failed
from rvce.core.wire.flow import Flow
from rvce.core.wire.frames import Decoder, Encoder, Frame
from rvce.core.wire.silence import Silence
from tests.support.pair import joined

MESSAGES = [Copy(1, 2, 3), End(), Chunks(4, 5, b"raw\nbytes\xff"), Copy(1, 2, 3, 4)]


def decode(*pieces):
    decoder, found = Decoder(), []
    for piece in pieces:
        decoder.feed(piece)
        found.extend(iter(decoder.next, None))
    return [frame.parse(Copy, End, Chunks, Pack) for frame in found]


def test_messages_survive_whole_byte_by_byte_and_with_a_partial_frame_behind():
    encoder = Encoder()
    data = b"".join(encoder.frame(message).to_bytes() for message in MESSAGES)
    assert decode(data) == MESSAGES
    assert decode(*(bytes([byte]) for byte in data)) == MESSAGES
    assert decode(data[:-1]) == MESSAGES[:-1]


@pytest.mark.parametrize("size", [0, 127, 128, 16383, 16384, 2 << 20])
def test_a_length_survives_at_each_width(size):
    frame, decoder = Frame(frames.DATA, bytes(size)), Decoder()
    decoder.feed(frame.to_bytes())
    assert (decoder.next(), frame.size) == (frame, len(frame.to_bytes()))


def test_an_oversized_frame_is_refused_from_its_header_alone():
    with pytest.raises(ProtocolError, match="oversized"):
        decode(Frame(frames.DATA, bytes(17 << 20)).header)
    with pytest.raises(ProtocolError, match="oversized"):
        decode(Frame(frames.DATA).header[:-1] + b"\x80" * 4)
    with pytest.raises(LimitError, match="16 MiB"):
        Encoder().frame(Chunks(0, 0, bytes(17 << 20)))


def test_a_frame_that_unpacks_past_the_limit_is_refused():
    deflate = zlib.compressobj(wbits=-15)
    bomb = deflate.compress(bytes(40 << 20)) + deflate.flush(zlib.Z_SYNC_FLUSH)[:-4]
    with pytest.raises(ProtocolError, match="past its limit"):
        decode(Frame(End.CODE, bomb, frames.DEFLATED).to_bytes())


json_values = st.recursive(
    st.sampled_from(["1", "-1", "1.5", "null", "true", '"x"', "1e999"]),
    lambda inner: (
        st.lists(inner).map(lambda items: f"[{','.join(items)}]")
        | st.dictionaries(
            st.sampled_from(["ref", "start", "size", "codec", "new", "refs"]), inner
        ).map(
            lambda pairs: "{" + ",".join(f'"{key}":{value}' for key, value in pairs.items()) + "}"
        )
    ),
)
framed = st.builds(
    Frame,
    st.sampled_from([Copy.CODE, Pack.CODE, frames.BYE]),
    st.binary() | json_values.map(str.encode),
    st.integers(0, 4),
).map(Frame.to_bytes)


@given(st.lists(st.binary() | framed))
def test_the_decoder_raises_only_its_own_error(pieces):
    with contextlib.suppress(ProtocolError):
        decode(*pieces)


def simulate(rate, delay, size=4096, count=400):
    """Send as fast as the window allows. Returns the flow, its least patience, and the time."""
    flow, now, wire_free, acks, spare = Flow(0), 0.0, 0.0, [], []
    silence = Silence(flow, 0)
    for _ in range(count):
        while flow.room <= 0:
            now = acks.pop(0)
            spare.append(silence.dead_at() - now)
            silence.on_receive(8, now)
            flow.on_ack(now)
        wire_free = max(wire_free, now) + size / rate
        if flow.on_send(size, now, probe=not flow.sent):
            acks.append(wire_free + delay)
    return flow, min(spare), wire_free


@pytest.mark.parametrize(("rate", "delay"), [(1200, 2), (7000, 0.2), (64_000, 0.6), (500e3, 0.15)])
def test_the_window_keeps_a_link_full_without_a_long_queue_or_a_false_death(rate, delay):
    flow, spare, took = simulate(rate, delay)
    assert took < 400 * 4096 / rate * 1.15
    assert rate / 2 < flow.rate < rate * 1.2
    assert flow.window / rate < 1.5 + 4 * delay
    assert spare > 5


@pytest.mark.parametrize("seed", range(20))
def test_a_sender_that_must_wait_is_always_owed_an_acknowledgement(seed):
    """A dark spell shrinks the window, perhaps below what has left since the last probe."""
    rng = random.Random(seed)
    flow, now = Flow(0), 0.0
    for _ in range(200):
        while flow.room > 0:
            flow.on_send(rng.randrange(1, 6000), now)
        assert flow.waiting_since is not None
        now += 20 if rng.random() < 0.2 else 0.1
        while flow.waiting_since is not None:
            flow.on_ack(now)


def test_silence_is_a_dead_link_only_while_an_answer_is_owed():
    silence = Silence(flow := Flow(0), 0)
    assert silence.dead_at() is None
    silence.on_request(now=100)
    assert not flow.on_send(300, now=100)
    assert silence.dead_at() is None and silence.ping_at(quiet=60) == 102
    flow.on_send(5, now=102, probe=True)
    assert 112 < silence.dead_at() < 113
    silence.on_receive(5, now=103)
    flow.on_ack(103)
    assert silence.dead_at() is None and silence.ping_at(quiet=60) == 163


def test_a_failure_arrives_as_its_own_class_made_safe_to_print():
    failure = Failed("workspace-busy", "job 1\x1b[2J", ("1",))
    with joined(lambda far: far.send(failure)) as (near, _):
        with pytest.raises(WorkspaceBusyError, match=r"job 1\\x1b") as caught:
            near.receive(End)
        assert caught.value.jobs == ("1",)


def test_a_receiver_that_stops_reading_holds_the_sender_back():
    release, sent = threading.Event(), []

    def flood(near):
        with contextlib.suppress(LinkError):
            while len(sent) < 100:
                sent.append(near.send_data(bytes(1 << 20)))

    with joined(lambda far: release.wait()) as (near, _):
        thread = threading.Thread(target=flood, args=[near])
        thread.start()
        assert not near.poll(3)
        release.set()
    thread.join()
    assert 0 < len(sent) < 30


def test_the_level_follows_the_link():
    codecs = compression.available()
    choices = [compression.choose(codecs, 0.25, rate, True) for rate in (7e3, 5e6, 20e6, 80e6, 1e9)]
    assert choices == [("lzma", 19), ("zstd", 12), ("zstd", 7), ("zstd", 3), ("zstd", 1)]
    assert compression.choose(codecs, 0.25, 7e3, bulk=False) == ("zstd", 19)
    assert compression.choose(codecs, 1.0, 7e3, bulk=True) == ("none", 0)


def test_the_package_and_the_system_library_read_each_others_deltas(monkeypatch):
    old = b"".join(b"line %d\n" % n for n in range(5000))
    new = old + b"more"
    for writer, reader in ((zstd_package, libzstd), (libzstd, zstd_package)):
        monkeypatch.setattr(compression, "_zstd", lambda writer=writer: writer)
        packed = compression.compressor("zstd", 3, len(new), old)(new, True)
        monkeypatch.setattr(compression, "_zstd", lambda reader=reader: reader)
        pieces = []
        compression.decompressor("zstd", old, pieces.append)(packed)
        assert (b"".join(pieces), len(packed) < 100) == (new, True)
