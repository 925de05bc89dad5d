"""Random campaigns, from two folders to two hosts, each behind a real sshd.

Each job notes a digest of its inputs. Every job must see its own files, and every local result must
be its own job's. RVCE_TEST_CAMPAIGNS sets how many are played.
"""

import hashlib
import itertools
import os
import re
from dataclasses import dataclass, field

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from hypothesis.stateful import run_state_machine_as_test as play

from tests.support.campaign import Campaign

JOB = """retry-for = 0s
[params]
tag = none
[send]
in
[build]
cat in/* > built
[run]
while [ -e {root}/shut ]; do sleep 0.05; done
cat in/* | cmp - built
echo $tag $RVCE_ATTEMPT $(sha256sum < built) | tee out >> {root}/ledger
[fetch]
out
"""
FOLDERS = st.sampled_from([".", "../b"])
HOSTS = st.sampled_from(["far", "other"])
PICK = st.integers(0, 3)


@dataclass
class Job:
    tag: str
    folder: str
    host: str
    frozen: bool
    inputs: dict[int, set[str]] = field(default_factory=dict)  # those allowed, by attempt
    id: str = ""
    may_be_cancelled: bool = False


class Campaigns(RuleBasedStateMachine):
    checked = 0

    def __init__(self):
        super().__init__()
        self.p = Campaign()
        self.hosts = {"far": self.p, "other": self.p.second_host()}
        hosts = "hosts: {other: {backend: builtin, retry-for: 0s}}"
        self.p.write("../near/.config/rvce/config.yaml", hosts)
        self.jobs, self.owners, self.edits = {}, {}, itertools.count()
        for folder in (".", "../b"):
            self.p.describe(JOB.format(root=self.p.root), folder, f"w{len(folder)}")
            self.edit(folder, "a")
            self.edit(folder, "b")

    def teardown(self):
        try:
            for folder in (".", "../b"):
                self.resume(folder)
            self.every_job_saw_its_own_files()
            self.every_result_is_its_own_jobs()
        finally:
            self.p.__exit__()

    def digest(self, folder):
        files = sorted((self.p.work / folder / "in").iterdir())
        return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()

    def named(self):
        """The jobs that an id still means, in the folder that submitted them. Newest first."""
        latest = {(job.folder, job.host, job.id): job for job in self.jobs.values() if job.id}
        return list(latest.values())[::-1]

    def pick(self, place):
        return self.named()[place % len(self.named())]

    def rvce(self, arguments, folder):
        done = self.p.rvce(arguments, None, folder)
        assert done.code in (0, 2, 75, 125), done.err
        return done

    def new_job(self, folder, host, frozen):
        job = Job(f"t{len(self.jobs)}", folder, host, frozen, {1: {self.digest(folder)}})
        self.jobs[job.tag] = job
        where = "--local" if host == "local" else f"--host {host}"
        return job, f"run {where} --set tag={job.tag}"

    @rule(folder=FOLDERS, name=st.sampled_from("ab"))
    def edit(self, folder, name):
        self.p.write(f"{folder}/in/{name}", f"{folder} {next(self.edits)}\n")

    @rule(folder=FOLDERS, host=HOSTS, how=st.sampled_from(["", "--snapshot", "--replace"]))
    def submit(self, folder, host, how):
        self.edit(folder, "a")
        job, command = self.new_job(folder, host, how == "--snapshot")
        for other in self.jobs.values():
            other.may_be_cancelled |= how == "--replace" and (other.folder, other.host) == (
                folder,
                host,
            )
        job.may_be_cancelled = False
        done = self.rvce(f"{command} --detach {how}", folder)
        assert how != "--snapshot" or done.code in (0, 75), done.err
        job.id = done.out.strip()

    @rule(folder=FOLDERS, snapshot=st.booleans())
    def rehearse(self, folder, snapshot):
        job, command = self.new_job(folder, "local", snapshot)
        job.id = self.rvce(f"{command} --detach {'--snapshot' * snapshot}", folder).out.strip()

    @rule(folder=FOLDERS, host=HOSTS, how=st.sampled_from(["", "--snapshot", "--later"]))
    def submit_across_a_cut(self, folder, host, how):
        self.edit(folder, "a")
        _, command = self.new_job(folder, host, bool(how))
        with self.hosts[host].link_down():
            assert self.rvce(f"{command} {how}", folder).code == (0 if how == "--later" else 75)

    @rule(shut=st.booleans())
    def set_the_gate(self, shut):
        gate = self.p.root / "shut"
        gate.touch() if shut else gate.unlink(missing_ok=True)

    @rule(folder=FOLDERS)
    def resume(self, folder):
        self.set_the_gate(False)
        for job in self.jobs.values():
            if job.folder == folder and not job.frozen and not job.id:
                job.inputs[1].add(self.digest(folder))
            for attempt in job.inputs if job.folder == folder and job.id else ():
                job.inputs[attempt] |= (
                    {self.digest(folder)} if "pending" in job.inputs[attempt] else set()
                )
        done = self.rvce("resume", folder)
        numbered = re.findall(r"job (?:(\w+):)?(\d+) (?:success|is submitted)", done.err)
        for host, id in numbered:  # a number that a resume gave out is no longer an older job's
            status = self.p.rvce(f"status {host or 'far'}:{id} --json", None, folder)
            if tag := re.search(r'"tag": "(t\d+)"', status.out):
                self.jobs[tag[1]] = self.jobs.pop(tag[1])
                self.jobs[tag[1]].id = id

    @precondition(named)
    @rule(place=PICK, same=st.booleans())
    def rerun(self, place, same):
        job = self.pick(place)
        status = self.rvce(f"status {job.host}:{job.id} --json", job.folder)
        if status.code or re.search(r'"ended": null', status.out.partition('"build"')[0]):
            return
        assert f'"tag": "{job.tag}"' in status.out
        attempt = int(re.search(r'"attempt": (\d+)', status.out)[1])
        inputs = job.inputs[attempt] if same else {self.digest(job.folder)}
        done = self.rvce(f"job rerun {job.host}:{job.id} --detach {'--same' * same}", job.folder)
        if done.code in (0, 75):
            job.inputs[attempt + 1] = inputs | ({"pending"} if done.code and not same else set())

    @precondition(named)
    @rule(place=PICK)
    def fetch(self, place):
        job = self.pick(place)
        before = self.rvce(f"status {job.host}:{job.id} --json", job.folder).out
        if '"state": "success"' not in before.partition('"build"')[0]:
            return
        if self.rvce(f"fetch {job.host}:{job.id}", job.folder).code == 0:
            status = self.p.job(f"{job.host}:{job.id}", folder=job.folder)
            out = self.p.work / job.folder / status["results"] / "out"
            assert job.may_be_cancelled or out.read_text().split()[0] == job.tag

    @precondition(named)
    @rule(place=PICK)
    def cancel(self, place):
        job = self.pick(place)
        job.may_be_cancelled = True
        self.rvce(f"cancel {job.host}:{job.id}", job.folder)
        listed = self.rvce(f"status --host {job.host} --state cancelled --json", job.folder).out
        assert all(
            self.jobs[tag].may_be_cancelled for tag in re.findall(r'"tag": "(t\d+)"', listed)
        )

    @precondition(named)
    @rule(host=HOSTS)
    def purge(self, host):
        self.hosts[host].purge()

    @invariant()
    def every_job_saw_its_own_files(self):
        ledger = self.p.root / "ledger"
        lines = (
            [line.split() for line in ledger.read_text().splitlines()] if ledger.exists() else []
        )
        for tag, attempt, digest, _ in lines:
            assert digest in self.jobs[tag].inputs[int(attempt)], f"{tag} ran other files"
        assert len({(tag, attempt) for tag, attempt, *_ in lines}) == len(lines), "a job ran twice"
        Campaigns.checked += len(lines)

    @invariant()
    def every_result_is_its_own_jobs(self):
        for folder in (".", "../b"):
            place = self.p.work / folder
            for path in (*place.glob("out"), *place.glob("results/*/out")):
                job = self.jobs[path.read_text().split()[0]]
                assert job.folder == folder
                if path.parent != place:
                    assert self.owners.setdefault(path, job.tag) == job.tag
                    assert re.fullmatch(
                        rf"({job.host}-)?{job.id or '[0-9]+'}(-\d+)?", path.parent.name
                    )


@pytest.mark.timeout(0 if "RVCE_TEST_CAMPAIGNS" in os.environ else 900)
def test_every_job_has_its_own_files_and_results():
    count = int(os.environ.get("RVCE_TEST_CAMPAIGNS", "2"))
    phases = [Phase.generate]  # a step takes a second, so shrinking would take hours
    play(Campaigns, settings=settings(max_examples=count, stateful_step_count=30, phases=phases))
    assert Campaigns.checked
