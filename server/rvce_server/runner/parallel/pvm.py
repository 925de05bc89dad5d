"""A private PVM daemon on this node, which lasts as long as one step's shell."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rvce.core.errors import BackendError, UsageError
from rvce.core.storage.process import Process
from rvce.core.text import printable
from rvce_server.system import parts

_ROOTS = ("/usr/lib/pvm3", "/usr/share/pvm3")
_PREFIX = "rvce-pvm-"
_PATIENCE = 60.0


def start(shell: int) -> dict[str, str]:
    """Start pvmd, and give the environment that reaches it."""
    inherited = Path(os.environ.get("PVM_TMP", ""))
    if inherited.name.startswith(_PREFIX) and _listening(inherited):
        return {}  # a step that was started from inside another joins its virtual machine
    root = os.environ.get("PVM_ROOT") or next(filter(os.path.isdir, _ROOTS), "")
    pvmd = shutil.which("pvmd") or shutil.which(f"{root}/lib/pvmd")
    if not pvmd:
        raise UsageError(
            "parallel = pvm, but there is no pvmd on this machine's PATH. "
            "Load PVM in [setup], or set PVM_ROOT in [env]."
        )
    # It holds a socket, so its name must be short.
    short = len(tempfile.gettempdir()) < 60
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=None if short else "/tmp"))
    settings = {"PVM_TMP": str(folder), "PVM_ALLOW_ROOT": "1"} | (
        {"PVM_ROOT": root} if root else {}
    )
    # Spawned tasks inherit the daemon's environment, and are looked for in the step's folder.
    (folder / "hosts").write_text("localhost ep=$PWD:$PVM_ROOT/lib:$PATH wd=$PWD\n")
    with open(folder / "said", "wb") as said:
        monitor = subprocess.Popen(
            [*parts.python_command(__name__), pvmd, str(folder), str(shell)],
            env={**os.environ, **settings, "PWD": os.getcwd()},
            stdin=subprocess.DEVNULL,
            stdout=said,
            stderr=said,
        )
    with open(folder / "said", "rb") as said:
        deadline = time.monotonic() + _PATIENCE
        while not _listening(folder):
            if monitor.poll() is not None or time.monotonic() > deadline:
                monitor.terminate()
                raise BackendError(f"pvmd did not start: {printable(said.read()[-500:].strip())}")
            time.sleep(0.005)
    return settings


def _listening(folder: Path) -> bool:
    with contextlib.suppress(OSError):
        return any(address.stat().st_size for address in folder.glob("pvmd.*"))
    return False


def main() -> None:
    """The monitor: halts pvmd, which ends its tasks, once the shell has gone or on TERM."""
    pvmd, folder, shell = sys.argv[1], Path(sys.argv[2]), Process.of(int(sys.argv[3]))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    daemon = subprocess.Popen([pvmd, "-nlocalhost", folder / "hosts"], stdin=subprocess.PIPE)
    try:
        while daemon.poll() is None and not shell.is_dead():
            time.sleep(0.1)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        daemon.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            daemon.wait(timeout=2)
        daemon.kill()
        shutil.rmtree(folder, ignore_errors=True)
