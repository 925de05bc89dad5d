"""A user's machine in a temporary folder: a home, a project, and the real command line."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support import kill_marked, marked_processes


class Box:
    """With `host = local`, the far end is this same home, and `workspace` the default `dir`."""

    def __init__(self):
        # Short, because sockets live under it.
        self.root = Path(tempfile.mkdtemp(prefix="rvce-")).resolve()
        self.home, self.work = self.root / "home", self.root / "work"
        self.workspace = self.home / "rvce" / "work"
        for folder in (self.home, self.work, self.root / "tmp"):
            folder.mkdir()
        self.mark = f"TEST_BOX={self.root}"
        self.env = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("XDG_", "SSH_", "RVCE_", "SLURM_", "MAKE", "MFLAGS"))
        }
        self.env |= {
            "HOME": str(self.home),
            "TMPDIR": str(self.root / "tmp"),
            "TEST_BOX": str(self.root),
            "RVCE_SHARED": str(self.root / "shared"),
            "NO_COLOR": "1",
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        }

    def write(self, name, content):
        path = self.work / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def describe(self, text):
        return self.write("job.desc", text)

    def start(self, *arguments, **options):
        defaults = {"cwd": self.work, "stdin": subprocess.DEVNULL, "errors": "surrogateescape"}
        defaults |= {"env": self.env, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(["rvce", *map(str, arguments)], **defaults | options)

    def rvce(self, *arguments, code=0, **options):
        """Run a command, and check its exit code unless `code` is None."""
        process = self.start(*arguments, **options)
        out, err = process.communicate(timeout=200)
        assert "Traceback (most" not in (err or out), err
        assert code in (None, process.returncode), f"exit {process.returncode}\n{out}{err}"
        return subprocess.CompletedProcess(arguments, process.returncode, out, err)

    def json(self, *arguments, **options):
        return json.loads(self.rvce(*arguments, "--json", **options).stdout)

    def processes(self):
        return marked_processes(self.mark)

    def close(self):
        kill_marked(self.mark)
        subprocess.run(["chmod", "-R", "u+rwx", self.root], check=False)
        shutil.rmtree(self.root)
