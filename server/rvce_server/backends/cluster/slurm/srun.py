"""The `srun` that an sbatch script finds where there is no Slurm, as under `rvce run --local`.

It heeds `--ntasks` and passes over other options. A program that is linked with MPI goes to
mpiexec; any other is started once for each task.
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

_TAKES_VALUE = re.compile(
    r"-[AcCdDeGiJLmnNopqrtwx]|--(n?tasks(-per-\w+)?|nodes|nodelist|cpus-per-\w+|mem(-per-\w+)?|mpi"
    r"|gres|gpus(-per-\w+)?|time|job-name|output|error|input|cpu[-_]bind|distribution|export|hint)"
)


def main() -> int:
    words, allowed = sys.argv[1:], int(os.environ.get("SLURM_NTASKS", 1))
    tasks = allowed
    while words and words[0].startswith("-"):
        option = words.pop(0)
        if _TAKES_VALUE.fullmatch(option) and words:
            option += f"={words.pop(0)}"
        if found := re.fullmatch(r"(?:-n|--ntasks)=?([1-9][0-9]*)", option):
            tasks = min(int(found[1]), allowed)  # a rehearsal has fewer than the script asks for
    program = shutil.which(words[0]) or shutil.which(f"./{words[0]}") if words else None
    if not program:
        print(f"srun: cannot run {words[0] if words else 'nothing'}", file=sys.stderr)
        return 2
    if tasks > 1 and shutil.which("mpiexec") and b"libmpi" in _head(program):
        return subprocess.call(["mpiexec", "-n", str(tasks), program, *words[1:]])
    ranks = [
        os.environ | {"SLURM_PROCID": str(n), "SLURM_LOCALID": str(n), "SLURM_NTASKS": str(tasks)}
        for n in range(tasks)
    ]
    started = [subprocess.Popen([program, *words[1:]], env=env) for env in ranks]
    return max(code if code >= 0 else 128 - code for code in [each.wait() for each in started])


def _head(program: str) -> bytes:
    """As far as the names of the libraries that it needs."""
    with Path(program).open("rb") as file:
        return file.read(16 << 20)
