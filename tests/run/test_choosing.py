"""Small results first, and large ones by choice."""

import json
import os
import shutil
import signal

import pytest

from tests.support.stages import await_content, await_staged, finish

MAKE = "[mkdir]\nout\n[run]\nhead -c 3000000 /dev/urandom > out/big.bin; echo p > out/plot\n"
SLOW = "[remote]\nhost = local\nbandwidth = 4kB/s\n"


def names(box):
    return sorted(os.listdir(box.work / "out"))


def test_a_small_file_is_in_place_first_and_a_long_fetch_says_how_to_leave_the_rest(box):
    box.describe(f"{SLOW}{MAKE}[fetch]\nout")
    run = box.start("run")
    await_content(box.work / "out/plot", "p\n")
    run.send_signal(signal.SIGINT)
    err = finish(run, 130)
    assert "may take 12m" in err and "out/big.bin (2.9 MiB)" in err
    assert "rvce fetch 1 --max-size 1M" in err and names(box) == ["plot"]
    fetch = box.start("fetch")
    assert "may take" in fetch.stderr.readline()
    fetch.send_signal(signal.SIGINT)
    finish(fetch, 130)
    assert "left 1 file" in box.rvce("fetch", 1, "--max-size", "1M").stderr
    assert "nothing to resume" in box.rvce("resume").stderr


def test_left_files_are_named_free_the_workspace_and_keep_their_job(box):
    box.describe(f"{MAKE}touch -d 2020-01-01 out/big.bin\n[fetch]\nout max-size=1M")
    err = box.rvce("run").stderr
    assert "left 1 file at the far end: out/big.bin (2.9 MiB)" in err and names(box) == ["plot"]
    assert "`rvce fetch 1 out/big.bin` first" in box.rvce("job", "remove", 1, code=125).stderr
    box.describe(f"{MAKE}[fetch]\nout max-size=1M")
    box.rvce("run")
    assert "not as job 1 left it" in box.rvce("fetch", 1, code=125).stderr
    assert "no longer as job 1 left it" in box.rvce("fetch", 1, "out/big.bin", code=125).stderr
    assert names(box) == ["plot"]
    box.rvce("job", "remove", 1)
    box.rvce("fetch", 2, "out/big.bin")
    assert (box.work / "out/big.bin").read_bytes() == (box.workspace / "out/big.bin").read_bytes()
    assert "left" not in box.rvce("fetch", 2).stderr
    box.rvce("job", "remove", 2)


def test_a_dry_run_brings_nothing_and_an_exclusion_is_left(box):
    box.describe(f"{MAKE}truncate -s 50G out/sparse; echo q > out/q\n[fetch]\nout")
    box.rvce("run", "--detach")
    box.rvce("wait", 1)
    box.rvce("fetch", "out/q")
    plan = box.json("fetch", "--dry-run", "--exclude", "*.bin")["plan"]
    assert plan["fetch"] == {"out/plot": 2, "out/sparse": 50 << 30}
    assert (plan["left"], plan["here"]) == ({"out/big.bin": 3000000}, {"out/q": 2})
    assert plan["link_bytes"] < 2 << 20 and names(box) == ["q"]
    assert "  out/sparse  (50.0 GiB)\n  out/big.bin" in box.rvce("fetch", "--dry-run").stdout
    err = box.rvce("fetch", "--exclude", "*.bin", "--exclude", "sparse").stderr
    assert "left 2 files" in err and names(box) == ["plot", "q"]
    box.describe("[mkdir]\nout\n[run]\ntouch out/new\n[fetch]\nout/new")
    box.rvce("run")


def test_holes_are_no_reason_to_warn(box):
    box.describe(f"{SLOW}[run]\ntruncate -s 2G big\n[fetch]\nbig")
    assert "may take" not in box.rvce("run").stderr
    assert (box.work / "big").stat().st_size == 2 << 30
    with box.write("given", os.urandom(1 << 20)).open("r+b") as given:
        given.truncate(2 << 30)
    box.describe("[send]\ngiven")
    assert 1 << 20 <= box.json("run", "--dry-run")["plan"]["link_bytes"] < 2 << 20


@pytest.mark.parametrize("command", ["resume", "fetch"])
@pytest.mark.parametrize("edit", ["out$n max-size=1M", "out$n\n!*.bin", "out$n/plot"])
def test_an_edit_to_fetch_applies_with_the_jobs_own_params(box, command, edit):
    text = "[params]\nn = {}\n" + MAKE.replace("out", "out${{n}}") + "[fetch]\n{}"
    box.describe(text.format(1, "out${n}"))
    box.rvce("run", "--detach")
    box.rvce("wait", 1)
    box.describe(text.format(2, edit.replace("$n", "${n}")))
    assert "left 1 file at the far end: out1/big.bin" in box.rvce(command).stderr
    assert os.listdir(box.work / "out1") == ["plot"]
    box.rvce("run", "--set", "n=1")


@pytest.mark.parametrize("how", ["--detach", "--later"])
def test_an_edit_that_was_made_for_a_later_job_leaves_an_earlier_one_its_entries(box, how):
    text = "[job]\nsnapshot = yes\n[run]\ntouch {0}\n[fetch]\n{0}"
    for name in ("a", "b"):
        box.describe(text.format(name))
        box.rvce("run", how)
    box.describe(text.format("b" if how == "--detach" else "c") + " live=yes")
    box.rvce("resume")
    assert (box.work / "results/1/a").exists() and (box.work / "results/2/b").exists()


@pytest.mark.parametrize(("run", "entry"), [("a", "a -> second"), ("b", "b")])
def test_an_edit_for_the_next_experiment_does_not_move_or_drop_a_result(box, run, entry):
    box.describe("[run]\ntouch a\n[fetch]\na -> first")
    box.rvce("run", "--detach")
    box.describe(f"[run]\ntouch {run}\n[fetch]\n{entry}")
    box.rvce("resume")
    assert sorted(os.listdir(box.work)) == [".rvce", "first", "job.desc"]


def test_a_resume_keeps_to_the_limits_of_a_fetch_that_was_cut_short(box):
    box.describe(f"{MAKE}until [ -e ~/go ]; do sleep 0.05; done\n[fetch]\nout")
    box.rvce("run", "--detach")
    fetch = box.start("fetch", "--follow", "--max-size", "1M")
    await_content(box.work / "out/plot", "p\n")
    fetch.send_signal(signal.SIGINT)
    finish(fetch, 130)
    (box.home / "go").touch()
    assert box.rvce("resume").stderr.count("left 1 file") == 1 and names(box) == ["plot"]


@pytest.mark.parametrize(
    ("entries", "comes"),
    [
        ("out\nout/big.bin max-size=1K", False),
        ("out/*\nout max-size=1K", False),
        ("out max-size=1K\nout/big.bin", True),
    ],
)
def test_overlapping_limits_and_an_earlier_copy(box, entries, comes):
    box.write("out/big.bin", "earlier")
    box.describe(f"{MAKE}[fetch]\n{entries}")
    err = box.rvce("run").stderr
    assert ((box.work / "out/big.bin").read_bytes() != b"earlier") == comes
    assert ("the copy here of out/big.bin is an earlier one" in err) != comes


def test_a_path_that_is_asked_for_as_a_jobs_but_is_not_draws_a_warning(box):
    box.describe("[run]\ntouch $RVCE_JOB_ID\n[fetch]\n?")
    box.rvce("run")
    box.rvce("run")
    assert "written after job 1 ended: 2" in box.rvce("fetch", 1, "./2").stderr
    assert "older than job 2, so not made by it: 1" in box.rvce("fetch", 2, "./1").stderr
    assert "warning" not in box.rvce("fetch", 2, "./2").stderr
    assert box.json("fetch", 1, "--dry-run")["plan"]["missing"] == ["2, as the job left it"]


def test_a_dry_run_tells_of_a_snapshot_that_has_gone(box):
    box.describe("[job]\nsnapshot = yes\n[run]\ntouch out\n[fetch]\nout  max-size=1M")
    box.rvce("run")
    shutil.rmtree(box.workspace / ".rvce/runs/1")
    missing = box.json("fetch", 1, "--dry-run")["plan"]["missing"]
    assert missing == ["the snapshot of job 1 has gone from the far end"]


def test_a_broken_edit_changes_nothing(box):
    box.describe(f"{MAKE}[fetch]\nout")
    box.rvce("run", "--detach")
    box.describe(f"{MAKE}[fetch]\nout max-size=many")
    assert "[fetch] stays as the job had it" in box.rvce("resume").stderr
    assert names(box) == ["big.bin", "plot"]


def test_a_sweep_names_each_tasks_left_file_and_a_plain_fetch_takes_over_its_stage(box):
    sweep = "[remote]\nhost = local\nbandwidth = 2MB/s\n[sweep]\nn = 1, 2\n"
    box.describe(f"{sweep}{MAKE}[fetch]\nout max-size=1M")
    err = box.rvce("run").stderr
    assert "results/1_2/out/big.bin" in err and "`rvce fetch 1_1 out/big.bin` brings one" in err
    assert not list(box.work.glob("results/*/out/big.bin"))
    assert " into results/1_2/;" in box.rvce("fetch", "1_2", "out/plot").stderr
    assert " into results/1_*/;" in box.rvce("fetch", "1", "out/plot").stderr
    box.describe(f"{sweep}{MAKE}[fetch]\nout")
    run = box.start("run")
    await_staged(box.work, 1e6)
    run.send_signal(signal.SIGINT)
    finish(run, 130)
    box.rvce("wait", 2)
    assert json.loads(box.rvce("fetch", "--json").stdout)["link"]["bytes_down"] < 5_100_000
    assert len(list(box.work.glob("results/2_*/out/big.bin"))) == 2


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--max-size", "100"], "give a unit"),
        (["--exclude", ""], "needs a pattern"),
        (["--dry-run", "--follow"], "not with --follow"),
    ],
)
def test_bad_options(box, words, said):
    box.describe("[fetch]\nout")
    assert said in box.rvce("fetch", *words, code=2).stderr


def test_a_large_result_that_was_fetched_stays_so_until_its_own_task_runs_again(box):
    box.describe(f"[sweep]\nn = 1, 2\n{MAKE}test $n = 1\n[fetch]\nout max-size=1M")
    box.rvce("run", code=1)
    box.rvce("fetch", "1", "out/big.bin")
    assert "big.bin" not in box.rvce("fetch", "--archive", "1").stderr
    err = box.rvce("job", "rerun", "1", "--failed", code=1).stderr
    assert "results/1_2/out/big.bin is an earlier one" in err
    assert "results/1_1" not in err
