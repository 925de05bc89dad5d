"""A job's trace as it travels and is stored: one compressed journal (see docs/tracing.md).

Events and samples are rows of little-endian integers, kept as byte planes: the first byte of every
row, then the second, and so on, without the planes that are all zero. Like values then lie
together, which is what makes a trace small, and slicing does the work at the speed of C.
"""

from __future__ import annotations

import enum
import sys
import zlib
from array import array
from collections.abc import Sequence
from typing import Union

from rvce.core.errors import FormatError
from rvce.core.storage import journal
from rvce.core.storage.records import Frozen, Record

TICKS = 10_000_000  # in a second
LARGEST = 4 << 30  # unpacked

Layout = dict[str, str]  # each column's name and `array` type, in the order of a row
EVENT: Layout = {
    "gap": "q",  # ticks since the event before it ended
    "duration": "q",
    "bytes": "q",
    "peer": "i",
    "tag": "i",
    "context": "I",  # the communicator or group
    "age": "H",  # how many events ago its request was made
    "role": "B",
    "call": "B",  # counts from 1 in the lane's calls; 0 continues the event before
}
# Each is the change since the sample before: milliseconds twice, then KiB.
SAMPLE: Layout = {"at": "q", "cpu": "q", "memory": "q", "read": "q", "written": "q"}


class Kind(enum.IntEnum):
    TRANSFER, WAITING, COLLECTIVE = range(3)


class Role(enum.IntEnum):
    PLAIN, SENT, RECEIVED, JOINED, POLLED, SPAWNED, PROBED, STARTED, COMPLETED = range(9)


class Span(Frozen):
    """A phase or a step. Times are seconds since the epoch."""

    name: str
    began: float
    ended: float
    cpu: float | None = None
    memory: int | None = None
    step: bool = False
    failure: str = ""  # why a step or the build did not succeed


class Overview(Record, kind="overview"):
    job: str
    name: str
    state: str
    submitted: float
    final: bool = True
    attempt: int = 1
    tasks: int = 0  # of an array, whose steps are then its tasks
    spans: tuple[Span, ...] = ()
    kinds: tuple[str, ...] = ()
    cpus: int | None = None  # asked for, in all
    memory: int | None = None  # asked for, on each node
    max_size: int = 0
    warnings: tuple[str, ...] = ()
    reason: str = ""  # for its state, as `rvce run` gives it
    failed_at: str = ""  # the description's line
    pauses: tuple[tuple[float, float], ...] = ()  # when each began and ended
    ranks_apart: bool = False  # a scheduler starts its ranks, so the steps' figures may miss them


class CallTotal(Frozen):
    name: str
    kind: Kind
    count: int
    ticks: int


class LaneRecord(Record, kind="lane"):
    """One rank or task. Times are ticks since the epoch on its node's clock."""

    model: str  # mpi or pvm
    id: int  # the rank or tid
    size: int
    launch: str
    node: str
    program: str
    pid: int
    began: int
    ended: int = 0  # 0 if it never exited normally
    cut_at: int = 0  # where the size cap ended its events
    inside: int = 0  # the call that it never returned from
    inside_since: int = 0  # when it entered that, or else its last call if it never exited
    calls: tuple[CallTotal, ...] = ()
    sent: tuple[tuple[int, int, int], ...] = ()  # peer, messages and bytes, whatever the cap
    planes: int = 0
    blob: bytes = b""
    signal: str = ""  # one after which it finished no call, such as SIGSEGV
    signalled_at: int = 0
    polling: bool = False  # its last call was a poll that found nothing
    threads: int = 0  # how many made calls, if that is known
    alive_at: int = 0  # when the runner last saw its process, if it could
    gone_at: int = 0  # and when it first missed it


class ProcessRecord(Record, kind="process"):
    """One process's samples, and totals that hold whatever the cap."""

    node: str
    pid: int
    name: str
    began: float
    ended: float
    cpu: float = 0
    memory: int = 0  # its peak
    read: int = 0
    written: int = 0
    cut: bool = False
    planes: int = 0
    blob: bytes = b""
    command: str = ""  # release 1.0 kept none, and counted a child's I/O in its parent too
    proportional: bool = False  # its memory has only its share of the pages that others map too
    earlier: str = ""  # the command that it was at its peak, before an exec


class Trace(Frozen):
    overview: Overview
    lanes: Sequence[LaneRecord] = ()
    processes: Sequence[ProcessRecord] = ()


_Part = Union[Overview, LaneRecord, ProcessRecord]


def encode(trace: Trace) -> bytes:
    parts: list[_Part] = [trace.overview, *trace.lanes, *trace.processes]
    data = b"".join([journal.HEADER, *map(journal.encode, parts)])
    try:
        import lzma
    except ImportError:  # a Python that was built without it
        return zlib.compress(data)
    return lzma.compress(data, preset=6 if len(data) < 2 << 20 else 1)


def decode(packed: bytes, name: object = "the trace") -> Trace:
    import lzma

    unpacker = lzma.LZMADecompressor() if packed.startswith(b"\xfd7z") else zlib.decompressobj()
    try:
        data = unpacker.decompress(packed, LARGEST)
    except (lzma.LZMAError, zlib.error):
        data = b""
    types: list[type[_Part]] = [Overview, LaneRecord, ProcessRecord]
    parts = list(journal.decode(data, types, name))
    if not (unpacker.eof and parts and isinstance(parts[0], Overview)):
        raise FormatError(f"{name} is damaged")
    return Trace(
        parts[0],
        [part for part in parts if isinstance(part, LaneRecord)],
        [part for part in parts if isinstance(part, ProcessRecord)],
    )


def row_size(layout: Layout) -> int:
    return sum(array(code).itemsize for code in layout.values())


def to_planes(rows: bytes, layout: Layout) -> tuple[int, bytes]:
    """Rows in this machine's byte order, as a bit for each plane that is kept, and those planes."""
    width, offset = row_size(layout), 0
    planes = []
    for code in layout.values():
        size = array(code).itemsize
        places = range(offset, offset + size)
        planes += [rows[at::width] for at in places[:: 1 if sys.byteorder == "little" else -1]]
        offset += size
    kept = [at for at, plane in enumerate(planes) if plane.count(0) < len(plane)]
    return sum(1 << at for at in kept), b"".join(planes[at] for at in kept)


def from_planes(kept: int, blob: bytes, layout: Layout) -> dict[str, array[int]]:
    count, rest = divmod(len(blob), bin(kept).count("1") or 1)
    if rest or kept >> row_size(layout) or (blob and not kept):
        raise FormatError("the trace has a damaged table")
    columns, start = {}, 0
    for name, code in layout.items():
        column = columns[name] = array(code)
        rows = bytearray(count * column.itemsize)
        for byte in range(column.itemsize):
            if kept >> byte & 1:
                rows[byte :: column.itemsize] = blob[start : start + count]
                start += count
        kept >>= column.itemsize
        column.frombytes(rows)
        if sys.byteorder == "big":
            column.byteswap()
    return columns
