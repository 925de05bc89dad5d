"""What the user's SSH configuration says of a host.

`ssh -G` is the authority wherever OpenSSH is installed. Without it, paramiko reads ~/.ssh/config.
"""

from __future__ import annotations

import contextlib
import fnmatch
import getpass
import glob
import os
import re
import shlex
import shutil
import socket
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from rvce.core.errors import LoginError, UsageError
from rvce.core.text import printable

_SPECIAL = r"\s\x00-\x1f'\"`$;&<>|(){}\[\]"  # ssh pastes names into commands
_ADDRESS = re.compile(
    rf"""(?:ssh://)? (?:(?!-)(?P<user>[^{_SPECIAL}]+)@)?
    (?: (?P<ipv6>[\da-f]*:[\da-f]*:[\w:.%]*)$
      | \[(?P<bracketed>[\da-f:][\w:.%]*)\]
      | (?!-)(?P<name>[^{_SPECIAL}\\:@]+) )
    (?::(?P<port>[0-9]{{1,5}}))?""",
    re.VERBOSE | re.IGNORECASE,
)
_INCLUDE = re.compile(r"^[ \t]*include[ \t=]+(.*)$", re.IGNORECASE | re.MULTILINE)
_MATCH = re.compile(r"^[ \t]*match[ \t=]+(.*)$", re.IGNORECASE | re.MULTILINE)
_CRITERIA = ("host", "originalhost", "user", "localuser", "exec")
_OFF = ("no", "false", "none")
_DEFAULTS = {
    "port": ["22"],
    "identityfile": [f"~/.ssh/id_{kind}" for kind in ("rsa", "ecdsa", "ed25519")],
    "userknownhostsfile": ["~/.ssh/known_hosts"],
    "globalknownhostsfile": ["/etc/ssh/ssh_known_hosts"],
    "stricthostkeychecking": ["ask"],
}
# What paramiko lacks: keywords that must never be ignored, and those that a login may do without.
_BINDING = (
    "BindAddress",
    "BindInterface",
    "KnownHostsCommand",
    "ProxyUseFdpass",
    "RevokedHostKeys",
)
_OPTIONAL = (
    "ControlPath",
    "ForwardAgent",
    "GSSAPIDelegateCredentials",
    "GSSAPIKeyExchange",
    "HostbasedAuthentication",
    "NoHostAuthenticationForLocalhost",
    "PKCS11Provider",
    "SetEnv",
    "VerifyHostKeyDNS",
)


class NeedsOpenSSHError(LoginError):
    """paramiko cannot make this login, but the system's ssh may."""

    def __init__(self, host: str, need: str) -> None:
        super().__init__(
            f"{host} needs {need}, which paramiko lacks. Install OpenSSH's client, and in "
            "[remote] set `transport` to `auto` or `openssh`."
        )


@dataclass(frozen=True)
class Address:
    alias: str
    user: str | None
    port: int | None

    @classmethod
    def parse(cls, text: str) -> Address:
        found = _ADDRESS.fullmatch(text)
        port = int(found["port"]) if found and found["port"] else None
        if not found or (port is not None and not 0 < port < 65536):
            raise UsageError(f"`{printable(text)}` is neither an ssh alias nor [user@]host[:port]")
        return cls(found["bracketed"] or found["ipv6"] or found["name"], found["user"], port)

    @property
    def arguments(self) -> list[str]:
        """How to name it to ssh."""
        user = ["-l", self.user] if self.user else []
        port = ["-p", str(self.port)] if self.port else []
        return [*user, *port, "--", self.alias]


@dataclass(frozen=True)
class Host:
    address: Address
    options: Mapping[str, list[str]]  # by keyword, in lower case

    @property
    def name(self) -> str:
        return self.options["hostname"][0]

    @property
    def port(self) -> int:
        return int(self.options["port"][0])

    @property
    def user(self) -> str:
        return self.options["user"][0]

    @property
    def agent_socket(self) -> str | None:
        """Where the user's ssh-agent listens: at `IdentityAgent`, or else at `$SSH_AUTH_SOCK`."""
        if self.get("identityagent") in (None, "SSH_AUTH_SOCK"):
            return os.environ.get("SSH_AUTH_SOCK")
        return str(self.paths("identityagent")[0])

    def get(self, keyword: str) -> str | None:
        """None if it is unset or turned off."""
        value = self.options.get(keyword, ["none"])[0]
        return None if value.lower() in _OFF else value

    def allows(self, keyword: str) -> bool:
        """For what is on unless turned off."""
        return keyword not in self.options or bool(self.get(keyword))

    def paths(self, keyword: str) -> list[Path]:
        values = self.options.get(keyword, [])
        if keyword.endswith("knownhostsfile"):  # several to a line; a space may be in a name too
            values = [path for line in values for path in re.split(r" (?=[/~%]|\w:)", line)]
        expanded = (os.path.expandvars(self.expand(value)) for value in values if value != "none")
        return [Path(os.path.expanduser(value)) for value in expanded]

    def expand(self, text: str) -> str:
        """Fill in ssh's % tokens."""
        tokens = {"%": "%", "h": self.name, "n": self.address.alias, "p": str(self.port)}
        tokens |= {"r": self.user, "d": str(Path.home()), "l": socket.gethostname()}
        tokens |= {"L": tokens["l"].partition(".")[0], "k": self.get("hostkeyalias") or tokens["n"]}
        if "%u" in text:
            tokens["u"] = getpass.getuser()
        return re.sub("%(.)", lambda token: tokens.get(token[1], token[0]), text)

    def sent_variables(self) -> dict[str, str]:
        """Those of this process's variables that `SendEnv` names."""
        patterns = " ".join(self.options.get("sendenv", ())).split()
        return {
            name: value
            for name, value in os.environ.items()
            if any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)
        }

    def signs_rsa_differently(self) -> bool:
        """Whether ssh may sign with an RSA key in a way that paramiko would not."""
        names = self.get("pubkeyacceptedalgorithms") or self.get("pubkeyacceptedkeytypes")
        listed = (names or "+").lstrip("+^").split(",")
        if not names or names[0] in "+^":  # only `ssh -G` spells these out
            return "ssh-rsa" in listed
        return "ssh-rsa" in listed or "rsa-sha2-512" not in listed

    def beyond_paramiko(self, optional_too: bool) -> str | None:
        """A keyword in force that only the system's ssh can honour."""
        keywords = _BINDING + _OPTIONAL if optional_too else _BINDING
        return next((keyword for keyword in keywords if self.get(keyword.lower())), None)


def has_openssh() -> bool:
    return shutil.which("ssh") is not None


def resolve(text: str) -> Host:
    address = Address.parse(text)
    return Host(address, _DEFAULTS | (_ask_ssh if has_openssh() else _ask_paramiko)(address))


def user_config(path: str = "config", depth: int = 0) -> str:
    """The text of ~/.ssh/config, with each Include replaced by what it names."""

    def included(line: re.Match[str]) -> str:
        with contextlib.suppress(ValueError):
            names = shlex.split(line[1], comments=True) if depth < 16 else []
            return "\n".join(user_config(name, depth + 1) for name in names)
        return ""

    texts = []
    for name in sorted(glob.glob(str(Path.home() / ".ssh" / os.path.expanduser(path)))):
        with contextlib.suppress(OSError):
            texts.append(_INCLUDE.sub(included, Path(name).read_text("utf-8-sig", "replace")))
    return "\n".join(texts)


def _ask_ssh(address: Address) -> dict[str, list[str]]:
    answer = subprocess.run(
        ["ssh", "-G", "-T", *address.arguments], stdin=subprocess.DEVNULL, capture_output=True
    )
    if answer.returncode:
        complaint = printable(answer.stderr.replace(b"\r", b"").strip(), keep="\n")
        raise LoginError(f"ssh cannot read its configuration for {address.alias}:\n{complaint}")
    options: dict[str, list[str]] = {}
    for line in os.fsdecode(answer.stdout).splitlines():
        keyword, _, value = line.partition(" ")
        options.setdefault(keyword, []).append(value)
    return options


def _ask_paramiko(address: Address) -> dict[str, list[str]]:
    import paramiko

    text = user_config()
    try:
        for line in _MATCH.findall(text):  # paramiko would take an unknown criterion for true
            words = [word.lstrip("!").lower() for word in shlex.split(line)]
            criteria = [word for word in words if word not in ("all", "canonical", "final")][::2]
            if unknown := set(criteria).difference(_CRITERIA):
                raise NeedsOpenSSHError(address.alias, f"`Match {min(unknown)}`")
        given = {"User": address.user, "Port": address.port}
        first = "".join(f"{keyword} {value}\n" for keyword, value in given.items() if value)
        found = paramiko.SSHConfig.from_text(first + text).lookup(address.alias)
    except (paramiko.SSHException, ValueError) as error:
        raise LoginError(f"cannot read ~/.ssh/config: {printable(str(error))}") from None
    options = {key: value if isinstance(value, list) else [value] for key, value in found.items()}
    return {"user": [getpass.getuser()]} | {
        key: value for key, value in options.items() if value[0]
    }
