import contextlib

import pytest

from tests.support import cluster, wait_until


class Site:
    """A user at a cluster. Sections are given as text, and `[remote]` is filled in."""

    def __init__(self, box, scheduler, backend):
        self.box, self.scheduler = box, scheduler
        self.remote = {"backend": backend, "poll": "1s"}
        self.rvce, self.workspace = box.rvce, box.workspace

    def describe(self, sections):
        remote = "".join(f"{key} = {value}\n" for key, value in self.remote.items())
        self.box.describe(f"[remote]\n{remote}{sections}\n")

    def run(self, sections, *arguments, **options):
        self.describe(sections)
        return self.rvce("run", *arguments, **options)

    def submit(self, sections):
        return self.run(sections, "--detach").stdout.strip()

    def status(self, id):
        return self.box.json("status", id)[0]

    def reaches(self, id, state, reason=""):
        def look():
            job = self.status(id)
            if job["state"] == state and reason in (job["reason"] or ""):
                return job
            assert job["state"] not in ("success", "failed", "cancelled", "timeout"), job

        return wait_until(look, 90)

    def appears(self, name):
        """Wait for a job's file, with no rvce command running."""
        path = self.workspace / name
        return wait_until(lambda: path.exists() and path.read_text(), 90)

    def gate(self, name="go"):
        """Shell that waits for `open`."""
        return f"until [ -e {name} ]; do sleep 0.1; done"

    def open(self, name="go"):
        (self.workspace / name).touch()


@pytest.fixture(scope="module")
def sandbox():
    with cluster.start("slurm") as sandbox:
        yield sandbox


@pytest.fixture
def site(request, box):
    """On Slurm, unless the test is parametrized with other names from `cluster.CLUSTERS`."""
    name = getattr(request, "param", "slurm")
    with contextlib.ExitStack() as stack:
        if name == "slurm":
            scheduler = request.getfixturevalue("sandbox")
        else:
            scheduler = stack.enter_context(cluster.start(name))
        yield Site(box, scheduler, stack.enter_context(cluster.joined(box, scheduler)))
