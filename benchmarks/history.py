"""What a second checkout, a long history and a snapshot's tasks cost. Needs strace.

    python -m benchmarks.history

File operations are the far end's system calls that take a path, as `strace -e %file` counts them.
"""

import re
import statistics
import subprocess
import time

from benchmarks.race import DESCRIPTION, lay_out, wheel_files
from tests.support import need, wait_until
from tests.support.rig import Rig

REMOTE = "[remote]\nhost = far\ndir = w\nbackend = builtin\n"
FILES, TASKS = 500, 20


def succeed(rig, command):
    cost = rig.measure(command)
    assert cost.code == 0, cost.err
    return cost


def second_checkout():
    files = wheel_files("networkx==3.2.1")
    with Rig() as rig:
        (rig.far_home / "made").mkdir()
        (rig.far_home / "lap").touch()
        for name in ("one", "two"):
            lay_out(rig.work / name / "src", files)
            (rig.work / name / "job.desc").write_text(
                DESCRIPTION.replace("dir = w", f"dir = {name}")
            )
        first = succeed(rig, "cd one && rvce run && rvce disconnect").bytes
        second = succeed(rig, "cd two && rvce run").bytes
    yield "a second checkout, with its login", f"{second:,} B, {second / first:.1%}", "4%"


def operations(rig, command):
    """The paths that the far end's rvce processes name while the command runs."""
    pids = [pid for pid, words in rig.processes().items() if "rvce_server" in words]
    log = rig.root / "calls"
    options = ["-f", "-e", "trace=%file", "-o", log, *(f"-p{pid}" for pid in pids)]
    with subprocess.Popen([need("strace"), *options], stderr=subprocess.PIPE, text=True) as tracer:
        for _ in pids:
            assert "attached" in tracer.stderr.readline()
        succeed(rig, command)
        time.sleep(0.3)
        tracer.terminate()
        tracer.communicate()
    calls = log.read_text().splitlines()
    return [call for call in calls if re.search(r'\w\((\w+, )?"[^"]', call)]


def long_history():
    with Rig() as rig:
        text = "[params]\nn = 0\n[send]\na\n[run]\ntouch out$n\n[fetch]\nout${n}\n"
        (rig.work / "job.desc").write_text(REMOTE + text)
        counts = []
        for number in range(1, 203):
            (rig.work / "a").write_text(str(number))
            command = f"rvce run --set n={number}"
            if number in (*range(8, 13), *range(198, 203)):
                counts.append(len(operations(rig, command)))
            else:
                succeed(rig, command)
    figure = (
        f"{statistics.median(counts[:5])} at run 10, {statistics.median(counts[5:])} at run 200"
    )
    yield "a run's file operations, when each has its own `[fetch]`", figure, "level"


def snapshots():
    for kind, target in (("yes", ""), ("linked", "2; no blocks")):
        with Rig() as rig:
            lay_out(rig.work / "src", {f"{n // 50}/{n}.in": b"%d" % n * 1000 for n in range(FILES)})
            job = f"[job]\nsnapshot = {kind}\narray = 1-{TASKS}\nhold = yes\n"
            (rig.work / "job.desc").write_text(f"{REMOTE}[send]\nsrc\n{job}[run]\ntrue\n")
            succeed(rig, "rvce run --detach")
            wait_until(lambda rig=rig: "held" in succeed(rig, "rvce status 1").out)
            calls = operations(rig, "rvce job release 1 && rvce wait 1")
            each = sum("/runs/" in call for call in calls) / FILES / TASKS
            copies = {path.stat().st_ino for path in rig.far_home.glob("w/.rvce/runs/*/src/*/*")}
            figure = f"{each:.2f}; {len(copies) / FILES:g} left"
            yield f"`snapshot = {kind}`: a task's operations for each file; copies", figure, target


def main():
    print("| Measure | Figure | Target |\n|---|---|---|")
    for measure in (second_checkout, long_history, snapshots):
        for row in measure():
            print("| {} | {} | {} |".format(*row), flush=True)


if __name__ == "__main__":
    main()
