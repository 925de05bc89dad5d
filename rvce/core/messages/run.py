"""One request carries a whole run, so that it takes one round trip.

Up: `RunRequest`, the `RunConfig` unless the far end has it, then a sync. Down: the sync's answer,
`Accepted`, the job's output and ending, `FetchNotes` if there are any, then a sync of the results.
Each part is left out if the `RunRequest` does not ask for it. With `live`, more syncs of the
results come among the output (see `results.py`).
"""

from __future__ import annotations

import hashlib
from dataclasses import field

from rvce.core.messages.following import Finished
from rvce.core.model.origin import Git
from rvce.core.model.spec import JobSpec, PathRule
from rvce.core.model.status import Cursor
from rvce.core.model.verbs import Aside, FetchKind
from rvce.core.storage import records
from rvce.core.storage.records import Frozen, Message, Record


class Chain(Frozen):
    """What goes with a job that waits for named jobs, or that others wait for."""

    rest: tuple[JobSpec, ...] = ()  # submitted with it, in order. The nth has the token `TOKEN-n`
    earlier: dict[str, tuple[str, str]] = field(default_factory=dict)  # ids and tokens, by name
    alone: bool = False  # it runs even if an earlier one has failed


class RunConfig(Record, Message, kind="order", code=0x0120):
    """All that stays the same from one run of a description to the next."""

    feeder: str  # the near folder's identity,
    label: str  # and its name for people
    spec: JobSpec
    mkdir: tuple[str, ...] = ()
    text: str = ""
    results: tuple[PathRule, ...] = ()  # the description's `[fetch]` entries that this job lacks
    codecs: tuple[str, ...] = ()  # the near end's
    overrides: dict[str, str] = field(default_factory=dict)
    command: str = ""
    git: Git | None = None  # as if clean, since the first edit after a commit changes that
    chain: Chain | None = None

    def digest(self) -> bytes:
        return hashlib.sha256(records.dumps(self)).digest()[:9]

    def pair_name(self, purpose: str = "") -> str:
        return hashlib.sha256(
            records.dumps([self.feeder, self.spec.description, purpose])
        ).hexdigest()[:16]


class Rerun(Frozen):
    same: bool = False
    from_step: str | None = None
    failed: bool = False
    reason: str = ""


class RunRequest(Message, code=0x0300):
    """Which parts of a run are wanted. The defaults, which cost no bytes, are `rvce run`'s."""

    dir: str
    config: bytes = b""  # the digest of the `RunConfig`; empty if that follows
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
    collected: str = ""  # a job whose results arrived, as `ID@MARK`, in case that went unheard
    dirty: bool = False
    aside: Aside = Aside.IF_REFUSED
    label: str = ""  # what goes before an id in a message, such as `big:`
    into: str = "{}"  # the name under `results/` for a snapshot's results, with `{}` for its number
    apart: bool = False  # results go there even if the job ran in place
    live: str = ""  # send results as they are made, by a sync pair whose name ends in this
    chosen: bool = False  # what this fetch leaves of the job's results is meant to be left
    places: bool = False  # send `Places` before the output


class Accepted(Message, code=0x0121):
    """The far end has the files, and the job if there is one."""

    job: str = ""
    notices: tuple[str, ...] = ()
    replaced: tuple[str, ...] = ()  # tokens
    version: bytes | None = None  # of a job that an earlier request submitted
    rest: tuple[str, ...] = ()  # the ids of the jobs of its chain that come after it


class FetchNotes(Message, code=0x0122):
    missing: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    unfinished: bool = False  # the job may yet write more
    partial: bool = False  # for another reason, the job does not count as fetched
    lost: str = ""  # what the job made and is no longer there
    apart: bool = False  # they come under `results/`
    ending: Finished | None = None  # for a near end that did not follow the job
    left: tuple[bytes, ...] = ()  # some of the results that stay there, by choice
    holes: tuple[tuple[bytes, int], ...] = ()  # sparse files, and how much of each is a hole
    had: tuple[bytes, ...] = ()  # after a rerun: some that were left, and then fetched by name


class Lookup(Message, code=0x0301):
    """Asks whether a token has a job. Answered by `Accepted`."""

    token: str
    chain: bool = False


ARCHIVE = "rvce-archive"  # in `results/<id>/`
