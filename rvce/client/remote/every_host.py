"""Listing the jobs of every host that this user has used, by asking them side by side.

Each host gets one login at most, and no second try. Only one at a time may ask the user anything.
"""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

from rvce.client.records import hosts
from rvce.client.records.hosts import UsedHost
from rvce.client.remote.jobs import JobClient
from rvce.client.remote.session import Session, cause_of
from rvce.core.errors import LinkError, RvceError
from rvce.core.messages.control import ListJobs
from rvce.core.model.filter import Filter
from rvce.core.model.status import JobStatus
from rvce.core.storage import durable
from rvce.core.text import duration_text
from rvce.link.prompts import Console

PATIENCE = 10.0  # seconds without a sign of life


@dataclass
class Answer:
    """One host's jobs, oldest first, each with when it was heard of."""

    host: UsedHost
    jobs: list[tuple[JobStatus, float]]
    error: RvceError | None = None  # if so, its jobs are as they were last known
    has_more: bool = False  # older ones were left out
    has_namesake: bool = False  # another host has its name, so only marks tell their ids apart

    def id_of(self, job: JobStatus) -> str:
        """As a command takes it, in any folder."""
        mark = f"@{job._mark}" if self.has_namesake and job._mark else ""
        return f"{self.host.remote.host}:{job.id}{mark}"


def ask(
    request: ListJobs, notice: Callable[[str], None], patience: float, every: bool = False
) -> list[Answer]:
    """By name of host. A job that several names lead to is listed under the one last used."""
    turn = threading.Lock()
    inquiries = [_Inquiry(host, request, every, notice, turn) for host in hosts.used()]
    try:
        while waiting := [each for each in inquiries if not each.is_over(patience)]:
            waiting[0].thread.join(0.05)
    finally:
        for each in inquiries:
            each.give_up()
    answers = [each.answer() for each in inquiries]
    names = Counter(each.host.remote.host for each in answers)
    seen: set[object] = set()
    for answer in sorted(answers, key=lambda it: bool(it.error)):
        answer.jobs = [pair for pair in answer.jobs if hosts.identity(pair[0]) not in seen]
        answer.has_namesake = names[answer.host.remote.host] > 1
        seen.update(hosts.identity(job) for job, _ in answer.jobs)
    return sorted(answers, key=lambda each: each.host.remote.host)


class _Inquiry(Session):
    """The session that asks one host, on a thread of its own. It is also its login's user."""

    def __init__(
        self,
        host: UsedHost,
        request: ListJobs,
        every: bool,
        notice: Callable[[str], None],
        turn: threading.Lock,
    ) -> None:
        super().__init__(replace(host.remote, retry_for=0))
        self.user, self._console = self, Console(notice)
        self._host, self._request, self._every = host, request, every
        self._answer: Answer | None = None
        self._turn, self._has_turn, self._turn_changes = turn, False, threading.Lock()
        self._alive_at, self._bytes, self._with_user = time.monotonic(), 0, False
        self._silence = 0.0
        self.thread = threading.Thread(target=self._run, daemon=True)
        self.thread.start()

    def is_over(self, patience: float) -> bool:
        if self._with_user or self._bytes != self.link_bytes[1]:
            self._alive_at, self._bytes = time.monotonic(), self.link_bytes[1]
        if time.monotonic() - self._alive_at > patience:
            self._silence = patience
            self.give_up()
        return bool(self._silence) or not self.thread.is_alive()

    def give_up(self) -> None:
        if self.thread.is_alive():
            self.interrupt()
        self._end_turn()

    def answer(self) -> Answer:
        answer = self._answer
        if answer and not answer.error:
            whole = self._request.filter == Filter() and not answer.has_more
            self._host.hear([job for job, _ in answer.jobs], whole)
            return answer
        silent = LinkError(f"no answer for {duration_text(self._silence)}")
        error = answer.error if answer and not self._silence else silent
        known = [pair for pair in self._host.last_known() if self._request.filter.matches(pair[0])]
        ended = [hosts.identity(job) for job, _ in known if job.state.final]
        most = self._request.finished or self._request.limit
        old = set(() if self._every else ended[:-most])
        return Answer(self._host, [it for it in known if hosts.identity(it[0]) not in old], error)

    def progressed(self) -> None:
        self._alive_at = time.monotonic()
        super().progressed()

    def tell(self, text: str) -> None:
        self._in_turn(lambda: self._console.tell(f"{self.settings.host}: {text}"))

    def ask(self, prompt: str, *, secret: bool) -> str | None:
        return self._in_turn(lambda: self._console.ask(prompt, secret=secret))

    def _in_turn(self, speak: Callable[[], str | None]) -> str | None:
        """The turn lasts until the login is over, so that its prompts stay together."""
        self._with_user = True
        try:
            while not self._take_turn():
                if self._interrupted.wait(0.05):
                    return None
            return speak()
        finally:
            self._alive_at, self._with_user = time.monotonic(), False

    def _take_turn(self) -> bool:
        with self._turn_changes:
            if not (self._has_turn or self._interrupted.is_set()):
                self._has_turn = self._turn.acquire(blocking=False)
            return self._has_turn

    def _end_turn(self) -> None:
        with self._turn_changes:
            if self._has_turn:
                self._has_turn = False
                self._turn.release()

    def _run(self) -> None:
        try:
            with self:
                self._answer = self._list()
        except (RvceError, OSError) as error:
            failure = durable.explained(error)
            if isinstance(failure, LinkError):
                failure = LinkError(cause_of(failure).removeprefix(f"{self.settings.host}: "))
            self._answer = Answer(self._host, [], failure)
        finally:
            self._end_turn()

    def _list(self) -> Answer:
        client, has_more = JobClient(self), False
        if self._every:
            jobs = list(client.every(self._request))[::-1]
        else:
            page = client.page(self._request)
            jobs, has_more = list(page.jobs), page.before is not None
        now = time.time()
        return Answer(self._host, [(job, now) for job in jobs], has_more=has_more)
