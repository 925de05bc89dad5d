"""Notes when each rank on the runner's node ends, since one that is killed cannot say so itself.

It looks from outside, so a rank needs no handler or thread that its program might notice.
"""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from rvce.core.model.trace import TICKS
from rvce.core.storage import journal
from rvce.core.storage.process import read_proc, read_stat
from rvce_server.runner.tracing import lanes
from rvce_server.runner.tracing.lanes import Departure

_QUICKEST, _SLOWEST = 0.05, 0.4  # Open MPI leaves the other ranks a second to live
_REST = 100  # times the CPU time of a look


@contextlib.contextmanager
def watching(folder: Path) -> Iterator[None]:
    done = threading.Event()
    thread = threading.Thread(target=_Watch(folder).run, args=(done,), daemon=True)
    with contextlib.suppress(RuntimeError):  # at a limit on threads, the job goes unwatched
        thread.start()
    try:
        yield
    finally:
        done.set()
        if thread.is_alive():
            thread.join(timeout=2)


class _Watch:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._known: set[Path] = set()
        self._alive: dict[str, tuple[int, int]] = {}  # by lane: its pid, and when it was seen

    def run(self, done: threading.Event) -> None:
        began, rest, last = time.monotonic(), 0.0, False
        while not last:
            last = done.wait(max(_QUICKEST, min(_SLOWEST, (time.monotonic() - began) / 8), rest))
            before = time.thread_time()
            with contextlib.suppress(OSError):
                self._look(last)
                rest = _REST * (time.thread_time() - before)
                self._find_new()

    def _find_new(self) -> None:
        for path in set(lanes.lane_files(self._folder)) - self._known:
            if pid := lanes.read_pid(path):
                self._known.add(path)
                # The pid means something else if it is from another node or a container.
                if path.name.encode() in read_proc(pid, "maps"):
                    self._alive[path.name] = pid, _now()

    def _look(self, last: bool) -> None:
        news = []
        for lane, (pid, seen) in list(self._alive.items()):
            now, stat = _now(), read_stat(pid)
            if not stat or stat.zombie:
                news.append(Departure(lane, seen, _now()))
                del self._alive[lane]
            elif last:  # the runner is about to end whatever is left
                news.append(Departure(lane, now, now))
            else:
                self._alive[lane] = pid, now
        if news:
            journal.append(self._folder / "departures", *news, flush=False)


def _now() -> int:
    return round(time.time() * TICKS)
