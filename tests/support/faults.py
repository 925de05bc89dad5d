"""Runs rvce with one fault: `python faults.py FAULT REPORT ARGUMENTS...`.

The near end is this process, and each agent is a child that runs the checkout's code.

    cut:up:N, cut:down:N      the first connection breaks after N half frames in that direction
    crash:near:N, crash:far:N that end is killed just before its Nth durable write
    count:trips:0             no fault; REPORT gets a line for each round trip

REPORT is created when the fault fires.
"""

import contextlib
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

from rvce.core.wire import frames


def crash_before(count, report):
    """Each rename, link, removal and append counts, except those of claims and drafts."""
    left = count

    def hook(event, arguments):
        nonlocal left
        if event == "open":
            durable = isinstance(arguments[2], int) and arguments[2] & os.O_APPEND
        else:
            durable = event in ("os.rename", "os.link", "os.remove")
        if durable and not is_scratch(event, arguments):
            left -= 1
            if left < 0 and not os.path.exists(report):
                os.mkdir(report)
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(hook)


def is_scratch(event, arguments):
    path = str(arguments[0])
    draft = event == "os.remove" and os.path.basename(path).startswith(".")
    return draft or any(word in path for word in ("claim", "sending", "fetching", "__pycache__"))


class Cutter:
    """Passes one direction's bytes, up to the middle or the end of some frame."""

    def __init__(self, halves):
        self._halves, self._pending = halves, b""

    def admit(self, data):
        """What gets through, and whether the link then breaks."""
        self._pending += data
        passed = b""
        while bounds := frames.payload_bounds(self._pending):
            size = bounds[1]
            if len(self._pending) < size:
                break
            frame, self._pending = self._pending[:size], self._pending[size:]
            if self._halves < 2:
                return passed + frame[: size // 2 * self._halves], True
            self._halves -= 2
            passed += frame
        return passed, False


class AgentStream:
    def __init__(self, fault, report):
        kind, side, count = fault.split(":")
        fresh = kind == "cut" and not os.path.exists(report)
        self._cutters = {side: Cutter(int(count))} if fresh else {}
        self._report = report
        self._replies = frames.Decoder() if kind == "count" else None
        self._asked = False
        self._end, theirs = socket.socketpair()
        with theirs:
            command = [sys.executable, __file__, fault, report, "--agent"]
            subprocess.Popen(command, stdin=theirs, stdout=theirs, start_new_session=True)

    def read(self):
        while data := self._end.recv(1 << 16):
            self._count_trip(data)
            if data := self._filter("down", data, lambda data: None):
                return data
        return b""

    def write(self, data):
        self._asked |= int.from_bytes(data[:2]) > frames.PACE or len(data) > 64
        self._filter("up", data, self._end.sendall)

    def close(self):
        with contextlib.suppress(OSError):
            self._end.shutdown(socket.SHUT_RDWR)

    release = abandon = close

    def _count_trip(self, data):
        """One for each message that arrives when something has been asked since the last."""
        if self._replies:
            self._replies.feed(data)
            messages = [f for f in iter(self._replies.next, None) if f.command > frames.PACE]
            if messages and self._asked:
                self._asked = False
                with open(self._report, "a") as report:
                    report.write("trip\n")

    def _filter(self, side, data, deliver):
        cutter = self._cutters.get(side)
        if cutter and os.path.exists(self._report):
            return b""
        data, breaks = cutter.admit(data) if cutter else (data, False)
        deliver(data)
        if breaks:
            Path(self._report).mkdir()
            self.close()
        return data


def main():
    fault, report = sys.argv.pop(1), sys.argv.pop(1)
    kind, side, count = fault.split(":")
    is_agent = sys.argv[1] == "--agent"
    if kind == "crash" and is_agent == (side == "far"):
        crash_before(int(count), report)
    if is_agent:
        from rvce_server.agent import main

        return main.main()
    from rvce.cli import main
    from rvce.link import connect

    connect.open_agent = lambda *_: AgentStream(fault, report)
    return main.main()


if __name__ == "__main__":
    del sys.path[0]  # this folder's names must not hide the standard library's
    main()
