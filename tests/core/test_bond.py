"""A bond, over sockets that are cut and silenced; and the rules by which it grows."""

import contextlib
import random
import socket
import threading

import pytest

from rvce.core.errors import ProtocolError
from rvce.core.messages.probe import Echo
from rvce.core.wire import frames
from rvce.core.wire.bond import Bond
from rvce.core.wire.channel import Done
from rvce.core.wire.flow import Flow
from rvce.core.wire.silence import Silence
from rvce.link.bonding.growth import Growth, Loss, Sample
from rvce.link.bonding.tcp import Counters
from tests.support import wait_until
from tests.support.pair import SocketStream, joined


class Silent(SocketStream):
    def write(self, data):
        self.written += len(data)


@contextlib.contextmanager
def bonded():
    """A near channel, to a far end that echoes, and a way to add a member at both ends."""
    far_bonds, ends, ready = [], [], threading.Event()

    def echo(channel):
        channel.on_bond = lambda opening: far_bonds.append(Bond(channel))
        ready.set()
        while size := channel.receive(Echo).sent:
            data = b""
            while len(data) < size:
                data += channel.receive_frame().payload
            channel.send_data(data)
            channel.send(Done())

    def add(kind=SocketStream, up=None, down=None):
        ends.extend(pair := socket.socketpair())
        lines = kind(pair[0], up), kind(pair[1], down)
        near.bond.add(lines[0])
        far_bonds[0].add(lines[1])
        return lines

    with joined(echo) as (near, _):
        ready.wait()
        exchange(near, b"before the bond")
        Bond(near, opening=b"open")
        wait_until(lambda: far_bonds)
        yield near, add, far_bonds[0]
        near.bond.shrink()
    for end in ends:
        end.close()


def exchange(channel, data):
    channel.send(Echo(sent=len(data)))
    channel.send_data(data)
    back = b""
    while len(back) < len(data):
        back += channel.receive_frame().payload
    channel.receive(Done)
    assert back == data


@pytest.mark.parametrize("seed", range(6))
def test_members_that_are_cut_at_any_byte_lose_nothing(seed):
    rng = random.Random(seed)
    with bonded() as (near, add, _):
        lines = []
        for _ in range(4):
            for _ in range(3):
                lines += add(**{rng.choice(["up", "down"]): rng.randrange(60_000)})
            exchange(near, rng.randbytes(1_500_000))
        assert sum(line.was_cut for line in lines) >= 6


def test_what_a_silent_member_took_goes_again():
    with bonded() as (near, add, _):
        lines = add(Silent)
        exchange(near, random.Random(1).randbytes(3_000_000))
        assert all(line.written for line in lines)


def test_the_other_end_hears_of_shrinking_and_the_conversation_goes_on():
    with bonded() as (near, add, far):
        add(type("Unclosable", (SocketStream,), {"close": lambda self: None}))
        near.bond.shrink()
        wait_until(lambda: far.size == 1)
        exchange(near, b"after")


@pytest.mark.parametrize("payloads", [[b"?"], [b"C" + b"\xff" * 8], range(1, 200)])
def test_nonsense_and_endless_early_pieces_are_refused(payloads):
    with bonded() as (near, add, _):
        _, far_line = add()
        with contextlib.suppress(OSError):
            for each in payloads:
                if isinstance(each, int):
                    each = b"P" + (each << 30).to_bytes(8) + bytes(1 << 16)
                far_line.write(frames.Frame(frames.BOND, each).to_bytes())
        with pytest.raises(ProtocolError):
            near.receive(Done)


def connections_opened(
    each=30e3, link=1e6, size=50e6, loses=True, lulls=False, cap=None, sees=True, most=8
):
    """A path whose connections get `each` until the link is full, and then a queue forms."""
    start = {b"ours": Counters(0, 0, 0, 0, 0, 600_000, 0), b"idle": Counters(*[0] * 7)}
    loss = Loss(False, start, minds_queues=True) if sees else None
    growth, count, moved, joins_at = Growth(Sample(0, 0, 0, 0), most, cap, loss), 1, 0, None
    for now in range(1, 200):
        moved += int(min(count * each, link, cap or link))
        growth.observe(Sample(now, moved, moved, now * lulls))
        trip = 900_000 if count * each >= link else 605_000
        counters = Counters(trip, trip, 0, 0, moved, 600_000, now * loses)
        if loss:
            loss.observe(now, {**start, b"ours": counters}, moved)
        if now == joins_at:
            growth.joined()
            count, joins_at = count + 1, None
        elif growth.trial_failed:
            return -count
        elif not joins_at and moved < size and growth.wants_more(size):
            joins_at = now + 4
    return count


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ({}, 8),
        ({"most": 3}, 3),
        ({"loses": False}, 1),
        ({"link": 30e3}, 1),  # a full link loses packets too
        ({"link": 90e3}, 3),
        ({"size": 300e3}, 1),
        ({"lulls": True}, 1),
        ({"cap": 30e3}, 1),
        ({"cap": 100e3}, 4),
        ({"sees": False}, 8),
        ({"sees": False, "link": 30e3}, -2),  # tried, and closed again
        ({"sees": False, "size": 1e6}, 1),
    ],
)
def test_it_grows_only_while_that_pays(path, expected):
    assert connections_opened(**path) == expected


def test_it_stops_when_a_policer_lets_no_more_through():
    class Lossy:
        limits_rate, has_queue = True, False

    growth, count = Growth(Sample(0, 0, 0, 0), 8, None, Lossy), 1
    for now in range(1, 200):
        growth.observe(Sample(now, now * 30_000, now * 30_000, 0))
        if now % 4 == 0 and growth.wants_more(10**9):
            growth.joined()
            count += 1
    assert count == 4


def test_a_lucky_spell_with_two_connections_does_not_stop_it():
    class Lossy:
        limits_rate, has_queue = True, False

    growth, count, moved = Growth(Sample(0, 0, 0, 0), 8, None, Lossy), 1, 0
    for now in range(1, 200):
        moved += 30_000 * (3 if count == 2 else count)
        growth.observe(Sample(now, moved, moved, 0))
        if now % 4 == 0 and growth.wants_more(10**9):
            growth.joined()
            count += 1
    assert count == 8


def test_a_silence_that_ended_makes_longer_ones_bearable():
    silence = Silence(flow := Flow(0), 0)
    silence.on_receive(8000, 1)
    silence.on_receive(8000, 60)  # nothing was on its way
    flow.on_send(5, 65, probe=True)
    usual = silence.dead_at()
    flow.on_ack(66)
    silence.on_receive(8000, 66, promised=True)
    flow.on_send(5, 66, probe=True)
    assert silence.dead_at() - 66 > usual - 65 + 25


def test_stalls_widen_the_window():
    def window(stalls):
        flow, now = Flow(0), 0.0
        for round in range(30):
            for _ in range(4):
                flow.on_send(8000, now, probe=True)
            for ack in range(4):
                flow.on_ack(now + 0.6 + (0.7 if stalls and round % 3 == 2 else 0) + ack / 100)
            now += 1.33 if stalls and round % 3 == 2 else 0.63
        return flow.window

    assert window(stalls=True) > 1.5 * window(stalls=False)
