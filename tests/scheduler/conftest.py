import subprocess
import sys

import pytest

from tests.support import wait_until

_BULK = """
import os, sys
from rvce.core.model.spec import JobSpec
from rvce_server.system.parts import rvce_home
from rvce_server.jobs.service import Jobs
jobs = Jobs(rvce_home())
for _ in range(int(sys.argv[1])):
    spec = JobSpec(name="bulk", backend="builtin", workspace=sys.argv[2], run=sys.argv[3])
    jobs.submit(spec, os.urandom(8).hex())
"""


class Site:
    """The builtin queue of a box, through the command line."""

    # A job that runs until `release` names it, or names "all".
    GATE = 'until [ -e "open-$RVCE_JOB_ID" ] || [ -e open-all ]; do sleep 0.05; done'

    def __init__(self, box):
        self.box, self.rvce, self.json = box, box.rvce, box.json
        self.describe("")

    def describe(self, settings, run="true"):
        remote = "[remote]\nhost = local\nbackend = builtin\n"
        self.box.describe(f"{remote}[job]\n{settings}\n[run]\n{run}\n")

    def apply(self, text, **options):
        return self.rvce("queue", "apply", self.box.write("queues.yaml", text), **options)

    def submit(self, settings="", run="true"):
        self.describe(settings, run)
        return self.rvce("run", "--detach").stdout.strip()

    def submit_many(self, count, run):
        """Without a command line for each."""
        command = [sys.executable, "-c", _BULK, str(count), self.box.workspace, run]
        subprocess.run(command, env=self.box.env, check=True)

    def refusal(self, settings, code=2):
        self.describe(settings)
        return self.rvce("run", code=code).stderr

    def release(self, id="all"):
        (self.box.workspace / f"open-{id}").touch()

    def job(self, id):
        return self.json("status", id)[0]

    def until(self, id, state, reason=""):
        def reached():
            job = self.job(id)
            return job["state"] == state and reason in (job["reason"] or "") and job

        return wait_until(reached)

    def lines(self, name):
        path = self.box.workspace / name
        return path.read_text().split() if path.exists() else []


@pytest.fixture
def site(box):
    return Site(box)
