"""What a request's handler is given."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, Optional

from rvce.core.storage.records import Message
from rvce.core.wire.channel import Channel
from rvce_server.jobs.service import Jobs


class Context:
    """One request's link, and its view of the jobs."""

    def __init__(self, channel: Channel, home: Path) -> None:
        self.channel, self.home, self.jobs = channel, home, Jobs(home)


# A handler may talk on the channel for as long as it likes. What it returns is the last reply.
Handler = Callable[[Any, Context], Optional[Message]]
Handlers = dict[type[Message], Handler]
