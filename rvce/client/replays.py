"""A job's replay: its trace, with the send and the fetch from this folder's journal."""

from __future__ import annotations

from pathlib import Path

from rvce.client.records.jobs import JobRecords
from rvce.client.records.journal import unfinished
from rvce.client.records.traces import stored
from rvce.client.remote import traces
from rvce.client.remote.session import Session
from rvce.core.errors import FormatError
from rvce.core.log import suppressed
from rvce.core.model import trace
from rvce.core.model.remote import RemoteSettings
from rvce.core.model.trace import Overview, Span, Trace
from rvce.replay.analysis import Replay, analyse


def of_a_job(session: Session, folder: Path, job_id: str, *, refresh: bool = False) -> Replay:
    """Analyse a job's trace. That of a job that has ended is fetched only once."""
    found = None
    with suppressed("reading the stored trace", FileNotFoundError, FormatError):
        found = None if refresh else _read(stored(folder, session.settings, job_id))
    if not (found and found.overview.final):
        found = _read(traces.collect(session, folder, job_id))
    return analyse(found, _near_phases(folder, session.settings, found.overview))


def of_a_file(path: Path) -> Replay:
    """Analyse a trace from an archive, or from somebody else."""
    return analyse(_read(path))


def _read(path: Path) -> Trace:
    return trace.decode(path.read_bytes(), path)


def _near_phases(folder: Path, remote: RemoteSettings, overview: Overview) -> list[Span]:
    """The send and the fetch, moved onto the far end's clock: a send ends at the submission."""
    record = JobRecords(folder).find(remote, overview.job)
    runs = (run for run in unfinished(folder) if record and run.plan.token == record.plan.token)
    noted = next((run.timings for run in runs), record.rounds[-1].timings if record else ())
    sent = next((phase for phase in noted if phase.name == "send"), None)
    if sent is None:
        return []
    over = max((span.ended for span in overview.spans), default=overview.submitted)
    spans = []
    for phase in noted:
        began = phase.began + overview.submitted - sent.ended
        began = max(began, over) if phase.name == "fetch" else began
        ended = began + phase.ended - phase.began
        spans.append(Span(phase.name, began, ended, phase.cpu, phase.memory))
    return spans
