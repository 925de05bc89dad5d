"""Stand-ins for TORQUE and OpenPBS, since Debian packages neither.

Options, states, messages and formats follow each project's manual pages and its qstat.c. Whatever
those do not allow is refused. The server is a thread of the test, and its commands reach it over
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

from tests.support import kill_marked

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
_NODES, _CPUS = ("n1", "n2", "n3"), 4
_QUEUES = ("batch", "short")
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

    @property
    def id(self):
        return f"{self.number}{'' if self.index is None else f'[{self.index}]'}.head.example"

    @property
    def over(self):
        return self.state == "over"


class Pbs:
    """`with Pbs("torque") as pbs:` or `Pbs("openpbs")`; put `pbs.folder` first on the PATH.

    With `history`, finished jobs stay listed (TORQUE's keep_completed, OpenPBS's
    job_history_enable); by default, as in both, they are forgotten at once.
    """

    def __init__(self, dialect, history=False):
        self.torque, self.history = dialect == "torque", history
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
            self._kill(job)
        shutil.rmtree(self.folder)

    def kill_node(self, name, **_):
        """The node's jobs go back into the queue if they are rerunnable."""
        with self._lock:
            self.down.add(name)
            for job in self.jobs:
                if job.process and name in job.slots:
                    self._kill(job)
                    job.state = "Q" if job.options.get("-r", "y") == "y" else "over"
                    job.exit_status = None if job.state == "Q" else -4 if self.torque else -20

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
            torque = (0, "", "Version: 6.1.3\nCommit: 0\n")
            return torque if self.torque else (0, "pbs_version = 23.06.06\n", "")
        try:
            with self._lock:
                answer = getattr(self, f"_{command}")(words, Path(folder), env)
        except getopt.GetoptError as error:
            return 2, "", f"{command}: {error}\nusage: {command} ...\n"
        except _Refusal as refusal:
            return refusal.code, "", f"{command}: {refusal.message}\n"
        return answer if isinstance(answer, tuple) else (0, answer or "", "")

    # Running jobs

    def _consider(self, job):
        if job.over or self._waits(job):
            return
        running = [other for other in self.jobs if other.process]
        if job.throttle and sum(other.number == job.number for other in running) >= job.throttle:
            return
        free = {n: _CPUS - sum(other.slots.count(n) for other in running) for n in _NODES}
        count, cpus, ranks = self._shape(job.resources)
        job.slots, lines = [], []
        for _ in range(count):
            node = max((n for n in _NODES if n not in self.down), key=free.get)
            if free[node] < cpus:
                return
            free[node] -= cpus
            job.slots += [node] * cpus
            lines += [node] * ranks
        self._start(job, lines)

    def _waits(self, job):
        """The state in which the job must wait, if it must."""
        for kind, others in self._dependencies(job.options):
            never_ran = any(other.over and other.exit_status is None for other in others)
            over, ok = all(o.over for o in others), all(o.exit_status == 0 for o in others)
            if never_ran or (over and kind == ("afternotok" if ok else "afterok")):
                job.state = "over"
            if job.over or not over:
                return "H"
        begin = job.options.get("-a")
        early = begin and time.mktime(time.strptime(begin, "%Y%m%d%H%M.%S")) > time.time()
        return "H" if job.held else "W" if early else None

    def _dependencies(self, options):
        for item in filter(None, options.get("-W", "").removeprefix("depend=").split(",")):
            kind, id = item.split(":")
            if not re.fullmatch(
                r"after(ok|notok|any)" + "array" * (self.torque and "[]" in id), kind
            ):
                raise _Refusal("illegal -W value")
            yield kind.removesuffix("array"), self._named(id, finished=True)

    def _shape(self, resources):
        """Chunks, CPUs in each, and lines of the node file for each."""
        count, *rest = resources.get("nodes" if self.torque else "select", "1").split(":")
        chunk = dict(item.split("=") for item in rest if "=" in item)
        cpus = int(chunk.get("ppn" if self.torque else "ncpus", 1))
        return int(count), cpus, cpus if self.torque else int(chunk.get("mpiprocs", 1))

    def _start(self, job, lines):
        script, nodes = self.folder / f"{job.id}.SC", self.folder / f"{job.id}.nodes"
        script.write_text(job.script, errors="surrogateescape")
        nodes.write_text("".join(f"{line}\n" for line in lines))
        env = job.env | {"PBS_JOBID": job.id, "PBS_NODEFILE": str(nodes), "PBS_MARK": str(script)}
        if job.index is not None:
            env["PBS_ARRAYID" if self.torque else "PBS_ARRAY_INDEX"] = str(job.index)
        job.state, job.began, job.kill_at = "R", time.time(), 0
        job.process = subprocess.Popen(
            [job.options.get("-S", "/bin/sh"), script],
            env=env,
            cwd=env["HOME"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )

    def _watch(self, job):
        fields = reversed(job.resources.get("walltime", "9999:00:00").split(":"))
        limit = sum(int(number) * 60**place for place, number in enumerate(fields))
        if time.time() > job.began + limit + 1:  # the node looks only now and then
            self._terminate(job, -11 if self.torque else -29)
        if (code := job.process.poll()) is not None or 0 < job.kill_at < time.time():
            if job.exit_status is None:
                job.exit_status = code if code >= 0 else 256 - code
            self._kill(job)
            job.state = "over"

    def _terminate(self, job, status):
        if not job.kill_at:
            job.state, job.exit_status, job.kill_at = "E", status, time.time() + 10
            with contextlib.suppress(ProcessLookupError):
                os.killpg(job.process.pid, signal.SIGTERM)

    def _kill(self, job):
        if job.process:
            job.process.kill()
            job.process.wait()
            job.process = None
            kill_marked(f"PBS_MARK={self.folder / job.id}.SC")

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
            rules["nodes"] = r"\d+(:ppn=\d+)?(:gpus=\d+)?(:fast)?"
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
        for item in filter(None, options.get("-W", "").removeprefix("depend=").split(",")):
            self._named(item.split(":")[1], finished=self.history)
        list(self._dependencies(options))
        array, _, throttle = options.get("-t", options.get("-J", "")).partition("%")
        given = {"HOME": env["HOME"], "PATH": "/usr/bin:/bin", "PBS_O_WORKDIR": str(folder)}
        given |= {"PBS_ENVIRONMENT": "PBS_BATCH", "PBS_JOBNAME": options.get("-N", script)}
        text = (folder / script).read_text(errors="surrogateescape")
        number = 1 + max((job.number for job in self.jobs), default=100)
        self.jobs += [
            _Job(
                *(number, index, dict(options), dict(resources), text, " ".join(words)),
                *(env | given if "-V" in options else given, int(throttle or 0), "-h" in options),
            )
            for index in self._indices(array, options)
        ]
        return f"{number}{'[]' * bool(array)}.head.example\n"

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
                raise _Refusal(f"Request invalid for state of job {id}")
            for job in self._named(id):
                job.held = held

    def _qrls(self, words, *_):
        self._qhold(words, held=False)

    def _qalter(self, words, *_):
        options, resources, ids = self._options(words, "a:A:l:N:p:" + "P:" * (not self.torque))
        for job in [job for id in ids for job in self._named(id)]:
            if job.process and resources:
                raise _Refusal("Cannot modify attribute while job running", 169)
            job.options |= options
            job.resources |= resources

    def _qmove(self, words, *_):
        options, _, ids = self._options(["-q", *words], "q:")
        for job in [job for id in ids for job in self._named(id)]:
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
            return 0, "", "qstat: PBS is not configured to maintain job history\n"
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
                shown.setdefault(whole, self._attributes(job)).update(summary)
            if job.index is None or "-t" in flags:
                shown[job.id] = self._attributes(job)
        text = "".join(_block(f"Job Id: {id}", each) for id, each in shown.items())
        return 153 * bool(errors), text, errors

    def _attributes(self, job):
        over = "C" if self.torque else "F" if job.index is None else "X"
        state = (job.state == "Q" and self._waits(job)) or job.state
        return {
            "Job_Name": job.options.get("-N"),
            "job_state": over if job.over else state,
            "queue": job.options.get("-q", "batch"),
            "depend": job.options.get("-W", "").removeprefix("depend=") or None,
            "exec_host": f"{job.slots[0]}/0" if job.began else None,
            "Hold_Types": "u" if job.held else "s" if state == "H" else "n",
            **{f"Resource_List.{name}": value for name, value in job.resources.items()},
            "comment": "Not Running: Insufficient amount of resource" if state == "Q" else None,
            "exit_status" if self.torque else "Exit_status": job.exit_status,
            "submit_args" if self.torque else "Submit_arguments": job.arguments,
        }

    def _queue(self, name):
        states = [
            self._attributes(job)["job_state"]
            for job in self.jobs
            if job.options.get("-q", "batch") == name
        ]
        words = ("Transit", "Queued", "Held", "Waiting", "Running", "Exiting")
        counts = " ".join(f"{word}:{states.count(word[0])}" for word in words)
        limit = "00:10:00" if name == "short" else None
        attributes = {"state_count": counts, "resources_max.walltime": limit}
        return _block(f"Queue: {name}", attributes | {"enabled": True, "started": True})

    def _pbsnodes(self, words, *_):
        getopt.getopt(words, "a")
        text = ""
        for node in _NODES:
            held = [job.id for job in self.jobs if job.process for n in job.slots if n == node]
            state = "job-exclusive" if len(held) == _CPUS else "free"
            attributes = {"state": "down" if node in self.down else state}
            if self.torque:
                attributes |= {"np": _CPUS, "properties": "fast" if node == "n1" else None}
                attributes["jobs"] = ",".join(f"{n}/{id}" for n, id in enumerate(held)) or None
                attributes["status"] = "rectime=1,loadave=0.25,ncpus=4,physmem=4096000kb"
            else:
                has = {"mem": "4096000kb", "ncpus": _CPUS, "fast": node == "n1" or None}
                attributes |= {f"resources_available.{key}": value for key, value in has.items()}
                attributes["resources_assigned.ncpus"] = len(held)
            lines = [f"     {key} = {v}\n" for key, v in attributes.items() if v is not None]
            text += f"{node}\n{''.join(lines)}\n"
        return text


def _block(title, attributes):
    """A line that would pass column 78 goes on after a tab."""
    lines = [f"    {name} = {value}" for name, value in attributes.items() if value is not None]
    folded = ["\n\t".join([line[:78], *re.findall(".{1,70}", line[78:])]) for line in lines]
    return "\n".join([title, *folded, "", ""])
