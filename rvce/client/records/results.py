"""Whose each folder under `results/` is. A folder stays its job's for ever."""

from __future__ import annotations

import itertools
import os
import re
from pathlib import Path

from rvce.core.storage import durable
from rvce.core.storage.lock import Lock
from rvce.core.sync.table import Table

_ARCHIVE_ONLY = b" archive"
_TASK = re.compile(rb"_\d+$")


class ResultFolders:
    """The folders under `results/`, with the token of the job that owns each.

    A job's *name* there is its number if that is free. A task's is that with `_INDEX` added.
    A name is given as a pattern, with `{}` for the number, while that is yet to come.
    """

    def __init__(self, folder: Path) -> None:
        self._results = folder / "results"
        self._path = folder / ".rvce" / "result-folders"
        self._table = Table(self._path, flush=True)

    def choose(self, token: str, host: str, number: str, may_exist: bool = False) -> str:
        """The job's pattern. A folder that is nobody's is left alone, unless it `may_exist`."""
        owners = self._table.refresh().rows
        for name, owner in owners.items():
            if _token(owner) == token.encode():
                return name.decode()
        there = {_TASK.sub(b"", name) for name in self._names_on_disk()}
        prefix = re.sub(r"[^A-Za-z0-9.@-]", "-", host).lstrip(".-")[:100]
        further = (f"{prefix}-{{}}-{count}" for count in itertools.count(2))

        def is_free(pattern: str) -> bool:
            name = pattern.replace("{}", number).encode()
            return name not in owners and (name not in there or (may_exist and pattern == "{}"))

        return next(filter(is_free, itertools.chain(["{}", f"{prefix}-{{}}"], further)))

    def claim(self, token: str, host: str, number: str, may_exist: bool, whole: bool) -> str:
        """`choose`, for good. Unless the folder is the job's `whole`, only its archive is."""
        with Lock(durable.private_folder(self._path.parent) / "result-folders.choosing"):
            pattern = self.choose(token, host, number, may_exist)
            name = pattern.replace("{}", number).encode()
            owner = token.encode() + _ARCHIVE_ONLY * (not whole)
            if self._table.rows.get(name) not in (owner, token.encode()):
                self._table.update({name: owner})
        return pattern

    def owner(self, path: bytes) -> str | None:
        """The token of the job whose results are in the folder that `path` is, or lies in."""
        top, _, rest = path.partition(b"/")
        if top != b"results" or not rest:
            return None
        owner = self._table.rows.get(_TASK.sub(b"", rest.partition(b"/")[0]))
        return owner.decode() if owner and not owner.endswith(_ARCHIVE_ONLY) else None

    def refresh(self) -> ResultFolders:
        self._table.refresh()
        return self

    def _names_on_disk(self) -> list[bytes]:
        return os.listdir(os.fsencode(self._results)) if self._results.is_dir() else []


def _token(owner: bytes) -> bytes:
    return owner.removesuffix(_ARCHIVE_ONLY)
