"""A further login, from dialling to its place in a running agent's bond."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import os
import threading
import time
import zlib

from rvce.core.errors import LinkError, RvceError
from rvce.core.wire.bond import Bond
from rvce.core.wire.channel import Channel
from rvce.link import transports
from rvce.link.agent import bootstrap, bundle
from rvce.link.own_login import OwnConnection
from rvce.link.ssh import config, hints
from rvce.link.transport import Connection, RemoteSettings

_log = logging.getLogger(__name__)
_SILENCE, _AFTER_A_HANG_UP = 20.0, 3600.0
# Whatever the host has come to ask for since, nothing but a key is offered.
_KEY_ONLY = {"batchmode": ["yes"], "preferredauthentications": ["publickey"]}


class Logins:
    """A channel's further logins. `transport` is the one by which its own succeeded."""

    def __init__(self, channel: Channel, settings: RemoteSettings, transport: str) -> None:
        self._channel = channel
        self._settings = dataclasses.replace(settings, transport=transport)
        self._host = config.resolve(settings.host)
        self._folder = f"/tmp/rvce-bond-{os.urandom(8).hex()}"
        self._connections: list[Connection] = []  # a new list once these are no longer wanted
        self._lock = threading.Lock()
        self.is_busy = self.has_failed = self.was_hung_up_on = self.has_joined = False
        self.bond: Bond | None = None

    @property
    def were_refused(self) -> bool:
        """Whether the host has refused one under this `connections`. Changing that tries again."""
        setting, _, until = hints.recall(self._host, "refused").partition(" ")
        return setting == str(self._settings.connections) and time.time() < float(until or "inf")

    def note_refusal(self, *, for_good: bool) -> None:
        if not self.were_refused:
            _log.debug("this host will not be asked again for further connections")
            until = "" if for_good else f" {time.time() + _AFTER_A_HANG_UP}"
            hints.note(self._host, "refused", f"{self._settings.connections}{until}")

    def start(self) -> None:
        """Begin one more. It fails if the host will not have it, or it lands on another node."""
        self.is_busy = True
        threading.Thread(target=self._add, args=[self._connections], daemon=True).start()

    def shrink(self) -> None:
        """Close them all, with any that is still logging in."""
        with self._lock:
            connections, self._connections = self._connections, []
        if self.bond:
            self.bond.shrink()
        for connection in connections:
            connection.close()

    def _add(self, wanted: list[Connection]) -> None:
        host = dataclasses.replace(self._host, options={**self._host.options, **_KEY_ONLY})
        has_turn, began = True, time.monotonic()
        try:
            with contextlib.ExitStack() as unless_joined:
                connection = transports.connect(self._settings, _Nobody(), host, further=True)
                unless_joined.callback(connection.close)
                with self._lock:
                    if wanted is not self._connections:
                        return
                    wanted.append(connection)
                bond = self.bond = self.bond or self._open()
                # paramiko has logged in by now, and only the first to join shows that they can.
                if self.has_joined and self._settings.transport == "paramiko":
                    self.is_busy = has_turn = False
                pipe, heard = bootstrap.join_agent(connection, self._settings, self._folder)
                unless_joined.pop_all()
            bond.add(OwnConnection(connection, pipe), heard)
            self.has_joined = True
            _log.debug("connection %d has joined", bond.size)
        except (RvceError, OSError) as error:
            if wanted is self._connections:
                _log.debug("no further connection: %s", error)
                if not isinstance(error, LinkError):
                    self.note_refusal(for_good=True)
                # A hang-up may be the host's or the link's. A long silence is a dark spell.
                self.was_hung_up_on = time.monotonic() - began < _SILENCE
                self.has_failed = True
        finally:
            if has_turn:
                self.is_busy = False

    def _open(self) -> Bond:
        """The agent is in mid-request, so its part goes with the word to start."""
        part = b"\0".join(piece.blob for piece in bundle.part_messages("bonding"))
        payload = zlib.compress(b"%s\0%s" % (self._folder.encode(), part), 9)
        return Bond(self._channel, opening=payload)


class _Nobody:
    def tell(self, text: str) -> None:
        """Nobody hears it."""

    def ask(self, prompt: str, *, secret: bool) -> str | None:
        return None
