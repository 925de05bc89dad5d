"""Adding to a fetched file in place, so that `tail -f` and the like can follow it."""

from __future__ import annotations

import itertools
import os
import stat
from collections import deque
from collections.abc import Callable, Iterable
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
from rvce.core.sync.receive.survey import mark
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
    is_ours: bool = False  # a fetch put it there as it is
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

    def extend(self, tail: Tail, landing: Landing) -> bool:
        """Whether any bytes were added."""
        message, data, path = tail.message, bytes(tail.data), tail.message.path
        if not landing.policy.accepts(path, False):
            raise ProtocolError(f"the other end sent {printable(path)}, which was not asked for")
        rows = dict.fromkeys(manifest.ancestors(path), manifest.entry(stat.S_IFDIR))
        if path not in landing.fit(rows | {path: message.row}):
            return False

        def new_bytes(descriptor: int, status: os.stat_result) -> list[bytes]:
            """After a cut, some of them may be here."""
            grown = self._known(path, descriptor, status)
            if not grown.is_ours:
                grown.contents.clear()
                return []
            before = Growth.of(descriptor, message.start, grown.hashes)
            after, here = before.plus(data), content.read_at(descriptor, message.start, len(data))
            if after.digest != manifest.tail_of(message.row) or not data.startswith(here):
                grown.contents.clear()
                return []
            grown.contents.extend((before.digest, after.digest))
            grown.hashes = max(grown.hashes, after.hashes, key=len)
            return [data[len(here) :]] if len(here) < len(data) else []

        return self._append(Step(path, message.row), new_bytes, landing)

    def _known(self, path: bytes, descriptor: int, status: os.stat_result) -> _Grown:
        grown = self._grown.setdefault(path, _Grown())
        if grown.signature != signature(status):
            whole = Growth.of(descriptor, status.st_size)
            with self._state.stats as stats:
                grown.is_ours = stats.was_placed(path, whole.digest)
            grown.signature, grown.hashes = signature(status), whole.hashes
        return grown

    def extend_from(self, staged: str, step: Step, landing: Landing) -> bool:
        """Carry out a sync's step by adding to the file, if the staged one starts with it."""

        def new_bytes(descriptor: int, status: os.stat_result) -> Iterable[bytes]:
            old, size = status.st_size, manifest.size_of(step.row)
            if mark(status) != step.replaces or old >= size:
                return []
            both = (content.blocks(each, old) for each in (descriptor, source.fileno()))
            is_start = all(ours == theirs for ours, theirs in itertools.zip_longest(*both))
            self._grown.pop(step.path, None)
            return content.blocks(source.fileno(), size, old) if is_start else []

        with open(staged, "rb") as source:
            return self._append(step, new_bytes, landing)

    def _append(
        self,
        step: Step,
        new_bytes: Callable[[int, os.stat_result], Iterable[bytes]],
        landing: Landing,
    ) -> bool:
        with (
            suppressed("adding to a result", OSError),
            commit.locked(self._state),
            Tree(self._state.root) as tree,
        ):
            status = tree.status(step.path)
            # Another name for the file, as in a backup, must not grow with it.
            if not (status and stat.S_ISREG(status.st_mode) and status.st_nlink == 1):
                return False
            name, folder = tree.at(step.path)
            with open(os.open(name, _WRITE, dir_fd=folder), "r+b", buffering=0) as file:
                if not (blocks := new_bytes(file.fileno(), status)):
                    return False
                landing.admit(Plan([step]))
                landing.committing(Plan([step]))
                file.seek(status.st_size)
                for block in blocks:
                    if block is content.ZEROS:
                        file.truncate(file.seek(len(block), os.SEEK_CUR))
                    else:
                        durable.write_all(file.fileno(), block)
                os.fsync(file.fileno())
            self._note(tree, step.path, manifest.tail_of(step.row))
            landing.placed([step], [])
            return True
        return False

    def _note(self, tree: Tree, path: bytes, digest: bytes) -> None:
        if status := tree.status(path):
            # The stat cache trusts a file whose content is older than its status.
            name, folder = tree.at(path)
            os.utime(name, ns=(status.st_atime_ns, status.st_mtime_ns - 1000), dir_fd=folder)
        if status := tree.status(path):
            self._grown.get(path, _Grown()).signature = signature(status)
            with self._state.stats as stats:
                stats.placed(path, status, digest)
