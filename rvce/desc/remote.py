"""`[remote]`: its keys, and the defaults that the user's config.yaml gives for a host."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rvce.core.errors import DescriptionError, UsageError
from rvce.core.model.clusters import CLUSTERS
from rvce.core.model.remote import RemoteSettings
from rvce.core.model.spec import OF_THE_HOST
from rvce.core.text import printable
from rvce.desc import layers, values
from rvce.desc.mistakes import BadValue, Word, quote, unknown
from rvce.desc.outline import Entry, Outline, Section
from rvce.desc.scope import Parsers, Scope, Settings, unquoted

_TRANSPORTS = ("auto", "paramiko", "openssh", "command")
_MOST_CONNECTIONS = 32


def host(text: str) -> str:
    address = r"(?:[^\s-][^\s]*@)?(?:[\w.%+][\w.%+-]*|\[[\w:.%]+\])(?::([0-9]{1,5}))?"
    match = re.fullmatch(rf"{address}|(?:\w\S*@)?[\w.]*:[\w.]*:[\w:.%]*", text[:1000])
    if match and text.isprintable() and len(text) < 1000 and 0 < int(match[1] or 22) < 65536:
        return "local" if text.lower() == "local" else text
    hint = "; the folder goes in `dir`" if re.search(r":[/~a-z](?!/)", text) else ""
    raise BadValue(f"{quote(text)} is not an ssh alias, `[user@]host[:port]` or `local`{hint}")


def _transport(text: str) -> str:
    if text.lower() in _TRANSPORTS:
        return text.lower()
    from importlib.metadata import entry_points

    plug_ins = entry_points(group="rvce.transports").names
    if text not in plug_ins:
        raise BadValue(unknown("transport", text, [*_TRANSPORTS, *sorted(plug_ins)]))
    return text


def _poll(text: str) -> float:
    if (seconds := values.duration(text)) < 1:
        raise BadValue("a scheduler is asked at most once a second; give `1s` or more")
    return seconds


def _connections(text: str) -> int | None:
    if text.lower() == "auto":
        return None
    if not re.fullmatch("[0-9]{1,2}", text) or not 1 <= int(text) <= _MOST_CONNECTIONS:
        raise BadValue(
            f"{quote(text)} is neither `auto` nor a number from 1 to {_MOST_CONNECTIONS}"
        )
    return int(text)


PARSERS: Parsers = {
    "host": host,
    "dir": str,
    "transport": _transport,
    "command": lambda text: values.arguments(values.unquote(text)),
    "python": str,
    "node-python": str,
    "backend": values.choice("back end", "builtin", *CLUSTERS),
    "bandwidth": values.rate,
    "keep-link": values.duration_or_no,
    "retry-for": values.duration_or_no,
    "connections": _connections,
    "poll": _poll,
}


class Remote(NamedTuple):
    settings: RemoteSettings
    carried: Mapping[str, Any] = {}  # those of `OF_THE_HOST` that are set
    job: Sequence[tuple[Entry, str]] = ()  # config.yaml's for `[job]`, each with its line
    backend: str | None = None  # for the jobs
    is_other: bool = False  # the host is not the description's own


def read_remote(outline: Outline, scope: Scope, folder: Path, other: str | None = None) -> Remote:
    """For the description's own host, or else for `other`, which keeps only `dir` and `backend`."""
    sections = [part for part in outline.sections if part.kind == "remote"]
    if scope.sandbox and (entries := outline.entries("remote")):
        scope.mistakes.add(entries[0].head, "this description may not choose its own [remote]")
    plain = _read([entry for part in sections if not part.hosts for entry in part.entries], scope)
    by_host = [(part, _read_by_host(part, plain, scope)) for part in sections if part.hosts]

    def on(host: str, start: Settings) -> Remote:
        found = Settings()
        for each in (start, *(it for part, it in by_host if layers.applies(part, host))):
            found.values |= each.values
            found.places |= each.places
        given = {key: value for key, value in found.values.items() if value or key != "dir"}
        try:
            remote = with_defaults(given | {"host": host}, folder)
        except DescriptionError as error:
            scope.mistakes.include(found.places.get("host", Word("")), error)
            return Remote(RemoteSettings())
        _check_command(remote.settings, found, scope)
        return remote

    own = on(plain.values.get("host", "local"), plain)
    if other is None or (other := host_option(other)) == own.settings.host:
        return own._replace(backend=own.settings.backend)
    # What a twin or config.yaml says is about the description's own host alone.
    kept, usual = Settings(), plain.values if by_host else vars(own.settings)
    kept.values = {"dir": usual.get("dir")}
    remote = on(other, kept)
    backend = remote.settings.backend or (usual.get("backend") if other != "local" else None)
    carried = {"poll": own.carried.get("poll"), **remote.carried}
    return remote._replace(carried=carried, backend=backend, is_other=True)


def host_option(text: str) -> str:
    try:
        return host(text)
    except BadValue as error:
        raise UsageError(printable(f"--host: {error}")) from None


def _read(entries: Sequence[Entry], scope: Scope) -> Settings:
    found = scope.settings(entries, PARSERS, "[remote]", raw=("dir", "command"))
    if at := found.places.get("dir"):
        found.values["dir"] = scope.fill(unquoted(at), remote=True)
    scope.fill_each(found, "command")
    return found


def _read_by_host(section: Section, plain: Settings, scope: Scope) -> Settings:
    """People write `[remote] host=big` to choose the host too, and would then run on `local`."""
    assert section.hosts
    found = _read(section.entries, scope)
    advice = "To choose the host, put `host = ...` on a line of its own under a plain [remote]"
    if at := found.places.get("host"):
        scope.mistakes.add(at, f"this section is for when the host is chosen already. {advice}")
    elif not section.entries:
        scope.mistakes.add(section.hosts, f"this section has no settings for that host. {advice}")
    elif "host" not in plain.values and not layers.applies(section, "local"):
        scope.mistakes.warn(section.hosts, f"this section counts only with --host. {advice}")
    return found


def with_defaults(given: dict[str, Any], folder: Path) -> Remote:
    settings: dict[str, Any] = {"dir": f"rvce/{folder.name or 'root'}"}
    job: Sequence[tuple[Entry, str]] = ()
    if os.path.exists(path := config_path()):
        from rvce.desc import config

        defaults, job = config.defaults_for(path, given.get("host", "local"), PARSERS)
        settings |= defaults
    settings |= given
    if settings.get("command"):
        settings.setdefault("transport", "command")
    settings = {key.replace("-", "_"): value for key, value in settings.items()}
    carried = {key: settings.pop(key) for key in OF_THE_HOST if key in settings}
    return Remote(RemoteSettings(**settings), carried, job)


def config_path() -> Path:
    base = os.environ.get("XDG_CONFIG_HOME", "")
    return Path(
        base if os.path.isabs(base) else os.path.expanduser("~/.config"), "rvce/config.yaml"
    )


def _check_command(remote: RemoteSettings, found: Settings, scope: Scope) -> None:
    if remote.transport == "command" and not remote.command:
        scope.mistakes.add(
            found.places.get("transport", Word("")),
            "`transport = command` needs a prefix, such as `command = kubectl exec -i pod --`",
        )
    if "command" in found.places and remote.transport in _TRANSPORTS[:3]:
        scope.mistakes.add(found.places["command"], "`command` needs `transport = command`")
