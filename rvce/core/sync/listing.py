"""A change to a manifest, as it crosses the link. Reading trusts nothing. No I/O.

Like things go together so that they compress: counts, then names, then modes and sizes, then link
targets, all deflated; then the digests, which would not shrink. What a renamed folder explains
is left out, and so is a removed folder's content.
"""

from __future__ import annotations

import stat
import zlib

from rvce.core import limits
from rvce.core.errors import LimitError, ProtocolError
from rvce.core.sync import manifest
from rvce.core.sync.manifest import DIGEST_SIZE, Change, Rows
from rvce.core.text import printable

MOST_BYTES = 512 << 20


def write(change: Change) -> bytes:
    if not change.puts and not change.removes:
        return b""
    base, moved = change.base, change.moved
    puts = [p for p in change.changed if p not in moved or base[moved[p]] != change.puts[p]]
    drops = [path for path in moved if path not in change.puts]
    gone = set(change.removes)
    removes = [path for path in change.removes if manifest.parent(path) not in gone]
    rows = [change.puts[path] for path in puts]
    fields = [
        b"%d %d %d %d" % (len(change.moves), len(removes), len(drops), len(puts)),
        *(path for move in change.moves for path in move),
        *removes,
        *drops,
        *puts,
        *(b"%o %d" % (manifest.mode_of(row), manifest.size_of(row)) for row in rows),
        *(manifest.tail_of(row) for row in rows if stat.S_ISLNK(manifest.mode_of(row))),
    ]
    deflate = zlib.compressobj(6, wbits=-15)
    text = deflate.compress(b"\0".join(fields)) + deflate.flush()
    return text + b"".join(manifest.tail_of(row) for row in rows if manifest.is_file(row))


def read(data: bytes, base: Rows) -> Change:
    if not data:
        return Change(base, {}, [])
    try:
        change = _parse(data, base)
    except (ValueError, IndexError, KeyError, zlib.error):
        raise ProtocolError("the other end sent a damaged list of files") from None
    for path in change.puts:
        fault = manifest.path_fault(path)
        above = manifest.parent(path)
        if not fault and above and not manifest.is_folder(change.target.get(above)):
            fault = "is not inside a folder"
        if fault:
            raise ProtocolError(f"the other end named {printable(path[:200])}, which {fault}")
    return change


def _parse(data: bytes, base: Rows) -> Change:
    inflate = zlib.decompressobj(-15)
    # Names are far from pure repetition, so a greater ratio than this is a bomb.
    text = inflate.decompress(data, min(MOST_BYTES, (1 << 20) + 300 * len(data)))
    if not inflate.eof:
        raise ValueError
    if text.count(b"\0") > 4 * limits.ENTRIES:
        raise LimitError(f"the other end listed more than {limits.ENTRIES:,} entries")
    fields = text.split(b"\0")
    moves, removes, drops, puts = map(int, fields[0].split())
    parts, position = [], 1
    for count in (2 * moves, removes, drops, puts, puts):
        parts.append(fields[position : position + count])
        position += count
        if len(parts[-1]) != count:
            raise ValueError
    renames = tuple(zip(parts[0][::2], parts[0][1::2]))
    gone = _with_contents(parts[1], base)
    rows = {new: base[old] for new, old in manifest.moved_paths(gone, renames).items()}
    for path in parts[2]:
        del rows[path]
    rows.update(zip(parts[3], _entries(parts[4], fields[position:], inflate.unused_data)))
    if not rows.keys().isdisjoint(gone):
        raise ValueError
    return Change(base, rows, gone, renames)


def _with_contents(tops: list[bytes], base: Rows) -> list[bytes]:
    folders = {path for path in tops if manifest.is_folder(base[path])}
    inside = (p for p in base if not folders.isdisjoint(manifest.ancestors(p))) if folders else ()
    return sorted({*tops, *inside})


def _entries(heads: list[bytes], links: list[bytes], digests: bytes) -> list[bytes]:
    rows, used = [], 0
    links.reverse()
    for head in heads:
        octal, decimal = head.split()
        mode, size = int(octal, 8), int(decimal)
        if mode & ~0o171777 or not 0 <= size <= limits.FILE_BYTES:
            raise ValueError
        if stat.S_ISREG(mode):
            row = manifest.entry(mode, size, digests[used : used + DIGEST_SIZE])
            rows.append(manifest.yielding(row) if mode & stat.S_ISVTX else row)
            used += DIGEST_SIZE
        elif stat.S_ISDIR(mode):
            rows.append(manifest.entry(mode))
        elif stat.S_ISLNK(mode) and 0 < len(links[-1]) <= limits.PATH_BYTES:
            rows.append(manifest.link_entry(links.pop()))
        else:
            raise ValueError
    if used != len(digests):
        raise ValueError
    return rows
