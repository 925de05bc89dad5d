"""How far a page's slow request has come. It is told on the stream of changes that the page has."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import Depends, Header, Request

from rvce.client.observer import Observer
from rvce.core.errors import RvceError
from rvce.web.mirror import Mirror

_TELL_EVERY = 0.25


class Progress(Observer):
    """Observes one request. It keeps the warnings, and ends a transfer that nobody waits for."""

    def __init__(self, mirror: Mirror, key: str) -> None:
        self._mirror, self._key, self._told_at = mirror, key, 0.0
        self.warnings: list[str] = []
        self.may_be_abandoned, self.is_abandoned = True, False

    def on_warning(self, text: str) -> None:
        self.warnings.append(text)

    def on_transfer(self, direction: str, done: int, total: int) -> None:
        if self.may_be_abandoned and self.is_abandoned:
            raise RvceError("the request was abandoned")
        if self._key and time.monotonic() > self._told_at + _TELL_EVERY:
            self._told_at = time.monotonic()
            self._mirror.note_transfer(self._key, (done, total))


async def _progress(
    request: Request, key: Annotated[str, Header(alias="X-Progress", include_in_schema=False)] = ""
) -> AsyncIterator[Progress]:
    mirror = request.app.state.service.mirror
    progress = Progress(mirror, key)

    async def watch() -> None:
        while not await request.is_disconnected():
            await asyncio.sleep(_TELL_EVERY)
        progress.is_abandoned = True

    watching = asyncio.create_task(watch())
    try:
        yield progress
    finally:
        watching.cancel()
        mirror.note_transfer(key, None)


Observed = Annotated[Progress, Depends(_progress)]
