"""Hints that files have changed, from watchdog. Any of them may be missing."""

from __future__ import annotations

import logging
import os
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import BaseObserver

# Reading a file fires events too, and a folder's own "modified" only repeats its files'.
_WANTED: list[type[events.FileSystemEvent]] = [
    *(events.FileCreatedEvent, events.FileModifiedEvent, events.FileAttribEvent),
    *(events.FileMovedEvent, events.FileDeletedEvent, events.EventsLostEvent),
    *(events.DirCreatedEvent, events.DirAttribEvent, events.DirMovedEvent, events.DirDeletedEvent),
]
_BURST = 8  # more paths than one save touches
_QUIET, _QUIET_AFTER_BURST, _LONGEST_BURST = 0.04, 0.4, 10.0
_MOST_PATHS = 10_000


class Batch(NamedTuple):
    paths: set[bytes]
    lost: bool  # there were others


class Hints(events.FileSystemEventHandler):
    """Collects changed paths. On watchdog's thread, `matters(path, is_folder)` picks them."""

    def __init__(self, matters: Callable[[bytes, bool], bool]) -> None:
        self.fault: str | None = None  # why events cannot be relied on
        self._matters = matters
        self._changed = threading.Condition()
        self._paths: set[bytes] = set()
        self._lost = False
        self._last_at = 0.0
        self._observer: BaseObserver | None = None
        self._places: dict[bytes, bool] = {}
        self._log = _Warnings(self._on_warning)

    def watch(self, places: dict[bytes, bool]) -> bool:
        """Watch these folders, each with its subfolders or not. True if that is a change."""
        if places == self._places or self.fault:
            return False
        self.close()
        self._places = places
        self._observer = Observer()
        logging.getLogger("watchdog").addHandler(self._log)
        try:
            self._observer.start()
            for place, deep in places.items():
                if os.path.isdir(place):
                    folder = os.fsdecode(place)
                    self._observer.schedule(self, folder, recursive=deep, event_filter=_WANTED)
        except OSError as error:
            self.fault = error.strerror or str(error)
            self.close()
        return True

    def close(self) -> None:
        logging.getLogger("watchdog").removeHandler(self._log)
        if self._observer:
            self._observer.stop()
            self._observer = None

    def wait(self, timeout: float) -> Batch:
        """What changed, once it has settled. Empty if nothing did within `timeout`."""
        with self._changed:
            if self._changed.wait_for(lambda: self._paths or self._lost, timeout):
                give_up = time.monotonic() + _LONGEST_BURST
                while (left := min(self._settles_at(), give_up) - time.monotonic()) > 0:
                    self._changed.wait(left)
            batch = Batch(self._paths, self._lost)
            self._paths, self._lost = set(), False
        return batch

    @property
    def pending(self) -> bool:
        return bool(self._paths or self._lost)

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        lost = isinstance(event, events.EventsLostEvent)
        both = (os.fsencode(path) for path in (event.src_path, event.dest_path) if path)
        named = (path.replace(os.sep.encode(), b"/") for path in both)
        paths = [] if lost else [p for p in named if self._matters(p, event.is_directory)]
        if lost or paths:
            with self._changed:
                if event.is_directory and any(path in self._places for path in paths):
                    self._places = {}  # its watch went with it
                if len(self._paths) < _MOST_PATHS:
                    self._paths.update(paths)
                self._lost |= lost
                self._last_at = time.monotonic()
                self._changed.notify()

    def _settles_at(self) -> float:
        burst = self._lost or len(self._paths) > _BURST
        return self._last_at + (_QUIET_AFTER_BURST if burst else _QUIET)

    def _on_warning(self, text: str) -> None:
        if "limit" in text:
            self.fault = text.rpartition("] ")[2]


class _Warnings(logging.Handler):
    """Once it has started, watchdog reports the limit on watches only in its log."""

    def __init__(self, report: Callable[[str], None]) -> None:
        super().__init__(logging.WARNING)
        self._report = report

    def emit(self, record: logging.LogRecord) -> None:
        self._report(record.getMessage())
