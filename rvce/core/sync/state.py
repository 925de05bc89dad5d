"""What a tree keeps in its `.rvce` folder for syncing, at either end.

Each sync pair of a sender and a receiver has a folder of its own there, `out-*` or `in-*`.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from pathlib import Path

from rvce.core.storage import durable, journal
from rvce.core.storage.records import Record
from rvce.core.sync.manifest import Change
from rvce.core.sync.scan import real_path
from rvce.core.sync.statcache import StatCache
from rvce.core.sync.store import ContentStore
from rvce.core.sync.table import Edit, Table

_OFFERS_KEPT = 4


class TreeState:
    """A tree's manifests and caches, for one thread. Keep it: it holds them in memory."""

    def __init__(
        self, root: Path, budget: int, store: Callable[[Path, int], ContentStore] = ContentStore
    ) -> None:
        self.root = real_path(os.fsencode(root))
        self.folder = Path(os.fsdecode(self.root)) / ".rvce"
        self.sync = self.folder / "sync"
        self.stats = StatCache(self.sync)
        self.store = store(self.folder / "cache", budget)
        self._manifests: dict[str, Table] = {}

    def manifest(self, pair: str) -> Table:
        """The last manifest that the sync pair agreed on; its tag is the manifest's digest."""
        if pair not in self._manifests:
            path = self.sync / pair / "manifest"
            self._manifests[pair] = Table(path, flush=pair.startswith("in-"))
        return self._manifests[pair].refresh()

    def receivers(self, but: str = "") -> list[Table]:
        """The manifests of what each sync pair has put in this tree."""
        return [self.manifest(p.name) for p in self.sync.glob("in-*") if p.name != but]


class _Peer(Record, kind="peer"):
    codecs: tuple[str, ...]


class SenderMemory:
    """What the receiver is believed to hold, and the offers whose answer never came.

    Forgetting costs only bytes, so a failed write is let pass: a full disk can still send.
    """

    def __init__(self, state: TreeState, pair: str) -> None:
        self._state = state
        self._folder = state.sync / f"out-{pair}"
        self.agreed = state.manifest(self._folder.name)
        self.codecs = next((p.codecs for p in journal.read(self._folder / "peer", [_Peer])), ())

    @property
    def in_doubt(self) -> bool:
        return bool(self._offers())

    def note_offer(self, change: Change, before: bytes, after: bytes) -> bool:
        """Whether this offer has been made before."""
        path = self._offer(after)
        if path.exists():
            return True
        with contextlib.suppress(OSError):
            durable.private_folder(self._folder)
            durable.keep_newest(self._offers(), _OFFERS_KEPT)
            journal.rewrite(path, Edit.of(change.puts, change.removes, before, after), flush=False)
        return False

    def catch_up(self, held: bytes) -> bool:
        """The receiver says that it holds `held`. False if that means nothing here."""
        if self.agreed.refresh().tag != held:
            for edit in journal.read(self._offer(held), [Edit]):
                self.settle(Change(self.agreed.rows, *edit.unpack()), edit.before, held)
        return self.agreed.tag == held

    def settle(self, change: Change, before: bytes, after: bytes) -> None:
        """The receiver has made this change."""
        old = [change.base[path] for path in (*change.puts, *change.removes) if path in change.base]
        with contextlib.suppress(OSError):
            self.agreed.update(change.puts, change.removes, before, after)
        self._state.store.drop(old, unless_in=self.agreed.rows)
        self.forget_offers()

    def forget(self) -> None:
        (self._folder / "manifest").unlink(missing_ok=True)
        self.forget_offers()
        self.agreed.refresh()

    def note_codecs(self, codecs: tuple[str, ...]) -> None:
        if codecs != self.codecs:
            self.codecs = codecs
            with contextlib.suppress(OSError):
                path = durable.private_folder(self._folder) / "peer"
                journal.rewrite(path, _Peer(codecs), flush=False)

    def _offer(self, digest: bytes) -> Path:
        return self._folder / f"offer-{digest[:32].hex()}"

    def _offers(self) -> list[Path]:
        return list(self._folder.glob("offer-*"))

    def forget_offers(self) -> None:
        for path in self._offers():
            path.unlink(missing_ok=True)
