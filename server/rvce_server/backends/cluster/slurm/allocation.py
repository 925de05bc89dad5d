"""Inside a Slurm job: starting and signalling steps through srun, and why the job ended."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import re
import shlex
import signal
import time
from dataclasses import replace
from pathlib import Path

from rvce.core.errors import FormatError
from rvce.core.storage import records
from rvce_server.backends.cluster.commands import SchedulerCommands
from rvce_server.backends.cluster.dialect import Command
from rvce_server.backends.cluster.node.allocation import ClusterAllocation
from rvce_server.backends.cluster.node.script_step import SCRIPT_PID
from rvce_server.backends.cluster.scripts import meaning
from rvce_server.backends.cluster.scripts.adopt import signals_steps
from rvce_server.backends.cluster.slurm.step import RESTORE, StepUsage, is_restored, signals_file
from rvce_server.backends.cluster.submissions import last_line
from rvce_server.runner import shell
from rvce_server.runner.allocation import Share
from rvce_server.runner.steps import out_of_memory
from rvce_server.store.events import Outcome
from rvce_server.store.job import Job
from rvce_server.store.state import Task
from rvce_server.system import parts, processes

# srun takes options from variables, more with each release, and would apply them to the single task
# of a step's shell. So it is left only those that lead it to the job; the shell gets all back.
_HIDDEN = re.compile(
    r"SRUN_|SLURM_(?!JOB|NODELIST|NNODES|NODE_ALIASES|CONF|CLUSTER_NAME|WORKING_CLUSTER|STEPMGR"
    r"|JWT|SPANK|NETWORK|PRIO_PROCESS|RLIMIT|UMASK)"
)
_EXPORT = ("SLURM_EXPORT_ENV", "SRUN_EXPORT_ENV")

_OUT_OF_MEMORY = re.compile(r"(?i)out of memory|oom.kill|exceeded (\w+ )?memory limit")
_STOPPED = re.compile(r"\*\*\* JOB \d+ ON \S+ CANCELLED AT \S+ (?:DUE TO ([A-Z ]+\w))?")
_TAKEN_FOR_A_RANK = 'direct launched using "srun"'  # Open MPI's words
_NEEDS_A_LAUNCHER = (
    "Open MPI took the program for one of srun's ranks: start it with $RVCE_LAUNCH and "
    "`parallel = mpi`, or alone with `env -u SLURM_STEP_ID`"
)
_KILLED = (128 + signal.SIGTERM, 128 + signal.SIGKILL)

# srun's own messages go to a file, so that a step's standard error is the step's alone.
_APART = 'log=$1; shift; exec srun --error=/dev/fd/3 --open-mode=append "$@" 3>&2 2>"$log"'


class Allocation(ClusterAllocation):
    def __init__(self, scheduler: SchedulerCommands, job: Job, task: Task, log: Path) -> None:
        super().__init__(scheduler, job, task, log)
        self.nodes = int(os.environ.get("SLURM_JOB_NUM_NODES", 1))
        self._has_gpus = bool(self._asked.gpus or os.environ.get("SLURM_JOB_GPUS"))
        # `--export=NONE` is meant for the login's variables, and would also stop the job's own.
        self.env |= {name: "ALL" for name in _EXPORT if name in {*self.env, *job.login().env}}
        self._log_start = log.stat().st_size if log.exists() else 0
        self._steps: dict[int, int] = {}  # those under srun, with their limits on memory
        self._paused = False
        # Before 22.05, a step that overlaps still keeps out those that do not.
        version = re.search(r"(\d+)\.\d", scheduler.run(["srun", "--version"]).out)
        self._overlap_is_free = not version or int(version[1]) >= 22

    def wrap(self, share: Share, argv: list[str], env: dict[str, str]) -> list[str]:
        """A step's shell is one task. From there, srun and mpirun see the whole allocation."""
        spec = self._job.spec
        if spec.script is not None and share.step == 1:
            return argv  # a batch script calls srun itself
        named = 1 < share.step <= 1 + len(spec.steps)
        options = ["--ntasks=1", "--nodes=1", f"--job-name={self._task.id}.{share.step}"]
        options += ["--export=ALL", "--mpi=none"]
        single = named and share.ranks == 1 and self.nodes > 1
        if named and self._has_gpus:
            options += self._beside_others(share, single, env)
        elif single:
            options += ["--exact", f"--cpus-per-task={share.cpus}", "--mem=0"]
            self._set_launch(share, env, ["--overlap"], overlap=True)
        else:
            options += ["--overlap", "--whole", f"--nodelist={self.host}"]
            apart = named and self._overlap_is_free and "SLURM_OVERLAP" not in env
            self._set_launch(share, env, ["--exact", "--mem=0"] if apart else ["--overlap"])
        env[RESTORE] = json.dumps({k: v for k, v in env.items() if is_restored(k)})
        for name in [*filter(_HIDDEN.match, env)]:
            del env[name]

        limit = self._steps[share.step] = share.memory or self._asked.memory or 0
        signals_file(self._file(share.step)).touch(0o600)
        monitor = parts.python_command("rvce_server.backends.cluster.slurm.step")
        command = [*options, *monitor, str(self._file(share.step)), str(limit), *argv]
        if share.tty:
            return ["/bin/sh", "-c", 'exec srun --pty -QQ "$@"', "sh", *command]
        log = f"{self._file(share.step)}.log"
        return ["/bin/sh", "-c", _APART, "sh", log, "--cpu-bind=none", *command]

    def _beside_others(self, share: Share, single: bool, env: dict[str, str]) -> list[str]:
        """The options for a step of a GPU job. Unless it overlaps, it takes all the GPUs."""
        node = share.step % self.nodes if share.node is None else share.node
        place = [f"--nodelist={self._hosts[node] if single else self.host}"]
        # Overlapping ranks of a set size would all be bound to the same first CPUs.
        unbound = ["--overlap", "--whole", "--overcommit", "--cpu-bind=none"]
        self._set_launch(share, env, unbound + place * single)
        if share.gpus:
            env["SLURM_TASK_PROLOG"] = prolog = self._gpu_prolog(share)
            place.append(f"--task-prolog={prolog}")
        return ["--overlap", "--whole", *place]

    @functools.cached_property
    def _hosts(self) -> list[str]:
        command = [*self._scheduler.dialect.own_hosts_command, os.environ["SLURM_JOB_NODELIST"]]
        return self._scheduler.output(command).split()

    def _set_launch(
        self, share: Share, env: dict[str, str], manner: list[str], overlap: bool = False
    ) -> None:
        """Set `$RVCE_LAUNCH`. With `overlap`, any other srun in the step is to overlap too."""
        asked, ranks = self._asked, share.ranks
        if share.step == 1 and not asked.ranks:
            ranks = int(self.env.get("SLURM_NTASKS", self.nodes))
        words = ["srun", f"--ntasks={ranks}", f"--cpus-per-task={share.cpus}"]
        if share.step != 1 or ranks < self.nodes:
            words.append(f"--nodes=1-{min(ranks, self.nodes)}")
        env["RVCE_LAUNCH"] = " ".join([*words, *manner])
        if overlap or not self._overlap_is_free:
            env["SLURM_OVERLAP"] = "1"

    def _gpu_prolog(self, share: Share) -> str:
        """Slurm names the GPUs afresh for each task, and only a task prolog runs after that."""
        path = self._file(share.step).with_suffix(".gpus")
        command = parts.python_command("rvce_server.runner.parallel.gpus")
        command += map(str, (self._asked.gpus, *share.gpus))
        path.write_bytes(os.fsencode(f"#!/bin/sh\nexec {shlex.join(command)}\n"))
        path.chmod(0o700)
        return str(path)

    def on_each_node(self) -> tuple[int, list[str]]:
        shape = [f"--nodes={self.nodes}", f"--ntasks={self.nodes}", "--ntasks-per-node=1"]
        options = ["--overlap", "--export=ALL", "--mpi=none", "--job-name=rvce-trace"]
        return self.nodes, ["srun", *options, *shape]

    def signal(self, step: int, number: int) -> bool:
        wrapped = step in self._steps
        if number in (signal.SIGSTOP, signal.SIGCONT):
            # Ranks are steps of their own to Slurm, and no srun can pass a pause on to them.
            if number == signal.SIGSTOP or self._paused:
                self._ask(["scancel", f"--signal={int(number)}", self._own_id()])
            self._paused = number == signal.SIGSTOP
            return wrapped
        name = signal.Signals(number).name
        checkpoint = name == f"SIG{self._job.spec.checkpoint_signal}" and name != "SIGTERM"
        if wrapped and self._report(step):
            with open(signals_file(self._file(step)), "a") as signals:
                signals.write(f"{'-' * checkpoint}{int(number)}\n")
            return True
        if name == f"SIG{self._job.spec.checkpoint_signal}" and step == 1 and self._signals_steps():
            self._ask(["scancel", f"--signal={int(number)}", self._own_id()])
            return True
        if checkpoint and (pid := last_line(self._folder / SCRIPT_PID)) and not wrapped:
            return processes.deliver([int(pid)], number, must_catch=True)  # as `--signal=B:` does
        return False

    def was_delivered(self, step: int, number: int) -> bool:
        report = self._report(step)
        return not report or report.signals is None or number in report.signals

    def _signals_steps(self) -> bool:
        """Whether the checkpoint is a script's `--signal` with no `B:`, which is for its sruns."""
        spec = self._job.spec
        return spec.script is not None and signals_steps(spec, meaning.read(spec.script, "slurm"))

    def usage(self, step: int) -> tuple[float, int] | None:
        report = self._report(step)
        return (report.cpu_seconds, report.peak_memory) if report else None

    def _own_id(self) -> str:
        """This task's id. A bare number will not do: an array's last member has the array's."""
        id, member = self._scheduler.dialect.own_id(os.environ)
        return id if member is None else self._scheduler.dialect.member(id, member)

    def _ask(self, command: Command) -> str:
        """Of this job's own cluster, whichever the login's variables name."""
        scheduler = self._scheduler
        cluster = os.environ["SLURM_CLUSTER_NAME"] if scheduler.clusters(self._job.spec) else ""
        return scheduler.run(scheduler.dialect.on(cluster, command)).out

    def _is_requeued(self) -> bool:
        """A script that requeues itself may well exit before Slurm's signal reaches it."""
        for _ in range(3):  # that signal may also end scontrol
            shown = self._ask(["scontrol", "show", "job", self._own_id()])
            if restarts := re.search(r"\bRestarts=(\d+)", shown):
                return int(restarts[1]) > int(os.environ.get("SLURM_RESTART_COUNT", 0))
            time.sleep(0.3)
        return "DUE TO JOB REQUEUE" in self._said()

    def _file(self, number: int) -> Path:
        return self._folder / f"srun-{number}"

    def _report(self, number: int) -> StepUsage | None:
        try:
            os.listdir(self._folder)  # it may have been written on another node
            return records.loads(StepUsage, self._file(number).read_bytes())
        except (OSError, FormatError):
            return None

    def _explain(self, outcome: Outcome, terminated: bool) -> Outcome:
        """Slurm says in the batch job's output why it is ending it."""
        if self._job.spec.script is not None and self._is_requeued():
            self.requeued = True
            return Outcome("lost", f"Slurm requeued job {self._own_id()}", requeued=True)
        if outcome.kind in ("timeout", "memory"):
            return outcome
        if self._job.spec.restarts is not None:
            time.sleep(0.3)  # a program that saves on TERM may exit before Slurm has said why
        if outcome.kind == "success" and not _STOPPED.search(self._said()):
            return outcome
        for number, limit in self._steps.items():
            declared = number <= 1 + len(self._job.spec.steps)
            if declared and (report := self._report(number)) and report.over_memory:
                return out_of_memory(limit, report.peak_memory)
        said = self._said()
        if not _STOPPED.search(said) and (terminated or outcome.exit_code in _KILLED):
            time.sleep(0.3)  # it may have reached the step first
            said = self._said()
        if _OUT_OF_MEMORY.search(said):
            return Outcome("memory", "ran out of memory")
        if stopped := _STOPPED.search(said):
            cause = (stopped[1] or "").lower()
            if cause == "time limit":
                return Outcome("timeout", "ran past Slurm's time limit")
            self.requeued = bool(cause)
            if cause:
                return Outcome("lost", f"lost: Slurm ended job {self._own_id()} due to {cause}")
            return Outcome("cancelled", "cancelled in Slurm")
        for number in self._steps:
            if not self._report(number) and (line := last_line(Path(f"{self._file(number)}.log"))):
                return replace(outcome, reason=f"{outcome.reason} ({line})")
        is_bare = not (self._job.spec.parallel or self._job.spec.script)
        if is_bare and _TAKEN_FOR_A_RANK in shell.end_of(self._folder / "output"):
            return replace(outcome, reason=f"{outcome.reason} ({_NEEDS_A_LAUNCHER})")
        return outcome

    def _said(self) -> str:
        logs = [(Path(f"{self._file(number)}.log"), 0) for number in self._steps]
        text = b""
        for path, start in [(self._log, self._log_start), *logs]:
            with contextlib.suppress(OSError):
                text += path.read_bytes()[start:]
        return text.decode(errors="replace")
