"""Forwarding: ports of a job's node, or of the login host, on this machine's loopback."""

from __future__ import annotations

import contextlib
import errno
import secrets
import socket
import sys
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from rvce.client.records import forwards
from rvce.client.remote.relay import RelayStream
from rvce.client.remote.session import Session
from rvce.core.errors import LinkError, RvceError
from rvce.core.log import suppressed
from rvce.core.messages.following import Finished, Update
from rvce.core.messages.ports import Attach, Attached, Leave, Locate, Located
from rvce.core.model.status import JobStatus
from rvce.core.storage import durable
from rvce.core.storage.process import Process
from rvce.core.tunnel.endpoint import Endpoint, network_of
from rvce.core.tunnel.state import Connection, Tunnel
from rvce.core.wire.channel import Channel

Reply = TypeVar("Reply", Located, Attached)

_KEEP_FOR = (5.0, 3600.0)
_BETWEEN_RELAYS = 0.1
_LAST_WORDS = 3.0  # for each stage of ending; on a dead link nothing is lost by giving up


class Listener:
    """Hears how a forwarding to `place` fares, on any thread, and tells the user."""

    def __init__(self, say: Callable[[str], None], place: str) -> None:
        self._say, self._place = say, place
        self._refusals: set[tuple[int, str]] = set()
        self.error: RvceError | None = None

    def on_forwarded(self, local: int, far: int) -> None:
        self._say(f"forwarding 127.0.0.1:{local} to port {far} of {self._place}")

    def on_already_here(self, far: int) -> None:
        """The far port is on this machine, and to listen would be to take a port from it."""
        self._say(f"{self._place} is on this machine, so use 127.0.0.1:{far} itself")

    def on_unusable(self, error: RvceError) -> None:
        """A local port cannot be had. Raising ends the forwarding."""
        raise error

    def on_waiting(self, job: JobStatus) -> None:
        pass

    def on_attached(self, host: str) -> None:
        pass

    def on_refused(self, far: int, why: str) -> None:
        """A browser calls many times, so each refusal is told once."""
        if (far, why) not in self._refusals:
            self._refusals.add((far, why))
            self._say(f"cannot connect to port {far} of {self._place}: {why}")

    def on_failed(self, error: RvceError) -> None:
        """The forwarding has ended for this reason."""
        self.error = error


class Forwarding:
    """Forwards pairs of local and far ports, on threads of its own, from `start` to `stop`.

    It takes the session over. With `lazy`, nothing is started at the far end until somebody calls.
    A local port of 0 is any.
    """

    def __init__(
        self,
        session: Session,
        id: str | None,
        ports: tuple[tuple[int, int], ...],
        listener: Listener,
        *,
        lazy: bool = False,
    ) -> None:
        self._session, self._ports, self._listener, self._lazy = session, ports, listener, lazy
        keep_for = min(max(2 * session.settings.retry_for, _KEEP_FOR[0]), _KEEP_FOR[1])
        self._request = Attach(secrets.token_hex(8), id, keep_for)
        self._endpoint = Endpoint(Tunnel(), self._tell_of_refusal)
        self._bound: list[tuple[int, int]] = []
        self._relay: Channel | None = None
        self._stopping = threading.Event()
        self._ended = threading.Event()
        self.ending: JobStatus | None = None  # the job's, if that is what ended the forwarding

    def start(self) -> None:
        far = {far for _, far in self._ports}
        # Those that the job might need for itself wait until it is known to be elsewhere.
        doubtful = [pair for pair in self._ports if pair[0] in far]
        try:
            self._bind([pair for pair in self._ports if pair not in doubtful])
        except BaseException:
            self._endpoint.close()
            raise
        threading.Thread(target=self._work, args=[doubtful], daemon=True).start()

    def wait(self) -> None:
        """Until it ends by itself."""
        while not self._ended.wait(0.5):  # on Windows an endless wait is deaf to Ctrl-C
            pass

    def stop(self, *, job_ended: bool = False) -> None:
        """Reset what is open. If the job has ended, first take what is still on its way."""
        if self._endpoint.stop_listening() and job_ended:
            self._ended.wait(_LAST_WORDS)
        self._stopping.set()
        self._unlist()
        if relay := self._relay:
            threading.Thread(target=_say_leaving, args=[relay], daemon=True).start()
            self._ended.wait(_LAST_WORDS)
        self._session.interrupt()
        self._endpoint.close(_LAST_WORDS * job_ended)
        self._ended.wait(0.2)

    def _work(self, doubtful: list[tuple[int, int]]) -> None:
        try:
            with self._session:
                wanted = self._locate(doubtful) and (
                    not self._lazy or self._endpoint.await_caller()
                )
                while wanted:
                    self._session.converse(self._attach)
                    wanted = not (self.ending or self._stopping.wait(_BETWEEN_RELAYS))
        except Exception as error:
            if not self._stopping.is_set():
                self._listener.on_failed(durable.explained(error))
        finally:
            if self._bound or self.ending:  # else the ports are the job's own, and stay
                self._unlist()
            self._endpoint.close(_LAST_WORDS * (self.ending is not None))
            self._ended.set()

    def _locate(self, doubtful: list[tuple[int, int]]) -> bool:
        """Returns whether there is anything to forward."""
        request = Locate(self._request.id, network_of(Process.current()) if doubtful else "")
        place = self._session.converse(lambda agent: self._ask(agent, request, Located))
        if not place or self._stopping.is_set():
            return False
        self._request = replace(self._request, id=place.id)
        own = [far for _, far in doubtful if place.is_near]
        self._bind([] if place.is_near else doubtful)
        if records := self._session.records:
            ports = [*self._bound, *((far, far) for far in own)]
            forwards.add(
                records.folder, self._request.token, self._session.settings, place.id, ports
            )
        for far in own:
            self._listener.on_already_here(far)
        for pair in self._bound:
            self._listener.on_forwarded(*pair)
        return bool(self._bound)

    def _unlist(self) -> None:
        if records := self._session.records:
            forwards.remove(records.folder, self._request.token)

    def _bind(self, ports: list[tuple[int, int]]) -> None:
        for local, far in ports:
            try:
                listener = _listen(local)
                self._bound.append((listener.getsockname()[1], far))
                self._endpoint.listen(listener, far)
            except OSError as error:
                self._listener.on_unusable(_unusable(local, far, error))

    def _ask(self, agent: Channel, request: Locate | Attach, reply: type[Reply]) -> Reply | None:
        """None if the job ends first."""
        self._session.expect(agent, filter(None, [request.id]))
        agent.send(request)
        expected: tuple[type[Reply | Update | Finished], ...] = (reply, Update, Finished)
        while True:
            answer = agent.receive_frame(quiet=30).parse(*expected)
            self._session.progressed()
            if isinstance(answer, Update):
                if not answer.job.state.started:  # its next attempt may be hours away
                    self._endpoint.forget_relay()
                self._listener.on_waiting(replace(answer.job, id=request.id or ""))
            elif isinstance(answer, Finished):
                self.ending = answer.job
                return None
            else:
                return answer

    def _attach(self, agent: Channel) -> None:
        """Carry the connections for as long as this link and this relay last."""
        if not (attached := self._ask(agent, self._request, Attached)):
            return
        self._request = replace(self._request, again=True)
        self._listener.on_attached(attached.host)
        stream = RelayStream(agent)
        relay = self._relay = Channel(stream, watchful=False)
        try:
            with contextlib.suppress(LinkError):  # the stream knows why
                self._endpoint.carry(relay)
        finally:
            self._relay = None
            relay.close()
        stream.finish()

    def _tell_of_refusal(self, connection: Connection) -> None:
        self._listener.on_refused(connection.port, connection.refusal)


def _say_leaving(relay: Channel) -> None:
    with suppressed("leaving the relay", RvceError):
        relay.send(Leave())


def _unusable(local: int, far: int, error: OSError) -> RvceError:
    in_use = error.errno == errno.EADDRINUSE
    why = "is in use here" if in_use else f"cannot be used here ({error.strerror})"
    other = local + 10000 if local < 50000 else local - 10000
    return RvceError(f"port {local} {why}. Choose another, as in {other}:{far}.")


def is_free(port: int) -> bool:
    try:
        _listen(port).close()
    except OSError:
        return False
    return True


def _listen(port: int) -> socket.socket:
    listener = socket.socket()
    try:
        if sys.platform == "win32":  # where the other option would share a port that is in use
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_EXCLUSIVEADDRUSE, 1)
        else:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(("127.0.0.1", port))
        listener.listen(socket.SOMAXCONN)
    except OSError:
        listener.close()
        raise
    return listener
