"""A job's results as `stat` shows them, which costs one call for each entry."""

from __future__ import annotations

import os
from collections.abc import Iterable

from rvce.core.model.spec import PathRule
from rvce.core.sync.rules import Selection
from rvce.core.sync.scan import Scanner, Source
from rvce_server.runner import outputs
from rvce_server.store.job import Job
from rvce_server.workspace.results import Place, Results

Files = dict[bytes, os.stat_result]  # by the path under which each would arrive


class LimitedScanner(Scanner):
    """Passes over a file that is above its entry's `max_size`, without reading it."""

    def _add_match(
        self, rule: PathRule, match: bytes, glob: bool, folder: bytes, prefix: bytes
    ) -> None:
        self._most = rule.max_size
        super()._add_match(rule, match, glob, folder, prefix)

    def _add_file(self, key: bytes, path: bytes, status: os.stat_result, compress: bool) -> None:
        if self._most is None or status.st_size <= self._most:
            self._add_fitting(key, path, status, compress)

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
            return {path: status for path, status in files.items() if status.st_mtime_ns > began}
        inputs, start = self._inputs_of(job), len(place.root) + 1
        return {
            path: it
            for path, it in files.items()
            if inputs.get(source.locate(path)[start:]) != (it.st_mode, it.st_size, it.st_mtime_ns)
        }

    def _list(self, source: Source, rules: Iterable[PathRule], root: bytes, prefix: bytes) -> Files:
        excluded = Selection(rules).excludes
        lister = _Lister(source, self._state.stats, lambda *_: lambda name, _: excluded(name))
        lister.files = {}
        lister.add(rules, root, prefix)
        return lister.files

    def _inputs_of(self, job: Job) -> dict[bytes, tuple[int, ...]]:
        from rvce_server.runner.snapshots import inputs

        version = job.inputs_file.exists() and job.inputs_file.stat().st_mtime_ns
        if version != self._inputs[0]:
            began = inputs.of(job)
            self._inputs = version, {k: it[:3] for k, it in began.files.items()} if began else {}
        return self._inputs[1]
