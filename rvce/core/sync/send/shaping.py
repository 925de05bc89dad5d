"""The quick look that decides whether the transforms, which travel on first use, get a try."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from rvce.core.sync import content
from rvce.core.sync.packs import Meter, Packer, Piece
from rvce.core.wire import compression
from rvce.core.wire.channel import Channel

if TYPE_CHECKING:
    from rvce.core.sync.transforms.sending import Content, File, Transformer

SHORTEST, WORTH_A_PART = 16 << 10, 128 << 10  # a file, and the cost of all such in a round
FASTEST = 4e6  # bytes a second, past which the link is faster than any transform
_LETTERS = bytes(range(65, 123))


class ShapingPacker(Packer):
    """A packer that first offers the transforms each piece that looks like numbers."""

    def __init__(
        self, channel: Channel, codecs: tuple[str, ...], meter: Meter, check: Callable[[], None]
    ) -> None:
        super().__init__(channel, codecs, meter, check)
        channel.refused.clear()
        self._current: tuple[int, Content, Content | None, int] | None = None
        self._transformer: Transformer | None = None
        self._file: File | None = None
        self._seen = 0.0  # bytes on the link that a transform might have shrunk

    def turn_to(
        self, ref: int, new: Content, old: Content | None, transform: bool, size: int = 0
    ) -> bool:
        """Say whose pieces come next. True if it is a gzip or zip file that is worth inflating."""
        size = size if isinstance(new, int) else len(new)
        self._current, self._file = None, None
        if not transform or size < SHORTEST:
            return False
        self._current = (ref, new, old, size)
        start = content.read_at(new, 0, 4) if isinstance(new, int) else new
        return start.startswith((b"\x1f\x8b\x08", b"PK\3\4")) and self._pays(size)

    def inflate(self, start: int) -> int:
        """Send the current file by its members. Says where the plain way must take over."""
        transformer, file = self._load()
        return transformer.inflate(file, start)

    def add(self, piece: Piece, old: Sequence[Piece] = (), compress: bool = True) -> None:
        if piece.ref in self._channel.refused:
            return
        if self._current and (ratio := self._numeric_ratio(piece.data, old)):
            transformer, file = self._load()
            if transformer.offer(file, piece, old, ratio):
                return
        super().add(piece, old, compress)

    def _numeric_ratio(self, data: bytes, old: Sequence[Piece]) -> float:
        """How it compresses as it is; 0 for words, noise, and what is much like its old version."""
        if len(data) < SHORTEST or self._channel.rate(ask=False, wary=True) > FASTEST:
            return 0
        sample = data[len(data) // 4 :][: 32 << 10].replace(b"  ", b"")
        if b"\0" not in sample and len(sample.translate(None, _LETTERS)) < 0.65 * len(sample):
            return 0
        planes = b"".join(sample[place::8] for place in range(8))
        if compression.ratio(self._codecs, planes, b"") >= 0.99:
            return 0
        ratio = compression.ratio(self._codecs, data, old[0].data if old else b"")
        return ratio if ratio > 0.05 and self._pays(ratio * len(data)) else 0

    def _pays(self, size: float) -> bool:
        self._seen += size
        return self._seen > WORTH_A_PART and self._channel.rate(wary=True) < FASTEST

    def _load(self) -> tuple[Transformer, File]:
        from rvce.core.sync.transforms.sending import File, Transformer

        assert self._current
        self._file = self._file or File(*self._current)
        self._transformer = self._transformer or Transformer(
            self._channel, self._codecs, self, self._sent
        )
        return self._transformer, self._file
