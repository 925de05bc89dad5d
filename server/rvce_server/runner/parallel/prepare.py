"""Run inside a build or step, after `[setup]`: prints the shell that readies it for its ranks."""

from __future__ import annotations

import os
import shlex
import sys
import zlib
from pathlib import Path

from rvce.core.errors import RvceError
from rvce.core.storage import durable
from rvce_server.runner import toolchain
from rvce_server.runner.parallel import mpi, pvm
from rvce_server.system.parts import rvce_home

# Ranks that use no library are plain copies, which know their place from two variables.
_COPIES = b"""#!/bin/sh
RVCE_RANKS=$1 RVCE_RANK=0 started= status=0
export RVCE_RANKS RVCE_RANK
shift
while [ "$RVCE_RANK" -lt "$RVCE_RANKS" ]; do
  "$@" &
  started="$started $!" RVCE_RANK=$((RVCE_RANK + 1))
done
for rank in $started; do
  wait "$rank" || { failed=$?; [ $status != 0 ] || status=$failed; }
done
exit $status
"""


def main() -> int:
    """The arguments are those of `_write_header` or `_step`, after `build` or `step`."""
    try:
        if sys.argv[1] == "build":
            _write_header(*sys.argv[2:4])
        else:
            print(_step(sys.argv[2], *map(int, sys.argv[3:])))
    except (RvceError, OSError) as error:
        print(f"rvce: {error}", file=sys.stderr)
        return RvceError.exit_code
    return 0


def _write_header(parallel: str, top: str) -> None:
    library = mpi.find_library(os.environ).flavour if parallel == "mpi" else parallel
    toolchain.write_header(toolchain.include_folder(Path(top)), library)


def _step(parallel: str, ranks: int, cpus: int, shell: int) -> str:
    settings = {"RVCE_RANKS": str(ranks)}
    if parallel == "mpi":
        settings |= mpi.launch_settings(mpi.find_library(os.environ), ranks, cpus, os.environ)
    elif parallel == "pvm":
        settings |= pvm.start(shell) | {"RVCE_LAUNCH": ""}  # a PVM program spawns its own tasks
    elif not os.environ.get("RVCE_LAUNCH", "").startswith("srun "):
        settings |= _copies(ranks)
    return "".join(f"export {name}={shlex.quote(value)}\n" for name, value in settings.items())


def _copies(ranks: int) -> dict[str, str]:
    """The program is found on PATH, because `$RVCE_LAUNCH` cannot hold a path with spaces."""
    program = rvce_home() / "launchers" / f"{zlib.crc32(_COPIES):08x}" / "rvce-ranks"
    if not os.access(program, os.X_OK):
        durable.private_folder(program.parent)
        durable.create_file(program, _COPIES)
        program.chmod(0o700)
    path = f"{os.environ.get('PATH', os.defpath)}:{program.parent}"
    return {"RVCE_LAUNCH": f"{program.name} {ranks}", "PATH": path}
