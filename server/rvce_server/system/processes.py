"""What the system knows of processes. Linux has it all; elsewhere `ps` gives the most of it."""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from rvce.core.storage.process import read_proc, read_stat
from rvce_server.system import parts

_LINUX = sys.platform == "linux"
_SET_CHILD_SUBREAPER = 36
# These go to every process. Any other would kill the shells around a program that handles it, so
# it goes only to the processes that do.
_FOR_ALL = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGKILL, signal.SIGTERM}
_FOR_ALL |= {signal.SIGSTOP, signal.SIGCONT}


class Entry(NamedTuple):
    parent: int
    session: int
    memory: int


def detach(module: str, log: Path, *arguments: str) -> None:
    """Run `module`'s main as nobody's child, with its errors added to `log`."""
    command = [*parts.python_command(module), *arguments]
    with open(log, "ab") as errors:
        subprocess.run(
            ["/bin/sh", "-c", '"$@" &', "sh", *command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=errors,
            cwd="/",
            start_new_session=True,
            check=True,
        )


@contextlib.contextmanager
def waiting_for(whom: str) -> Iterator[None]:
    """If this takes a while, tell the user why."""
    timer = threading.Timer(
        2, logging.getLogger(__name__).warning, ["waiting for %s to answer", whom]
    )
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def adopt_orphans(wanted: bool) -> None:
    """While this is on, a descendant stays one whatever becomes of its parents."""
    if prctl := _prctl():
        prctl(_SET_CHILD_SUBREAPER, int(wanted), 0, 0, 0)


@functools.cache
def _prctl() -> Callable[..., int] | None:
    try:
        import ctypes

        return ctypes.CDLL(None).prctl
    except (ImportError, OSError, AttributeError):
        return None


def table() -> dict[int, Entry]:
    """Every living process, by pid."""
    if not _LINUX:
        argv = ["ps", "-A", "-o", "pid=", "-o", "ppid=", "-o", "pgid=", "-o", "rss=", "-o", "stat="]
        rows = map(bytes.split, subprocess.run(argv, capture_output=True).stdout.splitlines())
        return {
            int(row[0]): Entry(int(row[1]), int(row[2]), int(row[3]) << 10)
            for row in rows
            if not row[4].startswith(b"Z")
        }
    found, page = {}, os.sysconf("SC_PAGE_SIZE")
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        if (stat := read_stat(pid)) and (not stat.zombie or stat.threads > 1):
            found[pid] = Entry(stat.parent, stat.session, stat.resident_pages * page)
    return found


def family(entries: dict[int, Entry], roots: Iterable[int]) -> set[int]:
    """`roots` and all their descendants."""
    children: dict[int, list[int]] = {}
    found = list(roots)
    for pid, entry in entries.items() if found else ():
        children.setdefault(entry.parent, []).append(pid)
    for pid in found:
        found += children.pop(pid, [])
    return set(found)


def has_variable(pid: int, name: str, value: str) -> bool:
    return os.fsencode(f"{name}={value}") in read_proc(pid, "environ").split(b"\0")


def deliver(pids: Iterable[int], number: int, must_catch: bool = False) -> bool:
    """Signal a step's processes. With `must_catch`, spare them all unless one handles it."""
    pids = list(pids)
    if number not in _FOR_ALL or must_catch:
        catchers = [pid for pid in pids if catches(pid, number)]
        pids = catchers if catchers or must_catch else pids
    send(pids, number)
    return bool(pids)


def over_limit(resident: dict[int, int], limit: int) -> int:
    """The memory that these processes use, if that is over `limit`; else 0."""
    if sum(resident.values()) <= limit:
        return 0
    shares = {pid: own_memory(pid, size) for pid, size in resident.items()}
    # One that ended meanwhile has left its share to those that were weighed after it.
    used = sum(min(shares.get(pid, 0), entry.memory) for pid, entry in table().items())
    return used if used > limit else 0


def catches(pid: int, number: int) -> bool:
    mask = re.search(rb"SigCgt:\s*(\w+)", read_proc(pid, "status"))
    return not _LINUX or bool(mask and int(mask[1], 16) >> (number - 1) & 1)


def own_memory(pid: int, resident: int) -> int:
    """Its share of what is resident, so that pages which several processes map count once."""
    share = re.search(rb"^Pss:\s*(\d+)", read_proc(pid, "smaps_rollup"), re.MULTILINE)
    return int(share[1]) << 10 if share else resident


def send(pids: Iterable[int], *numbers: int) -> None:
    for pid in sorted(pids):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            for number in numbers:
                os.kill(pid, number)
