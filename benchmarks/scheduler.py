"""The builtin scheduler's speed: small tasks, starting, control, and a long queue and history.

Times of commands are those of the whole `rvce` process, with `host = local`. The long queue and
history are kept in /dev/shm where that has room, so their figures are those of a warm file cache.
"""

from __future__ import annotations

import multiprocessing
import os
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from unittest import mock

from rvce.core.storage import journal
from rvce_server.backends.builtin.scheduler.daemon import stop_mark
from rvce_server.store import index
from rvce_server.store.events import Description
from rvce_server.store.store import Store
from rvce_server.system.login import Login
from tests.support import wait_until
from tests.support.box import Box

TASKS, QUEUED, HISTORY = 10_000, 10_000, 100_000
REMOTE = "[remote]\nhost = local\nbackend = builtin\n"
Row = tuple[str, str, str]


def timed(action: Callable[[], object]) -> float:
    began = time.monotonic()
    action()
    return time.monotonic() - began


def small_tasks(box: Box) -> Iterator[Row]:
    script = f"seq {TASKS} | xargs -P2 -n1 bash -c true"
    alone = timed(lambda: subprocess.run(script, shell=True, check=True, env=box.env))
    box.rvce("queue", "apply", box.write("queues.yaml", "resources: {cpus: 2}"))
    box.describe(f"{REMOTE}[job]\narray = 1-{TASKS}\n[run]\ntrue\n")
    queued = timed(lambda: box.rvce("run"))
    figure = f"{queued / alone:.1f}x ({queued:.1f} s against {alone:.1f} s)"
    yield f"{TASKS:,} trivial tasks, against `xargs -P2 bash -c`", figure, "5x"


def many_steps(box: Box) -> Iterator[Row]:
    """From the job's start to its end, so that the command's own start hides nothing."""

    def seconds(count: int) -> float:
        box.describe(REMOTE + "".join(f"[step s{number}]\ntrue\n" for number in range(count)))
        job = Store(box.home / ".rvce").open(int(box.json("run")["job"]["id"]))
        ((began, ended),) = job.spans
        return ended - began

    pairs = [(seconds(1000), seconds(100)) for _ in range(5)]
    many, few = map(statistics.median, zip(*pairs, strict=True))
    yield "1,000 steps, against 100", f"{many / few:.1f}x ({many:.1f} s against {few:.2f} s)", "10x"


def starting(box: Box) -> Iterator[Row]:
    """From the server's taking the job to the first command of its script."""
    box.describe(f"{REMOTE}[run]\necho $EPOCHREALTIME\n")

    def delay() -> float:
        began = float(box.rvce("run").stdout.replace(",", "."))
        store = Store(box.home / ".rvce")
        return began - store.open(store.numbers()[-1]).submission.at

    def cold() -> float:
        box.rvce("server", "stop")
        stop_mark(box.home / ".rvce").unlink()  # as if they had left by themselves
        return delay()

    delay()
    for name, measure in (("a job starts", delay), ("the same, if the daemons must start", cold)):
        delays = [measure() * 1000 for _ in range(9)]
        yield name, f"{statistics.median(delays):.0f} ms (worst {max(delays):.0f})", "100 ms"


def control(box: Box, when: str) -> Iterator[Row]:
    """From typing the command until the job's own process shows the effect."""
    script = "echo $$ > pid; trap 'touch heard' USR1; while :; do sleep 0.02; done"
    box.describe(f"{REMOTE}[job]\nhold = yes\nqueue = open\n[run]\n{script}\n")
    id = box.rvce("run", "--detach").stdout.strip()
    pid, heard = box.workspace / "pid", box.workspace / "heard"

    def state() -> str:
        try:
            return Path(f"/proc/{int(pid.read_text())}/stat").read_text().split()[2]
        except (OSError, ValueError):
            return ""

    def act(effect: Callable[[], object], *command: str) -> float:
        process = box.start(*command, id)
        seconds = timed(lambda: wait_until(effect))
        process.communicate()
        return seconds

    slowest = max(
        act(state, "job", "release"),
        act(lambda: state() == "T", "job", "pause"),
        act(lambda: state() != "T", "job", "unpause"),
        act(heard.exists, "job", "signal", "--signal", "USR1"),
        act(lambda: not state(), "cancel"),
    )
    heard.unlink()
    pid.unlink()
    yield (
        f"the slowest of release, pause, unpause, signal and cancel, {when}",
        f"{slowest:.2f} s",
        "1 s",
    )


def copy_job(home: Path, number: int, copies: range) -> None:
    """Real folders and index rows, written directly since submitting this many takes too long."""
    job = Store(home).open(number)
    rest = journal.encode(Description(job.description())) + journal.encode(Login({}))
    events = {str(path): path.name for path in (job.folder / "events").iterdir()}
    for place, copy in enumerate(copies):
        folder, token = f"{home}/jobs/{copy}", f"copy-{copy}"
        os.mkdir(folder)
        os.mkdir(f"{folder}/events")
        for source, name in events.items():  # they are the same in every copy, and never change
            (os.link if place else shutil.copy)(source, f"{folder}/events/{name}")
        if not place:
            events = {f"{folder}/events/{name}": name for name in events.values()}
        first = journal.encode(replace(job.first, token=token))
        Path(f"{folder}/round-1").write_bytes(journal.HEADER + first + rest)
        Path(f"{home}/tokens/{token}").write_bytes(b"%d" % copy)
        if not job.final:
            Path(f"{home}/active/{copy}").touch()
    row = index.row_of(job)
    segment = home / "index" / f"{copies[0] // index.JOBS_A_FILE}.{job.first.by.host}"
    journal.append(segment, *(replace(row, job=copy) for copy in copies), flush=False)


def fill(home: Path, finished: int, waiting: int) -> None:
    size, batches = index.JOBS_A_FILE, []
    for start in range(size, size + HISTORY + QUEUED, size):
        model = finished if start < size + HISTORY else waiting
        batches.append((home, model, range(start, start + size)))
    with multiprocessing.Pool() as pool:
        pool.starmap(copy_job, batches)
    (home / "last-job").write_text(str(batches[-1][2][-1]))


def crowded(box: Box) -> Iterator[Row]:
    home = box.home / ".rvce"
    box.rvce("queue", "apply", box.write("queues.yaml", "queues: {closed: {}, open: {}}"))
    yield from control(box, "on an idle machine")
    box.describe(f"{REMOTE}[run]\ntrue\n")
    box.rvce("run")
    box.rvce("queue", "stop", "closed")
    box.rvce("run", "--detach")
    box.rvce("server", "stop")
    fill(home, finished=2, waiting=3)
    box.rvce("server", "start")
    wait_until(lambda: box.json("server", "status")["waiting"] > QUEUED)
    when = f"with {QUEUED:,} queued and {HISTORY:,} in the history"
    seconds = timed(lambda: box.rvce("status", "--state", "failed"))
    yield "the first filter, which indexes all that history once", f"{seconds:.2f} s", "none"
    for command in (
        ("status",),
        ("status", "--json"),
        ("status", "5000"),
        ("status", "--state", "failed"),
        ("status", "--state", "held"),
    ):
        seconds = statistics.median(timed(lambda c=command: box.rvce(*c)) for _ in range(3))
        yield f"`{' '.join(command)}` {when}", f"{seconds:.2f} s", "1 s"
    yield from control(box, when)


def roomy_memory() -> str | None:
    """A disk takes minutes to make and remove so many files, which are then read from its cache."""
    folder = "/dev/shm"
    return folder if os.path.isdir(folder) and shutil.disk_usage(folder).free > 2 << 30 else None


def main() -> None:
    print("| Measure | Figure | Target |\n|---|---|---|")
    for part in (small_tasks, many_steps, starting, crowded):
        with mock.patch("tempfile.tempdir", roomy_memory() if part is crowded else None):
            box = Box()
        box.describe(REMOTE)
        try:
            for row in part(box):
                print(f"| {' | '.join(row)} |", flush=True)
        finally:
            box.close()


if __name__ == "__main__":
    main()
