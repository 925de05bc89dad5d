"""Reading the files that a receiver needs, and choosing the cheapest way to describe each."""

from __future__ import annotations

import contextlib
import os
from bisect import bisect
from typing import TYPE_CHECKING, NamedTuple

from rvce.core.messages.sync import Chunks, Copy, Like
from rvce.core.sync import content, manifest
from rvce.core.sync.content import PIECE
from rvce.core.sync.manifest import Change
from rvce.core.sync.packs import Meter, Piece
from rvce.core.sync.scan import Source, SourceChangedError, is_steady
from rvce.core.sync.send.shaping import FASTEST, SHORTEST, WORTH_A_PART, ShapingPacker
from rvce.core.sync.store import ContentStore
from rvce.core.wire.channel import Channel

if TYPE_CHECKING:
    from rvce.core.sync.transforms.likeness import Likeness


class Want(NamedTuple):
    ref: int
    path: bytes
    start: int = 0  # the receiver has staged this much
    delta: bool = True  # False once a delta has failed
    old_chunks: Chunks | None = None
    similar: tuple[bytes, ...] = ()  # unchanged files to compress a new one against
    transform: bool = True  # False on the last try


class Upload:
    """One round's content. If a file differs from its entry, it raises SourceChangedError.

    `has_parts` says that no code has to cross the link first, so even small gains are sought.
    """

    def __init__(
        self,
        channel: Channel,
        source: Source,
        change: Change,
        store: ContentStore,
        codecs: tuple[str, ...],
        meter: Meter,
        has_parts: bool,
    ) -> None:
        self._channel, self._source, self._change, self._store = channel, source, change, store
        self._codecs, self._prefixes, self._has_parts = codecs, "zstd" in codecs, has_parts
        self._packer = ShapingPacker(channel, codecs, meter, self._check)
        self._watched: bytes | None = None
        self._likeness: Likeness | None = None
        self._absent: set[bytes] = set()  # what the receiver may not have yet
        self._changed: list[bytes] = []
        self._sizes: list[int] = []
        self._new_bytes = 0

    def send(self, wants: list[Want]) -> None:
        """Small files go first, and large ones by their order of size."""
        self._absent.update(self._change.puts, (want.path for want in wants))
        last, large = [], []
        for want in wants:
            if want.path in self._source.gone:
                raise SourceChangedError(want.path)
            if (size := manifest.size_of(self._source.rows[want.path])) > PIECE:
                large.append((size.bit_length(), want, size))
                continue
            old, like = self._bases(want, size)
            if like and like not in self._change.puts:
                last.append((want, like))  # apart, as a base that has gone spoils its whole pack
            else:
                self._small(want, old, like)
                self._absent.discard(want.path)
        self._packer.flush()
        for want, like in last:
            self._small(want, None, like)
        self._packer.flush()
        for _, want, size in sorted(large):
            self._large(want, size, *self._bases(want, size))
            self._absent.discard(want.path)
        if self._changed:
            raise SourceChangedError(*self._changed)

    def _bases(self, want: Want, size: int) -> tuple[bytes | None, bytes | None]:
        """The entry of its old version, or else the path of a similar file."""
        old = self._change.base.get(self._change.origin(want.path))
        if want.delta and manifest.is_file(old):
            return old, None
        return None, self._like(want, size) if want.delta and size >= 1000 else None

    def _compresses(self, want: Want) -> bool:
        return want.path not in self._source.plain

    def _like(self, want: Want, size: int) -> bytes | None:
        """Name a base for a new file, if there is one."""
        self._new_bytes += size * (size >= SHORTEST)
        is_much = self._new_bytes > WORTH_A_PART
        if not (self._has_parts or (is_much and size >= SHORTEST and self._has_peer(size))):
            return None
        if self._channel.rate(ask=is_much, wary=True) > FASTEST:
            return None
        if not self._likeness:
            from rvce.core.sync.transforms.likeness import Likeness

            self._likeness = Likeness(self._change, self._absent, self._codecs, self._read)
        if like := self._likeness.find(want.path):
            if like in self._change.puts:
                self._packer.flush()
            self._channel.send(Like(want.ref, like), more=True)
        return like

    def _has_peer(self, size: int) -> bool:
        """Whether another file is of about this size."""
        if not self._sizes:
            rows = (*self._change.base.values(), *self._change.puts.values())
            self._sizes = sorted(map(manifest.size_of, rows))
        return bisect(self._sizes, 1.4 * size) > bisect(self._sizes, 0.7 * size) + 1

    def _open(self, path: bytes) -> int | None:
        """A file of the source, or a large one that has left it."""
        if path not in self._source.rows:
            return self._store.open_large(self._change.base[path])
        with contextlib.suppress(OSError):
            return os.open(self._source.locate(path), content.READ)
        return None

    def _read(self, path: bytes, start: int, size: int) -> bytes:
        if (descriptor := self._open(path)) is None:
            row = self._change.puts.get(path) or self._change.base[path]
            return (self._store.small(row) or b"")[start : start + size]
        try:
            return content.read_at(descriptor, start, size)
        finally:
            os.close(descriptor)

    def _small(self, want: Want, old: bytes | None, like: bytes | None) -> None:
        if not (data := self._source.read_small(want.path)):
            self._changed.append(self._source.key(want.path))
            return
        compress, start = self._compresses(want), want.start
        base = self._read(like, 0, 2 * PIECE) if like else self._store.small(old) if old else None
        if self._packer.turn_to(want.ref, data, base, compress and want.transform):
            start = self._packer.inflate(start) if want.delta else start
        uses_bases = compress and self._prefixes
        found = {want.ref: base} if uses_bases else {}
        if uses_bases and want.similar and not like:
            refs = self._change.refs_of(want.similar)
            found.update(zip(refs, map(self._source.read_small, want.similar)))
        bases = [Piece(ref, 0, each) for ref, each in found.items() if each]
        if start < len(data):
            piece = Piece(want.ref, start, data[start:])
            self._packer.add(piece, bases, compress)

    def _large(self, want: Want, size: int, old: bytes | None, like: bytes | None) -> None:
        with contextlib.ExitStack() as stack:
            try:
                new = os.open(self._source.locate(want.path), content.READ)
            except (FileNotFoundError, NotADirectoryError):
                raise SourceChangedError(self._source.key(want.path)) from None
            stack.callback(os.close, new)
            self._watched = want.path
            self._check()
            base = self._open(like) if like else self._store.open_large(old) if old else None
            if base is not None:
                stack.callback(os.close, base)
            first, transform = want.start, self._compresses(want) and want.transform
            if self._packer.turn_to(want.ref, new, base, transform, size) and want.delta:
                first = first if base is None and want.old_chunks else self._packer.inflate(first)
            if first == size or (base is None and not (want.delta and want.old_chunks)):
                self._whole(want, new, first, size, size)
            else:
                from rvce.core.sync.send.delta import Delta

                prefixes = self._prefixes and self._compresses(want)
                delta = Delta(self._packer, want.ref, new, base, prefixes)
                for start, end in delta.send(first, size, want.old_chunks):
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
