"""Running a dialect's commands. This is the only place that talks to a scheduler."""

from __future__ import annotations

import contextlib
import functools
import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from rvce.core.errors import BackendError
from rvce.core.text import printable
from rvce_server.backends.cluster import pbs
from rvce_server.backends.cluster.dialect import Command, Dialect, Entry, Reply
from rvce_server.backends.cluster.slurm import Slurm

_DIALECTS = {d.name: d for d in (Slurm(), pbs.Torque(), pbs.OpenPbs(), pbs.SlurmWrappers())}
_IDS_AT_ONCE = 500

# Defaults of the user's that would hide jobs from a listing, or spare them from a cancel.
_FILTERS = ("SQUEUE_", "SCANCEL_", "SINFO_", "PBS_QSTAT_")


def dialect_called(name: str) -> Dialect:
    return _DIALECTS[name]


class Scheduler:
    """The `slurm` or `pbs` that a login shell with the variables `env` would reach."""

    def __init__(
        self, backend: str, env: Mapping[str, str], dialect: str = "", patience: float = 30
    ) -> None:
        self._backend, self._dialect, self._patience = backend, dialect, patience
        self._env = {k: v for k, v in env.items() if not k.startswith(_FILTERS)}
        if "SLURM_JOB_ID" in env:  # rvce itself runs in a job, whose settings must not pass on
            for name in env:
                if name.startswith("SLURM_") and not name.startswith("SLURM_CONF"):
                    del self._env[name]

    @functools.cached_property
    def dialect(self) -> Dialect:
        if self._dialect:
            return dialect_called(self._dialect)
        program = "sbatch" if self._backend == "slurm" else "qsub"
        if not shutil.which(program, path=self._env["PATH"]):
            raise BackendError(
                f"backend = {self._backend}, but a login shell on {os.uname().nodename} has no "
                f"{program}. Put it on the PATH in your profile there, or choose another backend."
            )
        return Slurm() if program == "sbatch" else pbs.dialect_of(self.run(pbs.VERSION_COMMAND))

    def run(self, command: Command, folder: Path | None = None, given: str = "") -> Reply:
        """A command that cannot be run, or does not finish, is a reply like any other."""
        asks = command[0] == "squeue"
        env = self._env | ({"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"} if asks else {})
        try:
            done = subprocess.run(
                command,
                cwd=folder or "/",
                env=env | {"PWD": str(folder or "/")},
                input=given.encode(),
                capture_output=True,
                timeout=self._patience,
                start_new_session=True,
            )
        except subprocess.TimeoutExpired as late:
            said = f"{command[0]}: timed out after {self._patience:.0f} s\n"
            return Reply(-1, _text(late.stdout or b""), said + _text(late.stderr or b""))
        except OSError as error:
            return Reply(127, "", f"{command[0]}: {error.strerror}: {error.filename}")
        return Reply(done.returncode, *map(_text, (done.stdout, done.stderr)))

    def insist(self, command: Command) -> str:
        """What a command prints. Raises BackendError if it fails."""
        reply = self.run(command)
        if reply.code:
            raise BackendError(f"`{' '.join(command[:2])}` failed: {reply.complaint}")
        return reply.out

    def tell(self, verb: str, ids: Sequence[str]) -> None:
        """Apply one of the dialect's verbs to these jobs. Raises BackendError if that fails."""
        for start in range(0, len(ids), _IDS_AT_ONCE):
            for command in self.dialect.control(verb, ids[start : start + _IDS_AT_ONCE]):
                self.insist(command)

    def suggest(self, verb: str, ids: Sequence[str]) -> None:
        """For what the batch job would see to itself, should it start."""
        with contextlib.suppress(BackendError):
            self.tell(verb, ids)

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


def _text(output: bytes) -> str:
    return printable(output.decode(errors="replace"), keep="\n\t")
