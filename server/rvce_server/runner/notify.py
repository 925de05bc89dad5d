"""`notify`: a shell command, run once after each round of a job, by whoever sees that it ended."""

from __future__ import annotations

import subprocess
import sys
import time
from pathlib import Path

from rvce.core.storage import durable
from rvce_server.runner import shell
from rvce_server.store.events import Noticed
from rvce_server.store.job import Job
from rvce_server.store.store import Store

_PATIENCE = 60


def see_through(job: Job) -> None:
    """A cluster kills whatever a runner leaves behind, so there the runner waits for it."""
    whole = Store(job.home).open(job.number)
    whole.settle()
    deadline = time.monotonic() + _PATIENCE
    while whole.final and time.monotonic() < deadline:
        if (job.folder / f"notify-{whole.round}" / "exit").exists():
            return
        time.sleep(0.05)


def main() -> None:
    home, number, round, state, exit_code, reason = sys.argv[1:]
    job = Store(Path(home)).open(number)
    folder = durable.private_folder(job.folder / f"notify-{round}")
    if not durable.create_file(folder / "start", b""):
        return
    ending = {"RVCE_STATE": state, "RVCE_EXIT_CODE": exit_code, "RVCE_REASON": reason}
    env = shell.environment(job, None, ending | {"RVCE_JOB_NAME": job.spec.name})
    argv = shell.command(job, folder / "notify.sh", job.spec.notify or "", "", setup=False)
    try:
        with open(folder / "output", "wb") as log:
            subprocess.run(
                argv, env=env, cwd=env["PWD"], stdout=log, stderr=log, timeout=_PATIENCE, check=True
            )
    except (OSError, subprocess.SubprocessError):
        job.record(Noticed(attempt=0, reason=f"notify failed; its output is in {folder}/output"))
    (folder / "exit").touch()
