"""A local folder for sockets that only this user can enter."""

from __future__ import annotations

import errno
import os
import socket
import stat
import sys
from pathlib import Path

from rvce.core.storage import durable

_LONGEST_BASE = 50  # a socket's whole path must fit in 104 bytes


def private_folder() -> Path:
    """Raises OSError if it is somebody else's."""
    if sys.platform == "win32":
        base = os.environ.get("LOCALAPPDATA") or Path.home()  # either is for its user alone
        return durable.private_folder(Path(base, "rvce"))
    bases = (os.environ.get(name, "") for name in ("XDG_RUNTIME_DIR", "TMPDIR"))
    usable = (b for b in bases if len(os.fsencode(b)) <= _LONGEST_BASE and os.access(b, os.W_OK))
    path = Path(next(usable, "/tmp"), f"rvce-{os.geteuid()}").absolute()
    path.mkdir(mode=0o700, exist_ok=True)
    found = path.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid() or found.st_mode & 0o077:
        raise PermissionError(errno.EACCES, "not a folder private to this user", str(path))
    return path


def listen(path: Path) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    try:
        listener.bind(str(path))
        path.chmod(0o600)
        listener.listen()
    except OSError:
        listener.close()
        raise
    return listener


def pair() -> tuple[socket.socket, socket.socket]:
    """On Windows they are joined by TCP, which would hold a small message back."""
    ends = socket.socketpair()
    for end in ends if sys.platform == "win32" else ():
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return ends
