"""The tunnel's books, with no sockets: cuts at any moment, flow control, and bad messages."""

import random
from collections import deque

import pytest

from rvce.core.errors import ProtocolError
from rvce.core.messages.ports import Data, Open, Reset, Taken
from rvce.core.tunnel.state import WINDOW, Tunnel


def reconnect(near, relay):
    greetings = near.greeting(), relay.greeting()
    near.resume(greetings[1])
    relay.resume(greetings[0])


def pair():
    near, relay = Tunnel(), Tunnel("one")
    reconnect(near, relay)
    return near, relay


def flush(source, sink):
    messages = list(iter(lambda: source.next(1 << 16), None))
    return messages, [sink.receive(message) for message in messages]


class Program:
    """What is at one connection's socket."""

    def __init__(self, connection, says):
        self.connection, self.says, self.heard, self._at = connection, says, b"", 0

    def step(self, size):
        it = self.connection
        if it.room > 0 and not it.over:
            it.on_read(piece := self.says[self._at : self._at + min(size, it.room)])
            self._at += len(piece)
        if piece := it.incoming[:size]:
            self.heard += piece
            it.on_written(len(piece))
        elif it.received_all and not it.written_all:
            it.on_written(1)


@pytest.mark.parametrize("seed", range(40))
def test_whenever_it_is_cut_each_byte_arrives_once(seed):
    chance, (near, relay) = random.Random(seed), pair()
    texts = [chance.randbytes(chance.choice([0, 1, 5000, 200_000])) for _ in range(8)]
    callers = [Program(near.open(port), texts[port]) for port in range(4)]
    servers, flights, cuts = {}, {near: deque(), relay: deque()}, 0
    while near.connections or relay.connections:
        source, sink = chance.sample([near, relay], 2)
        chance.choice([*callers, *servers.values()]).step(chance.randint(1, 30_000))
        if chance.random() < 0.5 and (message := source.next(chance.randint(1, 20_000))):
            flights[source].append(message)
        if chance.random() < 0.4 and flights[source]:
            about = sink.receive(message := flights[source].popleft())
            if isinstance(message, Open):
                assert message.port not in servers
                servers[message.port] = Program(about, texts[4 + message.port])
        if chance.random() < (0.05 if cuts else 1) and any(flights.values()):
            flights, cuts = {near: deque(), relay: deque()}, cuts + 1
            reconnect(near, relay)
    programs = [*(servers[port] for port in range(4)), *callers]
    assert [program.heard for program in programs] == texts
    assert all(program.connection.written_all for program in programs)


def test_a_sender_holds_a_window_until_the_other_socket_takes_some():
    near, relay = pair()
    mine = near.open(80)
    (theirs,) = flush(near, relay)[1]
    while mine.room:
        mine.on_read(bytes(mine.room))
        flush(near, relay)
    assert len(mine.outgoing) == len(theirs.incoming) == WINDOW
    theirs.on_written(100_000)
    flush(relay, near)
    assert mine.room == 100_000


def test_a_keystroke_waits_for_one_piece_of_a_download():
    near, relay = pair()
    bulk, keys = near.open(80), near.open(80)
    flush(near, relay)
    bulk.on_read(bytes(bulk.room))
    keys.on_read(b"k")
    assert [near.next(4096).number for _ in range(3)] == [bulk.number, keys.number, bulk.number]


def test_another_relay_is_sent_nothing_that_the_first_may_have_had():
    near, _ = pair()
    old = near.open(80)
    old.on_read(b"POST")
    assert list(iter(lambda: near.next(99), None)) == [Open(1, 80), Data(1, 0, b"POST")]
    new = near.open(80)
    reconnect(near, other := Tunnel("two"))
    assert old.over and not old.received_all
    assert flush(near, other)[0] == [Open(new.number, 80)]


def test_a_failure_follows_the_bytes_before_it_and_outlasts_a_cut():
    near, relay = pair()
    mine = near.open(80)
    (theirs,) = flush(near, relay)[1]
    theirs.on_read(b"half")
    theirs.failed = True
    near.receive(relay.next(99))
    assert relay.next(99) == Reset(1)  # and is lost
    reconnect(near, relay)
    assert (mine.incoming, mine.over, mine.received_all) == (b"half", True, False)


@pytest.mark.parametrize(
    "message", [Data(1, 5, b"gap"), Data(1, 0, bytes(WINDOW + 1)), Taken(1, 9), Open(7, 22)]
)
def test_a_message_out_of_turn_is_refused(message):
    near, relay = pair()
    near.open(80)
    flush(near, relay)
    with pytest.raises(ProtocolError):
        near.receive(message)
