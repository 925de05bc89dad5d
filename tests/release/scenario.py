"""One story on `host = local` that brings out every JSON document, and the facts about each.

A type is a fact only where the value is not null, so each document is taken while its jobs stand
still: held, waiting at a gate, or ended.
"""

import contextlib
import functools
import json
import re
import shutil
import signal
import subprocess
import sys

from tests.release import shapes
from tests.release.surface import INPUTS
from tests.support import cluster, wait_until
from tests.support.box import Box
from tests.support.web import Ui

_LABELS = "project = chip\naccount = lab\ntags = one\n"
_METRICS = "[metrics]\nstage = ^== (\\w+)\n"
_DESCRIPTIONS = {
    "job": "[send]\ninput.txt\nextra*  optional=yes\n[params]\nn = 1\n[setup]\ntrue\n"
    f"[build]\necho built\n[job]\n{_LABELS}"
    "[run]\necho == solve; echo hm >&2; cp input.txt out.txt\n"
    f"[step plot]\ntrue\n{_METRICS}[trace]\nprocesses\n[fetch]\nout.txt\n",
    "sweep": f"[sweep]\nn = 1, 2\n[job]\n{_LABELS}[run]\necho == solve | tee row.txt\n"
    f"{_METRICS}[fetch]\nrow.txt\n",
    "chain": "[send]\ninput.txt\n[run mesh]\nseq 1000 > mesh\n[job plot]\nafter = mesh\n"
    "time = 1m\nrestarts = 1\n[run plot]\ncp mesh plot\n[fetch plot]\nplot  max-size=1K\n",
    "fails": "[run]\nexit 3\n",
    "held": "[job]\nhold = yes\n[run]\ntrue\n",
    "gated": "[job]\ncheckpoint = USR1\n[run]\ntrap : USR1; echo waiting\n"
    'until [ -e "$HOME/gate" ]; do sleep 0.1 || true; done\n',
    "missing": "[run]\ntrue\n[fetch]\nnothing.txt\n",
    "wrong": "[job]\nmemory = 4\n",
}
# Null or empty on some machines.
_OF_THE_MACHINE = (".probe.compilers", ".probe.programs", ".probe.mpi", ".probe.scheduler")

_API = """
import json, rvce

outcome = rvce.run("job.desc", observer=rvce.Observer())
sweep = rvce.submit("sweep.desc", observer=rvce.Observer())
sweep.wait()
documents = {
    "Outcome.to_json()": outcome.to_json(),
    "JobStatus.to_json()": outcome.job.to_json(),
    "JobStatus.to_json(), of a sweep": sweep.status().to_json(),
    "StepStatus.to_json()": outcome.job.steps[1].to_json(),
}
for name in ("sent", "fetched", "link"):
    part = getattr(outcome, name)
    documents[f"Outcome.{name}, its attributes"] = {
        key: getattr(part, key) for key in outcome.to_json()[name]
    }
sweep.fetch(observer=rvce.Observer())
print(json.dumps(documents))
"""


class Story:
    """`files` has the facts by golden file; `commands` and `routes` say what has been asked."""

    def __init__(self, box):
        self.box = box
        self.files = {"documents": set(), "replies": set(), "dashboard": set()}
        self.commands, self.routes = set(), set()

    def note(self, facts, file="documents"):
        self.files[file].update(facts)

    def ask(self, command, *arguments, case="", code=0, untyped=()):
        """Run `rvce COMMAND ARGUMENTS --json`."""
        document = self.box.json(*command.split(), *arguments, code=code)
        subject = f"rvce {command}" + f", {case}" * bool(case)
        self.note([*shapes.keys(subject, document, untyped), f"{subject}: exits with {code}"])
        self.commands.add(f"rvce {command}")
        return document

    def request(self, client, route, body=None, case="", status=200, **names):
        method, path = route.split()
        reply = client.request(method, path.format(**names), json=body)
        assert reply.status_code == status, f"{route}: {reply.status_code} {reply.text}"
        subject = route + f", {case}" * bool(case)
        media = reply.headers["content-type"].partition(";")[0]
        facts = [f"{subject}: answers {status} with {media}"]
        facts += [f"{subject}: sets {it}" for it in ("link", "location") if it in reply.headers]
        if media == "application/json":
            facts += shapes.keys(subject, reply.json())
            if status >= 400:
                facts += [f"{subject}: .error.kind = {reply.json()['error']['kind']}"]
        self.note(facts, "dashboard" if path.startswith("/ui/") else "replies")
        self.routes.add(f"{method} {path.partition('?')[0]}")
        return reply

    def submit(self, file):
        return self.box.json("run", file, "--detach")["job"]["id"]

    def await_output(self, id, text):
        wait_until(lambda: text in self.box.rvce("logs", id).stdout)


def play():
    with contextlib.closing(Box()) as box:
        shutil.copytree(INPUTS, box.work, dirs_exist_ok=True)
        box.write("input.txt", "input\n")
        for name, text in _DESCRIPTIONS.items():
            box.write(f"{name}.desc", text)
        story = Story(box)
        for part in (_checks, _queues, _runs, _history, _chain, _controls, _python, _http):
            part(story)
        _records(story)
        _cluster(story)
        return story


def _checks(story):
    story.ask("check", "every-key.desc")
    story.ask("check", "sweep.desc", case="a sweep")
    story.ask("check", "workflow.desc", case="named jobs")
    story.ask("check", "--remote", case="probing", untyped=(*_OF_THE_MACHINE, ".probe.nodes"))
    story.ask("check", "wrong.desc", case="a mistake", code=2)


def _queues(story):
    applied = story.ask("queue apply", "queues.yaml", "--reason", "a test")
    story.note(shapes.values("queues.yaml, as queues", applied))
    story.ask("queue list")
    for verb in ("stop", "start", "disable", "enable"):
        story.ask(f"queue {verb}", "normal")
    (host,) = story.ask("hosts")
    given = ("cpus", "memory", "disk", "gpus", "gpu_type", "max_load", "licenses", "labels")
    story.note(shapes.values("queues.yaml, as a host", {key: host[key] for key in given}))


def _runs(story):
    box = story.box
    extra = box.write("extra.txt", "soon gone\n")
    story.ask("sync")
    extra.unlink()
    box.write("input.txt", "changed\n")
    story.ask("run", "--dry-run", case="a dry run")
    id = story.ask("run")["job"]["id"]
    story.ask("job note", id, "the best so far", "--reason", "a test")
    story.ask("status", id)
    story.ask("wait", id)
    story.ask("logs", id)
    story.ask("fetch", id)
    story.ask("job rerun", id, "--reason", "a test")
    story.ask("job history", id)
    trace = json.loads(box.rvce("trace", id, "--format", "perfetto", "--output", "-").stdout)
    # Counters are there only if a sample fell within the job.
    trace["traceEvents"] = [event for event in trace["traceEvents"] if event["ph"] in "MX"]
    story.note(shapes.keys("rvce trace --format perfetto", trace))

    sweep = story.ask("run", "sweep.desc", case="a sweep")["job"]["id"]
    story.ask("status", sweep, case="a sweep")
    story.ask("run", "fails.desc", case="a failed job", code=3)
    for case, arguments, code in (
        ("a mistake", ["run", "wrong.desc"], 2),
        ("a missing result", ["run", "missing.desc"], 125),
        ("a mistake", ["sync", "wrong.desc"], 2),
        ("no such job", ["fetch", "999"], 125),
    ):
        kind = story.ask(*arguments, case=case, code=code)["error"]["kind"]
        story.note([f"rvce {arguments[0]}, {case}: .error.kind = {kind}"])

    for file in ("job.desc", "sweep.desc"):
        box.rvce("wait", story.submit(file))
    story.ask("resume")


def _history(story):
    story.ask("status", "--all-hosts", case="of every host")
    story.ask("checkout", "1", story.box.root / "checkout")
    story.ask("diff", "1")
    story.ask("compare", "1")
    story.ask("ls", "1")
    story.ask("cat", "1", "out.txt")
    story.ask("metrics", "1")
    story.ask("fetch", "1", "--dry-run", case="a dry run")


def _chain(story):
    story.ask("run", "-f", "chain.desc", "plot", "--dry-run", case="a dry run of a chain")
    id = story.ask("run", "-f", "chain.desc", "plot", case="a chain")["job"]["id"]
    story.ask("status", id, case="in a chain")
    story.ask("fetch", id, "--dry-run", case="a dry run that leaves a file")
    story.ask("run", "fails.desc", "--later", case="for later")
    story.box.rvce("resume", code=3)


def _controls(story):
    box = story.box
    held = story.ask("run", "held.desc", "--detach", case="detached")["job"]["id"]
    story.ask("job alter", held, "priority=3")
    story.ask("job pause", held, case="refused", code=125)
    box.rvce("queue", "stop", "normal")
    for verb in ("job release", "job hold", "job release", "job start"):
        story.ask(verb, held)
    box.rvce("queue", "start", "normal")
    story.ask("status", "--watch", held, case="watching")
    box.rvce("resume")
    story.ask("job remove", held)

    # A shell ignores Ctrl-C for what it starts in the background, such as these tests.
    heed = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with box.start("run", "gated.desc", "--json", preexec_fn=heed) as run:
        assert "waiting\n" in iter(run.stderr.readline, "")
        run.send_signal(signal.SIGINT)
        error = json.loads(run.communicate(timeout=60)[0])["error"]
    story.note(shapes.keys("rvce run, interrupted", {"error": error}))
    story.note([f"rvce run, interrupted: exits with {run.returncode}"])
    story.note([f"rvce run, interrupted: .error.kind = {error['kind']}"])
    (gated,) = [job["id"] for job in box.json("status", "--state", "running")]
    story.ask("server status")
    story.ask("job signal", gated, "CONT")
    for verb in ("job checkpoint", "job pause", "job unpause", "cancel"):
        story.ask(verb, gated)
    box.rvce("resume", code=None)

    # The steps of an allocation that has just started may or may not have begun.
    allocation = story.ask("alloc", untyped=(".steps[].started",))["id"]
    box.rvce("cancel", allocation)
    story.ask("server stop")
    story.ask("server start", untyped=(".pid", ".launcher_pid"))


def _python(story):
    box = story.box
    printed = subprocess.check_output([sys.executable, "-c", _API], cwd=box.work, env=box.env)
    for subject, document in json.loads(printed).items():
        story.note(shapes.keys(subject, document))


def _http(story):
    box = story.box
    viewer = story.ask("token create", "--name", "reader")["token"]
    story.ask("token list")
    done, sweep = (box.json("run", file)["job"]["id"] for file in ("job.desc", "sweep.desc"))
    held = {"file": "held.desc"}
    with Ui(box) as ui:

        def request(*arguments, **more):
            return story.request(ui.owner, *arguments, **more)

        # With the queue stopped, the job does not start when it is run again.
        request("POST /queues/{name}/{verb}", name="normal", verb="stop")
        id = request("POST /jobs", held, status=201).json()["id"]
        request("POST /jobs/{id}/pause", {"reason": "a test"}, id=id)
        request("POST /jobs/{id}/stop", id=id)
        request("POST /jobs/{id}/rerun", id=id)
        request("POST /jobs/{id}/resume", id=id)
        too_large = {"description": "[job]\ncpus = 99\n[run]\ntrue\n"}
        request("POST /jobs/batch", {"jobs": [held, too_large]}, status=207)

        request("GET /jobs?limit=1&state=success&project=chip")
        request("GET /jobs/{id}", id=done)
        request("GET /jobs/{id}", case="a sweep", id=sweep)
        for part in ("history", "results", "logs", "archive", "trace"):
            request(f"GET /jobs/{{id}}/{part}", id=done)
        for path in ("/", "/health", "/hosts", "/queues", "/metrics/summary"):
            request(f"GET {path}")
        gauges = re.findall(r"^(\w+)(?:\{(\w+)=.*\})? ", request("GET /metrics").text, re.M)
        story.note([f"GET /metrics: has {name}{{{label}}}" for name, label in gauges], "replies")

        request("GET /jobs/{id}", case="no such job", status=404, id=999)
        request("POST /jobs", {"file": "wrong.desc"}, case="a mistake", status=422)
        request("POST /jobs", {"unheard": 1}, case="a bad body", status=422)
        request("POST /jobs/{id}/pause", case="too late", status=409, id=done)
        story.request(ui.client(), "GET /jobs", case="no token", status=401)
        story.request(ui.client(viewer), "POST /jobs", held, case="a viewer", status=403)

        request("POST /ui/control", {"verb": "stop", "ids": [id]})
        request("POST /ui/reconnect")
        with ui.owner.stream("GET", "/ui/changes") as stream:
            news = next(it for it in map(json.loads, stream.iter_lines()) if it.get("hosts"))
        # The rows are the documents that the other routes give, at whatever moment.
        outline = news | {"jobs": [{"id": job["id"]} for job in news["jobs"]]}
        story.note(shapes.keys("GET /ui/changes", outline), "dashboard")
        request("POST /ui/session")


def _records(story):
    story.ask("report")
    header = story.box.rvce("report", "--csv").stdout.splitlines()[0]
    columns = enumerate(header.split(","), 1)
    story.note(f"rvce report --csv: column {number} is {name}" for number, name in columns)
    story.ask("audit")
    story.ask("audit", "--verify", case="verifying")
    story.ask("audit", "--verify", "--digest", "0" * 64, case="a wrong digest", code=125)
    story.ask("server clean", "--older-than", "0s")


def _cluster(story):
    """The values that are null on the builtin queue."""
    box = story.box
    with cluster.start("openpbs") as scheduler, cluster.joined(box, scheduler) as backend:
        box.describe(f"[remote]\nbackend = {backend}\ndir = cluster\npoll = 1s\n[run]\ntrue\n")
        story.ask("check", "--remote", case="probing", untyped=_OF_THE_MACHINE)
        story.ask("run", "--dry-run", case="a dry run")
        story.ask("run")
