"""A real `rvce ui`, started by a `Box` or a `Rig`, on a port of its own choosing."""

import re
import subprocess
import tempfile
from pathlib import Path

import httpx

from tests.support import wait_until


class Ui:
    """`place` has `work` and `env`. `link` is the address that signs a browser in."""

    def __init__(self, place, *options):
        self._place = place
        descriptor, self._said = tempfile.mkstemp(dir=place.root)
        with open(descriptor, "w") as said:
            self.process = subprocess.Popen(
                ["rvce", "ui", "--port", "0", *(options or ["--no-browser"])],
                cwd=place.work, env=place.env, stdin=subprocess.DEVNULL, stdout=said, stderr=said,
            )  # fmt: skip
        wait_until(lambda: "#token=" in self.said or self.process.poll() is not None)
        found = re.search(r"(http://\S+)/#token=(\S+)", self.said)
        assert found, self.said
        self.link, self.url, self.secret = found[0], found[1], found[2]
        self._clients = []
        self.owner = self.client(self.secret)

    @property
    def said(self):
        return Path(self._said).read_text()

    def client(self, secret=None):
        headers = {"Authorization": f"Bearer {secret}"} if secret else {}
        client = httpx.Client(base_url=self.url, headers=headers, timeout=120, trust_env=False)
        self._clients.append(client)
        return client

    def token(self, role, name):
        command = ["rvce", "token", "create", "--role", role, "--name", name]
        made = subprocess.run(
            command, cwd=self._place.work, env=self._place.env, capture_output=True, check=True
        )
        return made.stdout.decode().strip()

    def submit(self, description, **more):
        reply = self.owner.post("/jobs", json={"description": description, **more})
        assert reply.status_code == 201, reply.text
        return reply.json()["id"]

    def await_state(self, id, *states):
        def reached():
            job = self.owner.get(f"/jobs/{id}").json()
            return job["state"] in states and job

        return wait_until(reached, 120)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for client in self._clients:
            client.close()
        self.process.terminate()
        self.process.wait(60)
        assert "Traceback" not in self.said, self.said
