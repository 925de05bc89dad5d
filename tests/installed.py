"""Install rvce as users do, outside the checkout, and run the C example through a real sshd.

    python -m tests.installed [PYTHON...]

The first interpreter also installs from a git URL, and with the oldest allowed dependencies.
"""

import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from tests.support.rig import Rig

ROOT = Path(__file__).parents[1]


def oldest_dependencies():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    return [each.replace(">=", "==") for each in project["dependencies"]]


def check(folder, python, *requirements):
    subprocess.run([python, "-m", "venv", folder], check=True)
    subprocess.run([folder / "bin/python", "-m", "pip", "install", "-q", *requirements], check=True)
    with Rig() as rig:
        shutil.copytree(ROOT / "examples/heat", rig.work, dirs_exist_ok=True)
        description = rig.work / "job.desc"
        text = description.read_text().replace("host = local", "host = far\nbackend = builtin")
        description.write_text(text + "\n[trace]\nprocesses\n")
        rvce = folder / "bin/rvce"
        cost = rig.measure(f"{rvce} --help && {rvce} run && {rvce} trace 1 --output t.html", 300)
        assert cost.code == 0, cost.err
        assert "centre:" in cost.out, cost.out
        assert (rig.work / "out/plate.pgm").stat().st_size > 4096
    print(*requirements, "works under", python)


def main(pythons):
    with tempfile.TemporaryDirectory() as scratch:
        build = [sys.executable, "-m", "build", "--wheel", "--outdir", scratch, ROOT]
        subprocess.run(build, check=True, stdout=subprocess.DEVNULL)
        (wheel,) = Path(scratch).glob("*.whl")
        cases = [(python, wheel) for python in pythons]
        cases += [(pythons[0], f"git+{ROOT.as_uri()}"), (pythons[0], wheel, *oldest_dependencies())]
        for number, case in enumerate(cases):
            check(Path(scratch, str(number)), *case)


if __name__ == "__main__":
    main(sys.argv[1:] or [sys.executable])
