"""What a non-interactive login shell has: its variables, its functions and its limits.

It is captured when a job is submitted and stored with it, so that no task pays for a login and no
job sees what an earlier one, or the scheduler, had.
"""

from __future__ import annotations

import contextlib
import glob
import logging
import os
import re
import select
import shutil
import signal
import subprocess
import time
from collections.abc import Mapping
from pathlib import Path
from socket import gethostname

from rvce.core.errors import RvceError
from rvce.core.storage.records import Record

_log = logging.getLogger(__name__)

_PATIENCE = 120
_FRESH_FOR = 5.0
_PROFILES = (
    "~/.bash_profile ~/.bash_login ~/.profile ~/.bashrc ~/.bashrc.d/* ~/.zshenv ~/.zprofile "
    "~/.login ~/.cshrc ~/.tcshrc ~/.config/fish/config.fish /etc/environment /etc/profile"
)
_SOURCED = re.compile(r"""(?m)(?:^|\s)(?:\.|source)\s+["']?([^\s"';]+)""")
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
# A profile that ends in `exec zsh` reports from there instead.
_ON_EXEC = f"""() {{ [ $# = 0 ] && return; [ $BASH_SUBSHELL = 0 ] || builtin exec "$@"
unset -f exec; export _rvce_exec="$*"; {_REPORT}; exit; }}"""
_MARK = "\0rvce-login\0"
_VARIABLE = re.compile(r"\\\$|\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)(?::-([^}]*))?\})", re.ASCII)


class Login(Record, kind="login"):
    """What a login shell had when a job was submitted. It is stored in the job's folder."""

    env: dict[str, str]
    functions: str = ""
    limits: str = ""  # shell that restores its umask and ulimits


_latest: list[tuple[object, float, Login]] = []
_at_start: list[object] = []


def capture() -> Login:
    """The last capture serves for a few seconds, unless a profile has changed."""
    profiles = _profiles()
    if not (_latest and _latest[0][0] == profiles and time.monotonic() < _latest[0][1]):
        _latest[:] = [(profiles, time.monotonic() + _FRESH_FOR, _capture())]
    return _latest[0][2]


def note_profiles() -> None:
    _at_start.append(_profiles())


def is_outdated() -> bool:
    """Whether a profile has changed since this agent got its environment, as from `.bashrc`."""
    return bool(_at_start) and _at_start != [_profiles()]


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
        report = _ask([program, "-l", "-c", _REPORT], program, {"BASH_FUNC_exec%%": _ON_EXEC})
    if len(report) < 3:
        report = _ask([program, "-c", _REPORT], program)
        _log.warning(
            "the login profile on %s ends its shell, so jobs lack what it sets", gethostname()
        )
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
    if other := env.pop("_rvce_exec", ""):
        _log.warning(
            "the login profile on %s runs `exec %s`; jobs get what it set before that",
            gethostname(),
            other,
        )
    # Some systems' profiles reset PATH, which would lose a container's or a local user's own.
    folders = [*env.get("PATH", "").split(":"), *inherited.get("PATH", "").split(":")]
    env["PATH"] = ":".join(dict.fromkeys(filter(None, folders)))
    if functions.endswith("#extglob\n"):
        functions = "shopt -s extglob\n" + functions
    return Login(env, functions, limits)


def _ask(argv: list[str], program: str, extra: Mapping[str, str] = {}) -> list[str]:
    """The fields between the marks. Whatever the profile left running is not waited for."""
    data, deadline = b"", time.monotonic() + _PATIENCE
    try:
        process = subprocess.Popen(
            argv,
            executable=program,
            env={**os.environ, **extra},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
    except (FileNotFoundError, PermissionError):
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


def _profiles() -> dict[str, str]:
    """The text of each file that a login may read, and of those that they source by name."""
    names, texts = _PROFILES.split(), {}
    for name in names:
        for path in glob.glob(expand(name, os.environ)):
            if path not in texts and os.path.isfile(path):
                with contextlib.suppress(OSError):
                    texts[path] = Path(path).read_text("latin-1")
                    names += _SOURCED.findall(texts[path])
    return texts
