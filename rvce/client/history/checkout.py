"""Writing out the files and the description that a job was submitted with."""

from __future__ import annotations

import os
from pathlib import Path

from rvce.client.folder import DEFAULT_FILE
from rvce.client.history.submissions import Submission
from rvce.core.errors import FileError, UsageError
from rvce.core.sync import manifest
from rvce.core.text import printable, size_text, some


class IncompleteError(FileError):
    """A checkout has all but the `missing` files."""

    missing: tuple[str, ...] = ()


def write(job: Submission, folder: Path) -> None:
    """Into a new or empty folder. What can be written is, even if the rest is an error."""
    if os.path.lexists(folder) and not (folder.is_dir() and not any(folder.iterdir())):
        raise UsageError(f"{printable(str(folder))} is not an empty folder; name a new one")
    folder.mkdir(parents=True, exist_ok=True)
    missing, links = [], {}
    for path, row in sorted(job.rows.items()):
        target, mode = folder / os.fsdecode(path), manifest.mode_of(row) & 0o777
        if manifest.is_folder(row):
            target.mkdir(mode | 0o700)
        elif not manifest.is_file(row):
            links[target] = os.fsdecode(manifest.tail_of(row))
        elif job.copy_out(path, target):
            target.chmod(mode)
        else:
            missing.append(path)
    for target, text in links.items():
        target.symlink_to(text)
    for name, text in _texts(job).items():
        if not os.path.lexists(folder / name):
            (folder / name).write_bytes(os.fsencode(text))
    if missing:
        raise _incomplete(job, missing)


def _texts(job: Submission) -> dict[str, str]:
    """The description, and any batch script, by name. They count only where they were not sent."""
    spec, name = job.plan.spec, Path(job.plan.script_file).name
    texts = {
        Path(spec.description).name or DEFAULT_FILE: job.plan.text,
        name or "script": spec.script,
    }
    return {name: text for name, text in texts.items() if text}


def _incomplete(job: Submission, missing: list[bytes]) -> IncompleteError:
    rows = ((printable(path), job.rows[path]) for path in missing)
    named = [
        f"{name} ({size_text(manifest.size_of(row))}, {manifest.tail_of(row).hex()})"
        for name, row in rows
    ]
    error = IncompleteError(
        f"wrote all the files of {job.title} but {some(named, 20)}: there was no room to keep a "
        "copy, and the folder no longer has that content"
    )
    error.missing = tuple(map(os.fsdecode, missing))
    return error
