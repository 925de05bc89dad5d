from datetime import datetime, timedelta

import pytest

import rvce
from rvce import drmaa
from rvce.drmaa.template import described
from tests.support import wait_until

Action, State = drmaa.JobControlAction, drmaa.JobState


@pytest.fixture
def session(here):
    with drmaa.Session() as opened:
        yield opened


def shell(script, **attributes):
    return drmaa.JobTemplate(remoteCommand="sh", args=["-c", script], **attributes)


def test_a_template_reaches_the_program_as_given(here, session):
    (here.home / "place").mkdir()
    (here.home / "place" / "in").write_text("fed\n")
    template = session.createJobTemplate()
    template.remoteCommand = "sh"
    template.args = ["-c", 'cat; printf "%s|" "$X" "$@"; echo bad >&2; exit 3', "-", "$(id) *", ""]
    template.jobEnvironment = {"X": "a '$b"}
    template.workingDirectory = f"{template.HOME_DIRECTORY}/place"
    template.inputPath, template.outputPath = ":in", f"far:{template.WORKING_DIRECTORY}/out"
    template.joinFiles, template.jobName = True, "${odd} # name"
    template.nativeSpecification = "project=p priority=5"
    id = session.runJob(template)
    info = session.wait(id, session.TIMEOUT_WAIT_FOREVER)
    assert info[:7] == (id, True, False, "", False, False, 3)
    assert float(info.resourceUsage["wallclock"]) > 0
    assert (here.home / "place" / "out").read_text() == "fed\na '$b|$(id) *||bad\n"
    status = rvce.connect().job(id).status()
    assert (status.name, status.project, status.priority) == ("${odd} # name", "p", 5)
    with pytest.raises(drmaa.InvalidJobException, match="reaped"):
        session.wait(id)


def test_control_takes_a_job_through_drmaas_states(session):
    id = session.runJob(shell("sleep 600", jobSubmissionState=drmaa.JobSubmissionState.HOLD_STATE))
    assert session.jobStatus(id) == State.USER_ON_HOLD
    with pytest.raises(drmaa.SuspendInconsistentStateException):
        session.control(id, Action.SUSPEND)
    for timeout in (session.TIMEOUT_NO_WAIT, 1):
        with pytest.raises(drmaa.ExitTimeoutException):
            session.synchronize([id], timeout)
    for action, state in [
        (Action.RELEASE, State.RUNNING),
        (Action.SUSPEND, State.USER_SUSPENDED),
        (Action.RESUME, State.RUNNING),
        (Action.TERMINATE, State.FAILED),
    ]:
        session.control(id, action)
        wait_until(lambda state=state: session.jobStatus(id) == state)
    info = session.wait(id, session.TIMEOUT_NO_WAIT)
    assert (info.hasExited, info.terminatedSignal, info.wasAborted) == (False, "SIGTERM", False)


def test_waiting_for_any_gives_each_job_once(session):
    held = session.runJob(shell("true", jobSubmissionState="drmaa_hold"))
    bulk = session.runBulkJobs(shell("kill -USR1 $$"), 2, 5, 3)
    assert bulk == ["2_2", "2_5"]
    ended = [session.wait(session.JOB_IDS_SESSION_ANY) for _ in bulk]
    assert sorted((it.jobId, it.terminatedSignal) for it in ended) == [
        (id, "SIGUSR1") for id in bulk
    ]
    session.control(session.JOB_IDS_SESSION_ALL, Action.TERMINATE)
    session.synchronize([session.JOB_IDS_SESSION_ALL])
    assert session.wait(held).wasAborted
    with pytest.raises(drmaa.InvalidJobException, match="no job left"):
        session.wait(session.JOB_IDS_SESSION_ANY)


def test_mistakes_raise_drmaas_exceptions(session):
    for expected, mistake in [
        (drmaa.AlreadyActiveSessionException, session.initialize),
        (drmaa.InvalidJobTemplateException, lambda: session.runJob(drmaa.JobTemplate())),
        (drmaa.InvalidJobException, lambda: session.jobStatus("77")),
        (drmaa.InvalidArgumentException, lambda: session.runBulkJobs(shell(""), 0, 3, 1)),
        (drmaa.UnsupportedAttributeException, lambda: setattr(shell(""), "transferFiles", "o")),
    ]:
        with pytest.raises(expected):
            mistake()
    for expected, attributes in [
        (drmaa.InvalidAttributeValueException, {"nativeSpecification": "cpu=1"}),
        (drmaa.InvalidAttributeValueException, {"startTime": "02/30 10:00"}),
        (drmaa.InvalidAttributeFormatException, {"startTime": "noon"}),
        (drmaa.DeniedByDrmException, {"nativeSpecification": "cpus=9999"}),
    ]:
        with pytest.raises(expected):
            session.runJob(shell("", **attributes))


def test_there_is_no_session_until_one_is_initialized(here):
    with pytest.raises(drmaa.InvalidContactStringException, match=r"absent\.desc"):
        drmaa.Session.initialize("absent.desc")
    with pytest.raises(drmaa.NoActiveSessionException):
        drmaa.Session().createJobTemplate()


def test_times_and_native_arguments(here):
    def spec(**attributes):
        return described(shell("", **attributes), rvce.describe("")).job

    assert spec(startTime="2031/09/03 16:47:27 -07:00").start_at == 1946245647
    past = datetime.now().replace(microsecond=0) - timedelta(minutes=5)
    assert spec(startTime=f"{past:%H:%M:%S}").start_at == (past + timedelta(days=1)).timestamp()
    assert [spec(hardWallclockTimeLimit=t).resources.time for t in (90, "0:01:30")] == [90, 90]
    native = spec(nativeSpecification="cpus=4 --qos=low -l 'a=b c'")
    assert (native.resources.cpus, native.extra) == (4, ("--qos=low", "-l", "a=b c"))
