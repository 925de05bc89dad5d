"""The near end's copy of the far end's state, kept up by one subscription that never gives up.

Pages read the copy, so any number of them cost the link no more than one. It is saved, so that
even a `rvce ui` that starts during an outage has the last known state and its age.
"""

from __future__ import annotations

import contextlib
import dataclasses
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import field
from pathlib import Path

from rvce.client.folder import host_key, state_folder
from rvce.client.observer import Observer, Reconnecting
from rvce.client.remote.session import Session
from rvce.core.errors import LinkError, LoginError, RvceError
from rvce.core.log import suppressed
from rvce.core.messages.changes import Changes, Focus, Subscribe, checksum
from rvce.core.model.inventory import HostInfo, QueueInfo
from rvce.core.model.remote import RemoteSettings
from rvce.core.model.status import JobStatus
from rvce.core.storage import durable, journal
from rvce.core.storage.records import Record
from rvce.core.wire.channel import Channel

_QUIET = 20.0  # seconds of silence before a ping
_SILENT = _QUIET + 10
_AFTER_FAILURE = 60.0


class RemoteState(Record, kind="picture"):
    """The far end's jobs, hosts and queues as last heard. Being frozen, any thread may read it."""

    jobs: dict[str, JobStatus] = field(default_factory=dict)
    hosts: tuple[HostInfo, ...] = ()
    queues: tuple[QueueInfo, ...] = ()
    focus: tuple[str, ...] = ()
    true_at: float | None = None  # when it was last known to be true, by this machine's clock
    skew: float = 0  # how far ahead the far end's clock is

    def after(self, changes: Changes, now: float) -> RemoteState:
        jobs = dict(self.jobs)
        for id in changes.gone:
            jobs.pop(id, None)
        for patch in changes.patches:
            jobs[patch.job.id] = patch.applied_to(jobs.get(patch.job.id))
        hosts = {host.name: host for host in (*self.hosts, *changes.hosts)}
        names = hosts if changes.host_names is None else changes.host_names
        return RemoteState(
            jobs,
            tuple(hosts[name] for name in names if name in hosts),
            self.queues if changes.queues is None else changes.queues,
            self.focus if changes.focus is None else changes.focus,
            self.true_at,
            self.skew if changes.clock is None else changes.clock - now,
        )

    def subscription(self, backend: str | None, focus: tuple[str, ...]) -> Subscribe:
        def checksums(final: bool) -> dict[str, int]:
            return {id: checksum(job) for id, job in self.jobs.items() if job.state.final == final}

        return Subscribe(backend, checksums(False), checksums(True), focus)


class Mirror(Observer):
    """Keeps `state` current. `link` is "connecting", "up" or "down", and `reason` says why."""

    def __init__(self, folder: Path, remote: RemoteSettings, say: Callable[[str], None]) -> None:
        self._remote, self._say = dataclasses.replace(remote, retry_for=math.inf), say
        place = durable.private_folder(state_folder(folder) / "ui")
        self._path = place / f"seen-{host_key(remote)}"
        self.state = journal.first(self._path, RemoteState) or RemoteState()
        self.link, self.reason = "connecting", ""
        self.settled = threading.Event()  # the first try has worked, or failed
        self.closed = False
        self.transfers: dict[str, tuple[int, int]] = {}  # bytes done and in all, by a page's key
        self._lock = threading.Lock()
        self._listeners: list[Callable[[], None]] = []
        self._focus: Counter[str] = Counter()
        self._channel: Channel | None = None
        self._session = Session(self._remote, self)
        self._again = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._keep_up, daemon=True).start()

    def close(self) -> None:
        self.closed = True
        self.retry()
        self._save()
        self.announce()

    def retry(self) -> None:
        """Start afresh now, without waiting for the next try."""
        self._again.set()
        self._session.interrupt()

    @property
    def age(self) -> float | None:
        """Seconds since the state was last known to be true."""
        true_at = self.state.true_at
        return None if true_at is None else max(0, time.time() - true_at)

    @contextlib.contextmanager
    def listening(self, listener: Callable[[], None], *jobs: str) -> Iterator[None]:
        """`listener` is called at each change, on another thread. `jobs` are kept in detail."""
        wanted = Counter(jobs)
        self._refocus(self._focus.update, wanted)
        self._listeners.append(listener)
        try:
            yield
        finally:
            self._listeners.remove(listener)
            self._refocus(self._focus.subtract, wanted)

    def note_transfer(self, key: str, progress: tuple[int, int] | None) -> None:
        """None once it is over."""
        if progress:
            self.transfers[key] = progress
            self.announce()
        else:
            self.transfers.pop(key, None)

    def on_notice(self, text: str) -> None:
        self._say(text)
        if isinstance(text, Reconnecting):
            self._set_link("down", text.cause)

    def _refocus(self, change: Callable[[Counter[str]], None], ids: Counter[str]) -> None:
        with self._lock, contextlib.suppress(RvceError):  # the next subscription will say it
            before = self._focused()
            change(ids)
            if self._channel and self._focused() != before:
                self._channel.send(Focus(self._focused()))

    def _focused(self) -> tuple[str, ...]:
        return tuple(sorted(+self._focus))

    def _keep_up(self) -> None:
        while True:
            self._session = Session(self._remote, self)
            self._again.clear()
            if self.closed:
                return
            try:
                self._session.converse(self._follow)
            except (RvceError, OSError) as error:
                if not self._again.is_set():
                    self._say(str(error))
                    self._set_link("down", str(error))
                    # A site may ban a host that repeats a refused login.
                    self._again.wait(None if isinstance(error, LoginError) else _AFTER_FAILURE)
            self._set_link("connecting", self.reason)

    def _follow(self, channel: Channel) -> None:
        with self._lock:
            channel.send(self.state.subscription(self._remote.backend, self._focused()))
            self._channel = channel
        caught_up, heard, heard_at = False, 0, time.monotonic()
        try:
            while True:
                changes = channel.receive(Changes) if channel.poll(2, _QUIET) else None
                if changes:
                    self.state = self.state.after(changes, time.time())
                    caught_up = caught_up or changes.clock is not None
                if caught_up and (changes or channel.bytes_down > heard):
                    heard, heard_at = channel.bytes_down, time.monotonic()
                    self._confirm()
                elif caught_up and time.monotonic() > heard_at + _SILENT:
                    self._set_link("down", f"{self._remote.host} is not answering")
                if changes:
                    self.announce()
        except LinkError:
            self._save()
            raise
        finally:
            self._channel = None

    def _confirm(self) -> None:
        self.state = dataclasses.replace(self.state, true_at=time.time())
        self._session.progressed()
        self._set_link("up", "")

    def _set_link(self, link: str, reason: str) -> None:
        if (link, reason) != (self.link, self.reason):
            self.link, self.reason = link, reason
            self.settled.set()
            self.announce()

    def announce(self) -> None:
        for listener in self._listeners.copy():
            listener()

    def _save(self) -> None:
        with suppressed("saving the dashboard's state", OSError):  # it is only a cache
            journal.rewrite(self._path, dataclasses.replace(self.state, focus=()), flush=False)
