"""How an agent reaches a relay, which other users of the cluster can call too.

The relay leaves its address and a secret in a private file. Each side proves that it knows the
secret, for this connection to this address alone, so a proof cannot be passed on or used again.
"""

from __future__ import annotations

import contextlib
import hmac
import os
import socket
from pathlib import Path

from rvce.core.errors import FormatError
from rvce.core.storage import durable, records
from rvce.core.storage.process import Process
from rvce.core.storage.records import Frozen

_SIZE = 32  # of a secret, a challenge and a proof
_PATIENCE = 5.0


class Address(Frozen):
    """Where a relay listens. With no `names`, that is on its own host's loopback."""

    process: Process
    port: int
    secret: bytes
    names: tuple[str, ...] = ()


def listen(path: Path, agent_host: str, node: str) -> tuple[socket.socket, Address]:
    """Listen where an agent on that host can call, and say so in the file."""
    me, names = Process.current(), []
    if me.host == agent_host:
        listener = socket.create_server(("127.0.0.1", 0))
    else:
        both = socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if both else socket.AF_INET
        listener = socket.create_server(("", 0), family=family, dualstack_ipv6=both)
        names = [*dict.fromkeys(filter(None, (node, me.host, _own_address_for(agent_host))))]
    address = Address(me, listener.getsockname()[1], os.urandom(_SIZE), tuple(names))
    durable.write_file(path, records.dumps(address), flush=False)
    return listener, address


def read(path: Path) -> Address | None:
    with contextlib.suppress(OSError, FormatError):
        os.listdir(path.parent)  # it may have been written on another node
        return records.loads(Address, path.read_bytes())
    return None


def admit(caller: socket.socket, secret: bytes) -> None:
    """Raises OSError unless the caller knows the secret."""
    _prove(caller, secret, caller.getsockname(), b"relay", b"agent")


def call(address: Address) -> socket.socket:
    """A connection to the relay. Raises OSError, with what went wrong under each of its names."""
    failures = []
    for name in ("127.0.0.1",) if address.process.is_here else address.names:
        try:
            with contextlib.ExitStack() as on_failure:
                end = socket.create_connection((name, address.port), _PATIENCE)
                on_failure.enter_context(end)
                place = end.getpeername()
                # Anybody could listen there, and pass the proofs on to the node's own loopback.
                if place[0].startswith(("127.", "::1")) and not address.process.is_here:
                    raise OSError("it leads to this host")
                _prove(end, address.secret, place, b"agent", b"relay")
                on_failure.pop_all()
                return end
        except OSError as error:
            failures.append(f"{name} port {address.port}: {error.strerror or error}")
    raise OSError("; ".join(failures))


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
    """For a cluster whose nodes have no names that the login host knows. Nothing is sent."""
    with contextlib.suppress(OSError):
        family, kind, _, _, place = socket.getaddrinfo(host, 9, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as probe:
            probe.connect(place)
            return str(probe.getsockname()[0])
    return ""
