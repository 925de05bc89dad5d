"""What the first release left on disk must open, and carry on, with today's command line."""

from pathlib import Path

import pytest

from tests.samples import archive
from tests.support.pair import tree

SAMPLE = Path(__file__).with_name("release-1.tar.xz")
DATA = 40_000


@pytest.fixture
def enter(box):
    """Unpacks the sample as the box's machine, and moves to one of its project folders."""
    archive.unpack(SAMPLE, box.root)

    def enter(name):
        box.work, box.workspace = box.root / name, box.home / "rvce" / name

    return enter


def ran(box):
    return (box.workspace / "runs").read_text().split()


def staged(folder):
    return max(path.stat().st_size for path in folder.glob(".rvce/sync/in-*/stage-*/*"))


def test_a_send_that_was_cut_goes_on_from_what_had_arrived(box, enter):
    enter("sending")
    arrived = staged(box.workspace)
    box.rvce("status", "--all")  # so that the agent's own bytes are not counted
    done = box.json("resume")
    assert done["job"]["state"] == "success"
    assert DATA - arrived < done["link"]["bytes_up"] < DATA
    assert ran(box) == ["4", "8"]
    assert tree(box.workspace / "src") == tree(box.work / "src")  # the manifest let `gone` go
    assert tree(box.work / "out") == tree(box.workspace / "out")
    assert not list(box.root.glob("**/displaced"))


def test_a_fetch_that_was_cut_goes_on_and_the_job_is_not_run_again(box, enter):
    enter("fetching")
    arrived = staged(box.work)
    done = box.json("resume")
    assert DATA - arrived < done["link"]["bytes_down"] < DATA
    assert tree(box.work / "out") == tree(box.work / "src")
    assert ran(box) == ["5"]


def test_a_commit_that_was_killed_is_finished_from_its_stage(box, enter):
    enter("committing")
    assert (box.workspace / ".rvce/sync/intent").exists()
    assert box.json("resume")["sent"]["files"] == 0
    assert tree(box.workspace / "src") == tree(box.work / "src")


def test_a_detached_run_holds_its_results_until_it_is_resumed(box, enter):
    enter("detached")
    assert "job 3 is unfinished or unfetched" in box.rvce("run", code=125).stderr
    done = box.rvce("resume")
    assert (done.stdout, done.stderr.count("warning")) == ("detached\n", 1)
    assert (box.work / "out/text").read_text() == "detached\n"
    assert box.json("run")["sent"]["files"] == 0
    assert ran(box) == ["3", "8"]


def test_a_workspace_still_knows_what_was_sent_and_who_feeds_it(box, enter):
    enter("detached")
    (box.workspace / "src/text").write_text("changed by hand\n")
    assert "src/text changed" in box.rvce("sync", code=125).stderr
    enter("fetching")
    box.describe("[remote]\ndir = rvce/detached\n[send]\nsrc\n")
    assert "is fed from another folder" in box.rvce("sync", code=125).stderr


def test_the_caches_still_serve_deltas_in_both_directions(box, enter):
    enter("sending")
    box.write("src/data", "")
    with (box.work / "src/notes").open("ab") as notes:
        notes.write(b"one more line\n")
    box.rvce("status", "--all")
    link = box.json("run")["link"]
    assert max(link["bytes_up"], link["bytes_down"]) < 4000  # the size of `notes`
    assert (box.work / "out/notes").read_bytes() == (box.work / "src/notes").read_bytes()


def test_a_finished_job_has_its_status_logs_and_history_and_runs_again(box, enter):
    enter("steps")
    (job,) = box.json("status", 1)
    assert (job["state"], job["exit_code"], job["attempt"]) == ("failed", 3, 2)
    assert (job["name"], job["project"], job["queue"]) == ("steps", "sample", "short")
    assert float(job["metrics"]["error"]) == 0.25
    assert [step["exit_code"] for step in job["steps"][-2:]] == [0, 3]
    assert box.rvce("logs", 1).stdout == "attempt 2\nerror 0.25\n"
    assert box.rvce("logs", 1, "--build").stdout == "building\n"
    assert "kept as a sample" in box.rvce("job", "history", 1).stdout
    assert [job["id"] for job in box.json("status", "--all", "--tag", "first")] == ["1"]
    assert box.rvce("job", "rerun", 1, "--same").stdout == "attempt 3\nerror 0.25\n"


def test_an_array_has_its_tasks_and_snapshots_and_runs_the_failed_one_again(box, enter):
    enter("sweep")
    (job,) = box.json("status", 2)
    assert [task["state"] for task in job["tasks"]] == ["success", "failed", "success"]
    (box.work / "results/2_3/result").unlink()
    box.rvce("fetch", 2)
    assert (box.work / "results/2_3/result").read_text() == "size 3\n"
    box.rvce("job", "rerun", 2, "--failed")
    assert [task["attempt"] for task in box.json("status", 2)[0]["tasks"]] == [1, 2, 1]


def test_a_held_job_outlasts_its_daemons_and_runs_when_released(box, enter):
    enter("held")
    assert box.json("status", 6)[0]["state"] == "held"
    box.rvce("job", "release", 6)
    assert box.rvce("resume").stdout == "released\n"


def test_the_queues_and_tokens_are_still_in_force(box, enter):
    enter("steps")
    assert [queue["name"] for queue in box.json("queue", "list")] == ["normal", "short"]
    box.describe("[job]\nqueue = short\ntime = 1h\n[run]\ntrue\n")
    assert "10m" in box.rvce("run", code=2).stderr
    assert [(t["name"], t["role"]) for t in box.json("token", "list")] == [("wall", "viewer")]


def test_the_audit_log_is_whole_and_its_chain_goes_on(box, enter):
    enter("steps")
    box.rvce("job", "note", 2, "--reason", "added later")
    log = box.rvce("audit").stdout
    assert log.index("kept as a sample") < log.index("added later")
    box.rvce("audit", "--verify")


@pytest.mark.parametrize("lost", [[], [".rvce/traces"], [".rvce/traces", "packed-trace"]])
def test_a_trace_opens_as_it_was_fetched_packed_or_recorded(box, enter, lost):
    enter("traced")
    copies = {".rvce/traces": box.work, "packed-trace": box.home / ".rvce/jobs/7"}
    for name in lost:
        (copies[name] / name).rename(box.root / "tmp" / Path(name).name)
    text = box.rvce("trace", 7, "--format", "text").stdout
    assert "1 message carried 100 B" in text
    assert "used at most 48.9 MiB at the peak" in text  # it counted shared pages in each rank
