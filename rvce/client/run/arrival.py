"""Receiving results, with each put in place soon after it has come and not when all have."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace

from rvce.client.run.forecast import Forecast
from rvce.client.run.landing import Landing
from rvce.core.messages.results import Pause
from rvce.core.messages.sync import Copy, Offer
from rvce.core.sync import manifest
from rvce.core.sync.content import PIECE
from rvce.core.sync.manifest import Change, Rows
from rvce.core.sync.plan import Plan
from rvce.core.sync.receive import commit
from rvce.core.sync.receive.receiver import Receiver, Work
from rvce.core.sync.state import TreeState
from rvce.core.wire.channel import Channel
from rvce.core.wire.frames import Frame

_PLACE_EVERY = 2.0  # seconds, or 20 times as long as it last took


class Arrival(Receiver):
    """An early placing changes no manifest. The next plan just finds those files there.

    A live sync, which is `quick`, passes over the files that `is_newer` than its row for them.
    """

    def __init__(
        self,
        channel: Channel,
        state: TreeState,
        pair: str,
        landing: Landing,
        forecast: Forecast,
        is_newer: Callable[[bytes, bytes], bool] = lambda path, row: False,
    ) -> None:
        super().__init__(channel, state, pair, landing.policy, forecast.progress, landing)
        self._landing, self._forecast, self._is_newer = landing, forecast, is_newer
        self._place_at = time.monotonic() + _PLACE_EVERY
        self._has_placed = False

    def _consider(self, offer: Offer) -> Work | None:
        if work := super()._consider(offer):
            sizes = {step.path: manifest.size_of(step.row) for step in work.wanted.values()}
            self._forecast.expect(sizes, work.lacking)
        return work

    def _plan(self, offer: Offer, change: Change, target: Rows) -> Plan:
        if offer.quick:  # its other rows may be of another job, or of files that are long gone
            news = {p for p in change.puts if p in target and not self._is_newer(p, target[p])}
            news |= {above for path in news for above in manifest.ancestors(path)}
            change, target = Change(change.base, {}, []), {p: target[p] for p in sorted(news)}
        return super()._plan(replace(offer, quick=False), change, target)

    def _stage_content(self, frame: Frame, work: Work) -> None:
        if frame.command == Pause.CODE:
            return self._place(work)
        if frame.command == Copy.CODE and (copy := frame.parse(Copy)).source is None:
            self._forecast.note_zeros(copy.size)
        super()._stage_content(frame, work)
        row = work.offered.target.get(work.download.path)
        is_first_large = not self._has_placed and row and manifest.size_of(row) > PIECE
        is_unfinished = work.download.staged < work.lacking
        if is_unfinished and (is_first_large or time.monotonic() > self._place_at):
            self._place(work)
        return None

    def _place(self, work: Work) -> None:
        began, self._has_placed = time.monotonic(), True
        missing = {step.row[2:] for step in self._missing(work)}
        files = {s.path for s in work.plan.steps if s.needs_content and s.row[2:] not in missing}
        paths = files.union(*map(manifest.ancestors, files))
        if steps := [step for step in work.plan.steps if step.path in paths]:
            with commit.locked(self._state):
                held = self._state.manifest(self._pair)
                if self._stage.folder.exists() and held.tag == work.held_digest:
                    self._landing.admit(Plan(steps))
                    self._landing.committing(Plan(steps))
                    no_change = Change(held.rows, {}, [])
                    warnings = commit.commit(self._state, self._stage, steps, no_change, held.tag)
                    self._landing.placed(steps, warnings)
            if again := super()._consider(replace(work.offer, start=work.offer.length)):
                work.plan, work.wanted = again.plan, again.wanted
        now = time.monotonic()
        self._place_at = now + max(_PLACE_EVERY, 20 * (now - began))
