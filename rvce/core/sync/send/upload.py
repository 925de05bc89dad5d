"""Reading the files that a receiver needs, and choosing the cheapest way to describe each."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from typing import NamedTuple

from rvce.core.messages.sync import Chunks, Copy
from rvce.core.sync import content, manifest
from rvce.core.sync.content import PIECE
from rvce.core.sync.manifest import Change
from rvce.core.sync.packs import Meter, Packer, Piece
from rvce.core.sync.scan import Source, SourceChangedError, is_steady
from rvce.core.sync.store import ContentStore
from rvce.core.wire.channel import Channel


class Want(NamedTuple):
    ref: int
    path: bytes
    start: int = 0  # the receiver has staged this much
    delta: bool = True  # False once a delta has failed
    old_chunks: Chunks | None = None
    similar: tuple[bytes, ...] = ()  # unchanged files to compress a new one against


class Upload:
    """One round's content. If a file differs from its entry, it raises SourceChangedError."""

    def __init__(
        self,
        channel: Channel,
        source: Source,
        change: Change,
        store: ContentStore,
        codecs: tuple[str, ...],
        meter: Meter,
    ) -> None:
        self._source, self._change, self._store = source, change, store
        self._prefixes = "zstd" in codecs
        self._packer = Packer(channel, codecs, meter, self._check)
        self._watched: bytes | None = None

    def send(self, wants: Iterable[Want]) -> None:
        changed = []
        for want in wants:
            if want.path in self._source.gone:
                raise SourceChangedError(want.path)
            row = self._source.rows[want.path]
            old = self._change.base.get(self._change.origin(want.path)) if want.delta else None
            old = old if manifest.is_file(old) else None
            if manifest.size_of(row) > PIECE:
                self._large(want, manifest.size_of(row), old)
            elif data := self._source.read_small(want.path):
                self._small(want, data, old)
            else:
                changed.append(self._source.key(want.path))
        self._packer.flush()
        if changed:
            raise SourceChangedError(*changed)

    def _compresses(self, want: Want) -> bool:
        return want.path not in self._source.plain

    def _small(self, want: Want, data: bytes, old: bytes | None) -> None:
        compress = self._compresses(want)
        bases = self._bases(want, old) if compress and self._prefixes else []
        self._packer.add(Piece(want.ref, want.start, data[want.start :]), bases, compress)

    def _bases(self, want: Want, old: bytes | None) -> list[Piece]:
        found = {want.ref: self._store.small(old)} if old else {}
        for ref, path in (
            zip(self._change.refs_of(want.similar), want.similar) if want.similar else ()
        ):
            found[ref] = self._source.read_small(path)
        return [Piece(ref, 0, data) for ref, data in found.items() if data]

    def _large(self, want: Want, size: int, old: bytes | None) -> None:
        with contextlib.ExitStack() as stack:
            try:
                new = os.open(self._source.locate(want.path), content.READ)
            except (FileNotFoundError, NotADirectoryError):
                raise SourceChangedError(self._source.key(want.path)) from None
            stack.callback(os.close, new)
            self._watched = want.path
            self._check()
            base = self._store.open_large(old) if old else None
            if base is not None:
                stack.callback(os.close, base)
            if base is None and not (want.delta and want.old_chunks):
                self._whole(want, new, want.start, size, size)
            else:
                from rvce.core.sync.send.delta import Delta

                prefixes = self._prefixes and self._compresses(want)
                delta = Delta(self._packer, want.ref, new, base, prefixes)
                for start, end in delta.send(want.start, size, want.old_chunks):
                    self._whole(want, new, start, end, size)
            self._packer.flush()  # while it is still watched
        self._watched = None

    def _whole(self, want: Want, new: int, start: int, end: int, size: int) -> None:
        position, zeros = start, 0
        for block in content.blocks(new, end, start):
            if block is content.ZEROS:
                zeros += len(block)
            else:
                if zeros:
                    self._packer.copy(Copy(want.ref, position - zeros, zeros))
                piece, zeros = Piece(want.ref, position, block, position + len(block) == size), 0
                self._packer.add(piece, compress=self._compresses(want))
            position += len(block)
        if zeros:
            self._packer.copy(Copy(want.ref, position - zeros, zeros))
        if position < end:
            raise SourceChangedError(self._source.key(want.path))

    def _check(self) -> None:
        if path := self._watched:
            before = self._source.large[path]
            with contextlib.suppress(OSError):
                if is_steady(before, os.stat(self._source.locate(path)), self._source.growing):
                    return
            raise SourceChangedError(self._source.key(path))
