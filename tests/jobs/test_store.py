"""The job folder under races, crashes and damage. No process is started here."""

import dataclasses
import errno
import itertools
import os
import re
import socket
import time
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rvce.core.errors import FileError, NotFoundError
from rvce.core.messages.browsing import Place
from rvce.core.messages.control import ReadLog
from rvce.core.model.ids import Id
from rvce.core.model.origin import Origin
from rvce.core.model.spec import Alteration, JobSpec, Retry, Tasks
from rvce.core.model.status import CHANGES, State
from rvce.core.storage import durable, journal
from rvce.core.storage.process import Process
from rvce_server.agent.browsing import places
from rvce_server.backends.builtin.scheduler import daemon
from rvce_server.jobs.manage import logs
from rvce_server.jobs.service import Jobs
from rvce_server.runner import lost
from rvce_server.store import events
from rvce_server.store.events import Controlled, Outcome, Submission
from rvce_server.store.output import LogReader, LogWriter
from rvce_server.store.state import JobState
from rvce_server.store.store import Store
from rvce_server.system.login import Login

SUCCESS, LOST = Outcome("success", exit_code=0), Outcome("lost", "lost")
REBOOTED = dataclasses.replace(Process.current(), boot="an earlier boot")


def submission(token="t", by=None, **settings):
    return Submission(1.0, JobSpec(run="true", **settings), token, "ann", by or Process.current())


def create(home, token="t", by=None, **settings):
    asked = submission(token, by, **settings)
    return Store(home).create(asked, events.Description(""), Login({}))


def segment(job):
    return job.folder / "events" / socket.gethostname()


def test_a_token_names_one_job_however_often_it_is_submitted(tmp_path):
    assert [create(tmp_path, token).id for token in "aab"] == ["1", "1", "3"]
    assert [job.id for job in Store(tmp_path).each([1, 2, 3])] == ["1", "3"]


def create_unbuilt(home, token, **settings):
    asked = submission(token, **settings)
    asked = dataclasses.replace(asked, at=time.time(), prepare=True, origin=Origin(chain="a"))
    return Store(home).create(asked, events.Description(""), Login({}))


def test_a_chain_ends_with_its_first_job_if_that_never_began_to_build(tmp_path):
    first, second = (create_unbuilt(tmp_path, token) for token in "ab")
    (second.folder / "chain").write_text("1 2")
    first.control(Controlled(verb="cancel"))
    status = Jobs(tmp_path).status("2")
    assert (status.state, status.reason) == (State.CANCELLED, "its chain was never built")


def test_a_job_whose_snapshot_failed_has_a_log_though_it_has_no_build(tmp_path):
    job = create_unbuilt(tmp_path, "a", snapshot=True)
    job.end_build(events.Built(outcome=Outcome("failed", "no room")))
    assert [it.folder for it in logs._chosen(job, Id(1), ReadLog("1"))] == [job.build_folder()]


def test_a_task_that_a_rerun_left_out_still_had_the_snapshot_that_it_was_given(tmp_path):
    job = create(tmp_path, workspace=str(tmp_path), tasks=Tasks(((1, 2, 1),)))
    job.control(Controlled(verb="alter", alteration=Alteration(snapshot=(True, False))))
    job.control(Controlled(verb="cancel"))
    journal.rewrite(job.folder / "round-2", dataclasses.replace(job.first, spec=job.spec))
    job.record(events.Reran(tasks=(2,), attempts=(2,)))
    with pytest.raises(FileError, match="snapshot of task 1_1 is gone"):
        places.find(Place(job="1_1", path="out"), Jobs(tmp_path))


def test_a_submitter_that_finishes_and_exits_under_a_reader_keeps_its_job(tmp_path, monkeypatch):
    create(tmp_path)
    (tmp_path / "tokens" / "t").unlink()

    def finishes_and_exits(_):
        return Store(tmp_path).claim_token("t", 1)

    monkeypatch.setattr(Process, "is_dead", finishes_and_exits)
    assert Store(tmp_path).open(1).id == "1"


def test_a_submission_that_died_before_its_token_is_no_job(tmp_path, monkeypatch):
    def crash(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(Store, "claim_token", crash)
        create(tmp_path, by=REBOOTED)
    store = Store(tmp_path)
    assert store.active() == [1]
    with pytest.raises(NotFoundError):
        store.open(1)
    assert store.active() == []
    assert create(tmp_path).id == "2"


def test_an_attempt_has_one_runner_and_one_ending(tmp_path):
    job, twin, judge = (create(tmp_path) for _ in range(3))
    assert job.claim(job.tasks[None], 1)
    assert not twin.claim(twin.tasks[None], 1)
    assert job.end(job.tasks[None], 1, SUCCESS)
    assert not judge.end(judge.tasks[None], 1, LOST)
    assert judge.state is State.SUCCESS
    assert Store(tmp_path).active() == []


def test_a_job_cancelled_as_its_runner_starts_never_runs(tmp_path):
    runner, user = create(tmp_path), create(tmp_path)
    user.control(Controlled(verb="cancel"))
    assert not runner.claim(runner.tasks[None], 1)
    assert runner.state is State.CANCELLED


def test_the_delay_doubles_until_the_retries_are_used_up(tmp_path):
    job = create(tmp_path, retry=Retry(3, 100))
    task, delays = job.tasks[None], []
    while not job.final:
        job.end(task, task.attempt, LOST)
        delays.append(round(task.not_before - task.queued, -1) if not job.final else None)
    assert delays == [100, 200, 400, None]


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:-40] + bytes(999)])
def test_a_torn_journal_is_mended_from_the_exit_record(tmp_path, damage):
    job = create(tmp_path)
    start = events.Started(runner=REBOOTED)
    job.record(start)
    job.end(job.tasks[None], 1, Outcome("failed", "exit code 3", 3))
    segment(job).write_bytes(damage(segment(job).read_bytes()))
    job = Store(tmp_path).open(1)
    assert job.state is State.RUNNING
    lost.check(job)
    assert Store(tmp_path).open(1).tasks[None].outcome.exit_code == 3


def test_a_reboot_loses_the_job_and_another_hosts_runner_is_never_judged(tmp_path):
    here, there = create(tmp_path, "a"), create(tmp_path, "b")
    here.record(events.Started(runner=REBOOTED))
    there.record(events.Started(runner=dataclasses.replace(REBOOTED, host="login2")))
    for job in (here, there):
        lost.check(job)
    assert (here.state, there.state) == (State.FAILED, State.RUNNING)
    assert "restarted" in here.tasks[None].reason


def test_a_claim_emptied_by_a_power_cut_is_a_lost_attempt(tmp_path):
    job = create(tmp_path, tasks=Tasks(((1, 1, 1),)))
    folder = durable.private_folder(job.attempt_folder(job.tasks[1]))
    (folder / "start").touch()
    (folder / "exit").touch()
    assert not job.claim(job.tasks[1], 1)
    assert Store(tmp_path).open(1).tasks[1].outcome.kind == "lost"


@pytest.mark.parametrize("has_reserve", [True, False])
def test_an_ending_holds_even_if_the_events_cannot_be_written(tmp_path, monkeypatch, has_reserve):
    job = create(tmp_path)
    if not has_reserve:
        (job.folder / "reserve").unlink()
    job.record(events.Started(runner=REBOOTED))

    def full(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(journal, "append", full)
    job.end(job.tasks[None], 1, SUCCESS)
    reader = Store(tmp_path).open(1)
    assert reader.state is (State.SUCCESS if has_reserve else State.RUNNING)
    lost.check(reader)
    assert reader.state is State.SUCCESS


def test_a_build_that_cannot_be_started_ends_the_job(tmp_path, monkeypatch):
    job = Store(tmp_path).create(
        dataclasses.replace(submission(), prepare=True), events.Description(""), Login({})
    )
    (job.folder / "runner-errors").write_text("Traceback\nMemoryError\n")
    jobs, prepare, clock = Jobs(tmp_path), mock.Mock(), itertools.count(100, 10)
    monkeypatch.setattr(type(jobs.backend("builtin")), "prepare", prepare)
    monkeypatch.setattr(daemon, "start", mock.Mock())  # a real launcher would build it
    monkeypatch.setattr(time, "time", lambda: next(clock))
    while not job.final:
        jobs.poll([job])
    assert prepare.call_count > 1
    assert job.tasks[None].reason == "its build could not be started: MemoryError"


def test_hosts_whose_clocks_differ_agree_on_the_end(tmp_path):
    job = create(tmp_path, retry=Retry(1))
    ahead = [events.Started(9000), events.Ended(9001, outcome=LOST, retry_at=1)]
    behind = [events.Started(10, attempt=2), events.Ended(11, attempt=2, outcome=SUCCESS)]
    journal.append(job.folder / "events" / "ahead", *ahead)
    journal.append(job.folder / "events" / "behind", *behind)
    job.refresh()
    assert (job.state, job.tasks[None].attempt) == (State.SUCCESS, 2)


ATTEMPT = {"task": st.sampled_from([1, 2]), "attempt": st.integers(1, 3)}
KINDS = ["success", "failed", "lost", "cancelled", "timeout", "memory"]
VERBS = ["cancel", "hold", "release", "start", "pause"]
EVENTS = st.one_of(
    st.builds(events.Started, **ATTEMPT),
    st.builds(events.Noticed, state=st.sampled_from([State.PAUSED, State.UNKNOWN]), **ATTEMPT),
    st.builds(
        events.Ended,
        outcome=st.sampled_from(KINDS).map(Outcome),
        retry_at=st.sampled_from([None, 5.0]),
        **ATTEMPT,
    ),
    st.builds(Controlled, verb=st.sampled_from(VERBS), tasks=st.sampled_from([(), (1,)])),
)


@given(st.lists(EVENTS, max_size=12))
def test_in_any_order_of_events_an_attempt_changes_only_as_the_table_says(history):
    totals = JobState(1, lambda _: submission(tasks=Tasks(((1, 2, 1),))))
    for event in history:
        before = [(task, task.attempt, task.state) for task in totals.tasks.values()]
        totals.apply(event)
        for task, attempt, state in before:
            assert task.attempt >= attempt
            assert task.attempt > attempt or task.state in {state} | CHANGES[state]
        assert sorted(totals.counts.elements()) == sorted(t.state for t in totals.tasks.values())


def test_the_manual_lists_the_same_changes_of_state():
    manual = (Path(__file__).parents[2] / "docs" / "job-folder.md").read_text()
    listed = {}
    for before, after in re.findall(r"^\| (`\w+`[`\w, ]*) \| (`\w+`[`\w, ]*) \|$", manual, re.M):
        listed |= {state: set(re.findall(r"\w+", after)) for state in re.findall(r"\w+", before)}
    assert listed == CHANGES


@given(
    st.lists(st.tuples(st.integers(1, 2), st.integers(1, 2), st.binary(min_size=1)), max_size=6),
    st.integers(1, 9),
)
def test_a_log_gives_each_byte_back_to_its_speaker(tmp_path_factory, written, portion):
    folder = tmp_path_factory.mktemp("log")
    writer, reader, read = LogWriter(folder), LogReader(folder), []
    for entry in written:
        writer.write(*entry)
        while pieces := list(reader.read(len(read), portion)):
            read += [(piece.step, piece.stream, byte) for piece in pieces for byte in piece.data]
    writer.publish()
    assert read == [(step, stream, byte) for step, stream, data in written for byte in data]
