"""The way in: from `[remote]` settings to a running agent."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable

from rvce.core.model.remote import RemoteSettings
from rvce.core.wire.channel import Stream
from rvce.link import transports
from rvce.link.agent import bundle
from rvce.link.prompts import Console
from rvce.link.transport import Connection, Pipe, User


def open_agent(
    settings: RemoteSettings, notice: Callable[[str], None], progressed: Callable[[], None]
) -> Stream:
    """`progressed` is called as the agent is uploaded, which may take several connections."""
    user = Console(notice)
    if settings.host == "local" and settings.transport in transports.BUILT_IN:
        settings = dataclasses.replace(settings, python=settings.python or sys.executable)
    elif settings.keep_link:
        from rvce.link.keeper import client

        try:
            return client.borrow(settings, user, progressed)
        except (OSError, transports.NeedsConsoleError) as error:
            notice(f"the connection cannot be kept ({error}); going on without")
    return _open_directly(settings, user, progressed)


def disconnect(host: str | None) -> list[str]:
    """Close this host's kept connection, or every one. Returns the hosts that had one."""
    from rvce.link.keeper import client

    return client.disconnect(host)


def _open_directly(settings: RemoteSettings, user: User, progressed: Callable[[], None]) -> Stream:
    from rvce.link.agent import bootstrap

    connection = transports.connect(settings, user)
    try:
        pipe = bootstrap.start_agent(connection, settings, bundle.current(), progressed)
    except BaseException:
        connection.close()
        raise
    return OwnConnection(connection, pipe)


class OwnConnection:
    """A stream whose connection ends with it."""

    def __init__(self, connection: Connection, pipe: Pipe) -> None:
        self._connection, self._pipe = connection, pipe
        self._repeatable_by = transports.repeatable_by(connection)

    def read(self) -> bytes:
        return self._pipe.read()

    def write(self, data: bytes) -> None:
        self._pipe.write(data)

    def close(self) -> None:
        self._pipe.close()
        self._connection.close()

    release = abandon = close
