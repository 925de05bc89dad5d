"""A journal that several processes write at once, each to a segment of its own."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Generic

from rvce.core.storage import durable
from rvce.core.storage.journal import R, append, read

_WRITER = os.urandom(4).hex()  # with the pid, which tells forked children apart


class Journal(Generic[R]):
    """Segments in `folder` named `<name>.<writer>`, merged by each record's time, `at`."""

    def __init__(self, folder: Path, name: str, types: Iterable[type[R]]) -> None:
        self._folder, self._prefix, self._types = folder, f"{name}.", tuple(types)

    def append(self, *entries: R, flush: bool = True) -> None:
        segment = self._folder / f"{self._prefix}{_WRITER}-{os.getpid()}"
        append(segment, *entries, flush=flush)

    def read(self) -> list[R]:
        names = sorted(n for n in durable.names_in(self._folder) if n.startswith(self._prefix))
        merged = [record for name in names for record in read(self._folder / name, self._types)]
        return sorted(merged, key=operator.attrgetter("at"))
