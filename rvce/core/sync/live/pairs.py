"""A live fetch's own sync pair, by which several jobs can be followed at once.

At each end it starts as a copy of the description's usual pair, and in the end replaces that.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable

from rvce.core.model.spec import PathRule
from rvce.core.storage import durable
from rvce.core.sync import manifest
from rvce.core.sync.manifest import Change
from rvce.core.sync.rules import Selection
from rvce.core.sync.state import TreeState

_KEPT_FOR = 30 * 86400  # one that is not followed to its end


def name(usual: str, mark: str) -> str:
    return f"{usual}-live-{mark.encode().hex()[:32]}"


def fork(state: TreeState, usual: str, own: str, live: Iterable[PathRule]) -> None:
    """Both names start with `in-` or `out-`.

    Rows under `live` are marked as old. So a file that is made again with the same content is still
    news, and is looked for at the near end.
    """
    if (state.sync / own).exists():
        return
    for old in state.sync.glob(f"{own.partition('-')[0]}-*-live-*"):
        with contextlib.suppress(OSError):
            if max(it.stat().st_mtime for it in (old, *old.iterdir())) < time.time() - _KEPT_FOR:
                durable.remove_tree(old)
    is_live = Selection(live, arriving=True).covers
    rows = {
        path: manifest.yielding(row) if manifest.is_file(row) and is_live(path) else row
        for path, row in state.manifest(usual).rows.items()
    }
    with contextlib.suppress(OSError):  # then the two ends compare whole manifests
        durable.private_folder(state.sync / own)
        state.manifest(own).update(rows, after=Change({}, rows, []).digest_after(manifest.EMPTY))


def join(state: TreeState, usual: str, own: str) -> None:
    """What is staged goes along, to be of use to the next fetch."""
    with contextlib.suppress(OSError):
        folder = durable.private_folder(state.sync / usual)
        for stage in (state.sync / own).glob("stage-*"):
            for old in folder.glob("stage-*"):
                durable.remove_tree(old)
            stage.rename(folder / stage.name)
        (state.sync / own / "manifest").replace(folder / "manifest")
    durable.remove_tree(state.sync / own)
