"""Writing out the files and the description that a job was submitted with."""

from __future__ import annotations

import os
from pathlib import Path

from rvce.client.folder import DEFAULT_FILE
from rvce.client.history.submissions import Submission
from rvce.client.scan import gitignore
from rvce.core.errors import FileError, UsageError
from rvce.core.sync import manifest, rules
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
    for name, path in sorted(_places(job).items()):
        row, target = job.rows[path], folder / os.fsdecode(name)
        mode = manifest.mode_of(row) & 0o777
        target.parent.mkdir(parents=True, exist_ok=True)
        if manifest.is_folder(row):
            target.mkdir(mode | 0o700)
        elif not manifest.is_file(row):
            links[target] = os.fsdecode(manifest.tail_of(row))
        elif job.copy_out(path, target):
            target.chmod(mode)
        elif path not in missing:
            missing.append(path)
    for written, data in _described(job).items():
        if not os.path.lexists(folder / written) and folder / written not in links:
            (folder / written).parent.mkdir(parents=True, exist_ok=True)
            (folder / written).write_bytes(data)
    for target, text in links.items():  # last, so that nothing is written through one
        if not os.path.lexists(target):
            target.symlink_to(text)
    if any(rule.gitignore for rule in job.plan.send):
        gitignore.track(folder, _places(job))
    if missing:
        raise _incomplete(job, missing)


def _places(job: Submission) -> dict[bytes, bytes]:
    """What to write, by name. A renamed file gets its own name too, which the description needs."""
    places, renames = {path: path for path in job.rows}, dict(job.renames)
    for path in job.rows if renames else ():
        top = next((it for it in (path, *manifest.ancestors(path), b"") if it in renames), None)
        if top is not None:
            own = manifest.join(renames[top], path[len(top) :].lstrip(b"/"))
            if not any(manifest.is_file(job.rows.get(up)) for up in manifest.ancestors(own)):
                places.setdefault(own, path)
    return places


def _described(job: Submission) -> dict[str, bytes]:
    """The description, a batch script and its sweeps' tables. They count unless they were sent."""
    plan, spec = job.plan, job.plan.spec
    texts = {
        Path(spec.description).name or DEFAULT_FILE: plan.text,
        Path(plan.script_file).name or "script": spec.script or "",
    }
    files = {name: text.encode(errors="surrogateescape") for name, text in texts.items()}
    for name, data in filter(None, (plan.table, *plan.other_tables)):
        is_inside = not (manifest.path_fault(rules.normal(name)) or name.startswith("~"))
        files[name if is_inside else Path(name).name] = data
    return {name: data for name, data in files.items() if data}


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
