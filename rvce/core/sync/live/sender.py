"""A sender that serves one sync after another without waiting, and can break off a long one."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable
from typing import NoReturn

from rvce.core.errors import LinkError
from rvce.core.messages.results import Extend, Pause
from rvce.core.messages.sync import Committed, End, Held, Need
from rvce.core.sync import manifest
from rvce.core.sync.manifest import Change
from rvce.core.sync.packs import AnsweredEarlyError, Meter
from rvce.core.sync.scan import Source, SourceChangedError
from rvce.core.sync.send.sender import Sender
from rvce.core.sync.send.shaping import WORTH_A_PART, ShapingPacker
from rvce.core.sync.send.upload import Upload, Want
from rvce.core.sync.state import TreeState
from rvce.core.wire import compression
from rvce.core.wire.channel import Channel


class BrokenOffError(Exception):
    """Raised by a `rest` to stop a sync, which a later one takes up where it was."""


class _LeftOpenError(Exception):
    pass


class LiveSender(Sender):
    """`update` is for the time while the job runs. The last sync is a plain `send`."""

    def __init__(self, channel: Channel, state: TreeState, pair: str, cut_often: bool) -> None:
        super().__init__(channel, state, pair, self._count, skip_chunk_lists=cut_often)
        self.left = 0  # bytes of the round in hand that have yet to arrive
        self.uncommitted: set[bytes] = set()  # the paths sent in an open sync
        self.is_open = False
        self._sent: Counter[bytes] = Counter()  # how often each content went, since a commit
        self._extended: dict[bytes, bytes] = {}
        self._rest: Callable[[], None] | None = None
        self._may_stay_open = self._is_broken_off = False
        self._has_answer = False  # so that no `Held` can be on its way

    def meet(self, codecs: tuple[str, ...], held: bytes) -> None:
        super().meet(codecs, held)
        if self.memory.agreed.tag != held:
            self.memory.forget()
        self._has_answer = not self.memory.in_doubt

    def update(self, source: Source, close: bool, rest: Callable[[], None]) -> None:
        """Send what is new in `source`. `rest` is called wherever a long transfer could stop."""
        self._rest, self._quick = rest, True
        self._may_stay_open = bool(self.memory.agreed.tag) and not close  # else each offer asks
        try:
            with contextlib.suppress(_LeftOpenError):
                self.send(source, lambda: _changed(source))
        finally:
            self._rest, self._may_stay_open, self._quick = None, False, False

    def extend(self, source: Source, path: bytes, start: int) -> None:
        """Send the bytes of `path` from `start` on, to be added to the receiver's file."""
        row = source.rows[path]
        self._channel.send(Extend(path, start, row), more=True)
        meter = Meter(self._channel, 0, lambda done, total: None)
        try:
            upload = self._upload(source, Change({}, {path: row}, []), meter, None)
            with contextlib.suppress(AnsweredEarlyError):
                upload.send([Want(0, path, start, delta=False)])
        finally:
            self._channel.send(End())
        self._extended[path] = row

    def _offer(self, source: Source, listed: int | None) -> Committed | Held:
        was_open = self.is_open
        if was_open and not self._is_broken_off:
            self.memory.forget_offers()  # it had no `End`, so there is no doubt about it
        answer = super()._offer(source, listed)
        if isinstance(answer, Held) and was_open:  # which offer it answers cannot be told
            raise LinkError("the near end has lost track of the results")
        self.is_open = self._is_broken_off = False
        if isinstance(answer, Committed):
            self._sent.clear()
            self.uncommitted.clear()
        return answer

    def _round(self, source: Source, change: Change, wants: list[Want]) -> Committed | Held | Need:
        if wants:
            size = sum(manifest.size_of(source.rows[it.path]) - it.start for it in wants)
            upload = self._upload(
                source, change, Meter(self._channel, size, self._count), self._rest
            )
            self.left, self._is_broken_off = size, True
            self.is_open = self.is_open or self._has_answer
            try:
                with contextlib.suppress(AnsweredEarlyError):
                    upload.send(wants)
            except BrokenOffError:
                self._channel.send(Pause())
                raise
            self._is_broken_off = False
            self.uncommitted.update(want.path for want in wants)
            self._sent.update(source.rows[want.path][2:] for want in wants)
            if self._may_stay_open and self._has_answer:
                self._channel.send(Pause())
                raise _LeftOpenError
        answer = super()._round(source, change, [])
        self._has_answer = self._has_answer or not isinstance(answer, Held)
        return answer

    def _upload(
        self, source: Source, change: Change, meter: Meter, rest: Callable[[], None] | None
    ) -> _Upload:
        codecs = tuple(it for it in compression.available() if it in self.memory.codecs)
        upload = _Upload(self._channel, source, change, self._store, codecs, meter, True)
        upload.prepare(self.uncommitted, meter, rest if self._has_answer else None)
        return upload

    def _count(self, done: int, total: int) -> None:
        self.left = total - done

    def _predict(self, source: Source, change: Change) -> tuple[list[Want], tuple[str, ...]]:
        if self._is_broken_off:  # only the receiver knows how far it got
            return [], ()
        wants = [
            want._replace(delta=want.path not in self.uncommitted)
            for want in super()._predict(source, change)[0]
            if source.rows[want.path][2:] not in self._sent
            and not self._was_extended(want.path, source.rows[want.path])
        ]
        return wants, ()

    def _wanted(
        self, need: Need, source: Source, change: Change, tries: Counter[int]
    ) -> list[Want]:
        """An open sync ends before its answer, so tries are counted by content."""
        wants = []
        for want in super()._wanted(need, source, change, tries):
            sent = self._sent[source.rows[want.path][2:]]
            if sent >= 3:
                del self._sent[source.rows[want.path][2:]]
                raise SourceChangedError(source.key(want.path))
            delta = want.delta and not sent and want.path not in self.uncommitted
            wants.append(want._replace(delta=delta, transform=want.transform and sent < 2))
        return wants

    def _was_extended(self, path: bytes, row: bytes) -> bool:
        return manifest.same_content(row, self._extended.get(path))

    def _keep(self, source: Source, change: Change) -> None:
        """A copy of a growing file at each commit would cost more than it could save."""
        puts = {p: row for p, row in change.puts.items() if not self._was_extended(p, row)}
        super()._keep(source, Change(change.base, puts, []) if self._quick else change)


def _changed(source: Source) -> NoReturn:
    raise SourceChangedError(*source.restless)


class _Upload(Upload):
    """One of many small rounds, which together are worth every saving that a large one is."""

    def prepare(self, arrived: set[bytes], meter: Meter, rest: Callable[[], None] | None) -> None:
        self._packer = packer = _Packer(self._channel, self._codecs, meter, self._check)
        self._arrived, packer.rest = arrived, rest

    def send(self, wants: list[Want]) -> None:
        self._present = self._arrived - {want.path for want in wants}
        super().send(wants)

    def _read(self, path: bytes, start: int, size: int) -> bytes:
        with contextlib.suppress(OSError):  # the job may have made it a folder since
            return super()._read(path, start, size)
        return b""

    def _like(self, want: Want, size: int) -> bytes | None:
        self._absent -= self._present
        return super()._like(want, size)


class _Packer(ShapingPacker):
    """Calls `rest` wherever the receiver can decode all that it has been sent."""

    rest: Callable[[], None] | None = None
    _in_lump = False

    def _pays(self, size: float) -> bool:
        return super()._pays(size + WORTH_A_PART)

    def _send(self, packed: bytes, size: int, step: int) -> None:
        self._in_lump = True
        super()._send(packed, size, step)
        self._in_lump = False
        self._sent(0)

    def _sent(self, size: int) -> None:
        super()._sent(size)
        if self.rest and not self._in_lump:
            self.rest()
