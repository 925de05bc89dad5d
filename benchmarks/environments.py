"""What an unchanged `[python]` adds to a run: the example's job with a step that does nothing."""

from __future__ import annotations

import shutil
import statistics
from pathlib import Path

from tests.support.rig import Rig

EXAMPLE = Path(__file__).parents[1] / "examples/python-tests"
SECTIONS = {
    "no [python]": "",
    "packages": "[python]\npackages = pytest\n",
    "project": "[python]\nproject = .\ngroups = test\n",
}
LAPS = 11


def main() -> None:
    with Rig() as rig:
        shutil.copytree(EXAMPLE, rig.work, dirs_exist_ok=True)
        with (rig.work / "pyproject.toml").open("a") as file:
            file.write('[build-system]\nrequires = ["setuptools"]\n')
        for name, section in SECTIONS.items():
            text = f"[remote]\nhost = far\nbackend = builtin\n[send]\n.\n{section}[run]\ntrue\n"
            (rig.work / "job.desc").write_text(text)
            first, *laps = (rig.measure("rvce run") for _ in range(LAPS + 1))
            if failed := [cost.err for cost in (first, *laps) if cost.code]:
                raise SystemExit(failed[0])
            seconds = [cost.seconds for cost in laps]
            print(
                f"{name:12} first {first.seconds:4.1f} s; then {statistics.median(seconds):.2f} s"
                f" (least {min(seconds):.2f}), {statistics.median(it.bytes for it in laps):.0f} B"
            )


if __name__ == "__main__":
    main()
