"""Run inside a step, after `[setup]`: builds the tracers if need be, and prints shell to load them.

A built tracer is cached under the digest of its source and of the kind of machine.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import shlex
import subprocess
import sys
from pathlib import Path

from rvce.core import durable
from rvce.core.text import printable
from rvce_server.context import rvce_home
from rvce_server.tracing import notes

_SOURCES = Path(__file__).parent
_FLAGS = ["-std=gnu99", "-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-pthread"]


class _UnbuiltError(Exception):
    pass


def main() -> None:
    """The arguments are `build` or `step`, then the kinds of trace."""
    phase, *kinds = sys.argv[1:]
    for kind in sorted({"mpi", "pvm"}.intersection(kinds)):
        try:
            library = _library(kind)
        except (_UnbuiltError, OSError) as error:
            if phase == "step":  # the build only warms the cache, for nodes without a compiler
                _warn(f"{kind.upper()} calls are not traced: {error}")
        else:
            if phase == "step":
                print(_loading(library))


def _warn(text: str) -> None:
    print(f"rvce: warning: {text}", file=sys.stderr)
    if folder := os.environ.get("RVCE_TRACE"):
        notes.warn(Path(folder), text)


def _loading(library: Path) -> str:
    # LD_PRELOAD splits at spaces, so such a path is found through the search path instead.
    if " " not in str(library):
        return _prepend("LD_PRELOAD", library)
    return f"{_prepend('LD_LIBRARY_PATH', library.parent)}\n{_prepend('LD_PRELOAD', library.name)}"


def _prepend(name: str, value: object) -> str:
    return f'export {name}={shlex.quote(str(value))}"${{{name}:+:${name}}}"'


def _library(kind: str) -> Path:
    if sys.platform != "linux":
        raise _UnbuiltError("the tracer needs Linux")
    digest = hashlib.sha256(os.uname().machine.encode())
    with contextlib.suppress(ValueError, OSError):
        digest.update(str(os.confstr("CS_GNU_LIBC_VERSION")).encode())
    for source in sorted(_SOURCES.glob("*.[ch]")):
        digest.update(source.read_bytes())
    library = rvce_home() / "tracers" / digest.hexdigest()[:16] / f"librvce-{kind}.so"
    if not library.exists():
        _build(_SOURCES / f"{kind}.c", library)
    return library


def _build(source: Path, library: Path) -> None:
    draft = durable.private_folder(library.parent) / f".{os.urandom(6).hex()}"
    complaint = "there is no C compiler. Load one in [setup], or set CC."
    try:
        # The system's compiler comes first: its output needs no module's libraries.
        for compiler in (["cc"], ["gcc"], os.environ.get("CC", "clang").split()):
            command = [*compiler, *_FLAGS, str(source), "-o", str(draft), "-ldl"]
            with contextlib.suppress(FileNotFoundError):
                done = subprocess.run(command, capture_output=True)
                if done.returncode == 0:
                    return os.replace(draft, library)
                last = done.stderr.strip().rpartition(b"\n")[2]
                complaint = f"{compiler[0]} could not build the tracer ({printable(last)})"
        raise _UnbuiltError(complaint)
    finally:
        draft.unlink(missing_ok=True)
