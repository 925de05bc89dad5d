"""Which files of a project are sent: `[send]`, less `[ignore]` and what `[fetch]` brings back."""

from __future__ import annotations

import os
import posixpath
import re
import sys
from collections import Counter
from typing import TYPE_CHECKING

from rvce.client.records.fetched import FetchedFiles, place_of
from rvce.client.records.plan import RunPlan
from rvce.client.records.results import ResultFolders
from rvce.client.scan.patterns import Patterns
from rvce.client.scan.scanner import ProjectScanner, meets
from rvce.core.errors import DescriptionError
from rvce.core.messages.run import ARCHIVE
from rvce.core.model.spec import PathRule
from rvce.core.sync import manifest, rules
from rvce.core.sync.manifest import Change
from rvce.core.sync.rules import Selection
from rvce.core.sync.scan import Skip, Source, SourceChangedError, Walk, leaves_out, real_path
from rvce.core.sync.state import TreeState
from rvce.core.text import some
from rvce.link import log_files

if TYPE_CHECKING:
    from rvce.client.scan.gitignore import GitIgnore

_JOB_RESULTS = re.compile(rb"results/\d+(_\d+)?").fullmatch
_ARCHIVES = re.compile(rb"results/[^/]+/" + ARCHIVE.encode()).fullmatch
_HELD_FOR_A_JOB = 64 << 20


class Outgoing:
    """Scans a project for one description. `source` is the latest scan.

    `place` names the workspace, to which what came from it is no news. Up to `room` bytes of
    what a scan reads are held for `take_contents`.
    """

    def __init__(
        self,
        state: TreeState,
        send: tuple[PathRule, ...],
        ignore: tuple[str, ...],
        results: tuple[PathRule, ...],
        snapshot: bool,
        place: bytes = b"",
        room: int = 0,
    ) -> None:
        self.state, self._send, self._room = state, send, room
        self._ignore = Patterns(map(os.fsencode, ignore)) if ignore else None
        self._results = Selection(results, arriving=True) if results else None
        # Release 1.0 left this mark where it had fetched a snapshot's results, and no list of them.
        self._by_number = snapshot or (state.sync / "job-results").exists()
        self._folders = ResultFolders(state.folder.parent)
        self._fetched, self._place = FetchedFiles(state.sync), place
        self._named = Selection(send)
        self._scanner: ProjectScanner | None = None
        self._walks: list[Walk] = []
        self._git: dict[bytes, GitIgnore] = {}  # by the top of the walk
        self._notes: list[str] = []

    @classmethod
    def of(cls, state: TreeState, plan: RunPlan) -> Outgoing:
        place = place_of(plan.remote, plan.spec.rehearsal)
        room = _HELD_FOR_A_JOB if plan.token else 0
        results = (*plan.results, *plan.other_results)
        return cls(state, plan.send, plan.ignore, results, plan.spec.snapshot, place, room)

    @property
    def source(self) -> Source:
        return self._scanner.source if self._scanner else self.scan()

    @property
    def scanned(self) -> bool:
        """False while the last scan failed."""
        return self._scanner is not None

    @property
    def whole_source(self) -> Source:
        """For a preview, to which a file that will not hold still would seem to be gone."""
        if self.source.unsteady:
            raise SourceChangedError(*self.source.unsteady)
        return self.source

    @property
    def rules_changed(self) -> bool:
        """Whether one of git's ignore files has changed since the last scan."""
        return any(each.is_outdated() for each in list(self._git.values()))

    def scan(self, restless: Counter[bytes] | None = None) -> Source:
        """`restless` is that of the scan which this one is to replace in the same send."""
        source, self._scanner = Source(self.state.root, restless=restless or Counter()), None
        self._git, self._notes = {}, []
        with self.state.stats as stats:
            scanner = ProjectScanner(source, stats, self.skip_under, self._room)
            scanner.add(self._send)
        self._walks = scanner.walks
        if source.missing:
            raise DescriptionError(f"[send] {some(source.missing)} matches nothing")
        self._scanner = scanner
        source.notes += dict.fromkeys(self._notes)
        self._complete(source)
        return source

    def take_contents(self) -> manifest.Rows:
        """Small files that the last scan read, by digest. They are given only once."""
        if not self._scanner:
            return {}
        contents, self._scanner.contents = self._scanner.contents, {}
        return contents

    def refresh(self, paths: set[bytes]) -> Source:
        """Take in changes to `paths`, without a whole scan where that is safe."""
        scanner, self._scanner = self._scanner, None
        if not scanner or scanner.source.restless or scanner.source.unsteady:
            return self.scan()
        if any(map(self._is_ignore_file, paths)) or self.rules_changed:
            return self.scan()
        with self.state.stats:
            if all(map(scanner.refresh, sorted(paths))):
                self._scanner = scanner
                self._complete(scanner.source)
        return self.source

    def has_edits(self, sent: manifest.Rows) -> bool:
        """Whether the latest scan differs from `sent` by more than what fetches have brought."""
        source = self.source
        if source.rows == sent:
            return False
        change = Change.between(sent, source.rows)
        fetched = (self._fetched.is_as_fetched(source.key(p), r) for p, r in change.puts.items())
        return bool(change.removes) or not all(fetched)

    def renames(self) -> tuple[tuple[bytes, bytes], ...]:
        """What is in the folder and arrives under another name: that name, and its own."""
        walks = (walk for walk in self._walks if walk.name and not manifest.path_fault(walk.name))
        return tuple(
            (walk.path, walk.name) for walk in walks if walk.path not in (walk.name, walk.key)
        )

    def tops(self) -> set[bytes]:
        """The files and folders under which a change could matter."""
        root = self.state.root
        walked = {walk.key for walk in self._walks if not walk.globbed}
        return walked | {
            rules.fixed_part(rule) if rules.is_glob(root, rule) else rules.normal(rule.source)
            for rule in self._send
        }

    def could_send(self, key: bytes, is_folder: bool) -> bool:
        """Whether a change to this path could change what is sent."""
        if self._is_ignore_file(key):
            return True
        walks = [walk for walk in self._walks if manifest.within(key, walk.key)]
        if walks:
            return any(meets(walk, key, is_folder) for walk in walks)
        skip = self.skip_under(PathRule("."), b"")
        named = self._named.leads_to(key) and not leaves_out(skip, b"", key, is_folder)
        return named or any(manifest.within(walk.key, key) for walk in self._walks)

    def skip_under(self, rule: PathRule, top: bytes) -> Skip:
        """The test for what to leave out below `top`, which was named and so is never left out."""
        ignore, job_results = self._ignore, self._is_job_results
        is_ignored = ignore and leaves_out(lambda *it: bool(ignore.verdict(*it)), b"", top, True)
        start = len(top) + 1 if is_ignored else 0
        by_git = self._git_test(top) if rule.gitignore else None
        logs = {file.removeprefix(self.state.root + b"/") for file in log_files.files}
        results = self._results
        if top and results and (results.covers(top) or not results.leads_to(top)):
            results = None

        def skip(path: bytes, is_folder: bool) -> bool:
            return bool(
                (ignore and ignore.verdict(path[start:], is_folder))
                or (results and results.covers(path))
                or (is_folder and job_results(path))
                or path in logs
                or (by_git and by_git(path, is_folder))
            )

        return skip

    def _git_test(self, top: bytes) -> Skip:
        from rvce.client.scan.gitignore import GitIgnore

        place = real_path(os.path.join(self.state.root, top))
        if place not in self._git:
            self._git[place] = GitIgnore(self.state.root, place, self._notes)
        ignores, above = self._git[place].ignores, place.rstrip(b"/") + b"/"
        return lambda path, is_folder: ignores(above + path[len(top) :].lstrip(b"/"), is_folder)

    def _is_ignore_file(self, key: bytes) -> bool:
        from rvce.client.scan import gitignore

        return bool(self._git) and posixpath.basename(key) == gitignore.NAME

    def _complete(self, source: Source) -> None:
        if sys.platform == "win32":
            from rvce.client.scan.modes import Modes

            Modes(self.state.sync).supply(source)
        self._fetched.mark(source, self._place)

    def _is_job_results(self, path: bytes) -> bool:
        if not path.startswith(b"results/"):
            return False
        if _ARCHIVES(path) or (self._by_number and _JOB_RESULTS(path)):
            return True
        return path.count(b"/") == 1 and self._folders.refresh().owner(path) is not None


def located(source: Source, rows: manifest.Rows) -> list[tuple[bytes, bytes]]:
    """Each file's name at the far end, and where it is here."""
    return [(path, source.locate(path)) for path, row in rows.items() if manifest.is_file(row)]
