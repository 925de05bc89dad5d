"""What the link costs by itself, over a real sshd: logging in, borrowing, and carrying bytes."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from unittest import mock

from rvce.client.remote.session import Session
from rvce.core.messages.probe import Echo
from rvce.core.model.remote import RemoteSettings
from rvce.core.wire.channel import Channel, Done
from rvce.link import connect
from rvce.link.ssh import hints
from tests.support.link import PROFILES
from tests.support.rig import HOST, Rig

REMOTE = RemoteSettings(host=HOST)
DIRECT = RemoteSettings(host=HOST, keep_link=0)
BULK = 512 << 20
WITHOUT = {
    "with every shortcut": contextlib.nullcontext(),
    "without the early key exchange": mock.patch.object(hints, "recall", lambda *_: ""),
    "by paramiko's public interface alone": mock.patch("rvce.link.ssh.shortcuts.NAMES", ["gone"]),
}


def measure(rig: Rig, action: Callable[[], object]) -> tuple[float, int]:
    carried, began = rig.link.total, time.monotonic()
    action()
    return time.monotonic() - began, rig.link.total - carried


def borrow(remote: RemoteSettings = REMOTE) -> None:
    connect.open_agent(remote, print, lambda: None).release()


def upload(channel: Channel) -> None:
    block = os.urandom(1 << 20)
    channel.send(Echo(sent=BULK))
    for _ in range(BULK // len(block)):
        channel.send_data(block)
    channel.receive(Done)


def rows(rig: Rig) -> Iterator[tuple[str, str, str]]:
    _, installing = measure(rig, borrow)
    connect.disconnect(HOST)
    rig.link.profile = PROFILES["satellite"]
    seconds, cold = measure(rig, borrow)
    yield "the agent, once for each version", f"{installing - cold:,} B", "90,000 B"
    yield "login to a ready agent, 600 ms", f"{seconds:.2f} s, {cold:,} B", "5.2 s, 5,600 B"
    seconds, warm = measure(rig, borrow)
    yield "borrowing the kept agent", f"{seconds * 1000:.1f} ms, {warm} B", "10 ms, 0 B"

    for what, change in WITHOUT.items():
        with change:
            seconds, _ = measure(rig, lambda: borrow(DIRECT))
        yield f"the same login in this process, {what}", f"{seconds:.2f} s", ""

    def reconnect() -> None:
        for _ in range(10):
            stream = connect.open_agent(REMOTE, print, lambda: None)
            rig.link.cut()
            stream.read()
            stream.close()

    rig.link.profile = PROFILES["mobile"]
    borrow()
    seconds, _ = measure(rig, reconnect)  # the first of the ten is the kept one
    yield "reconnecting after a cut, 150 ms", f"{seconds / 9:.2f} s", "1.2 s"

    rig.link.profile = PROFILES["open"]
    with Session(REMOTE) as session:
        session.call(Echo(), Done)
        seconds, carried = measure(rig, lambda: session.converse(upload))
    figure = f"{BULK / seconds / 1e6:.0f} MB/s, {carried / BULK - 1:.3%} overhead"
    yield "512 MiB upwards, open link", figure, "80 MB/s, 0.2%"


def main() -> None:
    print("| what | measured | target |\n|---|---|---|")
    with Rig() as rig, mock.patch.dict(os.environ, rig.env, clear=True):
        for row in rows(rig):
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
