"""Slurm's commands and their output."""

from __future__ import annotations

import math
import os
import re
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from rvce.core.model import spelling
from rvce.core.model.inventory import HostInfo, QueueInfo
from rvce.core.model.queues import Capacity, Queue
from rvce.core.model.spec import JobSpec
from rvce.core.model.verbs import JobVerb
from rvce_server.backends.cluster import units
from rvce_server.backends.cluster.dialect import (
    SILENT,
    TOKEN,
    Command,
    Dialect,
    Entry,
    Phase,
    Reply,
    Request,
    Site,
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
    "COMPLETED CD FAILED F": ("lost", SILENT),
    "NODE_FAIL NF BOOT_FAIL BF": ("lost", "its node failed"),
    "PREEMPTED PR": ("lost", "preempted by Slurm"),
    "CANCELLED CA": ("cancelled", "cancelled in Slurm"),
    "TIMEOUT TO": ("timeout", "ran past Slurm's time limit"),
    "DEADLINE DL": ("timeout", "missed its deadline in Slurm"),
    "OUT_OF_MEMORY OOM": ("memory", "ran out of memory"),
}
# A site's wrapper may submit a copy of the batch file, so the log's name is read as well.
_FORMAT = (
    "--Format=ArrayJobID:|,ArrayTaskID:|,State:|,EndTime:|,NodeList:|,Reason:|,Command:|,StdOut:"
)
_LINE = re.compile(r"(\d+)\|([\d,:-]*)(?:%\d+|N/A)?\|([^|]+)\|([^|]*)\|([^|]*)\|([^|]*)\|(.*)")

_PASSING = (
    "Socket timed out|Unable to contact slurm controller|Zero Bytes were|Message (send|receive)"
    "|Communication (connection|shutdown)|Unexpected (message|missing socket)|.* in standby mode"
    "|Connection (refused|reset|timed out)|Transport endpoint|Rate limit exceeded"
    "|Resource temporarily unavailable|Unable to create job record|Requested (nodes|ports) are busy"
)
_NO_DATABASE = "There is a problem talking to the database"

_COLUMNS = "NodeList StateLong CPUsState Memory AllocMem CPUsLoad Features Gres GresUsed Reason"
_HOST_FORMAT = ",".join(f"{name}:|" for name in _COLUMNS.split())
_HOST_STATES = {"mixed": "busy", "allocated": "full"}


class Slurm(Dialect):
    name = "Slurm"
    job_variables = "SLURM"
    node_variable = "SLURMD_NODENAME"
    cluster_variable = "SLURM_CLUSTER_NAME"
    index_variable = "SLURM_ARRAY_TASK_ID"
    # A site's plugin may say anything, on lines of its own. Slurm's verdict comes after them.
    no_answer = rf"(?:job submission failed|allocation failure): (?:{_PASSING})|{_NO_DATABASE}"
    queue_full = r"error: \w*(?:Grp|Max)SubmitJob\w*$"
    bad_dependency = "Job dependency problem"
    array_limit = 1001
    submits_from_workspace = True
    trial_flag = "--test-only"
    trial_excuse = "not available"  # its nodes are only down
    site_command = ("scontrol", "show", "config")
    host_command = ("sinfo", "--noheader", "--Node", f"--Format={_HOST_FORMAT}")
    all_hosts_command = (*host_command, "--all")
    own_hosts_command = ("scontrol", "show", "hostnames")
    queue_commands = (
        ("sinfo", "--noheader", "--summarize", "--format=%P|%a|%l"),
        ("squeue", "--noheader", "--array", "--states=PD,R", "--format=%P|%t"),
    )

    def environment(self, login: Mapping[str, str], command: Command) -> dict[str, str]:
        # If rvce itself runs in a job, that job's settings must not pass on.
        dropped = "|SLURM_(?!CONF)" * ("SLURM_JOB_ID" in login)
        dropped = f"SQUEUE_|SCANCEL_|SINFO_|SBATCH_(WAIT|ARRAY_INX|ERROR|INPUT)${dropped}"
        dropped += "|SLURM_CLUSTERS$" * (command[0] == "srun" or "--clusters" in command)
        env = {name: value for name, value in login.items() if not re.match(dropped, name)}
        formats = {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"}
        return env | formats if command[0] == "squeue" else env

    def submit(self, request: Request) -> Command:
        spec = request.spec
        for word in spec.extra:
            if re.match(r"-a|--array\b|--wrap\b|-W$|--wait$|--test-only", word):
                raise self.refusal(word, "rvce could no longer follow the job")
        options = self._options(request)
        if request.array:
            throttle = f"%{request.throttle}" if request.throttle else ""
            options["array"] = spelling.spell(request.array) + throttle
        if request.after:
            waits = (f"{kind}:{id.partition(';')[0]}" for kind, id in request.after)
            options["dependency"] = ",".join(waits)
            options["kill-on-invalid-dep"] = "yes"
        return [
            *["sbatch", "--parsable"],
            *[f"--{name}={value}" for name, value in options.items()],
            *["--hold"] * request.hold,
            *{True: ["--requeue"], False: ["--no-requeue"], None: []}[request.requeue],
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
            "mem": asked.memory and f"{units.megabytes(asked.memory)}M",
            "tmp": asked.disk and f"{units.megabytes(asked.disk)}M",
            "gres": gpus if asked.gpus else None,
            "licenses": ",".join(f"{name}:{n}" for name, n in asked.licenses.items()) or None,
            "constraint": "&".join(asked.needs) or None,
            "time": asked.time and _duration(math.ceil(asked.time / 60)),
        }
        return {name: str(value) for name, value in values.items() if value is not None}

    def submitted(self, reply: Reply) -> str | None:
        line = r"(?m)^(?:Submitted batch job )?(\d+)(?:(?:;| on cluster )(\S+))?$"
        ids = [";".join(filter(None, found)) for found in re.findall(line, reply.out)]
        return ids[-1] if ids else None

    def clusters(self, spec: JobSpec, login: Mapping[str, str]) -> list[str]:
        names = login.get("SLURM_CLUSTERS") or login.get("SBATCH_CLUSTERS", "")
        for word, following in zip(spec.extra, [*spec.extra[1:], ""]):
            if found := re.fullmatch(r"(?:-M|--clusters?(?:=|$))(.*)", word):
                names = found[1] or following
        return [name for name in names.split(",") if name]

    def on(self, cluster: str, command: Command) -> Command:
        return [command[0], "--clusters", cluster, *command[1:]] if cluster else command

    def list_jobs(self, ids: Sequence[str] | None, cluster: str = "") -> Sequence[Command]:
        mine = ["squeue", "--noheader", "--all", "--states=all", f"--user={os.getuid()}", _FORMAT]
        return [self.on(cluster, mine)]

    def entries(self, reply: Reply) -> list[Entry] | None:
        # Other errors, as about a line of slurm.conf, come with a whole answer.
        if reply.code or re.search(f"slurm_load_|{_PASSING}|{_NO_DATABASE}", reply.err):
            return None
        text = re.sub(r"(?m)^(CLUSTER|squeue): .*", "", reply.out)
        lines = filter(None, map(_LINE.fullmatch, text.split("\n")))
        entries = [_entry(*line.groups()) for line in lines]
        return entries if entries or not text.strip() else None

    def control(self, verb: str, ids: Sequence[str]) -> Sequence[Command]:
        by_cluster = defaultdict(list)
        for id, _, cluster in (id.partition(";") for id in ids):
            by_cluster[cluster].append(id)
        return [
            self.on(name, each) for name in by_cluster for each in _control(verb, by_cluster[name])
        ]

    def alter(self, old: Request, new: Request, id: str) -> Sequence[Command]:
        before, after = self._options(old), self._options(new)
        changes = [
            f"{_FIELDS[name]}={value.rstrip('M') if name == 'mem' else value}"
            for name, value in after.items()
            if value != before.get(name)
        ]
        id, _, cluster = id.partition(";")
        return [self.on(cluster, ["scontrol", "update", f"JobId={id}", *changes])] * bool(changes)

    def member(self, id: str, index: int) -> str:
        number, mark, cluster = id.partition(";")
        return f"{number}_{index}{mark}{cluster}"

    def own_id(self, env: Mapping[str, str]) -> tuple[str, int | None]:
        if "SLURM_ARRAY_JOB_ID" in env:
            return env["SLURM_ARRAY_JOB_ID"], int(env[self.index_variable])
        return env["SLURM_JOB_ID"], None

    def hosts(self, output: str) -> list[HostInfo]:
        rows = [line.split("|", 9) for line in output.splitlines()]
        # A node is listed once for each of its partitions.
        return list({row[0]: _host(row) for row in rows if len(row) == 10}.values())

    def queues(self, output: str, /, *details: str) -> list[QueueInfo]:
        counts = Counter(
            (name, state)
            for names, _, state in (line.partition("|") for line in details[0].splitlines())
            for name in names.split(",")
        )
        found = []
        for marked, state, limit in re.findall(r"(?m)^(\S+)\|(\w+)\|(\S+)$", output):
            name = marked.rstrip("*")
            settings = Queue(
                default=name != marked,
                max_time=seconds(limit),
                enabled=state in ("up", "down"),
                started=state in ("up", "drain"),
            )
            found.append(QueueInfo(name, settings, counts[name, "R"], counts[name, "PD"]))
        return found

    def site(self, output: str) -> Site:
        size = re.search(r"(?m)^MaxArraySize\s*=\s*(\d+)", output)
        tasks = re.search(r"(?mi)^SchedulerParameters.*\bmax_array_tasks=(\d+)", output)
        limit = max(1, int(size[1])) if size else self.array_limit
        return Site(limit, max(1, int(tasks[1])) if tasks else None)


DIALECTS = (Slurm,)


def _control(verb: str, ids: Sequence[str]) -> list[Command]:
    if verb == JobVerb.CANCEL:
        return [["scancel", *ids]]
    if verb == JobVerb.START:
        now = [["scontrol", "update", f"JobId={id}", "StartTime=now"] for id in ids]
        return [*_control(JobVerb.RELEASE, ids), *now]
    # A plain hold by root is one that only root can lift.
    return [["scontrol", "uhold" if verb == JobVerb.HOLD else str(verb), ",".join(ids)]]


def _entry(id: str, members: str, state: str, end: str, host: str, why: str, file: str) -> Entry:
    found = TOKEN.search(file)
    token = found[1] if found else ""
    word, _, detail = state.partition(" ")  # "CANCELLED by 1000"
    word = word.rstrip("+")
    why = "" if why == "None" else why
    for words, (failure, reason) in _ENDINGS.items():
        if word in words.split():
            reason += f" as {word}" if reason == SILENT else f" {detail}".rstrip()
            reason += f" ({why})" * bool(why and (failure == "lost" or "Dependency" in why))
            ended = float(end) if end.isdigit() else None
            return Entry(int(id), id, Phase.ENDED, token, members, reason, host, failure, ended)
    phase = next((p for p, words in _PHASES.items() if word in words.split()), Phase.STRANGE)
    if phase is Phase.WAITING and re.search(r"(?i)held|_hold", why):
        phase = Phase.HELD
    if phase is Phase.STRANGE or (phase is Phase.HELD and not why):
        why = state
    return Entry(int(id), id, phase, token, members, why, host)


def _host(row: list[str]) -> HostInfo:
    cells = ("" if cell.rstrip("|") in ("(null)", "none") else cell.rstrip("|") for cell in row)
    name, state, cpus, memory, memory_used, load, features, gres, gres_used, reason = cells
    has = Capacity(
        cpus=units.count(cpus.rpartition("/")[2]),
        memory=units.size(memory, 1 << 20),
        gpus=_gpus(gres),
        labels=tuple(filter(None, features.split(","))),
    )
    used = Capacity(
        cpus=units.count(cpus.partition("/")[0]),
        memory=units.size(memory_used, 1 << 20),
        gpus=_gpus(gres_used),
    )
    if state.endswith("*"):
        state, reason = "down", reason or "not responding"
    return HostInfo(name, _HOST_STATES.get(state, state), has, used, units.decimal(load), reason)


def _gpus(gres: str) -> int | None:
    counts = re.findall(r"\bgpu(?::\(null\)|:[^:,(]+)?:(\d+)", gres)
    return sum(map(int, counts)) if counts else None


def _pattern(request: Request) -> str:
    """The log's name for `--output`, which expands `%` unless the name holds a backslash."""
    if "\\" in str(request.log):
        return "/dev/null"
    return str(request.log).replace("%", "%%") + ".%a" * bool(request.array)


def seconds(text: str) -> float | None:
    """Reads `M`, `M:S`, `H:M:S`, `D-H`, `D-H:M` or `D-H:M:S`."""
    found = re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", text)
    if not found:
        return None
    fields = [int(field) for field in found[2].split(":")]
    lengths = (3600, 60, 1) if found[1] or len(fields) == 3 else (60, 1)
    return int(found[1] or 0) * 86400 + sum(field * unit for field, unit in zip(fields, lengths))


def iso_time(moment: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(math.ceil(moment)))


def _duration(minutes: int) -> str:
    days, minutes = divmod(minutes, 1440)
    return f"{days}-" * bool(days) + f"{minutes // 60:02}:{minutes % 60:02}:00"
