"""One build for a whole chain. The first job's builder is the builder of them all."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace

from rvce.core.model.status import State
from rvce_server.runner.chains import members
from rvce_server.runner.supervisor import patiently
from rvce_server.store.events import Building, Built, Outcome
from rvce_server.store.job import Job
from rvce_server.store.store import Store

_LOOK_EVERY = 0.05


def follow(job: Job, hand_over: Callable[[Job], None]) -> bool:
    """True for any job but the first, once its build is in that one's hands or cannot be."""
    origin = job.submission.origin
    assert origin
    if origin.chain == job.submission.token:
        return False
    first = members.job_with(Store(job.home), origin.chain)
    if first and first.counts[State.CREATED]:
        hand_over(first)
    while first and first.round == 1 and not (first.final or first.build):
        if not job.counts[State.CREATED]:
            return True
        if first.builder and first.builder.runner and first.builder.runner.is_dead():
            break
        time.sleep(_LOOK_EVERY)
        first.refresh()
        job.refresh()
    job.refresh()
    if job.counts[State.CREATED]:
        job.end_build(Built(round=1, outcome=Outcome("cancelled", "its chain was never built")))
    return True


def claim(first: Job, start: Building) -> list[Job]:
    """The other jobs, whose builds are now this process's too."""
    store = Store(first.home)
    rest = store.each([*map(int, members.ids(store, first.first.token))])
    return [job for job in rest if job.counts[State.CREATED] and _claim(job, start)]


def share_environment(first: Job, rest: list[Job]) -> None:
    if first.spec.python:
        from rvce_server.runner.environments import hooks

        for job in rest:
            hooks.share(first, job)


def conclude(first: Job, rest: list[Job], ending: Built, hand_over: Callable[[Job], None]) -> None:
    """One at a time, so that a scheduler knows each job before any that is to wait for it."""
    outcome = ending.outcome
    if outcome.kind != "success":
        fate = "was cancelled" if outcome.kind == "cancelled" else "failed"
        outcome = Outcome("cancelled", f"its chain's build, in job {first.id}, {fate}")
    for job in rest:
        _end(job, replace(ending, outcome=outcome, cpu_seconds=None, peak_memory=None))
        hand_over(job)


def _claim(job: Job, start: Building) -> bool:
    return patiently(lambda: job.claim_build(start))


def _end(job: Job, ending: Built) -> None:
    patiently(lambda: job.end_build(ending))
