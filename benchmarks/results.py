"""Results that come while the job runs, against the same job fetched at its end.

python -m benchmarks.results [satellite|mobile]
"""

import random
import statistics
import sys
import time

from benchmarks import workloads
from tests.support import wait_until
from tests.support.link import PROFILES
from tests.support.rig import HOST, Rig

SECONDS, WORTH = 20, 16
JOB = f"""[remote]
host = {HOST}
dir = w
backend = builtin
[mkdir]
out
[run]
for n in $(seq 1 {SECONDS}); do
  sleep 1
  cp ~/made/$n out/frame-$n.bin
  echo "step $n loss 0.$RANDOM" >> out/log
  date +%s.%N
done
[fetch]
"""


def frames(kind, size):
    """Files that each cost about `size` bytes on the link."""
    if kind == "noise":
        return [random.Random(n).randbytes(size) for n in range(SECONDS)]
    return workloads.fields(1, SECONDS, int((size / 0.6 / 8) ** 0.5))


def lap(link, contents, entry):
    with Rig() as rig:
        (rig.far_home / "made").mkdir()
        for n, content in enumerate(contents, 1):
            (rig.far_home / "made" / str(n)).write_bytes(content)
        # Both ways, the agent's parts are there already.
        (rig.work / "job.desc").write_text(
            JOB.partition("[run]")[0] + "[run]\ntouch warm\n[fetch]\nwarm live=yes"
        )
        assert rig.measure("rvce run && rvce status && rvce disconnect").code == 0
        (rig.work / "job.desc").write_text(JOB + entry)
        rig.link.profile = link
        assert rig.measure("rvce sync").code == 0
        before, run, delays = rig.link.total, rig.start("rvce run"), []
        for line in run.stdout:
            delays.append(time.time() - (last := float(line)))
        assert run.wait() == 0, run.stderr.read()
        late, cost = time.time() - last, rig.link.total - before
        for n, content in enumerate(contents, 1):
            assert (rig.work / f"out/frame-{n}.bin").read_bytes() == content
        return late, cost, delays


def beside_bulk(link):
    """How long `status` and `cancel` take while a large live file fills the link."""
    with Rig() as rig:
        script = "[run]\nhead -c 99M /dev/urandom > out/big\nsleep 999\n[fetch]\nout live=yes"
        (rig.work / "job.desc").write_text(JOB.partition("[run]")[0] + script)
        assert rig.measure("rvce sync && rvce status").code == 0
        rig.link.profile, before = link, rig.link.total
        rig.start("rvce run")
        wait_until(lambda: rig.link.total - before > link.kbit * 125 * 15)
        return [rig.measure(f"rvce {verb} 1").seconds for verb in ("status", "status", "cancel")]


def main():
    link = PROFILES[sys.argv[1] if len(sys.argv) > 1 else "satellite"]
    size = int(link.kbit * 125 * WORTH / SECONDS)
    print("| results | at the end | live (target: 3 s) | bytes (target: 1.05x) | output's delay |")
    print("|---|---|---|---|---|")
    for kind in ("noise", "float32 frames"):
        contents = frames(kind, size)
        plain, live = (lap(link, contents, entry) for entry in ("out", "out live=yes"))
        cells = [f"{late:.1f} s, {cost:,} B" for late, cost, _ in (plain, live)]
        delay = f"{statistics.median(live[2]):.1f} s, at worst {max(live[2]):.1f} s"
        print(f"| {kind} | {' | '.join(cells)} | {live[1] / plain[1]:.3f}x | {delay} |", flush=True)
    print("status, status again, cancel:", *(f"{each:.1f} s" for each in beside_bulk(link)))


if __name__ == "__main__":
    main()
