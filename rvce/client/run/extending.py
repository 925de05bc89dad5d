"""Adding to a fetched file in place, so that `tail -f` and the like can follow it."""

from __future__ import annotations

import os
import stat
from collections import deque
from dataclasses import dataclass, field
from typing import cast

from rvce.client.run.landing import Landing
from rvce.core.errors import ProtocolError
from rvce.core.log import suppressed
from rvce.core.messages.results import Extend
from rvce.core.messages.sync import Copy, End, Pack
from rvce.core.storage import durable
from rvce.core.sync import content, manifest
from rvce.core.sync.live.growth import Growth
from rvce.core.sync.manifest import Change
from rvce.core.sync.plan import Plan, Step
from rvce.core.sync.receive import commit
from rvce.core.sync.receive.download import Download
from rvce.core.sync.receive.stage import Stage
from rvce.core.sync.receive.tree import Tree
from rvce.core.sync.statcache import signature
from rvce.core.sync.state import TreeState
from rvce.core.text import printable
from rvce.core.wire import frames
from rvce.core.wire.frames import Frame

_MOST = 16 << 20
_WRITE = os.O_RDWR | getattr(os, "O_NOFOLLOW", 0) | durable.BINARY


@dataclass
class _Grown:
    signature: bytes = b""
    hashes: bytes = b""
    contents: deque[bytes] = field(default_factory=lambda: deque(maxlen=200))  # its earlier digests


class Tail:
    """The new bytes of one `Extend`, which stand in a stage's place."""

    def __init__(self, message: Extend, state: TreeState) -> None:
        row, self.message, self.data = message.row, message, bytearray()
        is_sound = len(row) == 10 + manifest.DIGEST_SIZE and manifest.is_file(row)
        if not is_sound or manifest.path_fault(message.path) or message.start < 0:
            raise ProtocolError("the other end added to something that is not a file")
        if not 0 < manifest.size_of(row) - message.start <= _MOST:
            raise ProtocolError("the other end added too much to a file at once")
        self._tree, change = Tree(state.root), Change({}, {message.path: row}, [])
        self._download = Download(change, self._tree, cast(Stage, self), lambda ref: None)

    def take(self, frame: Frame) -> bool:
        """Whether that was the last frame."""
        with self._tree:
            if frame.command == frames.DATA:
                self._download.feed(frame.payload)
            elif frame.command == Copy.CODE:
                self._download.copy(frame.parse(Copy))
            elif frame.command != End.CODE:
                self._download.open(frame.parse(Pack))
        return frame.command == End.CODE

    def write(self, name: object, start: int, data: bytes | int) -> None:
        if start == self.message.start + len(self.data):
            self.data += bytes(data)

    write_file = write


class Extender:
    """Adds only what gives the digest that the far end names. Otherwise a sync brings the file."""

    def __init__(self, state: TreeState) -> None:
        self._state = state
        self._grown: dict[bytes, _Grown] = {}

    def is_newer(self, path: bytes, row: bytes) -> bool:
        """Whether the file has had this content, and may have been added to since."""
        return path in self._grown and manifest.tail_of(row) in self._grown[path].contents

    def extend(self, tail: Tail, landing: Landing) -> None:
        path = tail.message.path
        if not landing.policy.accepts(path, False):
            raise ProtocolError(f"the other end sent {printable(path)}, which was not asked for")
        with (
            suppressed("adding to a result", OSError),
            commit.locked(self._state),
            Tree(self._state.root) as tree,
        ):
            status = tree.status(path)
            # Another name for the file, as in a backup, must not grow with it.
            if status and stat.S_ISREG(status.st_mode) and status.st_nlink == 1:
                name, folder = tree.at(path)
                with open(os.open(name, _WRITE, dir_fd=folder), "r+b", buffering=0) as file:
                    digest = self._append(file.fileno(), tail, landing)
                if digest:
                    self._note(tree, path, digest)

    def _append(self, descriptor: int, tail: Tail, landing: Landing) -> bytes | None:
        """The file's digest, if it has changed. After a cut, some of the bytes may be here."""
        message, data, status = tail.message, bytes(tail.data), os.fstat(descriptor)
        grown = self._grown.setdefault(message.path, _Grown())
        known = grown.hashes if grown.signature == signature(status) else b""
        before = Growth.of(descriptor, message.start, known)
        after, here = before.plus(data), content.read_at(descriptor, message.start, len(data))
        if after.digest != manifest.tail_of(message.row) or not data.startswith(here):
            grown.contents.clear()
            return None
        grown.contents.extend((before.digest, after.digest))
        grown.signature, grown.hashes = signature(status), after.hashes
        if len(here) == len(data):
            return None
        steps = [Step(message.path, message.row)]
        landing.admit(Plan(steps))
        landing.committing(Plan(steps))
        os.lseek(descriptor, message.start + len(here), os.SEEK_SET)
        durable.write_all(descriptor, data[len(here) :])
        os.fsync(descriptor)
        landing.placed(steps, [])
        return after.digest

    def _note(self, tree: Tree, path: bytes, digest: bytes) -> None:
        if status := tree.status(path):
            # The stat cache trusts a file whose content is older than its status.
            name, folder = tree.at(path)
            os.utime(name, ns=(status.st_atime_ns, status.st_mtime_ns - 1000), dir_fd=folder)
        if status := tree.status(path):
            self._grown[path].signature = signature(status)
            with self._state.stats as stats:
                stats.placed(path, status, digest)
