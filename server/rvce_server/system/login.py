"""What a non-interactive login shell has: its variables, its functions and its limits.

It is captured when a job is submitted and stored with it, so that no task pays for a login and no
job sees what an earlier one, or the scheduler, had.
"""

from __future__ import annotations

import os
import re
import select
import shutil
import signal
import subprocess
import time
from collections.abc import Mapping

from rvce.core.errors import RvceError
from rvce.core.storage.records import Record

_PATIENCE = 120
_FRESH_FOR = 5.0
_PROFILES = (".bash_profile", ".bash_login", ".profile", ".bashrc", ".zprofile", ".login")
_NOT_KEPT = re.compile(
    r"_$|PWD$|OLDPWD$|SHLVL$|SSH_(CLIENT|CONNECTION|TTY)$"
    r"|RVCE_(JOB_ID|TASK_ID|STEP_ID|ATTEMPT|CPUS|WORKSPACE|LAUNCH|RUNNER)$"
)
# Login scripts may print anything, so the report comes between marks.
_REPORT = r"""printf '\0rvce-login\0'
[ -z "${BASH_VERSION-}" ] || { declare -f; shopt -q extglob && echo '#extglob'; }
printf '\0umask '; umask
for n in s n c; do printf 'ulimit -S -%s %s\n' $n "$(ulimit -S -$n)"; done
printf '\0'; /usr/bin/env -0 || /usr/bin/env | tr '\n' '\0'; printf '\0rvce-login\0'"""
_MARK = "\0rvce-login\0"
_VARIABLE = re.compile(r"\\\$|\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)(?::-([^}]*))?\})", re.ASCII)


class Login(Record, kind="login"):
    """What a login shell had when a job was submitted. It is stored in the job's folder."""

    env: dict[str, str]
    functions: str = ""
    limits: str = ""  # shell that restores its umask and ulimits


_latest: list[tuple[object, float, Login]] = []


def capture() -> Login:
    """The last capture serves for a few seconds, unless a profile has changed."""
    stamps = [_stamp(os.path.expanduser(f"~/{name}")) for name in _PROFILES]
    if not (_latest and _latest[0][0] == stamps and time.monotonic() < _latest[0][1]):
        _latest[:] = [(stamps, time.monotonic() + _FRESH_FOR, _capture())]
    return _latest[0][2]


def shell(env: Mapping[str, str]) -> str:
    return shutil.which("bash", path=env.get("PATH")) or shutil.which("bash") or "/bin/sh"


def expand(text: str, env: Mapping[str, str]) -> str:
    """Replace a leading `~`, `$NAME`, `${NAME}` and `${NAME:-default}`. `\\$` is a dollar."""

    def value(found: re.Match[str]) -> str:
        if found[0] == "\\$":
            return "$"
        return env.get(found[1] or found[2]) or expand(found[3] or "", env)

    return _VARIABLE.sub(value, re.sub(r"^~(?=/|$)", "${HOME}", text))


def _capture() -> Login:
    inherited = dict(os.environ)
    program = shell(inherited)
    report = _ask([program, "-l", "-c", _REPORT], program)
    if len(report) < 3:  # a profile replaced the shell, or left it
        report = _ask([program, "-c", _REPORT], program)
    if len(report) < 3:
        raise RvceError(f"{program} cannot be started on this host, and jobs need a shell")
    functions, limits, *variables = report
    own = inherited.get("SHELL", "")
    if os.path.basename(own) in ("zsh", "fish", "tcsh", "csh", "ksh"):
        # Steps run in bash, but this user's settings are in another shell's profile.
        mark = r"printf '\0rvce-login\0'"
        variables += _ask(["-" + os.path.basename(own), "-c", f"{mark}; env -0; {mark}"], own)
    pairs = (item.partition("=") for item in variables)
    env = {name: value for name, _, value in pairs if name and not _NOT_KEPT.match(name)}
    # Some systems' profiles reset PATH, which would lose a container's or a local user's own.
    folders = [*env.get("PATH", "").split(":"), *inherited.get("PATH", "").split(":")]
    env["PATH"] = ":".join(dict.fromkeys(filter(None, folders)))
    if functions.endswith("#extglob\n"):
        functions = "shopt -s extglob\n" + functions
    return Login(env, functions, limits)


def _ask(argv: list[str], program: str) -> list[str]:
    """The fields between the marks. Whatever the profile left running is not waited for."""
    data, deadline = b"", time.monotonic() + _PATIENCE
    try:
        process = subprocess.Popen(
            argv,
            executable=program,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
    except OSError:
        return []
    with process:
        assert process.stdout
        while data.count(_MARK.encode()) < 2:
            if not select.select([process.stdout], [], [], max(0, deadline - time.monotonic()))[0]:
                os.killpg(process.pid, signal.SIGKILL)
                raise RvceError(
                    f"a login shell ({program} -l) did not finish starting in {_PATIENCE} s. "
                    "Look in your profile on this host for something that waits."
                )
            if not (more := os.read(process.stdout.fileno(), 1 << 16)):
                break
            data += more
    parts = os.fsdecode(data).split(_MARK)
    return parts[1].split("\0") if len(parts) > 2 else []


def _stamp(path: str) -> int:
    try:
        return os.stat(path).st_ctime_ns
    except OSError:
        return 0
