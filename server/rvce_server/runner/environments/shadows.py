"""Finding the packages that PYTHONPATH hides. Python looks there before it does in a venv."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from rvce.core.text import printable, some


def warnings(python_path: str, installed: Path, projects: Sequence[str]) -> Iterator[str]:
    """`installed` is a `site-packages`. The job's own folder cannot hide its `projects`."""
    for entry in filter(None, dict.fromkeys(python_path.split(os.pathsep))):
        folders = [installed]
        if not Path(entry).resolve().is_relative_to(os.getcwd()):
            folders += (Path(project, below) for project in projects for below in ("", "src"))
        theirs = _modules(Path(entry)) - {"setup", "conftest", "test", "tests"}
        if hidden := sorted({name for it in folders for name in _modules(it) & theirs}):
            yield (
                f"{some(hidden)} will be imported from {printable(entry)}, which is in PYTHONPATH, "
                "and not from [python]. If that is not meant, end [setup] with `unset PYTHONPATH`"
            )


def _modules(folder: Path) -> set[str]:
    """A folder with no `__init__.py` hides nothing."""
    with contextlib.suppress(OSError):
        return {
            name.partition(".")[0]
            for name in os.listdir(folder)
            if name.endswith((".py", ".so")) or os.path.exists(folder / name / "__init__.py")
        }
    return set()
