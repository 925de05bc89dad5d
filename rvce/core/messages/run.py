"""One request carries a whole run, so that it takes one round trip.

Up: `RunRequest`, the `RunConfig` unless the far end has it, then a sync. Down: the sync's answer,
`Accepted`, the job's output and ending, `FetchNotes` if there are any, then a sync of the results.
Each part is left out if the `RunRequest` does not ask for it.
"""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field
from typing import ClassVar

from rvce.core.model.spec import JobSpec, PathRule
from rvce.core.model.status import Cursor
from rvce.core.model.verbs import FetchKind
from rvce.core.storage import records


@dataclass(frozen=True)
class RunConfig:
    """All that stays the same from one run of a description to the next."""

    CODE: ClassVar[int] = 0x0120
    KIND: ClassVar[str] = "order"
    feeder: str  # the near folder's identity,
    label: str  # and its name for people
    spec: JobSpec
    mkdir: tuple[str, ...] = ()
    text: str = ""
    results: tuple[PathRule, ...] = ()  # the description's `[fetch]`, if this job has none
    codecs: tuple[str, ...] = ()  # the near end's

    def digest(self) -> bytes:
        return hashlib.sha256(records.dumps(self)).digest()[:9]

    def pairing(self, purpose: str = "") -> str:
        return hashlib.sha256(
            records.dumps([self.feeder, self.spec.description, purpose])
        ).hexdigest()[:16]


@dataclass(frozen=True)
class Rerun:
    same: bool = False
    from_step: str | None = None
    failed: bool = False
    reason: str = ""


@dataclass(frozen=True)
class RunRequest:
    """The defaults are those of an ordinary `rvce run`, since they cost no bytes."""

    CODE: ClassVar[int] = 0x0300
    dir: str
    order: bytes = b""  # its digest; empty if the order itself follows
    send: bool = True
    token: str = ""  # submit, under this token
    job: str = ""  # or else the job that is meant
    rerun: Rerun | None = None
    force: bool = False
    replace: bool = False
    replaces: tuple[str, ...] = ()  # the tokens of jobs to cancel, in the way or not
    actor: str = ""
    follow: bool = True
    cursor: Cursor = field(default_factory=Cursor)
    may_skip: bool = False
    full_status: bool = False
    fetch: FetchKind = FetchKind.RESULTS
    held: bytes = b""  # the manifest of the last fetch
    skip_chunk_lists: bool = False
    collected: str = ""  # a job whose results arrived, in case the far end never heard


@dataclass(frozen=True)
class Accepted:
    CODE: ClassVar[int] = 0x0121
    job: str = ""
    notices: tuple[str, ...] = ()
    replaced: tuple[str, ...] = ()  # tokens


@dataclass(frozen=True)
class FetchNotes:
    CODE: ClassVar[int] = 0x0122
    missing: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    unfinished: bool = False  # the job may yet write more


@dataclass(frozen=True)
class Lookup:
    """Answered by `Accepted`, with no job if the token has none."""

    CODE: ClassVar[int] = 0x0301
    token: str


@dataclass(frozen=True)
class Preview:
    """Answered by `Accepted`, with the submission as its notices."""

    CODE: ClassVar[int] = 0x0302
    dir: str
    spec: JobSpec


@dataclass(frozen=True)
class AwaitRelease:
    """Answered by `Done` once these jobs no longer need the workspace's files."""

    CODE: ClassVar[int] = 0x0303
    jobs: tuple[str, ...]


ARCHIVE = "rvce-archive"  # in `results/<id>/`
