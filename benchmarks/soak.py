"""Runs through a real sshd under seeded faults: no wrong byte, no lost job, no job run twice.

Each job prints a digest of its inputs, which must be that of the files it was submitted with. Every
third has a snapshot, and its files are edited as soon as they are recorded.

    python -m benchmarks.soak [--faults 1000] [--seed 1] [--lossy]

A fault falls once the link has carried a random number of further bytes, so it lands in the
handshake, the send, the output or the fetch. It is a cut, a silence, or kill -9 of the client,
the kept connection, the agent or the scheduler. The lossy link is real TCP, and its results are
long enough for further connections to join. There a cut may take just one of them, and a silence
is a dark spell.
"""

import argparse
import contextlib
import hashlib
import os
import random
import signal
import tempfile
import threading
import time
from collections import Counter

import numpy as np

from tests.support.link import Profile
from tests.support.packets import PacketRig, Path
from tests.support.pair import tree
from tests.support.rig import Rig

DESCRIPTION = """
[remote]
host = far
dir = w
backend = builtin
[send]
src
[env]
LC_ALL = C
[run]
cat src/turn >> ~/runs; echo $RVCE_JOB_ID > ~/id
for part in 1 2 3; do cat src/words; sleep 0.05; done
mkdir -p out; cat src/* | sha256sum > out/inputs
cp src/turn src/mesh src/weights out/; head -c $(cat ~/noise) /dev/urandom > out/noise
[fetch]
out
"""
# A silence takes at least ten seconds to notice, so it is drawn less often.
WEIGHTS = {"cut": 40, "silence": 1, "client": 20, "keeper": 10, "agent": 20, "scheduler": 10}
COMMANDS = {
    "keeper": "rvce.link.keeper",
    "agent": "rvce_server.agent.main",
    "scheduler": "scheduler.scheduler",
}


class Soak:
    def __init__(self, rig, seed):
        self.rig, self.rng, self.fired, self.turns = rig, random.Random(seed), Counter(), 0
        self.mesh = bytearray(self.rng.randbytes(700_000))
        (rig.work / "src").mkdir()
        (rig.work / "job.desc").write_text(DESCRIPTION)
        self.weights = np.random.default_rng(seed).normal(size=50_000)
        self.is_lossy, self.bonded = isinstance(rig, PacketRig), 0
        rig.link.profile = Path(8000, 8000, 100, 0.04) if self.is_lossy else Profile(20_000, 4)
        self.spacing, noise = (700_000, 2_000_000) if self.is_lossy else (70_000, 100_000)
        (rig.far_home / "noise").write_text(str(noise))
        self.odds = WEIGHTS | {"silence": 20} if self.is_lossy else WEIGHTS

    def turn(self, faults):
        """One edit, and one run seen through to its end with up to that many faults."""
        rig, words = self.rig, self.edit()
        submitted, apart = tree(rig.work / "src"), self.turns % 3 == 0
        inputs = hashlib.sha256(b"".join(submitted[name][2] for name in sorted(submitted)))
        goal, command, outputs = self.fired.total() + faults, "run", []
        if apart:
            assert rig.measure("rvce run --snapshot --later").code == 0
            (rig.work / "src/words").write_text("half an edit")
            command = "resume"
        while True:
            code, output, said = self.attempt(command, goal)
            outputs.append(output)
            if code == 0 and "nothing to resume" in said and not self.has_run():
                command = "run"  # it was killed before it had begun
            elif code == 0:
                break
            else:
                assert code == -9, f"exit {code}: {said}"
                command = "resume"
        expected = "".join(f"{turn}\n" for turn in range(self.turns))
        assert (rig.far_home / "runs").read_text() == expected, "a job was lost or run twice"
        assert tree(rig.far_home / "w/src") == submitted
        job = int((rig.far_home / "id").read_text())  # a killed submission can use up a number
        far, near = (f"w/.rvce/runs/{job}/out", f"results/{job}/out") if apart else ("w/out", "out")
        assert tree(rig.far_home / far) == tree(rig.work / near)
        assert (rig.work / near / "inputs").read_text().split()[0] == inputs.hexdigest()
        assert covers(outputs, words * 3), "output is missing or wrong"

    def edit(self):
        src, rng = self.rig.work / "src", self.rng
        (src / "turn").write_text(f"{self.turns}\n")
        self.turns += 1
        at = rng.randrange(len(self.mesh))
        self.mesh[at : at + 5000] = rng.randbytes(5100)
        (src / "mesh").write_bytes(self.mesh)
        self.weights *= 1 + rng.random() / 1000
        (src / "weights").write_bytes(self.weights.astype("f4").tobytes())
        for _ in range(8):
            (src / f"file-{rng.randrange(30)}").write_bytes(rng.randbytes(rng.randrange(40_000)))
        (src / f"file-{rng.randrange(30)}").unlink(missing_ok=True)
        words = rng.randbytes(15_000).hex("\n", 30) + "\n"
        (src / "words").write_text(words)
        return words

    def has_run(self):
        runs = self.rig.far_home / "runs"
        return runs.exists() and runs.read_text().count("\n") == self.turns

    def attempt(self, command, goal):
        with tempfile.NamedTemporaryFile("r") as out, tempfile.NamedTemporaryFile("r") as err:
            client = self.rig.start(
                f"RVCE_LOG=$RIG/log exec rvce {command} >{out.name} 2>{err.name}"
            )
            deadline = time.monotonic() + 600
            while client.poll() is None:
                due = self.rig.link.total + self.rng.randrange(self.spacing)
                while client.poll() is None and self.rig.link.total <= due:
                    assert time.monotonic() < deadline, f"stuck: {err.read()}{self.last_log()}"
                    time.sleep(0.002)
                if client.poll() is None and self.fired.total() < goal:
                    (kind,) = self.rng.choices(list(self.odds), list(self.odds.values()))
                    self.fired[kind] += self.strike(kind, client)
            client.communicate()
            return client.returncode, out.read(), err.read()

    def last_log(self):
        return (self.rig.root / "log").read_text()[-5000:]

    def strike(self, kind, client):
        """Whether there was anything to hit."""
        if self.is_lossy:
            link = self.rig.link
            self.bonded += len(ends := link.established()) > 1
            if kind == "cut":
                link.cut(*self.rng.sample(ends, min(len(ends), self.rng.choice([1, 1, 8]))))
                return bool(ends)
            if kind == "silence":
                link.dark = True
                threading.Timer(self.rng.uniform(1, 25), setattr, [link, "dark", False]).start()
                return True
        if kind in ("cut", "silence"):
            (self.rig.link.cut if kind == "cut" else self.rig.link.blackhole)()
            return True
        if kind == "client":
            client.kill()
            return client.wait() == -9
        victims = [pid for pid, words in self.rig.processes().items() if COMMANDS[kind] in words]
        for pid in victims:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return bool(victims)


def covers(outputs, whole):
    """Each command's output starts no later than the last one's ended, and they reach the end."""
    reached = 0
    for output in outputs:
        start = whole.rfind(output, 0, reached + len(output))
        if start < 0:
            return False
        reached = max(reached, start + len(output))
    return reached == len(whole)


def soak(faults, seed, lossy=False):
    with PacketRig(seed=seed) if lossy else Rig() as rig:
        run = Soak(rig, seed)
        while (left := faults - run.fired.total()) > 0:
            run.turn(min(left, 12))
        return run


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--lossy", action="store_true")
    options = parser.parse_args()
    began = time.monotonic()
    run = soak(options.faults, options.seed, options.lossy)
    kinds = ", ".join(f"{count} {kind}" for kind, count in run.fired.most_common())
    print(f"{run.fired.total()} faults ({kinds}) in {run.turns} runs and")
    if options.lossy:
        print(f"({run.bonded} of them with further connections open)")
    print(f"{time.monotonic() - began:.0f} s: no wrong byte, no lost job, no job run twice")


if __name__ == "__main__":
    main()
