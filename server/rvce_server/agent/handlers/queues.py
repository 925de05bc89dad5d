"""Queues, hosts and the server's own upkeep."""

from __future__ import annotations

from rvce.core.errors import NotAllowedError
from rvce.core.messages import queues as messages
from rvce.core.model.verbs import ServerVerb
from rvce_server.agent.context import Context, Handlers
from rvce_server.backends.builtin import admin
from rvce_server.backends.builtin.scheduler.protocol import Change
from rvce_server.jobs.manage import clean
from rvce_server.workspace import folder


def _need_builtin(name: str | None, otherwise: str) -> None:
    if name not in (None, "builtin"):
        raise NotAllowedError(f"this remote uses {name}: {otherwise}")


def _list_queues(request: messages.ListQueues, context: Context) -> messages.Queues:
    return messages.Queues(tuple(context.jobs.backend(request.backend).queues()))


def _list_hosts(request: messages.ListHosts, context: Context) -> messages.Hosts:
    return messages.Hosts(tuple(context.jobs.backend(request.backend).hosts()))


def _change_queues(request: messages.ChangeQueues, context: Context) -> messages.Queues:
    _need_builtin(request.backend, "only the cluster's administrators can change its queues")
    change = Change(request.verb, request.queue, request.config, request.actor, request.reason)
    admin.change(context.home, change)
    return _list_queues(messages.ListQueues(), context)


def _control_server(request: messages.ControlServer, context: Context) -> messages.ServerStatus:
    if request.verb == ServerVerb.START:
        _need_builtin(request.backend, "rvce runs no scheduler of its own there")
        admin.start(context.home, request.shared)
    elif request.verb == ServerVerb.STOP:
        admin.stop(context.home)
    return admin.status(context.home)


def _clean(request: messages.Clean, context: Context) -> messages.Cleaned:
    own = {folder.resolve(request.dir)} if request.dir else set()
    return clean.remove_unneeded(context.home, request, own, folder.STORE_BYTES)


HANDLERS: Handlers = {
    messages.ListQueues: _list_queues,
    messages.ListHosts: _list_hosts,
    messages.ChangeQueues: _change_queues,
    messages.ControlServer: _control_server,
    messages.Clean: _clean,
}
