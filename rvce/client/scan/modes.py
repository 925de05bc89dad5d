"""Modes for a tree on Windows, whose files have none. The far end takes its umask from them."""

from __future__ import annotations

import contextlib
import stat
from pathlib import Path

from rvce.client.scan import git_index
from rvce.core.log import suppressed
from rvce.core.sync import manifest
from rvce.core.sync.scan import Source
from rvce.core.sync.table import Table

_PLAIN, _EXECUTABLE = 0o664, 0o775


class Modes:
    """A file is executable if git's index says so, or if it starts with `#!`."""

    def __init__(self, sync: Path) -> None:
        self._heads = Table(sync / "heads", flush=False)  # each content's first bytes, by digest

    def supply(self, source: Source) -> None:
        marked, known = git_index.executables(source.root), self._heads.refresh().rows
        heads: manifest.Rows = {}
        for path, row in source.rows.items():
            if manifest.is_folder(row):
                source.rows[path] = manifest.entry(stat.S_IFDIR | _EXECUTABLE)
            elif manifest.is_file(row):
                digest = manifest.tail_of(row)
                heads[digest] = known[digest] if digest in known else _head(source, path)
                runs = source.key(path) in marked or heads[digest] == b"#!"
                mode = stat.S_IFREG | (_EXECUTABLE if runs else _PLAIN)
                source.rows[path] = manifest.entry(mode, manifest.size_of(row), digest)

        new = {digest: head for digest, head in heads.items() if head and digest not in known}
        with suppressed("noting which files are scripts", OSError):
            self._heads.update(new, list(known.keys() - heads.keys()))


def _head(source: Source, path: bytes) -> bytes:
    with contextlib.suppress(OSError), open(source.locate(path), "rb", buffering=0) as file:
        return file.read(2)
    return b""  # the sync reports it
