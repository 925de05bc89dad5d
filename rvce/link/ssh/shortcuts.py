"""The steps of a login that paramiko's private names make quicker. No other file uses those.

Each saves a round trip, which `benchmarks.link` measures, or else a whole second login. The key
exchange, ciphers and signatures are still paramiko's. If it lacks a name, `Engine` serves instead.
"""

from __future__ import annotations

import contextlib
import queue
import socket
from typing import Any, NamedTuple

import paramiko
from paramiko.auth_handler import AuthHandler

from rvce.link.ssh import hints, keys
from rvce.link.ssh.config import Host
from rvce.link.ssh.engine import APPROVAL, Answers, Engine, HungUpError
from rvce.link.transport import LinkError

Field = str | bytes | bool | int

NAMES = (
    *("auth_handler", "_send_user_message", "_parse_disconnect", "_kex_info", "_preferred_kex"),
    *("_check_banner", "_send_kex_init", "_parse_kex_init", "_negotiate_keys", "_expected_packet"),
)
_SERVICE_REQUEST, _SERVICE_ACCEPT = 5, 6
_REQUEST, _FAILURE, _SUCCESS, _BANNER = range(50, 54)
_CONTINUE, _ANSWERS = 60, 61
_COOKIE = 16  # the random bytes before a key exchange's lists
_CURVE = "curve25519-sha256"


def best_engine() -> type[Engine]:
    with socket.socket() as unused:
        plain = paramiko.Transport(unused)
    usable = all(hasattr(plain, name) for name in NAMES)
    return QuickEngine if usable and hasattr(AuthHandler, "_handler_table") else Engine


class _EarlyExchange(NamedTuple):
    name: str
    state: Any
    expected_reply: Any


class _LoginReplies:
    """Stands where paramiko's own handler of a login would, and queues what the server says."""

    def __init__(self) -> None:
        self.queue: queue.Queue[tuple[int, paramiko.Message] | None] = queue.Queue()
        self._handler_table = {
            kind: lambda body, kind=kind: self.queue.put((kind, body))
            for kind in (_SERVICE_ACCEPT, _FAILURE, _SUCCESS, _BANNER, _CONTINUE)
        }

    def abort(self) -> None:
        self.queue.put(None)


class QuickEngine(Engine):
    """An engine that waits for no reply that it can predict."""

    def __init__(self, end: Any, host: Host, known_kinds: set[str]) -> None:
        base: Any = self
        # Without its standard name, a hardened server would cost a second login, by ssh.
        if curve := base._kex_info.get(f"{_CURVE}@libssh.org"):
            base._kex_info = base._kex_info | {_CURVE: curve}
            kex, at = base._preferred_kex, base._preferred_kex.index(f"{_CURVE}@libssh.org")
            base._preferred_kex = (*kex[:at], _CURVE, *kex[at:])
        super().__init__(end, host, known_kinds)
        base.auth_handler = self._replies = _LoginReplies()
        self._exchange = ""  # the name of the key exchange that was agreed
        self._early: _EarlyExchange | None = None
        self._has_asked = False

    def shake_hands(self) -> None:
        try:
            super().shake_hands()
        finally:
            # OpenSSH is known to read a client's first packets in order, however early they come.
            repeatable = "OpenSSH" in self.remote_version
            hints.note(self._host, "exchange", self._exchange if repeatable else "")

    def would_take(self, public: bytes) -> bool:
        return self._request("publickey", False, self._algorithm(public), public) is not None

    def try_none(self) -> None:
        self._request("none")

    def try_key(self, signer: paramiko.PKey, public: bytes) -> None:
        algorithm = self._algorithm(public)
        fields = (self._host.user, "ssh-connection", "publickey", True, algorithm, public)
        session = paramiko.Message().add_string(self.session_id or b"").asbytes()
        signed = session + _message(_REQUEST, *fields).asbytes()
        try:
            signature = signer.sign_ssh_data(signed, algorithm)
        except (paramiko.SSHException, OSError):
            return  # the agent declined
        self._request(*fields[2:], bytes(signature))

    def try_password(self, password: bytes) -> bool:
        return self._request("password", False, password, patience=APPROVAL) is None

    def try_questions(self, answers: Answers) -> None:
        body = self._request("keyboard-interactive", "", "", patience=APPROVAL)
        while body is not None:
            title, instructions, _language = _text(body), _text(body), _text(body)
            prompts = [(_text(body), body.get_boolean()) for _ in range(min(body.get_int(), 100))]
            self._send(_ANSWERS, len(prompts), *answers(title, instructions, prompts))
            body = self._reply(APPROVAL)

    def _algorithm(self, public: bytes) -> str:
        extensions: dict[str, bytes] = self.server_extensions  # type: ignore[attr-defined]
        bits = 512 if b"rsa-sha2-512" in extensions.get("server-sig-algs", b"rsa-sha2-512") else 256
        return keys.kind_of(public).replace("ssh-rsa", f"rsa-sha2-{bits}")

    def _request(self, *fields: Field, patience: float = 0) -> paramiko.Message | None:
        """paramiko would ask for the service before every attempt, and wait for the reply."""
        if not self._has_asked:
            self._has_asked = True
            self._send(_SERVICE_REQUEST, "ssh-userauth")
        self._send(_REQUEST, self._host.user, "ssh-connection", *fields)
        return self._reply(patience or self._patience)

    def _reply(self, patience: float) -> paramiko.Message | None:
        """The server's further question, or None once the attempt is over."""
        kind = _SERVICE_ACCEPT
        while kind in (_SERVICE_ACCEPT, _BANNER):
            try:
                reply = self._replies.queue.get(timeout=patience)
            except queue.Empty:
                raise LinkError(f"no answer for {patience:.0f} s while logging in") from None
            if reply is None:
                raise HungUpError
            kind, body = reply
            if kind == _BANNER:
                self.notice = body.get_binary()
        if kind == _FAILURE:
            self.wanted = _text(body).split(",")
        self.done = kind == _SUCCESS
        return body if kind == _CONTINUE else None

    def _send(self, kind: int, *fields: Field) -> None:
        with contextlib.suppress(EOFError, OSError):  # the reply will say that it closed
            self._send_user_message(_message(kind, *fields))  # type: ignore[attr-defined]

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
        """A goodbye tells a refusal from a cut, after which rvce would log in again."""
        body.get_int()
        self.farewell = _text(body)


def _message(kind: int, *fields: Field) -> paramiko.Message:
    built = paramiko.Message().add_byte(bytes([kind]))
    for field in fields:
        if isinstance(field, bool):
            built.add_boolean(field)
        elif isinstance(field, int):
            built.add_int(field)
        else:
            built.add_string(field)
    return built


def _text(body: paramiko.Message) -> str:
    return body.get_binary().decode(errors="surrogateescape")
