"""Queues, hosts and the server, as the remote's back end sees them."""

from __future__ import annotations

from pathlib import Path

from rvce.client.folder import host_key
from rvce.client.records.journal import unfinished
from rvce.client.remote.session import Session
from rvce.core.messages import queues as messages
from rvce.core.messages.queues import ServerStatus
from rvce.core.model.ids import job_of
from rvce.core.model.inventory import HostInfo, QueueInfo
from rvce.core.model.verbs import QueueVerb, ServerVerb


class QueueClient:
    """Requests about the machine. The audit log names `actor` beside the account."""

    def __init__(self, session: Session, actor: str = "") -> None:
        self._session, self._actor = session, actor
        self._backend = session.settings.backend

    def hosts(self) -> tuple[HostInfo, ...]:
        return self._session.call(messages.ListHosts(self._backend), messages.Hosts).hosts

    def queues(self) -> tuple[QueueInfo, ...]:
        return self._session.call(messages.ListQueues(self._backend), messages.Queues).queues

    def apply(self, path: Path, reason: str = "") -> tuple[QueueInfo, ...]:
        from rvce.desc import queuefile

        config = queuefile.load(path)
        request = messages.ChangeQueues(
            QueueVerb.APPLY, "", config, self._backend, self._actor, reason
        )
        return self._session.call(request, messages.Queues).queues

    def switch(self, verb: QueueVerb, queue: str, reason: str = "") -> QueueInfo:
        request = messages.ChangeQueues(verb, queue, None, self._backend, self._actor, reason)
        found = self._session.call(request, messages.Queues).queues
        return next(info for info in found if info.name == queue)

    def server(self, verb: ServerVerb, shared: bool = False) -> ServerStatus:
        return self._session.call(messages.ControlServer(verb, shared, self._backend), ServerStatus)

    def clean(self, older_than: float, dry_run: bool, force: bool) -> messages.Cleaned:
        remote, records = self._session.settings, self._session.records
        runs = unfinished(records.folder) if records else []
        plans = (run.plan for run in runs if host_key(run.plan.remote) == host_key(remote))
        keep = {job_of(id) for it in plans if it.token for id in (it.job, *it.after) if id}
        request = messages.Clean(older_than, remote.dir, dry_run, tuple(keep), force)
        return self._session.call(request, messages.Cleaned)
