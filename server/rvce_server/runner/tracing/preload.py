"""Loads the tracers into a step, building them on first use.

The runner builds them ahead where it can. Otherwise a step does, after `[setup]` has had its say.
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

from rvce.core.storage import durable
from rvce.core.text import printable
from rvce_server.runner.tracing import notes
from rvce_server.system import parts
from rvce_server.system.parts import rvce_home

_SOURCES = Path(__file__).parent
_FLAGS = ["-std=gnu99", "-O1", "-shared", "-fPIC", "-fvisibility=hidden", "-pthread"]
# For a program whose own `__asan_default_options` hides the tracer's.
_ALLOW_ASAN = 'export ASAN_OPTIONS="${ASAN_OPTIONS:+$ASAN_OPTIONS:}verify_asan_link_order=0"'


class _UnbuiltError(Exception):
    pass


def prelude(kind: str, *, building: bool) -> str:
    """Shell for a step. The build only fills the cache, for nodes that have no compiler."""
    library = _library(kind)
    command = shlex.join([*parts.python_command(__name__), kind, str(library)])
    built = f"[ -e {shlex.quote(str(library))} ]"
    if building:
        return f"{built} || {command} 2>/dev/null || :\n"
    # LD_PRELOAD splits at spaces, so such a path is found through the search path instead.
    loading = _prepend("LD_PRELOAD", library)
    if " " in str(library):
        search = _prepend("LD_LIBRARY_PATH", library.parent)
        loading = f"{search}; {_prepend('LD_PRELOAD', library.name)}"
    return f"if {built} || {command}; then {loading}; {_ALLOW_ASAN}; fi\n"


def build_ahead(kind: str) -> None:
    """Build outside the steps, so that the compiler counts in none of their limits or figures."""
    with contextlib.suppress(_UnbuiltError, OSError):  # the step tries again, and says why not
        if not (library := _library(kind)).exists():
            _build(_SOURCES / f"{kind}.c", library)


def main() -> int:
    """The arguments are the kind of tracer, and where it belongs."""
    kind = sys.argv[1]
    try:
        if sys.platform != "linux":
            raise _UnbuiltError("the tracer needs Linux")
        _build(_SOURCES / f"{kind}.c", Path(sys.argv[2]))
    except (_UnbuiltError, OSError) as error:
        warning = f"{kind.upper()} calls are not traced: {error}"
        print(f"rvce: warning: {warning}", file=sys.stderr)
        if folder := os.environ.get("RVCE_TRACE"):
            notes.warn(Path(folder), warning)
        return 1
    return 0


def _prepend(name: str, value: object) -> str:
    return f'export {name}={shlex.quote(str(value))}"${{{name}:+:${name}}}"'


def _library(kind: str) -> Path:
    digest = hashlib.sha256(os.uname().machine.encode())
    with contextlib.suppress(ValueError, OSError):
        digest.update(str(os.confstr("CS_GNU_LIBC_VERSION")).encode())
    for source in sorted(_SOURCES.glob("*.[ch]")):
        digest.update(source.read_bytes())
    return rvce_home() / "tracers" / digest.hexdigest()[:16] / f"librvce-{kind}.so"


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
