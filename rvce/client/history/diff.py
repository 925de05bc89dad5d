"""What differs between two submissions: their params, their settings and their files."""

from __future__ import annotations

import difflib
import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from rvce.client.history.submissions import Submission
from rvce.core.secrets import mask_text
from rvce.core.sync import manifest
from rvce.core.text import printable, size_text
from rvce.desc import document
from rvce.desc.model import Description

_LARGEST = 4 << 20  # a larger file is only said to differ
_OF_THE_LINK = ("transport", "bandwidth", "keep_link", "retry_for", "connections", "poll")

Changes = dict[str, tuple[object, object]]


class FileChange(NamedTuple):
    path: str
    change: str  # added, removed or changed
    patch: str


@dataclass(frozen=True)
class Difference:
    old: Submission
    new: Submission
    params: Changes
    settings: Changes
    files: list[FileChange]

    def text(self) -> str:
        """Empty if nothing differs. `patch -p1` passes over what comes before the files."""
        lines = []
        for title, changes in (("params", self.params), ("settings", self.settings)):
            lines += [f"{title}:\n"] * bool(changes)
            lines += (line for name, pair in changes.items() for line in _shown(name, *pair))
        return "".join([*lines, *(file.patch for file in self.files)])


def between(old: Submission, new: Submission) -> Difference:
    params = _changes(old.params, new.params)
    own = [job.plan.spec.params for job in (old, new)]
    for name in old.params.keys() & new.params.keys() - params.keys():  # masked, and so alike
        if own[0].get(name) != own[1].get(name):
            params[name] = old.params[name], new.params[name]
    changed = _changes(_settings(old), _settings(new))
    settings = {name: pair for name, pair in changed.items() if not all(map(_is_unset, pair))}
    with tempfile.TemporaryDirectory(dir=old.folder / ".rvce") as scratch:
        files = [
            _file_change(path, old, new, Path(scratch, "file"))
            for path in sorted(old.rows.keys() | new.rows.keys())
            if _file_at(path, old) != _file_at(path, new)
        ]
    return Difference(old, new, params, settings, files)


def _changes(old: Mapping[str, object], new: Mapping[str, object]) -> Changes:
    names = dict.fromkeys([*old, *new])
    return {
        name: (old.get(name), new.get(name)) for name in names if old.get(name) != new.get(name)
    }


def _settings(job: Submission) -> dict[str, object]:
    """Each key of `rvce check --json` that bears on a result, as `section.key`."""
    plan = job.plan
    paths = plan.mkdir, plan.send, plan.ignore
    sections = document.to_json(
        Description(job.folder, job.folder, "", plan.remote, *paths, plan.spec)
    )
    flat: dict[str, object] = {"git": job.git and str(job.git)}
    for title, section in sections.items():
        if title == "steps" and isinstance(section, list):
            flat |= {f"step {step['name']}.{key}": step[key] for step in section for key in step}
        elif not isinstance(section, dict):
            flat[title] = section
        elif title != "params":
            keys = (key for key in section if title != "remote" or key not in _OF_THE_LINK)
            flat |= {f"{title}.{key}": section[key] for key in keys}
    script = plan.spec.script and mask_text(plan.spec.script)
    return flat | {
        "remote.backend": plan.spec.backend,  # with `--host`, only the job has it
        "script": script,
        "script arguments": list(map(mask_text, plan.spec.script_args)),
    }


def _shown(name: str, old: object, new: object) -> Iterator[str]:
    if any(isinstance(value, str) and "\n" in value.strip() for value in (old, new)):
        yield f"  {name}:\n"
        before, after = (str(value or "").splitlines() for value in (old, new))
        changed = list(difflib.unified_diff(before, after, lineterm="", n=1))[2:]
        yield from (f"  | {line}\n" for line in changed)
    else:
        yield f"  {name}: {_word(old)} -> {_word(new)}\n"


def _is_unset(value: object) -> bool:
    return value in (None, [], (), {})


def _word(value: object) -> str:
    if value == "" or _is_unset(value):
        return "(unset)"
    return value.strip() if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _file_at(path: bytes, job: Submission) -> bytes | None:
    row = job.rows.get(path)
    return manifest.unmarked(row) if row and not manifest.is_folder(row) else None


def _file_change(path: bytes, old: Submission, new: Submission, scratch: Path) -> FileChange:
    before, after, name = _file_at(path, old), _file_at(path, new), printable(path)
    change = "added" if not before else "changed" if after else "removed"
    patch = ""
    modes = [manifest.mode_of(row) for row in (before, after) if row]
    if len(set(modes)) > 1:
        patch = f"The mode of {name} was {modes[0]:o}, and is {modes[1]:o}\n"
    if not (before and manifest.same_content(before, after)):
        texts = [_text(path, job, scratch) for job in (old, new)]
        titles = (f"a/{name}" if before else os.devnull, f"b/{name}" if after else os.devnull)
        sizes = " -> ".join(
            size_text(manifest.size_of(row)) if row else "none" for row in (before, after)
        )
        why = next((text for text in texts if isinstance(text, str)), "it is empty")
        lines = [text for text in texts if not isinstance(text, str)]
        hunks = "".join(difflib.unified_diff(lines[0], lines[1], *titles)) if lines[1:] else ""
        patch += hunks or f"File {name} is {change} ({sizes}); {why}\n"
    return FileChange(os.fsdecode(path), change, patch)


def _text(path: bytes, job: Submission, scratch: Path) -> list[str] | str:
    """The file's lines, or else why they cannot be compared."""
    row = _file_at(path, job)
    if not row:
        return []
    if not manifest.is_file(row):
        return [f"a link to {os.fsdecode(manifest.tail_of(row))}\n"]
    if manifest.size_of(row) > _LARGEST:
        return "it is too large to compare"
    if not job.copy_out(path, scratch):
        return f"no copy was kept for {job.title}"
    data = scratch.read_bytes()
    if b"\0" in data:
        return "it is binary"
    *whole, last = data.decode(errors="surrogateescape").split("\n")
    unended = [f"{last}\n\\ No newline at end of file\n"] if last else []
    return [f"{line}\n" for line in whole] + unended
