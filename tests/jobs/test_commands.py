"""`status`, `logs`, `wait` and the verbs, as users type them."""

import shutil

from rvce_server.store.store import Store

CONTRACT = {"id", "name", "state", "reason", "exit_code", "attempt", "queue", "priority"}
CONTRACT |= {"project", "user", "host", "backend_id", "stage", "metrics", "steps"}
CONTRACT |= {"submitted", "started", "ended"}


def test_status_filters_and_survives_the_loss_of_its_index(local):
    local.run("[job]\nname = ok\nproject = é\ntags = a, b\n[run]\ntrue")
    local.run("[job]\nname = bad\ntags = a\n[run]\nfalse", code=1)
    local.submit("[job]\nname = later\nhold = yes\n[run]\ntrue")

    def ids(*filters):
        return "".join(job["id"] for job in local.json("status", *filters))

    assert set(local.json("status")[0]) >= CONTRACT
    assert ids("--state", "failed,held") == "23"
    assert ids("--project", "é", "--tag", "a") == "1"
    shutil.rmtree(local.box.home / ".rvce/index")
    assert (ids("--tag", "a"), ids("--name", "*a*"), ids("--all")) == ("12", "23", "123")
    table = local.rvce("status").stdout.splitlines()
    assert [line.split()[:3] for line in table[2:]] == [
        ["2", "bad", "failed"],
        ["3", "later", "held"],
    ]


def test_status_finds_held_jobs_however_they_came_to_be_held(local):
    for _ in range(3):
        local.submit("[job]\nstart = +2h\n[run]\ntrue")
    local.submit("[job]\nhold = yes\n[run]\ntrue")
    local.rvce("job", "hold", "2", "3")
    local.rvce("job", "release", "3")
    local.run("[run]\ntrue")
    local.box.describe("[job]\nhold = yes\n[run]\ntrue")
    local.rvce("job", "rerun", "5", "--detach")
    assert [job["id"] for job in local.json("status", "--state", "held")] == ["2", "4", "5"]


def test_bad_requests_say_what_is_wrong(local):
    id = local.submit("[job]\nhold = yes\n[run]\ntrue")
    for arguments, code, words in (
        (["status", "7"], 125, "no job 7"),
        (["logs", "x"], 2, "not an id"),
        (["wait", f"{id}_3"], 125, "no task 3"),
        (["cancel", f"{id}.9"], 125, "no step 9"),
        (["cancel"], 2, "which jobs"),
        (["status", "--state", "done"], 2, "success"),
        (["logs", id, "--grep", "("], 2, "regular expression"),
        (["job", "pause", id], 125, "rvce job hold"),
        (["job", "signal", id, "BOOM"], 2, "no signal"),
        (["job", "alter", id, "time=30"], 2, "ambiguous"),
        (["job", "remove", id], 125, "rvce cancel"),
        (["job", "rerun", id], 125, "still held"),
    ):
        assert words in local.rvce(*arguments, code=code).stderr


def test_logs_are_cut_down_at_the_far_end(local):
    local.run("[run]\nseq 200000; sleep 0.1; echo oops 199999 >&2; sleep 0.1; printf last")
    tail = local.rvce("logs", "1", "--tail", 3)
    assert (tail.stdout, tail.stderr) == ("200000\nlast", "oops 199999\n")
    assert local.rvce("logs", "1", "--grep", "^1?7$").stdout == "7\n17\n"
    assert local.rvce("logs", "1", "--grep", "^1?7$", "--tail", 1).stdout == "17\n"
    assert local.rvce("logs", "1", "--tail", 0).stdout == ""
    assert local.json("logs", "1")["stdout"].split() == [*map(str, range(1, 200001)), "last"]


def test_watching_shows_stage_and_metrics_while_the_job_runs(local):
    id = local.submit(
        """
        [metrics]
        stage = == (\\w+)
        wns = WNS (\\S+)
        area = area: (\\d+) in report.txt
        [run]
        printf 'WNS -9\\rWNS -0.10\\n'; echo area: 42 > report.txt; echo == route; GATE
        """
    )
    local.until(id, stage="route", metrics={"wns": "-0.10", "area": "42"})
    watcher = local.box.start("status", id, "--watch")
    assert "route" in watcher.stdout.readline() + watcher.stdout.readline()
    local.open_gate()
    assert "job 1 success" in watcher.communicate(timeout=60)[0]


def test_unfetched_results_are_not_removed_and_a_number_is_never_used_again(local):
    id = local.submit("[params]\napi_token = hunter2\n[run]\ntouch out\n[fetch]\nout")
    local.rvce("wait", id)
    local.rvce("job", "note", id, "the best so far")
    shown = local.rvce("status", id).stdout
    assert "the best so far" in shown and "hunter2" not in shown
    assert "rvce fetch" in local.rvce("job", "remove", id, code=125).stderr
    for _ in range(2):
        local.rvce("job", "remove", id, "--force")
    assert local.json("status", "--all") == []
    (local.box.home / ".rvce/last-job").unlink()
    assert local.submit("[run]\ntrue") == "2"


def test_the_archive_holds_logs_and_the_description(local):
    local.run("[build]\necho built\n[run]\necho ran")
    local.rvce("fetch", "1", "--archive")
    found = {path.name: path for path in local.box.work.rglob("*") if ".rvce" not in path.parts}
    assert found["attempt-1.log"].read_text() == "ran\n"
    assert found["build-1.log"].read_text() == "built\n"
    assert "echo ran" in (found["status.json"].parent / "job.desc").read_text()


def test_a_host_with_a_cluster_scheduler_must_be_told_which_back_end(local):
    (local.box.home / "bin").mkdir()
    (local.box.home / "bin/sbatch").touch(0o755)
    (local.box.home / ".profile").write_text("PATH=~/bin:$PATH\n")
    local.box.describe("[remote]\nhost = far\ntransport = command\ncommand = env\n[run]\ntrue")
    assert "backend = slurm" in local.rvce("run", code=2).stderr
    assert Store(local.box.home / ".rvce").numbers() == []


def test_filters_follow_changes_that_the_index_was_not_told_of(local):
    local.rvce("queue", "stop", "default")
    for tags in ("a", "a, b", "b"):
        local.submit(f"[job]\nname = run-{tags[-1]}\ntags = {tags}\n[run]\ntrue")

    def found(*filters):
        return [job["id"] for job in local.json("status", *filters)]

    assert found("--state", "held") == []
    local.rvce("job", "hold", 2)
    assert found("--state", "held") == ["2"]
    local.rvce("job", "release", 2)
    assert found("--state", "held") == []
    assert found("--tag", "a", "--name", "*-b") == ["2"]
    local.rvce("job", "alter", 3, "tags=a")
    local.rvce("cancel", 1)
    assert found("--tag", "a", "--state", "queued") == ["2", "3"]
    assert found("--tag", "b") == ["2"]
    shutil.rmtree(local.box.home / ".rvce/index")
    assert found("--state", "cancelled", "--tag", "a") == ["1"]
