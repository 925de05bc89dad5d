"""The user's keys and certificates, in the order in which ssh would offer them.

A key that was unlocked stays in this process's memory, so that reconnecting asks nothing.
"""

from __future__ import annotations

import base64
import contextlib
import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from paramiko.pkey import UnknownKeyType

from rvce.core.log import suppressed
from rvce.link.ssh.config import Host

_MAGIC = b"openssh-key-v1\0"
_UNREADABLE = (ValueError, UnsupportedAlgorithm, paramiko.SSHException, UnknownKeyType)
_opening = threading.Lock()
_unlocked: dict[bytes, paramiko.PKey] = {}  # by the content of the file


class LockedError(Exception):
    """The key needs a passphrase, or another one."""


class UnusableError(Exception):
    """A kind of key that paramiko cannot sign with, such as one on a FIDO token."""


@dataclass(frozen=True)
class Identity:
    public: bytes | None  # a key or a certificate; None until a locked PEM file is opened
    source: Path | paramiko.AgentKey

    def signer(self, passphrase: str | None = None) -> paramiko.PKey:
        if not isinstance(self.source, Path):
            return self.source
        try:
            content = self.source.read_bytes()
            if content not in _unlocked:
                secret: Any = os.fsencode(passphrase) if passphrase else None
                _unlocked[content] = paramiko.PKey.from_path(self.source, secret)
        except TypeError:
            raise LockedError from None
        except (OSError, *_UNREADABLE) as error:
            # Before release 45, cryptography reports a locked OpenSSH key as a ValueError.
            locked = isinstance(error, ValueError) and _header(self.source)[0] != b"none"
            raise (LockedError if passphrase or locked else UnusableError) from None
        return _unlocked[content]


@contextlib.contextmanager
def identities(host: Host) -> Iterator[list[Identity]]:
    """The agent stays connected for the length of the block."""
    paths = host.paths("identityfile")
    files = [Identity(_public_half(path), path) for path in paths if _is_private(path)]
    named = {_public_half(path) for path in paths}
    with _agent_keys(host) as keys:
        held = [Identity(key.blob, key) for key in keys]
        first = [each for each in held if _certified(each.public) in named]
        others = [] if host.get("identitiesonly") else [each for each in held if each not in first]
        plain = first + others + files
        certificates = host.paths("certificatefile") + [Path(f"{p}-cert.pub") for p in paths]
        certified = [
            replace(each, public=certificate)
            for certificate in filter(None, map(_read_public, certificates))
            for each in plain
            if each.public == _certified(certificate)
        ]
        unique: dict[object, Identity] = {}
        for each in certified + plain:
            unique.setdefault(each.public or each.source, each)
        yield list(unique.values())


def kind_of(public: bytes) -> str:
    return paramiko.Message(public).get_binary().decode(errors="replace")


@contextlib.contextmanager
def _agent_keys(host: Host) -> Iterator[list[paramiko.AgentKey]]:
    with contextlib.ExitStack() as stack:
        keys: list[paramiko.AgentKey] = []
        with suppressed("asking ssh-agent", OSError, paramiko.SSHException):  # as ssh does
            if host.allows("identityagent"):
                keys = list(stack.enter_context(contextlib.closing(_open_agent(host))).get_keys())
        for key in keys:  # or paramiko would name a certificate's bare key to the agent
            key.inner_key = None  # type: ignore[attr-defined]
        yield keys


def _open_agent(host: Host) -> paramiko.Agent:
    """paramiko takes an agent's address only from the environment."""
    with _opening:
        usual = os.environ.get("SSH_AUTH_SOCK")
        if address := host.agent_socket:
            os.environ["SSH_AUTH_SOCK"] = address
        try:
            return paramiko.Agent()
        finally:
            if usual is None:
                os.environ.pop("SSH_AUTH_SOCK", None)
            else:
                os.environ["SSH_AUTH_SOCK"] = usual


def _is_private(path: Path) -> bool:
    with contextlib.suppress(OSError):
        return b"PRIVATE KEY" in path.read_bytes()
    return False


def _public_half(path: Path) -> bytes | None:
    return _header(path)[1] or _read_public(path) or _read_public(Path(f"{path}.pub"))


def _header(path: Path) -> tuple[bytes, bytes | None]:
    """A private key's cipher and public half, which OpenSSH's own format shows even when locked."""
    with contextlib.suppress(OSError, ValueError, IndexError):
        body = base64.b64decode(path.read_bytes().split(b"-----")[2])
        if body.startswith(_MAGIC):
            header = paramiko.Message(body[len(_MAGIC) :])
            cipher, _derivation, _options = (header.get_binary() for _ in range(3))
            header.get_int()
            return cipher, header.get_binary()
    return b"none", None


def _read_public(path: Path) -> bytes | None:
    with contextlib.suppress(OSError, ValueError):
        kind, encoded, *_ = path.read_text("utf-8-sig", "replace").split()
        public = base64.b64decode(encoded, validate=True)
        return public if kind_of(public) == kind else None
    return None


def _certified(public: bytes | None) -> bytes | None:
    """The key in a certificate; a bare key is itself."""
    if public and "-cert-" in kind_of(public):
        with contextlib.suppress(*_UNREADABLE):
            line = b"%s %s" % (kind_of(public).encode(), base64.b64encode(public))
            certificate = serialization.load_ssh_public_identity(line)
            assert isinstance(certificate, serialization.SSHCertificate)
            bare = certificate.public_key().public_bytes(
                serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
            )
            return base64.b64decode(bare.split()[1])
    return public
