"""Bringing a job's trace to the near end.

A transfer that is cut goes on from the bytes that have arrived.
"""

from __future__ import annotations

import hashlib
import re
from pathlib import Path

from rvce.client.folder import state_folder
from rvce.client.records.traces import stored
from rvce.client.remote.session import Session
from rvce.core.errors import ProtocolError
from rvce.core.messages.traces import TraceFollows, WantTrace
from rvce.core.model import trace
from rvce.core.model.status import Cursor
from rvce.core.storage import durable
from rvce.core.wire import frames, resumable
from rvce.core.wire.channel import Channel


def collect(session: Session, folder: Path, job_id: str) -> Path:
    """Fetch the job's trace as it is now, and give the file that holds it."""
    state_folder(folder)
    path = stored(folder, session.settings, job_id)
    durable.private_folder(path.parent)
    session.converse(lambda channel: _download(channel, session, path))
    return path


def _download(channel: Channel, session: Session, path: Path) -> None:
    partial = next(path.parent.glob(f"{path.stem}.*.part"), None)
    data = bytearray(partial.read_bytes() if partial else b"")
    held = Cursor(partial.suffixes[0][1:], len(data)) if partial else Cursor()
    session.expect(channel, [path.stem])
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
