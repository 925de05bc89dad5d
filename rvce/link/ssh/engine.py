"""paramiko's transport, fitted to a bad link. Its private methods are used here and nowhere else.

paramiko spends a round trip asking for the service before every login attempt, cannot ask whether
a key would do before unlocking it, and waits for replies that it could predict. So those few
messages are sent from here; the key exchange, ciphers and signatures are all paramiko's.
"""

from __future__ import annotations

import contextlib
import logging
import math
import queue
import socket
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import paramiko

from rvce.link.ssh import hints
from rvce.link.ssh.config import Host, NeedsOpenSSHError
from rvce.link.transport import LinkError

Field = str | bytes | bool | int

SERVICE_REQUEST, SERVICE_ACCEPT, _CHANNEL_REQUEST = 5, 6, 98
AUTH_REQUEST, AUTH_FAILURE, AUTH_SUCCESS, AUTH_BANNER = range(50, 54)
AUTH_CONTINUE, AUTH_ANSWERS = 60, 61
CLOSED = 0  # not a message: the connection has ended

# GCM comes first, since it adds least to a packet. What is broken or obsolete is left out.
_CIPHERS = ("aes128-gcm@openssh.com", "aes256-gcm@openssh.com", "aes128-ctr", "aes256-ctr")
_MACS = tuple(f"hmac-sha2-{bits}{mode}" for mode in ("-etm@openssh.com", "") for bits in (256, 512))
_COOKIE = 16  # the random bytes before a key exchange's lists
_REKEY_BYTES = 32 << 30  # half of what RFC 4344 allows a 128-bit block

logging.getLogger("paramiko").addHandler(logging.NullHandler())


class Reply(NamedTuple):
    kind: int
    body: paramiko.Message


class _EarlyExchange(NamedTuple):
    name: str
    state: Any
    expected_reply: Any


class _LoginReplies:
    """Stands where paramiko's own handler of a login would, and queues what the server says."""

    def __init__(self) -> None:
        self.queue: queue.Queue[Reply] = queue.Queue()
        self._handler_table = {
            kind: lambda body, kind=kind: self.queue.put(Reply(kind, body))
            for kind in (SERVICE_ACCEPT, AUTH_FAILURE, AUTH_SUCCESS, AUTH_BANNER, AUTH_CONTINUE)
        }

    def abort(self) -> None:
        self.queue.put(Reply(CLOSED, paramiko.Message()))


class Engine(paramiko.Transport):
    _active_check_timeout = None  # block, rather than wake ten times a second for ever

    def __init__(self, end: Any, host: Host, known_kinds: set[str]) -> None:
        super().__init__(end)
        self._host = host
        self._replies = _LoginReplies()
        self.data_sent = 0
        self._exchange = ""  # the name of the key exchange that was agreed
        self._early: _EarlyExchange | None = None
        self.farewell: str | None = None  # why the server hung up, if it said
        base: Any = self
        base.auth_handler = self._replies
        base.packetizer.REKEY_BYTES = _REKEY_BYTES
        base.packetizer.start_handshake = lambda _: None  # its timer would outlive a failure
        self.clear_to_send_timeout = math.inf  # silence is judged above
        if curve := base._kex_info.get("curve25519-sha256@libssh.org"):
            base._kex_info = base._kex_info | {"curve25519-sha256": curve}
            base._preferred_kex = _with_standard_name(base._preferred_kex)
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

    def shake_hands(self, patience: float) -> None:
        done = threading.Event()
        self.start_client(done)
        answered = done.wait(patience)
        # OpenSSH is known to read a client's first packets in order, however early they come.
        repeatable = "OpenSSH" in self.remote_version
        hints.note(self._host, "exchange", self._exchange if repeatable else "")
        if not answered:
            raise LinkError(f"no answer for {patience:.0f} s in SSH's handshake")
        if not self.is_active():
            if isinstance(self.get_exception(), paramiko.ssh_exception.IncompatiblePeer):
                raise NeedsOpenSSHError(self._host.address.alias, "an algorithm")
            raise LinkError("the link closed in SSH's handshake")

    def send(self, kind: int, *fields: Field) -> None:
        with contextlib.suppress(EOFError, OSError):  # the reply will say that it closed
            self._send_user_message(message(kind, *fields))  # type: ignore[attr-defined]

    def execute(self, channel: paramiko.Channel, command: bytes) -> None:
        """Does not wait. If the server refuses, paramiko closes the channel."""
        self.send(_CHANNEL_REQUEST, channel.remote_chanid, "exec", True, command)

    def login_reply(self, patience: float) -> Reply:
        try:
            return self._replies.queue.get(timeout=patience)
        except queue.Empty:
            raise LinkError(f"no answer for {patience:.0f} s while logging in") from None

    def rsa_algorithm(self) -> str:
        extensions: dict[str, bytes] = self.server_extensions  # type: ignore[attr-defined]
        offered = extensions.get("server-sig-algs", b"rsa-sha2-512")
        return "rsa-sha2-512" if b"rsa-sha2-512" in offered else "rsa-sha2-256"

    def drop(self) -> None:
        """Close without a word, which also frees any thread that is stuck in a send."""
        if isinstance(self.sock, socket.socket):
            with contextlib.suppress(OSError):
                self.sock.shutdown(socket.SHUT_RDWR)
        with contextlib.suppress(EOFError, OSError):
            self.close()
            self.sock.close()

    def _check_banner(self) -> None:
        """Open the key exchange that was agreed last time, without waiting to hear the server."""
        base: Any = self
        if (name := hints.recall(self._host, "exchange")) in self.preferred_kex:
            self._send_kex_init()
            state = base._kex_info[name](self)
            state.start_kex()
            self._early = _EarlyExchange(name, state, base._expected_packet)
        super()._check_banner()  # type: ignore[misc]

    def _send_kex_init(self) -> None:
        if not self._early:
            super()._send_kex_init()  # type: ignore[misc]

    def _negotiate_keys(self, offer: paramiko.Message) -> None:
        """The full lists are still negotiated, so a guess can never choose the algorithm."""
        base: Any = self
        theirs = paramiko.Message(offer.asbytes()[_COOKIE:]).get_list()
        self._exchange = next((name for name in self.preferred_kex if name in theirs), "")
        early, self._early = self._early, None
        if not early:
            return super()._negotiate_keys(offer)  # type: ignore[misc,no-any-return]
        base._parse_kex_init(offer)
        if early.name != self._exchange:
            raise paramiko.SSHException("the server now prefers another key exchange")
        base.kex_engine, base._expected_packet = early.state, early.expected_reply
        return None

    def _parse_disconnect(self, body: paramiko.Message) -> None:
        body.get_int()
        self.farewell = body.get_binary().decode(errors="replace")

    def _allowed(self, keyword: str, names: Sequence[str]) -> tuple[str, ...]:
        configured = self._host.get(keyword)
        if not configured or configured[0] in "+-^":  # only `ssh -G` spells these out
            return tuple(names)
        if allowed := tuple(name for name in names if name in configured.split(",")):
            return allowed
        raise NeedsOpenSSHError(self._host.address.alias, f"one of `{keyword} {configured}`")


def message(kind: int, *fields: Field) -> paramiko.Message:
    built = paramiko.Message().add_byte(bytes([kind]))
    for field in fields:
        if isinstance(field, bool):
            built.add_boolean(field)
        elif isinstance(field, int):
            built.add_int(field)
        else:
            built.add_string(field)
    return built


def _with_standard_name(kex: Sequence[str]) -> tuple[str, ...]:
    at = kex.index("curve25519-sha256@libssh.org")
    return (*kex[:at], "curve25519-sha256", *kex[at:])
