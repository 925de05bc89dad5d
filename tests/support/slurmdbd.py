"""A real slurmdbd over a MariaDB of its own, which Slurm needs for limits and for `-M`."""

import contextlib
import getpass
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

from tests.support import need, wait_until


class Database:
    """`with Database() as database:`, then `Sandbox(database=database, name=...)` for each."""

    def __enter__(self):
        need("slurmdbd", "mariadbd", "mariadb-install-db", "munged")
        with contextlib.ExitStack() as self._stack:
            self.folder = Path(tempfile.mkdtemp(prefix="dbd-", dir="/tmp"))
            self._stack.callback(shutil.rmtree, self.folder)
            self.folder.chmod(0o755)
            self._start_all(self.folder, getpass.getuser())
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _start_all(self, folder, user):
        address = socket.gethostbyname(socket.gethostname())
        self.port, sql_port = _free_port(address), _free_port(address)
        subprocess.run(["mungekey", "--create", f"--keyfile={folder}/munge.key"], check=True)
        files = {"socket": "sock", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        options = [f"--{option}={folder}/munge.{suffix}" for option, suffix in files.items()]
        self._start("munged", "--foreground", f"--origin={address}", *options)

        sql = ["--no-defaults", f"--datadir={folder}/sql", f"--user={user}"]
        sql += ["--innodb-flush-method=nosync", "--innodb-log-file-size=8M"]
        subprocess.run(["mariadb-install-db", *sql], check=True, capture_output=True)
        sql += [f"--socket={folder}/sql.sock", f"--bind-address={address}", f"--port={sql_port}"]
        self._start("mariadbd", *sql, "--skip-grant-tables")
        wait_until(lambda: _listens(address, sql_port))

        settings = {"AuthInfo": f"socket={folder}/munge.sock", "SlurmUser": user}
        settings |= {"DbdHost": "localhost", "DbdAddr": address, "DbdPort": self.port}
        settings |= {"CommunicationParameters": "NoInAddrAny", "PidFile": folder / "dbd.pid"}
        settings |= {"StorageType": "accounting_storage/mysql", "StorageUser": user}
        settings |= {"StorageHost": address, "StoragePort": sql_port}
        conf = folder / "slurmdbd.conf"
        conf.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        conf.chmod(0o600)
        self._start("env", f"SLURM_CONF={folder}/slurm.conf", "slurmdbd", "-D")
        wait_until(lambda: _listens(address, self.port))

    def _start(self, *command):
        with open(self.folder / "log", "a") as log:
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)


def _free_port(address):
    with socket.socket() as probe:
        probe.bind((address, 0))
        return probe.getsockname()[1]


def _listens(address, port):
    with socket.socket() as probe:
        return probe.connect_ex((address, port)) == 0
