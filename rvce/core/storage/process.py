"""Knowing a process again: by host, boot, pid and start time, so that a reused pid fools nobody."""

from __future__ import annotations

import functools
import os
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Process:
    host: str
    boot: str
    pid: int
    started: str

    @classmethod
    def of(cls, pid: int) -> Process:
        return cls(socket.gethostname(), _boot(), pid, _start_time(pid) or "")

    @classmethod
    def current(cls) -> Process:
        return cls.of(os.getpid())

    @property
    def is_here(self) -> bool:
        return self.host == socket.gethostname()

    def is_dead(self) -> bool:
        """True only when that is certain: another host's process is never judged."""
        return self.is_here and (self.boot != _boot() or _start_time(self.pid) != self.started)


@functools.cache
def _boot() -> str:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return ""  # elsewhere start times are dates, which differ between boots anyway


def _start_time(pid: int) -> str | None:
    """None if the process has ended."""
    if sys.platform == "linux":
        try:
            fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        except OSError:
            return None
        return None if fields[0] in b"ZX" else fields[19].decode()
    if sys.platform == "win32":
        command = ["powershell", "-NoProfile", f"(Get-Process -Id {pid}).StartTime.Ticks"]
    else:
        command = ["env", "LC_ALL=C", "TZ=UTC", "ps", "-o", "lstart=", "-p", str(pid)]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None
