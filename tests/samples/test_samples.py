"""What each release left on disk must open, and carry on, with today's command line."""

from pathlib import Path

import pytest

from tests.samples import archive
from tests.support import cluster
from tests.support.pair import tree

NEXT_JOB = {"1": "8", "1.1": "16"}
DATA = 40_000

since_1_1 = pytest.mark.parametrize("release", list(NEXT_JOB)[1:])


@pytest.fixture(params=NEXT_JOB)
def release(request):
    return request.param


@pytest.fixture
def enter(box, release):
    """Unpacks the sample as the box's machine, and moves to one of its project folders."""
    archive.unpack(Path(__file__).with_name(f"release-{release}.tar.xz"), box.root)

    def enter(name):
        box.work, box.workspace = box.root / name, box.home / "rvce" / name

    return enter


def ran(box):
    return (box.workspace / "runs").read_text().split()


def staged(folder):
    return max(path.stat().st_size for path in folder.glob(".rvce/sync/in-*/stage-*/*"))


def test_a_send_that_was_cut_goes_on_from_what_had_arrived(box, enter, release):
    enter("sending")
    arrived = staged(box.workspace)
    box.rvce("status", "--all")  # so that the agent's own bytes are not counted
    done = box.json("resume")
    assert done["job"]["state"] == "success"
    assert DATA - arrived < done["link"]["bytes_up"] < DATA
    assert ran(box) == ["4", NEXT_JOB[release]]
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


def test_a_detached_run_holds_its_results_until_it_is_resumed(box, enter, release):
    enter("detached")
    assert "job 3 is unfinished or unfetched" in box.rvce("run", code=125).stderr
    done = box.rvce("resume")
    assert (done.stdout, done.stderr.count("warning")) == ("detached\n", 1)
    assert (box.work / "out/text").read_text() == "detached\n"
    assert box.json("run")["sent"]["files"] == 0
    assert ran(box) == ["3", NEXT_JOB[release]]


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
def test_a_trace_opens_as_it_was_fetched_packed_or_recorded(box, enter, release, lost):
    enter("traced")
    copies = {".rvce/traces": box.work, "packed-trace": box.home / ".rvce/jobs/7"}
    for name in lost:
        (copies[name] / name).rename(box.root / "tmp" / Path(name).name)
    text = box.rvce("trace", 7, "--format", "text").stdout
    assert "1 message carried 100 B" in text
    # Release 1.0 counted shared pages in each rank.
    assert ("used at most 48.9 MiB at the peak" in text) == (release == "1")


@since_1_1
def test_past_jobs_have_their_files_metrics_and_results_that_were_left(box, enter):
    enter("versions")
    assert "-first\n+second\n" in box.rvce("diff", 8, 9, code=None).stdout
    box.rvce("checkout", 8, box.root / "then")
    assert (box.root / "then/model").read_text() == "first\n"
    points = box.rvce("metrics", 8, "--csv").stdout.split()[1:]
    assert [point.split(",")[-1] for point in points] == ["9", "5", "2"]
    assert not (box.work / "results/8/out/large").exists()
    box.rvce("fetch", 8, "out/large")
    assert (box.work / "results/8/out/large").read_text() == "x" * 5000
    box.rvce("job", "rerun", 8, "--same")
    assert (box.work / "results/8/out/model").read_text() == "first\n"


@since_1_1
def test_a_chain_is_fetched_and_carried_on_from_its_middle(box, enter):
    enter("chain")
    assert [job["id"] for job in box.json("resume")["jobs"]] == ["10", "11", "12"]
    assert (box.work / "results/12/all").read_text() == "coarse 1\ncoarse 2\n"
    box.write("grid", "fine\n")
    last = box.json("run", "gather", "--from", "solve")["job"]["id"]
    assert (box.work / f"results/{last}/all").read_text() == "coarse 1\ncoarse 2\n"


@since_1_1
def test_a_job_that_restarted_has_its_segments(box, enter):
    enter("restarts")
    (job,) = box.json("status", 13)
    assert (job["state"], job["attempt"], job["restart"], job["restarts"]) == ("success", 2, 1, 3)
    assert box.rvce("logs", 13).stdout == "segment 0\nsegment 1\n"


@since_1_1
def test_a_slurm_job_is_fetched_and_runs_again_on_a_cluster_that_has_forgotten_it(box, enter):
    enter("slurm")
    with cluster.start("slurm", nodes=1) as slurm, cluster.joined(box, slurm):
        tasks = box.json("resume", code=1)["job"]["tasks"]
        assert [task["state"] for task in tasks] == ["success", "failed"]
        assert (box.work / "results/14_1/result").read_text() == "1 on n1\n"
        box.rvce("job", "rerun", 14, "--failed")
        assert [task["attempt"] for task in box.json("status", 14)[0]["tasks"]] == [1, 2]
        assert (box.work / "results/14_2/result").read_text() == "2 on n1\n"


@since_1_1
def test_a_job_runs_again_in_its_python_environment(box, enter):
    enter("python")
    assert box.rvce("job", "rerun", 15, "--same").stdout == "imported True\n"


@since_1_1
def test_a_run_that_was_recorded_for_later_has_the_files_of_that_moment(box, enter):
    enter("later")
    assert box.rvce("resume").stdout == "as recorded\n"
    assert (box.work / "src/text").read_text() == "edited since\n"
