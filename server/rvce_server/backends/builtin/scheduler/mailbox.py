"""How a launcher is told to look at a job again, from its own host or any that shares the home."""

from __future__ import annotations

from pathlib import Path

from rvce.core.storage import durable, journal
from rvce.core.storage.records import Record
from rvce_server.backends.builtin.scheduler import daemon
from rvce_server.store.job import Job
from rvce_server.system import parts


class _Agent(Record, kind="agent"):
    round: int
    worker: tuple[str, ...]


def post(job: Job) -> None:
    inbox = daemon.host_folder(job.home, job.submission.by.host) / "inbox"
    (durable.private_folder(inbox) / job.id).touch(0o600)


def waiting(home: Path) -> list[str]:
    return [name for name in durable.names_in(_inbox(home)) if name.isdecimal()]


def collect(home: Path) -> list[int]:
    """A note is removed before its job is read, so a later change leaves another."""
    names = waiting(home)
    for name in names:
        (_inbox(home) / name).unlink(missing_ok=True)
    return [int(name) for name in names]


def is_pinned(job: Job) -> bool:
    return any(pin.round == job.round for pin in journal.read(job.folder / "agent", [_Agent]))


def pin_agent(job: Job) -> None:
    """This round of the job keeps this agent, whichever one the launcher comes from."""
    journal.rewrite(job.folder / "agent", _Agent(job.round, _own_worker()), flush=False)


def worker_command(job: Job) -> tuple[str, ...]:
    pinned = journal.first(job.folder / "agent", _Agent)
    return pinned.worker if pinned else _own_worker()


def _own_worker() -> tuple[str, ...]:
    return tuple(parts.python_command("rvce_server.backends.builtin.launcher.worker"))


def _inbox(home: Path) -> Path:
    return daemon.host_folder(home) / "inbox"
