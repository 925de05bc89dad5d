"""A fetch that leaves some results on purpose, and says which."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace

from rvce.core.log import suppressed
from rvce.core.messages.results import Result
from rvce.core.messages.run import FetchNotes
from rvce.core.model.ids import is_own_job
from rvce.core.model.verbs import FetchKind
from rvce.core.sync import content
from rvce.core.sync.rules import Selection
from rvce.core.sync.scan import Source
from rvce.core.text import plural, size_text, some
from rvce_server.store import left_files
from rvce_server.store.job import Job
from rvce_server.workspace.choosing.listing import Files, LimitedScanner, Listing
from rvce_server.workspace.results import Successor


class ChosenResults(Listing):
    """Left files do not hold the workspace, so a later job may replace them."""

    _scanner = LimitedScanner

    def scan(self) -> Source:
        """A left file that is asked for by name, as its job's, must still be that job's."""
        source, job = super().scan(), self._job
        replaced = left_files.replaced(job) if job and self._kind == FetchKind.PATHS else ()
        if job and (names := [path for path in source.rows if source.locate(path) in replaced]):
            self._lost.append(
                f"{some(names)} is no longer as {self._name(job.id)} left it (with no id, "
                "`rvce fetch PATH` brings it as it is)"
            )
            for path in names:
                del source.rows[path]
        return source

    def notes(self) -> FetchNotes:
        notes, job = super().notes(), self._job
        left, places = self._left(self._source)
        is_final = self._kind == FetchKind.RESULTS and not notes.unfinished
        if left and job and is_final and is_own_job(self._id):
            with suppressed("noting the results that are left", OSError):
                left_files.record(job, {places[path]: it for path, it in left.items()})
        return replace(notes, warnings=(*notes.warnings, *self._telling(left)), left=bool(left))

    def preview(self) -> tuple[list[Result], list[str]]:
        """What would come and what would be left, and the entries that match nothing."""
        source, files = self.every(self._rules, self._leaves_inputs())
        with self._state.stats:
            results = list(self._described(source, files))
        left, _ = self._left(Source(source.root))
        results += (Result(p, it.st_size, _data(it), left=True) for p, it in left.items())
        return sorted(results, key=lambda result: result.path), source.missing[:100]

    def _leaves_inputs(self) -> bool:
        return bool(self._job and self._job.spec.snapshot and self._kind == FetchKind.RESULTS)

    def _described(self, source: Source, files: Files) -> Iterator[Result]:
        for path, status in files.items():
            digest = self._state.stats.lookup(source.key(path), status)
            if not digest and status.st_size <= content.PIECE:
                with suppressed("reading a result", OSError), open(source.locate(path), "rb") as it:
                    digest = self._state.stats.read(source.key(path), it.fileno())[1]
            yield Result(path, status.st_size, _data(status), digest or b"")

    def _left(self, taken: Source) -> tuple[Files, dict[bytes, bytes]]:
        """What the job's entries or this fetch's would bring but for the choice, and where."""
        job, is_results = self._job, self._kind == FetchKind.RESULTS
        if job and is_results and job.is_marked("replaced"):
            return {}, {}
        chosen, files = self.every(self._rules, is_results)
        known = {*map(taken.locate, taken.rows), *map(chosen.locate, files)}
        own = job.spec.fetch if job and is_results else ()
        # The job's own exclusions were never results, and are not worth a word.
        asked = tuple(rule for rule in self._rules if rule in own or not rule.exclude)
        left, places = {}, {}
        for rules in {tuple(replace(it, max_size=None) for it in each) for each in (own, asked)}:
            source, files = self.every(rules, is_results)
            for path, status in files.items():
                if (place := source.locate(path)) not in known:
                    known.add(place)
                    left[path], places[path] = status, place
        return left, places

    def _telling(self, left: Files) -> list[str]:
        if not left:
            return []
        largest = sorted(left, key=lambda path: -_data(left[path]))
        names = [f"{os.fsdecode(path)} ({size_text(left[path].st_size)})" for path in largest[:5]]
        more = f" and {len(left) - 5:,} more" * (len(left) > 5)
        line = f"left {plural(len(left), 'file')} at the far end: {some(names)}{more}"
        if self._kind == FetchKind.RESULTS:
            id = f" {self._request.label}{self._id}" * bool(self._id)
            line += (
                f". `rvce fetch{id} PATH` brings one, and `rvce fetch{id} --max-size none` all "
                "that [fetch] lists"
            )
        return [line]

    def _covers(self, job: Job) -> bool:
        return True

    def _report(
        self,
        id: object,
        later: Successor | None,
        foreign: list[bytes],
        lost: list[str],
        gone: list[str],
    ) -> None:
        asked = Selection(self._rules).covers
        gone = [name for name in gone if os.path.isabs(name) or asked(os.fsencode(name))]
        super()._report(id, later, foreign, lost, gone)


def _data(status: os.stat_result) -> int:
    """A small file may lie in its inode, and so have no blocks."""
    return min(status.st_size, max(512 * status.st_blocks, content.BLOCK))
