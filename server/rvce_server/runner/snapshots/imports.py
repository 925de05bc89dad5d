"""Having Python import a job's own code, though an editable install names the live workspace.

A shared virtual environment that names it, or that the job's build may change, is replaced by one
of the job's own, made of links. One elsewhere cannot be, so `sitecustomize` redirects it.
"""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from pathlib import Path

from rvce.core.storage import durable
from rvce_server.runner import shares, toolchain
from rvce_server.store.job import Job

# The files in which an installer writes paths, and the folders that lead to them.
_NAMES_PATHS = re.compile(
    rb"pyvenv\.cfg|bin/[^/]+|lib/[^/]+/site-packages/([^/]+\.(pth|egg-link)|_+editable[^/]+\.py)"
).fullmatch
_LEADS_THERE = re.compile(rb"bin|lib(/[^/]+(/site-packages)?)?").fullmatch
_LARGEST_SCRIPT = 1 << 20

# It runs in whichever Python the job uses.
_REDIRECT = """\
import os, re, sys
def _redirect(here=os.path.dirname(os.path.abspath(__file__))):
    own, live = os.environ.get("RVCE_WORKSPACE"), os.path.dirname(os.path.dirname(here))
    roots = "|".join(map(re.escape, (live, os.path.realpath(live))))
    def moved(path):
        found = own and re.match("(?:%s)(?:/[.]rvce/runs/[^/]+)?(/(?![.]rvce).*)?$" % roots, path)
        new = found and own + (found.group(1) or "")
        exists = new and (os.path.exists(new) or os.path.exists(new + ".py"))
        return new if exists and os.path.realpath(new) != os.path.realpath(path) else path
    sys.path[:] = [moved(path) for path in sys.path if path != here]
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable__"):
            for package, path in list(getattr(module, "MAPPING", {}).items()):
                module.MAPPING[package] = moved(path)
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError:
        sys.modules[__name__] = this
_redirect()
"""


def prepare(job: Job, *, for_build: bool) -> None:
    workspace, base = job.spec.workspace, os.fsencode(job.run_folder())
    hook = toolchain.python_folder(workspace) / "sitecustomize.py"
    if not hook.exists() or hook.read_text() != _REDIRECT:
        durable.private_folder(hook.parent)
        durable.write_file(hook, _REDIRECT.encode(), flush=False)
    rewrite = _Rewriter(workspace, base)
    for path in shares.matches(workspace, job.spec.share):
        shared, own = os.path.join(os.fsencode(workspace), path), os.path.join(base, path)
        is_venv = os.path.islink(own) and os.path.isfile(os.path.join(shared, b"pyvenv.cfg"))
        if is_venv and (for_build or rewrite.is_needed(shared)):
            os.unlink(own)
            _mirror(shared, own, b"", rewrite, for_build)


class _Rewriter:
    """Turns the paths that lead into the workspace to the same places in a job's folder."""

    def __init__(self, workspace: str, base: bytes) -> None:
        roots = {os.fsencode(each) for each in (workspace, os.path.realpath(workspace))}
        start = b"|".join(map(re.escape, sorted(roots, key=len, reverse=True)))
        self._path = re.compile(rb"(?<![\w./-])(?:%s)((?:/[^\n'\"]*)?)(?![\w./-])" % start)
        self._base = base

    def __call__(self, text: bytes) -> bytes:
        return self._path.sub(lambda found: self._base + found[1], text)

    def is_needed(self, venv: bytes) -> bool:
        packages = Path(os.fsdecode(venv)).glob("lib/*/site-packages/*")
        named = (p for p in packages if _NAMES_PATHS(os.fsencode(p)[len(venv) + 1 :]))
        return any(self._path.search(path.read_bytes()) for path in named if path.is_file())


def _mirror(source: bytes, target: bytes, below: bytes, rewrite: _Rewriter, deep: bool) -> None:
    """With `deep` each file is a hard link, since an installer replaces files, and not folders."""
    os.mkdir(os.path.join(target, below))
    for item in os.scandir(os.path.join(source, below)):
        path = os.path.join(below, item.name)
        place = os.path.join(target, path)
        if item.is_symlink():
            os.symlink(os.readlink(item.path), place)
        elif item.is_dir() and (deep or _LEADS_THERE(path)):
            _mirror(source, target, path, rewrite, deep)
        elif _NAMES_PATHS(path) and item.is_file() and item.stat().st_size < _LARGEST_SCRIPT:
            text = Path(os.fsdecode(item.path)).read_bytes()
            Path(os.fsdecode(place)).write_bytes(text if b"\0" in text else rewrite(text))
            shutil.copymode(item.path, place)
        elif not deep:
            os.symlink(item.path, place)
        else:
            _link_or_copy(item.path, place)


def _link_or_copy(source: bytes, target: bytes) -> None:
    with contextlib.suppress(OSError):
        return os.link(source, target)
    shutil.copy2(source, target)
    return None
