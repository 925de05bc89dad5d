"""What the near end knows of one description's workspace, apart from the manifests."""

from __future__ import annotations

import dataclasses
import hashlib
import socket
from pathlib import Path

from rvce.client.folder import state_folder
from rvce.client.records.plan import RunPlan
from rvce.core.messages.run import RunConfig
from rvce.core.model.origin import Git
from rvce.core.model.spec import JobSpec
from rvce.core.storage import durable, journal, records
from rvce.core.storage.records import Record
from rvce.core.wire import compression


class _Identity(Record, kind="identity"):
    path: str
    id: str
    label: str


class _Known(Record, kind="known"):
    order: bytes = b""  # the digest of the last `RunConfig` that the far end was given
    collected: str = ""  # a job whose results are here, until the far end has surely heard
    git: Git | None = None  # that of the last job, which a mere sync repeats to keep the config


class SyncPair:
    """One description in this folder, paired with one workspace."""

    def __init__(self, folder: Path, plan: RunPlan) -> None:
        identity, chain = _identity(folder), plan.chain
        results = (*(() if plan.spec.fetch else plan.results), *plan.other_results)
        self._config = RunConfig(
            identity.id,
            identity.label,
            _as_sent(plan.spec),
            plan.mkdir,
            plan.text,
            results,
            compression.available(),
            plan.overrides,
            plan.command,
            chain=chain and dataclasses.replace(chain, rest=tuple(map(_as_sent, chain.rest))),
        )
        self._place = [plan.remote.host, plan.remote.command, plan.remote.dir]
        self._path = folder / ".rvce" / "sync" / f"known-{self.name()}"

    def config(self, git: Git | None) -> RunConfig:
        """The run's config as the far end will read it, with `60.0` for `60`, for one digest."""
        config = dataclasses.replace(
            self._config, git=git and dataclasses.replace(git, dirty=False)
        )
        return records.loads(RunConfig, records.dumps(config))

    def name(self, purpose: str = "") -> str:
        """The name of its manifest: for sending, or for a kind of fetch."""
        parts = [*self._place, self._config.pair_name(purpose)]
        return hashlib.sha256(records.dumps(parts)).hexdigest()[:16]

    @property
    def known(self) -> _Known:
        return journal.first(self._path, _Known) or _Known()

    def note(self, *, config: RunConfig | None = None, collected: str = "") -> None:
        before = self.known
        after = dataclasses.replace(before, collected=collected)
        if config:
            after = dataclasses.replace(after, order=config.digest(), git=config.git)
        self._write(before, after)

    def forget_config(self) -> None:
        self._write(self.known, dataclasses.replace(self.known, order=b""))

    def _write(self, before: _Known, after: _Known) -> None:
        if after != before:
            durable.private_folder(self._path.parent)
            journal.rewrite(self._path, after, flush=False)


def _as_sent(spec: JobSpec) -> JobSpec:
    return dataclasses.replace(spec, recipe="")


def _identity(folder: Path) -> _Identity:
    """What the far end knows this folder by. Being stored, it outlasts a change of host name;
    being derived, the loss of `.rvce`. A copy of the folder gets another."""
    path, place = state_folder(folder) / "identity", str(folder.resolve())
    for identity in journal.read(path, [_Identity]):
        if identity.path == place:
            return identity
    label = f"{socket.gethostname()}:{place}"
    identity = _Identity(place, hashlib.sha256(records.dumps(label)).hexdigest()[:16], label)
    journal.rewrite(path, identity, flush=False)
    return identity
