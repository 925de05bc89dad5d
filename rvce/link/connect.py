"""The way in: from `[remote]` settings to a running agent."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable

from rvce.core.remote import RemoteSettings
from rvce.core.wire.stream import Stream
from rvce.link import bootstrap, bundle, programs
from rvce.link.transport import Connection, Pipe


def open_agent(
    settings: RemoteSettings, notice: Callable[[str], None], progressed: Callable[[], None]
) -> Stream:
    connection: Connection
    if settings.transport == "command":
        connection = programs.Command(settings, None)
    else:
        settings = dataclasses.replace(settings, python=settings.python or sys.executable)
        connection = programs.Local(settings, None)
    return _Direct(
        connection, bootstrap.start_agent(connection, settings, bundle.current(), progressed)
    )


class _Direct:
    def __init__(self, connection: Connection, pipe: Pipe) -> None:
        self._connection = connection
        self.read, self.write = pipe.read, pipe.write
        self.close = self.release = self.abandon = pipe.close
