"""Compilers, the platform header, the launchers, and the parallel examples."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from rvce.core.model.spec import JobSpec
from rvce_server.runner import toolchain
from rvce_server.runner.parallel.mpi import Library, launch_settings
from tests.support import need

EXAMPLES = Path(__file__).parents[2] / "examples"


def copy_example(lab, name, library):
    lab.use(library)
    shutil.copytree(EXAMPLES / name, lab.box.work, dirs_exist_ok=True)


def test_compilers_are_the_machines_own_unless_env_or_setup_chose(box):
    need("cc", "gfortran", "mpicc", "mpifort")
    box.env = {k: v for k, v in box.env.items() if k not in ("CC", "CXX", "FC", "MPICC", "MPIFC")}
    say = "echo $CC $CXX $FC $MPICC $MPICXX $MPIFC"
    box.describe(f"[env]\nCXX = mine\n[setup]\nexport FC=loaded\n[build]\n{say}\n[run]\n{say}\n")
    assert box.rvce("run").stdout == "cc mine loaded mpicc mpicxx mpifort\n" * 2


@pytest.mark.parametrize("shell", ["bash", "sh"])
def test_a_compiler_that_the_machine_lacks_stays_unset(tmp_path, shell):
    (tmp_path / "clang").symlink_to(sys.executable)
    script = (
        toolchain.step_prelude(JobSpec(), tmp_path, 1, 1) + 'echo "$CC ${FC-unset} [$RVCE_LAUNCH]"'
    )
    command = [shutil.which(shell), "-euc", script]
    assert subprocess.check_output(command, env={"PATH": str(tmp_path)}) == b"clang unset []\n"


def test_the_header_describes_the_machine_and_is_not_rewritten(box):
    box.write("show.c", SHOW)
    box.describe("[send]\nshow.c\n[build]\n$CC show.c -o show\n[run]\n./show\n")
    assert box.rvce("run").stdout == f"linux {platform.machine()} {sys.byteorder} none 0\n"
    header = box.workspace / ".rvce" / "include" / "rvce_platform.h"
    os.utime(header, (1, 1))
    box.rvce("run")
    assert header.stat().st_mtime == 1


SHOW = r"""#include <stdio.h>
#include "rvce_platform.h"
int main(void) {
    printf("%s %s %s %s %d\n", RVCE_OS, RVCE_ARCH, RVCE_BYTE_ORDER, RVCE_PARALLEL, RVCE_HAS_MPI);
    return !RVCE_OS_LINUX;
}
"""


def test_ranks_without_a_library_are_copies_and_one_failure_fails_the_job(lab):
    rank = "sh -c 'echo $RVCE_RANK/$RVCE_RANKS; [ $RVCE_RANK != 1 ] || exit 7'"
    lab.box.describe(f"[job]\nranks = 3\n[run]\nexec $RVCE_LAUNCH {rank}\n")
    assert sorted(lab.run(code=7).stdout.split()) == ["0/3", "1/3", "2/3"]


def test_a_missing_mpi_says_what_to_do(box):
    box.describe("[setup]\nPATH=/nowhere\n[job]\nparallel = mpi\n[run]\n$RVCE_LAUNCH true\n")
    assert "Load an MPI library in [setup]" in box.rvce("run", code=125).stderr


@pytest.mark.parametrize(
    ("flavour", "environment", "expected"),
    [
        ("openmpi", {"RVCE_LAUNCH": "srun -n4"}, "srun -n4 --mpi=pmix"),
        ("mpich", {"RVCE_LAUNCH": "srun -n4"}, "srun -n4 --mpi=pmi2"),
        ("mpich", {"RVCE_LAUNCH": "srun -n4", "SLURM_MPI_TYPE": "cray_shasta"}, "srun -n4"),
        ("mpich", {"RVCE_NODEFILE": "/n"}, "mpiexec -n 4 -f /n"),
        ("openmpi", {"RVCE_NODEFILE": "/n"}, "mpiexec -n 4 --hostfile /n -x RVCE_NODEFILE"),
        ("mpi", {}, "mpiexec -n 4"),
    ],
)
def test_the_launcher_suits_the_library_and_the_scheduler(
    flavour, environment, expected, tmp_path, monkeypatch
):
    srun = tmp_path / "srun"
    srun.write_text("#!/bin/sh\nprintf '\\t%s\\n' none pmi2 pmix\n")
    srun.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    words = launch_settings(Library(flavour, "mpiexec"), 4, 1, environment)["RVCE_LAUNCH"].split()
    assert [word for word in words if word != "--allow-run-as-root"] == expected.split()


@pytest.mark.parametrize("library", ["openmpi", "mpich"])
def test_the_c_example_gives_what_one_rank_gives(lab, library):
    copy_example(lab, "mpi-c", library)
    lab.run("--set", "size=60", "--set", "steps=20")
    heading, *rows = (lab.box.work / "hottest.csv").read_text().splitlines()
    assert heading.startswith(f"# 2 ranks of {library} on linux")
    alone = [f"mpiexec.{library}", "-n", "1", lab.box.workspace / "plate", "60", "20"]
    env = lab.box.env | {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    assert rows == subprocess.check_output(alone, env=env, text=True).splitlines()[1:]
    assert len(lab.replay().traffic.messages) == 40


@pytest.mark.parametrize("library", ["openmpi", "mpich"])
def test_the_fortran_example_returns_to_its_start(lab, library):
    copy_example(lab, "mpi-fortran", library)
    lab.run()
    heading, error = (lab.box.work / "wave.txt").read_text().splitlines()
    assert heading == f"2 ranks of {library}"
    assert float(error.split()[-1]) < 1e-10


def test_the_pvm_example_draws_its_picture_and_leaves_no_daemon(lab):
    copy_example(lab, "pvm", "pvm")
    lab.run()
    heading, pixels = (lab.box.work / "mandel.pgm").read_bytes().split(b"\n", 1)
    assert (heading, len(pixels)) == (b"P5 600 400 255", 240_000)
    assert 0.24 < pixels.count(0) / len(pixels) < 0.26  # the set's area is 1.5, of 6
    assert len(lab.replay().traffic.messages) == 802
    assert not [command for command in lab.box.processes().values() if "pvm" in command]
    assert not list((lab.box.root / "tmp").glob("rvce-pvm-*"))
