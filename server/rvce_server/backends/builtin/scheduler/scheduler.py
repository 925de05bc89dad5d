"""The scheduler's daemon: it carries messages to the policy, and its decisions back.

It only grants resources, and stores nothing but the configuration. What waits and what runs is in
the job folders, and a launcher declares all of it when it connects, so a kill loses nothing.
"""

from __future__ import annotations

import contextlib
import dataclasses
import os
import selectors
import shutil
import socket
import tempfile
import time
from collections.abc import Iterator
from typing import Any, ClassVar

from rvce.core.errors import NotFoundError, RvceError, UsageError
from rvce.core.model.queues import QueueConfig
from rvce.core.model.verbs import QueueVerb
from rvce.core.storage import durable, records
from rvce.core.text import some
from rvce.core.wire.local import RecordSocket
from rvce_server.backends.builtin.scheduler import machine, model
from rvce_server.backends.builtin.scheduler.daemon import Daemon
from rvce_server.backends.builtin.scheduler.model import Action, Event, Hold, Request, Start
from rvce_server.backends.builtin.scheduler.policy import Scheduler
from rvce_server.backends.builtin.scheduler.protocol import (
    Answer,
    Ask,
    Change,
    Decision,
    Report,
    View,
)
from rvce_server.store import audit
from rvce_server.system.parts import rvce_home

_TICK = 1.0
_LEAVE_AFTER = 5.0  # with nobody connected; an idle launcher stays for longer
_LONGEST_FOLDER = 70  # a socket's whole path must fit in about 100 bytes


class Peer(RecordSocket):
    user = audit.user_name(os.getuid())
    prefix = ""  # what its ids open with here


class Service:
    """One user's scheduler. `sharing` extends it to several."""

    MESSAGES: ClassVar[tuple[type, ...]] = (Report, Ask, Change)

    def __init__(self, daemon: Daemon) -> None:
        self.daemon = daemon
        self.config = machine.stored_config(daemon.home)
        self.policy = Scheduler(machine.in_force(self.config))
        self.launchers: dict[str, Peer] = {}  # by prefix
        self.peers: set[Peer] = set()
        self._selector = selectors.DefaultSelector()
        self._alone_since = time.monotonic()

    def serve(self) -> None:
        with self.address() as address, socket.socket(socket.AF_UNIX) as listener:
            listener.bind(address)
            os.chmod(address, 0o666)  # its folder decides who may connect
            listener.listen(socket.SOMAXCONN)
            self._selector.register(listener, selectors.EVENT_READ)
            self.daemon.publish(address)
            # Cleaners of temporary folders remove sockets; the launcher then starts a new one.
            while os.path.exists(address) and self.daemon.is_published() and self.is_needed():
                self.tick()
                due = min(time.time() + _TICK, self.policy.waiting.next_timer() or float("inf"))
                while 0 < (left := due - time.time()) <= _TICK:
                    self._attend(listener, left)

    @contextlib.contextmanager
    def address(self) -> Iterator[str]:
        short = len(os.fsencode(tempfile.gettempdir())) < _LONGEST_FOLDER
        folder = tempfile.mkdtemp(prefix="rvce-", dir=None if short else "/tmp")
        try:
            yield f"{folder}/socket"
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def is_needed(self) -> bool:
        return bool(self.peers) or time.monotonic() - self._alone_since < _LEAVE_AFTER

    def tick(self) -> None:
        self.decide(model.Loaded(os.getloadavg()[0]))

    def answer(self, peer: Peer, message: Any) -> None:
        if isinstance(message, Report):
            self.decide(*self._events(peer, message))
            return
        if isinstance(message, Change):
            self._change(peer, message)
        peer.send(self.view(peer, message if isinstance(message, Ask) else Ask()))

    def view(self, peer: Peer, ask: Ask) -> View:
        policy = self.policy
        why = {unit: policy.why(peer.prefix + unit) for unit in ask.why}
        view = View(policy.pool.config, os.getpid(), prefix=peer.prefix, why=why)
        if not ask.everything:
            return view
        waiting = tuple(entry.remainder() for entry in policy.waiting)
        why.update((request.id, policy.why(request.id)) for request in waiting)
        running = tuple(policy.pool.grants.values())
        return dataclasses.replace(view, running=running, waiting=waiting)

    def decide(self, *events: Event) -> None:
        actions: dict[str, list[Action]] = {}
        for action in self.policy.handle(*events, now=time.time()):
            owner, slash, unit = action.id.rpartition("/")
            actions.setdefault(owner + slash, []).append(dataclasses.replace(action, id=unit))
        for prefix, own in actions.items():
            starts = tuple(action for action in own if isinstance(action, Start))
            holds = tuple(action for action in own if isinstance(action, Hold))
            self.launchers[prefix].send(Decision(starts, holds))

    def drop(self, peer: Peer) -> None:
        """A launcher's grants stand, since its runners outlive it."""
        self._selector.unregister(peer.socket)
        peer.socket.close()
        self.peers.remove(peer)
        self._alone_since = time.monotonic()
        if self.launchers.get(peer.prefix) is peer:
            del self.launchers[peer.prefix]
            self.decide(*self._withdrawals(peer))

    def _attend(self, listener: socket.socket, timeout: float) -> None:
        for peer in self.peers:
            events = selectors.EVENT_READ | (selectors.EVENT_WRITE if peer.unsent else 0)
            self._selector.modify(peer.socket, events, peer)
        for key, events in self._selector.select(timeout):
            if key.data is None:
                with contextlib.suppress(OSError):
                    self._accept(listener.accept()[0])
            elif events & selectors.EVENT_READ:
                self._read(key.data)
            else:
                key.data.flush()

    def _accept(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        peer = Peer(connection)
        self.peers.add(peer)
        self._selector.register(connection, selectors.EVENT_READ, peer)

    def _read(self, peer: Peer) -> None:
        try:
            for message in peer.receive(self.MESSAGES):
                self.answer(peer, message)
        except EOFError:
            self.drop(peer)
        except (RvceError, OSError) as error:
            failure = durable.explained(error)
            peer.send(Answer(str(failure), failure.kind))
            self.drop(peer)

    def _withdrawals(self, peer: Peer) -> list[Event]:
        jobs = self.policy.waiting.jobs
        return [model.Withdrawn(job) for job in jobs if job.startswith(peer.prefix)]

    def _events(self, peer: Peer, report: Report) -> Iterator[Event]:
        def owned(request: Request) -> Request:
            return dataclasses.replace(request, id=peer.prefix + request.id, user=peer.user)

        if self.launchers.get(peer.prefix) is not peer:
            self.launchers[peer.prefix] = peer
            yield from self._withdrawals(peer)
            yield from map(model.Ended, self.grants_of(peer.prefix))
        for grant in report.running:
            unit = peer.prefix + grant.id
            yield model.Declared(dataclasses.replace(grant, id=unit, request=owned(grant.request)))
        yield from (model.Withdrawn(peer.prefix + job) for job in report.withdrawn)
        yield from (model.Submitted(owned(request)) for request in report.offered)
        yield from (model.Ended(peer.prefix + unit, outcome) for unit, outcome in report.ended)

    def grants_of(self, prefix: str) -> list[str]:
        return [unit for unit in self.policy.pool.grants if unit.startswith(prefix)]

    def _change(self, peer: Peer, change: Change) -> None:
        config = _changed(self.config, change)
        if config != self.config:
            machine.store_config(self.daemon.home, config)
            actor = f"{change.actor} ({peer.user})" if change.actor else peer.user
            detail = records.dumps(config).decode() if change.config else ""
            action = f"queue {change.verb}"
            audit.record(self.daemon.home, action, change.queue, detail, change.reason, actor)
        self.config = config
        self.decide(model.Configured(machine.in_force(config)))


def _changed(config: QueueConfig, change: Change) -> QueueConfig:
    if change.config:
        # What was stopped or disabled by hand stays so.
        queues = dict(change.config.queues)
        for name in queues.keys() & config.queues:
            old = config.queues[name]
            queues[name] = dataclasses.replace(
                queues[name], started=old.started, enabled=old.enabled
            )
        return dataclasses.replace(change.config, queues=queues)
    if not (queue := config.queues.get(change.queue)):
        raise NotFoundError(f"there is no queue {change.queue}, only {some(list(config.queues))}")
    if change.verb in (QueueVerb.START, QueueVerb.STOP):
        queue = dataclasses.replace(queue, started=change.verb == QueueVerb.START)
    elif change.verb in (QueueVerb.ENABLE, QueueVerb.DISABLE):
        queue = dataclasses.replace(queue, enabled=change.verb == QueueVerb.ENABLE)
    else:
        raise UsageError(f"a queue cannot be told to {change.verb}")
    return dataclasses.replace(config, queues={**config.queues, change.queue: queue})


def main() -> None:
    daemon = Daemon(rvce_home(), "scheduler")
    daemon.run(lambda: Service(daemon).serve())
