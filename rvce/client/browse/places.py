"""What `[ID] PATH` means on a command line."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import TypeVar

from rvce.client.folder import from_project, subfolder
from rvce.client.records.names import JobName, Names, Target
from rvce.client.remote.session import Session
from rvce.core.errors import NotFoundError, UsageError
from rvce.core.messages.browsing import Place
from rvce.core.model.ids import Id
from rvce.core.storage.records import Frozen

T = TypeVar("T")


class Chosen(Frozen):
    """A far place, and the remote that it is on."""

    target: Target
    place: Place
    by_default: bool = False  # its job is the folder's last, and was not named
    typed: str = ""  # the path, which in a subfolder is not the place's


def choose(names: Names, words: Sequence[str], workspace: bool) -> Chosen:
    """With no id, it is in the folder of the last job, if that used this workspace."""
    id, typed = _split(names, words)
    path = _from_root(typed)
    if id and workspace:
        raise UsageError("name a job or give --workspace, not both")
    (target,) = names.targets([id] if id else [])
    if id:
        return Chosen(target, Place(path, str(Id.parse(target.ids[0]).without_step)), typed=typed)
    last = None if workspace or is_outside(path) else names.last_job(target)
    if last and last.plan.remote.dir == target.remote.dir:
        return Chosen(target, Place(path, last.id), by_default=True, typed=typed)
    return Chosen(target, Place(path, dir=target.remote.dir), typed=typed)


def or_workspace(chosen: Chosen, session: Session, look: Callable[[Place], T]) -> T:
    """Look there. If the last job has gone, the workspace will do, provided that it ran there."""
    try:
        return look(chosen.place)
    except NotFoundError:
        if not chosen.by_default:
            raise
    record = session.record_of(chosen.place.job)
    if record and record.plan.spec.snapshot:
        raise NotFoundError(
            f"this folder's last job, {record.id}, is gone with its snapshot. For the workspace, "
            "use --workspace."
        )
    return look(Place(chosen.place.path, dir=session.settings.dir))


def is_outside(path: str) -> bool:
    """Whether a far path names its own root."""
    return path.startswith(("/", "~/")) or path == "~"


def _from_root(typed: str) -> str:
    """In an array a path starts with a task's id, and the subfolder is within that task's."""
    if not subfolder():
        return typed
    task, _, rest = typed.partition("/")
    if re.fullmatch(r"\d+_\d+", task):
        return f"{task}/{from_project(rest or '.')}"
    return from_project(typed or ".")


def _split(names: Names, words: Sequence[str]) -> tuple[str, str]:
    if len(words) > 2 or (len(words) == 2 and not JobName.read(words[0])):
        raise UsageError("give one path, after a job's id if you like")
    if "" in words:
        raise UsageError("the path is empty. For the whole folder, write `.`")
    if len(words) == 2:
        return words[0], words[1]
    word = "".join(words)
    is_job = word and names.is_job_with_files(word)
    return (word, "") if is_job else ("", word)
