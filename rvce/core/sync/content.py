"""Reading and naming a file's content, without reading its holes.

A file of up to one block is named by the hash of its bytes, and a longer one by the hash of its
blocks' hashes. So a block of zeros costs nothing to name, to send or to store.
"""

from __future__ import annotations

import errno
import hashlib
import os
from collections.abc import Iterable, Iterator

from rvce.core.storage import durable
from rvce.core.sync.manifest import DIGEST_SIZE, size_of, tail_of

BLOCK = 1 << 20
PIECE = 512 << 10  # the most that is compressed against old bytes at once; a larger file is large
ZEROS = bytes(BLOCK)
# Non-blocking, in case a FIFO has taken the file's place.
READ = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | durable.BINARY


def _seek_and_read(descriptor: int, size: int, start: int, /) -> bytes:
    os.lseek(descriptor, start, os.SEEK_SET)
    return os.read(descriptor, size)


_pread = os.pread if hasattr(os, "pread") else _seek_and_read


def read_at(descriptor: int, start: int, size: int) -> bytes:
    """Short only at the end of the file."""
    data = _pread(descriptor, size, start)
    while len(data) < size and (more := _pread(descriptor, size - len(data), start + len(data))):
        data += more
    return data


def blocks(descriptor: int, size: int, start: int = 0) -> Iterator[bytes]:
    """The bytes from `start` to `size`, cut at multiples of BLOCK. A hole is ZEROS itself."""
    data_at = 0
    while start < size:
        length = min(BLOCK - start % BLOCK, size - start)
        if length == BLOCK and data_at < start + BLOCK:
            data_at = _next_data(descriptor, start)
        block = ZEROS if data_at >= start + BLOCK else read_at(descriptor, start, length)
        if not block:
            return
        yield ZEROS if block == ZEROS else block
        start += len(block)


def digest(pieces: Iterable[bytes], size: int) -> bytes:
    """`pieces` are as `blocks` gives them."""
    if size <= BLOCK:
        return small_digest(b"".join(pieces))
    whole, of_zeros = hashlib.sha256(b"B"), b""
    for block in pieces:
        if block is ZEROS:
            of_zeros = of_zeros or hashlib.sha256(block).digest()
        whole.update(of_zeros if block is ZEROS else hashlib.sha256(block).digest())
    return whole.digest()[:DIGEST_SIZE]


def small_digest(data: bytes) -> bytes:
    return hashlib.sha256(b"F" + data).digest()[:DIGEST_SIZE]


def file_digest(descriptor: int, size: int) -> bytes:
    if size <= BLOCK:
        return small_digest(read_at(descriptor, 0, size))
    return digest(blocks(descriptor, size), size)


def read_small(path: bytes, row: bytes) -> bytes | None:
    """The content that the entry `row` names, if the file still starts with it."""
    try:
        descriptor = os.open(path, READ)
        try:
            data = read_at(descriptor, 0, size_of(row))
        finally:
            os.close(descriptor)
    except OSError:
        return None
    return data if small_digest(data) == tail_of(row) else None


def copy(source: int, target: int, size: int) -> bytes:
    """Copy into an empty file, keeping holes, and return the digest of what was copied."""

    def copied() -> Iterator[bytes]:
        for block in blocks(source, size):
            if block is ZEROS:
                os.ftruncate(target, os.lseek(target, BLOCK, os.SEEK_CUR))
            else:
                durable.write_all(target, block)
            yield block

    return digest(copied(), size)


def _next_data(descriptor: int, start: int) -> int:
    try:
        return os.lseek(descriptor, start, os.SEEK_DATA)
    except AttributeError:
        return start
    except OSError as error:
        return os.fstat(descriptor).st_size if error.errno == errno.ENXIO else start
