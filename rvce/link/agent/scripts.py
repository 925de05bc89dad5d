"""What is said to the far end's `sh` to start the agent.

The login shell, whichever it is, only has to start `sh`, which then reads these lines.
A shell may read ahead, so nothing follows a line until that line has been answered. Answers look
like `<rvce WORDS>`, and whatever else is printed is noise.
"""

from __future__ import annotations

import shlex
from collections.abc import Iterable

# Leaves a usable interpreter in $_p, which is the user's choice if that is set. The subshell
# is there so that a shell which cannot fork says so aloud.
_FIND_PYTHON = """\
usable(){ "$1" -ISc "import sys,zlib;sys.exit(sys.version_info<(3,9))" </dev/null >/dev/null 2>&1;}
find_python(){ (:);[ "$_p" ]&&{ usable "$_p";return;}
for _p in python3 python /usr/libexec/platform-python;do usable $_p&&return;done
_n=30;while [ $_n -gt 8 ];do _p=python3.$_n;usable $_p&&return;_n=$((_n-1));done;false;}
find_python||{ echo "<rvce no-python>";exit;}
"""

# A traceback from this has the agent sent again.
_MAIN = """\
import os,sys
sys.path.append(sys.argv[1])
from rvce_server.agent.main import main,parts
assert parts.is_whole()
os.write(1,b"<rvce ready>\\n")
main()"""

# The file `start` in the agent's folder is `_FIND_PYTHON` and then this. The installer is given the
# first as an argument, so that it crosses only once.
START_END = f'exec "$_p" -ISXutf8 -c \'{_MAIN}\' "$_a"\n'

# The agent may not yet have heard that it is to listen. On another node it never will.
_JOIN = """\
import os,socket,sys,time
d=sys.argv[1];s=socket.socket(socket.AF_UNIX)
for _ in range(150):
 if os.path.exists(d+"/s") and os.lstat(d).st_uid==os.getuid() and not s.connect_ex(d+"/s"):
  os.write(1,b"<rvce ready>\\n");socket.send_fds(s,[b"j"],[0,1]);s.recv(1);break
 time.sleep(.1)"""


def joining(python: str | None, folder: str) -> bytes:
    """Hands this shell's input and output to the agent that listens in `folder`."""
    join = f'exec "$_p" -ISc {shlex.quote(_JOIN)} {shlex.quote(folder)}'
    return f"{{ _p={_path(python)}\n{_FIND_PYTHON}{join};}}\n".encode()


def greeting(agent: str, python: str | None, *, reinstall: bool = False) -> bytes:
    """Starts the agent if it is there. This is all that an ordinary connection sends."""
    start = "" if reinstall else '[ -r "$_a/start" ]&&. "$_a/start";'
    return f'{_variables(agent, python)};{start}echo "<rvce new>"\n'.encode()


def installation(agent: str, python: str | None, installer: str, tags: Iterable[str]) -> bytes:
    """One compound command, so that the shell has read all of it before any of it runs."""
    installer = installer.replace("'", '"')  # each would take five bytes to quote
    install = f'"$_p" -ISXutf8 -c {shlex.quote(installer)} "$_a" "$_f" {" ".join(tags)}'
    find = f'_f={shlex.quote(_FIND_PYTHON)};eval "$_f"'
    commands = f'{_variables(agent, python)} {find};{install}&&. "$_a/start";exit'
    return f"{{ {commands};}}\n".encode()


def _variables(agent: str, python: str | None) -> str:
    return f"_p={_path(python)} _a=${{RVCE_HOME:-~/.rvce}}/agent/{agent}"


def _path(path: str | None) -> str:
    if not path:
        return ""
    return f"~/{shlex.quote(path[2:])}" if path.startswith("~/") else shlex.quote(path)
