"""Following over a link: what it costs, and what a cut, a flood or a killed runner does to it."""

import os
import signal
import socket
import threading

import pytest

from rvce.client.observer import Observer
from rvce.client.remote.following import Follower
from rvce.core.errors import LinkError
from rvce.core.model.status import Cursor
from rvce.core.storage import journal
from rvce.core.wire.channel import Channel
from rvce_server.jobs import follow
from rvce_server.jobs.service import Jobs
from rvce_server.store import events
from rvce_server.store.store import Store
from tests.support import wait_until


class Heard(Observer):
    """Also stands for the session, of which a follower needs only these."""

    def __init__(self, may_skip=False):
        self.may_skip_output, self.observer = may_skip, self
        self.output, self.notices, self.statuses = bytearray(), [], []

    def on_output(self, stream, data):
        self.output += data

    def on_notice(self, text):
        self.notices.append((len(self.output), text))

    def on_status(self, status):
        self.statuses.append(status)

    def progressed(self):
        pass


class Wire:
    """One end of a socket pair, which breaks after it has read `limit` bytes."""

    def __init__(self, end, limit=None):
        self._end, self._left = end, limit
        self.write = end.sendall

    def read(self):
        if self._left is None:
            return self._end.recv(1 << 16)
        data = self._end.recv(self._left) if self._left else b""
        self._left -= len(data)
        return data

    def close(self):
        self._end.shutdown(socket.SHUT_RDWR)


def attend(local, follower, heard, cut_after=None, bandwidth=None):
    """Follow for one connection. Returns the ending, and the bytes that came down."""
    near, far = socket.socketpair()
    channel = Channel(Wire(near, cut_after), watchful=True, bandwidth=bandwidth)
    jobs, cursor = Jobs(local.box.home / ".rvce"), follower.cursor

    def serve():
        theirs = Channel(Wire(far), watchful=False, bandwidth=bandwidth)
        try:
            follow.follow(jobs, follower.id, cursor, theirs, may_skip=heard.may_skip_output)
            theirs.drain()
        except LinkError:
            pass

    server = threading.Thread(target=serve)
    server.start()
    try:
        return follower.receive(channel, heard), channel.bytes_down
    finally:
        channel.close()
        server.join()


@pytest.fixture
def finished(local):
    def run(text):
        id = local.submit(text)
        local.rvce("wait", id)
        return Follower(id)

    return run


def test_a_short_job_costs_its_output_and_its_ending(local, finished):
    heard = Heard()
    ending, cost = attend(local, finished("[build]\necho built\n[run]\necho ran"), heard)
    assert (ending.id, ending.exit_status(), heard.output) == ("1", 0, b"built\nran\n")
    assert cost < 120


def test_output_goes_on_across_cuts_with_no_byte_missing_or_repeated(local, finished):
    follower = finished(
        """
        [job]
        retries = 1
        retry-on = failed
        [build]
        seq 5000
        [run]
        seq 10000 | tee /dev/stderr | tail -1; [ $RVCE_ATTEMPT = 2 ]
        """
    )
    whole, pieced, cuts = Heard(), Heard(), 0
    attend(local, Follower("1", Cursor()), whole)
    while True:
        try:
            attend(local, follower, pieced, cut_after=5000, bandwidth=50_000)
            break
        except LinkError:
            cuts += 1
    assert cuts > 5
    assert pieced.output == whole.output
    assert whole.output.count(b"\n") == 5000 + 2 * 10001


def test_a_flood_is_skipped_only_for_a_terminal_and_never_delays_the_ending(local, finished):
    follower = finished("[run]\nhead -c 3000000 /dev/urandom | base64; echo the end")
    terminal = Heard(may_skip=True)
    _, cost = attend(local, follower, terminal, bandwidth=20_000)
    assert cost < 400_000
    assert terminal.output.endswith(b"the end\n")
    assert "rvce logs 1" in terminal.notices[0][1]
    pipe = Heard()
    attend(local, Follower("1"), pipe)
    assert len(pipe.output) == 4052640
    ((received, notice),) = pipe.notices
    assert "job 1 success" in notice and received < len(pipe.output) / 2


def test_an_array_is_followed_as_a_count_by_state(local, finished):
    ending, cost = attend(local, finished("[job]\narray = 1-150\n[run]\necho noise"), Heard())
    assert ending.counts == {"success": 150}
    assert cost < 100
    for _ in range(2):  # the second comes from the summary
        assert "150 tasks: 150 success" in local.rvce("status").stdout


def test_a_killed_runner_shows_as_lost_and_its_retry_runs_alone(local):
    text = "[job]\nretries = {}\n[run]\n[ $RVCE_ATTEMPT = 2 ] || {{ touch ~/up; sleep 9401; }}"
    for retries, code in ((0, 125), (1, 0)):
        id = local.start(text.format(retries))
        runner = Store(local.box.home / ".rvce").open(id).tasks[None].start.runner
        os.kill(runner.pid, signal.SIGKILL)
        local.rvce("wait", id, code=code)
        assert not local.alive("sleep 9401")
    assert local.job("1")["reason"].startswith("lost")


def test_a_request_left_by_another_host_is_obeyed_without_a_bell(local):
    id = local.start("[run]\ntouch ~/up; sleep 9402")
    job = Store(local.box.home / ".rvce").open(id)
    journal.append(job.folder / "events" / "login2", events.Controlled(verb="cancel", actor="ann"))
    wait_until(lambda: not local.alive("sleep 9402"))
    assert "cancelled by ann" in local.rvce("wait", id, code=125).stderr
