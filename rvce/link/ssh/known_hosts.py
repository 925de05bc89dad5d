"""Host keys, judged as OpenSSH judges them: hashed names, wildcards and markers included.

An unknown key is asked about. A changed or revoked one is refused whatever the configuration says.
"""

from __future__ import annotations

import base64
import contextlib
import hashlib
import hmac
import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from rvce.core.storage import durable
from rvce.link.ssh.config import Host
from rvce.link.transport import LoginError, User


class _Entry(NamedTuple):
    marker: str
    names: str
    kind: str
    key: bytes
    path: Path
    line: int

    def covers(self, name: str) -> bool:
        if self.names.startswith("|1|"):
            with contextlib.suppress(ValueError):
                return self.names == _hashed(name, base64.b64decode(self.names.split("|")[2]))
            return False
        hits = [each for each in self.names.lower().split(",") if _fits(each.lstrip("!"), name)]
        return bool(hits) and not any(hit.startswith("!") for hit in hits)


class KnownHosts:
    def __init__(self, host: Host) -> None:
        self._host = host
        alias, plain = (host.get("hostkeyalias") or "").lower(), host.name.lower()
        self._name = alias or (plain if host.port == 22 else f"[{plain}]:{host.port}")
        files = host.paths("userknownhostsfile") + host.paths("globalknownhostsfile")
        every = [entry for path in files for entry in _entries(path)]
        self._mine = [entry for entry in every if entry.covers(self._name)]
        self._portless = [entry for entry in every if entry.covers(alias or plain)]

    @property
    def kinds(self) -> set[str]:
        """The kinds of key on record, which the server should be asked for first."""
        return {entry.kind for entry in self._mine or self._portless if not entry.marker}

    @property
    def has_authority(self) -> bool:
        return any(entry.marker == "@cert-authority" for entry in self._mine + self._portless)

    def check(self, kind: str, key: bytes, user: User) -> None:
        same = [entry for entry in self._mine + self._portless if entry.key == key]
        subject = f"the {kind} key of {self._name} ({fingerprint(key)})"
        if revoked := next((entry for entry in same if entry.marker == "@revoked"), None):
            raise LoginError(f"{subject} is revoked in {revoked.path}, line {revoked.line}")
        plain = [entry for entry in self._mine if not entry.marker]
        if any(not entry.marker and (entry in plain or not plain) for entry in same):
            return
        if plain:
            forget = shlex.join(["ssh-keygen", "-f", str(plain[0].path), "-R", self._name])
            raise LoginError(
                f"{subject} has changed: it is not the one in {plain[0].path}, line "
                f"{plain[0].line}. Somebody may be intercepting the connection. If the host's "
                f"owner confirms the new key, forget the old one with: {forget}"
            )
        self._confirm(subject, key, user)
        self._remember(kind, key, user)

    def _confirm(self, subject: str, key: bytes, user: User) -> None:
        policy = self._host.get("stricthostkeychecking")
        if policy in (None, "off", "accept-new"):
            return
        answer = None
        if policy == "ask" and not self._host.get("batchmode"):
            question = f"T{subject[1:]} is not known.\nTrust it from now on (yes/no/fingerprint)? "
            answer = user.ask(question, secret=False)
        if answer is None:
            way = "Add it to known_hosts" if policy != "ask" else "Run this once on a terminal"
            raise LoginError(f"{subject} is not known, so the host key is not trusted. {way}.")
        if answer.strip().lower() != "yes" and answer.strip() != fingerprint(key):
            raise LoginError(f"the host key of {self._name} was not accepted")

    def _remember(self, kind: str, key: bytes, user: User) -> None:
        hide = self._host.get("hashknownhosts")
        name = _hashed(self._name, os.urandom(20)) if hide else self._name
        line = f"{name} {kind} {base64.b64encode(key).decode()}\n".encode()
        for path in self._host.paths("userknownhostsfile")[:1]:
            try:
                durable.private_folder(path.parent)
                with path.open("ab") as file:
                    file.write(line if path.read_bytes()[-1:] in b"\n" else b"\n" + line)
                user.tell(f"added the host key of {self._name} to {path}")
            except OSError as error:
                user.tell(f"cannot add the host key to {path}: {error.strerror}")


def fingerprint(key: bytes) -> str:
    return "SHA256:" + base64.b64encode(hashlib.sha256(key).digest()).decode().rstrip("=")


def _entries(path: Path) -> Iterator[_Entry]:
    try:
        lines = path.read_text("utf-8-sig", "replace").splitlines()
    except OSError:
        return
    for number, line in enumerate(lines, 1):
        words = line.split()
        with contextlib.suppress(ValueError):  # ssh skips what it cannot read, too
            marker, names, kind, key, *_ = words if line.lstrip()[:1] == "@" else ["", *words]
            if not names.startswith("#"):
                yield _Entry(marker, names, kind, base64.b64decode(key), path, number)


def _hashed(name: str, salt: bytes) -> str:
    parts = (salt, hmac.digest(salt, name.encode(), "sha1"))
    return "|1|" + "|".join(base64.b64encode(part).decode() for part in parts)


def _fits(pattern: str, name: str) -> bool:
    if "*" not in pattern and "?" not in pattern:
        return pattern == name
    return bool(re.fullmatch(re.escape(pattern).replace(r"\*", ".*").replace(r"\?", "."), name))
