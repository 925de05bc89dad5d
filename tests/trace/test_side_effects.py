"""Real jobs that tracing must leave as they are, and what the runner sees of them from outside."""

import re

from rvce.core.model.trace import TICKS
from rvce.replay.findings import findings
from tests.support import need, wait_until

PROFILED = """$MPICC -shared -fPIC profiler.c -o libprofiler.so
$MPICC -pthread threads.c -o plain
$MPICC -pthread threads.c -o linked $PWD/libprofiler.so"""


def test_a_profiler_of_the_user_s_own_gets_its_calls_and_threads_are_counted(lab):
    run = 'LD_PRELOAD="$LD_PRELOAD:$PWD/libprofiler.so" ./plain\n./linked threaded'
    lab.describe("mpich", PROFILED, run, ranks=1)
    assert lab.run().stdout == "profiled\n" * 2
    replay = lab.replay()
    assert {name: count for name, count, _ in replay.call_totals()}["MPI_Barrier"] == 2
    assert [lane.threaded for lane in replay.lanes] == [False, True]


def test_a_program_with_address_sanitizer_starts(lab):
    need("cc")
    lab.box.write("bare.c", "int main(void) { return 0; }\n")
    lab.box.write("own.c", 'const char *__asan_default_options(void) { return ""; }\n')
    lab.box.describe(
        "[send]\n*.c\n[env]\nASAN_OPTIONS = detect_leaks=0\n[build]\n"
        "cc -fsanitize=address bare.c -o bare\n"
        "cc -fsanitize=address -rdynamic bare.c own.c -o own\n"
        "[run]\nASAN_OPTIONS=detect_leaks=0 ./bare\n./own\necho $ASAN_OPTIONS\n[trace]\nmpi\n"
    )
    assert lab.box.rvce("run").stdout == "detect_leaks=0:verify_asan_link_order=0\n"


def test_the_tracer_s_first_build_is_no_part_of_the_job(box):
    need("cc")
    box.describe("[job]\nmemory = 20M\n[run]\necho $LD_PRELOAD\n[trace]\nmpi\nprocesses\n")
    assert "librvce-mpi.so" in box.rvce("run").stdout
    assert "cc1" not in box.rvce("trace", 1, "--format", "text").stdout


def test_a_rank_that_vanishes_is_named_and_a_busy_one_is_not(lab):
    lab.describe("openmpi", "$MPICC -w patterns.c -o patterns", "$RVCE_LAUNCH ./patterns x vanish")
    lab.run(code=3)
    replay = lab.replay()
    first = findings(replay)[0].text
    assert re.match(r"Rank 1 ended abruptly, .* before any other rank\. .*exit code 3", first)
    (ending,) = replay.endings
    assert 0.2 < (ending.at - ending.lane.last_call) / TICKS < 1


def test_a_pause_reaches_the_trace(lab):
    lab.box.describe("[run]\ntouch ready; sleep 60\n")
    lab.box.rvce("run", "--detach")
    wait_until((lab.box.workspace / "ready").exists)
    lab.box.rvce("job", "pause", 1)
    wait_until(lambda: "The job was paused for " in lab.text())
    lab.box.rvce("cancel", 1)


def test_a_peak_before_an_exec_is_shown_with_the_command_that_reached_it(lab):
    lab.box.write("first.py", FIRST)
    lab.box.describe("[send]\n*.py\n[run]\npython3 first.py\n[trace]\nprocesses\ninterval = 0.1s\n")
    lab.box.rvce("run")
    heaviest = max(lab.replay().processes, key=lambda process: process.record.memory)
    assert re.fullmatch(r".*first\.py, then .*sampled\.py", heaviest.command)


FIRST = """import os, sampled, sys
held = b"x" * (50 << 20)
sampled.stay()
os.execv(sys.executable, [sys.executable, "sampled.py"])
"""
