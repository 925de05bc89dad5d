"""What watching and following cost, through a real sshd at 512 kbit/s with a 600 ms round trip.

python -m benchmarks.live
"""

import os
import statistics
import time
from pathlib import Path

from benchmarks.scale import DESCRIPTION, many_files, project
from tests.support import wait_until
from tests.support.link import PROFILES

LINK = PROFILES["satellite"]
IDLE_SECONDS = 60


def row(what, figure, target):
    print(f"| {what} | {figure} | {target} |", flush=True)


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def watching(count):
    with project() as rig:
        many_files(rig.work / "src", count)
        watch = rig.start("exec rvce watch")
        while "up to date" not in (line := watch.stderr.readline()):
            assert line, "the watch ended"
        rig.link.profile, delays = LINK, []
        for turn in range(15):
            time.sleep(1.5)
            name, text = f"src/0/0/{turn}.txt", f"edit {turn}"
            began = time.monotonic()
            (rig.work / name).write_text(text)
            while (rig.far_home / "w" / name).read_text() != text:
                time.sleep(0.003)
            delays.append((time.monotonic() - began) * 1000 - LINK.rtt_ms / 2)
        figure = f"{statistics.median(delays):.0f} ms (worst of 15: {max(delays):.0f} ms)"
        row(f"a save arrives, beyond half a round trip, {count:,} files", figure, "250 ms")
        if count > 1000:
            time.sleep(2)
            cpu, carried = cpu_seconds(watch.pid), rig.link.total
            time.sleep(IDLE_SECONDS)
            share = (cpu_seconds(watch.pid) - cpu) / IDLE_SECONDS
            figure = f"{share:.1%} of a core, {rig.link.total - carried} B"
            row(f"an idle minute of watching {count:,} files", figure, "almost none")


def following():
    with project() as rig:
        (rig.work / "job.desc").write_text(f"{DESCRIPTION}[run]\necho started; sleep 999")
        run = rig.start("exec rvce run")
        run.stdout.readline()
        rig.link.profile = LINK
        time.sleep(5)
        carried = rig.link.total
        time.sleep(2 * IDLE_SECONDS + 5)
        row("following a quiet job, a minute", f"{(rig.link.total - carried) / 2:.0f} B", "200 B")
        rig.measure("rvce cancel 1")
        run.wait()

        (rig.work / "job.desc").write_text(
            f"{DESCRIPTION}[run]\nbase64 /dev/urandom | head -c 50M; sleep 999"
        )
        run = rig.start("exec rvce run >/dev/null")
        wait_until(lambda: rig.link.total > carried + 500_000)
        cost = rig.measure("rvce cancel 2")
        row("a cancel beside 50 MB of queued output", f"{cost.seconds:.1f} s", "not delayed by it")


if __name__ == "__main__":
    print("| measure | figure | target |\n|---|---|---|")
    watching(500)
    watching(100_000)
    following()
