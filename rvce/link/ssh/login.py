"""Proving who the user is, by the methods that the server asks for (RFC 4252 and 4256).

No password or code outlives the message that carries it. Nothing is sent that the user did not
type, so a command without a terminal never counts against a site's limit on wrong passwords.
"""

from __future__ import annotations

import contextlib
import hashlib
import logging
import os
import subprocess
import time
from pathlib import Path
from typing import Any

import paramiko

from rvce.core.errors import RvceError
from rvce.core.text import printable
from rvce.link.prompts import no_terminal
from rvce.link.ssh import hints, keys
from rvce.link.ssh.config import Host, NeedsOpenSSHError
from rvce.link.ssh.engine import Engine, HungUpError
from rvce.link.transport import LinkError, LoginError, User

_log = logging.getLogger(__name__)
_METHODS = {
    "publickey": "pubkeyauthentication",
    "keyboard-interactive": "kbdinteractiveauthentication",
    "password": "passwordauthentication",
}
_UNAIDED = 0.25  # seconds in which an agent signs, if no person has a part in it
_last_words: dict[str, str] = {}  # the banner before which each host last hung up


class Authenticator:
    """Chooses what to try next, and asks the user for what that needs."""

    def __init__(self, engine: Engine, host: Host, user: User, gives_way: bool) -> None:
        self._engine, self._host, self._user = engine, host, user
        self._gives_way = gives_way  # to the system's ssh, sooner than ask for a password
        self._refused_rsa = False
        self.needed_only_a_key = True
        self._who = f"{host.user}@{host.name}"
        self._last_key = hints.recall(host, "key")
        self._keys: list[keys.Identity] = []
        self._obstacle: RvceError | None = None  # why a key that might have done was not tried
        tries = int(host.get("numberofpasswordprompts") or 3)
        self._tries = dict.fromkeys(("keyboard-interactive", "password"), tries)

    def run(self) -> None:
        with keys.identities(self._host) as identities:
            self._keys = sorted(identities, key=lambda key: _digest(key.public) != self._last_key)
            try:
                while not self._engine.done:
                    self._try_next()
            except HungUpError:
                raise self._hang_up() from None
        _log.debug("logged in as %s", self._who)
        _last_words.pop(self._who, None)

    def _try_next(self) -> None:
        wanted = self._engine.wanted
        order = (self._host.get("preferredauthentications") or ",".join(_METHODS)).split(",")
        usable = [name for name in order if name in _METHODS and self._host.allows(_METHODS[name])]
        if wanted is not None:
            usable = [name for name in usable if name in wanted]
        usable = [name for name in usable if self._tries.get(name, len(self._keys))]
        _log.debug("the server takes %s; left to try: %s", wanted or "unknown methods", usable)
        if usable[:1] == ["publickey"]:
            self._try_key(self._keys.pop(0))
        elif wanted is None:
            self._engine.try_none()
        elif isinstance(self._obstacle, NeedsOpenSSHError):
            raise self._obstacle
        elif self._refused_rsa and "publickey" in wanted and (self._gives_way or not usable):
            raise NeedsOpenSSHError(self._host.address.alias, "its `PubkeyAcceptedAlgorithms`")
        elif "gssapi-with-mic" in wanted and self._has_kerberos_ticket():
            raise NeedsOpenSSHError(self._host.address.alias, "Kerberos")
        elif usable:
            self._tries[usable[0]] -= 1
            self.needed_only_a_key = False  # even if nothing is asked, as with a push
            (self._try_password if usable[0] == "password" else self._try_questions)()
        else:
            raise self._obstacle or self._refusal(f"it takes {', '.join(wanted)}")

    def _try_key(self, key: keys.Identity) -> None:
        is_rsa = not key.public or keys.kind_of(key.public).startswith("ssh-rsa")
        self._refused_rsa |= is_rsa and self._host.signs_rsa_differently()  # unless this logs in
        signer = self._signer(key)
        if signer is None:
            return
        public = key.public or signer.asbytes()
        _log.debug("offering an %s key", keys.kind_of(public))
        if not isinstance(key.source, Path):
            self._watch_agent(key.source, public)
        self._engine.try_key(signer, public)
        if self._engine.done:
            hints.note(self._host, "key", _digest(public))

    def _watch_agent(self, signer: paramiko.AgentKey, public: bytes) -> None:
        """An agent does not say that it waited for a touch or a click, but that takes a while."""
        sign = signer.sign_ssh_data

        def timed(data: bytes, algorithm: str | None = None) -> Any:
            began = time.monotonic()
            signature = sign(data, algorithm)
            if time.monotonic() - began > _UNAIDED or keys.kind_of(public).startswith("sk-"):
                self.needed_only_a_key = False
            return signature

        signer.sign_ssh_data = timed  # type: ignore[method-assign, assignment]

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
        return key.public is None or self._engine.would_take(key.public)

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

    def _try_password(self) -> None:
        password = os.fsencode(self._ask(f"{self._who}'s password: "))
        if not self._engine.try_password(password):
            raise self._refusal("the password has expired; change it by logging in with ssh")

    def _try_questions(self) -> None:
        asked = []

        def answers(title: str, instructions: str, prompts: list[tuple[str, bool]]) -> list[bytes]:
            asked.append(title)
            if preamble := _shown(f"{title}\n{instructions}").strip():
                self._user.tell(preamble)
            typed = (self._ask(f"({self._who}) {_shown(text)}", not echo) for text, echo in prompts)
            return list(map(os.fsencode, typed))

        self._engine.try_questions(answers)
        if not asked:
            self._tries["keyboard-interactive"] = 0

    def _ask(self, prompt: str, secret: bool = True) -> str:
        self.needed_only_a_key = False
        answer = None if self._host.get("batchmode") else self._user.ask(prompt, secret=secret)
        if answer is None:
            raise no_terminal(self._host.address.alias, prompt)
        return answer

    @property
    def _banner(self) -> str:
        return _shown(os.fsdecode(self._engine.notice)).strip()[-2000:]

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


def _shown(text: str) -> str:
    return printable(text.replace("\r", ""), keep="\n")
