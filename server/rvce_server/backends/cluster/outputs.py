"""Results that NFS shows late: the node lists them before its exit record, and a fetch waits."""

from __future__ import annotations

import contextlib
import logging
import os
import time

from rvce_server.runner import outputs
from rvce_server.store.job import Job

_log = logging.getLogger(__name__)

_LATEST = 75.0  # seconds after the end; NFS keeps what it knows of a folder for up to 60


def wait(job: Job) -> None:
    for task in job.tasks.values():
        left = min(_LATEST, (task.ended or 0) + _LATEST - time.time())
        if left <= 0 or not task.start:
            continue
        deadline, root = time.monotonic() + left, job.run_folder(task)
        listed = outputs.of(job, task)
        for name, size, changed in listed.files if listed else ():
            while not _has_arrived(os.path.join(root, name), size, changed):
                if time.monotonic() > deadline:
                    _log.debug("job %s: %s has not shown up whole", job.id, name)
                    break
                time.sleep(0.25)


def _has_arrived(path: str, size: int, changed: int) -> bool:
    """Whether this host sees all of a file. Opening it, or its folder, makes NFS ask afresh."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except FileNotFoundError:
        with contextlib.suppress(OSError):
            os.listdir(os.path.dirname(path))
        return False
    except OSError:
        return True  # the fetch will say what is wrong with it
    status = os.fstat(descriptor)
    os.close(descriptor)
    return (status.st_mtime_ns, status.st_size) >= (changed, size)
