"""The verbs of `rvce job`, and `cancel`.

Asking for what is already so changes nothing and is no error, so each is safe to repeat. A request
is stored in the job's folder first; its runner and its back end act on what they read there.
"""

from __future__ import annotations

import contextlib
import os
import re
import signal
import time
from dataclasses import replace
from pathlib import Path

from rvce.core.errors import (
    NotAllowedError,
    PartMissingError,
    RvceError,
    UsageError,
    WorkspaceBusyError,
)
from rvce.core.messages.control import Control, Effect, Effects, ListJobs
from rvce.core.model.ids import Id, is_foreign
from rvce.core.model.status import State
from rvce.core.model.verbs import JobVerb
from rvce.core.storage import durable, journal
from rvce.core.text import duration_text, plural, printable, size_text, some
from rvce_server.backends.builtin.sharing import others
from rvce_server.jobs.manage import rerun
from rvce_server.jobs.manage.query import Lister
from rvce_server.jobs.service import Jobs
from rvce_server.runner import supervisor
from rvce_server.store import audit, left_files, wakeups
from rvce_server.store.events import Controlled
from rvce_server.store.job import Job, incoming_folder
from rvce_server.store.leases import Rival
from rvce_server.store.state import Task
from rvce_server.store.store import Store
from rvce_server.system import parts

_DONE: dict[str, str] = {
    JobVerb.CANCEL: "cancelled",
    JobVerb.HOLD: "held",
    JobVerb.RELEASE: "released",
    JobVerb.START: "put first",
    JobVerb.PAUSE: "paused",
    JobVerb.UNPAUSE: "unpaused",
    JobVerb.SIGNAL: "signalled",
    JobVerb.ALTER: "altered",
    JobVerb.CHECKPOINT: "asked to checkpoint",
    JobVerb.NOTE: "noted",
    JobVerb.REMOVE: "removed",
}
_FOR_BACKEND = (JobVerb.CANCEL, JobVerb.HOLD, JobVerb.RELEASE, JobVerb.START, JobVerb.ALTER)
_FOR_STEPS = (JobVerb.CANCEL, JobVerb.SIGNAL, JobVerb.CHECKPOINT)
_AWAITED = (JobVerb.CANCEL, JobVerb.PAUSE, JobVerb.UNPAUSE)
_STOPPING = "asked to stop, but still running; `rvce wait` waits for its end"
_PATIENCE = supervisor.GRACE + 3


def serve(jobs: Jobs, request: Control) -> Effects:
    if request.verb not in _DONE:
        raise UsageError(f"there is no verb {request.verb.value!r}")
    effects: list[Effect] = []
    acting: dict[int, tuple[Job, Id]] = {}  # by the place of its effect
    for id in request.ids or _matching(jobs, request):
        order = Controlled(
            verb=request.verb,
            token=f"{request.token}-{id}",
            actor=request.actor,
            reason=request.reason,
            text=request.text,
            alteration=request.alteration,
        )
        try:
            effects.append(apply(jobs, id, order, request.force))
            awaited = effects[-1].changed or effects[-1].text == _STOPPING
            if awaited and request.verb in _AWAITED and not is_foreign(id):
                acting[len(effects) - 1] = (jobs.open(id), Id.parse(id))
        except PartMissingError:
            raise
        except RvceError as error:
            # A filter means "those of them that it suits".
            if request.ids or not isinstance(error, _Unsuited):
                effects.append(Effect(id, str(error), error=error.kind))
    _await_runners(jobs, list(acting.values()), request.verb)
    for place, (job, parsed) in acting.items() if request.verb == JobVerb.CANCEL else ():
        text = _after_cancel(jobs, job, parsed)
        if len(acting) == 1 and parsed == parsed.whole_job:
            text += _rest_of_chain(jobs, job)
        effects[place] = replace(effects[place], text=text)
    return Effects(tuple(effects))


def apply(jobs: Jobs, id: str, order: Controlled, force: bool = False) -> Effect:
    order = replace(order, actor=order.actor or audit.user_name(os.getuid()), text=_text(order))
    done = Effect(id, _DONE[order.verb], changed=True)
    if is_foreign(id):
        return replace(done, text=others.control(jobs.store.home, id, order))
    parsed = Id.parse(id)
    if order.verb == JobVerb.REMOVE:
        return _remove(jobs, parsed, order, force)
    job = jobs.current(id)
    if order.token and order.token in job.tokens:
        return done
    state = jobs.statuses(job).brief(parsed).state
    tasks = _targets(job, parsed, order, state)
    if order.verb == JobVerb.RELEASE:  # and those that were held with the scheduler's own command
        views = jobs.backend(job.spec.backend).views(job)
        named = job.named(() if parsed.task is None else (parsed.task,))
        tasks += [t for t in named if t.index in views and views[t.index].state is State.HELD]
    if not tasks and order.verb == JobVerb.CANCEL and not state.final:
        return Effect(id, _STOPPING)
    if not tasks and order.verb != JobVerb.NOTE:
        return Effect(id, f"{'already ' * state.final}{state}; nothing to do")
    order = replace(order, tasks=() if parsed.task is None else (parsed.task,))
    order = replace(order, step=parsed.step or None)
    backend = jobs.backend(job.spec.backend)
    theirs = order.verb in _FOR_BACKEND and not order.step
    if order.alteration and order.alteration.snapshot:
        parts.require("rvce_server.runner.snapshots")
    if theirs:
        backend.before_control(job, tasks, order)
    job.control(order)
    audit.record(jobs.store.home, order.verb, id, order.text, order.reason, order.actor)
    if order.alteration:
        job.reindex()
    if theirs:
        with durable.if_there_is_room():
            backend.control(job, tasks, order)
    if order.alteration and order.alteration.snapshot:
        return replace(done, text="; ".join([done.text, *_take_snapshot(job)]))
    return done


def cancel_for_a_later_run(jobs: Jobs, id: str) -> None:
    apply(jobs, id, Controlled(verb=JobVerb.CANCEL, reason="replaced by a later run"))
    if not jobs.await_end(id, 120):
        raise WorkspaceBusyError(f"job {id} was cancelled but has not ended yet", (id,))


def _rest_of_chain(jobs: Jobs, cancelled: Job) -> str:
    """What cancelling a job means for the others that were submitted with it."""
    doomed, going = [cancelled.id], []
    built = cancelled.round > 1 or (cancelled.build and cancelled.build.outcome.kind == "success")
    was_building = cancelled.chain[:1] == doomed and not built  # for them all
    for job in jobs.store.each([int(id) for id in cancelled.chain if id != cancelled.id]):
        is_doomed = was_building or not {*job.spec.after, *job.spec.after_fail}.isdisjoint(doomed)
        doomed += [job.id] * (is_doomed and not job.has_started)
        going += [job.id] * (not job.final and job.id not in doomed)
    text = f", which also ends job {some(doomed[1:])}" if doomed[1:] else ""
    return text + f". Of its chain, job {some(going)} goes on: --chain ends all" * bool(going)


def remove(job: Job) -> None:
    """Delete a finished job's logs and snapshots. Its row in the index stays, for reports."""
    with contextlib.ExitStack() as stack:
        with durable.if_there_is_room():  # and if there is none, no rerun can take it either
            stack.enter_context(rerun.lock(job))
        if job.refresh() and not job.final:
            raise NotAllowedError(f"job {job.id} has just been run again")
        for folder in snapshots_of(job):
            if folder.is_symlink():
                from rvce_server.runner.snapshots import layout

                layout.unlink_shared(folder)
            durable.remove_tree(folder)
        Store(job.home).discard(job.number)


def snapshots_of(job: Job) -> list[Path]:
    """The folders that a job has in its workspace, of any round, and whole or not."""
    rounds = map(job.submission_of, range(1, job.round + 1))
    tokens = [each.token for each in rounds if each.spec.snapshot]
    if not tokens and not job.spec.snapshot:
        return []
    own = re.compile(rf"\.?{job.id}(_\d+)?").fullmatch
    names = filter(own, durable.names_in(job.snapshots_folder) if job.has_run_folders else ())
    waiting = (incoming_folder(job.spec.workspace, token) for token in tokens)
    return [*(job.snapshots_folder / name for name in names), *waiting]


class _Unsuited(NotAllowedError):
    """The job is in no state for the verb."""


def _targets(job: Job, id: Id, order: Controlled, state: State) -> list[Task]:
    """The tasks that the verb would change."""
    verb = JobVerb(order.verb)
    if id.step and verb not in _FOR_STEPS:
        raise UsageError(f"`{verb}` is for a whole job or task: name {id.without_step}")
    tasks = job.tasks_of(id)
    live = [] if state.final else [task for task in tasks if not task.state.final]
    waiting = [task for task in live if not task.state.started]
    running = [task for task in live if task.state.started]
    if verb == JobVerb.ALTER:
        _check_alteration(job, id, order, bool(running))
    elif verb == JobVerb.CHECKPOINT and not job.spec.checkpoint_signal:
        raise _Unsuited(
            f"job {job.id} has no `checkpoint` in [job], so no signal is known to be safe. "
            f"To send one anyway: `rvce job signal {id} --signal USR1`."
        )
    needed = {JobVerb.HOLD: waiting, JobVerb.ALTER: live}.get(verb, running)
    if (
        verb in (JobVerb.HOLD, JobVerb.ALTER, JobVerb.PAUSE, JobVerb.SIGNAL, JobVerb.CHECKPOINT)
        and not needed
    ):
        other = {JobVerb.HOLD: JobVerb.PAUSE, JobVerb.PAUSE: JobVerb.HOLD}.get(verb)
        advice = f" Did you mean `rvce job {other} {id}`?" if other and live else ""
        raise _Unsuited(f"{id} cannot be {_DONE[verb]}: its state is {state}.{advice}")
    return {
        JobVerb.CANCEL: [task for task in live if not task.stopping],
        JobVerb.HOLD: [task for task in waiting if not task.held],
        JobVerb.RELEASE: [task for task in live if task.held],
        JobVerb.START: [task for task in waiting if task.held or not task.urgent],
        JobVerb.PAUSE: [task for task in running if task.state is not State.PAUSED],
        JobVerb.UNPAUSE: [task for task in running if task.state is State.PAUSED],
    }.get(verb, needed)


def _check_alteration(job: Job, id: Id, order: Controlled, running: bool) -> None:
    change = order.alteration
    if not change or not order.text:
        raise UsageError("say what to alter, such as --priority 10")
    if id.task is not None:
        raise UsageError(f"an array is altered as a whole: name {job.id}")
    if change.snapshot:
        _check_snapshot(job, change.snapshot[1])
    if running and (change.cpus or change.memory or change.queue):
        raise _Unsuited(f"job {job.id} has started, so its queue, CPUs and memory are settled")


def _check_snapshot(job: Job, linked: bool) -> None:
    if job.spec.snapshot and job.spec.linked != linked:
        raise _Unsuited(f"job {job.id} has a snapshot already, whose kind is settled")
    if not job.spec.snapshot and job.has_started:
        raise _Unsuited(f"job {job.id} has started in the workspace, so it is too late for a copy")
    store = Store(job.home)
    rivals = journal.read(job.folder / "rivals", [Rival]) if not job.spec.snapshot else []
    later = [int(id) for it in rivals if it.after and (id := store.find(it.token))]
    chain = store.each([*map(int, job.chain)]) if not job.spec.snapshot else ()
    for other in (*store.each(later), *(it for it in chain if job.id in it.spec.dependencies)):
        if not (other.final or other.spec.snapshot):
            raise _Unsuited(
                f"job {other.id} comes after job {job.id}, and would miss its work in the "
                f"workspace. Give it a snapshot first: `rvce job alter {other.id} snapshot=yes`"
            )
    if not job.spec.snapshot and not job.submission.origin:
        raise _Unsuited(
            f"job {job.id} has no version, as it is an `alloc` or came from rvce 1.0, so it "
            "cannot be given a snapshot"
        )


def _take_snapshot(job: Job) -> list[str]:
    """Returns what there is to say. A job that is yet to be built gets it after its build."""
    from rvce_server.runner.snapshots import taking

    if not job.spec.snapshot:
        raise NotAllowedError(f"job {job.id} has just started in the workspace")
    said: list[str] = []
    if job.is_being_prepared:
        return ["it frees the workspace once it is built"]
    if job.holds_workspace:
        taking.ensure(job, said.append)
    return said


def _text(order: Controlled) -> str:
    if order.alteration:
        shown = vars(order.alteration) | {
            "time": order.alteration.time and duration_text(order.alteration.time),
            "memory": order.alteration.memory and size_text(order.alteration.memory),
            "snapshot": order.alteration.snapshot
            and ("yes", "linked")[order.alteration.snapshot[1]],
            "tags": order.alteration.tags and ",".join(order.alteration.tags),
        }
        return ", ".join(f"{key}={value}" for key, value in shown.items() if value is not None)
    if order.verb != JobVerb.SIGNAL:
        return order.text
    name = order.text.upper().removeprefix("SIG")
    try:
        known = signal.Signals(int(name)) if name.isdigit() else signal.Signals[f"SIG{name}"]
    except (KeyError, ValueError):
        raise UsageError(f"there is no signal {order.text!r}: try USR1, INT or TERM") from None
    return known.name.removeprefix("SIG")


def _remove(jobs: Jobs, id: Id, order: Controlled, force: bool) -> Effect:
    if id != Id(id.job):
        raise UsageError(f"a job is removed as a whole: name {id.job}")
    if (jobs.store.home / "jobs" / str(id)).is_dir() and not jobs.store.has(id.job):
        return Effect(str(id), "already removed; nothing to do")
    job = jobs.current(str(id))
    if not job.final:
        raise _Unsuited(f"job {id} is still {job.state}: `rvce cancel {id}` first")
    came = any(map(job.is_marked, ("fetched", "salvaged")))
    if job.spec.fetch and job.has_run and not (force or came):
        raise NotAllowedError(
            f"the results of job {id} have not been fetched: `rvce fetch {id}` first, or --force"
        )
    if not (force or job.is_marked("fetched")) and (left := left_files.remaining(job)):
        raise NotAllowedError(
            f"job {id} has {plural(len(left), 'result')} that a fetch left at the far end: "
            f"`rvce fetch {printable(left[0])}`{' and so on' * (len(left) > 1)} first, or --force"
        )
    remove(job)
    audit.record(jobs.store.home, "remove", job.id, "", order.reason, order.actor)
    return Effect(job.id, "removed", changed=True)


def _matching(jobs: Jobs, request: Control) -> list[str]:
    """Newest first, so that cancelling a job does not let in the next that is to be cancelled."""
    finished = None if request.verb in (JobVerb.REMOVE, JobVerb.NOTE) else 0
    found = Lister(jobs).search(ListJobs(filter=request.filter, finished=finished))
    return [status.id for status in found]


def _after_cancel(jobs: Jobs, job: Job, id: Id) -> str:
    """What has really become of it."""
    status = jobs.statuses(job).brief(id)
    if not status.state.final:
        return _STOPPING
    if status.state is State.CANCELLED or State.CANCELLED.value in status.counts:
        return _DONE[JobVerb.CANCEL]
    return f"ended as {status.state} before it could be stopped"


def _await_runners(jobs: Jobs, acting: list[tuple[Job, Id]], verb: JobVerb) -> None:
    """For a bounded time, so that the next `status` shows what was asked for."""

    def behind(job: Job, id: Id) -> bool:
        job.refresh()
        if id.step:
            return job.task(id).state.started and not jobs.statuses(job).step(id).state.final
        tasks = job.tasks_of(id)
        stale = {JobVerb.PAUSE: [State.RUNNING], JobVerb.UNPAUSE: [State.PAUSED]}
        return any(t.state in stale.get(verb, [State.RUNNING, State.PAUSED]) for t in tasks)

    deadline = time.monotonic() + (_PATIENCE if verb == JobVerb.CANCEL else 2)
    with jobs.store.wakeups.listen(wakeups.ALL) as listener:
        while (acting := [each for each in acting if behind(*each)]) and (
            time.monotonic() < deadline
        ):
            listener.wait(0.2)
