"""The TCP connection under SSH. A host's addresses race, so a dead one costs a moment at most."""

from __future__ import annotations

import contextlib
import queue
import socket
import threading
from typing import Any

from rvce.link.ssh.config import Host
from rvce.link.transport import LinkError

_HEAD_START = 1.0
_FAMILIES = {"inet": socket.AF_INET, "inet6": socket.AF_INET6}
# The kernel's own probes hold a NAT entry open and find a dead idle link, and carry no payload.
_TCP_OPTIONS = {"TCP_NODELAY": 1, "TCP_KEEPIDLE": 120, "TCP_KEEPINTVL": 15, "TCP_KEEPCNT": 8}
_TCP_OPTIONS["TCP_KEEPALIVE"] = _TCP_OPTIONS["TCP_KEEPIDLE"]  # as macOS calls it


def patience(host: Host) -> float:
    """How long each step of a login may take."""
    configured = host.get("connecttimeout") or ""
    return (configured.isdigit() and int(configured)) or 30


def dial(host: Host) -> socket.socket:
    family = _FAMILIES.get(host.get("addressfamily") or "", socket.AF_UNSPEC)
    try:
        addresses = socket.getaddrinfo(host.name, host.port, family, socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise LinkError(f"cannot find {host.name}: {error.args[-1]}") from None
    outcomes: queue.Queue[socket.socket | OSError] = queue.Queue()
    won = threading.Lock()
    failures: list[OSError] = []
    untried = list(addresses)
    while len(failures) < len(addresses):
        if untried:
            attempt = (untried.pop(0), patience(host), won, outcomes)
            threading.Thread(target=_try, args=attempt, daemon=True).start()
        with contextlib.suppress(queue.Empty):
            outcome = outcomes.get(timeout=_HEAD_START)
            if isinstance(outcome, socket.socket):
                return _tuned(outcome, host)
            failures.append(outcome)
    reason = failures[-1].strerror or "no answer"
    raise LinkError(f"cannot reach {host.name} port {host.port}: {reason}")


def _try(
    address: Any,
    timeout: float,
    won: threading.Lock,
    outcomes: queue.Queue[socket.socket | OSError],
) -> None:
    try:
        with socket.socket(*address[:3]) as end:
            end.settimeout(timeout)
            end.connect(address[4])
            if won.acquire(blocking=False):
                outcomes.put(end.dup())
    except OSError as error:
        outcomes.put(error)


def _tuned(end: socket.socket, host: Host) -> socket.socket:
    end.settimeout(None)
    with contextlib.suppress(OSError):  # a closed socket is the handshake's to report
        end.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, host.allows("tcpkeepalive"))
        for name, value in _TCP_OPTIONS.items():
            if hasattr(socket, name):
                end.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    if hasattr(socket, "TCP_CONGESTION"):
        with contextlib.suppress(OSError):  # BBR keeps its pace under loss, where it is allowed
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"bbr")
    return end
