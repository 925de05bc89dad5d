"""What a snapshot began with, by which its inputs are told from what its job made."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from rvce.core.model.spec import PathRule
from rvce.core.storage import journal
from rvce.core.storage.records import Record
from rvce.core.sync import content, manifest, rules
from rvce.core.sync.manifest import Rows
from rvce.core.sync.scan import Source
from rvce.core.sync.table import Edit
from rvce_server.store.job import Job
from rvce_server.store.state import Task

_INPUT = struct.Struct(">HQqqQ?")


class Input(NamedTuple):
    mode: int
    size: int
    modified: int
    changed: int
    inode: int
    inherited: bool = False  # a job that came before made it

    @classmethod
    def of(cls, status: os.stat_result, inherited: bool = False) -> Input:
        times = status.st_mtime_ns, status.st_ctime_ns
        return cls(status.st_mode, status.st_size, *times, status.st_ino, inherited)

    @classmethod
    def unpack(cls, row: bytes) -> Input:
        return cls(*_INPUT.unpack(row))

    @property
    def packed(self) -> bytes:
        return _INPUT.pack(*self)

    def is_at(self, path: bytes) -> bool:
        """Whether the file at `path` looks like this one, as any copy of it does."""
        try:
            return self[:3] == Input.of(os.lstat(path))[:3]
        except OSError:
            return False


class _Facts(Record, kind="snapshot"):
    """Two edits follow it: the files, and the manifest that was sent."""

    shared: dict[str, str] = field(default_factory=dict)
    ready: int = 0


@dataclass
class Inputs:
    files: dict[bytes, Input]
    sent: Rows
    shared: dict[str, str]  # a fingerprint of each `share` entry
    ready: int = 0  # the last round that started; by then it has what the jobs before it made

    def changed(self, folder: Path, paths: Iterable[bytes]) -> list[bytes]:
        root = os.fsencode(folder) + b"/"
        return [path for path in paths if not self.files[path].is_at(root + path)]

    def is_intact(self, path: bytes, folder: Path, *, is_task: bool = False) -> bool:
        """Whether an input is as it began. The files of one sync share a time, so looks may lie."""
        place, known = os.path.join(os.fsencode(folder), path), self.files.get(path)
        if not known or not known.is_at(place):
            return False
        now = Input.of(os.lstat(place))
        is_the_same_file = now.inode == known.inode and (is_task or now.changed == known.changed)
        if is_the_same_file or known.inherited or path not in self.sent:
            return True
        with open(place, "rb") as file:
            return content.file_digest(file.fileno(), now.size) == manifest.tail_of(self.sent[path])

    def save(self, job: Job) -> None:
        files = Edit.of({path: file.packed for path, file in self.files.items()})
        facts = _Facts(self.shared, self.ready)
        journal.rewrite(job.inputs_file, facts, files, Edit.of(self.sent), flush=False)


def of(job: Job) -> Inputs | None:
    """None if it has no snapshot yet, or one that release 1.0 took."""
    found: list[Record] = journal.read(job.inputs_file, [_Facts, Edit])
    edits = [each.unpack()[0] for each in found if isinstance(each, Edit)]
    if len(edits) != 2 or not isinstance(facts := found[0], _Facts):
        return None
    files = {path: Input.unpack(packed) for path, packed in edits[0].items()}
    return Inputs(files, edits[1], facts.shared, facts.ready)


def made_file(job: Job) -> Path:
    return job.folder / "made"


def made_by(job: Job) -> dict[bytes, Input] | None:
    """What it wrote in its chain's copy. None unless it ran there, and its runner saw it end."""
    found = journal.first(made_file(job), Edit) if job.run_folder().is_symlink() else None
    return {path: Input.unpack(row) for path, row in found.unpack()[0].items()} if found else None


def leave_out(
    job: Job,
    source: Source,
    fetch: tuple[PathRule, ...],
    snapshots: list[tuple[Task, bytes, list[bytes]]],
) -> list[str]:
    """Take unchanged inputs out of a fetch, unless it names them outright.

    Each snapshot comes with its folder and its paths in `source`. Returns the tasks that then have
    no result.
    """
    if not (began := of(job)):
        return []
    named, idle = {rules.normal(rule.source) for rule in fetch}, []
    for task, root, files in snapshots:
        paths = [path for path in files if path in source.rows]
        for path in paths:
            location = source.locate(path)
            name = location[len(root) + 1 :]
            known = began.files.get(name)
            as_sent = manifest.same_content(source.rows[path], began.sent.get(name))
            is_input = known and (known.inherited or (as_sent and not named & {name, b""}))
            if known and is_input and known.is_at(location):
                del source.rows[path]
        if paths and source.rows.keys().isdisjoint(paths):
            idle.append(str(task.id))
    return idle
