"""What Linux knows of this machine's TCP connections, as `ss -ti` shows it.

The one that carries a transfer may be the keeper's, ssh's or a proxy's, so all are listed.
"""

from __future__ import annotations

import socket
import struct
import sys
from collections.abc import Iterator
from typing import NamedTuple

_SOCK_DIAG, _BY_FAMILY, _DUMP, _ESTABLISHED, _INFO = 4, 20, 0x301, 1, 2
_MESSAGE, _ATTRIBUTE = struct.Struct("=IHH8x"), struct.Struct("=HH")
_ID, _ATTRIBUTES = slice(4, 52), 72
# From `struct tcp_info`, which has had the last of these since Linux 5.4.
_TCP_INFO = struct.Struct("=68xI20xI4xI16xQQ12xI72xI")


class Counters(NamedTuple):
    """Times are in microseconds."""

    round_trip: int
    receivers_round_trip: int  # as judged from what arrives
    sent_again: int  # packets
    sent: int  # bytes
    received: int
    least_round_trip: int
    out_of_order: int  # packets


def connections() -> dict[bytes, Counters] | None:
    """By a key that lasts as long as the connection. None if the system does not tell."""
    if sys.platform != "linux":
        return None
    found = {}
    try:
        for family in (socket.AF_INET, socket.AF_INET6):
            for entry in _dump(family):
                for kind, value in _records(_ATTRIBUTE, entry[_ATTRIBUTES:]):
                    if kind == _INFO:
                        found[entry[_ID]] = Counters(*_TCP_INFO.unpack_from(value))
    except (OSError, struct.error):
        return None
    return found


def _dump(family: int) -> Iterator[bytes]:
    wanted = struct.pack("=BBBxI48x", family, socket.IPPROTO_TCP, _INFO, 1 << _ESTABLISHED)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _SOCK_DIAG) as kernel:
        kernel.send(_MESSAGE.pack(_MESSAGE.size + len(wanted), _BY_FAMILY, _DUMP) + wanted)
        while True:
            for kind, entry in _records(_MESSAGE, kernel.recv(1 << 16)):
                if kind != _BY_FAMILY:
                    return
                yield entry


def _records(head: struct.Struct, data: bytes) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at < len(data):
        size, kind = head.unpack_from(data, at)[:2]
        yield kind, data[at + head.size : at + size]
        at += size + -size % 4
