"""The agent's part in forwarding: it finds the relay, and copies bytes between that and the link.

The near end and the relay have a channel of their own within those bytes. So the agent holds
nothing that a cut could lose, and their flow control sees the whole path.
"""

from __future__ import annotations

import contextlib
import select
import socket
import threading
from typing import TYPE_CHECKING

from rvce.core.errors import NotAllowedError, RvceError
from rvce.core.log import suppressed
from rvce.core.messages.following import Finished
from rvce.core.messages.ports import Attach, Attached, Locate, Located
from rvce.core.storage.process import Process
from rvce.core.tunnel.endpoint import network_of
from rvce.core.wire import frames
from rvce.core.wire.channel import Channel, Done
from rvce_server.ports.places import JobNode, LoginHost

if TYPE_CHECKING:
    from rvce_server.agent.context import Context, Handlers

_LOOK_EVERY = 1.0


def _locate(request: Locate, context: Context) -> Located | Finished:
    is_near = request.network == network_of(Process.current())
    if request.id is None:
        return Located(None, is_near)
    node = JobNode(context.jobs, request.id, context.channel)
    task = node.task
    if task.state.final:
        raise NotAllowedError(f"job {task.id} has ended, and only a running job has ports")
    if is_near and not node.await_start():
        return Finished(node.status())
    runner = task.start.runner if is_near and task.start else None
    return Located(str(task.id), runner is not None and network_of(runner) == request.network)


def _attach(request: Attach, context: Context) -> Finished | None:
    channel = context.channel
    place: JobNode | LoginHost
    if request.id is None:
        place = LoginHost(context.home, channel)
        relay = place.reach(request)
    else:
        place = JobNode(context.jobs, request.id, channel)
        if not (reached := place.reach(request)):
            return Finished(place.status())
        relay = reached
    with relay:
        channel.send(Attached(place.host))
        upward = threading.Thread(target=_copy_up, args=[channel, relay], daemon=True)
        upward.start()
        try:
            _copy_down(relay, channel, place)
        finally:
            _hang_up(relay)
        channel.send(Done())
        upward.join()
    return None


def _copy_down(relay: socket.socket, channel: Channel, place: JobNode | LoginHost) -> None:
    with suppressed("reading from the relay", OSError):
        while True:
            if not select.select([relay], [], [], _LOOK_EVERY)[0]:
                if place.has_moved_on():
                    return
            elif data := relay.recv(1 << 18):
                channel.send_data(data)
                channel.wait_for_room(0)  # which lets a few bytes leave at once
            else:
                return


def _copy_up(channel: Channel, relay: socket.socket) -> None:
    """Until the near end's `Done`, so that nothing is left for the next request to find."""
    with suppressed("receiving for the relay", RvceError):
        while (frame := channel.receive_frame()).command == frames.DATA:
            with contextlib.suppress(OSError):  # its reader finds out
                relay.sendall(frame.payload)
    _hang_up(relay)


def _hang_up(relay: socket.socket) -> None:
    with contextlib.suppress(OSError):
        relay.shutdown(socket.SHUT_RDWR)


HANDLERS: Handlers = {Locate: _locate, Attach: _attach}
