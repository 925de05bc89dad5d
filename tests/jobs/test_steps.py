"""Steps, `rvce exec`, snapshots and reruns, which are the runner's own work."""

import os
import pty
import signal
import subprocess

from tests.support import wait_until


def test_a_step_is_cancelled_alone_and_what_ignores_term_is_killed(local):
    id = local.start(
        """
        [step stubborn]
        trap '' TERM; touch ~/up; sleep 9301
        [step other] after=none
        GATE
        """
    )
    local.rvce("cancel", f"{id}.2")
    local.rvce("wait", f"{id}.2", code=125)
    assert local.steps(id) == {"stubborn": "cancelled", "other": "running"}
    wait_until(lambda: not local.alive("9301"))
    local.open_gate()
    local.rvce("wait", id, code=125)
    assert local.steps(id)["other"] == "success"


def test_steps_wait_for_the_jobs_cpus_and_have_limits_of_their_own(local):
    local.run(
        """
        [job]
        cpus = 1
        [step a]
        mkdir turn; sleep 0.2; rmdir turn
        [step b] after=none
        mkdir turn; sleep 0.2; rmdir turn
        [step c] time=1s
        sleep 99
        """,
        code=124,
    )
    assert local.steps("1") == {"a": "success", "b": "success", "c": "timeout"}


def test_the_checkpoint_signal_comes_before_the_time_limit(local):
    text = "[job]\ntime = 1h\ncheckpoint = USR1 59m58s\n[run]\ntrap 'echo saved; exit' USR1\nGATE"
    assert local.run(text).stdout == "saved\n"


def test_exec_inside_a_job_needs_only_the_agent(local):
    result = local.run(
        """
        [env]
        PATH = /usr/bin:/bin
        [run]
        mkdir -p sub; cd sub; export HANDED=down
        echo piped | rvce exec --name inner -- sh -c 'cat; echo $RVCE_STEP_ID $HANDED ${PWD##*/}'
        rvce exec --time 0.2s -- sleep 99 || echo "ended $?"
        """
    )
    assert result.stdout == "piped\n1.2 down sub\nended 124\n"
    assert local.steps("1") == {"run": "success", "inner": "success", "sleep": "timeout"}
    assert local.run("[run]\nrvce exec -- printenv RVCE_STEP_ID").stdout == "2.2\n"


def test_a_step_cannot_outgrow_its_job(local):
    id = local.rvce("alloc", "--cpus", 1).stdout.strip()
    assert "the job has 1" in local.rvce("exec", id, "--cpus", 2, "--", "true", code=2).stderr


def test_exec_with_no_job_runs_unqueued_in_the_workspace_with_its_input(local):
    data = os.urandom(3 << 20)
    options = {"stdin": subprocess.PIPE, "errors": None}
    process = local.box.start("exec", "--", "sh", "-c", "pwd >&2; cat; exit 5", **options)
    out, err = process.communicate(data, timeout=60)
    assert (process.returncode, out == data, err.decode()) == (5, True, f"{local.workspace}\n")
    assert local.json("status") == []


def test_exec_outlives_its_agent_and_runs_once(local):
    script = "echo once >> ~/runs; read -r a; echo $a; touch ~/up; read -r b; echo $b"
    process = local.box.start("exec", "--", "sh", "-c", script, stdin=subprocess.PIPE)
    print("before", file=process.stdin, flush=True)
    local.await_file("up")
    (agent,) = local.alive("rvce_server.agent.main")
    os.kill(agent, signal.SIGKILL)
    out, err = process.communicate("after\n", timeout=60)
    assert (process.returncode, out) == (0, "before\nafter\n")
    assert "reconnecting" in err
    assert (local.box.home / "runs").read_text() == "once\n"


def test_an_exec_that_is_given_up_while_its_job_waits_never_runs(local):
    id = local.submit("[job]\nhold = yes\n[run]\nsleep 0.5")
    process = local.box.start("exec", id, "--", "touch", "ran")
    assert "held" in process.stderr.readline()
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=60)
    local.rvce("job", "release", id)
    local.rvce("wait", id)
    assert local.steps(id) == {"run": "success", "touch": "cancelled"}
    assert not (local.workspace / "ran").exists()


def test_interrupting_exec_stops_the_command(local):
    script = "touch ~/up; exec sleep 9302"
    process = local.box.start("exec", "--", "sh", "-c", script)
    local.await_file("up")
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=60)
    assert process.returncode == 130
    assert not local.alive("sleep 9302")


def test_exec_with_a_terminal_takes_keys_as_typed(local):
    id = local.rvce("alloc").stdout.strip()
    near, far = pty.openpty()
    script = "trap 'echo caught; exit 6' INT; tty; read -r word; echo got-$word; read -r word"
    ends = {"stdin": far, "stdout": far, "stderr": far}
    process = local.box.start("exec", id, "--tty", "--", "bash", "-c", script, **ends)
    for awaited, typed in ((b"/dev/pts/", b"hi\r"), (b"got-hi", b"\x03"), (b"caught", b"")):
        seen = b""
        while awaited not in seen:
            seen += os.read(near, 1024)
        os.write(near, typed)
    assert process.wait(timeout=60) == 6
    os.close(near)
    os.close(far)


def test_a_snapshot_is_taken_after_the_build_links_what_is_shared_and_leaves_out_results(local):
    for name in ("data/big", "out/stale"):
        (local.workspace / name).parent.mkdir(parents=True)
        (local.workspace / name).write_text("old")
    (local.workspace.parent / "beside").touch()
    (local.workspace / "outward").symlink_to("../beside")
    local.box.write("source", "one")
    text = """
        [send]
        source
        [job]
        snapshot = yes
        share = data
        [build]
        cp source built
        [run]
        touch ~/up; GATE; test -L data; test ! -e out/stale
        cat built data/big outward > out/answer
        [fetch]
        out
        """
    first = local.start(text)
    local.box.write("source", "two")
    second = local.submit(text)
    local.open_gate()
    local.rvce("resume")
    answers = [(local.box.work / f"results/{id}/out/answer").read_text() for id in (first, second)]
    assert answers == ["oneold", "twoold"]
    local.rvce("job", "remove", first)
    assert os.listdir(local.workspace / ".rvce/runs") == [second]
    assert (local.workspace / "data/big").exists()


def test_a_rerun_from_a_step_keeps_what_came_before_and_same_keeps_the_description(local):
    text = "[job]\nsnapshot = yes\n[step place]\necho placed | tee p\n[step route]\ncat p; {}"
    local.run(text.format("exit 3"), code=3)
    local.describe(text.format("echo mended"))
    assert "place, route" in local.rvce("job", "rerun", "1", "--from-step", "x", code=2).stderr
    assert local.rvce("job", "rerun", "1", "--same", code=3).stdout == "placed\nplaced\n"
    assert local.rvce("job", "rerun", "1", "--from-step", "route").stdout == "placed\nmended\n"
    assert [(job["id"], job["attempt"]) for job in local.json("status")] == [("1", 3)]


def test_exec_takes_one_word_as_shell_text_unless_a_program_has_that_name(local):
    local.box.write("my prog", "#!/bin/sh\necho program").chmod(0o755)
    inner = local.run("[send]\nmy prog\n[run]\nrvce exec -- 'echo $RVCE_STEP_ID | tr . -'")
    assert (inner.stdout, local.steps("1")) == ("1-2\n", {"run": "success", "echo": "success"})
    assert local.rvce("exec", "--", "ls | wc -l; exit 3", code=3).stdout == "1\n"
    assert local.rvce("exec", "--", "./my prog").stdout == "program\n"
    assert local.rvce("exec", "--", "echo", "$HOME | x").stdout == "$HOME | x\n"
    assert "give the command" in local.rvce("exec", "--", "", code=2).stderr


def test_exec_says_when_the_workspace_is_behind_the_folder(local):
    local.box.write("src/a", "one")
    local.describe("[send]\n.\n[run]\necho made > out\n[fetch]\nout")
    assert "has sent it nothing" in local.rvce("exec", "true").stderr
    local.rvce("run")
    assert local.rvce("exec", "true").stderr == ""
    local.box.write("src/a", "other")
    result = local.rvce("exec", "cat src/a")
    assert (result.stdout, "behind this folder, in src/a." in result.stderr) == ("one", True)
    local.describe("[broken")
    assert local.rvce("exec", "true").stderr == ""
