"""Every transport by name, and what `auto` means."""

from __future__ import annotations

import logging
import sys
from typing import TYPE_CHECKING

from rvce.core.errors import RvceError, UsageError
from rvce.link import program_transports
from rvce.link.transport import Connection, RemoteSettings, Transport, User

if TYPE_CHECKING:
    from rvce.link.ssh.config import Host

_log = logging.getLogger(__name__)
BUILT_IN = ("auto", "paramiko", "openssh")
_PLUG_INS = "rvce.transports"


def is_ssh(settings: RemoteSettings) -> bool:
    return settings.transport in BUILT_IN and settings.host != "local"


class NeedsConsoleError(RvceError):
    """On Windows the system's ssh can ask only on a console, which a keeper lacks."""

    kind = "needs-console"


def connect(
    settings: RemoteSettings,
    user: User,
    host: Host | None = None,
    has_console: bool = True,
    further: bool = False,
) -> Connection:
    """`host` saves resolving an alias again. A `further` login shares nothing, and never asks."""
    _log.debug("connecting to %s, by transport %s", settings.host, settings.transport)
    if is_ssh(settings):
        return _connect_ssh(settings, user, host, has_console, further)
    if settings.transport in BUILT_IN:
        return program_transports.Local()
    if settings.transport == "command":
        return program_transports.Command(settings)
    return _connect_plug_in(settings, user)


def repeatable_by(connection_or_stream: object) -> str:
    """The transport that can log in again without troubling anybody, if there is one."""
    return getattr(connection_or_stream, "_repeatable_by", "")


def _connect_ssh(
    settings: RemoteSettings, user: User, host: Host | None, has_console: bool, further: bool
) -> Connection:
    from rvce.link.ssh import config, paramiko_transport

    if settings.transport == "openssh" and not config.has_openssh():
        raise UsageError("`transport = openssh` needs the program ssh, which is not on PATH")
    host = host or config.resolve(settings.host)
    may_fall_back = settings.transport == "auto" and config.has_openssh()
    if settings.transport != "openssh":
        try:
            return paramiko_transport.Paramiko(host, user, gives_way=may_fall_back)
        except config.NeedsOpenSSHError as need:
            _log.debug("%s", need)
            if not may_fall_back:
                raise
    if sys.platform == "win32" and not has_console:
        raise NeedsConsoleError("on Windows, a login by the system's ssh is not kept")
    from rvce.link.ssh.openssh import OpenSSH

    return OpenSSH(host, user, further)


def _connect_plug_in(settings: RemoteSettings, user: User) -> Connection:
    from importlib.metadata import entry_points

    name, installed = settings.transport, entry_points(group=_PLUG_INS)
    if name not in installed.names:
        known = ", ".join([*BUILT_IN, "command", *sorted(installed.names)])
        raise UsageError(f"there is no transport `{name}`. Install its plug-in, or use: {known}")
    try:
        transport: Transport = installed[name].load()
        return transport(settings, user)
    except RvceError:
        raise
    except Exception as error:
        raise RvceError(f"the transport plug-in `{name}` failed: {error!r}") from error
