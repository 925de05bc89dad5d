"""How time and memory grow with the size and number of files, through a real sshd on an open link.

    python -m benchmarks.scale [--files 10000 100000 1000000] [--gigabytes 5] [--array]

Memory is the peak resident size of the largest process at each end. After each sync of many files,
a local command does the least that the sync had to, which shows how the disk itself scales.
"""

import argparse
import contextlib
import os
import random
import re
import threading
from pathlib import Path

import numpy as np

from tests.support.link import Profile
from tests.support.rig import Rig

DESCRIPTION = "[remote]\nhost = far\ndir = w\nbackend = builtin\n[send]\nsrc\n"
COPY = "cp -R src ../copy && sync"
LOOK = "find src ../copy -size +9"  # a stat of every file in both trees


def peaks(rig, found):
    for pid, words in rig.processes().items():
        with contextlib.suppress(OSError, TypeError):
            peak = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])
            end = "far" if "rvce_server" in words else "near"
            found[end] = max(found[end], peak * 1024 / 1e6)


def report(rig, name, local=None):
    found, done = {"near": 0, "far": 0}, threading.Event()

    def sample():
        while not done.wait(0.1):
            peaks(rig, found)

    sampler = threading.Thread(target=sample)
    sampler.start()
    cost = rig.measure("rvce sync", 3000)
    done.set()
    sampler.join()
    peaks(rig, found)
    assert cost.code == 0, cost.err
    memory = f"{found['near']:.0f} MB | {found['far']:.0f} MB"
    times = f"{cost.seconds:.1f} s | {time_of(rig, local) if local else '-'}"
    print(f"| {name} | {times} | {cost.bytes:,} B | {memory} |", flush=True)


def time_of(rig, command):
    cost = rig.measure(command, 3000)
    assert cost.code == 0, cost.err
    return f"{cost.seconds:.2f} s"


@contextlib.contextmanager
def project():
    with Rig() as rig:
        (rig.work / "job.desc").write_text(DESCRIPTION)
        (rig.work / "src").mkdir()
        rig.measure("rvce sync")
        yield rig


def many_files(root, count):
    rng = random.Random(1)
    for number in range(count):
        folder = root / str(number // 5000) / str(number // 50)
        if number % 50 == 0:
            folder.mkdir(parents=True)
        (folder / f"{number}.txt").write_text(rng.randbytes(50).hex())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--files", type=int, nargs="*", default=[10_000, 100_000, 1_000_000])
    parser.add_argument("--gigabytes", type=int, default=5)
    parser.add_argument("--array", action="store_true", help="as an array, at 16 Mbit/s")
    options = parser.parse_args()
    print("| sync | time | local command | link | near memory | far memory |")
    print("|---|---|---|---|---|---|")
    for count in options.files:
        with project() as rig:
            many_files(rig.work / "src", count)
            report(rig, f"{count:,} files, first", COPY)
            report(rig, f"{count:,} files, unchanged", LOOK)
    if options.array:
        with project() as rig, (rig.work / "src/big").open("wb") as file:
            # So regular that little crosses, and every byte is transformed.
            for block in range(options.gigabytes * 1000):
                file.write((np.arange(250_000, dtype="u4") * (1001 + 2 * block)).tobytes())
            file.flush()
            rig.link.profile = Profile(16_000, 60)
            report(rig, f"one {options.gigabytes} GB array, at 16 Mbit/s")
    elif options.gigabytes:
        with project() as rig, (rig.work / "src/big").open("wb") as file:
            for _ in range(options.gigabytes * 1000):
                file.write(os.urandom(1_000_000))
            file.flush()
            report(rig, f"one {options.gigabytes} GB file, first")
            file.seek(file.tell() // 2)
            file.write(b"an edit")
            file.flush()
            report(rig, f"one {options.gigabytes} GB file, edited")


if __name__ == "__main__":
    main()
