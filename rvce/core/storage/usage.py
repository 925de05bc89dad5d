"""How much room things take, and what has been kept aside long enough, for `server clean`."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path


def size_of(*paths: Path) -> int:
    """Of files and folders together. A file with several names counts once."""
    sizes = {}
    for path in paths:
        files = [os.path.join(top, name) for top, _, names in os.walk(path) for name in names]
        for file in files if path.is_dir() else [str(path)]:
            with contextlib.suppress(OSError):
                status = os.lstat(file)
                sizes[status.st_dev, status.st_ino] = status.st_size
    return sum(sizes.values())


def displaced_before(state: Path, cutoff: float) -> list[Path]:
    """What a tree's `.rvce` folder was given to keep aside before that time."""
    return sorted(path for path in state.glob("displaced/*") if path.lstat().st_mtime <= cutoff)
