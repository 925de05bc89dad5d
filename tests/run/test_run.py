"""`run`, `sync` and `fetch` as a user types them."""

import os
import shutil
import signal
import subprocess
import sys

import pytest

from tests.support import wait_until

GATE = "until [ -e ~/go ]; do sleep 0.05; done"


def test_the_whole_cycle(box):
    box.write("src/in", "input\n")
    box.describe("""
        [fetch]
        out
        [run]
        echo "$GREETING $who $ready" ; echo aside >&2
        cat built > out/result
        [build]
        cp src/in built
        [setup]
        ready=yes
        [env]
        GREETING = hello
        [params]
        who = nobody
        [mkdir]
        out
        [send]
        src
    """)
    done = box.rvce("run", "--set", "who=$(you)")
    assert done.stdout == "hello $(you) yes\n"
    assert "aside\n" in done.stderr
    last = done.stderr.splitlines()[-1]
    assert last.startswith("rvce: job 1 success; sent 1 file (6 B), fetched 1 file (6 B);")
    assert (box.work / "out/result").read_text() == "input\n"


def test_json_is_all_that_stdout_holds(box):
    box.write("a", "12345")
    box.describe("[send]\na\n[run]\necho noise; cp a b\n[fetch]\nb")
    document = box.json("run")
    assert (document["job"]["id"], document["job"]["state"]) == ("1", "success")
    assert document["job"]["steps"]
    for key in ("sent", "fetched"):
        assert (document[key]["files"], document[key]["bytes"]) == (1, 5)
    assert (document["link"]["reconnects"], document["error"]) == (0, None)
    box.describe("[sned]")
    assert box.json("run", code=2)["error"]["kind"] == "description"


def test_send_alone_is_a_sync_and_run_alone_a_command(box):
    box.write("a", "x")
    box.describe("[send]\na")
    assert box.json("run")["job"] is None
    box.describe("[run]\ncat a")
    assert box.rvce("run").stdout == "x"


def test_results_come_back_after_a_failure_which_outranks_a_missing_one(box):
    box.describe("[run]\necho partial > log; exit 3\n[fetch]\nlog\nabsent\nmaybe optional=yes")
    assert "nothing at the far end matches absent" in box.rvce("run", code=3).stderr
    assert (box.work / "log").read_text() == "partial\n"
    box.describe("[run]\ntrue\n[fetch]\nlog\nabsent")
    assert "older than job 2, so not made by it: log" in box.rvce("run", code=125).stderr
    assert "nothing to resume" in box.rvce("resume").stderr


def test_a_command_replaces_the_steps_and_fetches_nothing(box):
    box.describe("[run]\necho usual\n[fetch]\nout")
    assert box.rvce("run", "--", "printf", "%s|", "a b", "$HOME").stdout == "a b|$HOME|"
    assert box.rvce("run", "job.desc", "--", "touch out; echo $((1 + 1))").stdout == "2\n"
    assert not (box.work / "out").exists()


def test_what_is_fetched_is_not_sent_back(box):
    box.describe("[send]\n.\n[run]\nmkdir -p out; date +%N > out/x\n[fetch]\nout")
    box.rvce("run")
    assert box.json("run")["sent"]["files"] == 0


def test_a_sweeps_results_are_not_sent_by_a_job_without_a_snapshot(box):
    plain = "[send]\n.\n[run]\ntouch out\n[fetch]\nout\n"
    box.describe(f"{plain}[sweep]\nn = 1, 2")
    box.rvce("run")
    box.write("results/notes", "mine")
    assert box.rvce("run", "--", "ls results").stdout == "notes\n"
    box.describe(plain)
    box.rvce("run")
    assert [path.name for path in (box.workspace / "results").iterdir()] == ["notes"]


def test_fetch_renames_globs_and_exclusions(box):
    box.describe("""
        [run]
        mkdir -p out/deep; touch out/a out/deep/b out/deep/c.tmp one.log two.log raw
        ln -s out/a link
        [fetch]
        out
        !*.tmp
        *.log -> logs
        raw -> data/kept
        link
    """)
    box.rvce("run")
    files = {str(p.relative_to(box.work)) for p in box.work.glob("[!.j]*/**/*") if p.is_file()}
    assert files == {"out/a", "out/deep/b", "logs/one.log", "logs/two.log", "data/kept"}
    assert not (box.work / "link").is_symlink()


def test_a_fetch_during_the_run_brings_the_file_so_far(box):
    box.describe(f"[run]\necho start > log; {GATE}; echo end >> log\n[fetch]\nlog\nlater")
    assert box.rvce("run", "--detach").stdout == "1\n"
    wait_until((box.workspace / "log").exists)
    box.rvce("fetch")
    assert (box.work / "log").read_text() == "start\n"
    for name in (box.workspace / "later", box.home / "go"):
        name.touch()
    box.rvce("resume")
    assert (box.work / "log").read_text() == "start\nend\n"


def test_a_file_that_is_growing_fast_can_be_fetched(box):
    box.describe("[run]\nwhile :; do head -c 9000 /dev/urandom; done > log")
    box.rvce("run", "--detach")
    log = box.workspace / "log"
    wait_until(lambda: log.stat().st_size > 3_000_000)
    box.rvce("fetch", "log")
    box.rvce("cancel", "1")
    assert log.read_bytes().startswith((box.work / "log").read_bytes())


def test_any_path_and_the_archive_can_be_fetched(box):
    box.describe("[run]\necho said; mkdir d; touch d/x")
    box.rvce("run")
    assert "has no [fetch] entries" in box.rvce("fetch", code=2).stderr
    assert "is not a plain path" in box.rvce("fetch", "../x", code=2).stderr
    box.rvce("fetch", "1", "d")
    assert (box.work / "d/x").exists()
    box.rvce("fetch", "--archive")
    texts = [p.read_bytes() for p in box.work.glob("results/1/rvce-archive/**/*") if p.is_file()]
    assert any(b"[run]" in text for text in texts)
    assert b"said\n" in texts


def test_a_dry_run_shows_the_plan_and_changes_nothing(box):
    box.write("src/old", "x")
    box.write("src/same", "x")
    box.describe("[send]\nsrc\n[run]\nmake it\n[fetch]\nout")
    box.rvce("sync")
    (box.work / "src/old").unlink()
    box.write("src/new", "y" * 2048)
    shown = box.rvce("run", "--dry-run").stdout
    assert "src/new  (2.0 KiB)\nremove 1 file:\n  src/old\nrun:\n  make it\nfetch:\n  out" in shown
    box.rvce("check", "--remote")
    assert box.json("run", "--dry-run")["plan"]["seconds"] > 0
    assert sorted(os.listdir(box.workspace / "src")) == ["old", "same"]


def test_a_crlf_script_draws_a_warning_and_is_not_altered(box):
    box.write("go.sh", "#!/bin/sh\r\necho\r\n").chmod(0o755)
    box.describe("[send]\ngo.sh")
    assert "go.sh" in box.rvce("sync").stderr.splitlines()[0]
    assert b"\r\n" in (box.workspace / "go.sh").read_bytes()


def test_a_rehearsal_runs_here_offline_and_scaled_down(box):
    box.write("a", "x")
    box.describe("""
        [remote]
        transport = command
        command = false
        backend = slurm
        [send]
        a
        [job]
        cpus = 4096
        queue = gpu
        [run]
        cp a b; echo $RVCE_CPUS
        [fetch]
        b
    """)
    done = box.rvce("run", "--local")
    assert int(done.stdout) <= os.cpu_count()
    assert "rehearsing on this machine" in done.stderr
    assert (box.work / "b").exists()


def test_another_folder_needs_force_once(box):
    box.write("a", "1")
    box.describe("[remote]\ndir = shared\n[send]\na")
    box.rvce("sync")
    other = shutil.copytree(box.work, box.root / "copy")
    (other / "a").write_text("2")
    assert f"another folder, {os.uname().nodename}:{box.work}" in (
        box.rvce("sync", cwd=other, code=125).stderr
    )
    box.rvce("sync", "--force", cwd=other)
    box.rvce("sync", cwd=other)
    assert (box.home / "shared/a").read_text() == "2"


@pytest.mark.parametrize(("setting", "place"), [("~", ""), ("$SPOT/x", "spot/x"), ("a b", "a b")])
def test_where_the_workspace_is(box, setting, place):
    (box.home / ".profile").write_text("export SPOT=$HOME/spot\n")
    box.write("a", "1")
    box.describe(f"[remote]\ndir = {setting}\n[send]\na\n[run]\ncat a")
    assert box.rvce("run").stdout == "1"
    assert (box.home / place / "a").exists()


def test_a_run_survives_the_loss_of_the_whole_workspace(box):
    box.write("a", "1")
    box.describe("[send]\na\n[run]\ncp a b\n[fetch]\nb")
    box.rvce("run")
    shutil.rmtree(box.workspace)
    box.write("a", "2")
    box.rvce("run")
    assert (box.work / "b").read_text() == "2"


def test_a_failed_sync_never_runs_old_code(box):
    box.write("a", "1")
    box.describe("[send]\na\n[run]\necho ran >> ~/runs")
    box.rvce("run")
    (box.workspace / "a").write_text("by hand")
    assert box.json("run", code=125)["error"]["kind"] == "conflict"
    assert "nothing to resume" in box.rvce("resume").stderr
    assert (box.home / "runs").read_text() == "ran\n"


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_resume_carries_on_from_the_output_so_far(box, how):
    box.describe(f"[run]\necho one; {GATE}; echo two | tee out; exit 4\n[fetch]\nout")
    first = box.start("run", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    assert first.stdout.readline() == "one\n"
    assert "in the hands of another rvce command" in box.rvce("resume").stderr
    first.send_signal(how)
    said = first.communicate()[1]
    if how == signal.SIGINT:
        assert first.returncode == 130
        assert "`rvce resume`" in said
        assert "`rvce cancel 1`" in said
    (box.home / "go").touch()
    assert box.rvce("resume", code=4).stdout == "two\n"
    assert (box.work / "out").exists()
    assert "nothing to resume" in box.rvce("resume").stderr


@pytest.mark.parametrize("padding", [b"", bytes(512)])
def test_a_torn_journal_still_finds_its_job(box, padding):
    box.describe("[run]\necho ran | tee -a ~/runs")
    box.rvce("run", "--detach")
    (path,) = box.work.glob(".rvce/journal/*.run")
    data = path.read_bytes()
    path.write_bytes(data[: data.index(b" submitted ") + 5] + padding)
    assert box.rvce("resume").stdout == "ran\n"
    assert (box.home / "runs").read_text() == "ran\n"


def test_resume_takes_runs_oldest_first_or_by_id(box):
    box.describe("[params]\nn = 0\n[run]\necho $n")
    for number in (1, 2, 3):
        box.rvce("run", "--detach", "--set", f"n={number}")
    assert box.rvce("resume", "2").stdout == "2\n"
    assert box.rvce("resume").stdout == "1\n3\n"


def test_a_plain_command_imports_nothing_that_it_can_do_without(box):
    check = (
        "import sys, rvce.cli.main as m\ntry: m.main()\nfinally: "
        "print('heavy:', *{'pydantic', 'rich', 'rvce.client.run.landing'} & set(sys.modules))"
    )
    box.describe("[params]\nn = 0\n[run]\necho $n")
    for arguments in (["run"], ["run", "job.desc", "--set", "n=1", "--name", "a"], ["status", "1"]):
        command = [sys.executable, "-c", check, *arguments]
        done = subprocess.run(command, cwd=box.work, env=box.env, capture_output=True, text=True)
        assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "heavy:"), done.stderr


def test_a_bare_run_loads_no_parser_and_keeps_the_exit_code(box):
    check = "import sys, rvce.cli.main as m\ntry: m.main()\nfinally: print('typer' in sys.modules)"
    box.describe("[run]\nexit 3")
    for arguments in (["run"], ["run", "job.desc"]):
        command = [sys.executable, "-c", check, *arguments]
        done = subprocess.run(command, cwd=box.work, env=box.env, capture_output=True, text=True)
        assert (done.returncode, done.stdout) == (3, "False\n"), done.stderr


def test_help_and_completion_need_no_heavy_imports(box):
    check = (
        "import sys, rvce.cli.main as m\ntry: m.main()\nfinally: "
        "print('heavy:', *{'paramiko', 'watchdog', 'lark', 'fastapi'} & set(sys.modules))"
    )
    box.describe("[run]\ntrue")
    box.rvce("run")
    for arguments in (["--help"], ["status"], ["run"]):
        command = [sys.executable, "-c", check, *arguments]
        done = subprocess.run(command, cwd=box.work, env=box.env, capture_output=True, text=True)
        assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "heavy:"), done.stderr
    asking = {"_RVCE_COMPLETE": "complete_bash", "COMP_WORDS": "rvce res", "COMP_CWORD": "1"}
    assert box.rvce(env=box.env | asking).stdout.split() == ["resume"]
