"""`rvce status --all-hosts`. Each far end is a home of its own, behind a command or a real sshd."""

import json
import subprocess
import sys

import pytest

from tests.support.rig import HOST
from tests.support.site import GATE

REACH = """#!/bin/sh
[ ! -e down ] || exit 255
[ ! -e silent ] || exec cat >/dev/null
HOME={home} exec "$@"
"""


def submit(box, project, host, home, run="true"):
    """From a project of its own, whose command is relative to it."""
    (box.root / home).mkdir(exist_ok=True)
    box.write(f"{project}/{project}.sh", REACH.format(home=box.root / home)).chmod(0o755)
    remote = f"host = {host}\ncommand = ./{project}.sh\nbackend = builtin\nkeep-link = no\n"
    box.write(f"{project}/job.desc", f"[remote]\n{remote}python = {sys.executable}\n[run]\n{run}")
    box.rvce("run", *["--detach"] * (run != "true"), cwd=box.work / project)


def listed(box, *options, code=0):
    found = box.json("status", "--all-hosts", *options, code=code)
    return {job["id"]: (job["state"], job["stale"]) for job in found["jobs"]}, found["hosts"]


def test_every_host_is_listed_from_anywhere_and_its_ids_work_there(box):
    assert "no host has been used" in box.rvce("status", "--all-hosts").stderr
    submit(box, "mesh", "big", "one", f"echo meshing; {GATE}")
    submit(box, "plot", "small", "two")
    (box.work / "mesh/down").touch()
    jobs, hosts = listed(box, code=75)  # only its own folder has heard of it so far
    assert jobs == {"big:1": ("created", True), "small:1": ("success", False)}
    assert [(it["host"], it["reached"]) for it in hosts] == [("big", False), ("small", True)]
    (box.work / "mesh/down").unlink()
    box.rvce("cancel", "big:1")
    assert "job big:1 cancelled" in box.rvce("wait", "big:1", code=125).stderr
    assert listed(box, "--state", "cancelled")[0] == {"big:1": ("cancelled", False)}
    assert not (box.work / ".rvce").exists()

    (box.work / "mesh/silent").touch()
    shown = box.rvce("status", "--all-hosts", "--timeout", "1s", "--name", "mesh", code=75)
    assert "big:1" in shown.stdout and "cancelled" in shown.stdout and " ago" in shown.stdout
    assert "big is out of reach: no answer for 1" in shown.stderr
    box.rvce("disconnect", "--forget", "--host", "big")
    assert "remembered: small" in box.rvce("disconnect", "--forget", "--host", "x", code=2).stderr

    submit(box, "alias", "tiny", "two")
    assert list(listed(box)[0]) == ["tiny:1", "tiny:2"]
    program = (
        "import json, rvce; rvce.forget_host('small'); (it,) = rvce.all_hosts(limit=1)\n"
        "print(json.dumps([it.host, it.error, it.remote.job(it.jobs[0].id).status().name]))"
    )
    said = subprocess.check_output([sys.executable, "-c", program], env=box.env, cwd=box.work)
    assert json.loads(said) == ["tiny", None, "alias"]

    submit(box, "twin", "tiny", "one", "echo twin")
    (id,) = listed(box, "--name", "twin")[0]
    assert box.rvce("logs", id, "--follow").stdout == "twin\n"
    assert "with its @" in box.rvce("cancel", "tiny:2", code=2).stderr


@pytest.mark.parametrize("options", [["1"], ["--watch"], ["--host", "local"]])
def test_it_goes_with_no_other_choice_of_host(box, options):
    assert "--all-hosts" in box.rvce("status", "--all-hosts", *options, code=2).stderr


def test_passwords_are_asked_for_in_turn_and_never_guessed(site):
    site.ssh_config.write_text(site.ssh_config.read_text().replace(f"Host {HOST}", "Host one two"))
    for host in ("one", "two"):
        site.describe(host=host, keep_link="no", retry_for="10m")
        site.rvce()
    only = "PubkeyAuthentication no\nPasswordAuthentication yes\nKbdInteractiveAuthentication no"
    attempts = site.ask_for_secrets(only, "first", "second")
    assert site.rvce("status --all-hosts", code=77).connections == 2
    assert attempts.read_text() == ""
    dialogue = [("password", "first"), ("password", "second")]
    assert "no jobs" in site.at_terminal(*dialogue, options=["--all-hosts"])
    assert attempts.read_text().split() == ["[first]", "[second]"]
