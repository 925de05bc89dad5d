"""`rvce exec` for a job's own shells, on a host where only the agent is installed."""

from __future__ import annotations

import argparse
import contextlib
import os
import re
import signal
import sys
import threading

from rvce.core.errors import RvceError, UsageError
from rvce.core.model.ids import Id
from rvce.core.model.spec import Command
from rvce.core.model.status import Cursor, JobStatus
from rvce.core.storage import durable
from rvce.core.text import printable
from rvce_server.jobs import exec_step
from rvce_server.jobs.tail import Tail
from rvce_server.store.job import Job
from rvce_server.store.store import Store
from rvce_server.system.parts import rvce_home

# What belongs to the new step, or to its scheduler, is not handed down from the caller.
_OWN = ("RVCE_", "SLURM", "PMI", "PBS_")


def main() -> int:
    try:
        return _execute(*_parse(sys.argv[1:]))
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    except (RvceError, OSError) as error:
        failure = durable.explained(error)
        print(f"rvce: {printable(str(failure))}", file=sys.stderr)
        return failure.exit_code


def _parse(words: list[str]) -> tuple[Id, Command]:
    if words[:1] != ["exec"] or "--" not in words[:-1]:
        raise UsageError("inside a job there is only `rvce exec [ID] [OPTIONS] -- COMMAND`")
    parser = argparse.ArgumentParser(prog="rvce exec", usage="%(prog)s [ID] [OPTIONS] -- COMMAND")
    parser.add_argument("id", nargs="?")
    parser.add_argument("--name", default="")
    parser.add_argument("--cpus", type=_positive)
    parser.add_argument("--ranks", type=_positive)
    parser.add_argument("--memory", type=_size)
    parser.add_argument("--time", type=_duration)
    parser.add_argument("--tty", "-t", action="store_true")
    split = words.index("--")
    options = parser.parse_args(words[1:split])
    own = os.environ.get("RVCE_STEP_ID", "")
    if not options.id and own.endswith(".0"):
        raise UsageError("`rvce exec` adds a step to a running job, so it cannot be in [build]")
    id = Id.parse(options.id or own).without_step
    inherits = bool(own) and id == Id.parse(own).without_step
    return id, Command(
        *(tuple(words[split + 1 :]), options.name, options.cpus, options.ranks),
        *(options.memory, options.time, (24, 80) if options.tty else None),
        has_input=True,
        folder=os.getcwd() if inherits else None,
        env={k: v for k, v in os.environ.items() if inherits and not k.startswith(_OWN)},
    )


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("give a whole number, 1 or more")
    return int(text)


def _size(text: str) -> int:
    found = re.fullmatch(r"(\d*\.?\d+) ?([kmgt])i?b?", text.lower())
    if not found:
        raise argparse.ArgumentTypeError("write a size like 512M or 1.5G")
    return round(float(found[1]) * (1 << 10 * " kmgt".index(found[2])))


def _duration(text: str) -> float:
    clock = re.fullmatch(r"(?:(\d+)-)?(\d+):(\d+):(\d+)", text)
    found = clock or re.fullmatch("".join(rf"(?:(\d*\.?\d+){unit})?" for unit in "dhms"), text)
    if not found or not text:
        raise argparse.ArgumentTypeError("write a duration like 90s, 1h30m or HH:MM:SS")
    return sum(float(part or 0) * unit for part, unit in zip(found.groups(), (86400, 3600, 60, 1)))


def _execute(id: Id, command: Command) -> int:
    job = Store(rvce_home()).open(id.job, only=id.task)
    step = exec_step.ExecStep(job, job.task(id), os.urandom(8).hex())
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    step.ask(command)
    threading.Thread(target=_pass_input, args=[step], daemon=True).start()
    try:
        _copy_output(job, step.output(Cursor()))
    except BaseException:
        step.cancel()
        raise
    ending = step.status(JobStatus(str(id)))
    if ending.exit_code is None:
        print(f"rvce: {printable(ending.summary())}", file=sys.stderr)
    return ending.exit_status()


def _copy_output(job: Job, tail: Tail) -> None:
    with job.wakeups.listen(job.id) as listener:
        while True:
            job.refresh()
            while tail.unread():
                for output in tail.read(1 << 20):
                    durable.write_all(2 if output.stderr else 1, output.blob)
            if tail.done:
                return
            listener.wait(0.2)


def _pass_input(step: exec_step.ExecStep) -> None:
    offset = 0
    try:
        while data := _read_input():
            step.give(data, offset, last=False)
            offset += len(data)
        step.give(b"", offset, last=True)
    except OSError as error:  # the step must not take a part for the whole
        step.cancel(f"its input was cut short: {error.strerror}")


def _read_input() -> bytes:
    with contextlib.suppress(OSError):  # as under `nohup`, which leaves nothing to read
        return os.read(0, 1 << 16)
    return b""
