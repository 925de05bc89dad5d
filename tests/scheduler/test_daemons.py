"""The scheduler and the launcher: killed, stopped, doubled, idle, and of other versions."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import rvce
import rvce_server
from rvce.core.errors import FormatError
from rvce.core.storage import journal
from rvce_server.backends.builtin.scheduler.daemon import PROGRAMS, Daemon
from rvce_server.backends.builtin.scheduler.protocol import Ask, SchedulerSocket, View
from rvce_server.store.events import Controlled
from rvce_server.store.store import Store
from tests.support import kill_marked, need, skip, wait_until


def daemon(site, name):
    return Daemon(site.box.home / ".rvce", name)


def kill(site, name):
    """Returns once another has taken its place. No client is run."""
    victim = wait_until(daemon(site, name).find)
    os.kill(victim.process.pid, signal.SIGKILL)
    wait_until(lambda: daemon(site, name).find() not in (None, victim))


def test_kill_9_with_100_jobs_in_flight_loses_none_and_repeats_none(site):
    site.apply("resources: {cpus: 8}")
    run = f"echo $RVCE_JOB_ID >> began; {site.GATE}; echo $RVCE_JOB_ID >> ended"
    site.submit_many(100, run)
    wait_until(lambda: len(site.lines("began")) == 8)
    kill(site, "scheduler")
    kill(site, "launcher")
    site.release(1)
    wait_until(lambda: "9" in site.lines("began"))
    site.until("10", "queued", "needs 1 CPU")
    assert len(site.lines("began")) == 9, "the new scheduler must count what was running"
    site.release()
    for done, name in ((15, "scheduler"), (30, "launcher"), (45, "scheduler"), (60, "launcher")):
        wait_until(lambda done=done: len(site.lines("ended")) >= done)
        kill(site, name)
    wait_until(lambda: len(site.lines("ended")) == 100)
    site.rvce("wait", *range(1, 101))
    assert sorted(map(int, site.lines("began"))) == list(range(1, 101))
    assert {job["attempt"] for job in site.json("status", "--all")} == {1}
    site.rvce("audit", "--verify")


def test_a_new_launcher_knows_which_gpu_is_taken(site):
    site.apply("resources: {cpus: 4, gpus: 2}")
    run = f"echo $CUDA_VISIBLE_DEVICES >> gpus; {site.GATE}"
    site.until(site.submit("gpus = 1", run), "running")
    kill(site, "launcher")
    site.submit("gpus = 1", run)
    assert sorted(wait_until(lambda: site.lines("gpus")[1:] and site.lines("gpus"))) == ["0", "1"]


def test_a_killed_runner_is_retried_with_no_client(site):
    site.submit("retries = 1", f'echo $PPID >> runners; [ "$RVCE_ATTEMPT" = 2 ] || {site.GATE}')
    os.kill(int(wait_until(lambda: site.lines("runners"))[0]), signal.SIGKILL)
    wait_until(lambda: len(site.lines("runners")) == 2)
    assert site.until("1", "success")["attempt"] == 2


def test_after_everything_is_killed_a_status_starts_the_queue_again(site):
    site.apply("resources: {cpus: 1}")
    site.until(site.submit("", site.GATE), "running")
    site.submit()
    kill_marked(site.box.mark)
    site.until("1", "failed", "lost")
    site.until("2", "success")


def test_a_release_that_the_launcher_was_never_told_of_is_found(site):
    site.submit("hold = yes", "echo ran > mark")
    wait_until(lambda: site.json("server", "status")["waiting"])
    Store(site.box.home / ".rvce").open(1).control(Controlled(verb="release", token="cut-short"))
    wait_until(lambda: site.lines("mark"))


def test_stopping_the_server_spares_running_jobs_and_keeps_waiting_ones(site):
    assert site.json("server", "status")["state"] == "idle"
    site.apply("resources: {cpus: 1}")
    site.until(site.submit("", site.GATE), "running")
    site.submit()
    stopped = site.json("server", "stop")
    assert [stopped[key] for key in ("state", "pid", "running", "waiting")] == [
        "stopped",
        None,
        1,
        1,
    ]
    site.release()
    site.rvce("wait", 1)
    site.until("2", "queued", "the scheduler is stopped")
    assert "running, as process" in site.rvce("server", "start").stdout
    site.rvce("wait", 2)


def test_a_stopped_server_is_started_by_a_new_job_but_not_by_a_build_that_ends(site):
    site.until(site.submit(f"[build]\n{site.GATE}"), "building")
    site.rvce("server", "stop")
    site.release()
    wait_until(lambda: list(site.box.home.glob(".rvce/jobs/1/build-1/exit")))
    wait_until(
        lambda: not any(PROGRAMS["launcher"] in c for c in site.box.processes().values()), 20
    )
    site.until("1", "queued", "the scheduler is stopped")
    site.rvce("wait", site.submit(), 1)


def test_both_leave_when_idle_and_leave_no_socket(site):
    hurried = (
        "from rvce_server.jobs import launcher_main as l; import functools; "
        "l.Launcher.serve = functools.partialmethod(l.Launcher.serve, leave_after=0.2); l.main()"
    )
    subprocess.run([sys.executable, "-c", hurried], env=site.box.env, check=True, timeout=60)
    folder = Path(daemon(site, "scheduler").find().socket).parent
    assert folder.stat().st_mode & 0o777 == 0o700
    wait_until(lambda: not site.box.processes())
    assert not folder.exists()


def test_twins_leave_and_a_removed_socket_is_replaced(site):
    first = site.json("server", "start")
    for name in ("scheduler", "launcher"):
        twin = f"from {PROGRAMS[name]} import main; main()"
        subprocess.run([sys.executable, "-c", twin], env=site.box.env, check=True, timeout=60)
    assert site.json("server", "status") == first
    shutil.rmtree(Path(daemon(site, "scheduler").find().socket).parent)
    wait_until(lambda: site.json("server", "status")["pid"] not in (None, first["pid"]))
    site.rvce("run")


def test_a_newer_major_version_is_refused_and_unknown_messages_are_passed_over(site):
    site.rvce("server", "start")
    address = daemon(site, "scheduler").find()
    newer, odd = (SchedulerSocket.to(address.socket, site.box.home) for _ in range(2))
    newer.unsent[:] = b"rvce-journal 2\n"
    with pytest.raises(FormatError, match="newer rvce"):
        newer.call(Ask(), View)
    odd.unsent += b"junk\n" + journal.encode(address)
    assert odd.call(Ask(), View).pid == address.process.pid


def test_a_job_runs_with_the_agent_that_submitted_it(site):
    site.rvce("run")
    other = site.box.root / "other-version"
    for package in (rvce, rvce_server):
        shutil.copytree(Path(package.__file__).parent, other / package.__name__)
    before = site.json("server", "status")
    site.box.env["PYTHONPATH"] = str(other)
    site.submit_many(1, "tr '\\0' ' ' < /proc/$PPID/cmdline")
    del site.box.env["PYTHONPATH"]
    site.rvce("wait", 2)
    assert str(other) in site.rvce("logs", 2).stdout
    assert site.json("server", "status") == before


def test_another_login_node_controls_a_job_but_starts_no_scheduler(site):
    need("unshare", "hostname")
    if subprocess.run(["unshare", "--uts", "true"], capture_output=True).returncode:
        skip("needs root, to give a command another host name")

    def elsewhere(*arguments):
        command = ["unshare", "--uts", "sh", "-c", 'hostname other && exec rvce "$@"', "sh"]
        options = {"env": site.box.env, "cwd": site.box.work, "text": True, "timeout": 100}
        return subprocess.check_output([*command, *arguments], **options)

    site.rvce("queue", "stop", "default")
    site.submit()
    site.rvce("disconnect")
    assert f"waits on {socket.gethostname()}" in elsewhere("status", "1")
    elsewhere("job", "start", "1")
    elsewhere("wait", "1")
    assert os.listdir(site.box.home / ".rvce/builtin/hosts") == [socket.gethostname()]


def test_status_says_that_it_waits_for_a_scheduler_that_does_not_answer(site):
    site.submit("[job]\nstart = +1h\n[run]\ntrue")
    scheduler = wait_until(daemon(site, "scheduler").find).process.pid
    os.kill(scheduler, signal.SIGSTOP)
    said = site.rvce("status")
    os.kill(scheduler, signal.SIGCONT)
    assert "waiting for the builtin queue's scheduler to answer" in said.stderr
    assert "the scheduler does not answer" in said.stdout
