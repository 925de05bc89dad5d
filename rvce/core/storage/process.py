"""Knowing a process again: by host, boot, pid and start time, so that a reused pid fools nobody."""

from __future__ import annotations

import functools
import os
import socket
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from rvce.core.storage.records import Frozen


class Process(Frozen):
    host: str
    boot: str
    pid: int
    started: str

    @classmethod
    def of(cls, pid: int) -> Process:
        return cls(socket.gethostname(), _boot(), pid, _start_time(pid) or "")

    @classmethod
    def current(cls) -> Process:
        return _own(os.getpid(), socket.gethostname())

    @property
    def is_here(self) -> bool:
        return self.host == socket.gethostname()

    def is_dead(self) -> bool:
        """True only when that is certain: another host's process is never judged."""
        return self.is_here and (self.boot != _boot() or _start_time(self.pid) != self.started)


class Stat(NamedTuple):
    """The useful fields of Linux's `/proc/PID/stat`."""

    name: str
    zombie: bool  # its main thread has ended; others may still run
    parent: int
    session: int
    cpu_ticks: int
    threads: int
    start_ticks: int  # after the boot
    resident_pages: int


def read_proc(pid: int, name: str) -> bytes:
    """The file `/proc/PID/name`. Empty if the process has gone, or is somebody else's."""
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""


def read_stat(pid: int) -> Stat | None:
    head, _, tail = read_proc(pid, "stat").rpartition(b")")  # the name may hold anything
    if not (fields := tail.split()):
        return None
    return Stat(
        name=head.partition(b"(")[2].decode(errors="replace"),
        zombie=fields[0] in b"ZX",
        parent=int(fields[1]),
        session=int(fields[3]),
        cpu_ticks=int(fields[11]) + int(fields[12]),
        threads=int(fields[17]),
        start_ticks=int(fields[19]),
        resident_pages=int(fields[21]),
    )


@functools.cache
def _own(pid: int, host: str) -> Process:
    """Each lock asks, and on macOS finding out takes a program."""
    return Process.of(pid)


@functools.cache
def _boot() -> str:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return ""  # elsewhere start times are dates, which differ between boots anyway


def _start_time(pid: int) -> str | None:
    """When the process started, in the system's own spelling. None if it has ended."""
    if sys.platform == "linux":
        stat = read_stat(pid)
        return str(stat.start_ticks) if stat and not stat.zombie else None
    if sys.platform == "win32":
        from rvce.core.storage import windows

        return windows.start_time(pid)
    command = ["env", "LC_ALL=C", "TZ=UTC", "ps", "-o", "lstart=", "-p", str(pid)]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None
