"""Bringing a job's trace to the near end, and replaying it from there.

A trace is stored in the project's `.rvce/traces/`, by host and id. That of a job that has ended is
used as it is, with no connection. A transfer that is cut goes on from the bytes that have arrived.
"""

from __future__ import annotations

import hashlib
import re
from pathlib import Path
from typing import TYPE_CHECKING

from rvce.client.folder import state_folder
from rvce.client.remote.session import Session
from rvce.client.run.journal import host_key, of_job
from rvce.core.errors import FormatError, ProtocolError
from rvce.core.messages.traces import TraceFollows, WantTrace
from rvce.core.model import trace
from rvce.core.model.ids import Id
from rvce.core.model.remote import RemoteSettings
from rvce.core.model.status import Cursor
from rvce.core.model.trace import Overview, Span, Trace
from rvce.core.storage import durable
from rvce.core.wire import frames, resumable
from rvce.core.wire.channel import Channel

if TYPE_CHECKING:
    from rvce.replay.analysis import Replay


def collect(session: Session, folder: Path, job_id: str) -> Path:
    """Fetch the job's trace as it is now, and give the file that holds it."""
    state_folder(folder)
    path = _stored(folder, session.settings, job_id)
    durable.private_folder(path.parent)
    session.converse(lambda channel: _download(channel, session, path))
    return path


def forget(folder: Path, remote: RemoteSettings, job_id: str) -> None:
    """Drop the stored traces of a job and its tasks, which a rerun makes out of date."""
    path = _stored(folder, remote, str(Id.parse(job_id).whole_job))
    for stale in (path, *path.parent.glob(f"{path.stem}_*.trace")):
        stale.unlink(missing_ok=True)


def replay(session: Session, folder: Path, job_id: str, *, refresh: bool = False) -> Replay:
    """Analyse the job's trace, fetching it unless a final one is stored."""
    from rvce.replay.analysis import analyse

    found = None if refresh else _read_if_final(_stored(folder, session.settings, job_id))
    if found is None:
        path = collect(session, folder, job_id)
        found = trace.decode(path.read_bytes(), path)
    return analyse(found, _near_phases(folder, session.settings, found.overview))


def replay_file(path: Path) -> Replay:
    """Analyse a trace from an archive, or from somebody else."""
    from rvce.replay.analysis import analyse

    return analyse(trace.decode(path.read_bytes(), path))


def page(session: Session, folder: Path, job_id: str) -> str:
    """The job's replay as one self-contained HTML document."""
    from rvce.replay.page import render

    return render(replay(session, folder, job_id))


def _stored(folder: Path, remote: RemoteSettings, job_id: str) -> Path:
    name = f"{Id.parse(job_id).without_step}.trace"
    return folder / ".rvce" / "traces" / host_key(remote) / name


def _read_if_final(path: Path) -> Trace | None:
    try:
        found = trace.decode(path.read_bytes(), path)
    except (FileNotFoundError, FormatError):
        return None
    return found if found.overview.final else None


def _download(channel: Channel, session: Session, path: Path) -> None:
    partial = next(path.parent.glob(f"{path.stem}.*.part"), None)
    data = bytearray(partial.read_bytes() if partial else b"")
    held = Cursor(partial.suffixes[0][1:], len(data)) if partial else Cursor()
    channel.send(WantTrace(path.stem, held))
    offer = channel.receive(TraceFollows)
    if not re.fullmatch(r"[0-9a-f]{16}", offer.digest) or offer.size > trace.LARGEST:
        raise ProtocolError("the other end offered an impossible trace")
    offset = resumable.resume_at(held, offer.digest)
    if partial and not offset:
        partial.unlink(missing_ok=True)
    del data[min(offset, offer.size) :]
    partial = path.with_suffix(f".{offer.digest}.part")
    while len(data) < offer.size:
        frame = channel.receive_frame()
        if frame.command != frames.DATA:
            raise ProtocolError("the other end broke off a trace")
        resumable.store(partial, len(data), frame.payload)
        data += frame.payload
        session.progressed()
        session.observer.on_transfer("fetch", len(data), offer.size)
    partial.unlink(missing_ok=True)
    if not hashlib.sha256(data).hexdigest().startswith(offer.digest):
        if not offset:
            raise ProtocolError("the other end sent a trace that is not the one it offered")
        return _download(channel, session, path)  # a power cut spoilt what was held
    return durable.write_file(path, bytes(data))


def _near_phases(folder: Path, remote: RemoteSettings, overview: Overview) -> list[Span]:
    """The send and the fetch, moved onto the far end's clock: a send ends at the submission."""
    run = of_job(folder, remote, overview.job)
    noted = run.timings if run else []
    sent = next((phase for phase in noted if phase.name == "send"), None)
    if sent is None:
        return []
    over = max((span.ended for span in overview.spans), default=overview.submitted)
    spans = []
    for phase in noted:
        began = phase.began + overview.submitted - sent.ended
        began = max(began, over) if phase.name == "fetch" else began
        ended = began + phase.ended - phase.began
        spans.append(Span(phase.name, began, ended, phase.cpu, phase.memory))
    return spans
