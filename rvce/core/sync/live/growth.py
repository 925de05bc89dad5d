"""The digest of a file that is being appended to, at a cost that follows what was added."""

from __future__ import annotations

import hashlib

from rvce.core.sync import content
from rvce.core.sync.content import BLOCK
from rvce.core.sync.manifest import DIGEST_SIZE


class Growth:
    """The first `size` bytes of a file, as `content.digest` names them. It never changes."""

    def __init__(self, hashes: bytes = b"", rest: bytes = b"") -> None:
        self.hashes, self._rest = hashes, rest  # of all the blocks but the last, and that one
        self.size = len(hashes) // 32 * BLOCK + len(rest)

    @classmethod
    def of(cls, descriptor: int, size: int, known: bytes = b"") -> Growth:
        """`known` is the `hashes` of an earlier one, whose blocks are taken to be the same."""
        growth = cls(known[: max(0, size - 1) // BLOCK * 32])
        for block in content.blocks(descriptor, size, growth.size):
            growth = growth.plus(block)
        return growth

    @property
    def digest(self) -> bytes:
        if not self.hashes:
            return content.small_digest(self._rest)
        return hashlib.sha256(b"B" + self.hashes + _hash(self._rest)).digest()[:DIGEST_SIZE]

    def plus(self, data: bytes) -> Growth:
        hashes, rest = self.hashes, self._rest + data
        while len(rest) > BLOCK:
            hashes, rest = hashes + _hash(rest[:BLOCK]), rest[BLOCK:]
        return Growth(hashes, rest)


def has_same_head(descriptor: int, hashes: bytes) -> bool:
    """Formats that count their records do so in a header, so the first block is worth a look."""
    return not hashes or hashes.startswith(_hash(content.read_at(descriptor, 0, BLOCK)))


def _hash(block: bytes) -> bytes:
    return hashlib.sha256(block).digest()
