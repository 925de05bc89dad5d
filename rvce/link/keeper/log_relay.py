"""The keeper's debug log, and copying it into a command's own.

It is a file, which is the keeper's stderr, so that it also tells why a keeper died.
"""

from __future__ import annotations

import contextlib
import logging
import threading
from pathlib import Path

from rvce.core.wire import resumable

_log = logging.getLogger("rvce.keeper")


def log_of(socket_path: Path) -> Path:
    return socket_path.with_name(f"log-{socket_path.name}")


class LogRelay:
    """Until it is closed, logs what is added to the file. Idle unless the debug log is on."""

    def __init__(self, path: Path) -> None:
        self._closed = threading.Event()
        self._thread = None
        if _log.isEnabledFor(logging.DEBUG):
            _log.debug("its earlier lines are in %s", path)
            self._thread = threading.Thread(
                target=self._copy, args=[path, resumable.stored(path)], daemon=True
            )
            self._thread.start()

    def close(self) -> None:
        self._closed.set()
        if self._thread:
            self._thread.join()

    def _copy(self, path: Path, offset: int) -> None:
        last = False
        while not last:
            last = self._closed.wait(0.05)
            with contextlib.suppress(OSError), path.open("rb") as file:
                offset = file.seek(offset if offset <= resumable.stored(path) else 0)
                for line in file.read().split(b"\n")[:-1]:
                    offset += len(line) + 1
                    _log.debug("%s", line.decode(errors="replace"))
