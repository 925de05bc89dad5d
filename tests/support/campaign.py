"""A project on a rig, with shorthand for long stories: a second folder, a second host, a purge."""

import contextlib
import json
import shutil

from tests.support import kill_marked, wait_until
from tests.support.rig import Rig

REMOTE = "[remote]\nhost = far\ndir = w\nbackend = builtin\n"
GATE = "until [ -e ~/go ]; do sleep 0.05; done\n"


class Campaign(Rig):
    """`far` is the workspace. A command may start with `cd ../b &&`, for a second folder."""

    def __init__(self):
        super().__init__()
        self.far = self.far_home / "w"
        self._others = contextlib.ExitStack()

    def __exit__(self, *error):
        with self._others:
            super().__exit__(*error)

    def write(self, name, content):
        path = self.work / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def read(self, name):
        return (self.work / name).read_text()

    def describe(self, text, folder=".", dir="w"):
        self.write(f"{folder}/job.desc", REMOTE.replace("dir = w", f"dir = {dir}") + text)

    def rvce(self, arguments, code=0, folder="."):
        cost = self.measure(f"cd {folder} && rvce {arguments}", 200)
        assert "Traceback" not in cost.err, cost.err
        assert "a fault in" not in cost.err, cost.err
        assert code in (None, cost.code), f"rvce {arguments}: exit {cost.code}: {cost.err}"
        return cost

    def json(self, arguments, **options):
        return json.loads(self.rvce(f"{arguments} --json", **options).out)

    def job(self, id, **options):
        return self.json(f"status {id}", **options)[0]

    def submit(self, arguments="", until=None, **options):
        id = self.rvce(f"run --detach {arguments}", **options).out.strip()
        if until:
            wait_until(lambda: self.job(id, **options)["state"] == until)
        return id

    def go(self):
        (self.far_home / "go").touch()

    @contextlib.contextmanager
    def link_down(self):
        self.link.refuse = True
        self.link.cut()
        try:
            yield
        finally:
            self.link.refuse = False

    def purge(self):
        """The site wipes rvce's home, with its jobs and their processes."""
        kill_marked(f"HOME={self.far_home}")
        shutil.rmtree(self.far_home / ".rvce", ignore_errors=True)

    def second_host(self):
        """Another far end, known as `other`."""
        other = self._others.enter_context(Campaign())
        with self.ssh_config.open("a") as config:
            config.write(other.ssh_config.read_text().replace("Host far", "Host other"))
        self.write("../near/.config/rvce/config.yaml", "hosts: {other: {backend: builtin}}")
        return other
