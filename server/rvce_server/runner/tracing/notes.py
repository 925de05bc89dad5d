"""Warnings about the recording, left in the trace's folder for the replay to show."""

from __future__ import annotations

import contextlib
import time
from pathlib import Path

from rvce.core.storage.records import Record
from rvce.core.storage.segments import Journal


class _Warning(Record, kind="warning"):
    at: float
    text: str


def warn(folder: Path, text: str) -> None:
    with contextlib.suppress(OSError):
        Journal(folder, "warnings", [_Warning]).append(_Warning(time.time(), text), flush=False)


def read_warnings(folder: Path) -> tuple[str, ...]:
    found = Journal(folder, "warnings", [_Warning]).read()
    return tuple(dict.fromkeys(warning.text for warning in found))
