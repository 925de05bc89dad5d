"""Run inside a build or step, after `[setup]`: prints the shell that readies it for its ranks."""

from __future__ import annotations

import os
import shlex
import sys

from rvce.core.errors import RvceError
from rvce_server import toolchain
from rvce_server.parallel import mpi

# Ranks that use no library are plain copies, which know their place from two variables.
_COPIES = """\
rvce_ranks() (
  export RVCE_RANKS=$1 RVCE_RANK=0; shift; started= status=0
  while [ "$RVCE_RANK" -lt "$RVCE_RANKS" ]; do
    "$@" & started="$started $!"; RVCE_RANK=$((RVCE_RANK + 1))
  done
  for rank in $started; do wait "$rank" || { failed=$?; [ $status != 0 ] || status=$failed; }; done
  exit $status
)
[ -z "${BASH_VERSION-}" ] || export -f rvce_ranks
"""


def main() -> int:
    try:
        if sys.argv[1] == "build":
            _write_header(*sys.argv[2:4])
        else:
            print(_step(sys.argv[2], *map(int, sys.argv[3:])))
    except (RvceError, OSError) as error:
        print(f"rvce: {error}", file=sys.stderr)
        return RvceError.exit_code
    return 0


def _write_header(parallel: str, workspace: str) -> None:
    library = mpi.find_library(os.environ).flavour if parallel == "mpi" else parallel
    toolchain.write_header(toolchain.include_folder(workspace), library)


def _step(parallel: str, ranks: int, cpus: int, shell: int) -> str:
    settings, text = {"RVCE_RANKS": str(ranks)}, ""
    if parallel == "mpi":
        command = mpi.launcher(mpi.find_library(os.environ), ranks, cpus, os.environ)
        settings["RVCE_LAUNCH"] = " ".join(command)
    elif parallel == "pvm":
        from rvce_server.parallel import pvm

        settings |= pvm.start(shell) | {"RVCE_LAUNCH": ""}  # a PVM program spawns its own tasks
    elif not os.environ.get("RVCE_LAUNCH", "").startswith("srun "):
        settings["RVCE_LAUNCH"], text = f"rvce_ranks {ranks}", _COPIES
    return text + "".join(f"export {name}={shlex.quote(v)}\n" for name, v in settings.items())
