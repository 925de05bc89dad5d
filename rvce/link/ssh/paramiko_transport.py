"""The `paramiko` transport. paramiko is imported while the TCP connection is being made."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import os
import re
import shlex
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from typing import TYPE_CHECKING

from rvce.link.program_transports import ProgramPipe, last_words
from rvce.link.ssh import config, dial
from rvce.link.ssh.config import Host, NeedsOpenSSHError
from rvce.link.ssh.known_hosts import KnownHosts
from rvce.link.ssh.openssh import failure
from rvce.link.transport import Ending, LinkError, LoginError, Pipe, User

if TYPE_CHECKING:
    import socket

    from paramiko import Channel

    from rvce.link.ssh.engine import Engine

_log = logging.getLogger(__name__)
# A cut loses the packet in flight, so packets are small until a connection has proved itself.
# With SSH's own 10 bytes and the least padding, these sizes fill a whole number of cipher blocks.
_SMALL_PACKET, _FULL_PACKET = 8178, 32690
_PROVED_AFTER = 2 << 20
_WINDOW = 16 << 20  # never the bottleneck: the channel above has flow control of its own
_MOST_JUMPS = 8
_SAFE_IN_ANY_SHELL = re.compile(rb"[^'!\\\n]+\n")  # within single quotes


class Paramiko:
    """A connection. With `gives_way`, it declines a host that ssh would serve better."""

    def __init__(self, host: Host, user: User, gives_way: bool, jumps: int = 0) -> None:
        self._host, self._gives_way = host, gives_way
        self._engine: Engine | None = None
        self._proxy: ProgramPipe | None = None
        self._jump: Paramiko | None = None
        self._patience = dial.patience(host)
        self._repeatable_by = ""
        try:
            self._log_in(host, user, jumps)
        except BaseException:
            self.close()
            raise

    def open_shell(self) -> Pipe:
        assert self._engine
        channel = self._open_channel("session", None, _SMALL_PACKET)
        self._engine.pass_variables(channel, self._host.sent_variables())
        return _ChannelPipe(channel, self._engine)

    def close(self) -> None:
        if self._jump:
            self._jump.close()
        if self._proxy:
            self._proxy.kill()
        if self._engine:
            self._engine.drop()

    def _log_in(self, host: Host, user: User, jumps: int) -> None:
        known = KnownHosts(host)
        if need := _beyond_paramiko(host, known, self._gives_way):
            raise NeedsOpenSSHError(host.address.alias, need)
        with ThreadPoolExecutor(1) as background:
            background.submit(import_module, "paramiko")
            if host.get("proxyjump"):
                background.shutdown()  # one thread at a time may import it
            end = self._reach(host, user, jumps)
        from rvce.link.ssh.login import Authenticator
        from rvce.link.ssh.shortcuts import best_engine

        self._engine = best_engine()(end, host, known.kinds)
        try:
            self._engine.shake_hands()
        except LinkError as error:
            raise self._with_proxy_complaint(error) from None
        key = self._engine.host_key
        assert key
        _log.debug("%s runs %s; %s", host.name, self._engine.remote_version, key.get_name())
        known.check(key.get_name(), key.asbytes(), user)
        login = Authenticator(self._engine, host, user, self._gives_way)
        login.run()
        is_unattended = self._jump._repeatable_by if self._jump else not self._proxy
        if login.needed_only_a_key and is_unattended:
            self._repeatable_by = "paramiko"

    def _reach(self, host: Host, user: User, jumps: int) -> socket.socket | Channel:
        if route := host.get("proxyjump"):
            if jumps >= _MOST_JUMPS:
                raise LoginError(f"the ProxyJump of {host.address.alias} goes round in a circle")
            self._jump = Paramiko(_last_hop(host.expand(route)), user, self._gives_way, jumps + 1)
            return self._jump._open_channel("direct-tcpip", (host.name, host.port), _FULL_PACKET)
        if command := host.get("proxycommand"):
            command = host.expand(command)
            shell = [os.environ.get("SHELL") or "/bin/sh", "-c", f"exec {command}"]
            self._proxy = ProgramPipe(shlex.split(command) if sys.platform == "win32" else shell)
            return self._proxy.socket
        return dial.dial(host)

    def _open_channel(self, kind: str, to: tuple[str, int] | None, packet: int) -> Channel:
        import paramiko

        assert self._engine
        try:
            return self._engine.open_channel(
                kind, to, ("127.0.0.1", 0), _WINDOW, packet, timeout=self._patience
            )
        except paramiko.ChannelException as error:
            if to and error.code == paramiko.common.OPEN_FAILED_ADMINISTRATIVELY_PROHIBITED:
                raise LoginError(f"the jump host does not allow forwarding to {to[0]}") from None
            wanted = f"a connection to {to[0]}" if to else "a session"
            raise LinkError(f"the host could not open {wanted}: {error.text}") from None
        except Exception:  # whatever ended paramiko's thread, a damaged packet included
            raise LinkError("the link closed") from None

    def _with_proxy_complaint(self, error: LinkError) -> LinkError | LoginError:
        if not self._proxy:
            return error
        self._proxy.kill()
        status, stderr = self._proxy.ending()
        if status in (126, 127):
            return LoginError(f"cannot run the ProxyCommand: {last_words(stderr)}")
        return failure("the ProxyCommand", stderr) if stderr else error


def _beyond_paramiko(host: Host, known: KnownHosts, gives_way: bool) -> str | None:
    if keyword := host.beyond_paramiko(optional_too=gives_way):
        return f"`{keyword}`"
    if gives_way and known.has_authority:
        return "a host certificate"
    # Its prompts can be passed on only if it runs under the `openssh` transport.
    if gives_way and re.match(r"(\S*/)?ssh\s", host.get("proxycommand") or ""):
        return "ssh as its ProxyCommand"
    return None


def _last_hop(route: str) -> Host:
    earlier, _, last = route.rpartition(",")
    hop = config.resolve(last)
    if not earlier:
        return hop
    return dataclasses.replace(hop, options={**hop.options, "proxyjump": [earlier]})


class _ChannelPipe:
    def __init__(self, channel: Channel, engine: Engine) -> None:
        self._channel, self._engine = channel, engine
        self._started = False

    def read(self) -> bytes:
        try:
            return self._channel.recv(1 << 20)
        except (EOFError, OSError):
            return b""

    def write(self, data: bytes) -> None:
        start = 0 if self._started else self._start_shell(data)
        while start < len(data):
            size = _SMALL_PACKET if self._engine.data_sent < _PROVED_AFTER else _FULL_PACKET
            try:
                sent = self._channel.send(data[start : start + size])
            except EOFError:
                sent = 0
            if not sent:
                raise BrokenPipeError("the connection closed")
            start += sent
            self._engine.data_sent += sent

    def close(self) -> None:
        # Saying so to the far end could wait for ever on a silent link.
        threading.Thread(target=self._close, daemon=True).start()

    def ending(self) -> Ending:
        channel = self._channel
        channel.status_event.wait(10)
        stderr = channel.in_stderr_buffer.empty()
        return Ending(channel.exit_status if channel.exit_status >= 0 else None, stderr)

    def _start_shell(self, first: bytes) -> int:
        """sshd takes no input until it has answered the exec, so the first line rides with that.

        Returns how much of `first` has gone.
        """
        self._started = True
        rides = _SAFE_IN_ANY_SHELL.fullmatch(first)
        self._engine.execute(self._channel, b"sh -c '%s;exec sh'" % first[:-1] if rides else b"sh")
        return len(first) if rides else 0

    def _close(self) -> None:
        with contextlib.suppress(EOFError, OSError):
            self._channel.close()
