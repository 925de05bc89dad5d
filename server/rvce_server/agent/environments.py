"""Area 0x0F: surveying this host for a `[python]`, and taking in what it cannot get by itself."""

from __future__ import annotations

import os
import re
import shlex
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import cast

from rvce.core.errors import FileError, ProtocolError, UsageError
from rvce.core.messages.python import Absent, Lack, Supply, Survey
from rvce.core.messages.sync import Offer
from rvce.core.model.spec import JobSpec
from rvce.core.python import variables
from rvce.core.python.recipe import Recipe
from rvce.core.storage import durable, records
from rvce.core.sync.plan import Policy
from rvce.core.sync.receive.gate import Gate
from rvce.core.sync.receive.receiver import Receiver
from rvce.core.sync.state import TreeState
from rvce.core.wire.channel import Done
from rvce_server.agent.context import Context, Handlers
from rvce_server.runner import shell
from rvce_server.runner.environments import interpreter, survey
from rvce_server.runner.environments.places import Places
from rvce_server.store.job import Job
from rvce_server.store.store import Store
from rvce_server.system import login, parts
from rvce_server.workspace import folder

_SETUP_PATIENCE = 900
_DIGEST = re.compile(r"[0-9a-f]{16}").fullmatch
_FILE = re.compile(r"[0-9a-f]{16}/[^/.][^/]*").fullmatch


class _FromWorkspaces(Gate):
    """A local wheel has just come with the job's files, and need not cross again."""

    def other_trees(self, names: tuple[str, ...]) -> Iterable[TreeState]:
        return folder.own_workspaces(names)


class _Unsubmitted:
    """As much of a job as `shell.command` needs."""

    def __init__(self, setup: str) -> None:
        self.spec, self.login = JobSpec(setup=setup), login.capture


def _after_setup(home: Path, spec: JobSpec) -> Lack:
    """If nothing is lacking, that is noted, and jobs like this one are then let in."""
    places = Places(home)
    env = login.capture().env | spec.params | {"RVCE_HOME": str(home)}
    env |= dict.fromkeys(("RVCE_WORKSPACE", "PWD"), spec.workspace)
    for name, value in spec.env.items():
        env[name] = spec.params[name] if name in spec.params else login.expand(value, env)
    with tempfile.TemporaryDirectory(prefix=".survey-", dir=places.root) as folder:
        scratch = Path(folder)
        words = [*parts.python_command(survey.__name__), str(home), spec.python, folder]
        job = cast(Job, _Unsubmitted(spec.setup))
        argv = shell.command(job, scratch / "survey.sh", shlex.join(words), "")
        said = survey.output_of(argv, env, _SETUP_PATIENCE, spec.workspace)[1]
        if not (scratch / "lack").exists():
            words = said.strip().splitlines()[-20:] or ["[setup] ended its shell, or took too long"]
            raise UsageError("\n".join(words).removeprefix("rvce: "))
        lack = records.loads(Lack, (scratch / "lack").read_bytes())
        if not lack.target:
            names = variables.names(places.recipe(spec.python) or Recipe())
            places.settle(spec, os.fsdecode((scratch / "interpreter").read_bytes()), names)
    return lack


def _survey(request: Survey, context: Context) -> Lack:
    places, spec = Places(context.home), request.spec
    if not _DIGEST(spec.python):
        raise ProtocolError("the other end sent something that names no recipe")
    if spec.recipe:
        places.keep_recipe(spec.python, records.loads(Recipe, spec.recipe.encode()))
    elif not places.recipe(spec.python):
        raise FileError("neither end has the job's [python] any more. Run it without --same.")
    workspace = folder.Workspace(request.dir).path
    lack = _after_setup(context.home, replace(spec, workspace=str(workspace)))
    return replace(
        lack, replaced=_replaced(context.home, str(workspace)) if request.replace else ()
    )


def _replaced(home: Path, workspace: str) -> tuple[str, ...]:
    """The request that was refused for want of a survey had no answer in which to name them."""
    jobs = Store(home).recent()
    gone = (job for job in jobs if job.spec.workspace == workspace and job.is_marked("replaced"))
    return tuple(job.submission.token for job in gone)


def _supply(request: Supply, context: Context) -> Done:
    places, channel = Places(context.home), context.channel
    files, pair = (*request.install, *request.build), request.target + request.recipe
    names = (request.target, request.recipe or request.target)
    if not all((*map(_FILE, files), *map(_DIGEST, names))):
        raise ProtocolError("the other end offered something that is no wheel")
    wheels = durable.private_folder(places.wheels)
    channel.send(Absent(tuple(n for n, name in enumerate(files) if not (wheels / name).exists())))
    policy = Policy(mirror=False, force=True)
    receiver = Receiver(channel, TreeState(wheels, 0), pair, policy, gate=_FromWorkspaces())
    channel.send(receiver.receive(channel.receive(Offer)), more=True)
    if request.recipe:
        places.keep_supply(request)
    else:
        interpreter.keep_pip(wheels / files[0], places.pips / request.target)
    return Done()


HANDLERS: Handlers = {Survey: _survey, Supply: _supply}
