"""`rvce watch`, as a process beside an editing user."""

import contextlib
import os
import signal
import threading

import pytest
from watchdog import events

from rvce.client.observer import Observer
from rvce.client.records.store import tree_state
from rvce.client.scan.outgoing import Outgoing
from rvce.client.watch import file_events
from rvce.client.watch.edits import Edits
from rvce.core.model.spec import PathRule
from tests.support import wait_until
from tests.support.pair import tree

GATE = "until [ -e ~/go ]; do sleep 0.05; done"


class Watching:
    def __init__(self, process):
        self.process, self.lines = process, []
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self):
        for line in self.process.stderr:
            self.lines.append(line)

    def count(self, words):
        return sum(words in line for line in self.lines)

    def until(self, words, times=1):
        with contextlib.suppress(AssertionError):
            wait_until(lambda: self.count(words) >= times)
        assert self.count(words) >= times, "".join(self.lines)


def watch(box, *options):
    interruptible = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    return Watching(box.start("watch", *options, preexec_fn=interruptible))


def holds(path, text):
    return wait_until(lambda: path.read_text() == text)


def test_saves_renames_and_removals_reach_the_far_end(box):
    box.write("src/a", "1")
    box.write("src/keep", "1")
    box.describe("[send]\n.\n[ignore]\n*.o\n[fetch]\nout")
    watching = watch(box)
    watching.until("up to date")
    for ignored in ("src/a.o", "out/result", ".git/index", "src/.a.swp"):
        box.write(ignored, "x")
    box.write("src/a~", "2").rename(box.work / "src/a")
    holds(box.workspace / "src/a", "2")
    watching.until("up to date", 2)
    assert watching.count("up to date") == 2
    box.write("fresh/deep/b", "3")
    holds(box.workspace / "fresh/deep/b", "3")
    box.write("fresh/deep/b", "4")
    holds(box.workspace / "fresh/deep/b", "4")
    (box.work / "src").rename(box.work / "lib")
    (box.work / "lib/a").unlink()
    wait_until(lambda: sorted(tree(box.workspace))[3:] == ["job.desc", "lib", "lib/keep"])
    watching.process.send_signal(signal.SIGINT)
    assert watching.process.wait() == 130
    assert not watching.count("scanning")


def test_a_burst_is_one_sync(box):
    for number in range(300):
        box.write(f"src/{number}", "old")
    box.describe("[send]\nsrc")
    watching = watch(box)
    watching.until("up to date")
    watching.process.send_signal(signal.SIGSTOP)  # so that a busy machine cannot split the burst
    for number in range(300):
        box.write(f"src/{number}", "new")
    watching.process.send_signal(signal.SIGCONT)
    watching.until("up to date", 2)
    assert watching.count("sent 300 files") == 2


def test_the_description_may_change_and_break(box):
    box.write("a", "1")
    box.write("b", "1")
    box.describe("[send]\na")
    watching = watch(box)
    watching.until("up to date")
    box.describe("[sned]\na")
    watching.until("Still watching")
    box.write("a", "2")
    holds(box.workspace / "a", "2")
    box.describe("[send]\na\nb")
    holds(box.workspace / "b", "1")


def test_it_holds_back_for_a_job_started_beside_it(box):
    box.write("a", "1")
    box.describe(f"[send]\na\n[run]\n{GATE}; cat a")
    watching = watch(box)
    watching.until("up to date")
    box.rvce("run", "--detach")
    box.write("a", "2")
    watching.until("holding back: job 1")
    (box.home / "go").touch()
    assert box.rvce("resume").stdout == "1"
    holds(box.workspace / "a", "2")


def test_with_run_each_change_replaces_the_last_job(box):
    box.write("a", "slow")
    box.describe(f"[send]\n.\n[run]\nif grep -q slow a; then {GATE}; fi; cp a out\n[fetch]\nout")
    watching = watch(box, "--run")
    watching.until("job 1 running")
    box.write("a", "quick")
    watching.until("job 2 success")
    assert (box.work / "out").read_text() == "quick"
    assert [job["state"] for job in box.json("status", "1", "2")] == ["cancelled", "success"]
    assert "nothing to resume" in box.rvce("resume").stderr
    assert not watching.count("job 3")


def test_it_rides_out_an_outage(rig):
    (rig.work / "a").write_text("1")
    (rig.work / "job.desc").write_text("[remote]\nhost = far\ndir = w\nretry-for = 1s\n[send]\na")
    watching = Watching(rig.start("exec rvce watch"))
    watching.until("up to date")
    rig.link.refuse = True
    rig.link.cut()
    (rig.work / "a").write_text("2")
    watching.until("reconnecting in", 3)
    (rig.work / "a").write_text("3")
    rig.link.refuse = False
    holds(rig.far_home / "w/a", "3")


class Notices(Observer):
    def __init__(self):
        self.said = []

    def on_notice(self, text):
        self.said.append(text)


def no_watches(self, *arguments, **options):
    raise OSError(28, "inotify watch limit reached")


@pytest.mark.parametrize("fault", ["limit", "no events", "overflow"])
def test_it_falls_back_to_scanning_and_says_so(tmp_path, monkeypatch, fault):
    path, notices = tmp_path / "a", Notices()
    path.write_text("1")
    handle = file_events.Hints.on_any_event
    if fault == "limit":
        monkeypatch.setattr(file_events.Observer, "schedule", no_watches)
    elif fault == "no events":
        monkeypatch.setattr(file_events.Hints, "on_any_event", lambda self, event: None)
    else:
        lost = events.EventsLostEvent(os.fspath(tmp_path))
        monkeypatch.setattr(
            file_events.Hints, "on_any_event", lambda self, event: handle(self, lost)
        )
    outgoing = Outgoing(tree_state(tmp_path), (PathRule("."),), (), (), False)
    edits = Edits(tmp_path / "job.desc", notices)
    edits.follow(outgoing)
    before = dict(outgoing.source.rows)
    path.write_text("22")
    edits.wait()
    edits.close()
    assert outgoing.source.rows != before
    assert "scanning" in notices.said[0]


def test_a_rerun_keeps_the_params_that_watch_was_given(box):
    box.describe("[params]\nn = 1\n[send]\njob.desc\n[run]\necho n is $n\n")
    watching = watch(box, "--run", "--set", "n=7")
    watching.until("job 1 success")
    assert "n is 7" in box.rvce("job", "rerun", 1).stdout
