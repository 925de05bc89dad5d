"""Turning packs and copy instructions into staged content.

Bytes are staged as they are decoded, so a cut loses only the frame in flight. A delta whose base
has changed here yields wrong bytes or none; the digest finds that out, and it is asked for again.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
from collections import deque
from collections.abc import Callable

from rvce.core.errors import ProtocolError
from rvce.core.messages.sync import INFLATED, TRANSFORMED, Copy, Like, Pack, Span
from rvce.core.sync import content, manifest
from rvce.core.sync.manifest import Change
from rvce.core.sync.packs import DELTAS
from rvce.core.sync.receive.stage import Stage, name_of
from rvce.core.sync.receive.tree import Tree
from rvce.core.wire import compression

_MOST_PREFIX = 2 * DELTAS


class Download:
    """The content of one offer. `refuse` tells the sender to pass over the file of that number."""

    def __init__(
        self, change: Change, tree: Tree, stage: Stage, refuse: Callable[[int], None]
    ) -> None:
        self._change, self._tree, self._stage, self._refuse = change, tree, stage, refuse
        self._likes: dict[bytes, bytes] = {}
        self._ref: int | None = None  # of the pack's file, if it has only one
        self._decompress: compression.Decompress | None = None
        self._is_delta = False
        self._files: deque[bytes] = deque()  # the entries that the pack still has to fill
        self._position = self._left = 0
        self.staged = 0
        self.path = b""  # of a file near the one being written, for error messages

    def open(self, pack: Pack) -> None:
        paths = self._paths(pack.new)
        self._files = deque(self._change.target[path] for path in paths)
        self._position, self._left, self.path = pack.new.start, pack.new.size, paths[0]
        room = sum(map(manifest.size_of, self._files)) - self._position
        if not 0 <= self._position < manifest.size_of(self._files[0]) or self._left > room:
            raise ProtocolError("the other end sent bytes outside a file")
        self._is_delta = pack.old is not None
        prefix = self._read_old(pack.old) if pack.old else b""
        self._decompress, self._ref = None, pack.new.refs[0] if len(paths) == 1 else None
        if pack.codec in (TRANSFORMED, INFLATED):
            from rvce.core.sync.transforms.blocks import Decoder

            read = functools.partial(self._read, self.path)
            self._decompress = Decoder(read, pack.codec == INFLATED, self._take).feed
            self._is_delta = True
        elif prefix is None:
            self._give_up()
        elif pack.codec in ("none", *compression.available()):
            self._decompress = compression.decompressor(pack.codec, prefix, self._take)

    def note(self, like: Like) -> None:
        if not manifest.is_file(
            self._change.puts.get(like.path) or self._change.base.get(like.path)
        ):
            raise ProtocolError("the other end referred to a file that is not in the manifest")
        self._likes[self._change.file_at(like.ref)] = like.path

    def feed(self, data: bytes) -> None:
        decompress, self._decompress = self._decompress, None  # any failure ends the pack
        try:
            if decompress:
                decompress(data)
                self._decompress = decompress
        except ValueError as error:
            if not self._is_delta:
                raise ProtocolError(f"the other end sent damaged data: {error}") from None
            self._give_up()

    def copy(self, copy: Copy) -> None:
        self._decompress = None
        self.path = self._change.file_at(copy.ref)
        row, position = self._change.target[self.path], copy.start
        if min(position, copy.size, copy.source or 0) < 0 or (
            max(position + copy.size - manifest.size_of(row), (copy.source or 0) >> 62) > 0
        ):
            raise ProtocolError("the other end sent bytes outside a file")
        self.staged += copy.size
        if copy.source is None:
            return self._stage.write(name_of(row), position, copy.size)
        old = self._open_old(self.path)
        if old is None:
            return None
        try:
            for block in content.blocks(old, copy.source + copy.size, copy.source):
                self._stage.write(name_of(row), position, block)
                position += len(block)
        finally:
            os.close(old)
        return None

    def _paths(self, span: Span) -> list[bytes]:
        if not span.refs or not 0 <= span.start < 1 << 62 or span.size < 0:
            raise ProtocolError("the other end sent bytes outside a file")
        return [self._change.file_at(ref) for ref in itertools.accumulate(span.refs)]

    def _read_old(self, span: Span) -> bytes | None:
        if span.size > _MOST_PREFIX:
            raise ProtocolError("the other end asked for an oversized delta base")
        pieces, start, left = [], span.start, span.size
        for path in self._paths(span):
            pieces.append(self._read(path, start, left))
            if left and not pieces[-1]:
                return None
            start, left = 0, left - len(pieces[-1])
        return None if left else b"".join(pieces)

    def _read(self, path: bytes, start: int, size: int) -> bytes:
        """From the old version of `path`. Nothing, if there is none."""
        if (old := self._open_old(path)) is None:
            return b""
        try:
            return content.read_at(old, start, size)
        finally:
            os.close(old)

    def _open_old(self, path: bytes) -> int | None:
        like = self._likes.get(path)
        if like and (row := self._change.puts.get(like)):
            with contextlib.suppress(OSError):
                return os.open(self._stage.path(name_of(row)), content.READ)
        return self._tree.open_file(like or self._change.origin(path))

    def _give_up(self) -> None:
        """The rest of this file would be wasted, and its sender can pass on to the next."""
        if self._ref is not None:
            self._refuse(self._ref)

    def _take(self, data: bytes) -> None:
        if len(data) > self._left:
            raise ProtocolError("the other end sent data that unpacks past its stated size")
        self._left -= len(data)
        self.staged += len(data)
        used = 0
        while used < len(data):
            row = self._files[0]
            size = manifest.size_of(row)
            piece = data[used : used + size - self._position]
            self._stage.write_file(row, self._position, piece)
            used += len(piece)
            self._position += len(piece)
            if self._position == size:
                self._files.popleft()
                self._position = 0
