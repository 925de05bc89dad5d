"""Commands in a subfolder use the project above it."""

import functools
import os
import subprocess
import sys

import pytest

from tests.support import skip

SUB = "src/a [b]'s"


@pytest.fixture
def below(box):
    """Runs a command in the subfolder."""
    box.write(f"{SUB}/in.txt", "input\n")
    box.write("reach.sh", '#!/bin/sh\nexec "$@"\n').chmod(0o755)
    remote = "[remote]\nhost = big\ncommand = ./reach.sh\nbackend = builtin\n"
    box.describe(f"{remote}[send]\nsrc\n[run]\necho top > top.txt\nfalse\n[fetch]\ntop.txt\n")
    yield functools.partial(box.rvce, cwd=box.work / SUB)
    assert not list(box.work.glob("*/**/.rvce"))


def test_paths_are_typed_and_shown_from_the_subfolder(box, below):
    said = below("run", "--snapshot", code=1).stderr
    assert "../../job.desc:9" in said and "into ../../results/1/" in said
    below("checkout", "../../results/1", "old")
    assert (box.work / SUB / "old/job.desc").exists()
    assert below("run", "--", "cp in.txt out.txt; pwd").stdout == f"{box.workspace / SUB}\n"
    assert below("exec", "--", "cat", "out.txt").stdout == "input\n"
    assert '"path": "out.txt"' in below("ls", "--json").stdout
    assert below("cat", 1, "../../top.txt").stdout == "top\n"
    below("fetch", "out.*")
    assert (box.work / SUB / "out.txt").read_text() == "input\n"
    box.rvce("job", "rerun", 2)
    assert below("logs", 2, "--follow").stdout == f"{box.workspace / SUB}\n"


def test_a_script_and_a_command_run_in_the_subfolder_even_if_it_was_not_sent(box, below):
    box.describe("[remote]\nhost = local\n")
    box.write(f"{SUB}/job.sh", '#!/bin/sh\n#SBATCH -o out.log\necho "$SLURM_SUBMIT_DIR" "$PWD"\n')
    below("run", "job.sh")
    assert (box.work / SUB / "out.log").read_text().count(str(box.workspace / SUB)) == 2
    box.write(f"{SUB}/job.sh", "#!/bin/sh\n#SBATCH -o out.log\nls\n")
    assert box.rvce("job", "rerun", 1).stdout == "out.log\n"
    done = box.rvce("run", "--", "pwd", cwd=box.write("docs/x", "").parent)
    assert done.stdout == f"{box.workspace}/docs\n" and "docs was not sent" in done.stderr


def test_mistakes_can_be_opened_and_a_bare_run_loads_no_parser(box, below):
    box.write("runs.csv", "a,a\n1,2\n")
    box.describe("[sweep]\nfrom = runs.csv\n[job]\ncpus = x\n")
    said = below("check", code=2).stderr
    assert "../../job.desc:4:8" in said and "../../runs.csv:1:" in said
    command = [sys.executable, "-X", "importtime", "-m", "rvce", "run"]
    done = subprocess.run(command, cwd=box.work / SUB, env=box.env, capture_output=True, text=True)
    assert "../../job.desc:4:8" in done.stderr and "typer" not in done.stderr


def test_what_needs_no_description_stays_in_its_own_folder(box):
    box.describe("[remote]\nhost = big\ncommand = false\nretry-for = 0s\n")
    own = functools.partial(box.rvce, cwd=box.write("own/x", "").parent)
    assert own("run", "--host", "local", "--", "pwd").stdout == f"{box.home}/rvce/own\n"
    assert "success" in own("status").stdout
    assert "a .rvce of its own" in own("check").stderr
    own("init")
    assert (box.work / "own/job.desc").exists()


@pytest.mark.parametrize("name", ["job.desc", ".rvce"])
def test_another_users_project_is_not_taken(box, below, name):
    if os.geteuid():
        skip("needs root, to give a file away")
    (box.work / ".rvce").mkdir()
    os.chown(box.work / name, 12345, -1)
    assert f"{name} is another user's" in below("status", code=2).stderr
    below("check", "../../job.desc")
