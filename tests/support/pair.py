"""The two ends of a sync in one process, joined by sockets that can be cut."""

import contextlib
import os
import socket
import stat
import threading
from pathlib import Path

from rvce.client.run.similar_files import add_similar
from rvce.client.scan.outgoing import Outgoing
from rvce.core.errors import LinkError, RvceError
from rvce.core.messages.sync import Offer
from rvce.core.model.spec import PathRule
from rvce.core.storage import durable
from rvce.core.sync.plan import Policy
from rvce.core.sync.receive.receiver import Receiver
from rvce.core.sync.send.sender import Sender
from rvce.core.sync.state import TreeState
from rvce.core.wire.channel import Channel, Failed


class SocketStream:
    """With `limit`, the link breaks after this end has written that many bytes."""

    def __init__(self, end, limit=None, on_write=None):
        self._end, self._on_write = end, on_write
        self.limit, self.written, self.was_cut = limit, 0, False

    def read(self):
        return self._end.recv(1 << 18)

    def write(self, data):
        if self._on_write:
            self._on_write(self.written)
        if self.limit is not None and self.written + len(data) > self.limit:
            self._end.sendall(data[: self.limit - self.written])
            self.written, self.was_cut = self.limit, True
            self.close()
            raise OSError("cut")
        self._end.sendall(data)
        self.written += len(data)

    def close(self):
        with contextlib.suppress(OSError):
            self._end.shutdown(socket.SHUT_RDWR)

    release = abandon = close


@contextlib.contextmanager
def joined(far_end, up=None, down=None, on_write=None):
    """A near channel, with `far_end(channel)` serving it on a thread. Also gives both streams."""
    one, other = socket.socketpair()
    streams = SocketStream(one, up, on_write), SocketStream(other, down)
    near, far = Channel(streams[0], watchful=True), Channel(streams[1], watchful=False)
    crashes = []

    def serve():
        try:
            far_end(far)
        except LinkError:
            far.close()
        except (RvceError, OSError) as error:
            failure = durable.explained(error)
            with contextlib.suppress(LinkError):
                far.send(Failed(failure.kind, str(failure)))
        except Exception as error:
            crashes.append(error)
            far.close()

    thread = threading.Thread(target=serve)
    thread.start()
    try:
        yield near, streams
    finally:
        near.close()
        thread.join()
        far.close()
        one.close()
        other.close()
        if crashes:
            raise crashes[0]


class Pair:
    """After each `sync`, `cost` is its bytes both ways, and `was_cut` whether a limit fired."""

    def __init__(self, root, far=None):
        self.near, self.far = Path(root, "near"), far or Path(root, "far")
        self.near.mkdir()
        self.far.mkdir(exist_ok=True)
        self.cache_limit = 1 << 30
        self.cost, self.was_cut, self.notes = 0, False, []

    def write(self, name, content, side=None):
        path = (side or self.near) / os.fsdecode(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def receiver(self, pair="p", mirror=True, **policy):
        def receive(channel):
            state = TreeState(self.far, self.cache_limit)
            receiver = Receiver(channel, state, pair, Policy(mirror, **policy))
            channel.send(receiver.receive(channel.receive(Offer)))

        return receive

    def sync(self, *entries, ignore=(), pair="p", up=None, down=None, on_write=None, **policy):
        rules = tuple(e if isinstance(e, PathRule) else PathRule(e) for e in entries or ["."])
        outgoing = Outgoing(TreeState(self.near, self.cache_limit), rules, ignore, (), False)
        source = outgoing.scan()
        self.notes = source.notes
        with joined(self.receiver(pair, **policy), up, down, on_write) as (channel, streams):
            try:
                sender = Sender(
                    channel, outgoing.state, pair, has_parts=True, add_similar=add_similar
                )
                return sender.send(source, lambda: outgoing.scan(outgoing.source.restless))
            finally:
                self.cost = sum(stream.written for stream in streams)
                self.was_cut = any(stream.was_cut for stream in streams)

    def sync_through_cuts(self, every, *entries):
        """Returns the bytes that all the attempts took."""
        total = 0
        for _ in range(300):
            try:
                self.sync(*entries, up=every)
                return total + self.cost
            except LinkError:
                assert self.was_cut
                total += self.cost
        raise AssertionError("the sync makes no progress")

    def assert_same(self):
        assert tree(self.far) == tree(self.near)

    def displaced(self):
        """What has been kept aside, by its old name."""
        runs = (self.far / ".rvce" / "displaced").glob("*")
        return {name: what for run in runs for name, what in tree(run).items() if what[0] != "dir"}


def tree(root, prefix=""):
    """Everything under `root` but rvce's own state."""
    found = {}
    for item in os.scandir(root):
        name, mode = prefix + item.name, stat.S_IMODE(item.stat(follow_symlinks=False).st_mode)
        if name == ".rvce":
            continue
        if item.is_symlink():
            found[name] = ("link", os.readlink(item))
        elif item.is_dir():
            found |= {name: ("dir", mode), **tree(item.path, f"{name}/")}
        elif item.is_file():
            found[name] = ("file", mode, Path(item).read_bytes())
    return found
