"""The environment and the shell in which a build or a step runs.

A section's text goes into a file of its own, untouched, so the shell's line numbers are the
section's. Params reach it as variables only.
"""

from __future__ import annotations

import contextlib
import os
import re
import shlex
from dataclasses import replace
from pathlib import Path

from rvce.core.model import ranges
from rvce.core.model.spec import JobSpec
from rvce.core.storage import durable
from rvce_server.store.events import Outcome
from rvce_server.store.job import Job
from rvce_server.store.state import Task
from rvce_server.system import login, parts

# Into a pipe, these would hold back what they print, and lose it when killed.
UNBUFFERED = {"PYTHONUNBUFFERED": "1", "GFORTRAN_UNBUFFERED_PRECONNECTED": "y"}
# Notes where the shell is. It is one line, since a trap's further lines would count in LINENO.
_NOTE_LINE = 'echo "$_rvce/$LINENO ${BASH_LINENO[*]-}/" "${BASH_SOURCE[@]##*/}" >>%s'
# In a subshell, as of `$(a | b)`, it notes only the line of a pipeline whose end succeeded.
_ON_ERROR = (
    "{ _rvce=${PIPESTATUS[*]}; if [[ $BASH_SUBSHELL = 0 ]]; then [[ $- != *e* ]] || %s; "
    "else [[ $_rvce != *' 0' ]] || echo $LINENO >%s; fi || :; } 2>&-"
)
_FATAL = r"/%s: line (\d+): (?:syntax error|unexpected EOF|.*unbound variable)"
# Such a script may set an ERR trap of its own, and `-E` would change what that hears of.
_MAY_TRAP = re.compile(r"(?m)\bERR\b|(^|[;&|({]|then|do|else)\s*(\.|source|eval)\s").search
# Vendors' scripts are not written for -e, so [setup] has a trap in its place. It passes over what
# fails in other files, and a `source` that found its file. A function wrapped around `source`
# would not do, since it would make the file's `declare`s local.
_BASH_SETUP = r"""_rvce_failed() {
  [[ ${BASH_SOURCE[1]} = %(file)s && $BASH_SUBSHELL = 0 ]] || return 0
  case $2 in "source "* | ". "*)
    (eval "set -- $2"; [ -e "$2" ] || [ -e "$OLDPWD/$2" ] || type -P -- "$2") &>/dev/null && return
  esac
  _rvce=$1; %(note)s
  echo "rvce: [setup] failed with exit code $1 in its line $3"%(hint)s >&2; exit "$1"
}
set +e -E; trap '_rvce_failed $? "$BASH_COMMAND" $LINENO' ERR
. %(file)s
_rvce=$?; trap - ERR; set +E -e -o pipefail; [ $_rvce = 0 ] || exit $_rvce
"""
_SH_SETUP = """_rvce_source() { set +e; command . "$1"; set -e; [ -e "$1" ]; }
alias .=_rvce_source source=_rvce_source
\\. %(file)s
unalias . source
"""
_CONDA_HINT = (
    "\nrvce: `conda activate` works only after conda's hook. Put this line before it in [setup]:"
    '\n    eval "$(conda shell.bash hook)"'
    "\nIf conda itself is not found, give its path, such as ~/miniconda3/bin/conda."
)


def environment(job: Job, task: Task | None, extra: dict[str, str]) -> dict[str, str]:
    """For a task's step, or with no task for the build. `extra` wins over the login's variables."""
    spec, origin = job.spec.of_task(task.index if task else None), job.submission.origin
    in_own_folder = task or (origin and origin.aside)
    own = spec.params | {
        "RVCE_HOME": str(job.home),
        "RVCE_JOB_ID": job.id,
        "RVCE_ATTEMPT": str(task.attempt if task else job.round),
        "RVCE_WORKSPACE": str(job.work_folder(task)) if in_own_folder else spec.workspace,
    }
    if git := origin and origin.git:
        described = git.describe + "-dirty" * git.dirty
        own |= {"RVCE_GIT_COMMIT": git.commit, "RVCE_GIT_DESCRIBE": described}
    if task and spec.tasks and task.index is not None:
        own |= spec.tasks.params(task.index) | {"RVCE_TASK_ID": str(task.index)}
    env = UNBUFFERED | job.login().env | {"RVCE_CPUS": str(spec.resources.cpus or 1)} | extra | own
    env["PWD"] = own["RVCE_WORKSPACE"]
    for name, value in spec.env.items():
        env[name] = own[name] if name in own else login.expand(value, env)
    env["PATH"] = f"{env.get('PATH', os.defpath)}:{job.folder / 'bin'}"
    return env


def command(job: Job, file: Path, script: str, prelude: str, *, setup: bool = True) -> list[str]:
    """Write `script` to `file`, and give the command that runs it after `[setup]` and `prelude`."""
    stored = job.login()
    program = login.shell(stored.env)
    is_bash = program.endswith("bash")
    before = f"{{ {stored.limits}:; }} 2>/dev/null || :\n"
    note = _NOTE_LINE % shlex.quote(str(file.with_suffix(".failed")))
    if stored.functions:
        before += f". {_write(file.with_name('login.sh'), stored.functions)} || :\n"
    if setup and job.spec.setup.strip():
        text = job.spec.setup
        needs_hook = "conda activate" in text and "hook" not in text and "conda.sh" not in text
        before += (_BASH_SETUP if is_bash else _SH_SETUP) % {
            "file": _write(file.with_name("setup.sh"), f"{text}\n:\n"),
            "note": note,
            "hint": shlex.quote(_CONDA_HINT) if needs_hook else "",
        }
    if setup and job.spec.python:
        from rvce_server.runner.environments import hooks

        before += hooks.prelude(job, file)
    options = ["-e", "-o", "pipefail"] if is_bash else ["-e"]
    on_error = _ON_ERROR % (note, shlex.quote(str(file.with_suffix(".piped"))))
    trap = "set -E; " * (not _MAY_TRAP(script)) + f"trap {shlex.quote(on_error)} ERR"
    start = f"{before}{prelude}\n{trap * is_bash}\n. {_write(file, script)}\n"
    _write(file.with_suffix(".start"), start)
    return [program, *options, str(file.with_suffix(".start"))]


def located(outcome: Outcome, spec: JobSpec, file: Path, script: str) -> Outcome:
    """A shell's failure, with the line of the description at which it failed if that is known."""
    codes, frames = ["1"], [(0, file.name)]
    try:
        first = end_of(file.with_suffix(".failed")).partition("\n")[0]
        codes, numbers, names = map(str.split, first.split("/"))
        frames[:0] = zip(map(int, numbers), names)  # if none is its own, its last command failed
    except ValueError:  # no trap is set off by `exit`, a syntax error or an unset variable
        exits = re.compile(rf"\bexit +{outcome.exit_code}\b").search
        found = [n for n, line in enumerate(script.split("\n"), 1) if exits(line)]
        said = re.findall(_FATAL % re.escape(file.name), end_of(file.with_name("output")))
        found = said[-1:] or found * (not _MAY_TRAP(script))
        frames = [(int(found[0]), file.name)] if len(found) == 1 else []
    piped = codes[-1] == "0" and set(codes) != {"0"}
    for number, name in frames:
        piped |= end_of(file.with_suffix(".piped")) == f"{number}\n"
        lines = ranges.expand(spec.lines.get(name.removesuffix(".sh"), ""))
        if name in (file.name, "setup.sh") and lines:
            place = f"{spec.description}:{lines[min(number, len(lines)) - 1]}"
            return replace(outcome, line=place, pipefail=piped)
    return replace(outcome, pipefail=piped)


def end_of(path: Path) -> str:
    """A file's last few lines, or nothing if it cannot be read."""
    with contextlib.suppress(OSError), open(path, "rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - 4000))
        return file.read().decode("latin-1")
    return ""


def install_command(job: Job) -> None:
    """`rvce exec` must work inside a job on a host that has only the agent."""
    program = parts.shell_command("rvce_server.jobs.exec_in_job")
    path, text = job.folder / "bin" / "rvce", os.fsencode(f'#!/bin/sh\nexec {program} "$@"\n')
    if not os.access(path, os.X_OK) or path.read_bytes() != text:
        path.parent.mkdir(mode=0o700, exist_ok=True)
        durable.write_file(path, text, flush=False)
        path.chmod(0o700)


def _write(path: Path, text: str) -> str:
    """Returns the path, quoted. The steps of an attempt share some files, which never change."""
    try:
        with open(path, "xb") as file:
            file.write(os.fsencode(text))
    except FileExistsError:
        pass
    except OSError as error:
        error.filename = str(path)
        path.unlink(missing_ok=True)  # or the next step would take a part for the whole
        raise
    return shlex.quote(str(path))
