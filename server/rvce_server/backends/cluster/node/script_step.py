"""The only step of a job that is a batch script: it starts the script as its scheduler would.

Under another back end, the script still finds its own scheduler's usual variables. The files named
by `-o` and `-e` are written as well as rvce's own log.
"""

from __future__ import annotations

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

from rvce.core.model.clusters import CLUSTERS
from rvce.core.storage import durable
from rvce_server.backends.cluster.dialect import dialects
from rvce_server.backends.cluster.scripts import meaning
from rvce_server.backends.cluster.scripts.meaning import Meaning
from rvce_server.store.job import Job
from rvce_server.store.store import Store

SCRIPT_PID = "script.pid"  # in the attempt's folder

_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)


def main() -> int:
    env = dict(os.environ)
    job = Store(Path(env["RVCE_HOME"])).open(env["RVCE_JOB_ID"], only=-1)
    spec, folder = job.spec, Path(env["RVCE_RUNNER"])
    script = meaning.read(spec.script or "", spec.backend)
    file = folder / "script"
    durable.write_file(file, os.fsencode(spec.script or ""), flush=False)
    if spec.subfolder:  # as if it had been submitted from there
        env["PWD"] = os.path.join(env["PWD"], spec.subfolder)
    if script.backend:
        env = script.pairs("export") | env | _variables(job, script, env, folder)
    argv = [*_interpreter(spec.script or "", script), str(file), *spec.script_args]
    try:
        if spec.subfolder:
            os.makedirs(spec.subfolder, exist_ok=True)
        os.chdir(os.path.join(spec.subfolder, script.get("chdir") or "."))
        env["PWD"] = os.getcwd() if script.has("chdir") else env["PWD"]
        return _run(argv, env, script, spec.name)
    except OSError as error:
        print(f"rvce: the script cannot start: {durable.file_error(error)}", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126


def _interpreter(text: str, script: Meaning) -> list[str]:
    """What runs the script. Its `#!` line is read here, since a home may be mounted `noexec`."""
    if shell := script.get("shell"):
        return [re.split("[@,]", shell)[0]]
    first = text.partition("\n")[0]
    if first.startswith("#!") and first[2:].strip():
        return first[2:].strip().split(None, 1)
    return [os.environ.get("SHELL") or "/bin/sh"]


def _variables(job: Job, script: Meaning, env: dict[str, str], folder: Path) -> dict[str, str]:
    found = {CLUSTERS[script.backend].submit_dir: env["PWD"]}
    if script.backend != job.spec.backend:
        found |= script.stand_in(job, _hosts(job.spec.backend or ""), folder)
    if env.get("RVCE_TASK_ID"):  # the scheduler may know this task by another number
        found |= script.array_variables(env | found, [i for i in job.tasks if i is not None])
    return found


def _hosts(backend: str) -> list[str]:
    command = backend in CLUSTERS and dialects(backend)[0].own_hosts_command
    listed = subprocess.run(command, capture_output=True, text=True).stdout if command else ""
    return listed.split() or [socket.gethostname()]


def _run(argv: list[str], env: dict[str, str], script: Meaning, name: str) -> int:
    if source := script.file_name("input", env, name):
        os.dup2(os.open(source, os.O_RDONLY), 0)
    out, err = (script.file_name(stream, env, name) for stream in ("output", "error"))
    if script.get("join") == "eo":
        out = err
    elif script.get("join") == "oe":
        err = out
    if not out and not err:
        _become_the_script()
        os.execvpe(argv[0], argv, env)
    for number in _SIGNALS:  # this process and the copiers stay for the script's last words
        signal.signal(number, signal.SIG_IGN)
    for path in filter(None, (out, err)):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        open(path, "ab" if script.get("open-mode") == "append" else "wb").close()
    # The script comes first, as Slurm may signal siblings in that order, after their children.
    pipe = subprocess.PIPE
    started = subprocess.Popen(
        argv, env=env, stdout=pipe, stderr=pipe, preexec_fn=_become_the_script
    )
    copiers = [
        subprocess.Popen(["tee", "-a", "--", path or os.devnull], stdin=stream, stdout=number)
        for number, path, stream in ((1, out, started.stdout), (2, err, started.stderr))
    ]
    for stream in filter(None, (started.stdout, started.stderr)):
        stream.close()
    code = started.wait()
    for copier in copiers:
        with contextlib.suppress(subprocess.TimeoutExpired):  # something was left running
            copier.wait(2)
    return code if code >= 0 else 128 - code


def _become_the_script() -> None:
    Path(os.environ["RVCE_RUNNER"], SCRIPT_PID).write_text(str(os.getpid()))
    for number in (*_SIGNALS, signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores the last two
        signal.signal(number, signal.SIG_DFL)
