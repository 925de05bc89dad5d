"""Starting a batch script, as a job's only step, the way that its own scheduler would.

Where that scheduler is not the one in use, the script still finds its usual variables and an srun.
The files named by `-o` and `-e` are written as well as rvce's own log.
"""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
from pathlib import Path

from rvce.core.storage import durable
from rvce_server.backends.cluster import directives
from rvce_server.backends.cluster.directives import Directives
from rvce_server.store import audit
from rvce_server.store.job import Job
from rvce_server.store.store import Store
from rvce_server.system import parts

SCRIPT_PID = "script.pid"  # in the attempt's folder

_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)


def main() -> int:
    env = dict(os.environ)
    job = Store(Path(env["RVCE_HOME"])).open(env["RVCE_JOB_ID"], only=-1)
    spec, folder = job.spec, Path(env["RVCE_RUNNER"])
    script = directives.read(spec.script or "", spec.backend or "")
    file = folder / "script"
    durable.write_file(file, os.fsencode(spec.script or ""), flush=False)
    env = script.pairs("export") | env | _variables(job, script.family, env, folder)
    argv = [*_interpreter(spec.script or "", script), str(file), *spec.script_args]
    try:
        os.chdir(script.get("chdir") or ".")
        env["PWD"] = os.getcwd() if script.has("chdir") else env["PWD"]
        return _run(argv, env, script, spec.name)
    except OSError as error:
        print(f"rvce: the script cannot start: {durable.file_error(error)}", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126


def _interpreter(text: str, script: Directives) -> list[str]:
    """The `#!` line is read here, since a home may be mounted `noexec`."""
    if shell := script.get("shell"):
        return [re.split("[@,]", shell)[0]]
    first = text.partition("\n")[0]
    if first.startswith("#!") and first[2:].strip():
        return first[2:].strip().split(None, 1)
    return [os.environ.get("SHELL") or "/bin/sh"]


def _variables(job: Job, family: str, env: dict[str, str], folder: Path) -> dict[str, str]:
    found: dict[str, object] = {}
    if family and family != job.spec.backend:
        found = (_as_slurm if family == "slurm" else _as_pbs)(job, env, folder)
    found["SLURM_SUBMIT_DIR" if family == "slurm" else "PBS_O_WORKDIR"] = env["PWD"]
    if index := env.get("RVCE_TASK_ID"):  # the scheduler may know this task by another number
        indices = [task for task in job.tasks if task is not None]
        whole = env.get("SLURM_ARRAY_JOB_ID") or found.get("SLURM_JOB_ID", env.get("SLURM_JOB_ID"))
        facts = {"ID": index, "COUNT": len(indices), "MIN": indices[0], "MAX": indices[-1]}
        if family == "slurm":
            found |= {f"SLURM_ARRAY_TASK_{name}": value for name, value in facts.items()}
            found["SLURM_ARRAY_JOB_ID"] = whole
        else:
            found |= {"PBS_ARRAYID": index, "PBS_ARRAY_INDEX": index}
    return {name: str(value) for name, value in found.items()} if family else {}


def _as_slurm(job: Job, env: dict[str, str], folder: Path) -> dict[str, object]:
    asked, host = job.spec.resources, socket.gethostname()
    srun = durable.private_folder(folder / "bin") / "srun"
    command = shlex.join(parts.python_command("rvce_server.backends.cluster.srun"))
    srun.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    srun.chmod(0o700)
    ranks, cpus = asked.ranks or 1, asked.cpus or 1
    found = {"JOB_ID": job.id, "JOB_NAME": job.spec.name, "JOB_NODELIST": host}
    found |= dict.fromkeys(("JOB_NUM_NODES", "NNODES"), str(asked.nodes or 1))
    found |= dict.fromkeys(("NTASKS", "NPROCS"), str(ranks))
    found |= {"CPUS_PER_TASK": str(cpus), "CPUS_ON_NODE": str(cpus * ranks)}
    if job.spec.backend != "pbs":  # MPI takes these for proof that it is under Slurm
        found |= {"JOBID": job.id, "NODELIST": host, "TASKS_PER_NODE": str(ranks)}
    variables: dict[str, object] = {f"SLURM_{name}": value for name, value in found.items()}
    return variables | {"PATH": f"{srun.parent}:{env['PATH']}"}


def _as_pbs(job: Job, env: dict[str, str], folder: Path) -> dict[str, object]:
    asked, hosts = job.spec.resources, [socket.gethostname()]
    if job.spec.backend == "slurm":
        command = ["scontrol", "show", "hostnames"]
        hosts = subprocess.run(command, capture_output=True, text=True).stdout.split() or hosts
    ranks = asked.ranks or 1
    per_node = -(-ranks // len(hosts))
    (folder / "nodes").write_text("".join(f"{hosts[n // per_node]}\n" for n in range(ranks)))
    return {
        "PBS_JOBID": job.id,
        "PBS_JOBNAME": job.spec.name,
        "PBS_NODEFILE": folder / "nodes",
        "PBS_NP": ranks,
        "PBS_NUM_NODES": len(hosts),
        "PBS_NUM_PPN": per_node,
        "NCPUS": per_node * (asked.cpus or 1),
    }


def _run(argv: list[str], env: dict[str, str], script: Directives, name: str) -> int:
    if source := _file_name(script, "input", env, name):
        os.dup2(os.open(source, os.O_RDONLY), 0)
    out, err = (_file_name(script, stream, env, name) for stream in ("output", "error"))
    if script.get("join") == "eo":
        out = err
    elif script.get("join") == "oe" or (script.family == "slurm" and not err):
        err = out
    if not out and not err:
        _become_the_script()
        os.execvpe(argv[0], argv, env)
    for number in _SIGNALS:  # this process and the copiers stay for the script's last words
        signal.signal(number, signal.SIG_IGN)
    for path in filter(None, (out, err)):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        open(path, "ab" if script.get("open-mode") == "append" else "wb").close()
    copiers = [
        subprocess.Popen(["tee", "-a", "--", path or os.devnull], stdin=subprocess.PIPE, stdout=n)
        for n, path in ((1, out), (2, err))
    ]
    streams = [copier.stdin for copier in copiers]
    code = subprocess.call(
        argv, env=env, stdout=streams[0], stderr=streams[1], preexec_fn=_become_the_script
    )
    for stream in filter(None, streams):
        stream.close()
    for copier in copiers:
        with contextlib.suppress(subprocess.TimeoutExpired):  # something was left running
            copier.wait(2)
    return code if code >= 0 else 128 - code


def _become_the_script() -> None:
    Path(os.environ["RVCE_RUNNER"], SCRIPT_PID).write_text(str(os.getpid()))
    for number in (*_SIGNALS, signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores the last two
        signal.signal(number, signal.SIG_DFL)


def _file_name(script: Directives, stream: str, env: dict[str, str], name: str) -> str:
    pattern = script.get(stream)
    if script.family == "slurm":
        return _expand(pattern, env, name)
    path = re.sub(r"\$\{?(\w+)\}?", lambda found: env.get(found[1], ""), pattern)
    path = re.sub(r"^[\w.-]+:", "", path)  # the host to copy it to
    index = env.get("RVCE_TASK_ID", "")
    if os.path.isdir(path) or path.endswith("/"):
        number = re.split(r"\D", env.get("PBS_JOBID") or env["RVCE_JOB_ID"])[0]
        path = os.path.join(path, f"{name}.{stream[0]}{number}")
    if "^array_index^" in path or "PBS_" in pattern or not (path and index):
        return path.replace("^array_index^", index)
    return f"{path}-{index}"


def _expand(pattern: str, env: dict[str, str], name: str) -> str:
    """sbatch's file name patterns."""
    if "\\" in pattern:
        return pattern.replace("\\", "")
    id = env["SLURM_JOB_ID"]
    values = {
        "j": id,
        "J": id,
        "A": env.get("SLURM_ARRAY_JOB_ID", id),
        "x": name,
        "%": "%",
        "a": env.get("SLURM_ARRAY_TASK_ID", "4294967294"),
        "n": "0",
        "t": "0",
        "s": "batch",
        "N": env.get("SLURMD_NODENAME") or socket.gethostname().partition(".")[0],
        "u": audit.user_name(os.getuid()),
    }

    def value(found: re.Match[str]) -> str:
        text = values.get(found[2], found[0])
        return text.zfill(min(int(found[1] or 0), 10)) if text.isdigit() else text

    return re.sub(r"%(\d*)(.)", value, pattern)
