"""Environments at a far end that downloads for itself."""

import hashlib
import os
import re
import signal
import subprocess
import sys

from tests.support import cluster, need, packages
from tests.support.site import Site

SHOW = "python -c 'import lib; print(lib.VERSION)'"
MAKING = "making a Python"


def environments(site):
    return sorted((site.box.home / ".rvce/python/envs").glob("[!.]*"))


def write_project(box, requires=("lib==1",)):
    box.write("pyproject.toml", packages.BUILT_BY_BACKEND)
    box.write("META", packages.metadata("app", "3", requires))
    box.write("src/app.py", "WORD = 'first'")


def test_it_is_made_once_and_then_costs_nothing(online, index):
    def run(text):
        """The first run, and the messages and bytes that the second sends."""
        first, log = online.run(text), online.rvce("--verbose", "run").stderr
        up = int(re.findall(r"so far (\d+) B up", log)[-1])
        return first, re.findall(r"rvce.core.wire.channel: sent (\w+)", log), up

    online.box.write("r.txt", "lib==1\n" + "".join(f"no{n} ; os_name == 'x'\n" for n in range(50)))
    _, plain_messages, plain_bytes = run("[run]\necho tool 1")
    first, messages, sent = run("[python]\nrequirements = r.txt\n[run]\ntool")
    assert first.stdout == "tool 1\n"
    assert MAKING in first.stderr
    assert "sending" not in first.stderr
    assert messages == plain_messages == ["RunRequest"]
    assert sent <= plain_bytes + 8  # a token compresses by chance

    index.requests.clear()
    changed = online.rvce("--verbose", "run", "--", SHOW)
    assert changed.stdout == "1\n"
    assert "Survey" not in changed.stderr
    assert not index.requests

    # What a job installs or removes is its own affair.
    assert online.rvce("run", "--", "pip install -q lib==2; tool").stdout == "tool 2\n"
    id = online.rvce("alloc").stdout.strip()
    assert online.rvce("exec", id, "--", "tool").stdout == "tool 1\n"
    assert len(environments(online)) == 1


def test_a_job_keeps_the_requirements_that_it_was_made_with(online):
    online.box.write("r.txt", "lib==1")
    online.run(f"[python]\nrequirements = r.txt\n[job]\nhold = yes\n[run]\n{SHOW}", "--later")
    online.box.write("r.txt", "lib==2")
    resumed = online.box.start("resume")
    assert any("job 1" in line for line in resumed.stderr)
    online.until("1", state="held")
    assert online.run(f"[python]\nrequirements = r.txt\n[run]\n{SHOW}").stdout == "2\n"
    assert "python.installs: lib==1 -> lib==2" in online.rvce("diff", "1", "2", code=None).stdout

    def cleaned():
        found = online.json("server", "clean")["removed"]
        return [it["name"] for it in found if it["kind"] == "environment"]

    assert not cleaned()
    online.rvce("job", "release", "1")
    assert resumed.communicate()[0] == "1\n"
    assert len(cleaned()) == 1
    assert len(environments(online)) == 1
    assert online.rvce("job", "rerun", "1", "--same").stdout == "1\n"


def test_a_second_job_waits_and_takes_over_from_a_builder_that_is_killed(online, index):
    box = online.box
    slow = packages.BACKEND + (
        "import time\nhome = pathlib.Path.home()\n(home / 'up').touch()\n"
        "while not (home / 'gate').exists(): time.sleep(0.05)\n"
    )
    index.add_source("slow", "1", own_backend=slow)
    text = "[python]\npackages = lib==1, slow\n[run]\npython -c 'import slow'; tool"
    online.start(text)
    builders = online.alive("environments.build")
    online.describe(f"dir = other\n{text}")
    second = box.start("run")
    assert any("waiting for another job" in line for line in second.stderr)
    for pid in builders:
        os.kill(pid, signal.SIGKILL)
    online.open_gate()
    assert second.communicate()[0] == "tool 1\n"
    assert len(environments(online)) == 1


def test_hashes_local_wheels_a_python_from_setup_and_a_failure(online, index):
    box, wheel = online.box, index.folder / "lib/lib-1-py3-none-any.whl"
    own = packages.write_wheel(box.work / "wheels", "own", "7", requires=["lib", "late"])
    box.write("r.txt", f"lib==1 --hash=sha256:{hashlib.sha256(wheel.read_bytes()).hexdigest()}")
    (box.home / "bin").mkdir()
    (box.home / "bin/site-python").symlink_to(sys.executable)
    box.write("env.sh", "PATH=~/bin:$PATH")
    text = (
        "[send]\n.\n[setup]\n. ./env.sh\n[python]\npython = site-python\nrequirements = r.txt\n"
        f"packages = wheels/{own.name}\n[run]\ntool; python -c 'import own; print(own.VERSION)'"
    )
    assert "No matching distribution found for late" in online.run(text, code=69).stderr
    assert "No matching distribution" in online.rvce("logs", "1").stderr
    assert not list((box.home / ".rvce/python/envs").iterdir())
    index.add("late", "1")
    assert online.rvce("run").stdout == "tool 1\n7\n"
    assert "no such program" in online.run(text.replace("[setup]", "[build]"), code=2).stderr


def test_each_job_imports_its_own_code(online, index):
    box = online.box
    index.add("app", "3", files={"app.py": "WORD = 'from the index'"})
    index.add("plugin", "1", requires=["app"])
    write_project(box, ["plugin"])
    show = "python -I -c 'import app, importlib.metadata as m; print(app.WORD, m.version(\"app\"))'"
    text = "[send]\n.\n[python]\nproject = .\n{}\n[run]\n{}cd /; " + show
    held = online.submit(text.format("[job]\nsnapshot = yes\nhold = yes", ""))
    online.until(held, state="held")
    box.write("src/app.py", "WORD = 'second'")
    again = online.run(text.format("", ""))
    assert again.stdout == "second 3\n"
    assert "installing" not in again.stderr
    online.rvce("job", "release", held)
    online.until(held, state="success")
    assert online.rvce("logs", held).stdout == "first 3\n"
    swept = text.format("[sweep]\nn = 1, 2", "echo WORD = $n > src/app.py; ")
    id = online.submit(swept)
    online.until(id, state="success")
    assert online.rvce("logs", f"{id}_2").stdout == "2 3\n"
    online.until(online.submit(text.format("[job]\nhold = yes", "")), state="held")
    box.write("src/app.py", "WORD = 'beside'")
    beside = online.run(text.format("", ""), "--snapshot")
    assert "a folder of its own" in beside.stderr
    assert beside.stdout == "beside 3\n"
    (environment,) = environments(online)
    assert not list(environment.glob("lib/*/site-packages/app*"))


def test_setup_py_with_a_script_a_compiled_module_and_a_version_from_git(online, index):
    need("cc", "git")
    box = online.box
    index.add_installed("setuptools-scm")
    box.write(
        "pyproject.toml",
        '[build-system]\nrequires = ["setuptools", "setuptools-scm"]\n'
        'build-backend = "setuptools.build_meta"\n'
        '[tool.setuptools_scm]\nversion_file = "app/_version.py"',
    )
    box.write("needs.txt", "lib==2")
    box.write(
        "setup.py",
        "from setuptools import Extension, setup\n"
        "setup(name='app', install_requires=open('needs.txt').read(), packages=['app'],"
        " ext_modules=[Extension('app.fast', ['fast.c'])],"
        " entry_points={'console_scripts': ['app = app:main']})",
    )
    box.write(
        "app/__init__.py",
        "import ctypes, glob, lib\nfrom app._version import version as v\n"
        "def main(): print(v, lib.VERSION, ctypes.CDLL(*glob.glob(__path__[0] + '/*.so')).f())",
    )
    box.write("app.egg-info/SOURCES.txt", "as in a source archive")
    box.write("fast.c", "int f(void) { return 1; }")
    git = "git init -q; git add .; git -c user.name=a -c user.email=a@b commit -qm a; git tag v5.1"
    subprocess.run(git, shell=True, check=True, cwd=box.work, env=box.env)
    text = "[send]\n.\n[python]\nproject = .\n[run]\ncd /; app"
    assert online.run(text).stdout == "5.1 2 1\n"
    box.write("fast.c", "int f(void) { return 2; }")
    assert online.rvce("run", "--snapshot").stdout == "5.1 2 2\n"
    assert not (online.workspace / ".git_archival.txt").exists()


def test_a_batch_script_on_slurm_and_its_rehearsal(online):
    box = online.box
    box.write("job.sh", f"#!/bin/bash\n#SBATCH -o out.txt\nset -u\nsrun {SHOW}\n")
    with cluster.start("slurm", nodes=1) as slurm, cluster.joined(box, slurm) as backend:
        Site(box, backend).describe("[python]\npackages = lib==1\n[run]\ntool")
        box.rvce("run", "job.sh")
        assert (box.work / "out.txt").read_text() == "1\n"
        assert box.rvce("run", "--local").stdout == "tool 1\n"


def test_a_chain_has_one_environment_with_what_its_build_installed(online):
    write_project(online.box)
    show = "python -c 'import app, lib; print(app.WORD, lib.VERSION)'"
    text = "[send]\n.\n[python]\nproject = .\n[build]\npip install -q --no-deps lib==2\n"
    text += f"[sweep a]\nn = 1\n[run a]\n{show} > seen\n[job b]\nafter = a\n[env b]\nX = 1\n"
    assert online.run(f"{text}[run b]\ncat seen; {show}", "b").stdout == "first 2\n" * 2
    assert online.rvce("run", "b", "--only").stdout == "first 2\n" * 2


def test_watch_follows_unsent_requirements_and_pythonpath_is_warned_of(online):
    box = online.box
    (box.home / "site").mkdir()
    (box.home / "site/lib.py").write_text("def main(): print('of the site')")
    box.write("r.txt", "-r pins/base.txt")
    box.write("pins/base.txt", "lib==1")
    text = "[setup]\nexport PYTHONPATH=~/site\n[python]\nrequirements = r.txt\n[run]\n"
    online.describe(f"{text}PYTHONPATH= tool")
    watching = box.start("watch", "--run")
    assert watching.stdout.readline() == "tool 1\n"
    assert any("lib will be imported from" in line for line in watching.stderr)
    box.write("pins/base.txt", "lib==2")
    assert watching.stdout.readline() == "tool 2\n"


def test_a_run_that_is_replaced_by_one_with_a_new_section_is_not_resumed(online):
    online.box.write("a", "1")
    online.run("[send]\na\n[job]\nhold = yes\n[run]\ntrue", "--detach")
    online.box.write("a", "22")
    online.run("[send]\na\n[python]\npython = python3\n[run]\ntrue", "--replace")
    assert "cancelled" not in online.rvce("resume").stderr
