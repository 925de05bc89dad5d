"""TORQUE's and OpenPBS's commands and their output.

Both are read through plain `qstat -f`, which they share. OpenPBS's JSON is often malformed, and
some versions leave jobs out of it, which would pass for their being gone.
"""

from __future__ import annotations

import abc
import math
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import ClassVar

from rvce.core.errors import NotAllowedError
from rvce.core.model import spelling
from rvce.core.model.inventory import HostInfo, QueueInfo
from rvce.core.model.spec import Resources
from rvce.core.model.verbs import JobVerb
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
    number_of,
)
from rvce_server.backends.cluster.pbs import chunks, inventory
from rvce_server.backends.cluster.slurm.dialect import Slurm, iso_time
from rvce_server.backends.cluster.units import megabytes

_PHASES = {
    Phase.WAITING: "QWT",
    Phase.HELD: "H",
    Phase.RUNNING: "RB",
    Phase.SUSPENDED: "SU",
    Phase.ENDING: "E",
    Phase.ENDED: "CFX",
}
_MEMBER = re.compile(r"\[(\d+)\]")
_BEFORE = r"before[^,]*"  # in `depend`, the jobs that wait for this one
_FORGOTTEN = re.compile(r"Unknown Job Id|Job has finished")
TIMEOUT = ("timeout", "ran past PBS's time limit")
_MEMORY = ("memory", "ran out of memory")
_DELETED = ("cancelled", "deleted in PBS")


class Pbs(Dialect):
    """What TORQUE and OpenPBS share."""

    version_command = ("qstat", "--version")
    job_variables = "PBS_|NCPUS$"
    array_limit = 10_000
    loses_dependents = True
    no_answer = (
        r"^qsub: (submit error \()?(cannot connect to server|End of File|Premature end of message"
        r"|Communication failure|Pbs Server is currently too busy)"
    )
    queue_full = r"^qsub: (submit error \()?(Maximum number of jobs|would exceed .*limit)"
    bad_dependency = "Invalid Job Dependency"
    host_command = all_hosts_command = ("pbsnodes", "-a")
    queue_commands = (("qstat", "-f", "-Q"), ("qstat", "-f", "-B"))
    name_length: int
    endings: ClassVar[dict[int, tuple[str, str]]]  # by exit status

    @abc.abstractmethod
    def _resources(self, asked: Resources, hosts: Sequence[HostInfo]) -> list[str]: ...

    @abc.abstractmethod
    def _array(self, indices: Sequence[int], throttle: str) -> Command: ...

    def _dependency(self, kind: str, id: str) -> str:
        return f"{kind}:{id}"

    def _begin(self, moment: float) -> str:
        return time.strftime("%Y%m%d%H%M.%S", time.localtime(math.ceil(moment)))

    def _rerunnable(self, request: Request) -> bool | None:
        return request.requeue

    def environment(self, login: Mapping[str, str], command: Command) -> dict[str, str]:
        return {name: value for name, value in login.items() if not name.startswith("PBS_QSTAT_")}

    def submit(self, request: Request) -> Command:
        for word in request.spec.extra:
            if re.match(r"-[tJIz]", word):
                raise self.refusal(word, "rvce could no longer follow the job")
        command = ["qsub", *_words(self._options(request))]
        if request.array:
            throttle = f"%{request.throttle}" if request.throttle else ""
            command += self._array(request.array, throttle)
        if request.after:
            waits = ",".join(self._dependency(kind, id) for kind, id in request.after)
            command += ["-W", f"depend={waits}"]
        command += ["-h"] * request.hold
        command += {True: ["-r", "y"], False: ["-r", "n"], None: []}[self._rerunnable(request)]
        # With a real path PBS would copy an empty file back, by scp, after every job.
        command += ["-S", "/bin/sh", "-j", "oe", "-o", "/dev/null"]
        return [*command, *request.spec.extra, request.file.name]

    def _options(self, request: Request) -> dict[str, str]:
        spec, asked = request.spec, request.spec.resources
        if not -1024 <= (spec.priority or 0) <= 1023:
            raise self.refusal(f"priority = {spec.priority}", "its range is -1024 to 1023")
        if asked.disk:
            raise self.refusal("disk", "each site has its own name for it; use `extra = -l ...`")
        resources = self._resources(asked, request.hosts)
        if asked.time:
            minutes, seconds = divmod(math.ceil(asked.time), 60)
            resources.append(f"walltime={minutes // 60:02}:{minutes % 60:02}:{seconds:02}")
        name = re.sub(r"[^A-Za-z0-9_.+-]", "_", spec.name)
        values = {
            "-N": (name if name[:1].isalpha() else f"job{name}")[: self.name_length],
            "-q": spec.queue,
            "-A": spec.account,
            "-p": spec.priority,
            "-a": request.begin and self._begin(request.begin),
            "-l": ",".join(resources) or None,
        }
        return {flag: str(value) for flag, value in values.items() if value is not None}

    def submitted(self, reply: Reply) -> str | None:
        ids = re.findall(r"(?m)^\d+(?:\[\])?(?:\.[A-Za-z0-9][\w.@-]*)?$", reply.out)
        return ids[-1] if ids else None

    def list_jobs(self, ids: Sequence[str] | None, cluster: str = "") -> Sequence[Command]:
        members = ["-t"] * any("[" in id for id in ids or ())
        return [["qstat", "-f", *members, *(ids or ())]]

    def entries(self, reply: Reply) -> list[Entry] | None:
        errors = reply.err.strip().splitlines()
        if any(line.startswith("qstat:") and not _FORGOTTEN.search(line) for line in errors):
            return None  # even with exit code 0, as when OpenPBS keeps no history
        if reply.code not in (0, 153) and not any(map(_FORGOTTEN.search, errors)):
            return None
        jobs = inventory.blocks(reply.out).items()
        entries = [self._entry(id, job) for id, job in jobs if "job_state" in job]
        return entries if entries or not reply.out.strip() else None

    def _entry(self, id: str, job: Mapping[str, str]) -> Entry:
        state, member = job["job_state"], _MEMBER.search(id)
        phase = next((p for p, known in _PHASES.items() if state in tuple(known)), Phase.STRANGE)
        failure, reason, holds = "lost", job.get("comment", ""), job.get("Hold_Types", "n")
        limit = inventory.seconds(job.get("Resource_List.walltime", ""))
        used = inventory.seconds(job.get("resources_used.walltime", "")) or 0
        awaits = tuple(map(int, re.findall(r":(\d+)", re.sub(_BEFORE, "", job.get("depend", "")))))
        if limit and used >= limit:  # Maui and Moab end such a job as qdel does
            failure = "timeout"
        if phase is Phase.ENDED:
            ending = self._ending(job.get("exit_status") or job.get("Exit_status"))
            failure, reason = TIMEOUT if failure == "timeout" and ending == _DELETED else ending
        elif phase is Phase.STRANGE:
            reason = state
        elif phase is Phase.WAITING and {"u", "o"} & set(holds):  # a member of OpenPBS's held array
            phase, reason = Phase.HELD, ""
        elif state in "HQ" and "s" in holds and awaits and set(holds) <= set("sl"):
            phase, reason = Phase.WAITING, "Dependency"
        elif phase is Phase.HELD and holds == "l":
            phase, reason = Phase.WAITING, "its array's limit on running tasks"
        return Entry(
            number=number_of(id),
            id=_MEMBER.sub("[]", id),
            phase=phase,
            token=_token(job),
            members=member[1] if member else "",
            reason=reason,
            host=job.get("exec_host", "").partition("/")[0],
            failure=failure,
            awaits=awaits if "s" in holds else (),
            limit=limit,
        )

    def _ending(self, status: str | None) -> tuple[str, str]:
        if status is None or status == "271":  # it never ran, or had qdel's SIGTERM
            return _DELETED
        code = int(status) if re.fullmatch(r"-?\d+", status) else 0
        words = SILENT if code > 0 else "PBS ended it, as when a node fails,"
        return self.endings.get(code, ("lost", f"{words} with exit status {status}"))

    def control(self, verb: str, ids: Sequence[str]) -> Sequence[Command]:
        if verb == JobVerb.START:
            raise NotAllowedError("only an operator of PBS may start a job ahead of the queue")
        if verb == JobVerb.CANCEL:
            return [["qdel", *ids]]
        return [["qhold" if verb == JobVerb.HOLD else "qrls", "-h", "u", *ids]]

    def alter(self, old: Request, new: Request, id: str) -> Sequence[Command]:
        before = self._options(old)
        changes = {k: value for k, value in self._options(new).items() if value != before.get(k)}
        if "-l" in changes:  # a running job refuses any resource but its time, even unchanged
            had = before.get("-l", "").split(",")
            changes["-l"] = ",".join(each for each in changes["-l"].split(",") if each not in had)
        if "-q" not in changes:
            return [["qalter", *_words(changes), id]] * bool(changes)
        # Each queue has its own limits: what shrinks does so before the move, and the rest after.
        was, now = old.spec.resources, new.spec.resources
        shrunk = replace(
            was,
            time=min(filter(None, (was.time, now.time)), default=None),
            memory=min(was.memory, now.memory) if was.memory and now.memory else was.memory,
            cpus=min(was.cpus, now.cpus) if was.cpus and now.cpus else was.cpus,
        )
        smaller = replace(old, spec=replace(old.spec, resources=shrunk))
        moved = replace(smaller, spec=replace(smaller.spec, queue=new.spec.queue))
        move = ["qmove", changes["-q"], id]
        return [*self.alter(old, smaller, id), move, *self.alter(moved, new, id)]

    def member(self, id: str, index: int) -> str:
        return id.replace("[]", f"[{index}]")

    def own_id(self, env: Mapping[str, str]) -> tuple[str, int | None]:
        index = env.get(self.index_variable)
        return _MEMBER.sub("[]", env["PBS_JOBID"]), int(index) if index else None

    def hosts(self, output: str) -> list[HostInfo]:
        return inventory.hosts(output)

    def queues(self, output: str, /, *details: str) -> list[QueueInfo]:
        return inventory.queues(output, *details)


class Torque(Pbs):
    name = "TORQUE"
    index_variable = "PBS_ARRAYID"
    name_length = 15
    drops_orphans = True
    site_command: Command = Pbs.host_command
    # 265 is qdel's SIGKILL. 0 means nothing: a restarted mom reports it for the jobs that it lost.
    endings: ClassVar = {-10: _MEMORY, -11: TIMEOUT, -12: TIMEOUT, 265: _DELETED}

    def site(self, output: str) -> Site:
        return Site(self.array_limit, hosts=self.hosts(output))

    def _resources(self, asked: Resources, hosts: Sequence[HostInfo]) -> list[str]:
        if asked.licenses:
            raise self.refusal("licenses", "it does not count them; with Moab, use `extra`")
        count, ranks = chunks.equal(asked)
        chunk = [f"nodes={count}", f"ppn={ranks * (asked.cpus or 1)}"]
        chunk += [f"gpus={asked.gpus}"] * bool(asked.gpus)
        chunk += filter(None, [asked.gpu_type, *asked.needs])
        wanted = asked.nodes or asked.ranks or asked.cpus or len(chunk) > 2
        memory = [f"mem={megabytes(asked.memory) * count}mb"] if asked.memory else []
        if count > 1 and not asked.nodes and (packed := chunks.packed(asked, hosts)):
            kinds = (":".join([str(n), f"ppn={ppn}", *chunk[2:]]) for ppn, n in packed.items())
            return [f"nodes={'+'.join(kinds)}"]
        return [":".join(chunk)] * bool(wanted) + memory

    def _array(self, indices: Sequence[int], throttle: str) -> Command:
        return ["-t", spelling.spell(indices, strides=False) + throttle]

    def _dependency(self, kind: str, id: str) -> str:
        return f"{kind}array:{id}" if "[]" in id else f"{kind}:{id}"

    def takes_array(self, indices: Sequence[int]) -> bool:
        return len(spelling.spell(indices, strides=False)) < 200


class OpenPbs(Pbs):
    name = "OpenPBS"
    version_mark = "pbs_version"
    index_variable = "PBS_ARRAY_INDEX"
    name_length = 230
    holds_members = False
    site_command = Pbs.version_command
    endings: ClassVar = {-26: _MEMORY, -27: _MEMORY, -28: TIMEOUT, -29: TIMEOUT}

    def site(self, output: str) -> Site:
        """`%` came with OpenPBS 22.05, and with PBS Professional 2021."""
        found = re.search(r"pbs_version = \D*(\d+)", output)
        major = int(found[1]) if found else 22
        return Site(self.array_limit, throttles=22 <= major < 100 or major >= 2021)

    def can_await(self, id: str, clusters: Sequence[str]) -> bool:
        return not _MEMBER.search(id)

    def _resources(self, asked: Resources, hosts: Sequence[HostInfo]) -> list[str]:
        if asked.gpu_type:
            raise self.refusal("a type of GPU", "each site has its own name for it; use `extra`")
        count, ranks = chunks.equal(asked)
        values = {
            "ncpus": (asked.cpus or asked.ranks) and ranks * (asked.cpus or 1),
            "mpiprocs": asked.ranks and ranks,
            "mem": asked.memory and f"{megabytes(asked.memory)}mb",
            "ngpus": asked.gpus,
            **dict.fromkeys(asked.needs, "True"),
        }
        chunk = "".join(f":{name}={value}" for name, value in values.items() if value)
        resources = [f"select={count}{chunk}"] * bool(chunk or asked.nodes)
        resources += ["place=scatter"] * ((asked.nodes or 1) > 1)
        return resources + [f"{name}={n}" for name, n in asked.licenses.items()]

    def _options(self, request: Request) -> dict[str, str]:
        project = request.spec.project
        return super()._options(request) | ({"-P": project} if project else {})

    def _array(self, indices: Sequence[int], throttle: str) -> Command:
        return ["-J", spelling.spell(indices) + throttle]

    def _rerunnable(self, request: Request) -> bool | None:
        return True if request.array else request.requeue  # it takes no other kind of array

    def takes_array(self, indices: Sequence[int]) -> bool:
        return "," not in spelling.spell(indices)

    def list_jobs(self, ids: Sequence[str] | None, cluster: str = "") -> Sequence[Command]:
        (plain,) = super().list_jobs(ids)
        return [["qstat", "-x", *plain[1:]], plain] if ids else [plain]

    def control(self, verb: str, ids: Sequence[str]) -> Sequence[Command]:
        if verb in (JobVerb.HOLD, JobVerb.RELEASE) and any(map(_MEMBER.search, ids)):
            raise NotAllowedError(f"OpenPBS can {verb} a whole array, but not one of its tasks")
        return super().control(verb, ids)


class SlurmWrappers(Torque):
    """The qsub and qstat that come with Slurm. They cannot list an array, so none is made."""

    name = "PBS on Slurm"
    version_mark = "Unknown option: version"
    job_variables = f"{Slurm.job_variables}|{Pbs.job_variables}"
    node_variable = Slurm.node_variable
    array_limit = 1
    loses_dependents = drops_orphans = False
    no_answer, queue_full, bad_dependency = Slurm.no_answer, Slurm.queue_full, Slurm.bad_dependency
    site_command = ()  # its `nodes` are Slurm's tasks, which may share a node

    def environment(self, login: Mapping[str, str], command: Command) -> dict[str, str]:
        return Slurm().environment(login, command)

    def _begin(self, moment: float) -> str:
        return iso_time(moment)

    def own_id(self, env: Mapping[str, str]) -> tuple[str, int | None]:
        return env["SLURM_JOB_ID"], None


DIALECTS = (OpenPbs, SlurmWrappers, Torque)


def _token(job: Mapping[str, str]) -> str | None:
    arguments = job.get("submit_args") or job.get("Submit_arguments")
    if found := TOKEN.search(arguments or ""):
        return found[1]
    # A site's wrapper may have submitted a copy of the batch file.
    ours = re.search(r"PBS_O_WORKDIR=.*/jobs/\d+/cluster(,|$)", job.get("Variable_List", ""))
    return None if ours or not arguments else ""


def _words(options: Mapping[str, str]) -> list[str]:
    return [word for pair in options.items() for word in pair]
