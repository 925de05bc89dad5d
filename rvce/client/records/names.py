"""How people name jobs: `12`, `big:12` on another host, `12@1f0c77e2` if a number was reused."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from rvce.client.folder import DEFAULT_FILE, choose_remote, host_key, last_used
from rvce.client.records import hosts
from rvce.client.records.jobs import JobRecord, JobRecords
from rvce.client.records.journal import unfinished
from rvce.core.errors import RvceError, UsageError
from rvce.core.model.ids import Id, is_foreign, job_of
from rvce.core.model.remote import RemoteSettings

_NAME = re.compile(r"(?:([^\s/=]+):)?([^:@]+)(?:@([0-9a-f]{8}))?")


class JobName(NamedTuple):
    host: str | None
    id: str
    mark: str = ""

    @classmethod
    def read(cls, text: str) -> JobName | None:
        if not (found := _NAME.fullmatch(text)) or not Id.read(found[2]):
            return cls(None, text) if Id.read(text) else None
        return cls(found[1], found[2], found[3] or "")

    @classmethod
    def parse(cls, text: str) -> JobName:
        try:
            return cls.read(text) or cls(None, str(Id.parse(text)))
        except UsageError as error:
            hint = f" `rvce status --name {text}` lists the jobs of that name."
            raise UsageError(f"{error}{hint * text.isidentifier()}") from None


@dataclass
class Target:
    """Some jobs on one remote. `marks` has what was given after an `@`, by number."""

    remote: RemoteSettings
    label: str = ""  # what goes before an id, unless the host is the description's
    ids: list[str] = field(default_factory=list)
    marks: dict[str, str] = field(default_factory=dict)
    named: bool = False  # an id gave the host, which does not make it the remote last used

    def record(self, folder: Path, id: str) -> JobRecord | None:
        """The folder's record of one of these jobs, or of the job of a task or step."""
        return JobRecords(folder).find(self.remote, id, self.marks.get(job_of(id), ""))


class Names:
    """Reads the names on one command line, where `file` and `host` are its options."""

    def __init__(self, folder: Path, file: Path | None = None, host: str | None = None) -> None:
        self._folder, self._file, self._host = folder, file, host
        self._records = JobRecords(folder)

    def targets(self, words: Sequence[str], *, changing: bool = False) -> list[Target]:
        """In order, with neighbours on one host together. With no words, just the remote."""
        targets: list[Target] = []
        for name in map(JobName.parse, words):
            if name.host and self._host not in (None, name.host):
                raise UsageError(f"{name.host}:{name.id} is not on --host {self._host}")
            remote = self._remote(name.host, name.mark)
            if changing and not (name.host or name.mark or self._host or self._file):
                self._refuse_if_ambiguous(remote, name.id)
            number, last = job_of(name.id), targets[-1] if targets else None
            if (
                not last
                or last.remote != remote
                or (last.marks.get(number, "") != name.mark and (number in map(job_of, last.ids)))
            ):
                named = bool(name.host)
                targets.append(Target(remote, self._label(remote, named), named=named))
            targets[-1].ids.append(name.id)
            targets[-1].marks |= {number: name.mark} if name.mark else {}
        return targets or [Target(remote := self._remote(None), self._label(remote))]

    def targets_or_last(self, words: Sequence[str]) -> list[Target]:
        """With no words, the last job that this folder submitted to the remote."""
        targets = self.targets(words)
        if not words:
            if not (last := self.last_job(targets[0])):
                host = targets[0].remote.host
                raise UsageError(f"this folder has run no job on {host}, so give a job's id")
            targets[0].ids.append(last.id)
        return targets

    def last_job(self, target: Target) -> JobRecord | None:
        return self._records.last_job(target.remote)

    def is_job_with_files(self, word: str) -> bool:
        """Whether a word that might be a path is a job. Another user's has no files to show."""
        return self.is_job(word) and not is_foreign(JobName.parse(word).id)

    def is_job(self, word: str) -> bool:
        """Where a word might also be a path or text, `HOST:ID` counts only for a known host."""
        name = JobName.read(word)
        if not name or not name.host:
            return name is not None
        used = {each.remote.host for each in self._records.remotes()}
        known = name.host in (self._host, *used) or hosts.used(name.host)
        return bool(known) or name.host == self._own_host()

    def _remote(self, host: str | None, mark: str = "") -> RemoteSettings:
        """A host that an id names is as this folder knows it, or else as it was last used."""
        if host and not self._file:
            own = (each.remote for each in self._records.remotes())
            known = hosts.with_job(host, mark)
            for remote in own:
                if remote.host == host and (not known or known.remote.command == remote.command):
                    return remote
            if known := known or self._used_elsewhere(host):
                return with_own_dir(known.remote, self._folder)
        return choose_remote(self._folder, self._file, host or self._host)

    def _used_elsewhere(self, host: str) -> hosts.UsedHost | None:
        last = last_used(self._folder)
        if (last and last.host == host) or self._own_host() == host:
            return None
        if len(alike := hosts.used(host)) > 1:
            raise UsageError(
                f"{len(alike)} different commands have reached a host called {host}. Write the id "
                "with its @, as `rvce status --all-hosts` shows it."
            )
        return alike[0] if alike else None

    def _label(self, remote: RemoteSettings, named: bool = False) -> str:
        if latest := self._records.latest(remote):
            elsewhere = latest.elsewhere
        elif named and not self._own_host():  # a bare id would mean nothing here
            elsewhere = True
        else:
            elsewhere = self._own_host() not in (None, remote.host)
        return f"{remote.host}:" if elsewhere else ""

    def _own_host(self) -> str | None:
        path = self._file or self._folder / DEFAULT_FILE
        if path.exists():
            from rvce.desc import load

            with contextlib.suppress(RvceError):  # a broken description must not hide the jobs
                return load.load_remote(path).host
        return None

    def _refuse_if_ambiguous(self, remote: RemoteSettings, id: str) -> None:
        for other in (each.remote for each in self._records.remotes()):
            if host_key(other) != host_key(remote) and self._is_unfinished(other, id):
                raise UsageError(
                    f"{id} could mean {remote.host}:{id}, on the remote last used, or "
                    f"{other.host}:{id}, which is unfinished. Write the one that you mean."
                )

    def _is_unfinished(self, remote: RemoteSettings, id: str) -> bool:
        record = self._records.find(remote, id)
        heard = record.last_known.read() if record else None
        if not record or (heard and (heard.status.state.final or heard.cancelled)):
            return False
        tokens = (run.plan.job_token for run in unfinished(self._folder))
        return record.plan.spec.alloc or record.token in tokens


def with_own_dir(remote: RemoteSettings, folder: Path) -> RemoteSettings:
    """Another folder's remote, for this one, whose files must not go to the other's workspace."""
    with contextlib.suppress(RvceError):  # a broken description must not hide the jobs
        return replace(remote, dir=choose_remote(folder, None, remote.host).dir)
    from rvce.desc import load

    return replace(remote, dir=load.remote_for_host(remote.host, folder).dir)


def is_id(text: str, *, any_owner: bool = True) -> bool:
    id = Id.read(text)
    return id is not None and (any_owner or id.owner is None)
