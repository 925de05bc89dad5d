"""A real Slurm cluster on loopback, started by the `slurm-sandbox` script beside this file."""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

from tests.support import need, skip, wait_until

SCRIPT = Path(__file__).with_name("slurm-sandbox")


class Sandbox:
    """`with Sandbox(nodes=3) as slurm:`, then lay `slurm.env` over the environment of its users.

    Nodes are n1, n2...; each has 4 CPUs and 4000 MB. `conf` holds further lines of slurm.conf.
    With a `database`, the cluster joins it as `name`.
    """

    def __init__(self, nodes=5, conf="", requeue_wait=120, gpus="", database=None, name=""):
        need("slurmctld", "slurmd", "sbatch", "munged")
        if not _host_name_is_loopback():
            skip(f"Slurm needs the line `127.0.0.1 {socket.gethostname()}` first in /etc/hosts")
        self._nodes, self._dead = nodes, set()
        self._settings = {
            "SLURM_SANDBOX_CONF": conf,
            "SLURM_SANDBOX_REQUEUE_WAIT": str(requeue_wait),
            "SLURM_SANDBOX_GPUS": str(gpus),
            "SLURM_SANDBOX_DATABASE": f"{database.port} {database.folder}" if database else "",
            "SLURM_SANDBOX_NAME": name,
        }

    def __enter__(self):
        # Short, because it holds sockets; and searchable by everyone, or munged refuses it.
        self.folder = Path(tempfile.mkdtemp(prefix="slurm-", dir="/tmp"))
        self.folder.chmod(0o755)
        self.env = {"SLURM_CONF": str(self.folder / "slurm.conf")}
        self._script("up", self._nodes)
        return self

    def __exit__(self, *_):
        self._script("down")
        shutil.rmtree(self.folder)

    def run(self, *command, check=True):
        """What one of Slurm's own commands prints."""
        env = os.environ | self.env
        done = subprocess.run(command, env=env, capture_output=True, text=True, cwd=self.folder)
        assert not (check and done.returncode), done.stderr
        return done.stdout

    def kill_node(self, name, *, tell=False):
        """Crash a node and all that runs on it. With `tell`, Slurm need not find out by itself."""
        self._dead.add(name)
        self._script("kill-node", name.removeprefix("n"))
        if tell:
            self.run("scontrol", "update", f"node={name}", "state=down", "reason=crashed")

    def start_node(self, name, within=()):
        """`within` is a command that runs its arguments, as in a namespace."""
        self._dead.discard(name)
        self._script("start-node", name.removeprefix("n"), within=within)

    def reset(self):
        """Leave no job, and every node idle."""
        self.run("scancel", "--partition=main")
        for name in sorted(self._dead):
            self.start_node(name)
        wait_until(lambda: not self.run("squeue", "--noheader"))
        wait_until(lambda: self.run("sinfo", "--noheader", "--format=%t").split() == ["idle"])

    def _script(self, verb, *arguments, within=()):
        env = os.environ | self._settings
        # The daemons keep what they inherit, so a pipe here would never close.
        with tempfile.TemporaryFile("w+") as output:
            command = [*within, SCRIPT, verb, self.folder, *map(str, arguments)]
            code = subprocess.call(command, env=env, stdout=output, stderr=output)
            output.seek(0)
            assert code == 0, output.read()


def _host_name_is_loopback():
    try:
        return socket.gethostbyname(socket.gethostname()).startswith("127.")
    except OSError:
        return False
