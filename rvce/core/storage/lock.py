"""Mutual exclusion without `flock`, which shared homes often lack.

A lock is a folder that holds one file, named for this holding and naming its process. Renaming a
folder onto another fails unless that one is empty, which makes taking atomic; breaking a dead
holder's lock removes that holder's file by name, so it can never break a newer lock.
"""

from __future__ import annotations

import _thread
import contextlib
import os
import threading
import time
from pathlib import Path

from rvce.core.errors import FormatError
from rvce.core.storage import durable, records
from rvce.core.storage.process import Process

# Another host's process cannot be judged, so a holder shows life by touching its file.
_TOUCH_EVERY = 10.0
_STALE_AFTER = 90.0


class Lock:
    """A lock that works across hosts. `with` waits for it. One object serves one holder."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._name = os.urandom(8).hex()
        self._released = threading.Event()

    def take(self) -> bool:
        """Take the lock unless a live process has it."""
        draft = self._path.with_name(f".{self._path.name}.{self._name}")
        draft.mkdir(mode=0o700)
        try:
            durable.write_file(draft / self._name, records.dumps(Process.current()), flush=False)
            taken = self._move_in(draft) or (self._break_if_dead(draft) and self._move_in(draft))
        finally:
            _remove(draft / self._name)
        if taken:
            self._released = threading.Event()
            try:
                # Unlike `Thread.start`, this does not wait for the thread to get a turn.
                _thread.start_new_thread(self._show_life, (self._released,))
            except RuntimeError:
                self.release()
                raise
        return taken

    def release(self) -> None:
        self._released.set()
        _remove(self._path / self._name)

    def wait(self) -> None:
        """Take the lock as soon as it is free."""
        pause = 0.001
        while not self.take():
            time.sleep(pause)
            pause = min(pause * 2, 0.1)

    def __enter__(self) -> None:
        self.wait()

    def __exit__(self, *_: object) -> None:
        self.release()

    def _move_in(self, draft: Path) -> bool:
        try:
            os.rename(draft, self._path)
        except OSError:
            return False
        return True

    def _break_if_dead(self, draft: Path) -> bool:
        with contextlib.suppress(FileNotFoundError):
            for held in self._path.iterdir():
                # Both times come from the file server's clock.
                age = draft.stat().st_mtime - held.stat().st_mtime
                with contextlib.suppress(FormatError):  # emptied by a power cut
                    holder = records.loads(Process, held.read_bytes())
                    if not (holder.is_dead() if holder.is_here else age > _STALE_AFTER):
                        return False
                held.unlink()
        with contextlib.suppress(OSError):
            self._path.rmdir()
        return True

    def _show_life(self, released: threading.Event) -> None:
        while not released.wait(_TOUCH_EVERY):
            with contextlib.suppress(OSError):
                os.utime(self._path / self._name)


def _remove(held: Path) -> None:
    with contextlib.suppress(OSError):
        held.unlink(missing_ok=True)
        held.parent.rmdir()
