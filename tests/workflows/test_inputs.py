"""A job of a chain gets what the jobs before it made, and nothing else passes for that."""

import pytest

CHAIN = """
[params]
n = 1
[run mesh]
echo $n > mesh.txt
[job solve]
after = mesh
[run solve]
cat mesh.txt
"""
SNAPSHOT = "[job]\nsnapshot = yes\n"


def test_a_job_is_not_run_again_under_one_that_uses_its_work(local):
    local.run(CHAIN.replace("cat mesh", "touch ~/up; GATE; cat mesh"), "solve", "--detach")
    local.await_file("up")
    for command in (["run", "mesh", "--set", "n=2"], ["run", "solve"], ["job", "rerun", "1"]):
        assert "job 2 is unfinished" in local.rvce(*command, code=125).stderr
    local.rvce("run", "mesh", "--set", "n=2", "--snapshot")
    local.open_gate()
    assert local.rvce("resume").stdout == "1\n"


def test_it_goes_on_from_the_job_whose_work_is_there(local):
    local.run(CHAIN, "solve")
    local.rvce("run", "mesh", "--set", "n=4")
    for option in ([], ["--same"]):
        refused = local.rvce("job", "rerun", "2", *option, code=125)
        assert "job 3 (mesh) has run in the workspace since job 1" in refused.stderr
    local.rvce("job", "rerun", "1")
    done = local.rvce("run", "solve", "--only", "--set", "n=4")
    assert "warning: going on from job 1 (mesh), which ran with n=1" in done.stderr


def test_it_does_not_go_on_from_a_snapshot_that_is_gone(local):
    local.run(CHAIN, "mesh")
    local.run(CHAIN + SNAPSHOT, "solve", "--set", "n=5")
    local.rvce("job", "remove", "2")
    refused = local.rvce("run", "solve", "--from", "solve", "--set", "n=5", code=2)
    assert "job 2 (mesh) is gone" in refused.stderr


@pytest.mark.parametrize(
    ("fetch", "code", "words"),
    [("[fetch mesh]", 125, "no longer as that left it"), ("[fetch]", 0, "only with its results")],
)
def test_a_result_that_a_later_job_has_changed_is_not_dropped_in_silence(local, fetch, code, words):
    text = f"{CHAIN}echo changed > mesh.txt; echo > last\n{SNAPSHOT}{fetch}\nmesh.txt\n"
    local.run(text + "[fetch]\nlast", "solve", "--detach")
    local.rvce("wait", "2")
    assert words in local.rvce("fetch", code=code).stderr
    assert (local.box.work / "results/2/last").exists()
    assert not (local.box.work / "results/1/mesh.txt").exists()


def test_a_dry_run_lists_the_results_of_the_whole_chain(local):
    text = f"{CHAIN}echo > last\n[fetch mesh]\nmesh.txt\n[fetch solve]\nlast"
    local.run(text, "solve", "--detach")
    local.rvce("wait", "2")
    plan = local.json("fetch", "--dry-run")["plan"]
    assert (sorted(plan["fetch"]), plan["missing"]) == (["last", "mesh.txt"], [])


def test_a_handler_that_was_not_needed_is_no_failure(local):
    text = (
        "[job alarm]\nafter-fail = solve\n[run alarm]\necho alarm\n[job all]\nafter-any = alarm\n"
    )
    assert local.run(f"{CHAIN}{text}[run all]\necho all", "all").stdout == "1\nall\n"
    failed = local.run(f"{CHAIN}exit 3\n{text}[run all]\necho all", "all", code=3)
    assert failed.stdout == "1\nalarm\nall\n"


def test_a_program_with_a_jobs_name_does_not_hide_the_job(local):
    local.box.write("solve", b"\x7fELF\0\xff\n")
    assert local.run(CHAIN, "solve").stdout == "1\n"


def test_the_advice_after_the_last_restart_keeps_the_checkpoint(local):
    local.run(CHAIN, "mesh", "--set", "n=stale")
    solve = "[ -e saved ] || { touch saved; GATE; }\n[job solve]\ntime = 1s\nrestarts = 0\n"
    text = f"{CHAIN}{solve}{SNAPSHOT}[job plot]\nafter = solve\n[run plot]\nls saved"
    advice = local.run(text, "plot", code=124).stderr.splitlines()[-1].split("`")[1::2]
    assert [local.rvce(*it.split()[1:]).stdout for it in advice] == ["1\n", "saved\n"]


def test_what_a_rerun_has_kept_reaches_the_job_after_it(local):
    text = f"{SNAPSHOT}[step a]\necho kept > a\n[step b]\ntest -e ~/mended"
    local.run(text, code=1)
    (local.box.home / "mended").touch()
    local.rvce("job", "rerun", "1", "--from-step", "b")
    assert local.run(f"{SNAPSHOT}after = 1\n[run]\ncat a").stdout == "kept\n"
