"""What a request's handler is given."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Optional

from rvce.core.wire.channel import Channel
from rvce.core.wire.frames import Message


@dataclass(frozen=True)
class Context:
    channel: Channel
    home: Path


# A handler may talk on the channel for as long as it likes. What it returns is the last reply.
Handler = Callable[[Any, Context], Optional[Message]]
Handlers = dict[type[Message], Handler]
