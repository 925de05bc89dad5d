"""What a job's shells see, and how `[setup]` treats what it sources."""

import subprocess
from types import SimpleNamespace

import pytest

from rvce.core.model.spec import JobSpec
from rvce_server.runner import shell
from rvce_server.system import login
from rvce_server.system.login import Login
from tests.support import need


def test_login_functions_and_variables_reach_setup_and_no_job_sees_anothers(local):
    profile = local.box.home / ".profile"
    profile.write_text('printf noise\nmodule() { export LOADED="$2"; }\nexport SITE=a\numask 027\n')
    first = local.run("[env]\nMINE = 1\n[setup]\nmodule load mpi\n[run]\necho $LOADED $SITE; umask")
    assert first.stdout == "mpi a\n0027\n"
    profile.write_text("export SITE=b\n")
    assert local.run("[run]\necho ${LOADED-no} ${MINE-no} $SITE").stdout == "no no b\n"


def test_sourcing_fails_only_if_the_file_is_missing(local):
    vendor = 'declare -x TOOL="$1"\nfalse\nf() { false; }\nf\ngrep -q nothing /dev/null\n'
    (local.box.home / "vendor.sh").write_text(vendor)
    text = "[setup]\nsource ~/vendor.sh v2\n{}\n[run]\necho $TOOL; false; echo went on"
    assert local.run(text.format(". ~/vendor.sh v3"), code=1).stdout == "v3\n"
    assert local.run(text.format("if then"), code=2).stdout == ""
    for line in (". ~/gone.sh", "false", "g() { false; true; }; g"):
        failed = local.run(text.format(line), code=1)
        assert failed.stdout == ""
        assert "[setup] failed" in failed.stderr and "line 2" in failed.stderr


def test_setup_works_where_there_is_no_bash(tmp_path, monkeypatch):
    monkeypatch.setattr(login, "shell", lambda _: need("dash"))
    (tmp_path / "vendor.sh").write_text("false\nTOOL=yes\nfalse\n")
    for name, printed in (("vendor", "yes\n"), ("gone", "")):
        spec = JobSpec(setup=f"source {tmp_path}/{name}.sh")
        job = SimpleNamespace(spec=spec, login=lambda: Login({}))
        (tmp_path / name).mkdir()
        argv = shell.command(job, tmp_path / name / "step.sh", "echo $TOOL; false; echo on", "")
        result = subprocess.run(argv, capture_output=True, text=True)
        assert (result.stdout, result.returncode) == (printed, 1)


def test_conda_activate_without_its_hook_is_explained(local):
    conda = local.box.home / "bin" / "conda"  # a stand-in that behaves as conda's own program does
    conda.parent.mkdir()
    conda.write_text(
        "#!/bin/sh\n[ $1 = shell.bash ] && echo 'conda() { export ACTIVE=$2; }' && exit\n"
        "echo \"CondaError: Run 'conda init' before 'conda activate'\" >&2; exit 1\n"
    )
    conda.chmod(0o755)
    text = "[env]\nPATH = ~/bin:$PATH\n[setup]\n{}\nconda activate lab\n[run]\necho $ACTIVE"
    hook = 'eval "$(conda shell.bash hook)"'
    assert hook in local.run(text.format(""), code=1).stderr
    assert local.run(text.format(hook)).stdout == "lab\n"


def test_a_failed_build_is_the_jobs_failure_and_nothing_runs(local):
    result = local.run("[build]\necho compiling; exit 2\n[run]\ntouch ran", code=2)
    assert "the build failed" in result.stderr
    assert local.rvce("logs", "1", "--build").stdout == "compiling\n"
    assert not (local.workspace / "ran").exists()


def test_submit_returns_before_the_build_and_builds_never_overlap(local):
    text = "[build]\nmkdir turn; touch ~/up; GATE; rmdir turn\n[run]\ntrue"
    first, second = local.start(text), local.submit(text)
    local.until(second, state="building")
    local.open_gate()
    local.rvce("wait", first, second)


def test_cancelling_stops_a_build(local):
    id = local.start("[build]\ntouch ~/up; sleep 9201\n[run]\ntrue")
    local.rvce("cancel", id)
    local.rvce("wait", id, code=125)
    assert local.run("[build]\ntrue\n[run]\necho next").stdout == "next\n"
    assert not local.alive("9201")


def test_a_signal_gives_128_plus_its_number(local):
    assert "SIGSEGV" in local.run("[run]\nkill -SEGV $$", code=139).stderr


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("$A/${A}x", "$B/$Bx"),
        ("~/x ~", "/h/x ~"),
        ("${NONE:-$HOME}:$NONE:", "/h::"),
        (r"\$A $ $1", "$A $ $1"),
    ],
)
def test_expanding_is_one_pass(text, expected):
    assert login.expand(text, {"A": "$B", "B": "no", "HOME": "/h"}) == expected
