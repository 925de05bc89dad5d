"""Where the builtin queue's launcher starts: here, since an admin's orders need job control."""

from __future__ import annotations

import importlib
from pathlib import Path

from rvce.core.errors import BackendError
from rvce_server.backends.builtin.launcher.launcher import Launcher
from rvce_server.backends.builtin.scheduler import mailbox
from rvce_server.backends.builtin.scheduler.daemon import Daemon
from rvce_server.backends.builtin.scheduler.protocol import Answer, Order
from rvce_server.system.parts import rvce_home


def main() -> None:
    own = Daemon(rvce_home(), "launcher")
    own.run(lambda: Launcher(own, _obey).serve(), wanted=lambda: bool(mailbox.waiting(own.home)))


def _obey(order: Order, home: Path) -> Answer:
    importlib.invalidate_caches()  # that part of the agent may have arrived since the start
    try:
        from rvce_server.jobs.manage import admin_orders
    except ImportError:
        text = "its owner has not used rvce since this machine was shared"
        return Answer(text, BackendError.kind, order.ticket)
    return admin_orders.obey(order, home)
