"""A new file often starts as a copy of its neighbour, so it is compressed against a few. No I/O.

Only a workspace is sure to still have what it was sent, so results do not travel this way.
"""

from __future__ import annotations

import posixpath
from collections import defaultdict

from rvce.core.sync import manifest
from rvce.core.sync.content import PIECE
from rvce.core.sync.manifest import Change
from rvce.core.sync.send.upload import Want

_WORTH_IT = 1000  # a smaller file would save less than it costs to name similar ones
_TIMES = 8  # a file gets similar ones of up to this many times its size


def add_similar(change: Change, wants: list[Want]) -> list[Want]:
    """For each new file, name unchanged ones of its folder and suffix, nearest in size first."""
    sizes, total = {}, 0
    for want in wants:
        if want.delta and change.origin(want.path) not in change.base:
            sizes[want.path] = manifest.size_of(change.puts[want.path])
            total += sizes[want.path]
            if total > PIECE:  # much new content is its own best guide
                return wants
    new = [path for path, size in sizes.items() if size >= _WORTH_IT]
    if not new:
        return wants
    families = _families(change, new, absent={want.path for want in wants})
    similar: dict[bytes, list[bytes]] = defaultdict(list)
    share = min(_TIMES, 2 * PIECE / total)
    for path in new:
        family, room = families[_family(path)], share * sizes[path]
        for _, other in sorted((abs(size - sizes[path]), other) for other, size in family.items()):
            if family[other] > room:
                break
            room -= family.pop(other)  # a pack can name a file only once
            similar[path].append(other)
    return [want._replace(similar=tuple(similar[want.path])) for want in wants]


def _families(
    change: Change, new: list[bytes], absent: set[bytes]
) -> dict[bytes, dict[bytes, int]]:
    families: dict[bytes, dict[bytes, int]] = {_family(path): {} for path in new}
    folders = tuple({manifest.parent(path) for path in new})
    for path in (path for path in change.base if path.startswith(folders)):
        row, family = change.target.get(path), families.get(_family(path))
        unchanged = path not in change.puts and path not in absent
        if family is not None and unchanged and row and manifest.is_file(row):
            family[path] = manifest.size_of(row)
    return families


def _family(path: bytes) -> bytes:
    return manifest.join(manifest.parent(path), b"*" + posixpath.splitext(path)[1])
