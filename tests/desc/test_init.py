"""What `rvce init` writes really builds and runs."""

import pytest

from rvce.client.init import scaffold
from rvce.client.init.survey import survey
from rvce.desc import load
from tests.support import need

MAIN_C = """\
#include <stdio.h>
int main(void) { return puts("hello") < 0 || fputs("42", fopen("out/answer", "w")) < 0; }
"""
MAIN_PY = "import lib\nprint('hello')\nopen('out/answer', 'w').write(lib.ANSWER)\n"
PROJECTS = {
    "make": {
        "Makefile": "APP := heat\nall: $(APP)\n$(APP): main.o\n\t$(CC) -o $@ $^\n",
        "main.c": MAIN_C,
        "heat": "left over from a build on another machine",
    },
    "cmake": {
        "CMakeLists.txt": "cmake_minimum_required(VERSION 3.10)\nproject(heat C)\n"
        "add_subdirectory(src)\n",
        "src/CMakeLists.txt": "add_executable(${PROJECT_NAME} main.c)\n",
        "src/main.c": MAIN_C,
        "build/CMakeCache.txt": "CMAKE_HOME_DIRECTORY:INTERNAL=/elsewhere",
    },
    "cc": {"heat.c": MAIN_C},
    "python3": {"my study.py": MAIN_PY, "lib.py": "ANSWER = '42'", "requirements.txt": ""},
    "bash": {
        "job.sbatch": '#!/bin/bash\n#SBATCH -t 5\ncd "${SLURM_SUBMIT_DIR:?}"\n'
        "echo hello\nprintf 42 > out/answer\n"
    },
}


@pytest.mark.parametrize("tool", PROJECTS)
def test_init_then_run(box, tool):
    need(tool, "cc")
    for name, text in PROJECTS[tool].items():
        box.write(name, text)
    box.rvce("init")
    assert "warning" not in box.rvce("check").stderr
    assert "hello" in box.rvce("run").stdout
    assert (box.work / "out/answer").read_text() == "42"
    assert "hello" in box.rvce("run").stdout


def test_it_never_overwrites(box):
    box.describe("# mine")
    assert "exists" in box.rvce("init", code=2).stderr
    assert (box.work / "job.desc").read_text() == "# mine"
    box.rvce("init", "other.desc", "--host", "me@box")
    assert box.json("check", "other.desc")["remote"]["host"] == "me@box"


def test_the_patterns_of_gitignore_keep_their_meaning(folder):
    patterns = ["*.py[cod]", "[Bb]uild/", "[abc]", "!keep", ";x", "a #b", "${x}", '"q"', "end\\ "]
    lines = ["# comment", "", "*.log  ", *patterns]
    (folder / ".gitignore").write_text("\r\n".join(lines), encoding="utf-8-sig")
    (folder / "env").mkdir()
    (folder / "env/pyvenv.cfg").touch()
    scaffold.write_description(folder / "job.desc")
    assert load.load(folder / "job.desc").ignore == ("/env/", "*.log", *patterns)


@pytest.mark.parametrize(
    ("files", "run"),
    [
        ({"Makefile": "a: a.c\n\tcc -o a a.c\nrun: a\n\t./a 5\n"}, "make run"),
        ({"Makefile": "CC = mpicc\nring: ring.o\n", "ring.c": ""}, "$RVCE_LAUNCH ./ring"),
        ({"Makefile": "all: lib.a\nlib.a: a.o\n\tar r $@ $^\n"}, None),
        ({"Makefile": "help:\n\techo hi\n", "train.py": "", "a.py": ""}, "python3 train.py"),
        ({"Makefile": "paper.pdf: paper.tex\n\tpdflatex $<\n"}, "make"),
        ({"src/tool/__main__.py": "", "setup.py": ""}, "PYTHONPATH=src python3 -m tool"),
        ({"a.py": "from mpi4py import MPI"}, "$RVCE_LAUNCH python3 a.py"),
        ({"go.pbs": "#!/bin/sh\n#PBS -N a\n"}, "/bin/sh go.pbs"),
        ({"pi.f90": "program pi\ncall MPI_Init(e)\n"}, "$RVCE_LAUNCH ./pi"),
        ({}, None),
    ],
)
def test_what_it_would_run(tmp_path, files, run):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert survey(tmp_path).run == run
