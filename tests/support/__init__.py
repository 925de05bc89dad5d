"""What the tests and benchmarks share."""

import contextlib
import os
import shutil
import signal
import time
from pathlib import Path

import pytest


def need(*programs):
    """Skip the test unless these are installed; in CI, fail it. Returns the first one's path."""
    path = f"{os.environ['PATH']}:/usr/sbin:/sbin"
    found = [shutil.which(program, path=path) for program in programs]
    if missing := [program for program, at in zip(programs, found, strict=True) if not at]:
        skip(f"needs {', '.join(missing)}: `make system-packages` installs it")
    return found[0]


def skip(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def wait_until(condition, timeout=60):
    """The first true value of `condition()`. Files may come and go while it looks at them."""
    deadline = time.monotonic() + timeout
    while True:
        began = time.monotonic()
        try:
            if value := condition():
                return value
        except FileNotFoundError:
            if began > deadline:
                raise
        else:
            assert began <= deadline, f"still false after {timeout} s: {condition}"
        # A condition that runs a command would otherwise take a core from what it waits for.
        time.sleep(min(max(0.02, time.monotonic() - began), 0.5))


def marked_processes(mark):
    """The command line of each process that has `mark` (NAME=value) in its environment, by pid."""
    found = {}
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if mark.encode() in (entry / "environ").read_bytes().split(b"\0"):
                words = (entry / "cmdline").read_bytes().replace(b"\0", b" ")
                found[int(entry.name)] = words.decode(errors="replace")
    return found


def kill_marked(mark):
    def all_gone():
        pids = marked_processes(mark)
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return not pids

    wait_until(all_gone)
