"""A box with a back end, and shorthand for submitting jobs to it and looking at them."""

import textwrap

from tests.support import wait_until

#: Shell that waits until the test calls `site.open_gate()`.
GATE = 'until [ -e "$HOME/gate" ]; do sleep 0.05; done'


class Site:
    def __init__(self, box, backend="builtin"):
        self.box, self.backend = box, backend
        self.rvce, self.json, self.workspace = box.rvce, box.json, box.workspace
        self.describe("")

    def describe(self, text):
        text = textwrap.dedent(text).replace("GATE", GATE)
        self.box.describe(f"[remote]\nbackend = {self.backend}\n{text}")

    def run(self, text, *arguments, **options):
        self.describe(text)
        return self.rvce("run", *arguments, **options)

    def submit(self, text):
        return self.run(text, "--detach").stdout.strip()

    def start(self, text):
        """Submit a job that makes `$HOME/up` once it is under way, and wait for that."""
        id = self.submit(text)
        self.await_file("up")
        (self.box.home / "up").unlink()
        return id

    def job(self, id):
        (job,) = self.json("status", id)
        return job

    def steps(self, id):
        return {step["name"]: step["state"] for step in self.job(id)["steps"][1:]}

    def until(self, id, **fields):
        def reached():
            job = self.job(id)
            return job if all(job[key] == value for key, value in fields.items()) else None

        return wait_until(reached)

    def open_gate(self):
        (self.box.home / "gate").touch()

    def await_file(self, name):
        wait_until((self.box.home / name).exists)
        return self.box.home / name

    def alive(self, word):
        """The pids of the processes that have `word` in their command line."""
        return [pid for pid, command in self.box.processes().items() if word in command]

    def give_cpus(self, count):
        """Let the builtin queue hand out more CPUs than the machine may have."""
        if self.backend == "builtin":
            self.rvce("queue", "apply", self.box.write("q.yaml", f"resources: {{cpus: {count}}}"))
