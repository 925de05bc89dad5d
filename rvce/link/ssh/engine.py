"""paramiko's transport, fitted to a bad link through its public interface alone.

`shortcuts.py` overrides the steps that waste a round trip.
"""

from __future__ import annotations

import contextlib
import logging
import math
import os
import socket
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import paramiko

from rvce.link.ssh import dial, keys
from rvce.link.ssh.config import Host, NeedsOpenSSHError
from rvce.link.transport import LinkError

#: Given a title, instructions, and each prompt with whether to echo, it gives the answers.
Answers = Callable[[str, str, list[tuple[str, bool]]], list[Any]]

APPROVAL = 120.0  # a server may wait for a tap on the user's phone
# GCM comes first, since it adds least to a packet. What is broken or obsolete is left out.
_CIPHERS = ("aes128-gcm@openssh.com", "aes256-gcm@openssh.com", "aes128-ctr", "aes256-ctr")
_MACS = tuple(f"hmac-sha2-{bits}{mode}" for mode in ("-etm@openssh.com", "") for bits in (256, 512))
_REKEY_BYTES = 32 << 30  # half of what RFC 4344 allows a 128-bit block

logging.getLogger("paramiko").addHandler(logging.NullHandler())


class HungUpError(Exception):
    """The connection ended during the login."""


class _Reply(threading.Event):
    """What a channel's request waits on. It stays set once the channel has closed.

    paramiko clears it just before waiting, which would wipe out news of a cut in that moment.
    """

    def __init__(self, channel: paramiko.Channel) -> None:
        super().__init__()
        self._channel = channel

    def clear(self) -> None:
        super().clear()
        if self._channel.closed:
            self.set()


class Engine(paramiko.Transport):
    """One SSH connection. Each `try_` is one attempt to log in, which sets `done` or `wanted`."""

    def __init__(self, end: Any, host: Host, known_kinds: set[str]) -> None:
        super().__init__(end)
        self._host, self._patience = host, dial.patience(host)
        self.data_sent = 0
        self.done = False
        self.wanted: list[str] | None = None  # the server's methods, once it has named them
        self.notice = b""  # the server's banner
        self.farewell: str | None = None  # why the server hung up, if that is known
        self.packetizer.REKEY_BYTES = _REKEY_BYTES
        self.banner_timeout = self.handshake_timeout = self._patience
        self.clear_to_send_timeout = math.inf  # silence is judged above
        options = self.get_security_options()
        options.ciphers = self._allowed("ciphers", _CIPHERS)
        options.digests = self._allowed("macs", _MACS)
        options.kex = self._allowed("kexalgorithms", options.kex)
        self._host_keys = sorted(
            self._allowed("hostkeyalgorithms", options.key_types),
            key=lambda name: ("ssh-rsa" if name.startswith("rsa") else name) not in known_kinds,
        )

    @property
    def preferred_keys(self) -> Sequence[str]:
        """Without the certificates that paramiko offers to take, but cannot check."""
        return self._host_keys

    def shake_hands(self) -> None:
        done = threading.Event()
        self.start_client(done)
        answered = done.wait(self._patience)
        self.packetizer.complete_handshake()  # or its timer would outlive a failure
        if not answered:
            raise LinkError(f"no answer for {self._patience:.0f} s in SSH's handshake")
        if not self.is_active():
            if isinstance(self.get_exception(), paramiko.ssh_exception.IncompatiblePeer):
                raise NeedsOpenSSHError(self._host.address.alias, "an algorithm")
            raise LinkError("the link closed in SSH's handshake")

    def would_take(self, public: bytes) -> bool:
        """Whether a key may be worth signing with. paramiko has no way to ask."""
        return True

    def try_none(self) -> None:
        self._attempt(self._patience, self.auth_none)

    def try_key(self, signer: paramiko.PKey, public: bytes) -> None:
        kind = keys.kind_of(public)
        signer.public_blob = paramiko.pkey.PublicBlob(kind, public) if "-cert-" in kind else None
        self._attempt(self._patience, self.auth_publickey, signer)

    def try_password(self, password: bytes) -> bool:
        """False if the server says that it has expired."""
        self._attempt(APPROVAL, self.auth_password, password, None, False)
        return True

    def try_questions(self, answers: Answers) -> None:
        self._attempt(5 * APPROVAL, self.auth_interactive, answers)  # the typing counts too

    def pass_variables(self, channel: paramiko.Channel, variables: dict[str, str]) -> None:
        """The server takes those that it likes, and does not answer."""
        with contextlib.suppress(paramiko.SSHException, EOFError):  # then the channel is closed
            for name, value in variables.items():
                channel.set_environment_variable(name, os.fsencode(value))

    def execute(self, channel: paramiko.Channel, command: bytes) -> None:
        channel.event = _Reply(channel)
        with contextlib.suppress(paramiko.SSHException, EOFError):  # then the channel is closed
            channel.exec_command(command)

    def drop(self) -> None:
        """Close without a word, which also frees any thread that is stuck in a send."""
        if isinstance(self.sock, socket.socket):
            with contextlib.suppress(OSError):
                self.sock.shutdown(socket.SHUT_RDWR)
        with contextlib.suppress(EOFError, OSError):
            self.close()
            self.sock.close()

    def _attempt(self, patience: float, method: Callable[..., list[str]], *proof: object) -> None:
        self.auth_timeout, began = patience, time.monotonic()
        try:
            self.wanted = method(self._host.user, *proof)
        except paramiko.BadAuthenticationType as refusal:
            self.wanted = list(refusal.allowed_types)
        except (paramiko.SSHException, EOFError, OSError):
            if not self.is_active():
                raise HungUpError from None
            if time.monotonic() - began >= patience:
                raise LinkError(f"no answer for {patience:.0f} s while logging in") from None
        finally:
            self.notice = self.get_banner() or self.notice
        self.done = self.is_authenticated()

    def _allowed(self, keyword: str, names: Sequence[str]) -> tuple[str, ...]:
        configured = self._host.get(keyword)
        if not configured or configured[0] in "+-^":  # only `ssh -G` spells these out
            return tuple(names)
        if allowed := tuple(name for name in names if name in configured.split(",")):
            return allowed
        raise NeedsOpenSSHError(self._host.address.alias, f"one of `{keyword} {configured}`")
