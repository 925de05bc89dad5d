"""The shared scheduler: the private one, with callers known by their socket's credentials.

It never opens another user's files. It is told what their jobs ask for, and no more. After a
restart it grants nothing until those who were connected have declared what they hold.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import socket
import stat
import struct
import sys
import time
from collections.abc import Iterator
from dataclasses import field, replace
from pathlib import Path
from typing import Any

from rvce.core.errors import NotAllowedError, NotFoundError, ProtocolError
from rvce.core.model.ids import Id
from rvce.core.storage import journal
from rvce.core.storage.records import Record
from rvce.core.wire.local import LONGEST_RECORD
from rvce_server.backends.builtin.scheduler import daemon, model, pool
from rvce_server.backends.builtin.scheduler.daemon import Daemon
from rvce_server.backends.builtin.scheduler.protocol import (
    Answer,
    Ask,
    Change,
    Hello,
    Order,
    Report,
    View,
)
from rvce_server.backends.builtin.scheduler.scheduler import Peer, Service
from rvce_server.store import audit
from rvce_server.system.parts import rvce_home

_AWAY_FOR = 15.0  # how long a launcher that has gone is waited for, with its grants standing
_CONNECTIONS_A_USER = 64


class _Members(Record, kind="members"):
    homes: dict[str, tuple[str, ...]] = field(default_factory=dict)  # by user
    present: tuple[str, ...] = ()  # prefixes


def own_folder() -> Path:
    """The folder for the socket, made if need be. Only its owner can serve there."""
    folders = daemon.shared_folders()
    folder = next((folder for folder in folders if folder.exists()), folders[-1])
    with contextlib.suppress(FileExistsError):
        folder.mkdir()
    found = folder.lstat()
    if found.st_uid != os.getuid() or not stat.S_ISDIR(found.st_mode):
        raise NotAllowedError(
            f"{folder} belongs to {audit.user_name(found.st_uid)}, so only they can share this "
            "machine. `rvce server status` shows whether they do."
        )
    folder.chmod(0o755)
    return folder


class SharedService(Service):
    MESSAGES = (*Service.MESSAGES, Hello, Order, Answer)

    def __init__(self, own: Daemon) -> None:
        super().__init__(own)
        self._members = journal.first(own.folder / "members", _Members) or _Members()
        self._uids: dict[Peer, int] = {}
        self._undeclared = set(self._members.present)
        self._away = dict.fromkeys(self._undeclared, time.monotonic())
        self._orders: dict[int, tuple[Peer, Peer]] = {}  # who asked, and who was told
        self._tickets = itertools.count(1)
        self._account_for_members()

    @contextlib.contextmanager
    def address(self) -> Iterator[str]:
        path = own_folder() / "socket"
        path.unlink(missing_ok=True)
        try:
            yield str(path)
        except SystemExit:  # it was stopped on purpose: the machine is no longer shared
            path.unlink(missing_ok=True)
            if path.parent == daemon.shared_folders()[-1]:
                with contextlib.suppress(OSError):
                    path.parent.rmdir()
            holders = tuple(prefix for prefix in self._members.present if self.grants_of(prefix))
            self._store(replace(self._members, present=(*holders, *self._undeclared)))
            raise

    def is_needed(self) -> bool:
        return True

    def tick(self) -> None:
        for prefix, since in list(self._away.items()):
            if time.monotonic() - since > _AWAY_FOR:
                del self._away[prefix]
                self._undeclared.discard(prefix)
                self.decide(*map(model.Ended, self.grants_of(prefix)))
        self._account_for_members()
        super().tick()

    def answer(self, peer: Peer, message: Any) -> None:
        if isinstance(message, Hello) and not peer.prefix:
            self._greet(peer, message.home)
        elif isinstance(message, Hello) or not peer.prefix or len(peer.unsent) > LONGEST_RECORD:
            raise ProtocolError("the scheduler was sent a message out of turn")
        elif isinstance(message, Report):
            self._take_report(peer, message)
        elif isinstance(message, Order):
            self._pass_on(peer, message)
        elif isinstance(message, Answer):
            if self._orders.get(message.ticket, (None, None))[1] is peer:
                self._orders.pop(message.ticket)[0].send(message)
        else:
            if isinstance(message, Change):
                self._need_admin(peer, "change the queues")
            super().answer(peer, message)

    def view(self, peer: Peer, ask: Ask) -> View:
        owner = audit.user_name(os.getuid())
        return replace(super().view(peer, ask), shared_by=owner, role=self._role(peer))

    def drop(self, peer: Peer) -> None:
        if self.launchers.get(peer.prefix) is peer and self.grants_of(peer.prefix):
            self._away[peer.prefix] = time.monotonic()
        self._uids.pop(peer, None)
        self._orders = {n: pair for n, pair in self._orders.items() if peer not in pair}
        super().drop(peer)

    def _greet(self, peer: Peer, home: str) -> None:
        uid = self._uids[peer] = _peer_uid(peer.socket)
        if list(self._uids.values()).count(uid) > _CONNECTIONS_A_USER:
            raise NotAllowedError("you have too many connections to the shared scheduler")
        peer.user = audit.user_name(uid)
        homes = self._members.homes.get(peer.user, ())
        if home not in homes:
            homes += (home,)
            self._store(replace(self._members, homes={**self._members.homes, peer.user: homes}))
        place = homes.index(home)
        peer.prefix = f"{peer.user}+{place}/" if place else f"{peer.user}/"

    def _role(self, peer: Peer) -> str:
        uid, roles = self._uids[peer], self.config.roles
        if uid in (0, os.getuid()):
            return "admin"
        return roles.get(peer.user) or roles.get(str(uid)) or roles.get("*", "user")

    def _need_admin(self, peer: Peer, what: str) -> None:
        if (role := self._role(peer)) != "admin":
            raise NotAllowedError(f"only an admin may {what}, and {peer.user} is a {role} here")

    def _take_report(self, peer: Peer, report: Report) -> None:
        requests = [*report.offered, *(grant.request for grant in report.running)]
        ids = [*(request.id for request in requests), *(grant.id for grant in report.running)]
        amounts = [amount for request in requests for amount in pool.demand(request).values()]
        units = (id and id == Id(id.job, id.task) for id in map(Id.read, ids))
        if not all(units) or min(amounts, default=0) < 0:
            raise ProtocolError("the scheduler was offered something that is not a job")
        if self._role(peer) == "viewer":
            blocked = f"{peer.user} may only view this queue"
            offered = tuple(replace(request, blocked=blocked) for request in report.offered)
            report = replace(report, offered=offered)
        if peer.prefix not in self._members.present:
            self._store(replace(self._members, present=(*self._members.present, peer.prefix)))
        super().answer(peer, report)
        self._away.pop(peer.prefix, None)
        if peer.prefix in self._undeclared:
            self._undeclared.remove(peer.prefix)
            self._account_for_members()

    def _pass_on(self, peer: Peer, order: Order) -> None:
        owner, _, id = order.id.rpartition("/")
        self._need_admin(peer, "control another user's job")
        if not (launcher := self.launchers.get(f"{owner}/")):
            raise NotFoundError(f"there is no job {order.id} in the queue")
        ticket = next(self._tickets)
        self._orders[ticket] = peer, launcher
        launcher.send(Order(id, order.control, peer.user, ticket))

    def _account_for_members(self) -> None:
        present = tuple(sorted({*self.launchers, *self._away}))
        if set(present) != set(self._members.present):
            with contextlib.suppress(OSError):
                self._store(replace(self._members, present=present))
        reason = "the scheduler has restarted, and waits to hear what is running"
        self.decide(model.Paused(reason if self._undeclared else ""))

    def _store(self, members: _Members) -> None:
        journal.rewrite(self.daemon.folder / "members", members, flush=False)
        self._members = members


def _peer_uid(connection: socket.socket) -> int:
    if sys.platform == "linux":
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    else:  # LOCAL_PEERCRED on macOS and FreeBSD: a version, and then the uid
        credentials = connection.getsockopt(0, 1, 128)
    return int(struct.unpack_from("iI", credentials)[1])


def main() -> None:
    own = Daemon(rvce_home(), "shared")
    own.run(lambda: SharedService(own).serve())
