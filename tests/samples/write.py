"""Writes this release's sample: `unshare -u .venv/bin/python -m tests.samples.write NAME`, as root.

Add a sample when a release stores something new. Never write an old one again: it stands for
the state that users of that release have.
"""

import itertools
import json
import os
import random
import re
import shutil
import socket
import string
import subprocess
import sys
import tarfile
from pathlib import Path

from tests.samples import archive
from tests.support import faults, kill_marked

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

QUEUES = """\
resources: {cpus: 4, licenses: {tool: 2}}
queues:
  normal: {default: true}
  short: {max-time: 10m, priority: 10}
"""


class Project:
    def __init__(self, name, description):
        self.folder, self.workspace = ROOT / name, HOME / "rvce" / name
        self.write("job.desc", description.encode())

    def write(self, name, content):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_bytes(content)

    def rvce(self, *arguments, code=0, program=("-m", "rvce")):
        command = [sys.executable, "-B", *program, *arguments]
        done = subprocess.run(command, cwd=self.folder, env=ENV, capture_output=True, text=True)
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


def neutral(text):
    """Without this machine's boot id, interpreter and login profile."""
    env = json.dumps({name: ENV[name] for name in ("HOME", "PATH")}, separators=(",", ":"))
    text = re.sub(rb'^(login 0 \{"env":).*', rb"\1%s}" % env.encode(), text)
    text = re.sub(rb'"boot":"[^"]*"', b'"boot":"an-earlier-boot"', text)
    return text.replace(os.fsencode(sys.executable), b"/usr/bin/python3")


def pack(target):
    def anonymous(member):
        member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
        return member

    for unwanted in (ROOT / "tmp", HOME / ".rvce/agent", HOME / ".rvce/tracers"):
        shutil.rmtree(unwanted)
    for path in archive.files(ROOT):
        archive.edit(path, neutral)
    with tarfile.open(target, "w:xz") as tar:
        for folder in sorted(ROOT.iterdir()):
            tar.add(folder, folder.name, filter=anonymous)


def main():
    target = Path(__file__).with_name(f"{sys.argv[1]}.tar.xz")
    if os.readlink("/proc/self/ns/uts") == os.readlink(f"/proc/{os.getppid()}/ns/uts"):
        sys.exit("run this under `unshare -u`, since it changes the host name")
    if target.exists():
        sys.exit(f"{target.name} exists: choose a new name")
    socket.sethostname(archive.HOST)
    for folder in (ROOT, HOME, ROOT / "tmp"):
        folder.mkdir()
    try:
        finished_jobs()
        detached_run()
        cut_while_sending()
        cut_while_fetching()
        held_job()
        killed_while_committing()
        Project("traced", TRACED).rvce("run")
    finally:
        kill_marked(f"HOME={HOME}")
    pack(target)
    shutil.rmtree(ROOT)


if __name__ == "__main__":
    main()
