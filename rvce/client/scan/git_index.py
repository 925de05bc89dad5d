"""Which files git's index marks as executable, by gitformat-index(5).

It is read here because many Windows machines have git only inside an editor or a desktop client.
"""

from __future__ import annotations

import os
import posixpath
import re
import struct
from collections.abc import Iterator
from pathlib import Path

from rvce.client.scan import git
from rvce.core.log import suppressed

_EXECUTABLE, _SUBMODULE = 0o100755, 0o160000
_MODE_AT, _HASH_AT = 24, 40
_EXTENDED = 0x40  # in the first byte of an entry's flags: two more follow


def executables(folder: bytes) -> set[bytes]:
    """Those under `folder`, relative to it, in submodules too."""
    top, inside = git.checkout_of(folder), folder.rstrip(b"/") + b"/"
    found = _in_checkout(top) if top else ()
    return {path.removeprefix(inside) for path in found if path.startswith(inside)}


def _in_checkout(top: bytes) -> Iterator[bytes]:
    with suppressed("reading git's index", OSError, ValueError, IndexError, struct.error):
        own = Path(os.fsdecode(top), ".git")
        if own.is_file():  # a worktree or a submodule
            own = own.parent / os.fsdecode(own.read_bytes().removeprefix(b"gitdir:").strip())
        settings = own.parents[1] / "config" if (own / "commondir").exists() else own / "config"
        is_sha256 = re.search(rb"(?i)objectformat\s*=\s*sha256", settings.read_bytes())
        for index in (own / "index", *own.glob("sharedindex.*")):
            for name, mode in _entries(index.read_bytes(), 32 if is_sha256 else 20):
                if mode == _EXECUTABLE:
                    yield posixpath.join(top, name)
                elif mode == _SUBMODULE and name:
                    yield from _in_checkout(posixpath.join(top, name))


def _entries(index: bytes, hash_size: int) -> Iterator[tuple[bytes, int]]:
    version, count = struct.unpack_from(">II", index, 4)
    start, name = 12, b""
    for _ in range(count):
        flags = start + _HASH_AT + hash_size
        at, kept = flags + (4 if index[flags] & _EXTENDED else 2), 0
        if version == 4:  # a name begins with how much to cut from the end of the one before
            cut = index[at] & 0x7F
            while index[at] & 0x80:
                at += 1
                cut = (cut + 1) << 7 | index[at] & 0x7F
            at, kept = at + 1, len(name) - cut
        end = index.index(b"\0", at)
        name = name[:kept] + index[at:end]
        yield name, struct.unpack_from(">I", index, start + _MODE_AT)[0]
        start = end + 1 if version == 4 else start + (end - start) // 8 * 8 + 8
