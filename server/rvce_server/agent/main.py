"""The agent: serves requests from standard input, one after another, until the link ends.

No job depends on it. Each area's module has a `HANDLERS` table and is imported on first use.
"""

from __future__ import annotations

import contextlib
import gc
import importlib
import logging
import os
import sys
import traceback
import zlib

from rvce.core import log
from rvce.core.errors import AskAgainError, LinkError, PartMissingError, ProtocolError, RvceError
from rvce.core.messages.identity import Expect
from rvce.core.messages.parts import InstallPart
from rvce.core.storage import durable
from rvce.core.wire.channel import Channel, Done, Failed
from rvce.core.wire.frames import Encoder, Frame
from rvce_server.agent.context import Context, Handlers
from rvce_server.system import login, parts
from rvce_server.system.parts import rvce_home

_AREAS = {
    0x03: "rvce_server.agent.run",
    0x04: "rvce_server.agent.handlers.control",
    0x05: "rvce_server.agent.handlers.queues",
    0x06: "rvce_server.agent.handlers.reports",
    0x07: "rvce_server.agent.handlers.probe",
    0x08: "rvce_server.agent.handlers.traces",
    0x09: "rvce_server.agent.handlers.changes",
    0x0A: "rvce_server.agent.browsing",
    0x0B: "rvce_server.agent.handlers.metrics",
    0x0C: "rvce_server.ports.serve",
    0x0D: "rvce_server.agent.preview",
    0x0F: "rvce_server.agent.environments",
}


class _Pipes:
    """The link, moved off descriptors 0 and 1 so that no child or stray print can touch it."""

    def __init__(self) -> None:
        self._input, self._output = os.dup(0), os.dup(1)
        nothing = os.open(os.devnull, os.O_RDWR)
        os.dup2(nothing, 0)
        os.dup2(nothing, 1)
        os.close(nothing)

    def read(self) -> bytes:
        return os.read(self._input, 1 << 18)

    def write(self, data: bytes) -> None:
        durable.write_all(self._output, data)

    def close(self) -> None:
        """The link ends with the process."""

    release = abandon = close


class _LinkLog(logging.Handler):
    """Sends warnings and the debug log to the near end. The channel has the only lock needed."""

    def __init__(self, channel: Channel) -> None:
        super().__init__()
        self._channel, self.formatter = channel, log.Formatter("%(name)s: %(message)s")

    def handle(self, record: logging.LogRecord) -> bool:
        if record.levelno > logging.DEBUG:
            self._channel.send_notice(record.getMessage())
        self._channel.send_log(lambda: self.format(record))
        return True


def main() -> None:
    gc.set_threshold(100_000)  # a large tree is millions of objects, none of them garbage
    sys.meta_path.insert(0, parts.Finder)
    # Before 3.13, Python keeps byte code of which only the start found room, and then fails on it.
    sys.dont_write_bytecode = not parts.has_room(parts.ROOT)
    pipes = _Pipes()
    try:
        channel = Channel(pipes, watchful=False)
    except RuntimeError as error:
        failure = durable.explained(error)
        return pipes.write(Encoder().frame(Failed(failure.kind, str(failure))).to_bytes())
    log.add_handler(_LinkLog(channel))
    channel.on_bond = lambda opening: _bond(channel, opening)
    login.note_profiles()
    with contextlib.suppress(LinkError):
        if not channel.poll(0.005):  # the first request is in flight, and is likely a run
            importlib.import_module(_AREAS[0x03])
    return serve(channel)


def _bond(channel: Channel, opening: bytes) -> None:
    folder, part = zlib.decompress(opening).split(b"\0", 1)
    parts.install(InstallPart("bonding", part))
    from rvce_server.agent import bonding

    bonding.start(channel, folder.decode())


def serve(channel: Channel) -> None:
    with contextlib.suppress(LinkError):
        while True:
            try:
                _answer(channel.receive_frame(), channel)
            except LinkError:
                raise
            except Exception as error:
                failure = _as_failure(error)
                channel.send(Failed(failure.kind, str(failure), getattr(failure, "jobs", ())))
                if isinstance(failure, ProtocolError):
                    return channel.drain()


def _answer(frame: Frame, channel: Channel) -> None:
    expected = Expect()
    if frame.command == Expect.CODE:
        expected, frame = frame.parse(Expect), channel.receive_frame()
    if frame.command == InstallPart.CODE:
        parts.install(piece := frame.parse(InstallPart))
        if not piece.quiet:
            channel.send(Done())
    elif module := _AREAS.get(frame.command >> 8):  # else it is the rest of a failed transfer
        if not parts.is_whole() or login.is_outdated():
            raise AskAgainError("the agent's files, or the login's profile, keep changing")
        handlers: Handlers = importlib.import_module(module).HANDLERS
        request, context = frame.parse(*handlers), Context(channel, rvce_home())
        context.jobs.verify(expected.tokens)
        if reply := handlers[type(request)](request, context):
            channel.send(reply)


def _as_failure(error: Exception) -> RvceError:
    if isinstance(error, parts.NotInstalledError):
        return PartMissingError(error.part)
    place = traceback.extract_tb(error.__traceback__)[-1]
    where = f"{os.path.basename(place.filename)}, {place.name}"
    return durable.explained(error, f"rvce's agent ({where})", rvce_home())
