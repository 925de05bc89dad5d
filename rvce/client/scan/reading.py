"""Reading and hashing small files in batches: in a second process, once there have been many.

The walk goes on meanwhile, on another core. Threads would only wait for each other.
"""

from __future__ import annotations

import contextlib
import logging
import marshal
import os
import subprocess
import sys
from typing import IO, Any

from rvce.core.sync import content
from rvce.core.sync.statcache import signature

Wanted = tuple[bytes, int]  # a file's place and size
# Its signature just after it was read, its digest, and its content. None if it could not be read.
Read = tuple[bytes, bytes, bytes] | None

_MANY = 5000  # fewer are read in less time than a process takes to start
_log = logging.getLogger(__name__)


class Reader:
    """Each `begin` is followed by one `finish`. Without `contents`, those come back empty."""

    def __init__(self) -> None:
        self._request: tuple[list[Wanted], bool] = ([], False)
        self._count = 0
        self._helper: subprocess.Popen[bytes] | None = None
        self._may_start = os.name == "posix" and bool(sys.executable)

    def begin(self, files: list[Wanted], contents: bool) -> None:
        self._request = (files, contents)
        self._count += len(files)
        try:
            if self._may_start and self._count > _MANY:
                self._may_start, self._helper = False, _start()
            if self._helper:
                _write(self._helper.stdin, self._request)
        except OSError as error:
            self._give_up(error)

    def finish(self) -> list[Read]:
        if self._helper:
            try:
                return list(_read(self._helper.stdout))
            except (OSError, EOFError, ValueError, TypeError) as error:
                self._give_up(error)
        return _read_all(*self._request)

    def close(self) -> None:
        helper, self._helper = self._helper, None
        if helper:
            with contextlib.suppress(BrokenPipeError), helper:
                helper.kill()

    def _give_up(self, error: Exception) -> None:
        _log.debug("reading files without a second process: %r", error)
        self.close()


def _read_all(files: list[Wanted], contents: bool) -> list[Read]:
    found: list[Read] = []
    for place, size in files:
        try:
            descriptor = os.open(place, content.READ)
            try:
                data = content.read_at(descriptor, 0, size)
                after = signature(os.fstat(descriptor))
            finally:
                os.close(descriptor)
        except OSError:
            found.append(None)
        else:
            found.append((after, content.small_digest(data), data if contents else b""))
    return found


def _start() -> subprocess.Popen[bytes]:
    """With this very copy of rvce, and nothing of the user's site, which might print."""
    root = __file__.rsplit(os.sep, __name__.count(".") + 1)[0]
    code = f"import sys; sys.path.append({root!a}); from {__name__} import serve; serve()"
    pipe, command = subprocess.PIPE, [sys.executable, "-I", "-S", "-c", code]
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)


def serve() -> None:
    with contextlib.suppress(EOFError):
        while True:
            _write(sys.stdout.buffer, _read_all(*_read(sys.stdin.buffer)))


def _write(pipe: IO[bytes] | None, value: Any) -> None:
    assert pipe
    # As one item, since `load` reads item by item. Version 2 spends no time on finding repeats.
    marshal.dump(marshal.dumps(value, 2), pipe)
    pipe.flush()


def _read(pipe: IO[bytes] | None) -> Any:
    assert pipe
    return marshal.loads(marshal.load(pipe))
