"""`--verbose` and `RVCE_LOG`: one log from the command, the keeper and the agent."""

import os
import re
import signal
import sys

from tests.link.test_logins import PASSWORDS
from tests.support import wait_until

JOB = "[send]\ndata\n[env]\nAPI_TOKEN = hunter2\n[run]\nseq 5000 > out\n[fetch]\nout\n"


def describe_job(site):
    (site.work / "data").write_text("a line\n" * 1000)
    with (site.work / "job.desc").open("a") as file:
        file.write(JOB)


def test_it_tells_of_the_login_the_messages_and_the_codecs(site):
    describe_job(site)
    log = site.rvce("--verbose run").err
    for line in (
        r"rvce.keeper: .*logged in as",
        r"rvce.core.wire.channel: sent RunRequest",
        r"rvce.core.wire.channel: received Finished",
        r"rvce.core.sync.packs: \w+ level \d+ for 7000 B",
        r"rvce.agent: rvce.core.sync.packs: \w+ level",
        r"round trip",
    ):
        assert re.search(line, log), log
    assert "hunter2" not in log


def test_without_it_nothing_is_printed_or_sent_even_by_the_same_agent(site):
    describe_job(site)
    site.rvce("run")
    before = site.rvce("run").bytes
    site.rvce("--verbose run")
    after = site.rvce("run")
    assert "rvce.core" not in after.err
    assert after.bytes < before + 100


def test_the_file_is_private_is_added_to_and_holds_no_password(either):
    either.ask_for_secrets(PASSWORDS, "opensesame")
    path = either.root / "debug.log"
    either.env["RVCE_LOG"] = str(path)
    assert "rvce.keeper" not in either.at_terminal(("password", "opensesame"))
    either.rvce()
    assert path.read_text().count("sent ListJobs") >= 2
    assert path.stat().st_mode & 0o777 == 0o600
    for log in (path, *either.root.glob("tmp/rvce-*/log-*")):
        assert "connecting to far" in log.read_text()
        assert "opensesame" not in log.read_text()


def test_a_file_that_cannot_be_written_is_named(site):
    site.env["RVCE_LOG"] = str(site.root / "absent" / "log")
    assert "RVCE_LOG" in site.rvce(code=2).err


def test_the_python_api_writes_it_too(site):
    site.env["RVCE_LOG"] = str(site.root / "debug.log")
    assert site.measure(f"{sys.executable} -c 'import rvce; rvce.connect().jobs()'").code == 0
    assert "sent ListJobs" in (site.root / "debug.log").read_text()


def test_a_reconnection_is_logged(site):
    site.describe(retry_for="1m")
    with (site.work / "job.desc").open("a") as file:
        file.write("[run]\ntouch ~/up; until [ -e ~/gate ]; do sleep 0.05; done\n")
    run = site.start("rvce --verbose run")
    wait_until((site.far_home / "up").exists)
    site.link.cut()
    (site.far_home / "gate").touch()
    assert re.search(r"rvce.client.remote.session: far: .*; reconnecting", run.communicate()[1])
    assert run.returncode == 0


def test_what_a_keeper_saw_outlasts_it(site):
    site.rvce()
    (keeper,) = site.keepers()
    os.kill(keeper, signal.SIGKILL)
    named = re.search(r"earlier lines are in (\S+)", site.rvce("--verbose status").err)
    with open(named[1]) as log:
        assert log.read().count("logged in as") == 2


def test_a_log_in_the_project_is_not_sent(site):
    with (site.work / "job.desc").open("a") as file:
        file.write("[send]\n.\n")
    site.env["RVCE_LOG"] = "debug.log"
    site.rvce("--verbose sync 2> said.log")
    (sent,) = site.far_home.rglob("job.desc")
    assert {path.name for path in sent.parent.iterdir()} == {"job.desc", ".rvce"}


def test_a_full_disk_costs_one_warning(site):
    site.env["RVCE_LOG"] = "/dev/full"
    said = site.rvce().err
    assert said.count("the debug log stops here") == 1
    assert "Logging error" not in said


def test_the_file_does_not_turn_on_a_programs_own_log(site):
    site.env["RVCE_LOG"] = str(site.root / "debug.log")
    program = "import logging, rvce; logging.basicConfig(); rvce.connect().jobs()"
    cost = site.measure(f"{sys.executable} -c '{program}'")
    assert (cost.code, cost.err) == (0, "")
