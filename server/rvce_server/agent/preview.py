"""Area 0x0D: what a fetch would bring."""

from __future__ import annotations

from rvce.core.messages.results import ListOwnResults, ListResults, OwnResults, ResultList
from rvce.core.messages.run import RunRequest
from rvce_server.agent.context import Context, Handlers
from rvce_server.workspace.choosing.chosen import ChosenResults
from rvce_server.workspace.choosing.own import OwnListing
from rvce_server.workspace.folder import Workspace

_PAGE = 2000


def _list(asked: ListResults, context: Context) -> ResultList:
    request = asked.request
    state = Workspace(request.dir).state
    files, missing = ChosenResults(state, context.jobs, request, request.job, asked.rules).preview()
    for start in range(0, len(files), _PAGE):
        context.channel.send(ResultList(tuple(files[start : start + _PAGE])), more=True)
    return ResultList(missing=tuple(missing))


def _list_own(asked: ListOwnResults, context: Context) -> OwnResults:
    jobs = context.jobs
    spec, started = jobs.open(asked.id).spec, jobs.status(asked.id).started
    if not spec.fetch or not started:
        return OwnResults(spec.fetch)
    state, request = Workspace(spec.workspace).state, RunRequest(spec.workspace)
    return OwnListing(state, jobs, request, asked.id, spec.fetch).listed(asked.limit)


HANDLERS: Handlers = {ListResults: _list, ListOwnResults: _list_own}
