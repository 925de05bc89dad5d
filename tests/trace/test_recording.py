"""`rvce trace` after real jobs: sound, slow and killed ones, and ones that record too much."""

import json
import shutil

import pytest

from rvce_server.runner.tracing import preload
from tests.support import wait_until

RING = "$MPICC ring.c -o ring"


def test_phases_and_steps_are_always_recorded(box):
    box.write("input", "x")
    box.describe(
        "[send]\ninput\n[build]\ntrue\n[run]\npython3 -c 'bytearray(b\"x\") * (80 << 20)'\n"
        "[step tidy]\ncp input output\n[fetch]\noutput\n"
    )
    box.rvce("run")
    document = json.loads(box.rvce("trace", 1, "--format", "perfetto", "--output", "-").stdout)
    spans = [event for event in document["traceEvents"] if event["ph"] == "X"]
    assert [span["name"] for span in spans] == [
        *["send", "build", "queue", "run", "fetch"],
        "run",
        "tidy",
    ]
    assert spans[5]["args"]["peak_memory"] > 80 << 20
    assert spans[5]["args"]["cpu_seconds"] > 0


def test_the_page_is_written_where_no_sync_will_send_it_and_is_opened(box):
    box.describe("[run]\ntrue\n")
    box.rvce("run")
    opener = box.write("opener", '#!/bin/sh\necho "$1" > opened\n')
    opener.chmod(0o755)
    box.rvce("trace", 1, env=box.env | {"BROWSER": str(opener)})
    page = box.work / ".rvce" / "trace-1.html"
    assert page.read_text().startswith("<!doctype html>")
    assert (box.work / "opened").read_text().strip() == page.as_uri()
    assert "no job 9" in box.rvce("trace", 9, code=125).stderr
    assert "not an id" in box.rvce("trace", "../x", code=2).stderr


def test_each_process_is_sampled_and_the_trace_needs_no_far_end(lab):
    lab.box.write("hog.py", HOG)
    lab.box.describe(
        "[send]\nhog.py\n[job]\ncpus = 1\nmemory = 1G\n[run]\ntrue\n"
        "[step hog]\nenv -i $(command -v python3) hog.py\n[trace]\nprocesses\ninterval = 0.1s\n"
    )
    lab.box.rvce("run")
    hog = max((process.record for process in lab.replay().processes), key=lambda p: p.memory)
    assert hog.memory > 100 << 20
    assert hog.written >= 5 << 20
    assert hog.cpu >= 0.3
    shutil.rmtree(lab.box.home / ".rvce" / "jobs")
    assert "Memory: asked for 1.0 GiB, used 1" in lab.text()
    lab.box.rvce("trace", 1, "--refresh", code=125)


HOG = """import glob, os, time
held = b"x" * (100 << 20)
open("written", "wb").write(held[: 5 << 20])
while time.process_time() < 0.4:
    pass
# Stay until the sampler has been round twice more.
(samples,) = glob.glob("../../.rvce/jobs/**/samples.*", recursive=True)
for _ in range(2):
    size = os.path.getsize(samples)
    while os.path.getsize(samples) == size:
        time.sleep(0.02)
"""


def test_a_rank_that_is_killed_leaves_its_trace(lab):
    lab.describe("mpich", RING, "$RVCE_LAUNCH ./ring 5 -1 crash")
    assert lab.run(code=None).returncode != 0
    assert len(lab.replay().traffic.messages) == 15


def test_a_deadlock_shows_while_it_lasts_and_after_the_cancel(lab):
    lab.describe("openmpi", RING, "$RVCE_LAUNCH ./ring 1 -1 hang", ranks=2)
    lab.run("--detach")
    wait_until(lambda: "Now in MPI_Recv: rank 0, rank 1." in lab.text())
    lab.box.rvce("cancel", 1)
    lab.box.rvce("wait", 1, code=125)
    assert "Never returned from MPI_Recv: rank 0, rank 1." in lab.text()


def test_the_size_cap_ends_the_detail_but_not_the_totals(lab):
    lab.describe("openmpi", RING, "$RVCE_LAUNCH ./ring 3000 -1 finish", 2, "max-size = 64K")
    lab.run()
    replay = lab.replay()
    assert 500 < sum(len(lane.events["call"]) for lane in replay.lanes) <= 65536 // 40
    assert [(flow.messages, flow.size) for flow in replay.flows()] == [(3000, 12000)] * 2
    assert replay.lanes[0].record.calls[1].count == 3000
    assert "reached its max-size of 64.0 KiB" in lab.text()
    assert "never received" not in lab.text()


def test_a_job_runs_though_its_tracer_cannot_be_built(box):
    for name in ("cc", "gcc"):
        box.write(f"broken/{name}", "#!/bin/sh\necho 'no licence' >&2; exit 1\n").chmod(0o755)
    box.env["PATH"] = f"{box.work / 'broken'}:{box.env['PATH']}"
    box.describe("[send]\nbroken\n[setup]\nPATH=$PWD/broken:$PATH\n[run]\necho ran\n[trace]\nmpi\n")
    done = box.rvce("run")
    assert done.stdout == "ran\n"
    for told in (done.stderr, box.rvce("trace", 1, "--format", "text").stdout):
        assert "MPI calls are not traced: cc could not build the tracer (no licence)" in told


def test_an_array_shows_its_tasks_and_each_task_has_a_trace(box):
    box.describe("[job]\narray = 1-2\n[run]\ntrue\n[trace]\nprocesses\n")
    box.rvce("run")
    whole = box.rvce("trace", 1, "--format", "text").stdout
    assert "`rvce trace 1_1`" in whole
    assert "\n  1_2 " in whole
    assert "job 1_2 " in box.rvce("trace", "1_2", "--format", "text").stdout


def test_a_rerun_replaces_the_stored_trace(box):
    box.describe("[run]\ntrue\n")
    box.rvce("run")
    assert "attempt" not in box.rvce("trace", 1, "--format", "text").stdout
    box.rvce("job", "rerun", 1)
    assert "attempt 2" in box.rvce("trace", 1, "--format", "text").stdout


@pytest.mark.parametrize(
    ("library", "build", "run", "messages"),
    [
        ("openmpi", RING, "$RVCE_LAUNCH ./ring 2 -1 finish", 6),
        ("pvm", "$CC tasks.c -o tasks -lgpvm3 -lpvm3", "./tasks", 12),
    ],
)
def test_a_home_and_workspace_with_spaces_and_quotes(lab, library, build, run, messages):
    home = lab.box.home / "it's my rvce"
    lab.box.env["RVCE_HOME"] = str((lab.box.home / ".rvce").rename(home))
    lab.describe(library, build, run, more='[remote]\ndir = "my runs/it\'s here"\n')
    lab.run()
    assert len(lab.replay().traffic.messages) == messages


def test_an_archive_holds_a_trace_that_replays(box):
    box.describe("[run]\ntrue\n[trace]\nprocesses\n")
    box.rvce("run")
    box.rvce("fetch", 1, "--archive")
    (archived,) = (box.work / "results").rglob("*.trace")
    assert "job 1 (work): success" in box.rvce("trace", archived, "--format", "text").stdout
    archived.write_bytes(b"not a trace")
    assert "is damaged" in box.rvce("trace", archived, code=125).stderr


def test_past_the_size_cap_a_process_still_has_its_totals(lab):
    lab.box.write("late.py", LATE)
    lab.box.describe("[send]\nlate.py\n[run]\npython3 late.py\n[trace]\nprocesses\nmax-size = 1K\n")
    lab.box.rvce("run")
    late = max(lab.replay().processes, key=lambda process: process.record.memory)
    assert late.record.memory > 100 << 20
    assert all(sample.memory < 100 << 20 for sample in late.samples)
    assert "reached its max-size of 1.0 KiB" in lab.text()


LATE = """import os, pathlib, time
def totals():
    found = list(pathlib.Path(os.environ["RVCE_TRACE"]).glob("totals.*"))
    return found and found[0].read_bytes()
def await_round():
    before = totals()
    while totals() == before:
        time.sleep(0.02)
await_round()
held = b"x" * (100 << 20)
await_round()
await_round()
"""


def test_a_lane_that_cannot_grow_does_not_harm_the_program(lab):
    run = "ulimit -f 8192; $RVCE_LAUNCH ./ring 300000 -1 finish"
    lab.describe("openmpi", RING, run, ranks=1, more="[env]\nPMIX_MCA_gds = hash\n")
    lab.run()
    (lane,) = lab.replay().lanes
    assert len(lane.call) < (8 << 20) // 40
    assert lane.record.sent == ((0, 300_000, 1_200_000),)


def test_a_tracer_is_built_again_when_any_of_its_sources_changes(tmp_path, monkeypatch):
    sources = shutil.copytree(preload._SOURCES, tmp_path / "sources")
    monkeypatch.setattr(preload, "_SOURCES", sources)
    preludes = [preload.prelude("mpi", building=True)]
    for source in sources.glob("*.[ch]"):
        source.write_text(f"{source.read_text()}\n")
        preludes.append(preload.prelude("mpi", building=True))
    assert len(set(preludes)) == len(preludes) > 5


def test_a_program_s_own_handlers_work_as_they_would_untraced(lab):
    lab.describe("mpich", "$MPICC handlers.c -o handlers", "$RVCE_LAUNCH ./handlers", ranks=1)
    assert lab.run().stdout == "recovered\nterm\n"
    assert lab.replay().endings == []
