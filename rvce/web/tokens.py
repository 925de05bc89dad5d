"""Bearer tokens. Each is one file in the project's `.rvce/tokens/`, which holds only its hash.

A token is 256 random bits, so a plain hash is enough. The files are read at every request, so a
token that is created or revoked counts at once.
"""

from __future__ import annotations

import enum
import hashlib
import hmac
import re
import secrets
import time
from collections.abc import Iterable
from pathlib import Path

from rvce.client.folder import state_folder
from rvce.core.errors import NotFoundError, UsageError
from rvce.core.log import suppressed
from rvce.core.model.documents import iso_time
from rvce.core.storage import durable, journal
from rvce.core.storage.records import Record

ACTOR_PREFIX = "token/"  # not a colon, after which the name would be masked as a secret
_OWNER = "dashboard"
_REVOKED = ".revoked"
_NAME = re.compile(r"[A-Za-z0-9][\w.@-]{0,63}", re.ASCII).fullmatch


class Role(enum.StrEnum):
    """What a token may do: all that the roles before it may, and more."""

    VIEWER = "viewer"
    USER = "user"
    ADMIN = "admin"

    def covers(self, other: Role) -> bool:
        return list(Role).index(self) >= list(Role).index(other)


class Token(Record, kind="token"):
    name: str
    role: Role
    created: float
    digest: str

    @property
    def actor(self) -> str:
        """Its name in the audit log."""
        return ACTOR_PREFIX + self.name

    def to_json(self) -> dict[str, object]:
        return {"name": self.name, "role": self.role.value, "created": iso_time(self.created)}


def create(folder: Path, role: Role, name: str | None = None) -> tuple[Token, str]:
    """Returns the secret too, which cannot be had again."""
    name = f"{role}-{secrets.token_hex(3)}" if name is None else name
    if not _NAME(name):
        raise UsageError(
            f"{name!r} cannot name a token: use up to 64 letters, digits, `.`, `-`, `_` and `@`"
        )
    token, secret = _mint(name, role)
    path = durable.private_folder(state_folder(folder) / "tokens") / name
    if name == _OWNER or not journal.create(path, token):
        raise UsageError(f"the name {name} is taken. Choose another.")
    return token, secret


def stored(folder: Path) -> list[Token]:
    """Oldest first."""
    paths = (folder / ".rvce" / "tokens").glob("[!.]*")
    found = (token for path in paths for token in journal.read(path, [Token]))
    return sorted(found, key=lambda token: token.created)


def revoke(folder: Path, name_or_secret: str) -> Token:
    for token in stored(folder):
        if name_or_secret == token.name or _digest(name_or_secret) == token.digest:
            path = folder / ".rvce" / "tokens" / token.name
            with suppressed("noting a revoked token", OSError):  # a full disk must not stop this
                journal.append(path.with_name(_REVOKED), token, flush=False)
            path.unlink(missing_ok=True)
            durable.flush_folder(path.parent)
            return token
    raise NotFoundError("this folder has no such token. `rvce token list` shows their names.")


class Keyring:
    """The stored tokens, and two for whoever started `rvce ui`, which end with it.

    The `ticket` is for the browser's command line, which other accounts can read. So it works
    once, to be exchanged for the `owner` secret.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        owner, self.owner = _mint(_OWNER, Role.ADMIN)
        ticket, self.ticket = _mint(_OWNER, Role.ADMIN)
        self._passing = {self.owner: owner, self.ticket: ticket}

    def find(self, secret: str) -> Token | None:
        return _among((*self._passing.values(), *stored(self._folder)), secret)

    def find_revoked(self, secret: str) -> Token | None:
        return _among(journal.read(self._folder / ".rvce" / "tokens" / _REVOKED, [Token]), secret)

    def exchange(self, secret: str) -> str:
        """The secret to use from now on."""
        if secret != self.ticket:
            return secret
        self._passing.pop(secret, None)
        return self.owner


def _among(tokens: Iterable[Token], secret: str) -> Token | None:
    digest = _digest(secret)
    return next((each for each in tokens if hmac.compare_digest(each.digest, digest)), None)


def _mint(name: str, role: Role) -> tuple[Token, str]:
    secret = f"rvce_{secrets.token_urlsafe(32)}"
    return Token(name, role, time.time(), _digest(secret)), secret


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
