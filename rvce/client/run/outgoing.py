"""Which files of a project are sent: `[send]`, less `[ignore]` and what `[fetch]` brings back."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from pathlib import Path

from rvce.client.folder import state_folder
from rvce.client.run.plan import RunPlan
from rvce.core import log
from rvce.core.errors import DescriptionError
from rvce.core.messages.run import ARCHIVE
from rvce.core.model.spec import PathRule
from rvce.core.sync import manifest, rules
from rvce.core.sync.rules import Selection
from rvce.core.sync.scan import Scanner, Skip, Source, Walk
from rvce.core.sync.state import TreeState
from rvce.core.text import some
from rvce.desc.model import Description

_CACHE_BYTES = 2 << 30
_JOB_RESULTS = re.compile(rb"results/\d+(_\d+)?").fullmatch
_ARCHIVES = re.compile(rb"results/[\d_.]+/" + ARCHIVE.encode()).fullmatch


def tree_state(folder: Path) -> TreeState:
    state_folder(folder)
    return TreeState(folder, _CACHE_BYTES)


def note_fetched(state: TreeState, rows: manifest.Rows) -> None:
    """Remember that a snapshot's results arrived, so that no later run sends them back."""
    if b"results" in rows and any(map(_JOB_RESULTS, rows)):
        _results_mark(state).touch(0o600)


def _results_mark(state: TreeState) -> Path:
    return state.sync / "job-results"


class Outgoing:
    """Scans a project for one description. `source` is the latest scan."""

    def __init__(
        self,
        state: TreeState,
        send: tuple[PathRule, ...],
        ignore: tuple[str, ...],
        results: tuple[PathRule, ...],
        snapshot: bool,
    ) -> None:
        self.state, self._send = state, send
        self._ignored = _ignore_test(ignore)
        self._results = Selection(results, arriving=True) if results else None
        self._job_results = _JOB_RESULTS if snapshot or _results_mark(state).exists() else _ARCHIVES
        self._named = Selection(send)
        self._scanner: Scanner | None = None
        self._walks: list[Walk] = []

    @classmethod
    def of(cls, state: TreeState, plan: RunPlan) -> Outgoing:
        return cls(state, plan.send, plan.ignore, plan.results, plan.spec.snapshot)

    @property
    def source(self) -> Source:
        return self._scanner.source if self._scanner else self.scan()

    @property
    def scanned(self) -> bool:
        """False while the last scan failed."""
        return self._scanner is not None

    def scan(self) -> Source:
        source, self._scanner = Source(self.state.root), None
        with self.state.stats as stats:
            scanner = Scanner(source, stats, self.skip_under)
            scanner.add(self._send)
        self._walks = scanner.walks
        if source.missing:
            raise DescriptionError(f"[send] {some(source.missing)} matches nothing")
        self._scanner = scanner
        return source

    def refresh(self, paths: set[bytes]) -> Source:
        """Take in changes to `paths`, without a whole scan where that is safe."""
        scanner, self._scanner = self._scanner, None
        with self.state.stats:
            if scanner and all(map(scanner.refresh, sorted(paths))):
                self._scanner = scanner
        return self.source

    def tops(self) -> set[bytes]:
        """The files and folders under which a change could matter."""
        root = self.state.root
        walked = {walk.key for walk in self._walks if not walk.globbed}
        return walked | {
            rules.fixed_part(rule) if rules.is_glob(root, rule) else rules.normal(rule.source)
            for rule in self._send
        }

    def could_send(self, key: bytes, is_folder: bool) -> bool:
        """Whether a change to this path could change what is sent. It reads no disk."""
        walks = [walk for walk in self._walks if manifest.within(key, walk.key)]
        if walks:
            return any(walk.meets(key, is_folder) for walk in walks)
        named = self._named.leads_to(key) and not self.skip_under(b"")(key, is_folder)
        return named or any(manifest.within(walk.key, key) for walk in self._walks)

    def skip_under(self, top: bytes) -> Skip:
        """The test for what to leave out below `top`, which was named and so is never left out."""
        ignored, job_results = self._ignored, self._job_results
        start = len(top) + 1 if top and ignored and ignored(top, True) else 0
        logs = {file.removeprefix(self.state.root + b"/") for file in log.files}
        results = None if top and self._results and self._results.covers(top) else self._results

        def skip(path: bytes, is_folder: bool) -> bool:
            return bool(
                (ignored and ignored(path[start:], is_folder))
                or (results and results.covers(path))
                or (is_folder and job_results(path))
                or path in logs
            )

        return skip


def preview(description: Description) -> list[tuple[str, Path]]:
    """Each file that would be sent: its name at the far end, and where it is here."""
    job, state = description.job, tree_state(description.folder)
    source = Outgoing(state, description.send, description.ignore, job.fetch, job.snapshot).source
    files = located(source, source.rows)
    return [(os.fsdecode(path), Path(os.fsdecode(place))) for path, place in files]


def located(source: Source, rows: manifest.Rows) -> list[tuple[bytes, bytes]]:
    return [(path, source.locate(path)) for path, row in rows.items() if manifest.is_file(row)]


def _ignore_test(patterns: tuple[str, ...]) -> Callable[[bytes, bool], bool] | None:
    if not patterns:
        return None
    import pathspec

    spec = pathspec.GitIgnoreSpec.from_lines(patterns)
    return lambda path, is_folder: spec.match_file(os.fsdecode(path) + "/" * is_folder)
