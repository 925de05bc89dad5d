"""What the user of a sample did, and was in the middle of. Each project folder is one situation.

The tests know the jobs by number, so a new situation goes last in `play`.
"""

import itertools
import random
import string
import subprocess
import sys
from pathlib import Path

from tests.samples import archive
from tests.support import faults
from tests.support.slurm import Sandbox

ROOT = Path(archive.ROOT)
HOME = ROOT / "home"
ENV = {
    "HOME": str(HOME),
    "PATH": "/usr/bin:/bin",
    "TMPDIR": str(ROOT / "tmp"),
    "RVCE_SHARED": str(ROOT / "shared"),
}
DATA = 40_000  # bytes in the file whose transfer is cut

COPY = """\
[send]
src
[run]
echo "$RVCE_JOB_ID" >> runs
cat src/text; echo warning >&2
mkdir -p out; cp src/* out/
[fetch]
out
"""

STEPS = """\
[build]
echo building
[job]
name = steps
project = sample
tags = first
queue = short
retries = 1
retry-on = failed
retry-delay = 1s
notify = true
[run]
echo "attempt $RVCE_ATTEMPT"; echo 'error 0.25'
[step check]
test "$RVCE_ATTEMPT" -gt 2 || exit 3
[metrics]
error = error (\\S+)
"""

SWEEP = """\
[sweep]
size = 1, 2, 3
[run]
echo "size $size" | tee result
test "$size.$RVCE_ATTEMPT" != 2.1
[fetch]
result
"""

TRACED = """\
[build]
echo '#include <mpi.h>
int main(int rank, char **words) {
    char message[100] = "";
    MPI_Init(&rank, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank) MPI_Recv(message, 100, MPI_CHAR, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    else MPI_Send(message, 100, MPI_CHAR, 1, 0, MPI_COMM_WORLD);
    return MPI_Finalize();
}' | $MPICC -x c -o pair -
[job]
ranks = 2
parallel = mpi
[run]
$RVCE_LAUNCH ./pair; rm pair; sleep 2
[trace]
processes
mpi
"""

VERSIONS = """\
[send]
model
[params]
rate = 1
[job]
snapshot = yes
[run]
for loss in 9 5 "$rate"; do echo "loss $loss"; done
mkdir -p out; cp model out/; head -c 5000 /dev/zero | tr '\\0' x > out/large
[metrics]
loss = loss (\\S+)
[fetch]
out  max-size=1K
"""

CHAIN = """\
[send]
grid
[run mesh]
cp grid mesh
[sweep solve]
n = 1, 2
[job solve]
after = mesh
[run solve]
echo "$(cat mesh) $n" > solved
[job gather]
after = solve
[run gather]
cat results/*/solved > all
[fetch gather]
all
"""

RESTARTS = """\
[job]
time = 1s
restarts = 3
[run]
echo "segment $RVCE_RESTART"
test "$RVCE_RESTART" = 1 || sleep 30
"""

SLURM = """\
[remote]
backend = slurm
poll = 1s
[sweep]
n = 1, 2
[job]
time = 5m
[run]
echo "$n on $SLURMD_NODENAME" | tee result
test "$n.$RVCE_ATTEMPT" != 2.1
[fetch]
result
"""

PYTHON = """\
[send]
pyproject.toml
src
[python]
project = .
[run]
python -c 'import sys, app; print(app.WORD, sys.prefix != sys.base_prefix)'
"""

QUEUES = """\
resources: {cpus: 4, licenses: {tool: 2}}
queues:
  normal: {default: true}
  short: {max-time: 10m, priority: 10}
"""


class Project:
    def __init__(self, name, description):
        self.folder, self.workspace = ROOT / name, HOME / "rvce" / name
        self.env = dict(ENV)
        self.write("job.desc", description.encode())

    def write(self, name, content):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_bytes(content)

    def rvce(self, *arguments, code=0, program=("-m", "rvce")):
        command = [sys.executable, "-B", *program, *arguments]
        done = subprocess.run(
            command, cwd=self.folder, env=self.env, capture_output=True, text=True
        )
        assert done.returncode == code, done
        return done.stdout.strip()

    def cut(self, fault, *arguments):
        program = (faults.__file__, fault, ROOT / "tmp" / fault)
        self.rvce(*arguments, "--retry-for", "0s", code=75, program=program)


def finished_jobs():
    steps = Project("steps", STEPS)
    steps.write("queues.yaml", QUEUES.encode())
    steps.rvce("queue", "apply", "queues.yaml")
    steps.rvce("run", code=3)
    steps.rvce("job", "note", "1", "--reason", "kept as a sample")
    steps.rvce("token", "create", "--role", "viewer", "--name", "wall")
    Project("sweep", SWEEP).rvce("run", code=1)


def detached_run():
    project = Project("detached", COPY)
    project.write("src/text", b"detached\n")
    project.rvce("wait", project.rvce("run", "--detach"))


def cut_while_sending():
    project = Project("sending", COPY)
    project.write("src/text", b"first\n")
    project.write("src/gone", b"no longer sent\n")
    project.write("src/notes", random.Random(1).randbytes(4000))
    project.rvce("run")
    (project.folder / "src/gone").unlink()
    project.write("src/text", b"second\n")
    project.write("src/data", random.Random(2).randbytes(DATA))
    project.cut("cut:up:17", "run")
    assert_half_staged(project.workspace)


def cut_while_fetching():
    project = Project("fetching", COPY)
    project.write("src/text", b"fetching\n")
    project.write("src/data", random.Random(2).randbytes(DATA))
    project.rvce("wait", project.rvce("run", "--detach"))
    project.cut("cut:down:27", "resume")
    assert_half_staged(project.folder)


def killed_while_committing():
    project = Project("committing", "[send]\nsrc\n")
    for name in string.ascii_lowercase:
        project.write(f"src/{name}", name.encode())
    for turn in itertools.count():
        project.cut(f"crash:far:{turn}", "resume" if turn else "sync")
        if (project.workspace / "src/a").exists():
            break
    assert not (project.workspace / "src/z").exists()


def assert_half_staged(tree):
    sizes = [path.stat().st_size for path in tree.glob(".rvce/sync/in-*/stage-*/*")]
    assert DATA // 4 < max(sizes) < DATA, f"move the cut: it left {sizes}"


def held_job():
    project = Project("held", "[job]\nhold = yes\n[run]\necho released\n")
    project.rvce("run", "--detach")
    # A sample has no agent, so this job must not be pinned to one.
    (HOME / ".rvce/jobs/6/agent").unlink()


def two_versions():
    project = Project("versions", VERSIONS)
    for rate, model in (("2", b"first\n"), ("3", b"second\n")):
        project.write("model", model)
        project.rvce("run", "--set", f"rate={rate}")
    project.rvce("token", "create", "--name", "old")
    project.rvce("token", "revoke", "old")


def detached_chain():
    project = Project("chain", CHAIN)
    project.write("grid", b"coarse\n")
    project.rvce("wait", *project.rvce("run", "gather", "--detach").split())


def recorded_for_later():
    project = Project("later", COPY)
    project.write("src/text", b"as recorded\n")
    project.rvce("run", "--later")
    project.write("src/text", b"edited since\n")


def ended_on_slurm():
    project = Project("slurm", SLURM)
    with Sandbox(nodes=1) as slurm:
        project.env |= slurm.env
        project.rvce("wait", project.rvce("run", "--detach"), code=1)


def python_environment():
    project = Project("python", PYTHON)
    project.write("pyproject.toml", b'[project]\nname = "app"\nversion = "1"\n')
    project.write("src/app.py", b'WORD = "imported"\n')
    project.rvce("run")


def play():
    finished_jobs()
    detached_run()
    cut_while_sending()
    cut_while_fetching()
    held_job()
    killed_while_committing()
    Project("traced", TRACED).rvce("run")
    two_versions()
    detached_chain()
    Project("restarts", RESTARTS).rvce("run")
    ended_on_slurm()
    python_environment()
    recorded_for_later()
