"""Manifests, and the changes between them. No I/O.

A manifest maps each path (bytes, with `/` between names) to an entry: mode, size, and then a
file's digest or a link's target. Entries are packed, because there may be millions. A manifest's
digest is the sum of its rows' hashes, so a change costs only the rows that it touches.
"""

from __future__ import annotations

import functools
import hashlib
import stat
import struct
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator

from rvce.core import limits
from rvce.core.errors import ProtocolError
from rvce.core.storage.records import Frozen

Rows = dict[bytes, bytes]
Moves = tuple[tuple[bytes, bytes], ...]

DIGEST_SIZE = 16
_TAG_SIZE = 9  # of a manifest's digest, which every run sends five times
EMPTY = b""  # the digest of a manifest with no rows
STATE = b".rvce"
_HEAD = struct.Struct(">HQ")
_YIELDS = stat.S_ISVTX >> 8  # in the first byte, where the sticky bit would be


def entry(mode: int, size: int = 0, tail: bytes = b"") -> bytes:
    """Setuid, setgid and sticky bits never travel."""
    return _HEAD.pack(mode & 0o170777, size) + tail


def link_entry(target: bytes) -> bytes:
    return entry(stat.S_IFLNK | 0o777, 0, target)


def yielding(row: bytes) -> bytes:
    """A file's entry, marked as no news: whatever else the receiver has made there stands."""
    return bytes([row[0] | _YIELDS]) + row[1:]


def yields(row: bytes) -> bool:
    return bool(row[0] & _YIELDS)


def unmarked(row: bytes) -> bytes:
    """Without the mark that `yielding` gives."""
    return bytes([row[0] & ~_YIELDS]) + row[1:] if row[0] & _YIELDS else row


def without(row: bytes, permissions: int) -> bytes:
    return (mode_of(row) & ~permissions).to_bytes(2, "big") + row[2:]


def mode_of(row: bytes) -> int:
    return row[0] << 8 | row[1]


def size_of(row: bytes) -> int:
    size: int = _HEAD.unpack_from(row)[1]
    return size


def tail_of(row: bytes) -> bytes:
    """A file's digest, or a link's target."""
    return row[10:]


def is_file(row: bytes | None) -> bool:
    """False too for no row, and for the empty one that stands for a removal."""
    return row[0] >> 4 == stat.S_IFREG >> 12 if row else False


def is_folder(row: bytes | None) -> bool:
    return row[0] >> 4 == stat.S_IFDIR >> 12 if row else False


def same_content(one: bytes, other: bytes | None) -> bool:
    """Equal but for permissions."""
    return other is not None and one[0] >> 4 == other[0] >> 4 and one[2:] == other[2:]


def tally(rows: Iterable[bytes]) -> tuple[int, int]:
    """How many are files or links, and their whole size. An empty row is a removal."""
    placed = [row for row in rows if row and not is_folder(row)]
    return len(placed), sum(map(size_of, placed))


def parent(path: bytes) -> bytes:
    return path.rpartition(b"/")[0]


def ancestors(path: bytes) -> Iterator[bytes]:
    """Nearest first, without the root."""
    while path := parent(path):
        yield path


def join(folder: bytes, name: bytes) -> bytes:
    return folder + b"/" + name if folder and name else folder or name


def within(path: bytes, folder: bytes) -> bool:
    return not folder or path == folder or path.startswith(folder + b"/")


def path_fault(path: bytes) -> str | None:
    """Why `path` may not be in a manifest."""
    names = path.split(b"/")
    if len(path) > limits.PATH_BYTES or len(names) > limits.PATH_DEPTH:
        return f"passes the limit of {limits.PATH_DEPTH} levels or {limits.PATH_BYTES} bytes"
    if b"" in names or b"." in names or b".." in names or b"\0" in path:
        return "is not a plain path inside the tree"
    if names[0].lower() == STATE:
        return "is rvce's own folder"
    return None


class Change(Frozen):
    """What turns `base` into another manifest. `moves` are folders that seem to have been renamed.

    A file's reference number is its place among the sorted `puts`. Higher numbers count on
    through the whole sorted target, for files that did not change but are missing.
    """

    base: Rows
    puts: Rows
    removes: list[bytes]
    moves: Moves = ()

    @classmethod
    def between(cls, base: Rows, target: Rows) -> Change:
        puts = {path: row for path, row in target.items() if base.get(path) != row}
        all_stay = len(base) + sum(path not in base for path in puts) == len(target)
        removes = [] if all_stay else sorted(base.keys() - target.keys())
        return cls(base, puts, removes, _find_moves(base, target, puts, removes))

    def digest_after(self, before: bytes) -> bytes:
        old = ((path, self.base[path]) for path in (*self.puts, *self.removes) if path in self.base)
        total = int.from_bytes(before, "big") + _sum(self.puts.items()) - _sum(old)
        total %= 1 << 8 * _TAG_SIZE
        return total.to_bytes(_TAG_SIZE, "big") if total else EMPTY

    @functools.cached_property
    def target(self) -> Rows:
        target = {**self.base, **self.puts}
        for path in self.removes:
            del target[path]
        return target

    @functools.cached_property
    def moved(self) -> dict[bytes, bytes]:
        """The old path of everything under a renamed folder, by its new path."""
        return moved_paths(self.removes, self.moves)

    def origin(self, path: bytes) -> bytes:
        """Where the old version of `path` is."""
        return self.moved.get(path, path)

    @functools.cached_property
    def changed(self) -> list[bytes]:
        return sorted(self.puts)

    def file_at(self, ref: int) -> bytes:
        """The path for a number that the other end gave."""
        if 0 <= ref < len(self.changed):
            path, rows = self.changed[ref], self.puts
        elif 0 <= ref - len(self.changed) < len(self.target):
            path, rows = self._everything[ref - len(self.changed)], self.target
        else:
            path, rows = b"", {}
        if not is_file(rows.get(path)):
            raise ProtocolError("the other end referred to a file that is not in the manifest")
        return path

    def refs_of(self, paths: Iterable[bytes]) -> list[int]:
        return [
            bisect_left(self.changed, path)
            if path in self.puts
            else len(self.changed) + bisect_left(self._everything, path)
            for path in paths
        ]

    @functools.cached_property
    def _everything(self) -> list[bytes]:
        return sorted(self.target)


def moved_paths(paths: Iterable[bytes], moves: Moves) -> dict[bytes, bytes]:
    renamed, moved = dict(moves), {}
    for path in paths if moves else ():
        for folder in (path, *ancestors(path)):
            if folder in renamed:
                moved[renamed[folder] + path[len(folder) :]] = path
                break
    return moved


def _sum(rows: Iterable[tuple[bytes, bytes]]) -> int:
    sha256, number = hashlib.sha256, int.from_bytes
    return sum(number(sha256(path + b"\0" + row).digest(), "big") for path, row in rows)


def _find_moves(base: Rows, target: Rows, puts: Rows, removes: list[bytes]) -> Moves:
    """Each new file votes for the rename that would explain it. Only bytes depend on the result."""
    gone: dict[object, bytes] = {}
    for path in removes:
        if is_file(base[path]):
            name = path.rpartition(b"/")[2]
            gone[name] = gone[name, base[path]] = path
    votes: Counter[tuple[bytes, bytes]] = Counter()
    for path, row in puts.items() if gone else ():
        name = path.rpartition(b"/")[2]
        old = gone.get((name, row)) or gone.get(name)
        if old and path not in base:
            move = (old, path)
            for above in zip(ancestors(old), ancestors(path)):
                if above[0] in target or above[1] in base:
                    break
                if move[0].rpartition(b"/")[2] != move[1].rpartition(b"/")[2]:
                    break
                move = above
            votes[move] += 1
    moves: dict[bytes, bytes] = {}
    taken = set()
    for (old, new), _ in votes.most_common():
        if old not in moves and new not in taken:
            moves[old] = new
            taken.add(new)
    return tuple(sorted(moves.items()))
