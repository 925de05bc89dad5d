"""Showing what is last known, on a terminal, while `status` or `logs` waits for the link."""

from __future__ import annotations

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator

from rvce.cli import job_tables
from rvce.cli.terminal import labelled
from rvce.client.observer import say
from rvce.client.records.last_known import LastKnown
from rvce.client.records.names import Target
from rvce.client.remote.session import Session
from rvce.core.model.filter import Filter
from rvce.core.model.status import JobStatus
from rvce.core.text import duration_text
from rvce.link import prompts

_SILENCE = 2.0  # seconds without an answer


@contextlib.contextmanager
def meanwhile(session: Session, show: Callable[[], None], wanted: bool = True) -> Iterator[None]:
    """Call `show` once, if the far end has not answered when the link fails or a moment is over."""
    over, showing = threading.Event(), threading.Lock()

    def wait() -> None:
        deadline = time.monotonic() + _SILENCE
        while not over.wait(0.02) and not session.connected:
            if prompts.ASKING.locked():
                deadline = time.monotonic() + _SILENCE
            elif session.has_failed or time.monotonic() > deadline:
                return show_once()
        return over.set()

    def show_once() -> None:
        with showing:
            if not over.is_set():
                over.set()
                show()

    if not (wanted and sys.stdout.isatty()):
        yield
        return
    threading.Thread(target=wait, daemon=True).start()
    try:
        yield
    finally:
        if session.has_failed and not session.connected:
            show_once()
        with showing:
            over.set()


def show_jobs(session: Session, target: Target, wanted: Filter) -> None:
    assert session.records
    if target.ids:
        kept = [known for id in target.ids if (known := session.last_known(id))]
    else:
        kept = LastKnown.on_host(session.records.folder, target.remote)
    found: list[tuple[JobStatus, float]] = []
    for known in kept:
        if (job := known.status()) and wanted.matches(job):
            found.append((job, known.heard_at))
    found.sort(key=lambda each: each[0].submitted or 0)
    ended = [job for job, _ in found if job.state.final]
    old = [] if target.ids else ended[: -job_tables.RECENT]
    if found := [(job, at) for job, at in found if job not in old]:
        _announce(
            target, min((at for job, at in found if not job.state.final), default=found[-1][1])
        )
        job_tables.print_jobs([labelled(job, target.label) for job, _ in found], steps=False)


def show_output(session: Session, target: Target, tail: int | None) -> None:
    (id,) = target.ids
    known = session.last_known(id)
    if known and (seen := known.output()):
        _announce(target, seen[1])
        lines = seen[0].splitlines(keepends=True)
        data = b"".join(lines if tail is None else lines[max(0, len(lines) - tail) :])
        sys.stdout.buffer.write(data + b"\n" * (data[-1:] not in b"\n"))
        sys.stdout.buffer.flush()
        say("that is all that was last known")


def _announce(target: Target, at: float) -> None:
    age = duration_text(max(0, time.time() - at))
    say(f"no answer from {target.remote.host} yet; still trying. Last known, {age} ago:")
