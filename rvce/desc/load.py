"""A file or text to a checked Description. Whatever the input, only DescriptionError is raised.

All the mistakes come in one error, and before any connection is made.
"""

from __future__ import annotations

import dataclasses
import hashlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from rvce.core import VERSION, limits
from rvce.core.errors import DescriptionError, FormatError, UsageError
from rvce.core.log import suppressed
from rvce.core.model.remote import RemoteSettings
from rvce.core.storage import journal
from rvce.core.text import printable, size_text
from rvce.desc import decode, remote, sweep
from rvce.desc.mistakes import Mistakes, nearest, quote
from rvce.desc.model import Choice, Description
from rvce.desc.outline import Outline
from rvce.desc.reader import Reader, note_syntax
from rvce.desc.scope import Scope


def load(
    path: Path,
    *,
    overrides: Mapping[str, str] | None = None,
    check_paths: bool = True,
    choice: Choice | None = None,
) -> Description:
    """With `check_paths`, a `[send]` entry that matches nothing is a mistake."""
    outline = read_outline(path)
    scope = Scope(Mistakes(str(path), outline.text))
    reader = Reader(outline, _absolute(path), scope, overrides or {}, choice or Choice())
    return reader.describe(check_paths)


def load_text(
    text: str,
    folder: Path,
    name: str = "job.desc",
    *,
    overrides: Mapping[str, str] | None = None,
    check_paths: bool = True,
    confined: bool = False,
    choice: Choice | None = None,
) -> Description:
    """As if `text` were the file `name` in `folder`.

    A `confined` description is somebody else's: it has no `[remote]`, and reads only `folder`.
    """
    try:
        if len(text.encode()) > limits.DESCRIPTION_BYTES:
            limit = size_text(limits.DESCRIPTION_BYTES)
            raise DescriptionError(f"{name} is over the limit of {limit}")
    except UnicodeEncodeError:
        raise DescriptionError(f"{name} holds a character that is not valid Unicode") from None
    text, path = decode.tidy(text, name), _absolute(folder / name)
    scope = Scope(Mistakes(name, text), sandbox=path.parent if confined else None)
    reader = Reader(_parse(text), path, scope, overrides or {}, choice or Choice())
    return reader.describe(check_paths)


def rehearsed(description: Description) -> Description:
    """With the `host=` sections and the defaults that are for this machine."""
    job, host = description.job, description.remote.host
    choice = Choice(job.section, host if description._elsewhere else None, job.given, "local")
    text, folder, name = description.text, description.folder, description.path.name
    return load_text(text, folder, name, overrides=description.overrides, choice=choice)


def param_names(text: str) -> set[str]:
    return {entry.head.text for entry in _parse(text).entries("params")}


def job_names(path: Path) -> list[str]:
    sections = read_outline(path).sections
    return list(dict.fromkeys(part.job for part in sections if part.kind == "run" and part.job))


def load_remote(path: Path, host: str | None = None) -> RemoteSettings:
    """`[remote]` alone, so that a mistake elsewhere does not keep a user from their jobs."""
    outline = read_outline(path)
    scope = Scope(Mistakes(str(path), outline.text))
    # A broken title or line could be hiding the host.
    if not any(entry.head.text.lower() == "host" for entry in outline.entries("remote")):
        note_syntax(outline, scope)
    sweep.read_params(outline.entries("params"), scope, {})
    settings = remote.read_remote(outline, scope, _absolute(path).parent, host).settings
    scope.mistakes.raise_any()
    return settings


def remote_for_host(host: str, folder: Path) -> RemoteSettings:
    return remote.with_defaults({"host": remote.host_option(host)}, folder.resolve()).settings


def parse_overrides(assignments: Iterable[str]) -> dict[str, str]:
    """The arguments of `--set`. A later one wins."""
    found = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals or not name.strip():
            raise UsageError(printable(f"--set takes NAME=VALUE, not {quote(assignment)}"))
        found[name.strip()] = value
    return found


def read_outline(path: Path) -> Outline:
    """The file's outline, cached in the folder's `.rvce`, if it has one, until the file changes.

    Importing Lark and building its tables takes longer than all the rest of a warm run.
    """
    data = _read(path)
    cache, digest = path.parent / ".rvce" / f"{path.name}.outline", hashlib.sha256(data).digest()
    with suppressed("reading the cached outline", OSError, FormatError):
        for outline in journal.read(cache, [Outline]):
            if (outline.version, outline.digest) == (VERSION, digest):
                return outline
    outline = dataclasses.replace(_parse(decode.decode(data, path)), digest=digest)
    if os.path.isdir(cache.parent) and os.path.isfile(path) and not outline.mistakes:
        with suppressed("caching the outline", OSError):
            journal.rewrite(cache, outline, flush=False)
    return outline


def _parse(text: str) -> Outline:
    from rvce.desc import syntax

    return syntax.parse(text)


def _absolute(path: Path) -> Path:
    return Path(os.path.realpath(path.parent), path.name)


def _read(path: Path) -> bytes:
    if os.path.isdir(path):
        raise DescriptionError(printable(f"{path} is a folder; name the description in it"))
    if not os.path.lexists(path):
        guess = nearest(path.name, (other.name for other in path.parent.glob("*.desc*")))
        hint = f"did you mean {quote(guess)}?" if guess else "`rvce init` writes a description"
        raise DescriptionError(printable(f"there is no {path}; {hint}"))
    return decode.read_bytes(path, limits.DESCRIPTION_BYTES)
