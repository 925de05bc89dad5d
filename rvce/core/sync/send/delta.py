"""Describing a large file by its old version."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator

from rvce.core.messages.sync import Chunks, Copy
from rvce.core.sync import chunks, content
from rvce.core.sync.chunks import MARGIN, Run
from rvce.core.sync.content import PIECE
from rvce.core.sync.packs import Packer, Piece


class Delta:
    """`new` and `base` are descriptors. With `prefixes`, new bytes are compressed against old."""

    def __init__(
        self, packer: Packer, ref: int, new: int, base: int | None, prefixes: bool
    ) -> None:
        self._packer, self._ref, self._new, self._base = packer, ref, new, base
        self._prefix_from = base if prefixes else None

    def send(self, start: int, size: int, old_chunks: Chunks | None) -> Iterator[tuple[int, int]]:
        """Yields, each in its turn, the stretches that the caller must send as they are."""
        for run in self._runs(start, size, old_chunks):
            position, end = run.start, run.start + run.size
            if not run.fresh:
                self._packer.copy(Copy(self._ref, run.start, run.size, run.source))
                continue
            if self._prefix_from is not None:
                position = self._against(run, self._prefix_from)
            if position < end:
                yield position, end

    def _runs(self, start: int, size: int, old_chunks: Chunks | None) -> Iterator[Run]:
        if self._base is not None:
            old_size = os.fstat(self._base).st_size
            old = chunks.cut(content.blocks(self._base, old_size), old_size)
        else:
            assert old_chunks
            old_size, old = old_chunks.size, chunks.unpack(old_chunks.blob)
        pieces = chunks.cut(content.blocks(self._new, size, start), old_size)
        return chunks.match(pieces, old, start, 0 if self._prefix_from is None else MARGIN)

    def _against(self, run: Run, base: int) -> int:
        """Says how far it got, which is short only if the file has shrunk."""
        read_old = functools.partial(content.read_at, base)
        guess, end = run.source or 0, run.start + run.size
        for start in range(run.start, end, PIECE):
            if not (data := content.read_at(self._new, start, min(PIECE, end - start))):
                return start
            guess = chunks.align(data, read_old, guess)
            first = max(0, guess - MARGIN)
            old = Piece(self._ref, first, read_old(first, len(data) + 2 * MARGIN), last=False)
            self._packer.flush()
            self._packer.add(Piece(self._ref, start, data, last=False), [old] if old.data else [])
            guess += len(data)
        return end
