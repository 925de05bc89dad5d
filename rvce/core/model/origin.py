"""Where a job came from: its files, its git commit, and what was typed to start it."""

from __future__ import annotations

from dataclasses import field

from rvce.core.storage.records import Frozen

MARK_LENGTH = 8  # this much of a token tells apart the jobs that have had one number


class Git(Frozen):
    """The checkout that a job was submitted from. `dirty` is about tracked files, as in git."""

    commit: str
    branch: str | None = None
    describe: str = ""
    dirty: bool = False

    def to_json(self) -> dict[str, object]:
        return {"commit": self.commit, "branch": self.branch, "dirty": self.dirty}

    def __str__(self) -> str:
        on = f" on {self.branch}" if self.branch else ""
        return f"{self.commit[:12]}{on}{', with changes' * self.dirty}"


class Origin(Frozen):
    """Stored with each round of a job. A job of release 1.0 has none."""

    version: bytes = b""  # the digest of the manifest that was sent
    git: Git | None = None
    overrides: dict[str, str] = field(default_factory=dict)  # `--set`
    command: str = ""  # the words after `--`
    after: tuple[str, ...] = ()  # which `rerun --same` no longer waits for, but still inherits from
    aside: bool = False  # its files never entered the workspace
    standing: tuple[str, ...] = ()  # sent files for which the workspace's newer copy stood in

    out_of_sight: tuple[str, ...] = ()  # jobs before it whose work stays in their snapshots
    chain: str = ""  # the token of the first of the jobs that were submitted together

    @property
    def version_text(self) -> str:
        return version_text(self.version)


def version_text(version: bytes) -> str:
    """A version as people see it. That of no files at all is zeros."""
    return version.hex().zfill(18)
