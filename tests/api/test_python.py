import re
import subprocess
import sys
from pathlib import Path

import pytest

import rvce
from tests.support import wait_until

MANUAL = (Path(__file__).parents[2] / "docs" / "python.md").read_text()
WAITS = "echo begun; until [ -e go ]; do sleep 0.1; done"
EXPORTED = """
    load describe run submit sync resume connect
    Description Job JobStatus Observer Outcome Remote State StepStatus
    RvceError BackendError ConflictError DescriptionError DiskFullError FileError LinkError
    LoginError MissingResultError NotAllowedError NotFoundError UsageError WaitTimeoutError
    WorkspaceBusyError
    HostJobs all_hosts forget_host
"""
METHODS = """
    status wait follow logs fetch rerun checkout diff
    cancel hold release pause unpause signal checkpoint note remove
"""


def test_the_exported_names_are_these_and_each_is_documented():
    assert sorted(rvce.__all__) == sorted(EXPORTED.split())
    assert {name for name in vars(rvce.Job) if name[0] != "_"} == set(METHODS.split())
    for name in rvce.__all__:
        assert getattr(rvce, name).__name__ == name
        assert re.search(rf"`(rvce\.)?{name}\b", MANUAL), name
    assert not hasattr(rvce, "Session")


def test_importing_rvce_imports_nothing_else():
    code = "import sys; known = set(sys.modules); import rvce; print(*set(sys.modules) - known)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "rvce\n"


def test_the_manuals_examples_run(here, capsys):
    examples, names = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL), {}
    assert len(examples) == 6
    for example in examples:
        exec(example, names)
    assert capsys.readouterr().out == "square 144\none\ntwo\n"


def test_a_failed_job_is_an_outcome_and_outranks_its_missing_result(here):
    outcome = rvce.run(rvce.describe({"run": "exit 3", "fetch": "absent"}))
    assert (outcome.job.state, outcome.exit_code) == (rvce.State.FAILED, 3)
    with pytest.raises(rvce.MissingResultError, match="absent"):
        rvce.run(rvce.describe({"run": "true", "fetch": "absent"}))


def test_fetching_a_sweep_with_a_failed_task_gives_an_outcome(here):
    text = "[sweep]\nn = 0, 3\n[run]\n(exit $n); echo $n > out\n[fetch]\nout\n"
    job = rvce.submit(here.describe(f"[remote]\nbackend = builtin\n{text}"))
    job.wait()
    outcome = job.fetch()
    assert (outcome.exit_code, outcome.fetched.files) == (3, 1)
    assert outcome.job.counts == {"success": 1, "failed": 1}
    assert (here.work / "results/1_1/out").read_text() == "0\n"
    with pytest.raises(rvce.MissingResultError):
        job.fetch("never-written")


def test_a_submitted_job_is_controlled_and_then_resumed(here):
    here.write("data", "1")
    description = rvce.describe({"send": "data", "run": f"{WAITS}; cp data out", "fetch": "out"})
    job = rvce.submit(description)
    wait_until(lambda: job.logs() == "begun\n")
    for timeout in (0, 0.3):
        with pytest.raises(rvce.WaitTimeoutError):
            job.wait(timeout)
    with pytest.raises(rvce.NotAllowedError, match="running"):
        job.hold()
    job.pause("a look")
    wait_until(lambda: job.status().state == "paused")
    job.unpause()
    job.note("the best so far")
    here.write("data", "2")
    with pytest.raises(rvce.WorkspaceBusyError) as busy:
        rvce.sync(description)
    assert busy.value.jobs == (job.id,)
    (here.workspace / "go").touch()
    (outcome,) = rvce.resume()
    assert (outcome.job.notes, outcome.fetched.files) == (("the best so far",), 1)
    assert (here.work / "out").read_text() == "1"
    assert job.wait(0).state == "success"
    job.remove()
    with pytest.raises(rvce.NotFoundError):
        job.status()


def test_a_rerun_keeps_the_params_that_were_given_and_takes_the_other_defaults_anew(here):
    here.describe("[params]\na = 1\nb = 1\n[run]\necho $a $b\n")
    job = rvce.submit(rvce.load(params={"a": 7}))
    job.wait()
    here.describe("[params]\na = 2\nb = 2\n[run]\necho $a $b\n")
    job.rerun()
    assert (job.wait().attempt, job.logs()) == (2, "7 2\n")


def test_progress_is_reported(here):
    class Heard(rvce.Observer):
        def on_transfer(self, direction, done, total):
            transfers.append((direction, done == total))

    transfers = []
    here.write("data", bytes(range(256)) * 4000)
    assert rvce.sync(rvce.describe({"send": "data"}), observer=Heard()).sent.files == 1
    assert transfers[-1] == ("send", True)


def test_bad_arguments_raise_rvces_own_errors(here):
    remote = rvce.connect(host="local")
    for mistake, words in [
        (rvce.load, "rvce init"),
        (rvce.connect, "no job.desc"),
        (lambda: remote.job("twelve"), "not an id"),
        (lambda: remote.jobs(states="sleepy"), "running"),
        (lambda: rvce.submit(rvce.describe("")), "nothing to run"),
        (lambda: rvce.run(rvce.describe(""), wait=True, replace=True), "choose one"),
    ]:
        with pytest.raises(rvce.UsageError, match=words):
            mistake()
