"""Sending a piece of a file transformed, where a trial shows that to be smaller and no slower."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Union

from rvce.core.messages.sync import INFLATED, TRANSFORMED, Pack, Span
from rvce.core.sync import chunks, content
from rvce.core.sync.chunks import MARGIN
from rvce.core.sync.content import PIECE
from rvce.core.sync.packs import Packer, Piece
from rvce.core.sync.transforms import blocks, members
from rvce.core.sync.transforms.arrays import HISTORY, Read
from rvce.core.sync.transforms.encoder import Encoder
from rvce.core.sync.transforms.members import Mark
from rvce.core.wire import compression
from rvce.core.wire.channel import Channel

Content = Union[bytes, int]  # or a descriptor

_log = logging.getLogger(__name__)
_SAMPLE, _LEAST_BLOCK, _USUAL_BLOCK = 48 << 10, 32 << 10, 256 << 10
_RECENT = 3 << 20  # about as far back as the codec would find a repeat
_WORTH_IT = 0.97


class File:
    def __init__(self, ref: int, new: Content, old: Content | None, size: int) -> None:
        self.ref, self.size, self.read = ref, size, _reader(new, size)
        self.old_size = os.fstat(old).st_size if isinstance(old, int) else len(old or b"")
        self.read_old = None if old is None else _reader(old, self.old_size)


class Transformer:
    """Works beside one round's packer. `sent` counts so much content as on its way."""

    def __init__(
        self, channel: Channel, codecs: tuple[str, ...], packer: Packer, sent: Callable[[int], None]
    ) -> None:
        self._channel, self._codecs, self._packer, self._sent = channel, codecs, packer, sent
        self._file: File | None = None
        self._recent = b""
        self._spent = self._wasted = 0.0  # seconds of work, and of trials that gained nothing
        self._link_time = 0.0  # about what the pieces on offer would have taken as they were

    def offer(self, file: File, piece: Piece, old: Sequence[Piece], ratio: float) -> bool:
        """Whether it has been sent. As it is, it would shrink to about `ratio`."""
        if file is not self._file:
            self._file, self._encoder = file, Encoder(self._codecs, file.read_old)
        recent, self._recent = self._recent, (self._recent + piece.data)[-_RECENT:]
        rate, began, data = self._channel.rate(wary=True), time.thread_time(), piece.data
        self._link_time += ratio * len(data) / rate
        if self._spent > 1 + self._link_time or self._wasted > 0.3 + self._link_time / 20:
            return False
        guess = [base.start + MARGIN - piece.start for base in old[:1] if base.start]
        shifts = list(dict.fromkeys([*guess, 0, file.old_size - file.size]))
        plain = self._plain_size(data, b"".join(base.data for base in old) or recent, rate)
        at = max(0, len(data) - _SAMPLE) // 2
        trial = self._encoder.transformed(
            data[at : at + _SAMPLE], data[:at], piece.start + at, shifts, rate
        )
        self._spent += time.thread_time() - began
        if not trial or len(trial.packed) / trial.size > _WORTH_IT * plain / len(data):
            self._wasted += time.thread_time() - began
            return False
        _log.debug("transform %s for %d B", trial.kind, len(data))
        self._begin(TRANSFORMED, Span((file.ref,), len(data), piece.start))
        at = 0
        while at < len(data) and file.ref not in self._channel.refused:
            began, part = time.thread_time(), data[at : at + self._block_size(len(data) - at)]
            history = data[max(0, at - HISTORY) : at]
            block = self._encoder.best(part, history, piece.start + at, shifts, rate)
            self._spent += time.thread_time() - began
            self._send(block.to_bytes(part), len(part))
            at += len(part)
        return True

    def inflate(self, file: File, start: int) -> int:
        """Send a gzip or zip file by its members. Says where the plain way must take over.

        A deflate stream cannot be joined midway, so after a cut the rest goes as it is.
        """
        if start or _size_before(fresh := _fresh_stretches(file), file.size) < file.size / 5:
            return start
        read_old = members.Expanded(file.read_old).read if file.read_old else None
        encoder, rebuilder = Encoder(self._codecs, read_old), members.Rebuilder()
        made = position = shift = 0
        history, before, began = b"", self._channel.position, time.thread_time()
        for marks, data in self._expanded(file):
            gives, rate = rebuilder.run(marks, data), self._channel.rate(wary=True)
            spent, plain = self._channel.position - before, _size_before(fresh, made)
            # It must stay ahead of the plain way, in both bytes and time.
            behind = spent > plain + MARGIN or time.thread_time() - began > 2 + plain / rate
            if behind or gives != file.read(made, len(gives)):
                break
            if not position:
                _log.debug("transform members for %d B", file.size)
                self._begin(INFLATED, Span((file.ref,), file.size))
            if read_old:
                shift = chunks.align(data, read_old, position + shift) - position
            block = encoder.best(data, history, position, [*dict.fromkeys((shift, 0))], rate)
            made, position = made + len(gives), position + len(data)
            history = (history + data)[-HISTORY:]
            self._send(block.to_bytes(gives, marks), len(gives))
            if file.ref in self._channel.refused:
                return file.size
        return made

    def _expanded(self, file: File) -> Iterator[tuple[list[Mark], bytes]]:
        """Blocks, up to the first member that cannot be made again, if any can."""
        marks: list[Mark] = []
        data, member, setting, begun = bytearray(), None, 0, self._channel.position
        size, total = self._block_size(blocks.MOST), 0
        for part in members.expand(file.read):
            if part.member not in (None, member):
                assert part.member is not None
                member = part.member
                if not (setting := members.setting_of(file.read, member, setting)):
                    break
            if len(data) + len(part.data) > size or len(marks) == blocks.MOST_MARKS:
                if member is None and len(data) > HISTORY:
                    return  # a zip of stored files, which the other transforms can see into
                if member is not None:
                    yield marks, bytes(data)
                    total += len(data)
                    ratio = max(0.02, (self._channel.position - begun) / max(total, 1))
                    size = min(int(self._block_size(blocks.MOST) / ratio), blocks.MOST // 2)
                    marks, data = [], bytearray()
            mark = Mark(len(part.data), 0 if part.member is None else setting, part.last)
            if marks and marks[-1][1:] == (mark.setting, False):
                mark = mark._replace(size=mark.size + marks.pop().size)
            marks.append(mark)
            data += part.data
        if any(mark.setting for mark in marks) or (total and marks):
            yield marks, bytes(data)

    def _plain_size(self, data: bytes, prefix: bytes, rate: float) -> float:
        """From a quick pass over it all, and what the real level gains on a sample."""
        quick = "zstd" if "zstd" in self._codecs else "zlib"
        size = len(compression.compressor(quick, 3, len(data), prefix)(data, True))
        real = compression.choose(self._codecs, size / len(data), rate, bulk=True)
        sample = data[:_SAMPLE]
        slow, fast = (
            len(compression.compressor(*each, len(sample))(sample, True))
            for each in (real, (quick, 3))
        )
        return size * slow / fast

    def _block_size(self, left: int) -> int:
        """A cut loses the block in flight, so they are small until much has got through."""
        size = min(max(_LEAST_BLOCK, self._channel.position // 2), _USUAL_BLOCK) // 8 * 8
        return left if left < size + _LEAST_BLOCK // 2 else size

    def _begin(self, codec: str, span: Span) -> None:
        self._packer.flush()
        self._channel.send(Pack(codec, span), more=True)

    def _send(self, packed: bytes, size: int) -> None:
        self._channel.send_data(packed)
        self._sent(size)


def _reader(source: Content, size: int) -> Read:
    """A result may have grown since it was listed."""

    def read(start: int, most: int) -> bytes:
        end = max(start, min(start + most, size))
        if isinstance(source, int):
            return content.read_at(source, start, end - start)
        return source[start:end]

    return read


def _fresh_stretches(file: File) -> list[tuple[int, int]]:
    """Those that would cross the plain way, since the base does not have them as they are."""
    if not file.read_old:
        return [(0, file.size)]

    def cut(read: Read, size: int) -> Iterator[chunks.Chunk]:
        return chunks.cut((read(at, PIECE) for at in range(0, size, PIECE)), file.old_size)

    runs = chunks.match(cut(file.read, file.size), cut(file.read_old, file.old_size), 0, 0)
    return [(run.start, run.start + run.size) for run in runs if run.fresh]


def _size_before(stretches: list[tuple[int, int]], end: int) -> int:
    return sum(min(stop, end) - start for start, stop in stretches if start < end)
