"""One queue for several real uids. They have no accounts, so each goes by its number.

Each far end is the shipped agent under the system's Python, reached through `setpriv`.
"""

import os
import re
import signal
from pathlib import Path

import pytest

from tests.support import need, skip, wait_until

OWNER, ADMIN, ANN, BOB, VIEWER = range(61001, 61006)
QUEUES = f"""
resources: {{cpus: 2, licenses: {{tool: 1}}}}
queues: {{team: {{max-time: 1h}}}}
roles: {{{ADMIN}: admin, {VIEWER}: viewer}}
"""
MANUAL = Path(__file__).parents[2] / "docs" / "sharing.md"
GATE = "until [ -e open ]; do sleep 0.05; done"


class Account:
    def __init__(self, box, uid):
        self.box, self.home, self.project = box, box.root / f"u{uid}", box.work / str(uid)
        self.project.mkdir()
        self.home.mkdir(mode=0o700)
        os.chown(self.home, uid, uid)
        become = f"{need('setpriv')} --reuid {uid} --regid {uid} --clear-groups"
        places = f"HOME={self.home} TMPDIR={self.home} RVCE_SHARED={box.root}/public/rvce"
        self.remote = (
            f"[remote]\nhost = u{uid}\ntransport = command\npython = {need('/usr/bin/python3')}\n"
            f"command = {become} env -C / {places} PATH=/usr/bin:/bin\n"
            "dir = work\nbackend = builtin\n"
        )
        (self.project / "job.desc").write_text(self.remote)

    def rvce(self, *arguments, **options):
        return self.box.rvce(*arguments, cwd=self.project, **options)

    def json(self, *arguments):
        return self.box.json(*arguments, cwd=self.project)

    def submit(self, settings, run, **options):
        (self.project / "job.desc").write_text(f"{self.remote}[job]\n{settings}\n[run]\n{run}\n")
        return self.rvce("run", "--detach", **options)

    def until(self, id, state, reason=""):
        def reached():
            job = self.json("status", id)[0]
            return job["state"] == state and reason in (job["reason"] or "") and job

        return wait_until(reached)

    def release(self):
        (self.home / "work" / "open").touch()


def unit_command(key):
    """As the manual's systemd unit has it; the account's description stands for `--host local`."""
    return re.search(rf"{key}=\S+ (.*) --host local", MANUAL.read_text())[1].split()


@pytest.fixture
def owner(box):
    if os.getuid():
        skip("needs root, to act as other users")
    box.root.chmod(0o755)
    (box.root / "public").mkdir()
    (box.root / "public").chmod(0o1777)
    owner = Account(box, OWNER)
    owner.rvce("queue", "apply", box.write("queues.yaml", QUEUES))
    owner.rvce(*unit_command("ExecStart"))
    return owner


def test_users_share_limits_and_only_an_admin_controls_anothers_job(box, owner):
    ann, bob, admin, viewer = (Account(box, uid) for uid in (ANN, BOB, ADMIN, VIEWER))
    hers = f"{ANN}/1"
    ann.submit("name = first\nlicenses = tool\n[env]\nPLAN = private-plan", f"id -u; {GATE}")
    assert ann.until("1", "running")["queue"] == "team"
    bob.submit("licenses = tool", "id -u")
    bob.until("1", "queued", f"needs 1 tool licence; job {hers} holds it")
    assert "queue team allows 1h" in bob.submit("time = 2h", "true", code=2).stderr

    seen = bob.rvce("status", "--json").stdout
    assert f'"{hers}"' in seen and '"first"' in seen and "private-plan" not in seen
    assert "only an admin may control" in bob.rvce("cancel", hers, code=125).stderr
    assert "only an admin may change" in bob.rvce("queue", "stop", "team", code=125).stderr
    assert "only an admin may put" in bob.rvce("job", "start", 1, code=125).stderr
    assert "only they can stop it" in bob.rvce("server", "stop", code=125).stderr
    assert "only they can share" in bob.rvce("server", "start", "--shared", code=125).stderr
    assert "only view" in viewer.submit("", "true", code=125).stderr
    assert {job["user"] for job in viewer.json("status")} == {str(ANN), str(BOB)}
    for command in (("logs", hers), ("job", "history", hers), ("exec", hers, "--", "env")):
        assert "another user's" in admin.rvce(*command, code=125).stderr
    assert (ann.home / ".rvce/jobs").stat().st_mode & 0o077 == 0

    admin.rvce("job", "start", f"{BOB}/1")
    admin.rvce("cancel", hers, "--reason", "needed by bob")
    ann.until("1", "cancelled", f"cancelled by {ADMIN}: needed by bob")
    assert [entry["actor"] for entry in ann.json("audit", "--action", "cancel")] == [str(ADMIN)]
    bob.rvce("wait", 1)
    assert [user.rvce("logs", 1).stdout for user in (ann, bob)] == [f"{ANN}\n", f"{BOB}\n"]
    admin.rvce("queue", "disable", "team")
    assert owner.json("audit", "team")[0]["actor"] == str(ADMIN)


def test_users_take_turns(box, owner):
    ann, bob = Account(box, ANN), Account(box, BOB)
    owner.rvce("queue", "stop", "team")
    for user in (ann, bob):
        user.submit("array = 1-3\ncpus = 2", "true")
        user.until("1", "queued", "queue team is stopped")
    owner.rvce("queue", "start", "team")
    starts = []
    for user in (ann, bob):
        user.rvce("wait", 1)
        starts += [(task["started"], task["user"]) for task in user.json("status", 1)[0]["tasks"]]
    assert [int(uid) for _, uid in sorted(starts)] == [ANN, BOB] * 3


def test_a_restarted_scheduler_hears_what_runs_before_it_grants(box, owner):
    ann, bob = Account(box, ANN), Account(box, BOB)
    ann.submit("licenses = tool", GATE)
    ann.until("1", "running")
    bob.submit("licenses = tool", "true")
    slow = ann.json("server", "status")
    os.kill(slow["launcher_pid"], signal.SIGSTOP)
    os.kill(slow["pid"], signal.SIGKILL)
    bob.until("1", "queued", "waits to hear what is running")
    os.kill(slow["launcher_pid"], signal.SIGCONT)
    bob.until("1", "queued", f"job {ANN}/1 holds it")

    owner.rvce(*unit_command("ExecStop"))
    bob.until("1", "queued", "shared scheduler is not running")
    owner.rvce(*unit_command("ExecStart"))
    bob.until("1", "queued", f"job {ANN}/1 holds it")
    ann.release()
    bob.rvce("wait", 1)
    assert ann.until("1", "success")["attempt"] == 1
