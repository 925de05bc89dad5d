"""A workspace at the far end: where it is, its source folder, and the run configs it knows."""

from __future__ import annotations

import contextlib
import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from rvce.core.errors import ConfigUnknownError, ConflictError, UsageError
from rvce.core.messages.run import RunConfig
from rvce.core.storage import durable, journal
from rvce.core.storage.records import Record
from rvce.core.sync import manifest, rules
from rvce.core.sync.state import TreeState
from rvce.core.text import printable
from rvce_server.system import login

STORE_BYTES = 256 << 20
_CONFIGS_KEPT = 8


class _SourceFolder(Record, kind="feeder"):
    id: str
    label: str


def resolve(setting: str) -> Path:
    """The path that a `dir` setting means. Its variables are those of a login shell."""
    if "$" in setting:
        env = login.capture().env
        for name in re.findall(r"\$\{?([A-Za-z_]\w*)", setting):
            if not env.get(name):
                raise UsageError(f"dir = {printable(setting)}: ${name} is not set at the far end")
        setting = login.expand(setting, env)
    return Path.home() / os.path.expanduser(setting)


@functools.lru_cache(maxsize=1)
def _state(root: str) -> TreeState:
    """A kept agent serves one workspace again and again, and so keeps its manifests in memory."""
    return TreeState(Path(root), STORE_BYTES)


def own_workspaces(settings: tuple[str, ...]) -> Iterator[TreeState]:
    """Those of these `dir` settings that are workspaces of this account."""
    for setting in settings:
        with contextlib.suppress(OSError, UsageError):
            path = resolve(setting)
            if (path / ".rvce" / "sync").stat().st_uid == os.getuid():
                yield TreeState(path, STORE_BYTES)


class Workspace:
    def __init__(self, setting: str) -> None:
        self.path = resolve(setting)
        self.path.mkdir(parents=True, exist_ok=True)
        self.state = _state(os.path.realpath(self.path))
        durable.private_folder(self.state.folder)

    def make_folders(self, names: tuple[str, ...]) -> None:
        for name in names:
            path = rules.normal(name)
            if path and (fault := manifest.path_fault(path)):
                raise UsageError(f"[mkdir] {printable(name)} {fault}")
            os.makedirs(os.path.join(self.state.root, path), exist_ok=True)

    def check_source_folder(self, config: RunConfig, force: bool) -> None:
        known = journal.first(self.state.folder / "feeder", _SourceFolder)
        if known and known.id != config.feeder and not force:
            raise ConflictError(
                f"{printable(str(self.path))} is fed from another folder, "
                f"{printable(known.label)}. Set another `dir` in [remote], or use --force, "
                "once, to feed it from this one."
            )

    def note_source_folder(self, config: RunConfig) -> None:
        path, source = self.state.folder / "feeder", _SourceFolder(config.feeder, config.label)
        if journal.first(path, _SourceFolder) != source:
            journal.rewrite(path, source)

    def remember(self, config: RunConfig) -> RunConfig:
        with contextlib.suppress(OSError):  # then it is sent again next time
            folder = durable.private_folder(self.state.folder / "orders")
            durable.keep_newest(folder.iterdir(), _CONFIGS_KEPT)
            journal.rewrite(folder / config.digest().hex(), config, flush=False)
        return config

    def recall(self, digest: bytes) -> RunConfig:
        for config in journal.read(self.state.folder / "orders" / digest[:32].hex(), [RunConfig]):
            return config
        raise ConfigUnknownError("the description must be sent again")
