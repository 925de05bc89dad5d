"""The near end's half of a live fetch's own sync pair, and the list of what that has brought."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable

from rvce.client.records.plan import RunPlan
from rvce.client.run.extending import Extender
from rvce.core.storage import durable
from rvce.core.storage.lock import Lock
from rvce.core.sync import manifest
from rvce.core.sync.live import pairs
from rvce.core.sync.state import TreeState
from rvce.core.sync.table import Table


class LivePair:
    """The pair of one job. Its user holds the `lock` of that name."""

    def __init__(self, state: TreeState, plan: RunPlan, usual: str, mark: str) -> None:
        self._state, self._plan, self._usual = state, plan, usual
        self.mark = mark
        self.name = pairs.name(usual, self.mark)
        self.lock = f"{self.name}.following"
        self.extender = Extender(state)
        self._folder = state.sync / f"in-{self.name}"
        self._brought = Table(state.sync / f"{self.name}.brought", flush=False)
        self.stuck: set[bytes] = set()  # paths that could not be written

    def open(self) -> None:
        """Start the pair as a fork of the usual one."""
        every = self._plan.choices.follow
        live = [rule for rule in self._plan.spec.fetch if rule.live or rule.exclude or every]
        pairs.fork(self._state, f"in-{self._usual}", f"in-{self.name}", live)

    def passes_over(self, path: bytes, row: bytes) -> bool:
        """Whether a sync before the last leaves this path alone."""
        is_stuck = not self.stuck.isdisjoint((path, *manifest.ancestors(path)))
        return is_stuck or self.extender.is_newer(path, row)

    def note(self, paths: Iterable[bytes]) -> None:
        """Add these to what it has `brought`."""
        with contextlib.suppress(OSError):
            known = self._brought.refresh().rows
            self._brought.update({path: b"" for path in paths if path not in known})

    def brought(self) -> set[bytes]:
        return set(self._brought.refresh().rows)

    def forget(self) -> None:
        """The job's last fetch is over."""
        (self._state.sync / f"{self.name}.brought").unlink(missing_ok=True)

    def close(self) -> None:
        """Join it to the usual pair, by which no other command may be fetching."""
        pairs.join(self._state, f"in-{self._usual}", f"in-{self.name}")

    def take_over(self) -> None:
        """For a plain fetch: go on from where a live one was given up."""
        lock = Lock(durable.private_folder(self._state.sync) / self.lock)
        if self._folder.exists() and lock.take():
            try:
                self.close()
            finally:
                lock.release()
