"""Slurm's commands and their output."""

from __future__ import annotations

import math
import os
import re
import time
from collections.abc import Mapping, Sequence

from rvce.core.model import ranges
from rvce.core.model.queues import HostInfo, QueueInfo
from rvce_server.backends.cluster import inventory
from rvce_server.backends.cluster.dialect import (
    TOKEN,
    Command,
    Dialect,
    Entry,
    Phase,
    Reply,
    Request,
    megabytes,
)

_TOP_PRIORITY = 100  # users can only lower a job's standing, so P0 is --nice=0

# The options that `rvce job alter` can change, and scontrol's names for them.
_FIELDS = {
    "job-name": "JobName",
    "partition": "Partition",
    "account": "Account",
    "nice": "Nice",
    "cpus-per-task": "CPUsPerTask",
    "mem": "MinMemoryNode",
    "time": "TimeLimit",
}

_PHASES = {
    Phase.WAITING: "PENDING PD REQUEUED RQ REQUEUE_FED RF",
    Phase.HELD: "REQUEUE_HOLD RH RESV_DEL_HOLD RD SPECIAL_EXIT SE",
    Phase.RUNNING: "RUNNING R CONFIGURING CF RESIZING RS SIGNALING SI STOPPED ST",
    Phase.SUSPENDED: "SUSPENDED S",
    Phase.ENDING: "COMPLETING CG STAGE_OUT SO",
}
_ENDINGS = {
    "COMPLETED CD FAILED F": ("lost", "its runner ended without a word"),
    "NODE_FAIL NF BOOT_FAIL BF": ("lost", "its node failed"),
    "PREEMPTED PR": ("lost", "preempted by Slurm"),
    "CANCELLED CA": ("cancelled", "cancelled in Slurm"),
    "TIMEOUT TO": ("timeout", "ran past Slurm's time limit"),
    "DEADLINE DL": ("timeout", "missed its deadline in Slurm"),
    "OUT_OF_MEMORY OOM": ("memory", "ran out of memory"),
}
_FORMAT = "--format=%F|%K|%T|%e|%N|%r|%o"
_LINE = re.compile(r"(\d+)\|([\d,:-]*)(?:%\d+|N/A)?\|([^|]+)\|([^|]*)\|([^|]*)\|([^|]*)\|(.*)")


class Slurm(Dialect):
    name = "Slurm"
    index_variable = "SLURM_ARRAY_TASK_ID"
    array_limit = 1001
    submits_from_workspace = True
    trial_flag = "--test-only"
    limits_command = ("scontrol", "show", "config")
    host_command = ("sinfo", "--noheader", "--Node", f"--Format={inventory.SINFO_FIELDS}")
    queue_commands = (
        ("sinfo", "--noheader", "--summarize", "--format=%P|%a|%l"),
        ("squeue", "--noheader", "--array", "--states=PD,R", "--format=%P|%t"),
    )

    def submit(self, request: Request) -> Command:
        spec = request.spec
        for word in spec.extra:
            if re.match(r"-a|--array\b|--wrap\b|-W$|--wait$|-M|--clusters?(=|$)", word):
                raise self.refusal(word, "rvce could no longer follow the job")
        options = self._options(request)
        if request.array:
            throttle = f"%{request.throttle}" if request.throttle else ""
            options["array"] = ranges.spell(request.array) + throttle
        if request.after:
            options["dependency"] = ",".join(f"{kind}:{id}" for kind, id in request.after)
            options["kill-on-invalid-dep"] = "yes"
        return [
            *["sbatch", "--parsable"],
            *[f"--{name}={value}" for name, value in options.items()],
            *["--hold"] * request.hold,
            "--requeue" if request.requeue else "--no-requeue",
            f"--output={_pattern(request)}",
            "--open-mode=append",
            *spec.extra,
            str(request.file),
        ]

    def _options(self, request: Request) -> dict[str, str]:
        spec, asked = request.spec, request.spec.resources
        if (spec.priority or 0) > _TOP_PRIORITY:
            raise self.refusal(
                f"priority = {spec.priority}", "its users can only give way, so 100 (P0) is the top"
            )
        gpus = ":".join(str(part) for part in ("gpu", asked.gpu_type, asked.gpus) if part)
        values = {
            "job-name": spec.name or None,
            "partition": spec.queue,
            "account": spec.account,
            "nice": None if spec.priority is None else _TOP_PRIORITY - spec.priority,
            "begin": request.begin and iso_time(request.begin),
            "nodes": asked.nodes,
            "ntasks": asked.ranks,
            "cpus-per-task": asked.cpus,
            "mem": asked.memory and f"{megabytes(asked.memory)}M",
            "tmp": asked.disk and f"{megabytes(asked.disk)}M",
            "gres": gpus if asked.gpus else None,
            "licenses": ",".join(f"{name}:{n}" for name, n in asked.licenses.items()) or None,
            "constraint": "&".join(asked.needs) or None,
            "time": asked.time and _duration(math.ceil(asked.time / 60)),
        }
        return {name: str(value) for name, value in values.items() if value is not None}

    def submitted(self, reply: Reply) -> str | None:
        ids = re.findall(r"(?m)^(?:Submitted batch job )?(\d+)(?:;\S+| on cluster .*)?$", reply.out)
        return ids[-1] if ids else None

    def list_jobs(self, ids: Sequence[str] | None) -> Sequence[Command]:
        return [["squeue", "--noheader", "--all", "--states=all", f"--user={os.getuid()}", _FORMAT]]

    def entries(self, reply: Reply) -> list[Entry] | None:
        if reply.code or "error:" in reply.err:
            return None
        lines = filter(None, map(_LINE.fullmatch, reply.out.split("\n")))
        entries = [_entry(*line.groups()) for line in lines]
        return entries if entries or not reply.out.strip() else None

    def control(self, verb: str, ids: Sequence[str]) -> Sequence[Command]:
        if verb == "cancel":
            return [["scancel", *ids]]
        if verb == "start":
            now = [["scontrol", "update", f"JobId={id}", "StartTime=now"] for id in ids]
            return [*self.control("release", ids), *now]
        # A plain hold by root is one that only root can lift.
        return [["scontrol", "uhold" if verb == "hold" else verb, ",".join(ids)]]

    def alter(self, old: Request, new: Request, id: str) -> Sequence[Command]:
        before, after = self._options(old), self._options(new)
        changes = [
            f"{_FIELDS[name]}={value.rstrip('M') if name == 'mem' else value}"
            for name, value in after.items()
            if value != before.get(name)
        ]
        return [["scontrol", "update", f"JobId={id}", *changes]] if changes else []

    def member(self, id: str, index: int) -> str:
        return f"{id}_{index}"

    def own_id(self, env: Mapping[str, str]) -> tuple[str, int | None]:
        if "SLURM_ARRAY_JOB_ID" in env:
            return env["SLURM_ARRAY_JOB_ID"], int(env[self.index_variable])
        return env["SLURM_JOB_ID"], None

    def hosts(self, output: str) -> list[HostInfo]:
        return inventory.slurm_hosts(output)

    def queues(self, output: str, /, *details: str) -> list[QueueInfo]:
        return inventory.slurm_queues(output, *details)

    def array_limit_in(self, output: str) -> int:
        found = re.search(r"(?m)^MaxArraySize\s*=\s*(\d+)", output)
        return int(found[1]) if found else self.array_limit


def _entry(id: str, members: str, state: str, end: str, host: str, why: str, file: str) -> Entry:
    found = TOKEN.search(file)
    token = found[1] if found else ""
    word, _, detail = state.partition(" ")  # "CANCELLED by 1000"
    word = word.rstrip("+")
    why = "" if why == "None" else why
    for words, (failure, reason) in _ENDINGS.items():
        if word in words.split():
            reason += f" ({why})" if why.startswith("Dependency") else f" {detail}".rstrip()
            ended = float(end) if end.isdigit() else None
            return Entry(int(id), id, Phase.ENDED, token, members, reason, host, failure, ended)
    phase = next((p for p, words in _PHASES.items() if word in words.split()), Phase.STRANGE)
    if phase is Phase.WAITING and re.search(r"(?i)held|_hold", why):
        phase = Phase.HELD
    if phase is Phase.STRANGE or (phase is Phase.HELD and not why):
        why = state
    return Entry(int(id), id, phase, token, members, why, host)


def _pattern(request: Request) -> str:
    """Slurm expands `%` in the name of a log, unless the name holds a backslash."""
    if "\\" in str(request.log):
        return "/dev/null"
    return str(request.log).replace("%", "%%") + ".%a" * bool(request.array)


def iso_time(moment: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(math.ceil(moment)))


def _duration(minutes: int) -> str:
    days, minutes = divmod(minutes, 1440)
    return f"{days}-" * bool(days) + f"{minutes // 60:02}:{minutes % 60:02}:00"
