"""Running a dialect's commands, and logging each."""

from __future__ import annotations

import functools
import logging
import os
import re
import shlex
import shutil
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from rvce.core.errors import BackendError
from rvce.core.log import suppressed
from rvce.core.messages.probe import Nodes
from rvce.core.model.clusters import CLUSTERS
from rvce.core.model.inventory import HostInfo
from rvce.core.text import printable
from rvce_server.backends.cluster.dialect import (
    Command,
    Dialect,
    Entry,
    Reply,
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

    @classmethod
    def of(cls, job: Job, dialect: str, timeout: float = 30) -> SchedulerCommands:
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
            raise BackendError(f"`{' '.join(command[:2])}` failed: {reply.complaint}")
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

    def entries(self, ids: Sequence[str] | None) -> list[Entry]:
        """These jobs, or all of them. Raises BackendError unless the answer is whole."""
        for command in self.dialect.list_jobs(ids):
            reply = self.run(command)
            if (entries := self.dialect.entries(reply)) is not None:
                return entries
        raise BackendError(reply.complaint)

    @functools.cached_property
    def array_limit(self) -> int:
        command = self.dialect.limits_command
        return max(1, self.dialect.array_limit_in(self.run(command).out if command else ""))


def nodes(env: Mapping[str, str]) -> Nodes | None:
    """The size of the cluster that a login shell with `env` reaches, if its scheduler tells."""
    if not (sizes := [host.has for host in _all_hosts(env)]):
        return None
    return Nodes(
        count=len(sizes),
        all_cpus=sum(has.cpus or 0 for has in sizes),
        cpus=max(has.cpus or 0 for has in sizes),
        memory=max(has.memory or 0 for has in sizes),
        gpus=max(has.gpus or 0 for has in sizes),
    )


def _all_hosts(env: Mapping[str, str]) -> list[HostInfo]:
    """Every node of the first scheduler that will tell."""
    for backend in CLUSTERS:
        for dialect in filter(lambda each: each.all_hosts_command, dialects(backend)):
            reply = SchedulerCommands(backend, env, dialect.name, 5).run(dialect.all_hosts_command)
            if hosts := dialect.hosts(reply.out):
                return hosts
    return []


def _text(output: bytes) -> str:
    return printable(output.decode(errors="replace"), keep="\n\t")


def _without_value(word: str) -> str:
    """A word of `extra` as it is logged: an option without its value, which may be secret."""
    return re.sub(r"(?s)^(--[\w-]+=?|-\w|)(.*)", lambda it: it[1] + "..." * bool(it[2]), word)
