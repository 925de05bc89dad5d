"""A job's results as the dashboard lists them: only its own, and in plain words what is not."""

from __future__ import annotations

import os
from itertools import islice

from rvce.core.messages.results import OwnResults
from rvce.core.model.ids import Id
from rvce.core.sync import manifest
from rvce.core.text import plural, some
from rvce_server.runner import outputs
from rvce_server.workspace.choosing.chosen import ChosenResults
from rvce_server.workspace.results import Damage


class OwnListing(ChosenResults):
    """Lists what a fetch of the results would bring, and changes nothing."""

    def listed(self, limit: int) -> OwnResults:
        assert self._job
        source = self.scan()
        rows = sorted(item for item in source.rows.items() if manifest.is_file(item[1]))
        notes = [*self._lost, *source.notes]
        if left := sorted(self._left(source)[0]):
            notes.append(f"{plural(len(left), 'file')} over max-size, and left out: {some(left)}")
        if Id.parse(self._id).task is not None and not self._job.spec.snapshot:
            notes.append("its array's tasks share a folder, so any of them may have made these")
        if self._unfinished:
            notes.append(f"{self._name(self._id)} has not ended, so its files may be incomplete")
        elif source.missing and not self._lost:
            notes.append(f"nothing matches {some(source.missing)}")
        return OwnResults(
            self._rules,
            {
                os.fsdecode(path): (manifest.size_of(row), self._in_job(source.locate(path)))
                for path, row in islice(rows, limit)
            },
            len(rows),
            sum(manifest.size_of(row) for _, row in rows),
            tuple(notes[:20]),
            bool(self._lost),
            self._job.is_marked("fetched"),
        )

    def _in_job(self, place: bytes) -> str:
        """The path as `rvce cat ID` takes it."""
        assert self._job
        runs = os.path.realpath(os.fsencode(self._job.snapshots_folder))
        if not place.startswith(runs + b"/"):
            return outputs.name_of(place, self._state.root)
        name = outputs.name_of(place, runs)
        is_array = self._job.spec.tasks and Id.parse(self._id).task is None
        return name if is_array else name.partition("/")[2]

    def _report(self, damage: Damage) -> None:
        id, later, _, lost, gone = damage
        since = f"; {self._name(later.id)} has run in the same folder since" if later else ""
        if names := some(sorted(lost), 20):
            self._lost.append(f"left out, as no longer what {self._name(id)} wrote: {names}{since}")
        if gone:
            self._lost.append(f"made by {self._name(id)}, but gone: {some(gone, 20)}{since}")
