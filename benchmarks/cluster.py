"""Many jobs on a real Slurm cluster, over a link that keeps being cut, with a node that dies.

Nobody tells Slurm of the dead node: it finds out by itself, as it would in earnest.
"""

from __future__ import annotations

import contextlib
import json
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass

from tests.support import wait_until
from tests.support.rig import HOST, Rig
from tests.support.slurm import Sandbox

VICTIM = "n2"
CUT_EVERY = 9_000  # bytes, of which a login takes over half
DESCRIPTION = f"""
[remote]
host = {HOST}
backend = slurm
[params]
n = 0
[job]
name = job-${{n}}
retries = 1
[run]
mkdir -p ran out
echo $SLURMD_NODENAME >> ran/$n
until [ -e go ]; do sleep 1; done
echo $((n * n)) > out/$n
[fetch]
out/${{n}}
"""


@dataclass(frozen=True)
class Outcome:
    succeeded: int
    fetched: int
    on_dead_node: set[int]
    ran_twice: set[int]
    second_attempt: set[int]
    cuts: int
    slowest_news: float
    polls_alone: float  # a second, for one job and one client
    polls_in_crowd: float


class Trial:
    def __init__(self, rig: Rig, slurm: Sandbox) -> None:
        self._rig, self._slurm = rig, slurm
        self._workspace = rig.far_home / "rvce" / "work"
        self._calls = rig.root / "squeue.calls"
        self._calls.touch()
        counter = rig.far_home / "squeue"
        counter.write_text(f'#!/bin/sh\necho >>{self._calls}\nexec {shutil.which("squeue")} "$@"\n')
        counter.chmod(0o755)
        profile = f"export SLURM_CONF={slurm.env['SLURM_CONF']} PATH={rig.far_home}:$PATH\n"
        (rig.far_home / ".profile").write_text(profile)
        (rig.work / "job.desc").write_text(DESCRIPTION)
        self._cuts = 0

    def run(self, jobs: int, window: float, tell_slurm: bool) -> Outcome:
        """Polls are counted over `window` seconds."""
        ids = [self._submit(1)]
        alone = self._poll_rate(ids, window)
        with self._cutting():
            ids += [self._submit(n) for n in range(2, jobs + 1)]
        crowd = self._poll_rate(ids[:5], window)
        slowest = max(self._news(ids[-1], *change) for change in _CHANGES)
        with self._cutting():
            doomed = {n for n, nodes in self._ran().items() if nodes == [VICTIM]}
            self._slurm.kill_node(VICTIM, tell=tell_slurm)
            (self._workspace / "go").touch()
            self._rvce("resume")
        final = json.loads(self._rvce("status --all --json"))
        results = {path.name: path.read_text() for path in (self._rig.work / "out").iterdir()}
        return Outcome(
            succeeded=sum(job["state"] == "success" for job in final),
            fetched=sum(results.get(str(n)) == f"{n * n}\n" for n in range(1, jobs + 1)),
            on_dead_node=doomed,
            ran_twice={n for n, nodes in self._ran().items() if len(nodes) > 1},
            second_attempt={int(job["name"][4:]) for job in final if job["attempt"] > 1},
            cuts=self._cuts,
            slowest_news=slowest,
            polls_alone=alone,
            polls_in_crowd=crowd,
        )

    def _rvce(self, arguments: str) -> str:
        cost = self._rig.measure(f"rvce {arguments}", timeout=250)
        assert cost.code == 0, f"rvce {arguments}: exit {cost.code}\n{cost.err}"
        return cost.out

    def _submit(self, n: int) -> str:
        return self._rvce(f"run --detach --set n={n}").strip()

    def _ran(self) -> dict[int, list[str]]:
        paths = (self._workspace / "ran").iterdir()
        return {int(path.name): path.read_text().split() for path in paths}

    def _poll_rate(self, ids: list[str], window: float) -> float:
        clients = [self._rig.start(f"exec rvce wait {id}") for id in ids]
        before, began = self._calls.stat().st_size, time.monotonic()
        time.sleep(window)
        rate = (self._calls.stat().st_size - before) / (time.monotonic() - began)
        for client in clients:
            assert client.poll() is None, client.communicate()
            client.kill()
            client.communicate()
        return rate

    def _news(self, id: str, verb: str, state: str) -> float:
        """How long a change takes to show, when it is made in Slurm behind rvce's back."""

        def job() -> dict[str, str]:
            return json.loads(self._rvce(f"status {id} --json"))[0]

        slurm_id, polls = job()["backend_id"], self._calls.stat().st_size
        wait_until(lambda: job() and self._calls.stat().st_size > polls)  # the worst moment
        self._slurm.run("scontrol", verb, slurm_id)
        began = time.monotonic()
        wait_until(lambda: job()["state"] == state)
        return time.monotonic() - began

    @contextlib.contextmanager
    def _cutting(self) -> Iterator[None]:
        link = self._rig.link
        link.cut_every, before = CUT_EVERY, link.connections
        try:
            yield
        finally:
            link.cut_every = None
            self._cuts += link.connections - before


_CHANGES = (("hold", "held"), ("release", "queued"))


def main() -> None:
    jobs = 100
    with Sandbox(nodes=5) as slurm, Rig() as rig:
        seen = Trial(rig, slurm).run(jobs, window=9, tell_slurm=False)
    wrong = (seen.ran_twice | seen.second_attempt) ^ seen.on_dead_node
    rows = [
        ("jobs that succeeded", seen.succeeded, jobs),
        ("results fetched and right", seen.fetched, jobs),
        ("reconnections after a cut", seen.cuts, "many"),
        ("jobs on the dead node", len(seen.on_dead_node), "some"),
        ("jobs with a second attempt", len(seen.second_attempt), "those"),
        ("jobs that ran too often or too seldom", len(wrong), 0),
        ("slowest change of state to show", f"{seen.slowest_news:.1f} s", "5 s"),
        ("`squeue` calls a minute, 1 job and 1 client", f"{seen.polls_alone * 60:.0f}", "20"),
        (f"the same, {jobs} jobs and 5 clients", f"{seen.polls_in_crowd * 60:.0f}", "20"),
    ]
    print("| On five Slurm nodes | Measured | Target |\n|---|---|---|")
    for row in rows:
        print("| {} | {} | {} |".format(*row))


if __name__ == "__main__":
    main()
