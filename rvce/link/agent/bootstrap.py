"""Turns a far shell into a running agent, installing the agent first if it is missing."""

from __future__ import annotations

import bz2
import contextlib
import logging
import os
import re
import threading
import time
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

from rvce.core.errors import DiskFullError, LinkError, RvceError
from rvce.core.messages.parts import BASE
from rvce.core.model.remote import RemoteSettings
from rvce.core.storage.durable import TOO_MANY, is_full
from rvce.link.agent import scripts
from rvce.link.agent.bundle import Bundle
from rvce.link.program_transports import last_words, shown
from rvce.link.transport import Connection, Pipe

_log = logging.getLogger(__name__)
_FIRST_PATIENCE, _MOST_PATIENCE = 20.0, 160.0
_ONE_SLOW_PACKET = 30.0  # what a full SSH packet takes at 9.6 kbit/s
_ANSWER = re.compile(rb"<rvce ([-\w ]{1,40})>\n")
_NOISE_KEPT = 4000
_CAUTIOUS_WINDOW = 16_000
_cut_uploads: set[str] = set()  # by host
_patience: dict[str, float] = {}  # by host; silence may have been only a slow login script


class _NoStartError(RvceError):
    """The far shell ended, and the link is not to blame."""


def start_agent(
    connection: Connection, settings: RemoteSettings, bundle: Bundle, progressed: Callable[[], None]
) -> Pipe:
    """If the link goes silent meanwhile, the connection is closed."""

    def attempt(reinstall: bool) -> Pipe:
        with _Dialogue(connection, settings) as dialogue:
            dialogue.say(scripts.greeting(bundle.name, settings.python, reinstall=reinstall))
            if dialogue.hear("ready", "new") == ["new"]:
                _log.debug("installing agent %s", bundle.name)
                _install(dialogue, bundle, settings.python, progressed)
            _log.debug("agent %s has started", bundle.name)
            return dialogue.pipe

    try:
        return attempt(reinstall=False)
    except _NoStartError as error:
        if "Traceback" not in str(error):
            raise
    return attempt(reinstall=True)  # sites purge old files, and may have taken some of the agent's


def join_agent(connection: Connection, settings: RemoteSettings, folder: str) -> tuple[Pipe, bytes]:
    """A pipe to the agent that listens in `folder`, and what it has said on it so far."""
    with _Dialogue(connection, settings) as dialogue:
        dialogue.patience += _ONE_SLOW_PACKET
        dialogue.say(scripts.joining(settings.python, folder))
        dialogue.hear("ready")
        return dialogue.pipe, dialogue.unread


def _install(
    dialogue: _Dialogue, bundle: Bundle, python: str | None, progressed: Callable[[], None]
) -> None:
    from rvce.link.agent.abbreviate import abbreviate
    from rvce.link.agent.minify import minify

    installer, unpacker = (
        minify(Path(__file__).with_name(name).read_bytes())
        for name in ("installer.py", "unpacker.py")
    )
    archive = b"\0".join([bundle.archives()[BASE], b"start", scripts.START_END.encode()])
    archive = unpacker.encode() + b"\0" + abbreviate(archive)
    # On source of this size bzip2 beats xz by about 3%.
    packed = {"bz2": bz2.compress(archive), "zlib": zlib.compress(archive, 9)}
    tags = (f"{len(data)}-{zlib.crc32(data):x}" for data in packed.values())
    dialogue.say(scripts.installation(bundle.name, python, installer, tags))
    _, codec, held = dialogue.hear("send")
    dialogue.patience += _ONE_SLOW_PACKET
    _upload(dialogue, packed[codec], int(held), progressed)


def _upload(dialogue: _Dialogue, data: bytes, held: int, progressed: Callable[[], None]) -> None:
    """All at once, unless that was cut before: sshd drops what it holds when a connection ends."""
    window = _CAUTIOUS_WINDOW if dialogue.host in _cut_uploads else len(data)
    _cut_uploads.add(dialogue.host)
    sent = held
    with ThreadPoolExecutor(1) as writer:  # so that silence is still noticed
        try:
            while held < len(data):
                if sent < len(data) and sent - held <= window // 2:
                    writer.submit(dialogue.say, data[sent : held + window])
                    sent = held + window
                held = int(dialogue.hear("got")[1])
                progressed()
        except BaseException:
            dialogue.pipe.close()
            raise
    _cut_uploads.discard(dialogue.host)
    dialogue.hear("ready")


class _Dialogue:
    """Lines to a new far shell and its answers. Closes the shell unless all goes well."""

    def __init__(self, connection: Connection, settings: RemoteSettings) -> None:
        self.host = settings.host
        self.patience = _patience.get(settings.host, _FIRST_PATIENCE)
        self._connection, self._settings = connection, settings
        self.unread = self._noise = b""
        self._waiting_since: float | None = time.monotonic()
        self._over = threading.Event()
        self._silent = False

    def __enter__(self) -> Self:
        threading.Thread(target=self._watch, daemon=True).start()
        try:
            self.pipe = self._connection.open_shell()
        except BaseException:
            self._over.set()
            self._raise_if_silent()
            raise
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._over.set()
        if failure:
            self.pipe.close()

    def say(self, data: bytes) -> None:
        with contextlib.suppress(OSError):  # the reader finds out why
            self.pipe.write(data)

    def hear(self, *expected: str) -> list[str]:
        """The words of the next answer, which must begin with one of `expected`."""
        while not (answer := _ANSWER.search(self.unread)):
            self._waiting_since = time.monotonic()
            data = self.pipe.read()
            self._waiting_since = None
            if not data:
                self._raise_if_silent()
                raise self._ending()
            self.unread = self.unread[-_NOISE_KEPT:] + data
        self._noise += self.unread[: answer.start()]
        self.unread = self.unread[answer.end() :]
        words = answer[1].decode().split()
        if not words or words[0] not in expected:
            raise _refusal(words, self._settings)
        return words

    def _watch(self) -> None:
        while not self._over.wait(1):
            if (since := self._waiting_since) and time.monotonic() - since > self.patience:
                self._silent = True
                self._connection.close()
                with contextlib.suppress(AttributeError):  # still opening
                    self.pipe.close()
                return

    def _raise_if_silent(self) -> None:
        if self._silent:
            _patience[self.host] = min(2 * self.patience, _MOST_PATIENCE)
            raise LinkError(f"no answer for {self.patience:.0f} s while starting") from None

    def _ending(self) -> RvceError:
        status, stderr = self.pipe.ending()
        if re.search(rb"Cannot fork|fork: ", stderr):
            return RvceError(f"{self.host} cannot start another process. {TOO_MANY}")
        if status is None:
            why = last_words(stderr)
            return LinkError(f"the link closed ({why})" if why else "the link closed")
        said = "\n".join(filter(None, (shown(self._noise + self.unread), shown(stderr))))
        return _NoStartError(
            f"{self.host}: the shell there ended with status {status} before rvce's "
            "agent had started. The account must be able to run `sh` without a terminal."
            + (f" It printed:\n{said}" if said else "")
        )


def _refusal(words: list[str], settings: RemoteSettings) -> RvceError:
    host = settings.host
    match words:
        case ["no-python"] if settings.python:
            return RvceError(
                f"{host}: `python = {settings.python}` does not run there, or is older than 3.9. "
                "In [remote], set `python` to the path of Python 3.9 or newer."
            )
        case ["no-python"]:
            return RvceError(
                f"{host} has no Python 3.9 or newer on its PATH, as python3 or python3.N. "
                "In [remote], set `python = /path/to/python3`."
            )
        case ["damaged"]:
            return LinkError("the agent arrived damaged")
        case ["failed", number] if number.isdigit():
            error = OSError(int(number), os.strerror(int(number)))
            return (DiskFullError if is_full(error) else RvceError)(
                f"cannot install rvce's agent in ~/.rvce (or $RVCE_HOME) on {host}: "
                f"{error.strerror}. Put that right, or set RVCE_HOME there to "
                "another folder."
            )
    return RvceError(f"{host}: unexpected answer while starting the agent: {' '.join(words)}")
