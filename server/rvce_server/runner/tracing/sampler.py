"""Samples the job's processes on one node, and reads the samples back.

Each round is one journal record, so a killed sampler loses nothing. Past its share of the size
cap it keeps only each process's totals, in a file that it replaces.
"""

from __future__ import annotations

import dataclasses
import os
import socket
import sys
import time
from array import array
from pathlib import Path

from rvce.core.model import trace
from rvce.core.model.trace import ProcessRecord
from rvce.core.storage import durable, journal
from rvce.core.storage.records import Record
from rvce_server.runner.tracing import notes
from rvce_server.runner.tracing.usage import PROPORTIONAL, Finder, Usage

_QUICKEST = 0.1  # a young job is sampled more often, so that a short one has a chart too
_REST = 30  # times the CPU time of a round, since weighing a large job takes long
_ROW = 5
_NOTABLE = 4096  # KiB; more than the shell that a command was forked from


class _Round(Record, kind="round"):
    """`blob` has a row for each process: its index, then its CPU, memory, reads and writes."""

    at: float
    named: tuple[tuple[int, int, str, float], ...] = ()  # index, pid, name and start of the new
    blob: bytes = b""
    commands: tuple[tuple[int, str], ...] = ()  # by index, for those that are new or have changed
    proportional: bool = False


class _Totals:
    """What each process has used so far."""

    def __init__(self, node: str) -> None:
        self._node = node
        self._indexes: dict[tuple[int, int], int] = {}
        self.totals: dict[int, ProcessRecord] = {}

    def enter(self, found: list[Usage], now: float) -> _Round:
        named, commands, rows = [], [], array("q")
        booted = now - time.clock_gettime(time.CLOCK_BOOTTIME)
        for usage in found:
            index = self._indexes.setdefault((usage.pid, usage.started), len(self._indexes))
            old = self.totals.get(index)
            began = old.began if old else round(min(now, booted + usage.started / 1e3), 3)
            if not old or old.name != usage.name:
                named.append((index, usage.pid, usage.name, began))
            known = old.command if old else ""
            command = usage.command or known
            if command != known:
                commands.append((index, command))
            peak = max(usage.memory << 10, old.memory if old else 0)
            self.totals[index] = ProcessRecord(
                *(self._node, usage.pid, usage.name, began, now, usage.cpu / 1e3, peak),
                *(usage.read << 10, usage.written << 10),
                command=command,
                proportional=PROPORTIONAL,
            )
            rows.extend((index, usage.cpu, usage.memory, usage.read, usage.written))
        return _Round(now, tuple(named), rows.tobytes(), tuple(commands), PROPORTIONAL)


def main() -> None:
    """Sample until it is ended or orphaned. The arguments are the folder, interval and room."""
    folder, interval, room = Path(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3])
    node = os.environ.get("SLURMD_NODENAME") or socket.gethostname()
    try:
        if durable.create_file(folder / f"sampler.{node}", b"", flush=False):
            _sample(folder, node, interval, room)
    except OSError as error:
        notes.warn(folder, f"sampling stopped early: {durable.file_error(error)}")


def _sample(folder: Path, node: str, interval: float, room: int) -> None:
    finder, totals, path = Finder(str(folder)), _Totals(node), folder / f"samples.{node}"
    parent, began, full = os.getppid(), time.monotonic(), False
    while os.getppid() == parent:
        before = time.process_time()
        if found := finder.sample():
            entry = totals.enter(found, round(time.time(), 3))
            if full:
                journal.rewrite(folder / f"totals.{node}", *totals.totals.values(), flush=False)
            else:
                journal.append(path, entry, flush=False)
                full = path.stat().st_size >= room
        pause = min(interval, max(_QUICKEST, (time.monotonic() - began) / 8))
        time.sleep(max(pause, _REST * (time.process_time() - before)))


def read_processes(folder: Path) -> list[ProcessRecord]:
    found: list[ProcessRecord] = []
    for path in sorted(folder.glob("samples.*")):
        node = path.name.partition(".")[2]
        detailed = _read_node(node, journal.read(path, [_Round]))
        for total in journal.read(folder / f"totals.{node}", [ProcessRecord]):
            old = detailed.get((total.pid, total.began), total)
            cut = old is total or total.ended > old.ended
            detailed[total.pid, total.began] = dataclasses.replace(
                total, cut=cut, planes=old.planes, blob=old.blob, earlier=old.earlier
            )
        found += detailed.values()
    return found


def _read_node(node: str, rounds: list[_Round]) -> dict[tuple[int, float], ProcessRecord]:
    names: dict[int, tuple[int, str, float]] = {}
    commands: dict[int, str] = {}
    series: dict[int, array[int]] = {}
    peaks: dict[int, dict[str, int]] = {}  # of each command that a process has been
    for entry in rounds:
        names.update((index, (pid, name, began)) for index, pid, name, began in entry.named)
        commands.update(entry.commands)
        rows = array("q", entry.blob)
        for start in range(0, len(rows), _ROW):
            index, rows[start] = rows[start], round(entry.at * 1e3)
            series.setdefault(index, array("q")).extend(rows[start : start + _ROW])
            own, command = peaks.setdefault(index, {}), commands.get(index, "")
            own[command] = max(own.get(command, 0), rows[start + 2])
    packed = [
        dataclasses.replace(
            _pack(node, *names[index], rows),
            command=commands.get(index, ""),
            earlier=_earlier(peaks[index], commands.get(index, "")),
            proportional=rounds[0].proportional,
        )
        for index, rows in series.items()
        if index in names
    ]
    return {(process.pid, process.began): process for process in packed}


def _earlier(peaks: dict[str, int], last: str) -> str:
    """The command that reached the peak, if the last one stayed well below it."""
    heaviest = max(peaks, key=peaks.__getitem__)
    return heaviest if peaks[heaviest] > peaks.get(last, 0) + _NOTABLE else ""


def _pack(node: str, pid: int, name: str, began: float, rows: array[int]) -> ProcessRecord:
    at, cpu, _, read, written = rows[-_ROW:]
    before = array("q", [round(began * 1e3), 0, 0, 0, 0]) + rows
    changes = array("q", map(int.__sub__, rows, before))
    planes, blob = trace.to_planes(changes.tobytes(), trace.SAMPLE)
    totals = (cpu / 1e3, max(rows[2::_ROW]) << 10, read << 10, written << 10)
    return ProcessRecord(node, pid, name, began, at / 1e3, *totals, planes=planes, blob=blob)
