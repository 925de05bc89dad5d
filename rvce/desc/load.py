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
from rvce.core.model.spec import JobSpec
from rvce.core.storage import journal
from rvce.core.text import printable, size_text
from rvce.desc import decode, job, measures, paths, remote, steps, sweep, values
from rvce.desc.mistakes import BadValue, Mistakes, Word, nearest, quote, unknown
from rvce.desc.model import Description
from rvce.desc.outline import Outline
from rvce.desc.scope import Scope


def load(
    path: Path, *, overrides: Mapping[str, str] | None = None, check_paths: bool = True
) -> Description:
    """With `check_paths`, a `[send]` entry that matches nothing is a mistake."""
    outline = read_outline(path)
    scope = Scope(Mistakes(str(path), outline.text))
    return _describe(outline, _absolute(path), scope, overrides or {}, check_paths)


def load_text(
    text: str,
    folder: Path,
    name: str = "job.desc",
    *,
    overrides: Mapping[str, str] | None = None,
    check_paths: bool = True,
    confined: bool = False,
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
    return _describe(_parse(text), path, scope, overrides or {}, check_paths)


def param_names(text: str) -> set[str]:
    return {entry.head.text for entry in _parse(text).entries("params")}


def load_remote(path: Path) -> RemoteSettings:
    """`[remote]` alone, so that a mistake elsewhere does not keep a user from their jobs."""
    outline = read_outline(path)
    scope = Scope(Mistakes(str(path), outline.text))
    entries = outline.entries("remote")
    # A broken title or line could be hiding the host.
    if not any(entry.head.text.lower() == "host" for entry in entries):
        _note_syntax(outline, scope)
    sweep.read_params(outline.entries("params"), scope, {})
    settings, _ = remote.read_remote(entries, scope, _absolute(path).parent)
    scope.mistakes.raise_any()
    return settings


def remote_for_host(host: str, folder: Path) -> RemoteSettings:
    return _defaults_for(host, folder).settings


def _defaults_for(host: str, folder: Path) -> remote.Remote:
    try:
        return remote.with_defaults({"host": remote.host(host)}, folder.resolve())
    except BadValue as error:
        raise UsageError(printable(f"--host: {error}")) from None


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


def _note_syntax(outline: Outline, scope: Scope) -> None:
    for mistake in outline.mistakes:
        scope.mistakes.add(mistake, mistake.text)
    for warning in outline.warnings:
        scope.mistakes.warn(warning, warning.text)


def _describe(
    outline: Outline, path: Path, scope: Scope, overrides: Mapping[str, str], check_paths: bool
) -> Description:
    folder, text, entries = path.parent, outline.text, outline.entries
    scope.homes = dict.fromkeys(job.PARSERS, "[job]") | dict.fromkeys(remote.PARSERS, "[remote]")
    _note_syntax(outline, scope)
    sweep.read_params(entries("params"), scope, overrides)
    tasks = sweep.read_sweep(entries("sweep"), scope, overrides, folder)
    _check_overrides(overrides, outline, scope)
    settings, carried = remote.read_remote(entries("remote"), scope, folder)
    spec = JobSpec(
        name=folder.name,
        backend=settings.backend,
        **carried,
        description=path.name,
        env={name: values.unquote(word.text) for name, word in scope.named(entries("env")).items()},
        params=scope.params,
        setup=outline.script("setup"),
        build=outline.script("build"),
        tasks=tasks,
        metrics=measures.read_metrics(entries("metrics"), scope),
        trace=measures.read_trace(entries("trace"), scope),
        fetch=paths.read_fetch(entries("fetch"), scope),
    )
    spec = steps.read_steps(outline, scope, job.read_job(entries("job"), scope, spec))
    measures.warn_of_shared_reports(entries("metrics"), scope, spec)
    mkdir = paths.read_mkdir(entries("mkdir"), scope, tasks)
    send = paths.read_send(entries("send"), scope, tasks, folder, check_paths)
    ignore = paths.read_ignore(entries("ignore"), scope)
    scope.mistakes.raise_any()
    warnings = tuple(scope.mistakes.warnings)
    return Description(
        path,
        folder,
        text,
        settings,
        mkdir,
        send,
        ignore,
        spec,
        warnings,
        dict(overrides),
        scope.table,
    )


def _check_overrides(overrides: Mapping[str, str], outline: Outline, scope: Scope) -> None:
    names = [*scope.params, *sorted(scope.swept)]
    at = next((part.title for part in outline.sections if part.kind == "params"), Word(""))
    for name, value in overrides.items():
        if name not in names and not scope.incomplete:
            hint = "" if names else "; give it a default under [params]"
            scope.mistakes.add(at, f"--set: {unknown('param', name, names)}{hint}")
        elif "\0" in value:
            scope.mistakes.add(at, f"--set: the value of {quote(name)} holds a NUL character")
            scope.mistakes.raise_any()


def on_host(description: Description, host: str | None) -> Description:
    """The same description for another host, with that host's own defaults."""
    if host is None or host == description.remote.host:
        return description
    remote, carried = _defaults_for(host, description.folder)
    remote = dataclasses.replace(remote, dir=description.remote.dir)
    backend = remote.backend or (description.job.backend if host != "local" else None)
    job = dataclasses.replace(description.job, backend=backend, node_python=None)
    job = dataclasses.replace(job, **carried)
    return dataclasses.replace(
        description, remote=remote, job=job, _elsewhere=bool(description.text)
    )
