import shutil
from pathlib import Path

import pytest

from rvce.core.model import trace
from rvce.replay.analysis import analyse
from tests.support import need
from tests.support.mpi import mpi_environment

PROGRAMS = Path(__file__).with_name("programs")


@pytest.fixture(scope="session")
def tracers(tmp_path_factory):
    """One cache of built tracers for all the tests, since building takes seconds."""
    return tmp_path_factory.mktemp("tracers")


class Lab:
    """Runs the programs beside these tests through the real command line."""

    def __init__(self, box):
        self.box = box
        shutil.copytree(PROGRAMS, box.work, dirs_exist_ok=True)

    def use(self, library):
        if library == "pvm":
            need("pvmd")
        else:
            self.box.env |= mpi_environment(library)

    def describe(self, library, build, run, ranks=3, tracing="", more=""):
        self.use(library)
        model = "pvm" if library == "pvm" else "mpi"
        self.box.describe(
            f"[send]\n*.c\n*.F90\n[build]\n{build}\n[job]\nparallel = {model}\nranks = {ranks}\n"
            f"[run]\n{run}\n[trace]\n{model}\n{tracing}\n{more}"
        )

    def run(self, *arguments, **options):
        """Three ranks need three CPUs in the queue, whatever this machine has."""
        self.box.write("queues.yaml", "resources: {cpus: 8}\nqueues: {normal: {default: true}}\n")
        self.box.rvce("queue", "apply", "queues.yaml")
        return self.box.rvce("run", *arguments, **options)

    def stored(self):
        (path,) = (self.box.work / ".rvce" / "traces").glob("*/*.trace")
        return path

    def replay(self):
        return analyse(trace.decode(self.stored().read_bytes()))

    def text(self, job="1"):
        return self.box.rvce("trace", job, "--format", "text").stdout


@pytest.fixture
def lab(box, tracers):
    (box.home / ".rvce" / "tracers").symlink_to(tracers)
    return Lab(box)
