"""A job's results as `stat` shows them, which costs one call for each entry."""

from __future__ import annotations

import os
from collections.abc import Iterable
from math import inf

from rvce.core.model.spec import PathRule
from rvce.core.sync import manifest
from rvce.core.sync.rules import Selection, is_glob, normal
from rvce.core.sync.scan import Scanner, Source
from rvce_server.runner import outputs
from rvce_server.store.job import Job
from rvce_server.workspace.results import Place, Results

Files = dict[bytes, os.stat_result]  # by the path under which each would arrive


class LimitedScanner(Scanner):
    """Passes over a file that is above its `max_size`, without reading it.

    Of the entries that cover a file, the longest decides, though a glob never lifts a limit.
    """

    deciding: Iterable[PathRule] = ()  # by default, the entries that are scanned

    def add(self, entries: Iterable[PathRule], folder: bytes = b"", prefix: bytes = b"") -> None:
        root = os.path.join(self.source.root, folder)
        rules = (it for it in self.deciding or entries if not it.exclude)
        rules = (it for it in rules if it.max_size or not is_glob(root, it))
        ranked = sorted(rules, key=lambda it: (-len(normal(it.source)), it.max_size or inf))
        self._limits = [(Selection([it]).covers, it.max_size or inf) for it in ranked]
        self._least = min((most for _, most in self._limits), default=inf)
        super().add(entries, folder, prefix)

    def _add_match(
        self, rule: PathRule, match: bytes, glob: bool, folder: bytes, prefix: bytes
    ) -> None:
        self._own = rule.max_size or inf
        super()._add_match(rule, match, glob, folder, prefix)

    def _add_file(self, key: bytes, path: bytes, status: os.stat_result, compress: bool) -> None:
        if status.st_size <= self._least or status.st_size <= self._limit(path):
            self._add_fitting(key, path, status, compress)

    def _limit(self, path: bytes) -> float:
        walk = self.walks[-1]
        name = manifest.join(walk.name, path[len(walk.path) :].lstrip(b"/"))
        return next((most for covers, most in self._limits if covers(name)), self._own)

    def _add_fitting(self, key: bytes, path: bytes, status: os.stat_result, compress: bool) -> None:
        super()._add_file(key, path, status, compress)


class _Lister(LimitedScanner):
    """Its rows for files have no digests."""

    files: Files

    def _add_fitting(self, key: bytes, path: bytes, status: os.stat_result, compress: bool) -> None:
        self._put_file(key, path, status, compress, b"")
        self.files[path] = status


class Listing(Results):
    """Lists what the same fetch would scan."""

    _inputs: tuple[object, dict[bytes, tuple[int, ...]]] = (None, {})

    def every(self, rules: Iterable[PathRule], only_made: bool) -> tuple[Source, Files]:
        """What these rules match in all of the job's folders, or with no job in the workspace."""
        source, files = Source(self._state.root), {}
        if not (job := self._job):
            return source, self._list(source, rules, b"", b"")
        for place in self._places(job):
            files.update(self.in_place(source, rules, job, place, only_made))
        return source, files

    def in_place(
        self, source: Source, rules: Iterable[PathRule], job: Job, place: Place, only_made: bool
    ) -> Files:
        """With `only_made`, leave out a snapshot's inputs, and what is older than the job."""
        files = self._list(source, rules, place.root, place.prefix)
        if not only_made:
            return files
        if not place.is_snapshot:
            began = outputs.began(job)
            return {path: it for path, it in files.items() if self._written_at(it) > began}
        inputs, start = self._inputs_of(job), len(place.root) + 1
        return {
            path: it
            for path, it in files.items()
            if inputs.get(source.locate(path)[start:]) != (it.st_mode, it.st_size, it.st_mtime_ns)
        }

    def _deciding(self) -> Iterable[PathRule]:
        """The entries whose size limits hold, if not those that are listed."""
        return ()

    def _written_at(self, status: os.stat_result) -> int:
        """`cp -p` and `tar` give a new file an old time."""
        return status.st_ctime_ns

    def _list(self, source: Source, rules: Iterable[PathRule], root: bytes, prefix: bytes) -> Files:
        excluded = Selection(rules).excludes
        lister = _Lister(source, self._state.stats, lambda *_: lambda name, _: excluded(name))
        lister.files, lister.deciding = {}, self._deciding()
        lister.add(rules, root, prefix)
        return lister.files

    def _inputs_of(self, job: Job) -> dict[bytes, tuple[int, ...]]:
        from rvce_server.runner.snapshots import inputs

        version = job.inputs_file.exists() and job.inputs_file.stat().st_mtime_ns
        if version != self._inputs[0]:
            began = inputs.of(job)
            self._inputs = version, {k: it[:3] for k, it in began.files.items()} if began else {}
        return self._inputs[1]
