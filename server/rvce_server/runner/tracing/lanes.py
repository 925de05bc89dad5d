"""Reads the files that lane.h writes, whether their processes are running, ended or were killed."""

from __future__ import annotations

import contextlib
import dataclasses
import signal
import struct
from pathlib import Path

from rvce.core.model import trace
from rvce.core.model.trace import CallTotal, Kind, LaneRecord
from rvce.core.storage import journal
from rvce.core.storage.records import Record

_MAGIC = b"rvce-ln1"
_HEADER = struct.Struct("=8s5q6i64s32s128s")
_CALL = struct.Struct("=32s3q")
_PEER = struct.Struct("=3q")
_ENDING = struct.Struct("=4q")
_MOST_CALLS = 95
_ENDING_AT = _HEADER.size + _MOST_CALLS * _CALL.size
_PEERS_AT = _ENDING_AT + _CALL.size
_EVENT_SIZE = trace.row_size(trace.EVENT)


class Departure(Record, kind="departure"):
    """When a lane's process was last seen alive, and first seen gone. Times are ticks."""

    lane: str  # its file's name
    alive_at: int
    gone_at: int


def lane_files(folder: Path) -> list[Path]:
    return sorted([*folder.glob("mpi.*"), *folder.glob("pvm.*")])


def read_lanes(folder: Path) -> list[LaneRecord]:
    departures = {it.lane: it for it in journal.read(folder / "departures", [Departure])}
    found = []
    for path in lane_files(folder):
        if lane := _read(path.name[:3], path.read_bytes()):
            if seen := departures.get(path.name):
                lane = dataclasses.replace(lane, alive_at=seen.alive_at, gone_at=seen.gone_at)
            found.append(lane)
    return found


def read_pid(path: Path) -> int:
    """The process that writes this lane, or 0 if it has yet to say."""
    with open(path, "rb") as file:
        data = file.read(_HEADER.size)
    return _HEADER.unpack(data)[8] if data[:8] == _MAGIC and len(data) == _HEADER.size else 0


def _read(model: str, data: bytes) -> LaneRecord | None:
    if not data.startswith(_MAGIC) or len(data) < _PEERS_AT:
        return None  # it died, or the disk filled, before it could say who it was
    fields = _HEADER.unpack_from(data)
    began, ended, cut_at, inside_since, events, ident, size, pid, inside, calls, peers = fields[
        1:12
    ]
    node, program, launch = map(_text, fields[12:])
    # Release 1.0 left zeros here, or a further call.
    signalled_at, number, polling, threads = _ENDING.unpack_from(data, _ENDING_AT)
    if calls > _MOST_CALLS:
        number = polling = threads = 0
    totals = _rows(data[_HEADER.size :], _CALL, calls)
    sent = _PEER.iter_unpack(_rows(data[_PEERS_AT:], _PEER, peers))
    start = _PEERS_AT + peers * _PEER.size
    whole = max(0, min(events, (len(data) - start) // _EVENT_SIZE))
    planes, blob = trace.to_planes(data[start : start + whole * _EVENT_SIZE], trace.EVENT)
    return LaneRecord(
        *(model, ident, size, launch, node, program, pid, began, ended, cut_at, inside),
        inside_since=inside_since if inside or not ended else 0,
        calls=tuple(
            CallTotal(_text(name), Kind(kind), count, ticks)
            for name, kind, count, ticks in _CALL.iter_unpack(totals)
        ),
        sent=tuple(total for total in sent if total[1]),
        planes=planes,
        blob=blob,
        signal=_signal_name(number),
        signalled_at=signalled_at if number else 0,
        polling=bool(polling),
        threads=threads,
    )


def _signal_name(number: int) -> str:
    with contextlib.suppress(ValueError):
        return signal.Signals(number).name
    return ""


def _rows(data: bytes, row: struct.Struct, count: int) -> bytes:
    return data[: min(count, len(data) // row.size) * row.size]


def _text(field: bytes) -> str:
    return field.partition(b"\0")[0].decode(errors="replace")
