"""What a remote and its link were like when last probed, kept for use offline."""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Iterable
from pathlib import Path

from rvce.client.folder import state_folder
from rvce.client.remote.session import Session
from rvce.core.errors import FormatError
from rvce.core.log import suppressed
from rvce.core.messages.probe import Echo, Machine, Probe
from rvce.core.model.remote import RemoteSettings
from rvce.core.storage import journal
from rvce.core.storage.records import Record
from rvce.core.wire.channel import Channel, Done

_LONG_ENOUGH = 0.5  # seconds of transfer, beyond the round trip, that give a fair rate
_SMALLEST, _LARGEST = 4 << 10, 4 << 20


class Facts(Record, kind="facts"):
    at: float
    machine: Machine
    round_trip: float
    rate: float  # bytes a second, from here to there
    rate_down: float


def probe(session: Session, folder: Path, programs: Iterable[str], backend: str = "") -> Facts:
    """Ask the far end, time the link, and remember both in the project's folder."""
    machine = session.call(Probe(session.settings.dir, tuple(programs), backend), Machine)
    round_trip = min(_timed(session, 0, 0) for _ in range(3))
    up, down = (_rate(session, round_trip, upwards) for upwards in (True, False))
    facts = Facts(time.time(), machine, round_trip, up, down)
    journal.rewrite(state_folder(folder) / _file_name(session.settings), facts)
    return facts


def remembered(folder: Path, remote: RemoteSettings) -> Facts | None:
    with suppressed("reading the last probe", OSError, FormatError):
        return journal.first(folder / ".rvce" / _file_name(remote), Facts)
    return None


def known_rate(folder: Path, remote: RemoteSettings, *, down: bool) -> float | None:
    """Bytes a second, if the link has been measured or `bandwidth` is set."""
    facts = remembered(folder, remote)
    measured = (facts.rate_down if down else facts.rate) if facts else None
    return min(filter(None, (measured, remote.bandwidth)), default=None)


def _file_name(remote: RemoteSettings) -> str:
    address = "\0".join([remote.host, *remote.command]).encode(errors="replace")
    return f"facts-{hashlib.sha256(address).hexdigest()[:16]}"


def _timed(session: Session, up: int, down: int) -> float:
    """Only the try that succeeds is timed, so a reconnection does not count."""
    noise = os.urandom(up)  # which no transport can compress

    def exchange(channel: Channel) -> float:
        began = time.perf_counter()
        channel.send(Echo(up, down), more=True)
        channel.send_data(noise)
        channel.skip_data(down)
        channel.receive(Done)
        return time.perf_counter() - began

    return session.converse(exchange)


def _rate(session: Session, round_trip: float, upwards: bool) -> float:
    """Send ever more, so that a slow link is asked for little and a fast one is still filled."""
    enough = max(_LONG_ENOUGH, 2.5 * round_trip)  # a window takes round trips to open
    size = _SMALLEST
    while True:
        spent = _timed(session, size * upwards, size * (not upwards)) - round_trip
        if spent >= enough or size >= _LARGEST:
            return size / max(spent, 1e-4)
        size = min(size * (8 if spent < enough / 8 else 3), _LARGEST)
