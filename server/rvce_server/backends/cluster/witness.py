"""A process that outlives a batch job which its scheduler kills with no warning, and says so.

TORQUE's qdel leaves the runner no time for an exit record, and a server that keeps no history then
forgets the job. When a node dies its witness dies too, so that is how the two are told apart.
"""

from __future__ import annotations

import os
import signal
from collections.abc import Callable
from pathlib import Path

from rvce.core.log import suppressed
from rvce.core.storage import journal
from rvce.core.storage.process import Process
from rvce.core.storage.records import Record
from rvce_server.runner import lost
from rvce_server.store.events import Outcome, Started


class _Word(Record, kind="witnessed"):
    outcome: Outcome


def word(folder: Path) -> Outcome | None:
    """What the witness of the attempt in `folder` made of its end."""
    found = journal.first(folder / "witness", _Word)
    return found.outcome if found else None


def start(folder: Path, explain: Callable[[], Outcome], follow_up: Callable[[], None]) -> None:
    """Watch this process, from outside its session, as it runs the attempt in `folder`.

    `follow_up` is called once the word has been given, and nothing of the attempt is left.
    """
    runner, (heard, kept_open) = Process.current(), os.pipe()
    if child := os.fork():
        os.close(heard)
        os.waitpid(child, 0)
        return
    try:
        os.setsid()
        os.close(kept_open)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if not os.fork() and not os.read(heard, 1) and not (folder / "exit").exists():
            claim = journal.first(folder / "start", Started)
            if claim and claim.runner == runner:
                with suppressed("noting how the job ended", OSError):
                    journal.create(folder / "witness", _Word(explain()))
                lost.kill_leftovers(folder)
                follow_up()
    finally:
        os._exit(0)
