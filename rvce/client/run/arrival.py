"""Receiving results, with each put in place soon after it has come and not when all have."""

from __future__ import annotations

import os
import time
from dataclasses import replace
from typing import TYPE_CHECKING

from rvce.client.run.forecast import Forecast
from rvce.client.run.landing import Landing
from rvce.core.messages.results import Pause
from rvce.core.messages.sync import Committed, Copy, Offer
from rvce.core.storage import durable
from rvce.core.sync import manifest
from rvce.core.sync.content import PIECE
from rvce.core.sync.manifest import Change, Rows
from rvce.core.sync.plan import Plan, Step
from rvce.core.sync.receive import commit
from rvce.core.sync.receive.receiver import Receiver, Work
from rvce.core.sync.receive.stage import name_of
from rvce.core.sync.state import TreeState
from rvce.core.wire.channel import Channel
from rvce.core.wire.frames import Frame

if TYPE_CHECKING:
    from rvce.client.run.live_pair import LivePair

_PLACE_EVERY = 2.0  # seconds, or 20 times as long as it last took


class Arrival(Receiver):
    """A receiver that puts whole files in place while the others are still on their way.

    That changes no manifest: the next plan just finds those files there.
    If results have come `live`, every sync but the last is `quick`.
    """

    def __init__(
        self,
        channel: Channel,
        state: TreeState,
        pair: str,
        landing: Landing,
        forecast: Forecast,
        live: LivePair | None,
    ) -> None:
        super().__init__(channel, state, pair, landing.policy, forecast.progress, landing)
        self._landing, self._forecast, self._live = landing, forecast, live
        self._place_at = time.monotonic() + _PLACE_EVERY
        self._has_placed = False

    def _consider(self, offer: Offer) -> Work | None:
        if work := super()._consider(offer):
            sizes = {step.path: manifest.size_of(step.row) for step in work.wanted.values()}
            self._forecast.expect(sizes, work.lacking)
        return work

    def _plan(self, offer: Offer, change: Change, target: Rows) -> Plan:
        if offer.quick and (live := self._live):  # its other rows may be of files long gone
            news = {p for p in change.puts if p in target and not live.passes_over(p, target[p])}
            news |= {above for path in news for above in manifest.ancestors(path)}
            change, target = Change(change.base, {}, []), {p: target[p] for p in sorted(news)}
        elif self._live:  # a file that the job put back as it was must still replace what came
            came = self._live.brought() & target.keys()
            target = target | {path: manifest.unmarked(target[path]) for path in came}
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

    def _commit(self, work: Work) -> Committed | None:
        if work.offer.quick:
            self._place(work)  # which, unlike a commit, may fail for one file
            if self._missing(work):  # a file here has changed meanwhile
                return None
        elif self._extend(work.plan.steps):
            return None
        return super()._commit(work)

    def _extend(self, steps: list[Step]) -> set[bytes]:
        """Carry out those that only add to a file, as after a cut, and return their paths."""
        if not self._live:
            return set()
        extend = self._live.extender.extend_from
        staged = ((s, self._stage.path(name_of(s.row))) for s in steps if s.needs_content)
        grown = ((step, path) for step, path in staged if step.replaces and os.path.exists(path))
        return {step.path for step, path in grown if extend(path, step, self._landing)}

    def _place(self, work: Work) -> None:
        began, self._has_placed, has_failed = time.monotonic(), True, False
        missing = {step.row[2:] for step in self._missing(work)}
        files = {s.path for s in work.plan.steps if s.needs_content and s.row[2:] not in missing}
        extended = self._extend([step for step in work.plan.steps if step.path in files])
        paths = files.union(*map(manifest.ancestors, files)) - extended
        if steps := [step for step in work.plan.steps if step.path in paths]:
            try:
                self._carry_out(steps, work)
            except OSError as error:
                has_failed = self._pass_over(error, steps, work)
        if files and (again := super()._consider(replace(work.offer, start=work.offer.length))):
            work.plan, work.wanted = again.plan, again.wanted
        now = time.monotonic()
        self._place_at = now + max(_PLACE_EVERY, 20 * (now - began))
        if has_failed:
            self._place(work)

    def _carry_out(self, steps: list[Step], work: Work) -> None:
        with commit.locked(self._state):
            held = self._state.manifest(self._pair)
            if self._stage.folder.exists() and held.tag == work.held_digest:
                self._landing.admit(Plan(steps))
                self._landing.committing(Plan(steps))
                if self._live and work.offer.quick:
                    self._live.note(step.path for step in steps if step.needs_content)
                no_change = Change(held.rows, {}, [])
                warnings = commit.commit(self._state, self._stage, steps, no_change, held.tag)
                self._landing.placed(steps, warnings)

    def _pass_over(self, error: OSError, steps: list[Step], work: Work) -> bool:
        """A file that cannot be replaced, as a viewer's on Windows, is for the last commit to tell.

        Returns whether it has been dropped from the plan.
        """
        path = os.fsencode(error.filename or "")[len(self._state.root) + 1 :]
        if durable.is_full(error) or path not in (step.path for step in steps):
            raise error
        others = [step for step in steps if not manifest.within(step.path, path)]
        if not (self._live and work.offer.quick):
            self._landing.placed(others, [])
            return False
        self._live.stuck.add(path)
        self._landing.placed(others, [f"{durable.file_error(error)}; it is tried again at the end"])
        return True
