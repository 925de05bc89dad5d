"""Checking a description that came through the HTTP API, and so is somebody else's.

It reads from and writes to the project's folder only, never `.rvce`, and runs on the project's
remote. Nor may it fetch over a file that would later choose the remote or run as a git hook.
"""

from __future__ import annotations

import dataclasses
import hashlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from rvce.client.folder import DEFAULT_FILE
from rvce.core.errors import DescriptionError, RvceError
from rvce.core.model.remote import RemoteSettings
from rvce.core.model.spec import OF_THE_HOST, JobSpec, PathRule
from rvce.core.storage import records
from rvce.core.sync.rules import Selection
from rvce.core.text import printable
from rvce.desc import load
from rvce.desc.model import Choice, Description


@dataclasses.dataclass(frozen=True)
class DescriptionSandbox:
    """Loads descriptions confined to one project. `file` is the one `rvce ui` was started with."""

    folder: Path
    file: str
    remote: RemoteSettings

    def from_text(self, text: str, params: Mapping[str, str], job: str = "") -> Description:
        description = self._load(text, "description", params, job)
        # A sync removes what the same name sent before, so each set of [send] entries has its own.
        digest = hashlib.sha256(records.dumps([description.send, description.ignore])).hexdigest()
        return description._with_fields(description=f"api-{digest[:8]}.desc")

    def from_file(self, name: str, params: Mapping[str, str], job: str = "") -> Description:
        """One of the project's own descriptions, which may repeat the project's `[remote]`."""
        if name not in self.files():
            raise DescriptionError(printable(f"the project has no description called {name}"))
        path = self.folder / name
        outline = load.read_outline(path)
        text, lines = outline.text, {entry.head.line for entry in outline.entries("remote")}
        if lines and name != self.file and not self._has_our_remote(path):
            raise DescriptionError(printable(f"{name} has another [remote] than this server"))
        rows = dict(enumerate(text.split("\n"), 1)) | dict.fromkeys(lines, "")
        titles = (part.title.line for part in outline.sections if part.kind == "remote")
        kept = (rows | dict.fromkeys(titles, "[remote]")).values()  # without any `host=`
        return dataclasses.replace(self._load("\n".join(kept), name, params, job), text=text)

    def files(self) -> list[str]:
        found = filter(Path.is_file, {*self.folder.glob("*.desc"), self.folder / self.file})
        return sorted(path.name for path in found if self._is_inside(path.resolve()))

    def _is_inside(self, real: Path) -> bool:
        inside = real.is_relative_to(self.folder)
        return inside and ".rvce" not in map(str.lower, real.relative_to(self.folder).parts)

    def _load(self, text: str, name: str, params: Mapping[str, str], job: str) -> Description:
        self._check_configuration()
        choice = Choice(job, runs_on=self.remote.host)
        description = load.load_text(
            text, self.folder, name, overrides=params, confined=True, choice=choice
        )
        self.check_fetch((*description.job.fetch, *description._other_results))
        description = description._with_fields(backend=self.remote.backend, **self._carried())
        return dataclasses.replace(description, remote=self.remote)

    def _check_configuration(self) -> None:
        """Loading reads the owner's config.yaml, whose mistakes would quote its lines."""
        try:
            load.remote_for_host("local", self.folder)
        except DescriptionError:
            raise RvceError(
                "the server's config.yaml has a mistake. `rvce check` there shows it to its owner."
            ) from None

    def check_fetch(self, entries: Iterable[PathRule], who: str = "[fetch]") -> None:
        """Refuse entries that could write what chooses the remote, or what runs here."""
        # Some disks ignore case. Exclusions are no guard, since the far end applies them.
        rules = [
            dataclasses.replace(
                rule, source=rule.source.lower(), target=rule.target and rule.target.lower()
            )
            for rule in entries
            if not rule.exclude
        ]
        for rule in rules:
            if {".git", ".rvce"} & set((rule.target or rule.source).split("/")):
                raise DescriptionError(f"{who} may not write into .git or .rvce here")
        arriving = Selection(rules, arriving=True)
        names = self.files()
        targets = ((self.folder / name).resolve().relative_to(self.folder) for name in names)
        for name in {DEFAULT_FILE, self.file, *names, *map(Path.as_posix, targets)}:
            if arriving.covers(os.fsencode(name.lower())):
                raise DescriptionError(
                    printable(f"{who} could replace {name}. Name only the job's results.")
                )

    def _has_our_remote(self, path: Path) -> bool:
        try:
            return load.load_remote(path) == self.remote
        except DescriptionError:
            return False

    def _carried(self) -> dict[str, Any]:
        """The `[remote]` settings that travel with the job."""
        try:
            job = load.load(self.folder / self.file, check_paths=False).job
        except DescriptionError:
            job = JobSpec()
        return {name: getattr(job, name) for name in OF_THE_HOST}
