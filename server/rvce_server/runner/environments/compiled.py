"""A project's compiled modules: what they may be made from, and what must not get in their way."""

from __future__ import annotations

import contextlib
import posixpath
import re
from collections.abc import Collection, Iterable

from rvce.core.errors import FileError
from rvce.core.python.recipe import digest
from rvce.core.text import some
from rvce_server.runner.environments.places import overlay_of
from rvce_server.store import leases
from rvce_server.store.job import Job
from rvce_server.store.store import Store

is_source = re.compile(
    r"(?i).*\.(c|cc|cpp|cxx|cu|h|hh|hpp|hxx|cuh|inc|i|s|pyx|pxd|pxi|tp|\w+\.in|rs|f|f\d\d|pyf|go|zig"
    r"|cmake|proto|mk)|CMakeLists\.txt|Cargo\.\w+|meson\.\w+|\w*_build\.py|_*build\w*\.py|hatch\.toml"
    r"|(GNU)?makefile"
).fullmatch
# No compiler reads these, unless a source names them.
_is_inert = re.compile(
    r"(?i)(.*\.(py[ic]?|ipynb|md|rst|html|css|pdf|png|jpe?g|gif|svg|desc)|(.*/)?\.git\w*(/.*)?"
    r"|docs?/.*|(.*/)?(LICEN[CS]E|COPYING|README|CHANGELOG|CHANGES|AUTHORS)(\.txt)?)"
).fullmatch
_LARGEST = 4 << 20


def named_by_sources(sent: Collection[str]) -> tuple[str, ...]:
    """The names of the sent files that a compiled source mentions, or a file that it includes."""
    by_name: dict[str, list[str]] = {}
    for path in sent:
        by_name.setdefault(posixpath.basename(path), []).append(path)
    unread, named = list(filter(is_source, by_name)), set[str]()
    seen = set(unread)
    while unread:
        for path in by_name[unread.pop()]:
            with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
                text = file.read(_LARGEST).decode(errors="surrogateescape")
                words = re.findall(r"[\w.+-]+", text) + re.findall(r'[^"/\n]+(?=")', text)
                named |= by_name.keys() & words
        unread += named - seen
        seen |= named
    return tuple(sorted(named))


def sources(sent: dict[str, bytes], named: Collection[str]) -> str:
    """A digest of every sent file that could be compiled in, also from outside the project."""
    names = set(named)
    paths = (it for it in sent if not _is_inert(it) or posixpath.basename(it) in names)
    return digest(sorted((path, sent[path].hex()) for path in paths))


def refuse_sent(sent: Iterable[str], made: Collection[str], suffixes: Collection[str]) -> None:
    """Fail if Python could import a sent file in place of a module that has just been `made`.

    The new one cannot simply stand, since the sync keeps a sent file as it was sent.
    """
    modules = {re.sub(r"\.[^/]*$", "", path) for path in made}
    rivals = {*made, *(module + suffix for module in modules for suffix in suffixes)}
    if stale := sorted(rivals.intersection(sent)):
        raise FileError(
            f"{some(stale)} was sent, and would take the place of the module that is compiled "
            "here from the sources. Add it to [ignore], or delete it."
        )


def make_way(job: Job, modules: list[str]) -> None:
    """Before `modules` are compiled again in the workspace: fail if another job relies on them."""
    store, workspace = Store(job.home), job.spec.workspace
    users = [
        other
        for other in (store.each(store.active()) if modules else ())
        if other.id not in (job.id, *job.chain) and other.spec.workspace == workspace
        if other.holds_workspace and not other.submission.spec.snapshot
        if (overlay_of(other) / "shared").exists() and not other.is_marked("replaced")
    ]
    leased = {lease.token for lease in leases.read(job.home, workspace)}
    for other in users:
        is_forced = any("forced" in warning for warning in other.warnings)
        if other.submission.token in leased and not is_forced:
            raise FileError(
                f"job {other.id} is unfinished, and this would compile {some(modules)} again "
                "under it. `rvce run --snapshot` goes ahead beside it. Or let it end first."
            )
    for other in users:
        other.warn(f"{some(modules)} changed under it, in the build of job {job.id}")
