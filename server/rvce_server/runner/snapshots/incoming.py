"""The files for a snapshot, between their sync and the job's build.

Their manifest always waits here. If the workspace must be left alone, so does the whole tree.
"""

from __future__ import annotations

import os
from pathlib import Path

from rvce.core.errors import FileError
from rvce.core.model.spec import JobSpec
from rvce.core.storage import durable, journal
from rvce.core.sync import content, manifest
from rvce.core.sync.manifest import Rows
from rvce.core.sync.plan import Plan
from rvce.core.sync.receive.stage import Stage, name_of
from rvce.core.sync.state import TreeState
from rvce.core.sync.table import Edit
from rvce.core.text import printable
from rvce_server.runner import shares
from rvce_server.runner.snapshots import layout
from rvce_server.store.job import incoming_folder

SET_ASIDE = (
    "the workspace is left as it is: this job gets a folder of its own, with the files that were "
    "sent and what `share` names"
)


def note_manifests(folder: Path, sent: Rows, state: TreeState) -> None:
    """The job's own, and the paths that other descriptions had sent to the workspace by now."""
    others = {path: b"" for table in state.receivers() for path in table.rows.keys() - sent.keys()}
    path = durable.private_folder(folder) / "manifest"
    journal.rewrite(path, Edit.of(sent), Edit.of(others), flush=False)


def manifests_in(folder: Path) -> tuple[Rows, Rows] | None:
    found = [edit.unpack()[0] for edit in journal.read(folder / "manifest", [Edit])]
    return (found[0], found[1]) if len(found) == 2 else None


def set_aside(
    spec: JobSpec,
    token: str,
    mkdir: tuple[str, ...],
    state: TreeState,
    plan: Plan,
    sent: Rows,
    stage: Stage,
) -> bytes:
    """Lay out the files that were sent, with links to what is shared. Returns where."""
    listed = _links(state.root, shares.matches(spec.workspace, spec.share), plan)
    for path, row in sent.items():
        if not any(each in listed and listed[each].link for each in manifest.ancestors(path)):
            listed.setdefault(path, _entry(state.root, path, row))
    arriving = {step.path for step in plan.steps if step.needs_content}
    standing, moved, now = set(plan.standing), {}, state.stats.next_tick()

    def place(path: bytes, target: bytes) -> None:
        name, size = name_of(sent[path]), manifest.size_of(sent[path])
        if path in standing:
            layout.Copier(state.root)(path, target)
        elif path in arriving and size and name not in moved:
            os.rename(stage.path(name), target)
            moved[name] = target
        else:
            source = moved.get(name) or os.path.join(state.root, path)
            _copy(source if size else os.fsencode(os.devnull), target, sent[path])
        os.chmod(target, manifest.mode_of(sent[path]) & 0o777)
        # The times that they would have in the workspace, or `make` would go by their names.
        at = now if path in arriving else os.stat(os.path.join(state.root, path)).st_mtime_ns
        os.utime(target, ns=(at, at))

    tree = incoming_folder(spec.workspace, token) / "tree"
    durable.remove_tree(tree)
    layout.lay_out([listed[path] for path in sorted(listed)], tree, place)
    # The near end will take it that they need not cross again.
    files = ((path, sent[path]) for path in arriving)
    state.store.refresh()
    state.store.keep(files, lambda path: os.path.join(os.fsencode(tree), path))
    for name in mkdir:
        (tree / name).mkdir(parents=True, exist_ok=True)
    return os.fsencode(tree)


def _links(root: bytes, shared: list[bytes], plan: Plan) -> dict[bytes, layout.Entry]:
    """A shared folder in which the plan changes something is opened up, as far as it must be."""
    changing = {step.path: step for step in plan.steps}
    leading = {folder for path in changing for folder in manifest.ancestors(path)}
    listed: dict[bytes, layout.Entry] = {}
    pending = [top for top in shared if not set(shared) & set(manifest.ancestors(top))]
    while pending:
        path = pending.pop()
        place, step = os.path.join(root, path), changing.get(path)
        if not step and path not in leading:
            listed |= {up: layout.Entry(up, mode=0o755) for up in manifest.ancestors(path)}
            listed[path] = layout.Entry(path, link=place)
        elif os.path.isdir(place) and (not step or manifest.is_folder(step.row)):
            pending += (path + b"/" + name for name in os.listdir(place))
    return listed


def _entry(root: bytes, path: bytes, row: bytes) -> layout.Entry:
    if manifest.is_folder(row):
        return layout.Entry(path, mode=manifest.mode_of(row) & 0o777 | 0o700)
    if manifest.is_file(row):
        return layout.Entry(path)
    return layout.Entry(path, link=layout.link_from(root, path, manifest.tail_of(row)))


def _copy(source: bytes, target: bytes, row: bytes) -> None:
    try:
        with open(source, "rb") as old, open(target, "wb") as new:
            digest = content.copy(old.fileno(), new.fileno(), manifest.size_of(row))
    except FileNotFoundError:
        digest = b""
    if digest != manifest.tail_of(row):
        raise FileError(f"{printable(source)} changed while it was copied for the job; try again")
