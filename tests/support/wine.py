"""A rig whose near end is Windows' own Python, under Wine."""

import os
import shutil
import subprocess
import sysconfig
from pathlib import Path

from tests.support import kill_marked, need, skip
from tests.support.campaign import Campaign

ROOT = Path(__file__).parents[2]
# Wine resets USERPROFILE, so the process sets it for itself and for the keeper that it starts.
_MAIN = (
    "import os; os.environ['USERPROFILE'] = os.environ['LOCALAPPDATA'] = os.environ['NEAR_HOME']; "
    "from rvce.cli.main import main; main()"
)
# Wine hands its own standard error to every child, which Windows does not, so the keeper would
# hold a test's pipe open. This passes on what is written until the command itself ends.
_RELAY = (
    "import os, select, sys; ended = os.pidfd_open(int(sys.argv[1]))\n"
    "while 0 in select.select([0, ended], [], [])[0] and (text := os.read(0, 1 << 16)):\n"
    "    os.write(2, text)"
)


def on_windows(path):
    return "Z:" + str(path).replace("/", "\\")


class Wine:
    """One Windows machine, which is slow to make. `make windows-python` makes its Python."""

    def __init__(self, folder):
        need("wine", "wineserver")
        default = Path(sysconfig.get_path("data"), "share/windows/python.exe")
        self.python = Path(os.environ.get("RVCE_TEST_WINDOWS_PYTHON") or default)
        if not self.python.exists():
            skip("needs Python for Windows: `make windows-python` installs it")
        self.folder, self._mark = folder, f"WINEPREFIX={folder}/prefix"
        self.env = {
            "WINEPREFIX": f"{folder}/prefix",
            "WINEDEBUG": "-all",
            "WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe=",
            "LC_ALL": "C.UTF-8",
            "PYTHONPATH": ";".join(on_windows(ROOT / name) for name in ("", "server", "grammar")),
            "PYTHONPYCACHEPREFIX": on_windows(folder / "bytecode"),
        }
        (folder / "prefix").mkdir()
        # Started here, its own processes hold no test's pipes open.
        env = os.environ | self.env | {"HOME": str(folder), "TMPDIR": str(folder)}
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.env["TMPDIR"] = str(folder)
        for command in (["wineserver", "--persistent"], ["wine", "wineboot", "--init"]):
            subprocess.run(command, env=env, check=True, **quiet)

    def close(self):
        kill_marked(self._mark)
        shutil.rmtree(self.folder)


class WindowsCampaign(Campaign):
    """`rvce` on its PATH is the Windows one."""

    def __init__(self, wine):
        super().__init__()
        self.env |= wine.env | {"NEAR_HOME": on_windows(self.home)}
        self.env.pop("PYTHONDONTWRITEBYTECODE", None)
        config = self.ssh_config.read_text()
        self.ssh_config.write_text(config.replace(str(self.home), "~"))
        launcher = self.root / "bin" / "rvce"
        # conda-forge builds Python for an older Linux, without `pidfd_open`.
        relay = f"exec {need('/usr/bin/python3')} -ISc '{_RELAY}' $$ >/dev/null"
        launcher.write_text(f'#!/bin/bash\nexec wine {wine.python} -c "{_MAIN}" "$@" 2> >({relay})')
        launcher.chmod(0o755)
