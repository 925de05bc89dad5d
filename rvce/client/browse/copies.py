"""Comparing a far file or folder with what is in its place here."""

from __future__ import annotations

import enum
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from rvce.core.messages import browsing
from rvce.core.messages.browsing import Entry, Totals
from rvce.core.sync import content
from rvce.core.sync.statcache import StatCache

_MOST_HASHED = 256 << 20  # in one listing, of files that no sync has read


class Here(enum.StrEnum):
    SAME = "same"
    SAME_SIZE = "same size"  # one end does not know its content without reading it
    DIFFERS = "differs"
    EXISTS = "exists"  # it could not be compared, as when a folder was not counted in full


class Copies:
    """The files of a project's folder."""

    def __init__(self, folder: Path) -> None:
        self._root, self._hashed = os.fsencode(folder), 0
        with StatCache(folder / ".rvce" / "sync") as self._stats:
            pass

    def compare(self, path: str, far: Entry) -> Here | None:
        """None if nothing is at `path`."""
        key = os.fsencode(path)
        if not os.path.lexists(place := os.path.join(self._root, key)):
            return None
        try:
            if far.type == browsing.LINK:
                return Here.SAME if os.readlink(place) == os.fsencode(far.target) else Here.DIFFERS
            is_alike = os.path.isdir if far.type == browsing.FOLDER else os.path.isfile
            if far.type == browsing.OTHER or not is_alike(place):
                return Here.DIFFERS
            return Here.EXISTS if far.at_least else self._compare_files(key, far)
        except OSError:
            return Here.DIFFERS if far.type == browsing.LINK else Here.EXISTS

    def _compare_files(self, top: bytes, far: Entry) -> Here:
        totals = Totals()
        for key, status in self._files(top):
            if totals.files == far.files or totals.size + status.st_size > far.size:
                return Here.DIFFERS
            digest = self._digest(key, status) if far.fingerprint else None
            totals.add(key[len(top) :], status.st_size, digest)
        if (totals.files, totals.size) != (far.files, far.size):
            return Here.DIFFERS
        if not (far.fingerprint and totals.fingerprint):
            return Here.SAME_SIZE
        return Here.SAME if far.fingerprint == totals.fingerprint else Here.DIFFERS

    def _files(self, top: bytes) -> Iterator[tuple[bytes, os.stat_result]]:
        pending = [top]
        while pending:
            key = pending.pop()
            place = os.path.join(self._root, key)
            status = os.stat(place, follow_symlinks=key == top)
            if stat.S_ISDIR(status.st_mode):
                pending += (key + b"/" + name for name in os.listdir(place))
            elif stat.S_ISREG(status.st_mode):
                yield key, status

    def _digest(self, key: bytes, status: os.stat_result) -> bytes | None:
        digest = self._stats.lookup(key, status)
        if digest or self._hashed + status.st_size > _MOST_HASHED:
            return digest
        self._hashed += status.st_size
        descriptor = os.open(os.path.join(self._root, key), content.READ)
        try:
            return content.file_digest(descriptor, status.st_size)
        finally:
            os.close(descriptor)
