"""What a workspace lacks of its folder, judged by what the folder remembers. It needs no link."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from rvce.client.folder import DEFAULT_FILE
from rvce.client.records.store import tree_state
from rvce.client.run import plan
from rvce.client.run.sync_pair import SyncPair
from rvce.client.scan.outgoing import Outgoing
from rvce.core.errors import RvceError
from rvce.core.log import suppressed
from rvce.core.model.remote import RemoteSettings
from rvce.core.sync import manifest
from rvce.core.sync.manifest import Change
from rvce.desc import load


def unsent(folder: Path, file: Path | None, remote: RemoteSettings) -> list[bytes] | None:
    """The paths that a sync would change, or None if none has been made. If in doubt, no paths."""
    with suppressed("comparing the folder with its workspace", RvceError, OSError):
        description = load.load(file or folder / DEFAULT_FILE, check_paths=False)
        wanted = replace(plan.to_sync(description), remote=remote)
        if not wanted.send:
            return []
        state = tree_state(folder)
        sent = state.manifest(f"out-{SyncPair(folder, wanted).name()}").rows
        if not sent:  # another description may have sent the same files
            return [] if any(state.sync.glob("out-*/manifest")) else None
        outgoing = Outgoing.of(state, wanted)
        if outgoing.has_edits(sent):
            rows = outgoing.source.rows
            change = Change.between(sent, rows)
            paths = sorted({*change.puts, *change.removes})
            return [p for p in paths if not manifest.is_folder(rows.get(p) or sent[p])] or paths
    return []
