"""How an agent and a relay reach each other, on a network that other users share.

Whichever listens leaves its address and a secret in a private file. Each side proves that it knows
the secret, for this connection to this address alone, so a proof cannot be passed on or used again.
"""

from __future__ import annotations

import contextlib
import functools
import hmac
import os
import select
import socket
import time
from pathlib import Path

from rvce.core.errors import FormatError
from rvce.core.storage import durable, records
from rvce.core.storage.process import Process
from rvce.core.storage.records import Frozen

_SIZE = 32  # of a secret, a challenge and a proof
_PATIENCE = 5.0
_CALL_BACK_PATIENCE = 12.0  # two names may each be tried in vain


class Address(Frozen):
    """Where a process listens. With no `names`, that is on its own host's loopback."""

    process: Process
    port: int
    secret: bytes
    names: tuple[str, ...] = ()


def listen(path: Path, caller_host: str, node: str = "") -> tuple[socket.socket, Address]:
    """Listen where that host can call, and say so in the file. `node` is a name for this host."""
    me, names = Process.current(), []
    if me.host == caller_host:
        listener = socket.create_server(("127.0.0.1", 0))
    else:
        both = socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if both else socket.AF_INET
        listener = socket.create_server(("", 0), family=family, dualstack_ipv6=both)
        names = [*dict.fromkeys(filter(None, (node, me.host, _own_address_for(caller_host))))]
    address = Address(me, listener.getsockname()[1], os.urandom(_SIZE), tuple(names))
    durable.write_file(path, records.dumps(address), flush=False)
    return listener, address


def read(path: Path) -> Address | None:
    with contextlib.suppress(OSError, FormatError):
        os.listdir(path.parent)  # it may have been written on another node
        return records.loads(Address, path.read_bytes())
    return None


def call_back_file(path: Path) -> Path:
    """Where an agent asks the relay of this file to call it."""
    return path.with_suffix(".back")


def reach(path: Path, relay: Address) -> socket.socket:
    """Call the relay or, since a firewall may allow only one direction, have it call back."""
    if relay.process.is_here:
        return call(relay)
    back = call_back_file(path)
    ways = [functools.partial(call, relay), functools.partial(_await_call, back, relay)]
    failures = []
    for way in ways[::-1] if back.exists() else ways:  # as worked the last time
        try:
            return way()
        except OSError as error:
            failures.append(str(error))
    raise OSError("; ".join(filter(None, failures)))


def admit(caller: socket.socket, secret: bytes) -> None:
    """Raises OSError unless the caller knows the secret."""
    _prove(caller, secret, caller.getsockname(), b"listener", b"caller")


def call(address: Address) -> socket.socket:
    """Raises OSError, with what went wrong under each of the names."""
    failures = []
    for name in ("127.0.0.1",) if address.process.is_here else address.names:
        try:
            with contextlib.ExitStack() as on_failure:
                end = socket.create_connection((name, address.port), _PATIENCE)
                on_failure.enter_context(end)
                place = end.getpeername()
                # Anybody could listen there, and pass the proofs on to the other host's loopback.
                if place[0].startswith(("127.", "::1")) and not address.process.is_here:
                    raise OSError("it leads to this host")
                _prove(end, address.secret, place, b"caller", b"listener")
                on_failure.pop_all()
                return end
        except OSError as error:
            failures.append(f"{name} port {address.port}: {error.strerror or error}")
    raise OSError("; ".join(failures))


def _await_call(path: Path, relay: Address) -> socket.socket:
    listener, address = listen(path, relay.process.host)
    deadline = time.monotonic() + _CALL_BACK_PATIENCE
    with listener:
        while (left := deadline - time.monotonic()) > 0 and select.select([listener], [], [], left)[
            0
        ]:
            with contextlib.suppress(OSError), listener.accept()[0] as caller:
                admit(caller, address.secret)
                return caller.dup()
    path.unlink(missing_ok=True)
    raise OSError("it did not call back")


def _prove(
    end: socket.socket, secret: bytes, place: tuple[str, int], me: bytes, other: bytes
) -> None:
    end.settimeout(_PATIENCE)
    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    where = f"{place[0].removeprefix('::ffff:').partition('%')[0]} {place[1]}".encode()
    mine = os.urandom(_SIZE)
    theirs = _exchange(end, mine)
    proof = _exchange(end, hmac.digest(secret, me + theirs + mine + where, "sha256"))
    if not hmac.compare_digest(proof, hmac.digest(secret, other + mine + theirs + where, "sha256")):
        raise PermissionError("something else answers there")
    end.settimeout(None)


def _exchange(end: socket.socket, mine: bytes) -> bytes:
    end.sendall(mine)
    theirs = b""
    while len(theirs) < _SIZE:
        if not (more := end.recv(_SIZE - len(theirs))):
            raise ConnectionError("it hung up")
        theirs += more
    return theirs


def _own_address_for(host: str) -> str:
    """For a cluster whose hosts do not know each other's names. Nothing is sent."""
    with contextlib.suppress(OSError):
        family, kind, _, _, place = socket.getaddrinfo(host, 9, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as probe:
            probe.connect(place)
            return str(probe.getsockname()[0])
    return ""
