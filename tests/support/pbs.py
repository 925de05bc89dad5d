"""Stand-ins for TORQUE 6.1.3 and OpenPBS 23.06, since Debian packages neither.

States, messages and formats follow what real servers of those versions were seen to do, and
elsewhere their manual pages. The server is a thread of the test, and its commands reach it over
a socket. Jobs really run, on this machine, with the bare environment that PBS gives them.
"""

import contextlib
import getopt
import json
import os
import re
import shutil
import signal
import socketserver
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

from tests.support import kill_marked, marked_processes

_CLIENT = """#!{python} -IS
import json, os, socket, sys
with socket.socket(socket.AF_UNIX) as server:
    server.connect({socket!r})
    request = [os.path.basename(sys.argv[0]), sys.argv[1:], os.getcwd(), dict(os.environ)]
    server.sendall(json.dumps(request).encode() + b"\\n")
    code, out, err = json.load(server.makefile())
print(out, end=""), print(err, end="", file=sys.stderr), sys.exit(code)
"""
_COMMANDS = ("qsub", "qstat", "qdel", "qhold", "qrls", "qalter", "qmove", "pbsnodes")
_QUEUES = {"batch": None, "short": "00:10:00"}  # with their limits on walltime
_SIZE = r"\d+[kmgt]?b"


class _Refusal(Exception):
    def __init__(self, message, code=1):
        self.message, self.code = message, code


@dataclass(eq=False)
class _Job:
    number: int
    index: int | None
    options: dict
    resources: dict
    script: str
    arguments: str
    env: dict
    throttle: int = 0
    held: bool = False
    state: str = "Q"
    exit_status: int | None = None
    process: subprocess.Popen | None = None
    began: float = 0
    kill_at: float = 0
    slots: list = field(default_factory=list)
    used: int = 0  # seconds of walltime

    @property
    def id(self):
        return f"{self.number}{'' if self.index is None else f'[{self.index}]'}.head.example"

    @property
    def over(self):
        return self.state == "over"


class Pbs:
    """`with Pbs("torque") as pbs:` or `Pbs("openpbs")`; put `pbs.folder` first on the PATH.

    With `history`, finished jobs stay listed. As on new servers, TORQUE has it (keep_completed)
    and OpenPBS does not (job_history_enable). The other attributes may be set at any time.
    """

    def __init__(self, dialect):
        self.torque = self.history = dialect == "torque"
        self.version = "6.1.3.h5" if self.torque else "23.06.06"
        self.nodes = {"n1": 4, "n2": 4, "n3": 4}  # with their CPUs; n1 is `fast`
        self.max_queued = self.default_walltime = None
        self.jobs, self.down = [], set()
        self._lock, self._closing = threading.Lock(), threading.Event()

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="pbs-"))
        address = str(self.folder / "socket")
        for name in _COMMANDS:
            (self.folder / name).write_text(_CLIENT.format(python=sys.executable, socket=address))
            (self.folder / name).chmod(0o755)
        pbs = self

        class Handler(socketserver.StreamRequestHandler):
            def handle(self):
                self.wfile.write(
                    json.dumps(pbs._serve(*json.loads(self.rfile.readline()))).encode()
                )

        self._server = socketserver.UnixStreamServer(address, Handler)
        self._server.timeout = 0.05
        self._thread = threading.Thread(target=self._loop, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._thread.join()
        self._server.server_close()
        for job in self.jobs:
            self._crash(job)
        shutil.rmtree(self.folder)

    def kill_node(self, name, **_):
        """The node's jobs go back into the queue if they are rerunnable."""
        with self._lock:
            self.down.add(name)
            for job in self.jobs:
                if job.process and name in job.slots:
                    self._crash(job)
                    job.state = "Q" if job.options.get("-r", "y") == "y" else "over"
                    job.exit_status = None if job.state == "Q" else -4 if self.torque else -20

    def restart_mom(self):
        """TORQUE's comes back after a crash, and reports that its jobs went well."""
        with self._lock:
            for job in (job for job in self.jobs if job.process):
                self._crash(job)
                job.state, job.exit_status = "over", 0

    def start_node(self, name):
        self.down.discard(name)

    def _loop(self):
        while not self._closing.is_set():
            self._server.handle_request()
            with self._lock:
                for job in self.jobs:
                    self._watch(job) if job.process else self._consider(job)

    def _serve(self, command, words, folder, env):
        if words == ["--version"]:
            said = "Version: {}\nCommit: \n" if self.torque else "pbs_version = {}\n"
            return 0, said.format(self.version), ""
        try:
            with self._lock:
                answer = getattr(self, f"_{command}")(words, Path(folder), env)
        except getopt.GetoptError as error:
            return 2, "", f"{command}: {error}\nusage: {command} ...\n"
        except _Refusal as refusal:
            wrapped = self.torque and command == "qsub" and refusal.code > 2
            said = f"submit error ({refusal.message})" if wrapped else refusal.message
            return refusal.code, "", f"{command}: {said}\n"
        return answer if isinstance(answer, tuple) else (0, answer or "", "")

    # Running jobs

    def _consider(self, job):
        if job.over or self._waits(job):
            return
        if not self._is_throttled(job) and (places := self._places(job.resources, busy=True)):
            job.slots = [node for node, cpus, _ in places for _ in range(cpus)]
            self._start(job, [node for node, _, ranks in places for _ in range(ranks)])

    def _is_throttled(self, job):
        ahead = [other for other in self.jobs[: self.jobs.index(job)] if other.number == job.number]
        return 0 < job.throttle <= sum(not other.over for other in ahead)

    def _places(self, resources, busy):
        """A node for each chunk, with its CPUs and lines of the node file. TORQUE's all differ."""
        used = [node for job in self.jobs if job.process for node in job.slots] * busy
        free = {n: cpus - used.count(n) for n, cpus in self.nodes.items()}
        free = {n: cpus for n, cpus in free.items() if not (busy and n in self.down)}
        places = []
        for kind in resources.get("nodes" if self.torque else "select", "1").split("+"):
            count, *rest = kind.split(":")
            chunk = dict(item.split("=") for item in rest if "=" in item)
            cpus = int(chunk.get("ppn" if self.torque else "ncpus", 1))
            for _ in range(int(count)):
                node = max(free, key=free.get)
                if free[node] < cpus:
                    return None
                free[node] = 0 if self.torque else free[node] - cpus
                places.append((node, cpus, cpus if self.torque else int(chunk.get("mpiprocs", 1))))
        return places

    def _waits(self, job):
        """The state in which the job must wait, if it must."""
        if self._unmet(job):
            return "H"
        begin = job.options.get("-a")
        early = begin and time.mktime(time.strptime(begin, "%Y%m%d%H%M.%S")) > time.time()
        return "H" if job.held else "W" if early else None

    def _unmet(self, job):
        """The dependencies that hold a job back. One that cannot be met may also drop it."""
        unmet = []
        for kind, id in _dependencies(job.options):
            others = self._named(id, finished=True)
            over, ok = all(o.over for o in others), all(o.exit_status == 0 for o in others)
            if over and all(other.exit_status is None for other in others):  # it never ran
                over = False
                job.state = "over" if self.torque else job.state
            elif over and kind.removesuffix("array") == ("afternotok" if ok else "afterok"):
                job.state = "over"
            if job.over or not over:
                unmet.append(f"{kind}:{id}{'@head.example' * (not self.torque)}")
        return unmet

    def _start(self, job, lines):
        script, nodes = self.folder / f"{job.id}.SC", self.folder / f"{job.id}.nodes"
        script.write_text(job.script, errors="surrogateescape")
        nodes.write_text("".join(f"{line}\n" for line in lines))
        env = job.env | {"PBS_JOBID": job.id, "PBS_NODEFILE": str(nodes), "PBS_MARK": str(script)}
        if job.index is not None:
            env["PBS_ARRAYID" if self.torque else "PBS_ARRAY_INDEX"] = str(job.index)
        login = '"$0" "$1"; exit'  # the login shell stays, above the script
        if self.torque and "walltime" in job.resources:
            env["PBS_WALLTIME"] = str(_seconds(job.resources["walltime"]))
        if self.torque and "mem" in job.resources and len(set(lines)) == 1:
            login = f"ulimit -d {int(job.resources['mem'].removesuffix('mb')) << 10}; {login}"
        job.state, job.began, job.kill_at = "R", time.time(), 0
        job.process = subprocess.Popen(
            ["/bin/sh", "-c", login, job.options.get("-S", "/bin/sh"), script],
            env=env,
            cwd=env["HOME"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )

    def _watch(self, job):
        job.used = int(time.time() - job.began)
        if job.used > _seconds(job.resources.get("walltime", "9999:00:00")):
            self._terminate(job, -11 if self.torque else -29)
        code = job.process.poll()
        if job.kill_at < time.time() if job.kill_at and self._session(job) else code is not None:
            if job.exit_status is None:
                job.exit_status = code if code >= 0 else 256 - code
            self._kill(job)
            job.state = "over"

    def _terminate(self, job, status):
        """OpenPBS tells every process and waits. TORQUE tells the login shell, and does not."""
        if not job.kill_at:
            job.state, job.exit_status, job.kill_at = "E", status, time.time() + 10
            _signal([job.process.pid] if self.torque else self._session(job), signal.SIGTERM)
            if self.torque:
                time.sleep(0.004)
                _signal(self._session(job), signal.SIGKILL)

    def _marked(self, job):
        return list(marked_processes(f"PBS_MARK={self.folder / job.id}.SC"))

    def _session(self, job):
        """All that a mom knows of a job's processes."""
        found = []
        for pid in self._marked(job):
            with contextlib.suppress(ProcessLookupError):
                found += [pid] * (os.getsid(pid) == job.process.pid)
        return found

    def _kill(self, job):
        if job.process:
            _signal(self._session(job), signal.SIGKILL)
            job.process.kill()
            job.process.wait()
            job.process = None

    def _crash(self, job):
        """All its processes go at once, so that none sees another die."""
        if job.began:
            _signal(self._marked(job), signal.SIGSTOP)
            kill_marked(f"PBS_MARK={self.folder / job.id}.SC")
            self._kill(job)

    # Commands

    def _named(self, id, finished=False):
        found = re.fullmatch(r"(\d+)(?:\[(\d*)\])?(\.head\.example)?", id)
        if not found:
            raise _Refusal(f"illegally formed job identifier: {id}")
        jobs = [
            job
            for job in self.jobs
            if job.number == int(found[1])
            and (job.index is None) == (found[2] is None)
            and (not found[2] or job.index == int(found[2]))
        ]
        if not jobs or (all(job.over for job in jobs) and not finished):
            raise _Refusal(f"Unknown Job Id {'Error ' * self.torque}{id}", 153)
        return jobs

    def _options(self, words, letters):
        pairs, operands = getopt.getopt(words, letters)
        items = [item for flag, value in pairs if flag == "-l" for item in value.split(",")]
        options, resources = dict(pairs), dict(item.split("=", 1) for item in items)
        rules = {"walltime": r"\d+(:\d+){0,2}", "mem": _SIZE}
        if self.torque:
            rules["nodes"] = r"(\d+(:ppn=\d+)?(:gpus=\d+)?(:fast)?\+?)+"
        else:
            rules["select"] = rf"\d+(:(ncpus|mpiprocs|ngpus)=\d+|:mem={_SIZE}|:fast=True)*"
            rules |= {"place": "free|pack|scatter", "tool": r"\d+"}
        for name, value in resources.items():
            if name not in rules:
                raise _Refusal(f"Unknown resource: {name}", 188)
            if not re.fullmatch(rules[name], value):
                raise _Refusal(f"Illegal attribute or resource value {name}", 166)
        name = r"[A-Za-z]\S{0,14}" if self.torque else r"[\w.+-]{1,236}"
        shapes = {"-N": name, "-p": r"-?\d{1,4}", "-r": "[yn]", "-j": "oe|eo|n"}
        for flag, shape in (shapes | {"-a": r"\d{12}\.\d\d"}).items():
            if flag in options and not re.fullmatch(shape, options[flag]):
                raise _Refusal(f"illegal {flag} value", 2)
        if options.get("-q", "batch") not in _QUEUES:
            raise _Refusal("Unknown queue", 170)
        return options, resources, operands

    def _qsub(self, words, folder, env):
        letters = "a:A:e:hj:l:m:M:N:o:p:q:r:S:v:VW:" + ("d:t:" if self.torque else "J:P:")
        options, resources, (script,) = self._options(words, letters)
        array, _, throttle = options.get("-t", options.get("-J", "")).partition("%")
        if throttle and not self.torque and int(self.version.partition(".")[0]) < 22:
            raise _Refusal("illegal -J value", 2)
        if self.default_walltime:
            resources.setdefault("walltime", self.default_walltime)
        indices = self._indices(array, options)
        self._admit(options, resources)
        if self.max_queued is not None:
            queued = sum(not job.over for job in self.jobs)
            if queued + len(indices) > self.max_queued:
                said = "Maximum number of jobs already in queue for user"
                raise _Refusal(
                    said if self.torque else "would exceed complex's per-user limit", 228
                )
        dropped = [self._has_gone(kind, id) for kind, id in _dependencies(options)]
        given = {"HOME": env["HOME"], "PATH": "/usr/bin:/bin", "PBS_O_WORKDIR": str(folder)}
        given |= {"PBS_ENVIRONMENT": "PBS_BATCH", "PBS_JOBNAME": options.get("-N", script)}
        text = (folder / script).read_text(errors="surrogateescape")
        number = 1 + max((job.number for job in self.jobs), default=100)
        self.jobs += [
            _Job(
                *(number, index, dict(options), dict(resources), text, " ".join(words)),
                *(env | given if "-V" in options else given, int(throttle or 0), "-h" in options),
            )
            for index in indices
        ]
        for job in self.jobs[-len(indices) :] * any(dropped):
            job.state, job.options = "over", job.options | {"-W": ""}
        return f"{number}{'[]' * bool(array)}.head.example\n"

    def _admit(self, options, resources):
        limit, asked = _QUEUES[options.get("-q", "batch")], resources.get("walltime", "0")
        too_long = limit and _seconds(asked) > _seconds(limit)
        if too_long and not self.torque:
            raise _Refusal("Job violates queue and/or server resource limits", 188)
        if self.torque and (too_long or not self._places(resources, busy=False)):
            why = "satisfy queue max walltime requirement" if too_long else "locate feasible nodes"
            raise _Refusal(f"Job exceeds queue resource limits MSG=cannot {why}", 190)

    def _has_gone(self, kind, id):
        """Whether OpenPBS will drop a job that it takes with this dependency."""
        if not re.fullmatch(r"after(ok|notok|any)" + "array" * (self.torque and "[]" in id), kind):
            raise _Refusal("illegal -W value", 2)
        if not self.torque and re.search(r"\[\d", id):
            raise _Refusal("illegal -W value", 2)
        try:
            self._named(id, finished=self.history and not self.torque)
        except _Refusal:
            if self.torque:
                raise _Refusal("Invalid Job Dependency", 208) from None
            return True
        return False

    def _indices(self, array, options):
        if not array:
            return [None]
        if self.torque and re.fullmatch(r"\d+(-\d+)?(,\d+(-\d+)?)*", array):
            spans = [span.split("-") for span in array.split(",")]
            return [n for span in spans for n in range(int(span[0]), int(span[-1]) + 1)]
        found = re.fullmatch(r"(\d+)-(\d+)(?::(\d+))?", array)
        if self.torque or not found or int(found[1]) >= int(found[2]):
            raise _Refusal(f"illegal {'-t' if self.torque else '-J'} value", 2)
        if options.get("-r") == "n":
            raise _Refusal("cannot submit non-rerunable Array Job", 2)
        return range(int(found[1]), int(found[2]) + 1, int(found[3] or 1))

    def _qdel(self, words, *_):
        for job in [job for id in words for job in self._named(id) if not job.over]:
            if job.process:
                self._terminate(job, 271)
            else:
                job.state = "over"

    def _qhold(self, words, *_, held=True):
        for id in getopt.getopt(words, "h:")[1]:
            if not self.torque and re.search(r"\[\d", id):
                raise _Refusal(f"Invalid request {id}", 156)
            for job in self._named(id):
                job.held = held

    def _qrls(self, words, *_):
        self._qhold(words, held=False)

    def _qalter(self, words, *_):
        options, resources, ids = self._options(words, "a:A:l:N:p:" + "P:" * (not self.torque))
        for job in [job for id in ids for job in self._named(id)]:
            if job.process and resources.keys() - {"walltime"}:
                raise _Refusal("Cannot modify attribute while job running", 169)
            old = job.resources.get("walltime", "9999:00:00")
            if job.process and _seconds(resources.get("walltime", old)) > _seconds(old):
                raise _Refusal(f"Unauthorized Request  {job.id}", 159)
            self._admit(job.options, job.resources | resources)
            job.options |= options
            job.resources |= resources

    def _qmove(self, words, *_):
        options, _, ids = self._options(["-q", *words], "q:")
        for job in [job for id in ids for job in self._named(id)]:
            if job.process:
                raise _Refusal(f"Request invalid for state of job {job.id}", 170)
            self._admit(options, job.resources)
            job.options |= options

    def _qstat(self, words, *_):
        pairs, ids = getopt.getopt(words, "ftQB" + "x" * (not self.torque))
        flags = dict(pairs)
        if "-f" not in flags:
            raise _Refusal("this stand-in has only the long form")
        if "-B" in flags:
            return _block("Server: head.example", {"default_queue": "batch"})
        if "-Q" in flags:
            return "".join(map(self._queue, _QUEUES))
        if "-x" in flags and not self.history:
            said = "qstat: PBS is not configured to maintain job history"
            return 0, "", "".join(f"{said} {id}\n" for id in ids)
        finished = self.history and (self.torque or "-x" in flags)
        jobs, errors = [job for job in self.jobs if not ids], ""
        for id in ids:
            try:
                jobs += self._named(id, finished)
            except _Refusal as refusal:
                errors += f"qstat: {refusal.message}\n"
        shown = {}
        for job in (job for job in jobs if finished or not job.over):
            whole = re.sub(r"\[\d+\]", "[]", job.id)
            if job.index is not None and not (self.torque and "-t" in flags):
                summary = {"job_state": "R" if self.torque else "B"} if job.process else {}
                if whole not in shown or (shown[whole]["job_state"] in "CX" and not job.over):
                    shown[whole] = self._attributes(job, whole=True)
                shown[whole].update(summary)
            if job.index is None or "-t" in flags:
                shown[job.id] = self._attributes(job)
        text = "".join(_block(f"Job Id: {id}", each) for id, each in shown.items())
        return 153 * bool(errors), text, errors

    def _attributes(self, job, whole=False):
        over = "C" if self.torque else "F" if job.index is None else "X"
        state = (job.state == "Q" and self._waits(job)) or job.state
        unmet = self._unmet(job) if job.state == "Q" else []
        holds = "u" * job.held + "s" * bool(unmet)
        if self.torque and state == "Q" and self._is_throttled(job):
            state, holds = "H", "l"
        subjob = not self.torque and job.index is not None and not whole
        arguments = None if subjob and job.began else job.arguments
        return {
            "Job_Name": job.options.get("-N"),
            "resources_used.walltime": f"00:00:{job.used:02}" if job.began else None,
            "job_state": over if job.over else "Q" if subjob and state == "H" else state,
            "queue": job.options.get("-q", "batch"),
            "depend": ",".join(unmet) or None,
            "exec_host": f"{job.slots[0]}/0" if job.began else None,
            "Hold_Types": holds or "n",
            **{f"Resource_List.{name}": value for name, value in job.resources.items()},
            "Variable_List": f"PBS_O_WORKDIR={job.env['PBS_O_WORKDIR']},PBS_O_HOST=head",
            "comment": "Not Running: Insufficient amount of resource" if state == "Q" else None,
            "exit_status" if self.torque else "Exit_status": job.exit_status,
            "submit_args" if self.torque else "Submit_arguments": arguments,
        }

    def _queue(self, name):
        states = [
            self._attributes(job)["job_state"]
            for job in self.jobs
            if job.options.get("-q", "batch") == name
        ]
        words = ("Transit", "Queued", "Held", "Waiting", "Running", "Exiting")
        counts = " ".join(f"{word}:{states.count(word[0])}" for word in words)
        attributes = {"state_count": counts, "resources_max.walltime": _QUEUES[name]}
        return _block(f"Queue: {name}", attributes | {"enabled": True, "started": True})

    def _pbsnodes(self, words, *_):
        getopt.getopt(words, "a")
        text = ""
        for node, cpus in self.nodes.items():
            held = [job.id for job in self.jobs if job.process for n in job.slots if n == node]
            state = "job-exclusive" if len(held) == cpus else "free"
            attributes = {"state": "down" if node in self.down else state}
            if self.torque:
                attributes |= {"np": cpus, "properties": "fast" if node == "n1" else None}
                attributes["jobs"] = ",".join(f"{n}/{id}" for n, id in enumerate(held)) or None
                attributes["status"] = "rectime=1,loadave=0.25,ncpus=4,physmem=4096000kb"
            else:
                has = {"mem": "4096000kb", "ncpus": cpus, "fast": node == "n1" or None}
                attributes |= {f"resources_available.{key}": value for key, value in has.items()}
                attributes["resources_assigned.ncpus"] = len(held)
            lines = [f"     {key} = {v}\n" for key, v in attributes.items() if v is not None]
            text += f"{node}\n{''.join(lines)}\n"
        return text


def _dependencies(options):
    items = options.get("-W", "").removeprefix("depend=").split(",")
    return [item.split(":") for item in items if item]


def _seconds(walltime):
    return sum(int(number) * 60**place for place, number in enumerate(walltime.split(":")[::-1]))


def _signal(pids, number):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def _block(title, attributes):
    """A line that would pass column 78 goes on after a tab."""
    lines = [f"    {name} = {value}" for name, value in attributes.items() if value is not None]
    folded = ["\n\t".join([line[:78], *re.findall(".{1,70}", line[78:])]) for line in lines]
    return "\n".join([title, *folded, "", ""])
