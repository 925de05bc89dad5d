"""What `rvce init` writes really builds and runs."""

import pytest

from rvce.client.check.inspection import files_to_send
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
    "gcc": {"src/Makefile": "install: a\n\tfalse\na: a.c\n\tgcc -o a a.c\n", "src/a.c": MAIN_C},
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


def test_it_leaves_out_what_git_ignores(folder):
    for name, text in {".gitignore": "*.csv", "cfg/.gitignore": "!need.csv\n*.env"}.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    for name in ("cfg/need.csv", "cfg/private.env", "big.csv", "my #env/pyvenv.cfg"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).touch()
    scaffold.write_description(folder / "job.desc")
    sent = {name.decode() for name, _ in files_to_send(load.load(folder / "job.desc"))}
    assert "cfg/need.csv" in sent
    assert not sent & {"cfg/private.env", "big.csv", "my #env/pyvenv.cfg"}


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
        ({"scripts/release.py": "", "testing/test_a.py": ""}, "python3 -m pytest"),
        ({"main.py": "", "tests/test_a.py": ""}, "python3 -m pytest"),
        ({"release.py": "", "scripts/tidy.py": ""}, None),
        ({"main.py": "import shutil\nshutil.rmtree('data')"}, None),
        ({"Cargo.toml": "", "tool.py": ""}, "cargo test"),
        ({"package.json": '{"scripts": {"test": "jest"}}'}, "npm test"),
        ({"package.json": '{"scripts": {"test": "echo no tests && exit 1"}}'}, None),
        (
            {"CMakeLists.txt": "add_executable(a a.c)\nadd_test(t a)"},
            "(cd build && ctest --output-on-failure)",
        ),
        ({"Makefile": "deploy:\n\t./go\ncheck:\n\t./t\n"}, "make check"),
        ({"Makefile": "run:\n\t./a; $(MAKE) deploy\ndeploy:\n\t./go\n"}, None),
        ({"package.json": '{"scripts": {"test": "jest && npm publish"}}'}, None),
        ({"src/Makefile": "a: a.c\n\tcc -DN -o a a.c\n", "src/a.c": "int main() {}"}, "./src/a"),
        ({"Makefile": "all: site\nsite:\n\trsync -a . web:\n"}, None),
        ({"src/Makefile": "a: a.c\n\tcc -o a a.c\n", "docs/Makefile": "html:\n\tx\n"}, "./src/a"),
    ],
)
def test_what_it_would_run(tmp_path, files, run):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert survey(tmp_path).run == run
