"""The way in: from `[remote]` settings to a running agent."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable

from rvce.core.model.remote import RemoteSettings
from rvce.core.wire.channel import Stream
from rvce.link import transports
from rvce.link.own_login import OwnLogin
from rvce.link.prompts import Console
from rvce.link.transport import User


def open_agent(
    settings: RemoteSettings,
    notice: Callable[[str], None],
    progressed: Callable[[], None],
    login: OwnLogin | None = None,
    user: User | None = None,
) -> Stream:
    """`progressed` is called as the agent is uploaded, which may take several connections.

    If no connection is kept, the agent shares that of `login`.
    """
    user = user or Console(notice)
    if settings.host == "local" and settings.transport in transports.BUILT_IN:
        settings = dataclasses.replace(settings, python=settings.python or sys.executable)
    elif settings.keep_link:
        from rvce.link.keeper import client

        try:
            return client.borrow(settings, user, progressed)
        except (OSError, transports.NeedsConsoleError) as error:
            notice(f"the connection cannot be kept ({error}); going on without")
    return (login or OwnLogin()).open_agent(settings, user, progressed)


def disconnect(host: str | None) -> list[str]:
    """Close this host's kept connection, or every one. Returns the hosts that had one."""
    from rvce.link.keeper import client

    return client.disconnect(host)
