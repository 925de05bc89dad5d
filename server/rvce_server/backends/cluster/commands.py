"""Running a dialect's commands, and logging each."""

from __future__ import annotations

import functools
import logging
import math
import os
import re
import shlex
import shutil
import subprocess
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from rvce.core.errors import BackendError
from rvce.core.log import suppressed
from rvce.core.messages.probe import Nodes
from rvce.core.model.clusters import CLUSTERS
from rvce.core.model.spec import JobSpec
from rvce.core.text import printable
from rvce_server.backends.cluster.dialect import (
    Command,
    Dialect,
    Entry,
    Reply,
    Request,
    Site,
    cluster_of,
    dialect_called,
    dialects,
)
from rvce_server.store.job import Job
from rvce_server.system.processes import waiting_for

_log = logging.getLogger(__name__)

_IDS_AT_ONCE = 500


class SchedulerCommands:
    """The scheduler that a login shell with the variables `env` reaches.

    Its dialect is found out on first use, unless it is named.
    """

    def __init__(
        self, backend: str, env: Mapping[str, str], dialect: str = "", timeout: float = 30
    ) -> None:
        self._backend, self._env, self._dialect, self._timeout = backend, env, dialect, timeout
        self._sites: dict[str, Site] = {}

    @classmethod
    def of(cls, job: Job, dialect: str = "", timeout: float = 30) -> SchedulerCommands:
        return cls(job.spec.backend or "", job.login().env, dialect, timeout)

    @functools.cached_property
    def dialect(self) -> Dialect:
        if self._dialect:
            return dialect_called(self._dialect)
        program = CLUSTERS[self._backend].submit
        if not shutil.which(program, path=self._env["PATH"]):
            raise BackendError(
                f"backend = {self._backend}, but a login shell on {os.uname().nodename} has no "
                f"{program}. Put it on the PATH in your profile there, or choose another backend."
            )
        first, *others = dialects(self._backend)
        if not others:
            return first
        said = SchedulerCommands(self._backend, self._env, first.name).run(first.version_command)
        return next(each for each in (first, *others) if each.version_mark in said.out + said.err)

    def run(
        self, command: Command, folder: Path = Path("/"), given: str = "", extra: Command = ()
    ) -> Reply:
        """Run a command. One that cannot start, or does not finish, gets a reply like any other.

        `extra` are the user's own words in it. They may set variables, so no value is logged.
        """
        began = time.monotonic()
        try:
            with waiting_for(f"`{command[0]}`"):
                done = subprocess.run(
                    command,
                    cwd=folder,
                    env=self.dialect.environment(self._env, command) | {"PWD": str(folder)},
                    input=given.encode(),
                    capture_output=True,
                    timeout=self._timeout,
                    start_new_session=True,
                )
            reply = Reply(done.returncode, _text(done.stdout), _text(done.stderr))
        except subprocess.TimeoutExpired as late:
            said = f"{command[0]}: timed out after {self._timeout:.0f} s\n"
            reply = Reply(-1, _text(late.stdout or b""), said + _text(late.stderr or b""))
        except OSError as error:
            reply = Reply(127, "", f"{command[0]}: {error.strerror}: {error.filename}")
        shown = shlex.join(_without_value(word) if word in extra else word for word in command)
        _log.debug("%s: exit code %d in %.3f s", shown, reply.code, time.monotonic() - began)
        return reply

    def output(self, command: Command) -> str:
        """What a command prints. Raises BackendError if it fails."""
        reply = self.run(command)
        if reply.code:
            raise reply.error(command)
        return reply.out

    def control(self, verb: str, ids: Sequence[str]) -> None:
        """Apply one of the dialect's verbs to these jobs. Raises BackendError if that fails."""
        for start in range(0, len(ids), _IDS_AT_ONCE):
            for command in self.dialect.control(verb, ids[start : start + _IDS_AT_ONCE]):
                self.output(command)

    def try_control(self, verb: str, ids: Sequence[str]) -> None:
        """`control` where a failure is harmless, as the batch job sees to it on starting."""
        with suppressed(f"asking the scheduler to {verb}", BackendError):
            self.control(verb, ids)

    def alter(self, changes: Sequence[tuple[Request, Request, str]]) -> None:
        """Change each job from an old request to a new, or undo all that and raise BackendError."""
        for done, (old, new, id) in enumerate(changes):
            for place, command in enumerate(self.dialect.alter(old, new, id)):
                reply = self.run(command)
                if reply.code and not (reply.code < 0 and self._took_time(id, old, new)):
                    for before, after, each in changes[: done + bool(place)]:
                        for undo in self.dialect.alter(after, before, each):
                            self.run(undo)
                    raise reply.error(command)

    def _took_time(self, id: str, old: Request, new: Request) -> bool:
        """TORQUE may lower the walltime of a running job, and never answer."""
        if (wanted := new.spec.resources.time) and wanted != old.spec.resources.time:
            with suppressed("reading the job's time limit", BackendError):
                return {entry.limit for entry in self.entries([id])} == {math.ceil(wanted)}
        return False

    def entries(self, ids: Sequence[str] | None, clusters: Iterable[str] = ("",)) -> list[Entry]:
        """These jobs, or all on these clusters. Raises BackendError unless the answer is whole."""
        names = set(clusters if ids is None else map(cluster_of, ids))
        return [entry for name in sorted(names) for entry in self._entries(ids, name)]

    def _entries(self, ids: Sequence[str] | None, cluster: str) -> list[Entry]:
        for command in self.dialect.list_jobs(ids, cluster):
            reply = self.run(command)
            if (entries := self.dialect.entries(reply)) is not None:
                return [replace(e, id=f"{e.id};{cluster}") for e in entries] if cluster else entries
        raise BackendError(reply.complaint)

    def clusters(self, spec: JobSpec) -> list[str]:
        return self.dialect.clusters(spec, self._env)

    def site(self, spec: JobSpec) -> Site:
        """The scheduler is asked only for a job of several tasks or ranks, and then only once."""
        command = self.dialect.site_command
        if not command or not (spec.tasks or (spec.resources.ranks or 1) > 1):
            return self.dialect.site("")
        names = self.clusters(spec) or [""]
        for name in set(names) - self._sites.keys():
            self._sites[name] = self.dialect.site(self.run(self.dialect.on(name, command)).out)
        return min(
            (self._sites[name] for name in names), key=lambda it: it.array_tasks or it.array_limit
        )


def nodes(backend: str, env: Mapping[str, str]) -> Nodes | None:
    """The size of the cluster that a login shell with `env` reaches, if its scheduler tells."""
    dialect = dialects(backend)[0]
    reply = SchedulerCommands(backend, env, dialect.name, 5).run(dialect.all_hosts_command)
    if not (sizes := [host.has for host in dialect.hosts(reply.out)]):
        return None
    return Nodes(
        count=len(sizes),
        all_cpus=sum(has.cpus or 0 for has in sizes),
        cpus=max(has.cpus or 0 for has in sizes),
        memory=max(has.memory or 0 for has in sizes),
        gpus=max(has.gpus or 0 for has in sizes),
    )


def _text(output: bytes) -> str:
    return printable(output.decode(errors="replace"), keep="\n\t")


def _without_value(word: str) -> str:
    """A word of `extra` as it is logged: an option without its value, which may be secret."""
    return re.sub(r"(?s)^(--[\w-]+=?|-\w|)(.*)", lambda it: it[1] + "..." * bool(it[2]), word)
