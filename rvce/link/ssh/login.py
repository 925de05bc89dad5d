"""Proving who the user is, by the methods that the server asks for (RFC 4252 and 4256).

No password or code outlives the message that carries it. Nothing is sent that the user did not
type, so a command without a terminal never counts against a site's limit on wrong passwords.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import subprocess
from pathlib import Path

import paramiko

from rvce.core.errors import RvceError
from rvce.core.text import printable
from rvce.link.prompts import no_terminal
from rvce.link.ssh import dial, engine, hints, keys
from rvce.link.ssh.config import Host, NeedsOpenSSHError
from rvce.link.ssh.engine import Engine, Field, Reply
from rvce.link.transport import LinkError, LoginError, User

_METHODS = {
    "publickey": "pubkeyauthentication",
    "keyboard-interactive": "kbdinteractiveauthentication",
    "password": "passwordauthentication",
}
_APPROVAL = 120.0  # a server may wait for a tap on the user's phone
_last_words: dict[str, str] = {}  # the banner before which each host last hung up


class Login:
    def __init__(self, transport: Engine, host: Host, user: User) -> None:
        self._engine, self._host, self._user = transport, host, user
        self._who = f"{host.user}@{host.name}"
        self._wanted: list[str] | None = None  # the server's methods, once it has named them
        self._banner = ""
        self._done = False
        self._last_key = hints.recall(host, "key")
        self._keys: list[keys.Identity] = []
        self._obstacle: RvceError | None = None  # why a key that might have done was not tried
        tries = int(host.get("numberofpasswordprompts") or 3)
        self._tries = dict.fromkeys(("keyboard-interactive", "password"), tries)

    def run(self) -> None:
        # The first attempt follows without waiting for the reply to this.
        self._engine.send(engine.SERVICE_REQUEST, "ssh-userauth")
        with keys.identities(self._host) as identities:
            self._keys = sorted(identities, key=lambda key: _digest(key.public) != self._last_key)
            while not self._done:
                self._try_next()
        _last_words.pop(self._who, None)

    def _try_next(self) -> None:
        order = (self._host.get("preferredauthentications") or ",".join(_METHODS)).split(",")
        usable = [name for name in order if name in _METHODS and self._host.allows(_METHODS[name])]
        if self._wanted is not None:
            usable = [name for name in usable if name in self._wanted]
        usable = [name for name in usable if self._tries.get(name, len(self._keys))]
        if usable[:1] == ["publickey"]:
            self._try_key(self._keys.pop(0))
        elif self._wanted is None:
            self._request("none")
        elif isinstance(self._obstacle, NeedsOpenSSHError):
            raise self._obstacle
        elif "gssapi-with-mic" in self._wanted and self._has_kerberos_ticket():
            raise NeedsOpenSSHError(self._host.address.alias, "Kerberos")
        elif usable:
            self._tries[usable[0]] -= 1
            (self._try_password if usable[0] == "password" else self._try_questions)()
        else:
            raise self._obstacle or self._refusal(f"it takes {', '.join(self._wanted)}")

    def _try_key(self, key: keys.Identity) -> None:
        signer = self._signer(key)
        if signer is None:
            return
        public = key.public or signer.asbytes()
        algorithm = self._algorithm(public)
        fields = (self._host.user, "ssh-connection", "publickey", True, algorithm, public)
        session = paramiko.Message().add_string(self._engine.session_id or b"").asbytes()
        signed = session + engine.message(engine.AUTH_REQUEST, *fields).asbytes()
        try:
            signature = bytes(signer.sign_ssh_data(signed, algorithm))
        except (paramiko.SSHException, OSError):
            return  # the agent declined
        self._request(*fields[2:], signature)
        if self._done:
            hints.note(self._host, "key", _digest(public))

    def _signer(self, key: keys.Identity) -> paramiko.PKey | None:
        """Where signing would trouble the user, the server is first asked if the key will do."""
        if not isinstance(key.source, Path):
            likely = not self._keys or _digest(key.public) == self._last_key
            return key.source if likely or self._would_take(key) else None
        try:
            return key.signer()
        except keys.LockedError:
            return self._unlock(key) if self._would_take(key) else None
        except keys.UnusableError:
            if self._would_take(key):
                self._obstacle = NeedsOpenSSHError(
                    self._host.address.alias, f"the key {key.source}"
                )
            return None

    def _would_take(self, key: keys.Identity) -> bool:
        if key.public is None:
            return True
        reply = self._request("publickey", False, self._algorithm(key.public), key.public)
        return reply.kind == engine.AUTH_CONTINUE

    def _unlock(self, key: keys.Identity) -> paramiko.PKey | None:
        for _ in range(3):
            try:
                passphrase = self._ask(f"Enter passphrase for key '{key.source}': ")
            except LoginError as error:
                self._obstacle = error
                break
            if not passphrase:
                break
            with contextlib.suppress(keys.LockedError):
                return key.signer(passphrase)
        return None

    def _algorithm(self, public: bytes) -> str:
        return keys.kind_of(public).replace("ssh-rsa", self._engine.rsa_algorithm())

    def _try_password(self) -> None:
        password = os.fsencode(self._ask(f"{self._who}'s password: "))
        if self._request("password", False, password).kind == engine.AUTH_CONTINUE:
            raise self._refusal("the password has expired; change it by logging in with ssh")

    def _try_questions(self) -> None:
        reply = self._request("keyboard-interactive", "", "")
        if reply.kind != engine.AUTH_CONTINUE:
            self._tries["keyboard-interactive"] = 0
        while reply.kind == engine.AUTH_CONTINUE:
            body = reply.body
            title, instructions, _language = _text(body), _text(body), _text(body)
            if preamble := f"{title}\n{instructions}".strip():
                self._user.tell(preamble)
            answers = [
                os.fsencode(self._ask(f"({self._who}) {_text(body)}", not body.get_boolean()))
                for _ in range(min(body.get_int(), 100))
            ]
            self._engine.send(engine.AUTH_ANSWERS, len(answers), *answers)
            reply = self._reply(_APPROVAL)

    def _ask(self, prompt: str, secret: bool = True) -> str:
        answer = None if self._host.get("batchmode") else self._user.ask(prompt, secret=secret)
        if answer is None:
            raise no_terminal(self._host.address.alias, prompt)
        return answer

    def _request(self, method: Field, *fields: Field) -> Reply:
        self._engine.send(engine.AUTH_REQUEST, self._host.user, "ssh-connection", method, *fields)
        return self._reply(_APPROVAL if method in self._tries else dial.patience(self._host))

    def _reply(self, patience: float) -> Reply:
        while True:
            reply = self._engine.login_reply(patience)
            if reply.kind == engine.CLOSED:
                raise self._hang_up()
            if reply.kind == engine.AUTH_BANNER:
                self._banner = _text(reply.body).strip()[-2000:]
            elif reply.kind != engine.SERVICE_ACCEPT:
                break
        if reply.kind == engine.AUTH_FAILURE:
            self._wanted = _text(reply.body).split(",")
        self._done = reply.kind == engine.AUTH_SUCCESS
        return reply

    def _hang_up(self) -> RvceError:
        if self._engine.farewell is not None:
            return self._refusal(printable(self._engine.farewell))
        # sshd turns away a barred account with a banner and no goodbye; a cut can look the same.
        if self._banner and _last_words.get(self._who) == self._banner:
            return self._refusal("it hung up twice")
        _last_words[self._who] = self._banner
        return LinkError("the link closed while logging in")

    def _refusal(self, reason: str) -> LoginError:
        advice = f"Check that `ssh {self._host.address.alias}` works."
        banner = f" The host says:\n{self._banner}" if self._banner else ""
        return LoginError(f"the login as {self._who} was refused ({reason}). {advice}{banner}")

    def _has_kerberos_ticket(self) -> bool:
        with contextlib.suppress(OSError):
            if self._host.get("gssapiauthentication"):
                return subprocess.run(["klist", "-s"], capture_output=True).returncode == 0
        return False


def _digest(data: bytes | None) -> str:
    return hashlib.sha256(data or b"").hexdigest()[:16]


def _text(body: paramiko.Message) -> str:
    return printable(body.get_binary().replace(b"\r", b""), keep="\n")
