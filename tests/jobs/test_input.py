"""`rvce run --tty` and `--stdin`."""

import hashlib
import json
import os
import signal
import subprocess

import pytest

from rvce.cli.keystrokes import Escape
from rvce.core.messages.control import INPUT_AHEAD
from tests.support import wait_until
from tests.support.rig import HOST, Rig
from tests.support.screen import Screen
from tests.support.site import GATE

PIPED = {"stdin": subprocess.PIPE}
DEBUGGED = """\
import os, signal, time
print("size", *os.get_terminal_size(), os.environ["TERM"], os.environ["FROM_SETUP"])
answer = 6
breakpoint()
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGWINCH, lambda *_: print("now", *os.get_terminal_size()))
try:
    print("waiting")
    time.sleep(60)
except KeyboardInterrupt:
    open("out", "w").write(f"{answer} {open('built').read()}")
"""


def stored_input(site):
    return site.box.home / ".rvce/jobs/1/attempt-1/exec-run/input"


@pytest.mark.parametrize("scheduler", ["slurm", "builtin", "openpbs"], indirect=True)
def test_a_job_has_a_terminal_for_pdb_resizing_and_ctrl_c(site):
    site.box.write("main.py", DEBUGGED)
    site.describe(
        "[send]\nmain.py\n[setup]\nexport FROM_SETUP=yes\n[build]\necho made | tee built\n"
        "[run]\npython3 main.py\n[fetch]\nout"
    )
    with Screen(site.box, "run", "--tty") as screen:
        screen.expect("made\r\n")
        screen.expect("size 100 30 xterm-256color yes\r\n")
        screen.expect(f"> {site.box.work}/main.py(")
        screen.expect("(Pdb) ")
        screen.type("answer *= 7\r")
        screen.expect("(Pdb) ")
        screen.type("c\r")
        screen.expect("waiting")
        screen.resize(40, 120)
        screen.expect("now 120 40")
        screen.type("\x03")
        screen.end()
    assert (site.box.work / "out").read_text() == "42 made\n"


@pytest.mark.parametrize("scheduler", ["slurm"], indirect=True)
def test_piped_input_reaches_a_job_whole(site):
    data = os.urandom(3 << 20)
    process = site.box.start("run", "--stdin", "--", "sha256sum", errors=None, **PIPED)
    out, err = process.communicate(data, timeout=60)
    assert (process.returncode, out[:64].decode()) == (0, hashlib.sha256(data).hexdigest()), err
    assert not stored_input(site).exists()


@pytest.mark.parametrize("scheduler", ["slurm", "builtin"], indirect=True)
def test_piped_input_ends_on_a_terminal_too(site):
    site.describe("[job]\nhold = yes")
    process = site.box.start("run", "--tty", "--", "test -t 0; wc -c", **PIPED)
    process.stdin.write("one\ntwo")
    process.stdin.close()
    wait_until(stored_input(site).with_name("input-ended").exists)
    site.rvce("job", "release", "1")
    process.wait(timeout=60)
    out, err = process.stdout.read(), process.stderr.read()
    assert (process.returncode, out) == (0, "one\ntwo7\n"), err


def test_a_terminal_is_left_and_taken_again(local):
    script = r"printf '\033[?1049hready\n'; read a; read b; echo got $a $b; exit 3"
    with Screen(local.box, "run", "--tty", "--", script) as screen:
        screen.expect("ready")
        screen.type("~~one\r~.")
        assert "\x1b[?1049lrvce: detached; job 1 goes on" in screen.end(130)
    with Screen(local.box, "resume") as screen:
        screen.expect("has this terminal")
        screen.process.terminate()
        screen.end(-signal.SIGTERM)
    with Screen(local.box, "resume") as screen:
        screen.expect("has this terminal")
        screen.type("two\r")
        assert "got ~one two\r\n" in screen.end(3)
    assert "`rvce run --tty`" in local.rvce("job", "rerun", "1", code=2).stderr


def test_the_latest_command_has_the_terminal_to_itself(local, tmp_path):
    with Screen(local.box, "run", "--tty", "--", "read a; echo $a; read b; echo got $b") as first:
        first.expect("has this terminal")
        first.type("one\r")
        first.expect("one\r\none")
        local.box.work = tmp_path
        (tmp_path / "job.desc").write_text(f"[remote]\ndir = {local.workspace}")
        with Screen(local.box, "resume", "1") as second:
            assert "taken over the terminal" in first.end(125)
            second.type("two\r")
            assert "got two" in second.end()


def test_ctrl_c_detaches_from_a_job_that_has_not_started(local):
    local.describe("[job]\nhold = yes\n[run]\nread a; echo got $a")
    with Screen(local.box, "run", "--tty") as screen:
        screen.expect("held")
        screen.type("\x03")
        assert "detached" in screen.end(130)
    local.rvce("job", "release", "1")
    with Screen(local.box, "resume", "--json", stdout=subprocess.PIPE) as screen:
        screen.type("early\r")
        assert "got early" in screen.end()
        assert json.load(screen.process.stdout)["job"]["state"] == "success"


def test_a_queued_job_keeps_a_whole_input_without_the_command(local):
    local.describe("[job]\nhold = yes\nretries = 2\n[run]\ncat")
    process = local.box.start("run", "--stdin", **PIPED)
    process.stdin.write("all of it")
    process.stdin.close()
    wait_until(stored_input(local).with_name("input-ended").exists)
    process.kill()
    process.wait()
    assert "`retries` does not apply" in process.stderr.read()
    local.rvce("job", "release", "1")
    assert local.rvce("resume").stdout == "all of it"


def test_ctrl_c_on_a_pipeline_does_not_pass_for_the_end_of_the_input(local):
    local.describe("[run]\nread a; touch ~/up; cat; touch ~/whole")
    pipeline = subprocess.Popen(
        ["bash", "-c", "(echo part; exec sleep 9401) | rvce run --stdin"],
        cwd=local.box.work,
        env=local.box.env,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    local.await_file("up")
    os.killpg(pipeline.pid, signal.SIGINT)
    assert "job 1 is cancelled, because its input was cut short" in pipeline.communicate()[1]
    assert "its input was cut short" in local.rvce("resume", code=125).stderr
    assert not (local.box.home / "whole").exists()


def test_resume_cancels_a_job_whose_input_went_with_its_command(local):
    process = local.box.start("run", "--stdin", "--", "read a; touch ~/up; wc", **PIPED)
    print("part", file=process.stdin, flush=True)
    local.await_file("up")
    process.kill()
    process.communicate()
    resumed = local.rvce("resume", code=125)
    assert (resumed.stdout, "its input was cut short" in resumed.stderr) == ("", True)


def test_a_run_that_never_reached_its_host_is_not_resumed_without_its_input(box):
    gate = box.write("gate", '#!/bin/sh\n[ -e "$HOME/open" ] && exec "$@"')
    gate.chmod(0o755)
    box.describe(f"[remote]\ncommand = {gate}\nbackend = builtin\n[run]\nwc")
    assert "run it again" in box.rvce("run", "--stdin", "--retry-for", "0", code=75).stderr
    (box.home / "open").touch()
    assert "dropped a run" in box.rvce("resume", code=2).stderr
    assert box.json("status") == []
    assert "nothing to resume" in box.rvce("resume").stderr


def test_input_is_sent_only_so_far_ahead_of_the_job(local):
    wanted = 2 * INPUT_AHEAD
    with open("/dev/zero", "rb") as endless:
        script = f"{GATE}; head -c {wanted} | wc -c"
        process = local.box.start("run", "--stdin", "--", script, stdin=endless)
    path = stored_input(local)
    wait_until(lambda: path.stat().st_size >= INPUT_AHEAD)
    local.until("1", state="running")
    assert path.stat().st_size < INPUT_AHEAD + (1 << 20)
    local.open_gate()
    assert (process.communicate(timeout=60)[0], process.returncode) == (f"{wanted}\n", 0)
    assert not path.exists()


@pytest.mark.parametrize("command", [("run", "--stdin"), ("exec",)])
def test_input_that_cannot_be_read_is_no_empty_input(local, command):
    with open(f"/proc/{os.getpid()}/mem", "rb") as unreadable:
        result = local.rvce(*command, "--", "wc", stdin=unreadable, code=125)
    assert (result.stdout, "cannot read this command's input" in result.stderr) == ("", True)
    assert not local.alive("step-")


@pytest.mark.parametrize("command", [("run", "--stdin"), ("exec",)])
def test_input_that_cannot_be_stored_stops_the_step(local, command):
    process = local.box.start(*command, "--", "read a; touch ~/up; wc", **PIPED)
    print("part", file=process.stdin, flush=True)
    local.await_file("up")
    (path,) = local.box.home.glob(".rvce/**/exec-*/input")
    (path.parent / "input-ended").symlink_to("no/such/folder")
    out, err = process.communicate("rest", timeout=60)
    assert (process.returncode, out, "its input could not be stored" in err) == (125, "", True)


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        ("[run]\ncat", ["--tty", "--detach"], "not --detach"),
        ("[run]\ncat", ["--stdin", "--later"], "not --later"),
        ("[job]\narray = 1-2\n[run]\ncat", ["--stdin"], "an array or a sweep"),
        ("[step a]\ncat\n[step b]\ncat", ["--tty"], "this has 2"),
        ("[build]\ncat", ["--stdin"], "this has 0"),
        ("", ["--stdin", "job.sh"], "batch script"),
    ],
)
def test_input_is_refused_where_it_has_no_one_reader(local, text, arguments, message):
    local.box.write("job.sh", "#!/bin/sh\ncat")
    assert message in local.run(text, *arguments, code=2).stderr
    assert not local.workspace.exists()


@pytest.mark.parametrize(
    ("typed", "kept", "found"),
    [
        (b"a\r~.b", b"a\r", True),
        (b"~.", b"", True),
        (b"a~.", b"a~.", False),
        (b"~~.\r~/x", b"~.\r~/x", False),
        (b"~\r~.", b"~\r", True),
    ],
)
def test_the_escape_counts_only_at_the_start_of_a_line(typed, kept, found):
    for pieces in ([typed], [bytes([key]) for key in typed]):
        escape = Escape()
        assert b"".join(escape.filter(it) for it in pieces if not escape.found) == kept
        assert escape.found == found


@pytest.fixture(scope="module")
def far():
    with Rig() as rig:
        (rig.work / "job.desc").write_text(f"[remote]\nhost = {HOST}\nbackend = builtin\n")
        assert rig.measure("rvce exec -- true").code == 0
        yield rig


def test_piped_input_arrives_once_across_cuts(far):
    data = os.urandom(1_500_000)
    (far.work / "data").write_bytes(data)
    far.link.cut_every = 400_000
    cost = far.measure("cat data | rvce run --stdin -- sha256sum", timeout=100)
    far.link.cut_every = None
    assert (cost.code, cost.out[:64]) == (0, hashlib.sha256(data).hexdigest()), cost.err
    assert cost.connections >= 3
    assert cost.bytes < 2 * len(data)


def test_keys_arrive_once_across_cuts(far):
    with Screen(far, "run", "--tty", "--", "echo ready; echo got $(head -4)") as screen:
        screen.expect("ready")
        for word in ("one", "two"):
            screen.type(f"{word}\r")
            screen.expect(word)
            far.link.cut()
            screen.type("cut\r")
            screen.expect("reconnecting")
        assert "got one cut two cut\r\n" in screen.end()
