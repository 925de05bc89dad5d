"""A job's files and description as they were submitted, or the folder's as they are now."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from rvce.client import loading
from rvce.client.folder import DEFAULT_FILE, from_project
from rvce.client.records.jobs import JobRecord, JobRecords, Round
from rvce.client.records.names import JobName, Names, Target
from rvce.client.records.plan import RunPlan
from rvce.client.records.results import ResultFolders
from rvce.client.records.store import store_of, tree_state
from rvce.client.records.versions import Versions
from rvce.client.run import plan
from rvce.client.run.programs import program_of
from rvce.client.scan import git
from rvce.client.scan.outgoing import Outgoing
from rvce.core.errors import NotFoundError, RvceError
from rvce.core.log import suppressed
from rvce.core.model.ids import Id
from rvce.core.model.origin import Git, version_text
from rvce.core.secrets import mask_values
from rvce.core.sync import content, manifest
from rvce.core.sync.manifest import Change, Rows
from rvce.core.sync.scan import Source
from rvce.core.sync.state import TreeState
from rvce.core.text import printable
from rvce.desc.model import Choice

_RESULTS = re.compile(r"(?:\./)?(results/[^/]+?)(_\d+)?/?").fullmatch


@dataclass
class Submission:
    title: str
    folder: Path
    plan: RunPlan
    rows: Rows
    version: str
    git: Git | None
    params: dict[str, str]  # masked
    copy_out: Callable[[bytes, Path], bool]  # False if the file's content is no longer to be had
    caveats: tuple[str, ...] = ()
    renames: tuple[tuple[bytes, bytes], ...] = ()


def targets_of(folder: Path, names: Names, words: list[str]) -> list[Target]:
    """The jobs that ids name, or whose results are in folders such as `results/big-3`."""
    words = [_within(folder, word) for word in words]
    if not any(map(_RESULTS, words)):
        return names.targets(words)
    return [_target_of(folder, names, word) for word in words]


def _within(folder: Path, word: str) -> str:
    if os.path.isabs(word):
        return os.path.relpath(word, folder)
    is_id = "/" not in word and JobName.read(word)
    return path if _RESULTS(path := from_project(word)) and not is_id else word


def _target_of(folder: Path, names: Names, word: str) -> Target:
    if not (found := _RESULTS(word)):
        return names.targets([word])[0]
    token = ResultFolders(folder).refresh().owner(os.fsencode(found[1]))
    for record in JobRecords(folder).every() if token else ():
        if record.token == token:
            id = record.id + (found[2] or "")
            return Target(record.plan.remote, record.plan.label, [id], {record.id: record.mark})
    raise NotFoundError(f"{printable(word)} holds the results of no job that this folder recorded")


def of_job(folder: Path, target: Target) -> Submission:
    id = Id.parse(target.ids[0]).without_step
    title = f"{id.noun} {target.label}{id}"
    if not (record := target.record(folder, str(id))):
        raise NotFoundError(
            f"this folder has no record of {title}. A job's files are kept in the folder that "
            "submitted it."
        )
    chosen, caveats = _round_of(record, id, title)
    assert chosen.scanned
    if (rows := Versions(folder).get(chosen.scanned.version)) is None:
        raise NotFoundError(
            f"the files of {title} are not kept here: it was last run from another folder, or "
            "this one's `.rvce` has lost them"
        )
    spec = chosen.plan.spec
    if id.task is not None and not (spec.tasks and id.task in spec.tasks.indexes()):
        raise NotFoundError(f"job {target.label}{id.job} has no task {id.task}")
    own = spec.tasks.params(id.task) if spec.tasks and id.task is not None else {}
    return Submission(
        *(title, folder, chosen.plan, rows, version_text(chosen.scanned.version)),
        *(chosen.scanned.git, mask_values(spec.params | own)),
        _KeptFiles(tree_state(folder), chosen.plan, rows).copy_out,
        caveats,
        chosen.scanned.renames,
    )


def of_folder(like: Submission, file: Path | None = None) -> Submission:
    """What `rvce run` would submit now, for that job's description."""
    folder = like.folder
    path = file or folder / (like.plan.spec.description or DEFAULT_FILE)
    description = loading.described(path, [], Choice(like.plan.spec.section))
    now = plan.to_sync(description)
    if like.plan.spec.script is not None:
        now = plan.with_program(now, program_of(folder, like.plan), folder.name)
    source = Outgoing.of(tree_state(folder), now).whole_source

    def copy_out(path: bytes, target: Path) -> bool:
        return bool(shutil.copyfile(os.fsdecode(source.locate(path)), target))

    version = version_text(Change({}, source.rows, []).digest_after(manifest.EMPTY))
    params = mask_values(now.spec.params)
    return Submission(
        "the folder", folder, now, source.rows, version, git.of(folder), params, copy_out
    )


def _round_of(record: JobRecord, id: Id, title: str) -> tuple[Round, tuple[str, ...]]:
    """The round that it last ran in, and what else the user must know of its files."""
    heard = record.last_known.read()
    tasks = [task for task, _ in heard.tasks] if heard else []
    own = next((task.version for task in tasks if task.id == str(id)), None)
    rounds = [each for each in record.rounds if id.task is None or _includes(each, id)]
    whole = heard.status.version if heard and rounds[-1] is record.rounds[-1] else None
    version = own or whole or rounds[-1].version
    chosen = next((each for each in reversed(rounds) if each.version == version), None)
    if version is None:
        why = "it is an `alloc`" if record.plan.spec.alloc else "it was submitted by rvce 1.0"
        raise NotFoundError(f"{title} has no version: {why}, which recorded no files")
    if chosen is None:
        raise NotFoundError(f"{title} was last run from another folder, which has its files")
    caveats = [f"{title}: {text}" for text in (heard.status.warnings if heard else ())]
    if id.task is None and chosen.plan.spec.tasks and len({it.version for it in rounds}) > 1:
        caveats.append(
            f"these are the files of the last rerun of {title}; a task may have had others"
        )
    return chosen, tuple(caveats)


def _includes(round: Round, id: Id) -> bool:
    return not round.plan.job or Id.parse(round.plan.job).task in (None, id.task)


class _KeptFiles:
    """A version's files: from the store, or from the folder if it still has that content."""

    def __init__(self, state: TreeState, sent_by: RunPlan, rows: Rows) -> None:
        self._state, self._plan, self._rows = state, sent_by, rows
        self._store = store_of(state)
        self._live: Source | None = None

    def copy_out(self, path: bytes, target: Path) -> bool:
        row = self._rows[path]
        if self._store.copy_out(row, target):
            return True
        if self._live is None:
            self._live = Source(self._state.root)
            with suppressed("scanning for a job's files", RvceError):
                optional = tuple(replace(rule, optional=True) for rule in self._plan.send)
                self._live = Outgoing.of(self._state, replace(self._plan, send=optional)).source
        if not manifest.same_content(row, self._live.rows.get(path)):
            return False
        with open(self._live.locate(path), "rb") as source, open(target, "wb") as file:
            digest = content.copy(source.fileno(), file.fileno(), manifest.size_of(row))
        if digest != manifest.tail_of(row):
            target.unlink()
        return digest == manifest.tail_of(row)
