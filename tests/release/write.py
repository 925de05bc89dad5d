"""Writes a release's golden files: `python -m tests.release.write VERSION COMMIT`.

The facts come from that commit's own code, whatever the checkout holds.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from tests.release import golden, scenario, surface
from tests.release.history import ROOT, Installed


def main(version, commit):
    release = Path(__file__).with_name(version)
    whole = subprocess.check_output(["git", "-C", ROOT, "rev-parse", f"{commit}^{{commit}}"])
    release.mkdir(exist_ok=True)
    (release / "commit").write_bytes(whole)
    # The checkout comes last on the path, so it gives only `tests`.
    program = (
        "import sys; sys.path.append(sys.argv[1]); "
        "from tests.release.write import record; record(*sys.argv[2:])"
    )
    with tempfile.TemporaryDirectory() as folder:
        installed = Installed(release, Path(folder))
        command = [installed.bin / "python", "-I", "-c", program, ROOT, release, installed.sources]
        return subprocess.call(command)


def record(release, sources):
    import rvce

    assert Path(rvce.__file__).is_relative_to(sources), rvce.__file__
    facts = {name: describe() for name, describe in surface.PARTS.items()} | scenario.play().files
    for name, lines in facts.items():
        golden.write(Path(release), name, lines)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
