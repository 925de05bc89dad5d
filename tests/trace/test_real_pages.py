"""What the page says of real programs, in Chromium. The text and Perfetto must say the same."""

import json
import re

import pytest
from playwright.sync_api import expect

from rvce.replay import perfetto, text
from rvce.replay.findings import fate
from rvce.replay.page import render
from tests.support import need
from tests.support.browser import browser, page  # noqa: F401

PATTERNS = "$MPICC -w patterns.c -o patterns"
MIB = 1 << 20


@pytest.fixture
def show(lab, page, tmp_path):  # noqa: F811
    """Opens the page of the job that has run. Gives the tab, and the replay behind it."""

    def show():
        replay = lab.replay()
        (tmp_path / "replay.html").write_text(render(replay))
        page.goto((tmp_path / "replay.html").as_uri())
        page.wait_for_selector("body[data-ready]")
        return page, replay

    return show


def told(tab, replay):
    """The page's reason and findings, each of which the other two formats must have too."""
    lines = tab.locator("#reason:visible, #findings li").all_text_contents()
    printed = text.render(replay)
    events = json.loads(perfetto.render(replay))["traceEvents"]
    exported = "\n".join(event["name"] for event in events if event.get("cat") == "finding")
    assert [line for line in lines if line not in printed or line not in exported] == []
    return "\n".join(lines)


def rows(tab, table):
    return [row.split("\t") for row in tab.locator(f"#{table} tr").all_inner_texts()[1:]]


def sample(lab, run, more=""):
    lab.box.describe(f"[send]\n*\n{more}[run]\n{run}\n[trace]\nprocesses\ninterval = 0.1s\n")
    lab.box.rvce("run")


@pytest.mark.parametrize(
    ("library", "patterns"),
    [("openmpi", "probe iallreduce"), ("mpich", "iprobe large fence")],
)
def test_the_slow_rank_is_named_however_the_others_wait(lab, show, library, patterns):
    lab.describe(library, PATTERNS, f"for p in {patterns}; do $RVCE_LAUNCH ./patterns $p; done", 4)
    lab.run()
    said = told(*show())
    expected = [f"rank 2 #{n}" for n, name in enumerate(patterns.split(), 1) if name != "fence"]
    assert sorted(re.findall(r"The others wait for (.*?),", said)) == expected
    assert ("Launch #3: Which rank the others wait for cannot" in said) == ("fence" in patterns)


def test_a_rank_that_crashes_is_named_and_dies_as_it_would_untraced(lab, show):
    lab.describe("openmpi", PATTERNS, "$RVCE_LAUNCH ./patterns probe segfault", 4)
    stderr = lab.run(code=139).stderr
    assert "Failing at address: 0x8" in stderr  # Open MPI's own backtrace
    assert "on_signal" not in stderr
    tab, replay = show()
    said = told(tab, replay)
    assert said.startswith("killed by SIGSEGV\nRank 1 got SIGSEGV, ")
    assert "wait for" not in said
    crashed, *others = sorted(replay.lanes, key=lambda lane: lane.end)
    assert (crashed.label, crashed.record.signal) == ("rank 1", "SIGSEGV")
    assert crashed.end - crashed.ended[-1] < (replay.length - crashed.end) / 2
    # Each probe follows a send, so they are as many only with those that never returned.
    counts = {name: count for name, _, count, _ in rows(tab, "calls")}
    assert counts["MPI_Probe"] == counts["MPI_Send"]
    assert {lane.stuck_in for lane in others} == {"MPI_Probe"}


def test_a_rank_that_hangs_until_the_time_limit_is_named(lab, show):
    run, limit = "$RVCE_LAUNCH ./patterns iallreduce hang", "[job]\ntime = 3s\n"
    lab.describe("mpich", PATTERNS, run, 4, more=limit)
    lab.run(code=124)
    tab, replay = show()
    said = told(tab, replay)
    reason, stuck, silent, *_ = said.splitlines()
    assert reason == "over the time limit of 3s"
    assert stuck == "Never returned from MPI_Wait: rank 0, rank 2, rank 3."
    assert re.match(r"Rank 1 made its last call .* until it ended\.", silent)
    assert {fate(lane) for lane in replay.lanes} == {"stopped"}
    assert "wait for" not in said


def test_each_way_to_break_off_names_the_rank(lab, show):
    run = "for f in overflow abort exit; do $RVCE_LAUNCH ./patterns probe $f || :; done"
    lab.describe("mpich", PATTERNS, run, 3)
    lab.run()
    assert re.findall(r"Rank (.*?),", told(*show())) == [
        "1 #1 got SIGSEGV",
        "1 #2 called MPI_Abort",
        "1 #3 exited without MPI_Finalize",
    ]


@pytest.mark.parametrize(
    ("description", "cause"),
    [
        ("[run]\nkill -FPE $$\n", "killed by SIGFPE"),
        ("[job]\nmemory = 20M\n[run]\ntail /dev/zero\n", "over the memory limit"),
        ("[build]\nexit 3\n[run]\ntrue\n", "the build failed"),
        ("[run]\ntrue\n[step plot]\nfalse\n", "step plot"),
    ],
)
def test_a_failed_job_has_the_reason_that_run_gave(lab, show, description, cause):
    lab.box.describe(f"[setup]\nulimit -v 1000000\n{description}[trace]\nprocesses\n")
    reason = re.search(r"job 1 failed: (.*?);", lab.box.rvce("run", code=None).stderr)[1]
    assert cause in reason
    assert told(*show()).splitlines()[0] == reason


FORKS = """import os, sampled
held = b"x" * (300 << 20)
for worker in range(4):
    if not os.fork():
        for _ in range(1 + worker):
            sampled.stay()
        os._exit(0)
for _ in range(4):
    os.wait()
"""


def test_memory_that_workers_share_counts_once(lab, show):
    lab.box.write("forks.py", FORKS)
    sample(lab, "python3 forks.py", "[job]\nmemory = 1G\n")
    tab, replay = show()
    used = re.search(r"asked for 1.0 GiB, used ([\d.]+) MiB", told(tab, replay))
    assert 300 < float(used[1]) < 360
    assert 300 * MIB < max(each.memory for each in replay.usage) < 360 * MIB
    assert replay.steps[0].memory < 360 * MIB
    assert sum(row[0].endswith("forks.py") for row in rows(tab, "processes")) == 5


MAKEFILE = """all: $(addprefix small,$(shell seq 39)) large
small%:
\twhile [ ! -e large ]; do sleep 0.5; done
large:
\tpython3 sampled.py 300 '<b>bold</b>' --token hunter2 && touch large
"""


def test_the_heaviest_of_many_processes_is_shown_with_its_command(lab, show):
    need("make")
    lab.box.write("Makefile", MAKEFILE)
    sample(lab, "make -j")
    tab, replay = show()
    command, _, memory, *_, label = rows(tab, "processes")[0]
    assert command.endswith("python3 sampled.py 300 '<b>bold</b>' --token ***")
    assert 300 < float(memory.removesuffix(" MiB")) < 330
    assert len(replay.processes) > 40
    assert label in [process.label for process in replay.process_lanes()]
    expect(tab.locator("#lighter")).to_contain_text("lighter processes have no lane")
    assert command in text.render(replay)
    assert json.dumps(command) in perfetto.render(replay)
    tab.set_viewport_size({"width": 390, "height": 800})
    tab.wait_for_function("() => document.documentElement.scrollWidth <= 390")


def test_a_shell_is_not_charged_with_its_children_s_io(lab, show):
    source = "{ head -c 8M /dev/urandom; python3 sampled.py; }"
    sample(lab, f"{source} | cat | gzip -1 | wc -c\npython3 sampled.py")
    tab, replay = show()
    tab.get_by_role("button", name="I/O").click()
    assert {row[0] for row in rows(tab, "processes")[:2]} == {"cat", "gzip -1"}
    shells = [process for process in replay.processes if process.record.name == "bash"]
    assert len(shells) == 2
    for shell in shells:
        assert shell.record.read + shell.record.written < MIB / 4
        assert max(each.io for each in shell.samples) < 4 * MIB


def test_the_keyboard_alone_reaches_a_call_a_message_and_a_cell(lab, show):
    lab.describe("mpich", "$MPICC ring.c -o ring", "$RVCE_LAUNCH ./ring 2 -1 finish")
    lab.run()
    tab, _ = show()

    def press(*keys):
        for key in keys:
            tab.keyboard.press(key)
        return expect(tab.locator("#tip"))

    def tab_to(id):
        assert any(
            press("Tab") and tab.evaluate("document.activeElement.id") == id for _ in range(12)
        )

    tab_to("overlay")
    press("ArrowDown", "ArrowDown", *["ArrowLeft"] * 6).to_contain_text("MPI_Init · rank 1")
    press("ArrowRight").to_contain_text("MPI_Sendrecv · rank 1")
    press("m").to_contain_text(re.compile(r"^rank (0 → rank 1|1 → rank 2)\s4 B, tag 0"))
    press("Escape").to_be_hidden()
    tab_to("matrix")
    press().to_have_text("rank 0 → rank 1\n2 messages, 8 B")
    press("ArrowDown", "ArrowRight").to_have_text("rank 1 → rank 2\n2 messages, 8 B")
    press("ArrowUp").to_have_text("rank 0 → rank 2\nnothing")
