"""Replies that last: a job's log, and the changes that a dashboard shows.

Each ends when its reader leaves, when its token is revoked, and when the server stops.
"""

from __future__ import annotations

import asyncio
import codecs
import contextlib
import json
import threading
import time
import weakref
from collections.abc import AsyncIterator, Callable, Sequence

from fastapi import Request

from rvce.client import views
from rvce.client.observer import Observer, OutputSkipped
from rvce.client.remote.jobs import JobClient
from rvce.core.errors import NotFoundError
from rvce.core.messages.control import Counted, ReadLog
from rvce.core.model.status import JobStatus
from rvce.web import documents
from rvce.web.service import JobService

Welcome = Callable[[], bool]
Piece = bytes | Counted

_CHECK_EVERY = 0.5
_PIECES_AHEAD = 16
_BEAT_EVERY = 5.0


def still_welcome(request: Request) -> Welcome:
    server, secret = request.app.state, request.state.secret
    return lambda: not server.service.mirror.closed and bool(server.keyring.find(secret))


async def log(service: JobService, wanted: ReadLog, welcome: Welcome) -> AsyncIterator[Piece]:
    """A job's log. It returns once the log is known to exist, so an error can set the status."""
    pump = _LogPump(service, wanted, welcome)
    threading.Thread(target=pump.run, daemon=True).start()
    first = await pump.next()

    async def pieces() -> AsyncIterator[Piece]:
        piece = first
        try:
            while piece is not None:
                yield piece
                piece = await pump.next()
        finally:
            pump.stop()

    stream = pieces()
    weakref.finalize(stream, pump.stop)  # if the reader leaves at once, it is never started
    return stream


async def as_lines(pieces: AsyncIterator[Piece]) -> AsyncIterator[str]:
    """A log for the page: lines of JSON, each with some text or with a count of matches."""
    decode = codecs.getincrementaldecoder("utf-8")("replace").decode
    async for piece in pieces:
        yield _line({"text": decode(piece)} if isinstance(piece, bytes) else vars(piece))


class _LogPump(Observer):
    """Reads on a thread of its own, no faster than the pieces are taken."""

    def __init__(self, service: JobService, wanted: ReadLog, welcome: Welcome) -> None:
        self.may_skip_output = wanted.may_skip
        self._wanted, self._welcome = wanted, welcome
        self._session, self._remote = service.new_session(self), service.remote
        self._loop = asyncio.get_running_loop()
        self._pieces: asyncio.Queue[Piece | Exception | None] = asyncio.Queue()
        self._room = threading.Semaphore(_PIECES_AHEAD)
        self._over = self._unwanted = False

    def run(self) -> None:
        wanted, client = self._wanted, JobClient(self._session)
        try:
            with self._session:
                if wanted.follow:
                    self._open(client.status([wanted.id], tasks=False)[0])
                client.logs(
                    wanted.id,
                    follow=wanted.follow,
                    tail=wanted.tail,
                    grep=wanted.grep,
                    build=wanted.build,
                    on_count=self._offer if wanted.count else None,
                )
            self._over = True
            self._put(None)
        except Exception as error:
            self._put(error)

    async def next(self) -> Piece | None:
        while self._welcome():
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_CHECK_EVERY):
                    piece = await self._pieces.get()
                break
        else:
            self.stop()
            return None
        self._room.release()
        if isinstance(piece, Exception):
            raise piece
        return piece

    def stop(self) -> None:
        was_unwanted, self._unwanted = self._unwanted, True
        self._room.release()
        if not (self._over or was_unwanted):
            threading.Thread(target=self._session.interrupt, daemon=True).start()

    def on_output(self, stream: str, data: bytes) -> None:
        self._offer(data)

    def on_notice(self, text: str) -> None:
        if isinstance(text, OutputSkipped):
            self.on_output("stderr", f"\n[rvce: {text}]\n".encode())

    def _offer(self, piece: Piece) -> None:
        if not self._unwanted:
            self._room.acquire()
            self._put(piece)

    def _open(self, status: JobStatus) -> None:
        if self._wanted.build and status.state.final and not status.build:
            raise NotFoundError(f"job {status.id} has no [build]")
        self._session.settings = self._remote  # from here on it rides out an outage
        self.on_output("stdout", b"")

    def _put(self, piece: Piece | Exception | None) -> None:
        with contextlib.suppress(RuntimeError):  # the server has stopped
            self._loop.call_soon_threadsafe(self._pieces.put_nowait, piece)


async def changes(service: JobService, jobs: Sequence[str], welcome: Welcome) -> AsyncIterator[str]:
    """Lines of JSON. The first has every row, and each later one those that have changed."""
    loop, changed = asyncio.get_running_loop(), asyncio.Event()
    sent: dict[str, JobStatus] = {}
    machines: object = None
    mirror = service.mirror
    declared = {id: documents.declared_ports(service, id) for id in jobs}

    def wake() -> None:
        with contextlib.suppress(RuntimeError):
            loop.call_soon_threadsafe(changed.set)

    with mirror.listening(wake, *jobs):
        while welcome():
            changed.clear()
            state = mirror.state
            news: dict[str, object] = {
                "jobs": [
                    documents.row(row) for id, row in state.jobs.items() if sent.get(id) is not row
                ],
                "gone": [id for id in sent if id not in state.jobs],
                "focus": state.focus,
                "link": {"state": mirror.link, "reason": mirror.reason, "age": mirror.age},
                "clock": time.time() + state.skew,
                "transfers": dict(mirror.transfers),
                "forwards": documents.forwarded(service),
                "declared": declared,
            }
            if machines != (state.hosts, state.queues):
                news["hosts"] = [views.host(host) for host in state.hosts]
                news["queues"] = [views.queue(queue) for queue in state.queues]
            sent, machines = state.jobs, (state.hosts, state.queues)
            yield _line(news)
            beat = loop.time() + _BEAT_EVERY
            while not changed.is_set() and loop.time() < beat and welcome():
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(changed.wait(), _CHECK_EVERY)


def _line(document: object) -> str:
    return json.dumps(document, separators=(",", ":")) + "\n"
