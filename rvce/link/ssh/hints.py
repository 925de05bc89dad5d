"""What worked with a host last time. A right guess saves a round trip; a lost one does no harm."""

from __future__ import annotations

import contextlib
import hashlib
from pathlib import Path

from rvce.link import sockets
from rvce.link.ssh.config import Host


def recall(host: Host, subject: str) -> str:
    with contextlib.suppress(OSError, ValueError):
        return _path(host, subject).read_text()
    return ""


def note(host: Host, subject: str, value: str) -> None:
    if value != recall(host, subject):
        with contextlib.suppress(OSError):
            _path(host, subject).write_text(value)


def _path(host: Host, subject: str) -> Path:
    who = ascii((host.user, host.name, host.port, host.get("proxyjump")))
    return sockets.private_folder() / f"{subject}-{hashlib.sha256(who.encode()).hexdigest()[:16]}"
