"""A fetch that leaves some results on purpose, and says which."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace
from math import inf

from rvce.core.log import suppressed
from rvce.core.messages.results import Result
from rvce.core.messages.run import FetchNotes
from rvce.core.model.verbs import FetchKind
from rvce.core.sync import content, manifest
from rvce.core.sync.rules import Selection
from rvce.core.sync.scan import Source
from rvce.core.text import plural, printable, size_text, some
from rvce_server.runner import outputs
from rvce_server.store import left_files
from rvce_server.store.job import Job
from rvce_server.workspace.choosing.listing import Files, LimitedScanner, Listing
from rvce_server.workspace.results import Damage


class ChosenResults(Listing):
    """Left files do not hold the workspace, so a later job may replace them."""

    _scanner = LimitedScanner

    def scan(self) -> Source:
        source, job = super().scan(), self._job
        if job and self._kind == FetchKind.PATHS:
            self._judge_named(job, source)
        return source

    def notes(self) -> FetchNotes:
        notes, job = super().notes(), self._job
        if self._kind == FetchKind.ARCHIVE:  # the fetch of the results has told what is left
            return notes
        (left, places), told = self._left(self._source), []
        if left and job and self._kind == FetchKind.RESULTS and not notes.unfinished:
            with suppressed("noting the results that are left", OSError):
                files = {places[path]: status for path, status in left.items()}
                left_files.record(job, files, self._end_in_place(job))
            known = left_files.read(job)
            listed = {path: known[places[path]] for path in left if places[path] in known}
            gone = sorted(p for p, it in listed.items() if not (it.fetched or it.is_there()))
            if gone:
                told.append(f"not as {self._name(job.id)} left it, and not fetched: {some(gone)}")
            had = {p for p, it in listed.items() if it.fetched}
            left = {p: it for p, it in left.items() if p not in had}
            notes = replace(notes, had=tuple(sorted(had))[:100] if job.round > 1 else ())
            paths = () if job.is_marked("fetched") else tuple(left)[:100]
            notes, left = replace(notes, left=paths), {p: left[p] for p in left.keys() - gone}
        return replace(notes, warnings=(*notes.warnings, *told, *self._telling(left, places)))

    def conclude(self) -> bool:
        if self._job and self._kind == FetchKind.PATHS and not self._source.unsteady:
            with suppressed("noting the results that have come", OSError):
                left_files.note_fetched(self._job, set(map(self._source.locate, self._source.rows)))
        return super().conclude()

    def preview(self) -> tuple[list[Result], list[str]]:
        """What would come and what would be left, and what is not to be had."""
        source, files = self.every(self._rules, self._leaves_inputs())
        job, is_results = self._job, self._kind == FetchKind.RESULTS
        end = self._end_in_place(job) if job and is_results else inf
        later = [path for path, status in files.items() if status.st_mtime_ns > end]
        with self._state.stats as stats:
            stats.provisional = self._unfinished or not job
            results = list(self._described(source, {p: files[p] for p in files.keys() - later}))
        left, _ = self._left(Source(source.root))
        results += (Result(p, it.st_size, _data(it), left=True) for p, it in left.items())
        missing = [*source.missing, *(f"{os.fsdecode(p)}, as the job left it" for p in later)]
        missing += dict.fromkeys(self._lost)  # each listing has noted the snapshots that are gone
        return sorted(results, key=lambda result: result.path), missing[:100]

    def _end_in_place(self, job: Job) -> float:
        """After which a file is not the job's. Nothing else writes in a snapshot."""
        return outputs.ended(job, self._on_disk) if job.final and not job.spec.snapshot else inf

    def _judge_named(self, job: Job, source: Source) -> None:
        """Files that are asked for as a job's should be that job's, and a left one must be."""
        known, own = left_files.read(job), self._name(job.id)
        files = [path for path, row in source.rows.items() if manifest.is_file(row)]
        if lost := [p for p in files if (it := known.get(source.locate(p))) and not it.is_there()]:
            self._lost.append(
                f"{some(lost)} is no longer as {own} left it (with no id, `rvce fetch PATH` brings "
                "it as it is)"
            )
        for path in lost:
            del source.rows[path]
        if not job.spec.snapshot:
            seen = {p: self._state.stats.last_seen(source.key(p)) for p in {*files} - {*lost}}
            began, end = outputs.began(job), self._end_in_place(job)
            if older := sorted(p for p, (_, _, changed) in seen.items() if changed < began):
                source.notes.append(f"older than {own}, so not made by it: {some(older)}")
            if later := sorted(p for p, (_, modified, _) in seen.items() if modified > end):
                source.notes.append(f"written after {own} ended: {some(later)}")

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
        own = job.spec.fetch if job and is_results else ()
        # The job's own exclusions were never results, and are not worth a word.
        asked = tuple(rule for rule in self._rules if rule in own or not rule.exclude)
        wider = {tuple(replace(it, max_size=None) for it in each) for each in (own, asked)}
        wider -= {self._rules, ()}
        if not wider or (job and is_results and job.is_marked("replaced")):
            return {}, {}
        chosen, files = self.every(self._rules, is_results)
        known = {*map(taken.locate, taken.rows), *map(chosen.locate, files)}
        left, places = {}, {}
        for rules in wider:
            source, files = self.every(rules, is_results)
            for path, status in files.items():
                if (place := source.locate(path)) not in known:
                    known.add(place)
                    left[path], places[path] = status, place
        return left, places

    def _telling(self, left: Files, places: dict[bytes, bytes]) -> list[str]:
        if not left:
            return []
        largest = sorted(left, key=lambda path: (-_data(left[path]), path))
        names = [f"{os.fsdecode(path)} ({size_text(left[path].st_size)})" for path in largest[:5]]
        more = f" and {len(left) - 5:,} more" * (len(left) > 5)
        line = f"left {plural(len(left), 'file')} at the far end: {some(names)}{more}"
        if self._job and self._kind == FetchKind.RESULTS:
            words = left_files.fetch_words(self._job, os.fsdecode(places[largest[0]]))
            line += f". `rvce fetch {self._request.label}{printable(words)}` brings one"
            if any(rule.max_size for rule in self._rules):
                line += ", and `--max-size none` lifts the limit"
        return [line]

    def _report(self, damage: Damage) -> None:
        asked = Selection(self._rules).covers
        gone = [name for name in damage.gone if os.path.isabs(name) or asked(os.fsencode(name))]
        super()._report(damage._replace(gone=gone))


def _data(status: os.stat_result) -> int:
    """A small file may lie in its inode, and so have no blocks."""
    return min(status.st_size, max(512 * status.st_blocks, content.BLOCK))
